"""Resumable uploads, forms and checksums."""

import base64
import hashlib
import os
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from support import CORPORA, MODELS, expect, problem, tar_of, wait_until

LLADA, MATH = MODELS / "tiny-llada", CORPORA / "math-test.jsonl"
TUS = {"Tus-Resumable": "1.0.0"}
CHUNK = TUS | {"Content-Type": "application/offset+octet-stream"}


def b64(value):
    return base64.b64encode(value if isinstance(value, bytes) else value.encode()).decode()


def create(daemon, length, **metadata):
    pairs = ",".join(f"{key} {b64(value)}" for key, value in metadata.items())
    headers = TUS | {"Upload-Length": str(length), "Upload-Metadata": pairs}
    return daemon.post("/v1/uploads", headers=headers)


def start(daemon, length, **metadata):
    response = create(daemon, length, **metadata)
    expect(response, 201)
    return response.headers["Location"]


def patch(daemon, url, offset, data, headers=None):
    headers = CHUNK | {"Upload-Offset": str(offset)} | (headers or {})
    return daemon.request("PATCH", url, headers=headers, data=data)


def offset_of(daemon, url):
    return int(daemon.request("HEAD", url, headers=TUS).headers["Upload-Offset"])


def stalled_patch(daemon, url, announced, data):
    """A request whose link goes quiet after `data`."""
    link = socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port))
    headers = CHUNK | {"Upload-Offset": 0, "Content-Length": announced, "Host": "here"}
    headers["Authorization"] = f"Bearer {daemon.token}"
    lines = "".join(f"{key}: {value}\r\n" for key, value in headers.items())
    link.sendall(f"PATCH {url} HTTP/1.1\r\n{lines}\r\n".encode() + data)
    file = daemon.data / "uploads" / url.rpartition("/")[2]
    wait_until(lambda: file.exists() and file.stat().st_size == len(data))
    return link


def test_the_server_describes_itself(daemon):
    headers = daemon.request("OPTIONS", "/v1/uploads").headers
    assert headers["Tus-Version"] == "1.0.0"
    assert "checksum" in headers["Tus-Extension"].split(",")


def test_an_archive_in_chunks_across_a_kill(daemon, own_daemon):
    body = tar_of(LLADA)
    url = start(own_daemon, len(body), checkpoint="a", filename="a.tar", labels="team=x")
    assert patch(own_daemon, url, 0, body[:1000]).headers["Upload-Offset"] == "1000"
    own_daemon.stop(signal.SIGKILL)
    own_daemon.start()
    assert offset_of(own_daemon, url) == 1000
    assert "1000 bytes" in problem(patch(own_daemon, url, 999, body[999:]), 409)
    expect(patch(own_daemon, url, 1000, body[1000:]), 204)
    record = expect(own_daemon.get("/v1/checkpoints/a"), 200)
    assert record["sha256"] == daemon.upload_checkpoint("llada", LLADA)["sha256"]
    assert record["labels"] == {"team": "x"}
    assert offset_of(own_daemon, url) == len(body)
    assert not list(own_daemon.data.glob("uploads/*"))


def test_a_client_that_is_back_takes_over_from_its_dead_link(daemon):
    body = MATH.read_bytes()
    url = start(daemon, len(body), corpus="resumed")
    with stalled_patch(daemon, url, len(body), body[:5000]):
        assert offset_of(daemon, url) == 5000
        expect(patch(daemon, url, 5000, body[5000:]), 204)
    assert expect(daemon.get("/v1/corpora/resumed"), 200)["bytes"] == len(body)


def test_a_long_request_is_kept_in_part_when_the_daemon_is_killed(own_daemon):
    url = start(own_daemon, 100 << 20, checkpoint="long", path="weights")
    with stalled_patch(own_daemon, url, 100 << 20, bytes(70 << 20)):
        own_daemon.stop(signal.SIGKILL)
    own_daemon.start()
    offset = offset_of(own_daemon, url)
    assert 64 << 20 <= offset <= 70 << 20
    expect(patch(own_daemon, url, offset, bytes((100 << 20) - offset)), 204)
    (file,) = expect(own_daemon.get("/v1/checkpoints/long/files"), 200)["data"]
    assert file["sha256"] == hashlib.sha256(bytes(100 << 20)).hexdigest()


