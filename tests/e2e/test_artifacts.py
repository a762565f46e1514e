"""Downloading and deleting artifacts."""

import hashlib
import shutil

import pytest

from support import MODELS, expect, problem, tar_of

MODEL = MODELS / "tiny-llada"
URL = "/v1/artifacts/small"
SIDE_FILE = "tokenizer.json"
CONTENT = (MODEL / SIDE_FILE).read_bytes()
SIZE = len(CONTENT)
TAG = f'"{hashlib.sha256(CONTENT).hexdigest()}"'
AWKWARD = {"LICENSES/" + "é" * 90 + ".md": b"A name too long for a plain tar header."}
AWKWARD["NOTICE.md"] = b""


@pytest.fixture(scope="module", autouse=True)
def job(daemon, tmp_path_factory):
    source = shutil.copytree(MODEL, tmp_path_factory.mktemp("source") / "model")
    for path, data in AWKWARD.items():
        (source / path).parent.mkdir(exist_ok=True)
        (source / path).write_bytes(data)
    daemon.upload_checkpoint("model", source)
    return daemon.run(checkpoint="model", method="rtn", evaluation=False, name="small")


def fetch(daemon, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return daemon.get(f"{URL}/files/{SIDE_FILE}", headers=headers)


def test_the_manifest_the_archive_and_the_files_agree(daemon, job, tmp_path):
    manifest = daemon.artifact("small")
    assert (manifest["kind"], manifest["name"], manifest["job"]) == ("artifact", "small", job["id"])
    assert expect(daemon.get("/v1/artifacts"), 200)["data"] == [manifest]

    daemon.download("small", tmp_path)
    unpacked = {str(p.relative_to(tmp_path)): p.read_bytes() for p in tmp_path.rglob("*.*")}
    assert AWKWARD.items() <= unpacked.items()
    assert manifest["files"] == [
        {"path": path, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for path, data in sorted(unpacked.items())
    ]
    for path, data in unpacked.items():
        assert daemon.get(f"{URL}/files/{path}").content == data


@pytest.mark.parametrize("path", ["archive", f"files/{SIDE_FILE}"])
def test_head_gives_the_length(daemon, path):
    head = daemon.request("HEAD", f"{URL}/{path}")
    assert int(head.headers["Content-Length"]) == len(daemon.get(f"{URL}/{path}").content)


@pytest.mark.parametrize(
    ("wanted", "start", "end"),
    [
        ("0-0", 0, 1),
        ("10-19", 10, 20),
        ("100-", 100, SIZE),
        ("-7", SIZE - 7, SIZE),
        (f"-{SIZE + 1}", 0, SIZE),
        ("5-" + "9" * 30, 5, SIZE),
    ],
)
def test_a_range(daemon, wanted, start, end):
    response = fetch(daemon, Range=f"bytes={wanted}", If_Range=TAG)
    assert (response.status_code, response.content) == (206, CONTENT[start:end])
    assert response.headers["Content-Range"] == f"bytes {start}-{end - 1}/{SIZE}"


@pytest.mark.parametrize("wanted", [f"{SIZE}-", "-0", "9" * 30 + "-"])
def test_a_range_outside_the_file(daemon, wanted):
    response = fetch(daemon, Range=f"bytes={wanted}")
    problem(response, 416)
    assert response.headers["Content-Range"] == f"bytes */{SIZE}"


@pytest.mark.parametrize("wanted", ["bytes=9-2", "bytes=0-1,4-5", "bytes=-", "bytes=", "rows=1-2"])
def test_any_other_range_gives_the_whole_file(daemon, wanted):
    response = fetch(daemon, Range=wanted)
    assert (response.status_code, response.content) == (200, CONTENT)


def test_entity_tags(daemon):
    assert fetch(daemon).headers["ETag"] == TAG
    assert fetch(daemon, If_None_Match=TAG).status_code == 304
    assert fetch(daemon, If_None_Match='"old"').content == CONTENT
    assert fetch(daemon, Range="bytes=1-", If_Range='"old"').content == CONTENT


def test_only_listed_files_are_served(daemon):
    assert "has no file" in problem(daemon.get(f"{URL}/files/..%2F..%2Fquantd.db"), 404)


def test_checkpoints_and_artifacts_share_names_and_corpora_do_not(daemon):
    assert "artifact" in problem(daemon.put("/v1/checkpoints/small", data=tar_of(MODEL)), 409)
    assert "artifact" in problem(daemon.delete("/v1/checkpoints/small"), 404)
    for name in ["model", "small"]:
        request = {"checkpoint": "model", "method": "rtn", "evaluation": False, "name": name}
        assert f"'{name}'" in problem(daemon.post("/v1/jobs", json=request), 409)
    daemon.upload_corpus("small", b"Text.")


def test_an_artifact_outlives_its_job_and_its_checkpoint(own_daemon, tmp_path):
    own_daemon.upload_checkpoint("model", MODEL)
    job = own_daemon.run(checkpoint="model", method="rtn", evaluation=False, name="small")
    expect(own_daemon.delete(f"/v1/jobs/{job['id']}"), 204)
    expect(own_daemon.delete("/v1/checkpoints/model"), 204)
    assert (own_daemon.download("small", tmp_path / "out") / SIDE_FILE).read_bytes() == CONTENT
    expect(own_daemon.delete(URL), 204)
    assert [*own_daemon.stored(), *own_daemon.data.glob("jobs/*")] == []
