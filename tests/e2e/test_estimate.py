"""A job's estimate. Only the benchmark compares its times with the clock."""

import json
from pathlib import Path
from typing import Any

import pytest

from support import CORPORA, MODELS, SANITIZED, Daemon, expect, problem
from support.tensors import edited_copy
from support.usage import run_watched

TEXT = {"samples": 16, "length": 128}
DECODING = {"samples": 2, "window": 16, "steps": 4}
GPTQ = {"checkpoint": "llada", "corpus": "mixed", "method": "gptq", "evaluation": False}


def drop_head(tensors: dict[str, Any]) -> None:
    del tensors["lm_head.weight"]


@pytest.fixture(scope="module")
def server(daemon: Daemon, tmp_path_factory: pytest.TempPathFactory) -> Daemon:
    for name in ["llada", "dream", "megrez"]:
        daemon.upload_checkpoint(name, MODELS / f"tiny-{name}")
    tied = tmp_path_factory.mktemp("tied") / "model"
    edited_copy(MODELS / "tiny-dream", tied, drop_head, tie_word_embeddings=True)
    daemon.upload_checkpoint("tied", tied)
    daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
    return daemon


def estimate(server: Daemon, **request: Any) -> dict[str, Any]:
    return expect(server.post("/v1/jobs?dry_run=true", json=request), 200)["estimate"]


def test_a_dry_run_estimates_each_stage_and_leaves_nothing_behind(server: Daemon) -> None:
    stored, jobs = server.stored(), server.get("/v1/jobs").json()
    found = estimate(server, checkpoint="llada", corpus="mixed", method="fair-calib", scheme="w4a4")
    assert (server.stored(), server.get("/v1/jobs").json()) == (stored, jobs)
    assert not server.workers()

    schema = server.get("/openapi.json").json()["components"]["schemas"]["Estimate"]
    assert found.keys() == schema["properties"].keys()
    stages = found["stage_seconds"]
    assert list(stages) == ["start", "probe", "calibrate", "export", "evaluate"]
    assert min(stages.values()) > 0
    assert found["seconds"] == pytest.approx(sum(stages.values()), abs=0.2)
    assert found["disk_bytes"] > found["artifact_bytes"] > 0
    assert min(found["host_bytes"], found["device_bytes"]) > 0


def test_every_type_of_job_shows_the_estimate_of_its_dry_run(server: Daemon) -> None:
    for stages, request in [
        (
            ["calibrate", "export"],
            {"checkpoint": "llada", "method": "rtn", "evaluation": False, "name": "plain"},
        ),
        (["probe"], {"type": "probe", "checkpoint": "llada", "corpus": "mixed", "probe": DECODING}),
        (["generate"], {"type": "generate", "model": "plain", "prompts": ["Tom"], "window": 8}),
        (
            ["evaluate"],
            {"type": "evaluate", "artifact": "plain", "evaluation": DECODING | {"corpus": "mixed"}},
        ),
    ]:
        found = estimate(server, **request)
        assert list(found["stage_seconds"]) == ["start", *stages]
        assert (found["artifact_bytes"] is None) == ("type" in request)
        job = server.run(**request)
        assert job["estimate"] == found
        assert job["progress"]["seconds_left"] == 0


@pytest.mark.parametrize("checkpoint", ["llada", "megrez"])
def test_no_stage_goes_backwards(server: Daemon, checkpoint: str) -> None:
    evaluation = {"samples": 2, "window": 16, "length": 32}
    job = server.run(
        **GPTQ | {"checkpoint": checkpoint, "calibration": TEXT, "evaluation": evaluation}
    )
    lines = (server.data / "jobs" / job["id"] / "events.jsonl").read_text().splitlines()
    stages = list(job["estimate"]["stage_seconds"])
    places = [
        (stages.index(event["stage"]), event["done"] / event["total"])
        for event in map(json.loads, lines)
        if event["type"] == "progress"
    ]
    assert places == sorted(places)
    assert places[-1] == (stages.index("evaluate"), 1)


def test_a_refused_request_is_refused_as_a_dry_run(server: Daemon) -> None:
    for change, cause in [({"corpus": "absent"}, "absent"), ({"group_size": 48}, "group_size")]:
        assert cause in problem(server.post("/v1/jobs?dry_run=true", json=GPTQ | change), 422)


def test_a_job_that_would_fail_on_its_inputs_is_refused(server: Daemon) -> None:
    request = {"type": "generate", "model": "llada", "prompts": ["one two " * 5000]}
    assert "prompts[0]" in problem(server.post("/v1/jobs", json=request), 422)


def test_more_samples_cost_more_until_the_corpus_runs_out(server: Daemon) -> None:
    found = [
        estimate(server, **GPTQ, calibration={"samples": count, "length": 256})
        for count in (8, 32, 128, 8192, 16384)
    ]
    for key in ["seconds", "host_bytes", "device_bytes"]:
        values = [each[key] for each in found]
        assert values[0] < values[1] < values[2] < values[3] == values[4]
    assert len({each["artifact_bytes"] for each in found}) == 1


def test_the_device_is_timed_once_and_again_when_the_cache_is_emptied(own_daemon: Daemon) -> None:
    own_daemon.upload_checkpoint("llada", MODELS / "tiny-llada")

    def rates_after_a_dry_run() -> tuple[Path, bytes]:
        assert estimate(own_daemon, checkpoint="llada", method="rtn", evaluation=False)
        (path,) = own_daemon.data.glob("cache/*")
        return path, path.read_bytes()

    path, first = rates_after_a_dry_run()
    own_daemon.stop()
    own_daemon.start()
    assert rates_after_a_dry_run() == (path, first)
    path.unlink()
    assert rates_after_a_dry_run()[1] != first


@pytest.mark.parametrize(
    "options",
    [
        {"checkpoint": "llada", "scheme": "w2a16"},
        {"checkpoint": "llada", "scheme": "w8a8"},
        {"checkpoint": "llada", "scheme": "nvfp4"},
        {"checkpoint": "llada", "format": "gguf"},
        {"checkpoint": "megrez", "targets": "experts"},
        {"checkpoint": "tied"},
        {"checkpoint": "tied", "transform": "hadamard", "scheme": "w4a4"},
    ],
    ids=lambda options: "-".join(options.values()),
)
def test_the_artifact_has_the_size_predicted(server: Daemon, options: dict[str, str]) -> None:
    job = server.run(method="rtn", evaluation=False, **options)
    size = server.artifact(job["name"])["bytes"]
    assert job["estimate"]["artifact_bytes"] == pytest.approx(size, rel=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"calibration": {"samples": 128, "length": 256}},
        {"checkpoint": "megrez", "method": "clha", "calibration": TEXT},
        {"method": "flatquant", "scheme": "w4a4", "calibration": TEXT | {"epochs": 1}},
    ],
    ids=["gptq", "clha", "flatquant"],
)
@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory is not estimated")
def test_the_worker_takes_the_memory_predicted(server: Daemon, options: dict[str, Any]) -> None:
    used = run_watched(server, **GPTQ | options)
    assert used.job["estimate"]["host_bytes"] == pytest.approx(used.host_bytes, rel=0.3)
