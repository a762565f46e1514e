"""As much of S3 as quantd uses, on loopback. tests/clients has the same against a real MinIO."""

import base64
import hashlib
from xml.sax.saxutils import escape

from support.sources import Site

HASH = "x-amz-meta-sha256"


def error(status, code):
    return lambda request: request.answer(status, f"<Error><Code>{code}</Code></Error>".encode())


class Bucket(Site):
    """The bucket `b`, whose `objects` map keys to bytes. `pages` and `once` come before them."""

    def __init__(self):
        super().__init__()
        self.objects, self.hashes, self.parts = {}, {}, {}
        self.takes_conditions = True

    def under(self, prefix):
        return {k.removeprefix(prefix): v for k, v in self.objects.items() if k.startswith(prefix)}

    def writes(self):
        return [(each.method, each.path) for each in self.seen if each.method not in "GET HEAD"]

    def otherwise(self, request):
        key = request.plain_path.removeprefix("/b/")
        if request.command in ("PUT", "POST"):
            self.write(request, key)
        elif request.command == "DELETE":
            (self.parts if request.query else self.objects).pop(key, None)
            request.answer(204)
        elif not key:
            self.list(request)
        elif key in self.objects:
            noted = {HASH: self.hashes[key]} if self.hashes.get(key) else {}
            request.answer(200, self.objects[key], noted)
        else:
            error(404, "NoSuchKey")(request)

    def list(self, request):
        prefix = request.query["prefix"]
        items = "".join(
            f"<Contents><Key>{escape(prefix + path)}</Key><Size>{len(content)}</Size></Contents>"
            for path, content in self.under(prefix).items()
            if "/" not in path or "delimiter" not in request.query
        )
        xml = f"<ListBucketResult>{items}</ListBucketResult>"
        request.answer(200, xml.encode("ascii", "xmlcharrefreplace"))

    def write(self, request, key):
        md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.command == "PUT" and request.headers["Content-MD5"] != md5:
            return error(400, "BadDigest")(request)
        if request.headers["If-None-Match"] and not self.takes_conditions:
            return error(501, "NotImplemented")(request)
        if request.headers["If-None-Match"] == "*" and key in self.objects:
            return error(412, "PreconditionFailed")(request)
        answer = ""
        if "uploads" in request.query:
            self.parts[key], self.hashes[key] = {}, request.headers[HASH]
            root = "InitiateMultipartUploadResult"
            answer = f"<{root}><UploadId>7</UploadId></{root}>"
        elif "partNumber" in request.query:
            self.parts[key][request.query["partNumber"]] = request.body
        elif "uploadId" in request.query:
            self.objects[key] = b"".join(self.parts.pop(key).values())
            answer = '\n <?xml version="1.0"?> <CompleteMultipartUploadResult/>'
        else:
            self.objects[key], self.hashes[key] = request.body, request.headers[HASH]
        return request.answer(200, answer.encode())
