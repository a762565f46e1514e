"""The queue: submitting, following, cancelling, retrying, and surviving kills."""

import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support import CORPORA, MODELS, Client, expect, parent_of, problem, tar_of, wait_until

MODEL = MODELS / "tiny-llada"
QUICK = {"checkpoint": "model", "method": "rtn", "evaluation": False}
EVALUATED = {**QUICK, "corpus": "math", "evaluation": {"samples": 2, "window": 16, "steps": 8}}
EVALUATED["evaluation"]["domain_tokens"] = 12
LONG_EVALUATION = {**EVALUATED, "evaluation": {"samples": 128, "window": 128, "steps": 128}}
ENDLESS = {
    "checkpoint": "model",
    "corpus": "math",
    "method": "flatquant",
    "scheme": "w4a4",
    "calibration": {"samples": 16, "length": 64, "epochs": 1000},
    "evaluation": False,
}


@pytest.fixture
def server(own_daemon):
    own_daemon.upload_checkpoint("model", MODEL)
    own_daemon.upload_corpus("math", CORPORA / "math-calibration.jsonl")
    return own_daemon


def act(server, job, action):
    return server.post(f"/v1/jobs/{job['id']}/{action}")


def next_worker(server, *earlier):
    return wait_until(lambda: set(server.workers()) - set(earlier)).pop()


def start_endless(server, **fields):
    job = server.submit(**ENDLESS, **fields)
    wait_until(lambda: server.job(job)["progress"])
    return job, next_worker(server)


def test_a_job_from_submission_to_diagnostics(server):
    response = server.post("/v1/jobs", json=EVALUATED)
    queued = expect(response, 202)
    assert response.headers["Location"] == f"/v1/jobs/{queued['id']}"
    assert (queued["type"], queued["seed"]) == ("quantize", 0)
    assert queued["name"] == f"model-{queued['scheme']}-{queued['id']}"

    job = server.wait(queued)
    assert (job["state"], job["error"], job["artifact"]) == ("succeeded", None, job["name"])
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert job["progress"].keys() >= {"stage", "done", "total", "seconds_left"}
    assert server.artifact(job["name"])["job"] == job["id"]
    folder = server.data / "jobs" / job["id"]
    assert not {"work", "artifact", "inputs"} & {path.name for path in folder.iterdir()}

    url = f"/v1/jobs/{job['id']}/diagnostics"
    diagnostics = server.diagnostics(job)
    assert expect(server.get(f"{url}/stability-lag"), 200) == diagnostics["stability_lag"]
    assert "'experts'" in problem(server.get(f"{url}/experts"), 404)
    for action in ["cancel", "retry"]:
        assert "succeeded" in problem(act(server, job, action), 409)


def test_a_dry_run_checks_and_plans_but_queues_nothing(server):
    plan = expect(server.post("/v1/jobs?dry_run=true", json={**QUICK, "name": "small"}), 200)
    assert "id" not in plan
    assert expect(server.get("/v1/jobs"), 200)["data"] == []
    assert plan.items() <= server.submit(**QUICK, name="small").items()
    problem(server.post("/v1/jobs?dry_run=true", json={**QUICK, "name": "small"}), 409)
    assert "dry_run" in problem(server.post("/v1/jobs?dry_run=maybe", json=QUICK), 422)


def test_a_bad_request_is_named_and_queues_nothing(server):
    for body, status, cause in [
        ("", 400, "JSON"),
        ("[]", 400, "object"),
        ('{"checkpoint": "a", "checkpoint": "b"}', 400, "duplicate"),
        (" " * (2 << 20), 413, "1 MiB"),
        (iter([b" " * (2 << 20)]), 413, "1 MiB"),
        ('{"checkpoint": "model", "method": "rtn", "colour": 1}', 422, "colour"),
        ('{"checkpoint": "model", "method": "rtn", "name": "../x"}', 422, "../x"),
        ('{"checkpoint": "absent", "method": "rtn"}', 422, "absent"),
    ]:
        assert cause in problem(server.post("/v1/jobs", data=body), status)
    assert expect(server.get("/v1/jobs"), 200)["data"] == []


def test_jobs_take_turns_and_are_listed_newest_first(server):
    running, _ = start_endless(server)
    waiting = [server.submit(**QUICK) for _ in range(2)]
    assert server.job(waiting[0], wait=0.2)["state"] == "queued"
    assert "yet" in problem(server.get(f"/v1/jobs/{waiting[0]['id']}/diagnostics"), 409)
    page = expect(server.get("/v1/jobs?limit=2"), 200)
    assert [job["id"] for job in page["data"]] == [waiting[1]["id"], waiting[0]["id"]]
    assert page["has_more"]

    assert expect(act(server, waiting[0], "cancel"), 200)["started_at"] is None
    expect(server.delete(f"/v1/jobs/{waiting[0]['id']}"), 204)
    rest = expect(server.get(f"/v1/jobs?after={waiting[0]['id']}"), 200)["data"]
    assert [job["id"] for job in rest] == [running["id"]]
    expect(act(server, running, "cancel"), 200)
    assert server.wait(waiting[1])["state"] == "succeeded"


