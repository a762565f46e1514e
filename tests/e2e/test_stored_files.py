"""What a checkpoint keeps of its folder, and how a good upload mends a damaged copy."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from support import Client, Daemon, expect, problem, run_quantd, tar_of, tus
from support.small import first_layers

SHARD = "model.safetensors"
URL = "/v1/checkpoints/a"
PRIVATE = [".env", "checkpoint-500/config.json", "checkpoint-500/optimizer.pt", "train.jsonl"]
LEFT_OUT = [".env", "checkpoint-500/", "train.jsonl"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return first_layers("llada", tmp_path_factory.mktemp("model"), 1)


@pytest.fixture(scope="module")
def untidy(model, tmp_path_factory):
    folder = shutil.copytree(model, tmp_path_factory.mktemp("untidy") / "model")
    for path in PRIVATE:
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(f"secret {path}")
    return folder


@pytest.fixture
def server(daemon):
    yield daemon
    for path in ("checkpoints/a", "checkpoints/b", "corpora/a"):
        daemon.delete(f"/v1/{path}")


def files_of(folder):
    paths = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    return {path: (folder / path).read_bytes() for path in paths}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def hash_of(folder):
    lines = (f"{sha256(data)}  {path}\n" for path, data in files_of(folder).items())
    return sha256("".join(lines).encode())


def as_a_form(daemon, folder):
    parts = [("file", item) for item in files_of(folder).items()]
    expect(daemon.post(URL, files=parts), 200, 201)


def file_by_file(daemon, folder):
    for path, data in files_of(folder).items():
        expect(daemon.put(f"{URL}/files/{path}", data=data), 200, 201)
    expect(daemon.post(f"{URL}/seal"), 200, 201)


def resumably_by_file(daemon, folder):
    for path, data in files_of(folder).items():
        expect(tus.upload(daemon, data, checkpoint="a", path=path), 204)
    expect(daemon.post(f"{URL}/seal"), 200, 201)


WAYS = {
    "tar": lambda daemon, folder: daemon.upload_checkpoint("a", folder),
    "form": as_a_form,
    "files": file_by_file,
    "tus": lambda daemon, folder: expect(tus.upload(daemon, tar_of(folder), checkpoint="a"), 204),
    "tus files": resumably_by_file,
}


@pytest.mark.parametrize("way", WAYS)
def test_only_the_models_files_are_kept_and_the_rest_are_named(server, model, untidy, way):
    for _ in range(2):
        WAYS[way](server, untidy)
        record = expect(server.get(URL), 200)
        assert (record["sha256"], record["left_out"]) == (hash_of(model), LEFT_OUT)
        assert {path.read_bytes() for path in server.stored()} == set(files_of(model).values())


def test_the_hash_may_be_that_of_the_whole_folder_or_of_what_is_kept(server, model, untidy):
    problem(server.put(URL, params={"sha256": "0" * 64}, data=tar_of(untidy)), 422)
    for folder in (untidy, model):
        expect(server.put(URL, params={"sha256": hash_of(folder)}, data=tar_of(untidy)), 201)
        expect(server.delete(URL), 204)


def test_what_cannot_be_stored_is_no_fault_if_it_is_left_out(server, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "wandb").mkdir()
    (folder / "wandb/latest-run").symlink_to("run-1")
    os.mkfifo(folder / "pipe")
    for name in (b"Icon\r", b"caf\xe9.txt"):
        (folder / os.fsdecode(name)).write_text("odd")
    record = expect(server.put(URL, data=tar_of(tmp_path, "model")), 201)
    assert record["sha256"] == hash_of(model)
    assert record["left_out"] == ["Icon?", "caf?.txt", "pipe", "wandb/"]


def test_a_file_that_is_left_out_still_explains_a_refusal(server, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / SHARD).rename(folder / "pytorch_model.bin")
    wanted = json.loads(run_quantd("inspect", folder).stdout)["error"]["detail"]
    assert problem(server.put(URL, data=tar_of(folder)), 422) == wanted


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xff" * 4)


@pytest.mark.parametrize("damage", [overwrite, os.unlink])
@pytest.mark.parametrize("way", WAYS)
def test_an_upload_mends_a_damaged_copy(server, model, way, damage):
    good = (model / SHARD).read_bytes()
    server.upload_checkpoint("b", model)
    for _ in ("under a new name", "under the same one"):
        damage(server.data / "files" / sha256(good))
        WAYS[way](server, model)
        assert server.get(f"/v1/checkpoints/b/files/{SHARD}").content == good


def test_an_upload_mends_a_corpus(server):
    text = b"Some text, and some more."
    stored = server.data / "files" / server.upload_corpus("a", text)["sha256"]
    overwrite(stored)
    server.upload_corpus("a", text)
    assert stored.read_bytes() == text


@pytest.mark.parametrize(("path", "damage"), [("config.json", overwrite), (SHARD, os.unlink)])
def test_damage_that_submission_meets_is_named(server, model, path, damage):
    server.upload_checkpoint("a", model)
    damage(server.data / "files" / sha256((model / path).read_bytes()))
    answer = server.post("/v1/jobs", json={"checkpoint": "a", "method": "rtn"})
    assert path in problem(answer, 409)
    assert answer.json()["code"] == "damaged"


def store_whole(data, folder):
    """Gives the checkpoint `a` every file of the folder, as 0.2.0 did."""
    files = []
    for path, content in files_of(folder).items():
        files.append({"path": path, "bytes": len(content), "sha256": sha256(content)})
        (data / "files" / sha256(content)).write_bytes(content)
    with closing(sqlite3.connect(data / "quantd.db")) as database, database:
        database.executemany(
            "INSERT OR IGNORE INTO files (space, name, path, bytes, sha256)"
            " VALUES ('model', 'a', :path, :bytes, :sha256)",
            files,
        )
        database.execute(
            "UPDATE objects SET record = json_set(record, '$.files', json(?), '$.sha256', ?)",
            (json.dumps(files), hash_of(folder)),
        )


def test_an_older_checkpoint_stays_whole_but_not_for_the_read_token(model, untidy, tmp_path):
    with Daemon(tmp_path / "data", QUANTD_READ_TOKEN="reader") as daemon:
        daemon.upload_checkpoint("a", model)
        store_whole(daemon.data, untidy)
        reader = Client(daemon.url, "reader")
        for path, data in files_of(untidy).items():
            assert daemon.get(f"{URL}/files/{path}").content == data
            answer = reader.get(f"{URL}/files/{path}")
            assert answer.status_code == 403 if path in PRIVATE else answer.content == data
        assert expect(daemon.put(URL, data=tar_of(untidy)), 200)["sha256"] == hash_of(untidy)


def test_a_retry_refuses_the_same_bytes_read_from_another_field(server, model):
    table = b'{"prose": "Some text. And some more.", "math": "1 + 2 = 3, and 3 + 4 = 7."}\n' * 9
    server.upload_checkpoint("a", model)
    expect(server.put("/v1/corpora/a?field=prose", data=table), 201)
    calibration = {"samples": 1, "length": 8, "epochs": 10000}
    job = server.submit(
        checkpoint="a", corpus="a", method="flatquant", calibration=calibration, evaluation=False
    )
    for field, status in (("math", 409), ("prose", 202)):
        expect(server.post(f"/v1/jobs/{job['id']}/cancel"), 200)
        expect(server.delete("/v1/corpora/a"), 204)
        expect(server.put(f"/v1/corpora/a?field={field}", data=table), 201)
        expect(server.post(f"/v1/jobs/{job['id']}/retry"), status)
    expect(server.post(f"/v1/jobs/{job['id']}/cancel"), 200)
