"""A failed write, sync, rename or link at each point of the store; a full disk; and damage."""

import base64
import errno
import itertools
import os
import sqlite3
import time
from contextlib import closing

import pytest

from support import expect, problem, run_quantd, tar_of, wait_until
from support.faults import FaultyDaemon
from support.small import first_layers

TUS = {"Tus-Resumable": "1.0.0"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return first_layers("llada", tmp_path_factory.mktemp("model"), 1)


@pytest.fixture
def faulty(tmp_path):
    with FaultyDaemon(tmp_path / "data") as daemon:
        yield daemon
        assert run_quantd("check", "--data", daemon.data).returncode == 0


def each_point(daemon, stride=1):
    """Arms one failure after another, and ends once the work no longer gets as far."""
    for point in itertools.count(0, stride):
        daemon.fail_at(point, (errno.ENOSPC, errno.EIO)[point // stride % 2])
        yield point
        if daemon.reached <= point:
            assert point > 3
            return


def heal(daemon):
    daemon.reached = daemon.heal()


def check_refusal(detail):
    assert any(cause in detail for cause in ("disk is full", "Input/output error", "disk I/O"))


@pytest.mark.parametrize("kind", ["checkpoints", "corpora", "file"])
def test_an_upload_is_whole_or_absent(faulty, model, kind):
    path = item = f"/v1/{kind}/a"
    body = tar_of(model) if kind == "checkpoints" else b"Some text.\n" * 2000
    if kind == "file":
        item, path = "/v1/checkpoints/a", "/v1/checkpoints/a/files/b/c"
    for _ in each_point(faulty):
        answer = faulty.put(path, data=body)
        heal(faulty)
        if answer.status_code != 201:
            assert answer.status_code in (500, 507)
            check_refusal(answer.json()["detail"])
            assert faulty.stored() == []
            expect(faulty.put(path, data=body), 201)
        expect(faulty.delete(item), 204)
        assert faulty.stored() == []


def test_a_resumable_upload_goes_on(faulty):
    body = b"Some text.\n" * 100
    start = TUS | {"Upload-Length": str(len(body))}
    start["Upload-Metadata"] = f"corpus {base64.b64encode(b'a').decode()}"

    def send_rest(url):
        offset = faulty.get(url).headers["Upload-Offset"]
        headers = TUS | {"Upload-Offset": offset, "Content-Type": "application/offset+octet-stream"}
        return faulty.request("PATCH", url, headers=headers, data=body[int(offset) :])

    wanted = faulty.upload_corpus("b", body)["sha256"]
    expect(faulty.delete("/v1/corpora/b"), 204)
    url = faulty.post("/v1/uploads", headers=start).headers["Location"]
    for _ in each_point(faulty):
        answer = send_rest(url)
        heal(faulty)
        if answer.status_code != 204:
            check_refusal(answer.json()["detail"])
            expect(send_rest(url), 204)
        assert expect(faulty.get("/v1/corpora/a"), 200)["sha256"] == wanted
        assert run_quantd("check", "--data", faulty.data).returncode == 0
        expect(faulty.delete("/v1/corpora/a"), 204)
        url = faulty.post("/v1/uploads", headers=start).headers["Location"]


def test_a_deletion_is_whole_or_absent(faulty):
    faulty.upload_corpus("a", b"Some text.")
    for _ in each_point(faulty):
        deleted = faulty.delete("/v1/corpora/a").status_code == 204
        heal(faulty)
        assert faulty.get("/v1/corpora/a").status_code == (404 if deleted else 200)
        assert len(faulty.stored()) == (not deleted)
        faulty.upload_corpus("a", b"Some text.")


def test_a_job_can_be_retried_and_gives_the_same_bytes(faulty, model):
    faulty.upload_checkpoint("a", model)
    request = {"checkpoint": "a", "method": "rtn", "evaluation": False, "name": "made"}
    faulty.run(**request)
    wanted = faulty.artifact("made")["sha256"]
    expect(faulty.delete("/v1/artifacts/made"), 204)
    for _ in each_point(faulty, int(os.environ.get("QUANTD_FAULT_STRIDE", "5"))):
        answer = faulty.post("/v1/jobs", json=request)
        job = faulty.wait(answer.json()) if answer.status_code == 202 else None
        heal(faulty)
        if not job:
            check_refusal(answer.json()["detail"])
            faulty.run(**request)
        elif job["error"]:
            check_refusal(job["error"]["detail"])
            assert job["artifact"] or faulty.get("/v1/artifacts/made").status_code == 404
            expect(faulty.post(f"/v1/jobs/{job['id']}/retry"), 202)
            assert faulty.wait(job)["error"] is None
        assert faulty.artifact("made")["sha256"] == wanted
        expect(faulty.delete("/v1/artifacts/made"), 204)


def test_a_block_that_cannot_be_written_is_never_claimed(own_daemon, tmp_path):
    """Block 1 is written while block 2 is made, and block 2 once nothing is left to make."""
    daemon = own_daemon
    daemon.upload_checkpoint("a", first_layers("llada", tmp_path, 3))
    daemon.upload_corpus("text", b"Some text. " * 50)
    request = {"checkpoint": "a", "corpus": "text", "method": "flatquant", "evaluation": False}
    request |= {"block_input": "quantized"}
    sizes = {"samples": 1, "length": 16, "epochs": 1}
    wanted = daemon.artifact(daemon.run(**request, calibration=sizes)["name"])["files"]
    for block in (1, 2):
        ahead = daemon.submit(**request, calibration=sizes | {"epochs": 10000})
        job = daemon.submit(**request, calibration=sizes)
        folder = daemon.data / "jobs" / job["id"]
        obstacle = folder / f"work/block-{block}.json"
        obstacle.mkdir(parents=True)
        expect(daemon.post(f"/v1/jobs/{ahead['id']}/cancel"), 200)
        job = daemon.wait(job)
        assert f"Cannot write {obstacle.name}" in job["error"]["detail"]
        assert job["progress"]["stage"] == "calibrate"
        assert job["progress"]["done"] <= block
        assert sum("loss" in layer for layer in daemon.diagnostics(job)["layers"]) == block
        assert len(list(folder.glob("work/*.safetensors"))) == block
        obstacle.rmdir()
        expect(daemon.post(f"/v1/jobs/{job['id']}/retry"), 202)
        assert daemon.wait(job)["error"] is None
        assert daemon.artifact(job["name"])["files"] == wanted


def test_a_disk_that_fills_under_a_job(faulty, model):
    faulty.upload_checkpoint("a", model)
    faulty.upload_corpus("text", b"Some text. " * 500)
    calibration = {"samples": 4, "length": 64, "epochs": 150}
    job = faulty.submit(
        checkpoint="a", corpus="text", method="flatquant", calibration=calibration, evaluation=False
    )
    wait_until(lambda: faulty.job(job)["progress"])
    faulty.fill_disk()
    assert "free" in problem(faulty.put("/v1/corpora/more", data=b"Some text."), 507)
    assert faulty.wait(job)["error"]["code"] == "no-space"
    heal(faulty)
    expect(faulty.post(f"/v1/jobs/{job['id']}/retry"), 202)
    assert faulty.wait(job)["state"] == "succeeded"


def test_a_job_that_would_not_fit_does_not_start(own_daemon, model):
    own_daemon.upload_checkpoint("a", model)
    job = own_daemon.run(checkpoint="a", method="rtn", evaluation=False, name="made")
    expect(own_daemon.delete("/v1/artifacts/made"), 204)
    own_daemon.stop()
    with closing(sqlite3.connect(own_daemon.data / "quantd.db")) as database, database:
        database.execute(
            "UPDATE jobs SET state = 'queued', finished_at = NULL,"
            " plan = json_set(plan, '$.estimate.disk_bytes', 1 << 60)"
        )
    own_daemon.start()
    error = own_daemon.wait(job)["error"]
    assert error["code"] == "no-space"
    assert "MiB" in error["detail"]


def test_what_is_abandoned_is_collected(own_daemon):
    own_daemon.upload_corpus("kept", b"kept")
    expect(own_daemon.put("/v1/checkpoints/draft/files/a", data=b"draft"), 201)
    headers = TUS | {"Upload-Length": "9", "Upload-Metadata": "corpus YQ=="}
    url = own_daemon.post("/v1/uploads", headers=headers).headers["Location"]
    headers = TUS | {"Upload-Offset": "0", "Content-Type": "application/offset+octet-stream"}
    expect(own_daemon.request("PATCH", url, headers=headers, data=b"half"), 204)
    own_daemon.stop()
    cache = own_daemon.data / "cache"
    for name in (f"prior-{'0' * 64}", "mine.txt", f"mine/prior-{'0' * 64}"):
        (cache / name).parent.mkdir(exist_ok=True)
        (cache / name).write_text(name)
        os.utime(cache / name, (time.time() - 40 * 86400,) * 2)
    (cache / f"prior-{'1' * 64}").write_text("new")
    with closing(sqlite3.connect(own_daemon.data / "quantd.db")) as database, database:
        database.execute("UPDATE files SET added_at = 0")
        database.execute("UPDATE partials SET expires_at = 0")
    own_daemon.start()
    left = [file.read_text() for file in sorted(own_daemon.data.glob("*/**/*")) if file.is_file()]
    assert left == [f"mine/prior-{'0' * 64}", "mine.txt", "new", "kept"]


def test_check_names_what_is_damaged_and_changes_nothing(own_daemon, model):
    files = {
        file["path"]: file["sha256"] for file in own_daemon.upload_checkpoint("a", model)["files"]
    }
    corpus = own_daemon.upload_corpus("b", b"Some text.")
    assert "No faults" in run_quantd("check", "--data", own_daemon.data).stdout
    with (own_daemon.data / "files" / files["model.safetensors"]).open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"!")
    (own_daemon.data / "files" / corpus["sha256"]).unlink()
    done = run_quantd("check", "--data", own_daemon.data)
    assert done.returncode == 1
    assert "model.safetensors of the checkpoint 'a' has changed" in done.stdout
    assert "of the corpus 'b' is missing" in done.stdout
    assert "config.json" not in done.stdout
    assert run_quantd("check", "--data", own_daemon.data / "none").returncode == 1
    assert not (own_daemon.data / "none").exists()