def test_an_unfinished_job_holds_its_inputs_and_its_name(server):
    job, worker = start_endless(server, name="taken")
    assert server.token.encode() not in Path(f"/proc/{worker}/environ").read_bytes()
    for url in ["/v1/checkpoints/model", "/v1/corpora/math", f"/v1/jobs/{job['id']}"]:
        assert job["id"] in problem(server.delete(url), 409)
    assert job["id"] in problem(server.post("/v1/jobs", json={**QUICK, "name": "taken"}), 409)
    assert job["id"] in problem(server.put("/v1/checkpoints/taken", data=tar_of(MODEL)), 409)

    for _ in range(2):
        assert expect(act(server, job, "cancel"), 200)["state"] == "cancelled"
        assert parent_of(worker) is None
    server.run(**QUICK, name="taken")
    assert "'taken'" in problem(act(server, job, "retry"), 409)


def test_a_retry_needs_the_same_inputs(server):
    job, _ = start_endless(server)
    expect(act(server, job, "cancel"), 200)
    expect(server.delete("/v1/corpora/math"), 204)
    server.upload_corpus("math", CORPORA / "math-test.jsonl")
    assert "'math'" in problem(act(server, job, "retry"), 409)

    expect(server.delete("/v1/corpora/math"), 204)
    server.upload_corpus("math", CORPORA / "math-calibration.jsonl")
    assert expect(act(server, job, "retry"), 202)["finished_at"] is None
    next_worker(server)
    assert server.job(job)["state"] == "running"


def test_the_artifact_comes_before_evaluation_and_survives_a_cancel(server, tmp_path):
    job = server.submit(**LONG_EVALUATION, name="early")
    wait_until(lambda: server.job(job)["artifact"])
    manifest = server.artifact("early")
    problem(server.delete("/v1/artifacts/early"), 409)
    assert expect(act(server, job, "cancel"), 200)["artifact"] == "early"
    expect(act(server, job, "retry"), 202)
    assert server.job(job, wait=0.5)["state"] == "running"
    expect(act(server, job, "cancel"), 200)
    expect(server.delete(f"/v1/jobs/{job['id']}"), 204)
    assert server.artifact("early") == manifest
    assert (server.download("early", tmp_path / "out") / "config.json").exists()


def test_a_worker_that_keeps_crashing_fails_its_job_with_its_log(server):
    job, worker = start_endless(server)
    with (server.data / "jobs" / job["id"] / "worker.log").open("ab") as log:
        log.write(b"\xff" * 2000 + b"last words")
    for _ in range(2):
        os.kill(worker, signal.SIGKILL)
        worker = next_worker(server, worker)
    os.kill(worker, signal.SIGKILL)
    job = server.wait(job)
    assert job["state"] == "failed"
    assert "signal 9" in job["error"]["detail"]
    assert "last words" in job["error"]["detail"]
    assert expect(act(server, job, "retry"), 202)["error"] is None


def test_progress_starts_the_count_of_crashes_anew(server):
    calibration = ENDLESS["calibration"] | {"epochs": 12}
    job, worker = server.submit(**ENDLESS | {"calibration": calibration}), None
    work = server.data / "jobs" / job["id"] / "work"
    for blocks in (1, 2, 3):
        worker = next_worker(server, worker)
        wait_until(lambda n=blocks: len(list(work.glob("model-*.safetensors"))) >= n)
        os.kill(worker, signal.SIGKILL)
    assert server.wait(job)["state"] == "succeeded"
    assert server.log.read_text().count('"restarted"') == 3


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_resumes_the_queue_and_is_no_crash(server, how):
    job, worker = start_endless(server)
    waiting = server.submit(**QUICK)
    for _ in range(3):
        assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
        wait_until(lambda pid=worker: parent_of(pid) is None)
        server.start()
        worker = next_worker(server)
    resumed = expect(act(server, job, "cancel"), 200)
    assert len(set(resumed["warnings"])) == len(resumed["warnings"])
    assert server.wait(waiting)["state"] == "succeeded"


def test_reading_does_not_wait_for_a_write(server):
    job = server.run(**QUICK)
    other = Client(server.url, server.token)
    with closing(sqlite3.connect(server.data / "quantd.db")) as held, ThreadPoolExecutor() as pool:
        held.execute("BEGIN IMMEDIATE")  # stalls the daemon's next write, as a slow disk would
        deleting = pool.submit(other.delete, "/v1/corpora/math")
        for _ in range(50):
            assert server.job(job) == job
            assert server.artifact(job["name"])
        assert not deleting.done()
        held.rollback()
        expect(deleting.result(), 204)