def test_going_on_never_cuts_a_file_that_is_already_stored(daemon, tmp_path):
    url = start(daemon, 6, corpus="linked")
    expect(patch(daemon, url, 0, b"one"), 204)
    # As a kill leaves it, between storing the file and acknowledging its end.
    file = daemon.data / "uploads" / url.rpartition("/")[2]
    file.write_bytes(b"onetwo")
    os.link(file, tmp_path / "stored")
    expect(patch(daemon, url, 3, b"t"), 204)
    assert (tmp_path / "stored").read_bytes() == b"onetwo"
    assert file.read_bytes() == b"onet"


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_chunk_that_fails_its_checksum_is_dropped(daemon, algorithm):
    url = start(daemon, 6, corpus=algorithm)
    checksum = {"Upload-Checksum": f"{algorithm} {b64(hashlib.new(algorithm, b'one').digest())}"}
    problem(patch(daemon, url, 0, b"ane", checksum), 460)
    assert offset_of(daemon, url) == 0
    expect(patch(daemon, url, 0, b"one", checksum), 204)
    problem(patch(daemon, url, 3, b"two", {"Upload-Checksum": "crc32 AAAA"}), 400)
    override = CHUNK | {"Upload-Offset": "3", "X-HTTP-Method-Override": "PATCH"}
    expect(daemon.post(url, headers=override, data=b"two"), 204)
    record = expect(daemon.get(f"/v1/corpora/{algorithm}"), 200)
    assert record["sha256"] == hashlib.sha256(b"onetwo").hexdigest()


def test_the_protocols_refusals(daemon):
    assert "'corpus'" in problem(create(daemon, 5, filename="x"), 422)
    assert "name" in problem(create(daemon, 5, corpus="a b"), 422)
    problem(create(daemon, 1 << 60, corpus="a"), 413)
    problem(create(daemon, -1, corpus="a"), 400)
    problem(
        daemon.post(
            "/v1/uploads", headers=TUS | {"Upload-Length": "1", "Upload-Metadata": "corpus !"}
        ),
        400,
    )
    url = start(daemon, 5, corpus="refused")
    problem(patch(daemon, url, 0, b"x", {"Tus-Resumable": "0.2.2"}), 412)
    problem(patch(daemon, url, 0, b"x", {"Content-Type": "text/plain"}), 415)
    response = patch(daemon, url, 0, b"too long")
    assert "Upload-Length" in problem(response, 413)
    assert response.headers["Tus-Resumable"] == "1.0.0"
    assert offset_of(daemon, url) == 0
    expect(daemon.delete(url, headers=TUS), 204)
    problem(daemon.get(url), 404)


def test_bad_content_is_named_by_the_last_request_and_dropped(daemon):
    url = start(daemon, 3, corpus="wrong", sha256="0" * 64)
    assert "SHA-256" in problem(patch(daemon, url, 0, b"one"), 422)
    problem(daemon.get(url), 404)
    problem(daemon.get("/v1/corpora/wrong"), 404)


def curl(daemon, path, *arguments):
    command = ["curl", "-sS", "--noproxy", "*", "-H", f"Authorization: Bearer {daemon.token}"]
    command += ["-w", "%{http_code}", *arguments, daemon.url + path]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_forms_give_what_plain_bodies_do(daemon, tmp_path):
    wanted = daemon.upload_checkpoint("llada", LLADA)["sha256"]
    (tmp_path / "m.tar").write_bytes(tar_of(LLADA))
    assert wanted in curl(daemon, "/v1/checkpoints/form", "-F", f"file=@{tmp_path}/m.tar")
    files = [word for file in LLADA.iterdir() for word in ("-F", f"file=@{file}")]
    assert wanted in curl(daemon, "/v1/checkpoints/files", *files)
    wanted = hashlib.sha256(MATH.read_bytes()).hexdigest()
    assert wanted in curl(daemon, "/v1/corpora/form", "-F", f"file=@{MATH}")
    assert wanted in curl(daemon, "/v1/corpora/put", "-X", "PUT", "-F", f"any=@{MATH}")
    assert "not a file" in curl(daemon, "/v1/corpora/no", "-F", f"file=<{MATH}")
    assert "one file" in curl(daemon, "/v1/corpora/no", *["-F", f"file=@{MATH}"] * 2)


def test_a_form_that_is_cut_short_stores_nothing(daemon):
    body = b'--edge\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\nsome text'
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    assert "cut short" in problem(daemon.post("/v1/corpora/cut", headers=headers, data=body), 400)
    problem(daemon.get("/v1/corpora/cut"), 404)


def test_checksums_of_whole_bodies(daemon):
    folder = daemon.upload_checkpoint("llada", LLADA)["sha256"]
    for path, body in ("/v1/corpora/sum", b"Text."), ("/v1/checkpoints/sum", tar_of(LLADA)):
        digest = hashlib.sha256(body)
        wrong = {"Content-Digest": f"sha-256=:{b64(bytes(32))}:"}
        assert "Content-Digest" in problem(daemon.put(path, data=body, headers=wrong), 422)
        assert digest.hexdigest() in problem(
            daemon.put(f"{path}?sha256={'0' * 64}", data=body), 422
        )
        problem(daemon.get(path), 404)
        right = {"Content-Digest": f"sha-512=:AAAA:, sha-256=:{b64(digest.digest())}:"}
        expect(
            daemon.put(f"{path}?sha256={digest.hexdigest().upper()}", data=body, headers=right), 201
        )
    expect(daemon.put(f"/v1/checkpoints/sum?sha256={folder}", data=body), 200)
