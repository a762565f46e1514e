"""Resumable uploads, a request at a time."""

import base64

TUS = {"Tus-Resumable": "1.0.0"}


def start_upload(daemon, length, **metadata):
    """Returns its URL."""
    pairs = (
        f"{key} {base64.b64encode(value.encode()).decode()}" for key, value in metadata.items()
    )
    headers = TUS | {"Upload-Length": str(length), "Upload-Metadata": ",".join(pairs)}
    response = daemon.post("/v1/uploads", headers=headers)
    assert response.status_code == 201, response.text
    return response.headers["Location"]


def send_chunk(daemon, url, offset, data):
    headers = TUS | {
        "Upload-Offset": str(offset),
        "Content-Type": "application/offset+octet-stream",
    }
    return daemon.request("PATCH", url, headers=headers, data=data)


def upload(daemon, data, **metadata):
    return send_chunk(daemon, start_upload(daemon, len(data), **metadata), 0, data)
