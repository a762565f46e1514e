"""Loopback servers for the daemon to import from: plain files, and a Hub."""

import hashlib
import json
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote

from support.services import Mock

# Keeps a developer's own accounts away from a daemon under test.
NO_ACCOUNTS = dict.fromkeys(
    ["HF_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION"],
    "",
)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def hashes_of(daemon, checkpoint):
    files = daemon.get(f"/v1/checkpoints/{checkpoint}").json()["files"]
    return {file["path"]: file["sha256"] for file in files}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, body=b"", headers=None, cut=None):
        """With `cut`, the connection drops after that many bytes."""
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut] if self.command != "HEAD" else b"")
        self.close_connection = cut is not None

    def send_file(self, content, cut=None, honour=("Range", "If-Range")):
        headers = {"ETag": f'"{sha256(content)}"'}
        same = self.headers["If-Range"] in (None, headers["ETag"]) or "If-Range" not in honour
        if not (self.headers["Range"] and "Range" in honour and same):
            return self.answer(200, content, headers, cut)
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return self.answer(206, content[start:], headers, cut)

    def serve(self):
        path, _, query = self.path.partition("?")
        path, self.query = unquote(path), dict(parse_qsl(query, keep_blank_values=True))
        self.plain_path, self.body = path, self.rfile.read(int(self.headers["Content-Length"] or 0))
        site = self.server
        asked = {"method": self.command, "path": path, "query": self.query, "headers": self.headers}
        site.seen.append(SimpleNamespace(**asked, time=time.monotonic()))
        page = site.once[path].pop(0) if site.once[path] else site.pages.get(path, site.otherwise)
        return self.send_file(page) if isinstance(page, bytes) else page(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass


def refuse(status, headers=None):
    return lambda request: request.answer(status, headers=headers)


def redirect(location):
    return refuse(302, {"Location": location})


def drop(content, after):
    return lambda request: request.send_file(content, cut=after)


def stall(content, after):
    """Sends that much, and then nothing until the client has gone."""
    return lambda request: (request.send_file(content, cut=after), request.rfile.read(1))


class Site(Mock):
    """`pages` maps a path to bytes or a function of the request. `once` queues others before it."""

    def __init__(self):
        super().__init__(Handler)
        self.pages, self.once, self.seen = {}, defaultdict(list), []

    def otherwise(self, request):
        request.answer(404)

    def ranges(self, path):
        return [request.headers["Range"] for request in self.seen if request.path == path]


class Hub(Site):
    """Lists three files a page, with links that name `cdn`, to which it also sends large files."""

    COMMIT = "c0ffee" * 6 + "c0de"

    def __init__(self, cdn):
        super().__init__()
        self.cdn = cdn

    def add(self, repo, files, revision="main", folder=""):
        """Returns the entries of the listing, which a test may spoil."""
        api = "/api/" + (repo if repo.startswith("datasets/") else f"models/{repo}")
        entries = [self.add_file(repo, path, content) for path, content in files.items()]

        def tree(request):
            start = int(request.query.get("cursor", 0))
            link = f'<{self.cdn.url}{api}/tree/main?cursor={start + 3}>; rel="next"'
            headers = {"Link": link} if entries[start + 3 :] else {}
            request.answer(200, json.dumps(entries[start : start + 3]).encode(), headers)

        self.pages[f"{api}/revision/{revision}"] = json.dumps({"sha": self.COMMIT}).encode()
        self.pages[f"{api}/tree/{self.COMMIT}{folder}"] = tree
        return entries

    def add_file(self, repo, path, content):
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        entry = {"type": "file", "path": path, "size": len(content), "oid": blob}
        resolve = f"/{repo}/resolve/{self.COMMIT}/{path}"
        if path.endswith((".safetensors", ".bin")):
            self.pages[resolve] = redirect(f"{self.cdn.url}/{quote(path)}?signature=hush")
            self.cdn.pages[f"/{path}"] = content
            return entry | {"oid": "0" * 40, "lfs": {"oid": sha256(content)}}
        self.pages[resolve] = redirect(f"/cache/{quote(path)}")
        self.pages[f"/cache/{path}"] = content
        return entry
