"""Checkpoints and corpora: what is accepted, what is refused, and that nothing is left behind."""

import gzip
import hashlib
import http.client
import io
import json
import os
import random
import shutil
import signal
import tarfile
import zipfile
from contextlib import closing

import pytest

from support import CORPORA, MODELS, expect, problem, tar_of, wait_until

MODEL = MODELS / "tiny-llada"
FILES = {path.name: path.read_bytes() for path in sorted(MODEL.iterdir())}
SHARD = "model-00002-of-00002.safetensors"
LITTER = [".git/HEAD", ".cache/huggingface/x.lock", "._config.json", ".DS_Store"]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


FOLDER_HASH = sha256("".join(f"{sha256(data)}  {path}\n" for path, data in FILES.items()).encode())


def pack_tar(files, *extra_entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
        for entry in extra_entries:
            archive.addfile(entry)
    return packed.getvalue()


def pack_zip(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method, compresslevel=1) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return packed.getvalue()


def special(kind, target=""):
    entry = tarfile.TarInfo("config.json")
    entry.type, entry.linkname = kind, target
    return entry


def zipped_link():
    entry = zipfile.ZipInfo("config.json")
    entry.external_attr = 0o120777 << 16
    return pack_zip({entry: b"config.json"})


def as_a_mac_zips_it():
    files = {**FILES, **dict.fromkeys(LITTER, b"x")}
    return pack_zip({"__MACOSX/é/x": b"x", **{f"é/{path}": data for path, data in files.items()}})


def in_pieces(data):
    return (data[at : at + 70001] for at in range(0, len(data), 70001))


def pack_zstd(data):
    """One frame of raw blocks (RFC 8878), which needs no zstd program."""
    blocks = [(len(piece) << 3).to_bytes(3, "little") + piece for piece in in_pieces(data)]
    return b"".join([b"\x28\xb5\x2f\xfd\x00\x38", *blocks, b"\x01\x00\x00"])


def with_a_bit_flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def zstd_with_a_wrong_checksum():
    """The checksum comes well after the tar's end."""
    frame = pack_zstd(pack_tar(FILES) + bytes(1 << 20))
    return frame[:4] + b"\x04" + frame[5:] + bytes(4)


def begin_upload(daemon, path, size, token=None):
    """Sends the headers of a PUT and none of its body."""
    connection = http.client.HTTPConnection(daemon.url.removeprefix("http://"), timeout=60)
    headers = {"Authorization": f"Bearer {token or daemon.token}", "Content-Length": size}
    connection.request("PUT", path, headers=headers)
    return closing(connection)


@pytest.fixture(autouse=True)
def _leaves_nothing_behind(daemon):
    yield
    for collection in ["/v1/checkpoints", "/v1/corpora"]:
        for record in expect(daemon.get(collection), 200)["data"]:
            expect(daemon.delete(f"{collection}/{record['name']}"), 204)
    assert daemon.stored() == []


PACKINGS = {
    "tar": lambda: tar_of(MODEL),
    "chunked": lambda: in_pieces(tar_of(MODEL)),
    "gzip": lambda: tar_of(MODEL, "-z", "."),
    "zstd": lambda: pack_zstd(tar_of(MODEL)),
    "one folder down": lambda: tar_of(MODELS, MODEL.name),
    "two folders down": lambda: tar_of(MODELS.parent, f"./models/{MODEL.name}"),
    "a file named twice": lambda: tar_of(MODEL, "-h", ".", "config.json"),
    "litter": lambda: pack_tar({**FILES, **dict.fromkeys(LITTER, b"x")}),
    "stored zip": lambda: pack_zip(FILES, zipfile.ZIP_STORED),
    "mac zip": as_a_mac_zips_it,
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_packing_gives_the_same_checkpoint(daemon, packing):
    record = expect(daemon.put("/v1/checkpoints/model", data=PACKINGS[packing]()), 201)
    assert (record["kind"], record["name"], record["family"]) == ("checkpoint", "model", "llada")
    assert record["sha256"] == FOLDER_HASH
    assert record["files"] == [
        {"path": path, "bytes": len(data), "sha256": sha256(data)} for path, data in FILES.items()
    ]
    assert expect(daemon.get("/v1/checkpoints/model"), 200) == record
    assert daemon.get(f"/v1/checkpoints/model/files/{SHARD}").content == FILES[SHARD]


def test_a_hub_cache_folder_needs_h_and_then_works(daemon, tmp_path):
    for path in FILES:
        (tmp_path / path).symlink_to(MODEL / path)
    (tmp_path / "LICENSE é.txt").symlink_to(MODEL / "config.json")  # -h makes it a hard link
    assert "-ch" in problem(daemon.put("/v1/checkpoints/model", data=tar_of(tmp_path, ".")), 422)
    daemon.upload_checkpoint("model", tmp_path)
    for path in ["config.json", "LICENSE é.txt"]:
        assert daemon.get(f"/v1/checkpoints/model/files/{path}").content == FILES["config.json"]


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
FAULTS = {
    "empty": (lambda: b"", "tar"),
    "not an archive": (lambda: FILES[SHARD], "tar"),
    "no files": (lambda: pack_tar({}), "config.json"),
    "cut in a file": (lambda: pack_tar(FILES)[:100000], "not a whole"),
    "cut between files": (lambda: pack_tar({"a": b"x", **FILES})[:1024], "not a whole"),
    "cut zip": (lambda: pack_zip(FILES)[:100000], "not a whole"),
    "cut gzip": (lambda: gzip.compress(pack_tar(FILES), 0)[:-4], "cut short"),
    "damaged gzip": (lambda: with_a_bit_flipped(gzip.compress(pack_tar(FILES), 0)), "damaged"),
    "damaged zstd": (zstd_with_a_wrong_checksum, "checksum"),
    "damaged zip": (lambda: with_a_bit_flipped(pack_zip(FILES, zipfile.ZIP_STORED)), "CRC"),
    "endless padding": (lambda: gzip.compress(bytes(16 << 20)) * 40, "expands"),
    "parent": (lambda: pack_tar({"../odd": b"x", **FILES}), "'../odd'"),
    "parent in a zip": (lambda: pack_zip({"a/../../odd": b"x"}), "'a/../../odd'"),
    "absolute": (lambda: pack_tar({"/odd": b"x"}), "absolute"),
    "line break": (lambda: pack_tar({"a\nb.safetensors": b"x"}), "control character"),
    "long name": (lambda: pack_tar({"a" * 201: b"x"}), "too long"),
    "file then folder": (lambda: pack_tar({"a": b"", "a/b": b""}), "a file and a folder"),
    "folder then file": (lambda: pack_tar({"a/b": b"", "a": b""}), "a file and a folder"),
    "link in a zip": (zipped_link, "symbolic link"),
    "hard link to nothing": (lambda: pack_tar({}, special(tarfile.LNKTYPE, "../x")), "hard link"),
    "pipe": (lambda: pack_tar({}, special(tarfile.FIFOTYPE)), "pipe"),
    "missing shard": (lambda: tar_of(MODEL, f"--exclude={SHARD}", "."), SHARD),
    "short shard": (lambda: pack_tar({**FILES, SHARD: FILES[SHARD][:-1]}), SHARD),
    "pointer": (lambda: pack_tar({**FILES, SHARD: LFS_POINTER}), "LFS"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_checkpoint_is_refused_with_its_cause(daemon, fault):
    make, cause = FAULTS[fault]
    detail = problem(daemon.put("/v1/checkpoints/model", data=make()), 422)
    assert cause in detail
    assert str(daemon.data) not in detail
    assert daemon.stored() == []


def test_a_sparse_file_keeps_its_zeros(daemon, tmp_path):
    shutil.copytree(MODEL, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "LICENSE").open("wb") as file:
        file.seek(100000)
        file.write(b"x")
        file.truncate(300001)
    expect(daemon.put("/v1/checkpoints/model", data=tar_of(tmp_path, "--sparse", ".")), 201)
    stored = daemon.get("/v1/checkpoints/model/files/LICENSE").content
    assert stored == bytes(100000) + b"x" + bytes(200000)


def test_expansion_is_capped(daemon, tmp_path):
    with (tmp_path / "zeros").open("wb") as file:
        file.truncate(1 << 30)
    body = tar_of(tmp_path, "--sparse", ".")
    assert "expands" in problem(daemon.put("/v1/checkpoints/model", data=body), 413)


def test_the_file_count_is_capped(daemon):
    links = [special(tarfile.LNKTYPE, "first") for _ in range(10000)]
    for number, link in enumerate(links):
        link.name = str(number)
    body = pack_tar({"first": b""}, *links)
    assert "10000 files" in problem(daemon.put("/v1/checkpoints/model", data=body), 413)


@pytest.mark.parametrize(
    ("path", "size", "token", "status"),
    [
        ("/v1/checkpoints/model", 1 << 20, "wrong", 401),
        ("/v1/checkpoints/-model", 1 << 20, None, 422),
        ("/v1/corpora/a%2Fb", 1 << 20, None, 422),
        ("/v1/corpora/" + "a" * 97, 1 << 20, None, 422),
        ("/v1/checkpoints/model/files/a/%2e%2e/b", 1 << 20, None, 422),
        ("/v1/corpora/big", 1 << 50, None, 413),
    ],
)
def test_these_are_refused_before_the_body(daemon, path, size, token, status):
    with begin_upload(daemon, path, size, token) as connection:
        assert connection.getresponse().status == status


def test_a_client_that_sends_everything_first_still_reads_its_refusal(daemon):
    with begin_upload(daemon, "/v1/corpora/text", 32 << 20, "wrong") as connection:
        connection.send(bytes(32 << 20))
        assert connection.getresponse().status == 401


def test_a_fault_in_mid_body_is_answered_without_the_rest(daemon):
    with begin_upload(daemon, "/v1/checkpoints/model", 1 << 30) as connection:
        connection.send(pack_tar({"../odd": b"x", **FILES}))
        response = connection.getresponse()
        assert response.status == 422
        assert "../odd" in json.load(response)["detail"]


@pytest.mark.parametrize("path", ["/v1/checkpoints/model", "/v1/corpora/text"])
def test_an_abandoned_upload_is_removed(daemon, path):
    with begin_upload(daemon, path, 1 << 24) as connection:
        connection.send(pack_tar(FILES))
        wait_until(daemon.stored)
    wait_until(lambda: not daemon.stored())
    problem(daemon.get(path), 404)


def test_a_kill_keeps_what_was_acknowledged_and_nothing_else(own_daemon):
    record = own_daemon.upload_checkpoint("model", MODEL)
    part = expect(own_daemon.put("/v1/checkpoints/parts/files/a", data=b"a"), 201)
    kept = own_daemon.stored()
    with begin_upload(own_daemon, "/v1/corpora/text", 1 << 24):
        wait_until(lambda: own_daemon.stored() != kept)
        own_daemon.stop(signal.SIGKILL)
    own_daemon.start()
    assert own_daemon.stored() == kept
    assert expect(own_daemon.get("/v1/checkpoints/model"), 200) == record
    assert expect(own_daemon.get("/v1/checkpoints/parts/files"), 200)["data"] == [part]


def test_a_name_keeps_its_content_and_names_share_files(daemon, tmp_path):
    first = daemon.upload_checkpoint("first", MODEL)
    assert expect(daemon.put("/v1/checkpoints/first", data=pack_zip(FILES)), 200) == first
    other = shutil.copytree(MODEL, tmp_path / "other")
    (other / "README.md").write_text("More.")
    assert "'first'" in problem(daemon.put("/v1/checkpoints/first", data=tar_of(other)), 409)

    daemon.upload_checkpoint("second", other)
    assert len(daemon.stored()) == len(FILES) + 1
    expect(daemon.delete("/v1/checkpoints/second"), 204)
    assert {path.name for path in daemon.stored()} == {sha256(data) for data in FILES.values()}


def test_file_by_file_and_a_failed_seal_can_be_mended(daemon):
    url = "/v1/checkpoints/model"
    for path, data in {**FILES, SHARD: b"wrong", "a/stray": b"", ".git/HEAD": b"x"}.items():
        sent = expect(daemon.put(f"{url}/files/{path}", data=data), 201)
        assert sent == {"path": path, "bytes": len(data), "sha256": sha256(data)}
    assert SHARD in problem(daemon.post(f"{url}/seal"), 422)
    problem(daemon.get(url), 404)

    expect(daemon.put(f"{url}/files/{SHARD}", data=FILES[SHARD]), 201)
    expect(daemon.delete(f"{url}/files/a/stray"), 204)
    assert "'force'" in problem(daemon.post(f"{url}/seal", json={"force": True}), 422)
    assert expect(daemon.post(f"{url}/seal"), 201)["sha256"] == FOLDER_HASH
    assert len(daemon.stored()) == len(FILES)

    expect(daemon.put(f"{url}/files/{SHARD}", data=FILES[SHARD]), 200)
    expect(daemon.post(f"{url}/seal", json={}), 200)
    problem(daemon.put(f"{url}/files/{SHARD}", data=b"other"), 409)
    problem(daemon.delete(f"{url}/files/{SHARD}"), 404)


def test_unsealed_files_can_be_discarded(daemon):
    expect(daemon.put("/v1/checkpoints/model/files/a", data=b"a"), 201)
    expect(daemon.delete("/v1/checkpoints/model"), 204)
    assert daemon.stored() == []


def test_a_corpus_is_described_and_keeps_its_name(daemon):
    data = (CORPORA / "math-test.jsonl").read_bytes()
    record = expect(daemon.put("/v1/corpora/math", data=in_pieces(data)), 201)
    assert (record["kind"], record["format"]) == ("corpus", "jsonl")
    assert (record["rows"], record["sha256"]) == (len(data.splitlines()), sha256(data))
    assert expect(daemon.put("/v1/corpora/math", data=data), 200) == record
    problem(daemon.put("/v1/corpora/math", data=b"Other text."), 409)


def test_the_format_can_be_named_and_is_part_of_the_content(daemon):
    data = b'{"text": "a"}\n'
    assert expect(daemon.put("/v1/corpora/c?format=text", data=data), 201)["format"] == "text"
    problem(daemon.put("/v1/corpora/c", data=data), 409)
    assert "xml" in problem(daemon.put("/v1/corpora/d?format=xml", data=data), 422)


def test_a_bad_corpus_is_refused(daemon):
    detail = problem(daemon.put("/v1/corpora/c", data=b'{"text": "a"}\n{"text": \n'), 422)
    assert "line 2" in detail.lower()
    problem(daemon.put("/v1/corpora/c", data=b""), 422)
    problem(daemon.put("/v1/corpora/c", data=os.urandom(4096)), 422)


def test_lists_come_in_pages(daemon):
    for name in "cab":
        daemon.upload_corpus(name, b"Text.")

    def page(query):
        listed = expect(daemon.get(f"/v1/corpora?{query}"), 200)
        return "".join(record["name"] for record in listed["data"]), listed["has_more"]

    assert page("limit=2") == ("ab", True)
    assert page("limit=2&after=a") == ("bc", False)
    assert page("after=c") == ("", False)


def test_many_small_files_survive_a_kill(own_daemon, tmp_path):
    """Enough of them to be synced all at once."""
    folder = shutil.copytree(MODELS / "tiny-llada", tmp_path / "model")
    for number in range(300):
        (folder / "LICENSES").mkdir(exist_ok=True)
        (folder / f"LICENSES/{number}.txt").write_text(str(number))
    record = own_daemon.upload_checkpoint("many", folder)
    own_daemon.stop(signal.SIGKILL)
    own_daemon.start()
    assert len(record["files"]) > 300
    for path in (file["path"] for file in record["files"]):
        content = own_daemon.get(f"/v1/checkpoints/many/files/{path}").content
        assert content == (folder / path).read_bytes()


@pytest.mark.parametrize("size", [1 << 20, (1 << 20) + 1, 5 << 20, (9 << 20) + 12345])
def test_a_file_long_enough_to_be_hashed_on_the_side_has_the_right_hash(daemon, size):
    body = random.Random(size).randbytes(size)
    file = expect(daemon.put(f"/v1/checkpoints/long/files/{size}", data=body), 201)
    assert (file["bytes"], file["sha256"]) == (size, hashlib.sha256(body).hexdigest())
    expect(daemon.delete("/v1/checkpoints/long"), 204)
