"""What an unattended caller relies on: events, webhooks, keys, labels, priorities and gates."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CORPORA, MODELS, Client, Daemon, expect, problem, wait_until
from support.receiver import Receiver

QUICK = {"checkpoint": "llada", "method": "rtn", "evaluation": False}
SLOW = {"checkpoint": "llada", "corpus": "math", "method": "flatquant", "evaluation": False}
SLOW |= {"calibration": {"epochs": 10000}}
JUDGED = QUICK | {"corpus": "math"}
JUDGED |= {"evaluation": {"samples": 2, "window": 16, "steps": 2, "reference": False}}
JUDGED["evaluation"]["domain_tokens"] = 0


def stock(daemon):
    daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    daemon.upload_corpus("math", CORPORA / "math-test.jsonl")
    return daemon


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon):
    stock(daemon)


def events_of(response):
    assert response.headers["Content-Type"] == "text/event-stream"
    blocks = [block for block in response.text.split("\n\n") if block.startswith("id")]
    return [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]


def test_events_follow_a_job_to_its_end_and_resume(daemon):
    job = daemon.submit(**SLOW | {"calibration": {"samples": 8, "length": 64, "epochs": 4}})
    url = f"/v1/jobs/{job['id']}/events"
    events = events_of(daemon.get(url))
    ids = [int(event["id"]) for event in events]
    assert ids == sorted(set(ids))
    assert "running" in [event["event"] for event in events]
    assert events[-1]["event"] == "succeeded"
    assert json.loads(events[-1]["data"]) == daemon.wait(job)
    assert events_of(daemon.get(url, headers={"Last-Event-ID": events[0]["id"]})) == events[-1:]
    expect(daemon.get(url, headers={"Last-Event-ID": events[-1]["id"]}), 204)


def test_an_open_stream_does_not_hold_up_a_stop(own_daemon):
    job = stock(own_daemon).submit(**SLOW)
    with Client(own_daemon.url, own_daemon.token).get(f"/v1/jobs/{job['id']}/events", stream=True):
        assert own_daemon.stop() == 0
    own_daemon.start()


def test_a_webhook_is_retried_across_a_kill_and_keeps_its_secret(tmp_path):
    with Receiver(503) as receiver, Daemon(tmp_path / "d", QUANTD_ALLOW_HOST="127.0.0.1") as daemon:
        hook = f"{receiver.url}/hook"
        job = stock(daemon).run(**QUICK, webhook=f"{hook}?key=hush", labels={"run": "7"})
        assert job["webhook"] == hook
        assert wait_until(lambda: daemon.job(job)["webhook_delivery"])["state"] == "pending"
        daemon.stop(signal.SIGKILL)
        receiver.status = 200
        daemon.start()
        wait_until(lambda: daemon.job(job)["webhook_delivery"]["state"] == "delivered")
        paths, headers, bodies = zip(*receiver.requests, strict=True)
        assert set(paths) == {"/hook?key=hush"}
        assert len(headers) > 1 == len({each["webhook-id"] for each in headers}) == len(set(bodies))
        message = json.loads(bodies[0])
        assert message["type"] == "job.succeeded"
        assert message["data"].items() >= {"artifact": job["name"], "labels": {"run": "7"}}.items()
        kept = [daemon.log, *daemon.data.glob("jobs/*/*.*"), *daemon.data.glob("files/*")]
        assert not [file for file in kept if b"hush" in file.read_bytes()]
        assert "hush" not in daemon.get("/v1/jobs").text + daemon.get("/v1/artifacts").text

        receiver.status = 410
        cancelled = daemon.submit(**SLOW, webhook=hook)
        expect(daemon.post(f"/v1/jobs/{cancelled['id']}/cancel"), 200)
        assert wait_until(lambda: daemon.job(cancelled)["webhook_delivery"])["state"] == "failed"
        assert json.loads(receiver.requests[-1][2])["type"] == "job.cancelled"


def test_a_private_webhook_is_refused_by_default(daemon):
    with Receiver() as receiver:
        response = daemon.post("/v1/jobs", json=QUICK | {"webhook": receiver.url})
        assert "--allow-host" in problem(response, 422)


def test_one_key_is_one_job(daemon):
    def post(key, **changes):
        client = Client(daemon.url, daemon.token)
        request = QUICK | {"name": "once"} | changes
        return client.post("/v1/jobs", json=request, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(post, ["k1", '"k1"'] * 3))
    assert len({expect(answer, 202)["id"] for answer in answers}) == 1
    assert sum("Idempotent-Replayed" not in answer.headers for answer in answers) == 1
    job = daemon.wait(answers[0].json())
    assert expect(post("k1"), 202) == job
    assert job["id"] in problem(post("k1", seed=1), 422)
    problem(post("k2"), 409)
    problem(post("k" * 256), 400)


def test_lists_are_filtered(daemon):
    def names(path, **query):
        return [item["name"] for item in expect(daemon.get(path, params=query), 200)["data"]]

    for name, labels in {"l1": {"team": "a'b", "ci": ""}, "l2": {"team": "c"}}.items():
        daemon.run(**QUICK, name=name, labels=labels)
    for path in ("/v1/jobs", "/v1/artifacts"):
        assert sorted(names(path, labels="team")) == ["l1", "l2"]
        assert names(path, labels="team=a'b,ci=") == ["l1"]
        assert names(path, labels="team=c,ci") == []
    assert names("/v1/jobs", labels="team", limit=1, state="succeeded", type="quantize") == ["l2"]
    assert names("/v1/jobs", labels="team", state="failed") == []
    assert names("/v1/jobs", type="probe") == []
    expect(daemon.put("/v1/corpora/tagged?labels=team=c", data=b"Text."), 201)
    assert names("/v1/corpora", labels="team=c") == ["tagged"]
    assert daemon.artifact("l1")["sha256"] == daemon.artifact("l2")["sha256"]
    for query in ("state=done", "type=x", "labels=a b"):
        problem(daemon.get(f"/v1/jobs?{query}"), 422)
    assert "labels" in problem(daemon.post("/v1/jobs", json=QUICK | {"labels": {"a": 1}}), 422)


def test_higher_priorities_start_first(daemon):
    blocker = daemon.submit(**SLOW, priority=100)
    low, high, later = (daemon.submit(**SLOW, priority=value) for value in (-1, 5, 5))
    for job, waiting in (blocker, high), (high, later), (later, low), (low, None):
        wait_until(lambda job=job: daemon.job(job)["state"] == "running")
        assert not waiting or daemon.job(waiting)["state"] == "queued"
        expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)


def test_a_missed_gate_fails_the_job_and_keeps_the_artifact(daemon):
    loose = {"flips": 16, "commit_kl": 9, "kl": 9, "perplexity": 1e6, "perplexity_ratio": 9}
    passed = daemon.run(**JUDGED, gates=loose | {"accuracy": 0, "accuracy_drop": 1})
    found = daemon.diagnostics(passed)
    values = {gate["gate"]: gate["value"] for gate in found["gates"] if gate["passed"]}
    assert len(values) == 7
    assert values["kl"] == found["perplexity"]["kl"]
    ratio = found["perplexity"]["quantized"] / found["perplexity"]["teacher"]
    assert values["perplexity_ratio"] == pytest.approx(ratio)

    missed = daemon.wait(daemon.submit(**JUDGED, gates={"flips": 16, "kl": values["kl"] / 2}))
    assert (missed["state"], missed["error"]["code"]) == ("failed", "gate-missed")
    assert [gate["passed"] for gate in daemon.diagnostics(missed)["gates"]] == [True, False]
    ungated = daemon.run(**JUDGED)
    assert daemon.artifact(passed["name"])["sha256"] == daemon.artifact(ungated["name"])["sha256"]
    expect(daemon.get(f"/v1/compare?artifacts={missed['name']},{passed['name']}"), 200)


def test_a_gate_that_cannot_be_measured_never_passes(daemon):
    response = daemon.post("/v1/jobs", json=QUICK | {"gates": {"kl": 1}})
    assert "not evaluated" in problem(response, 422)
