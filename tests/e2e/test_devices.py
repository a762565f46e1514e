"""Several devices: each has one worker, and one job on several gives the bytes of one."""

import os
import signal
from contextlib import suppress

import pytest

from support import CORPORA, Daemon, expect, parent_of, wait_until
from support.daemon import children_of
from support.small import first_layers

DECODING = {"samples": 40, "window": 24, "steps": 4, "prompt_length": 100}
SIZES = {"corpus": "mixed", "calibration": {"samples": 8, "length": 64}}
SIZES |= {"evaluation": DECODING | {"samples": 12, "length": 256, "domain_tokens": 180}}
LEARNED = {"scheme": "w4a4", "calibration": SIZES["calibration"] | {"epochs": 2}}
REQUESTS = {
    "fair-calib": {"checkpoint": "llada", "probe": DECODING} | LEARNED,
    "frontier": {"checkpoint": "llada", "probe": DECODING, "evaluation": False} | LEARNED,
    "flatquant": {"checkpoint": "llada", "evaluation": False} | LEARNED,
    "clha": {"checkpoint": "megrez"},
    "gptq": {"checkpoint": "llada", "format": "gguf", "evaluation": False},
    "rtn": {"checkpoint": "llada", "evaluation": False},
}
SLOW = SIZES | REQUESTS["flatquant"] | {"method": "flatquant"}
SLOW["calibration"] = SLOW["calibration"] | {"epochs": 25}
ENDLESS = SLOW | {"calibration": {"samples": 64, "length": 64, "epochs": 1000}}


@pytest.fixture(scope="module")
def three(daemon, tmp_path_factory):
    """Has three workers, and the same inputs as `daemon`."""
    folder = tmp_path_factory.mktemp("three")
    models = [first_layers("llada", folder, 3), first_layers("megrez", folder, 4)]
    with Daemon(folder / "data", QUANTD_DEVICE="cpu:0,1,2") as three:
        for each in (daemon, three):
            each.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
            for model in models:
                each.upload_checkpoint(model.name, model)
        yield three


def outcome(daemon, job):
    job = daemon.wait(job)
    assert job["error"] is None
    return daemon.artifact(job["name"])["files"], daemon.diagnostics(job), job["result"]


def log_of(daemon, job):
    return daemon.get(f"/v1/jobs/{job['id']}/log").text


def cancel(daemon, *jobs):
    for job in jobs:
        expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)


def helpers_of(daemon):
    return [helper for worker in daemon.workers() for helper in children_of(worker)]


@pytest.mark.parametrize("method", REQUESTS)
def test_three_devices_give_the_result_of_one(daemon, three, method):
    request = SIZES | REQUESTS[method] | {"method": method, "name": method}
    alone, shared = daemon.submit(**request), three.submit(**request, devices=8)
    assert outcome(three, shared) == outcome(daemon, alone)
    assert three.job(shared)["device"] == "cpu:0,1,2"
    assert log_of(three, shared) == ""


def test_helpers_do_the_blocks_while_the_worker_is_stopped(daemon, three):
    job = three.submit(**SLOW, name="helped", devices=3)
    wait_until(lambda: len(helpers_of(three)) == 2)
    (worker,) = three.workers()
    os.kill(worker, signal.SIGSTOP)
    try:
        folder = three.data / "jobs" / job["id"] / "work"
        wait_until(lambda: len(list(folder.glob("model-*.safetensors"))) >= 2)
    finally:
        os.kill(worker, signal.SIGCONT)
    assert outcome(three, job) == outcome(daemon, daemon.submit(**SLOW, name="helped"))


def test_the_worker_makes_up_for_helpers_that_are_killed(daemon, three):
    job = three.submit(**SLOW, name="bereft", devices=3)
    claims = three.data / "jobs" / job["id"] / "work/claims"
    wait_until(claims.exists)
    inode = f":{claims.stat().st_ino} "
    with open("/proc/locks") as locks:
        wait_until(lambda: locks.seek(0) == 0 and locks.read().count(inode) >= 2)
    for helper in helpers_of(three):
        with suppress(ProcessLookupError):
            os.kill(helper, signal.SIGKILL)
    assert outcome(three, job) == outcome(daemon, daemon.submit(**SLOW, name="bereft"))
    assert "restarted" not in three.log.read_text()


def test_each_device_has_one_job_and_a_wide_one_keeps_its_place(three):
    first, second = three.submit(**ENDLESS), three.submit(**ENDLESS)
    wait_until(lambda: len(three.workers()) == 2)
    wide = three.submit(**ENDLESS, devices=2)
    behind = three.submit(checkpoint="llada", method="rtn", evaluation=False)
    assert (
        three.run(checkpoint="llada", method="rtn", evaluation=False, priority=1)["device"]
        == "cpu:2"
    )
    assert three.job(behind, wait=0.5)["state"] == "queued"
    cancel(three, first)
    helper = wait_until(lambda: helpers_of(three))[0]
    assert [three.job(job)["device"] for job in (second, wide)] == ["cpu:1", "cpu:0,2"]
    cancel(three, second, wide)
    assert three.wait(behind)["state"] == "succeeded"
    wait_until(lambda: not three.workers() and parent_of(helper) is None)
