"""A job keeps within the memory that it has, with the same result, or is refused."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support import CORPORA, MODELS, QUANTD, SANITIZED, Daemon, expect, problem
from support.limits import least_for
from support.llama import CONFIG, as_bf16, save
from support.small import first_layers
from support.tensors import edited_copy, tensor_shapes
from support.usage import run_watched

TEXT = {"samples": 10, "length": 128}  # two passes
PROBE = {"samples": 4, "prompt_length": 16, "window": 16, "steps": 2}
TRAINED = {"scheme": "w4a4", "calibration": TEXT | {"epochs": 1}}
GPTQ = {"checkpoint": "llada", "corpus": "mixed", "method": "gptq", "evaluation": False}
GEMMA = {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "head_dim": 32}
GEMMA |= {"num_key_value_heads": 1, "num_hidden_layers": 6, "sliding_window": 16}
DECODED = PROBE | {"domain_tokens": 12}
SCORED = {"samples": 2, "length": 64, "window": 8, "domain_tokens": 12}


def random_model(folder, config):
    chance = np.random.default_rng(0)
    tensors = {
        name: as_bf16(chance.normal(0, 0.125, shape))
        for name, shape in tensor_shapes(CONFIG | config).items()
    }
    return save(folder, tensors, **config)


@pytest.fixture(scope="module")
def server(daemon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    for family, layers in {"llada": 2, "megrez": 4}.items():
        daemon.upload_checkpoint(family, first_layers(family, folder, layers))
    daemon.upload_checkpoint("dream", MODELS / "tiny-dream")
    daemon.upload_checkpoint("gemma", random_model(folder / "gemma", GEMMA))
    daemon.upload_checkpoint("thin", first_layers("llada", folder / "thin", 1))
    daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
    daemon.upload_corpus("prose", CORPORA / "prose-calibration.txt")
    return daemon


def deepened(folder, layers):
    """tiny-llada's first layer, so many times, with a wide MLP that makes each count."""

    def edit(tensors):
        first = {name: t for name, t in tensors.items() if "blocks.0." in name}
        for name in [name for name in tensors if "blocks." in name]:
            del tensors[name]
        for layer in range(layers):
            for name, tensor in first.items():
                wide = tensor.repeat(3, tensor.shape.index(384)) if 384 in tensor.shape else tensor
                tensors[name.replace(".0.", f".{layer}.")] = wide

    return edited_copy(MODELS / "tiny-llada", folder, edit, n_layers=layers, mlp_hidden_size=1152)


def peak_kilobytes(daemon, folder, layers, request):
    """Of `quantd run`, without its mapped files."""
    inputs = {"checkpoint": deepened(folder / "model", layers)}
    inputs["corpus"] = CORPORA / "mixed-calibration.jsonl"
    daemon.upload_checkpoint(f"deep{layers}", inputs["checkpoint"])
    daemon.upload_corpus("mixed", inputs["corpus"])
    request = request | {"checkpoint": f"deep{layers}", "corpus": "mixed", "evaluation": False}
    plan = expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)
    options = daemon.get("/openapi.json").json()["components"]["schemas"]["JobRequest"][
        "properties"
    ]
    resolved = {key: value for key, value in plan.items() if key in options}
    (folder / "job.json").write_text(json.dumps({"request": resolved, "inputs": plan["inputs"]}))
    (folder / "inputs").mkdir()
    for role, path in inputs.items():
        (folder / "inputs" / role).symlink_to(path)
    environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0"}
    worker = subprocess.Popen([QUANTD, "run", folder, "--device", "cpu"], env=environment)
    samples = []
    while worker.poll() is None:
        samples += re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
        time.sleep(0.002)
    assert worker.returncode == 0
    return max(map(int, samples))


@pytest.mark.parametrize(("method", "epochs"), [("gptq", {}), ("flatquant", {"epochs": 1})])
def test_peak_memory_is_the_same_for_4_layers_and_40(daemon, tmp_path, method, epochs):
    request = {"method": method, "calibration": {"samples": 4, "length": 128, **epochs}}
    shallow, deep = (peak_kilobytes(daemon, tmp_path / str(n), n, request) for n in (4, 40))
    print(method, shallow, deep)
    # The 36 extra layers are 36 MB on disk, and 72 as fp32. The margin is for the allocator.
    assert deep < shallow + 10_000


@pytest.mark.parametrize(
    "options",
    [
        {"calibration": TEXT},
        {"checkpoint": "gemma", "method": "flatquant", **TRAINED, "evaluation": SCORED},
        {"checkpoint": "dream", "scheme": "nvfp4", "calibration": TEXT, "evaluation": DECODED},
        {"checkpoint": "dream", "method": "rtn", "format": "gguf"},
        {"method": "gptq", "format": "gguf", "calibration": TEXT, "evaluation": DECODED},
        {"method": "quarot", "scheme": "w4a4", "calibration": TEXT},
        {"method": "fair-calib", "probe": PROBE, **TRAINED},
        {
            **TRAINED,
            "method": "frontier",
            "probe": PROBE,
            "calibration": {"samples": 8, "epochs": 1},
        },
        {"checkpoint": "megrez", "method": "clha", "calibration": TEXT},
        {"checkpoint": "megrez", "target_bytes": 1_300_000, "calibration": TEXT},
        {"checkpoint": "megrez", "method": "awq", "calibration": {"samples": 4, "length": 32}},
        {"checkpoint": "gemma", "method": "frontier", "calibration": TEXT},
        {
            **TRAINED,
            "checkpoint": "megrez",
            "method": "frontier",
            "calibration": {"samples": 4, "length": 32, "epochs": 1},
        },
        {"method": "rtn", "scheme": "w4a4", "evaluation": DECODED},
        {
            "checkpoint": "megrez",
            "method": "rtn",
            "evaluation": {"samples": 4, "length": 128, "window": 8, "domain_tokens": 12},
        },
    ],
    ids=lambda options: f"{options.get('checkpoint', 'llada')}-{options.get('method', 'gptq')}",
)
def test_a_job_holds_what_was_counted_and_gives_the_same_bytes(server, options):
    request = GPTQ | options
    least = least_for(server, request)
    assert str(least) in problem(
        server.post("/v1/jobs", json=request | {"memory_limit": least - 1}), 422
    )
    outcomes = []
    for limit in ({}, {"memory_limit": least}, {"memory_limit": least * 3 // 2}):
        job = run_afresh(server, request | limit)
        # Decoding states differ in length. Training on them is counted at its worst, but without
        # the scratch that a job with room keeps from one size of batch to the next.
        tolerance = 0.02 if limit.get("memory_limit") == least else 0.15
        assert_held_as_counted(server, job, tolerance if job["states"] == "decoding" else 0)
        outcomes.append((server.artifact(job["name"])["sha256"], server.diagnostics(job)))
    assert outcomes[0] == outcomes[1] == outcomes[2]


def run_afresh(daemon, request):
    for path in daemon.data.glob("cache/*"):
        if not path.name.startswith("rates-"):
            path.unlink()
    return daemon.run(**request)


def assert_held_as_counted(daemon, job, tolerance=0):
    result = json.loads((daemon.data / "jobs" / job["id"] / "result.json").read_text())
    assert result["device_bytes"] == pytest.approx(job["estimate"]["device_bytes"], rel=tolerance)


def test_jobs_that_read_an_artifact_hold_what_was_counted(server):
    made = server.run(checkpoint="megrez", method="rtn", evaluation=False, scheme="w8a8")["name"]
    gguf = server.run(checkpoint="llada", method="rtn", evaluation=False, format="gguf")["name"]
    generate = {"type": "generate", "prompts": ["It was", "Tom"], "window": 8}
    for request in [
        generate | {"model": "megrez"},
        generate | {"model": made},
        generate | {"model": gguf},
        {"type": "evaluate", "artifact": gguf, "evaluation": DECODED | {"corpus": "mixed"}},
    ]:
        limited = run_afresh(server, request | {"memory_limit": least_for(server, request)})
        free = run_afresh(server, request)
        assert_held_as_counted(server, limited)
        assert_held_as_counted(server, free)
        assert limited["result"].get("outputs") == free["result"].get("outputs")


@pytest.mark.skipif(SANITIZED, reason="a sanitizer keeps memory of its own")
def test_a_limit_holds_by_the_system_s_own_count(server):
    request = GPTQ | {"checkpoint": "thin", "corpus": "prose"}
    request["calibration"] = {"samples": 512, "length": 256}
    idle = run_watched(server, **request | {"calibration": {"samples": 1, "length": 8}}).host_bytes
    least = least_for(server, request)
    free = run_watched(server, **request)
    limited = run_watched(server, **request, memory_limit=least)
    beside = idle + 6_000_000  # for the text, and the back end's workspace
    assert limited.host_bytes < beside + least < free.host_bytes / 2
    assert limited.job["estimate"]["device_bytes"] == least
    states = 4 * 128 * limited.job["result"]["calibration"]["tokens"]
    assert limited.job["estimate"]["disk_bytes"] == free.job["estimate"]["disk_bytes"] + states


def test_a_limit_under_the_least_is_refused_with_advice_that_works(server):
    request = GPTQ | {"method": "flatquant", "scheme": "w4a4"}
    request["calibration"] = {"samples": 16, "length": 256, "batch": 16}
    least = least_for(server, request)
    request["memory_limit"] = least - 1
    for path in ("/v1/jobs", "/v1/jobs?dry_run=true"):
        detail = problem(server.post(path, json=request), 422)
        assert f"at least {least} bytes" in detail
        assert "memory_limit" in detail
        assert "lower calibration.batch" in detail
    request["calibration"]["batch"] = 4
    assert least_for(server, request) < least / 2


@pytest.mark.skipif(SANITIZED, reason="a sanitizer cannot start under an rlimit")
def test_a_job_too_large_for_what_the_system_allows_is_refused(tmp_path):
    program = tmp_path / "limited"
    program.write_text(f'#!/bin/sh\nulimit -d {1 << 20}\nexec "{QUANTD}" "$@"\n')
    program.chmod(0o700)
    request = GPTQ | {"corpus": "prose", "method": "flatquant", "scheme": "w4a4"}
    request["calibration"] = {"samples": 1024, "length": 256, "batch": 1024}
    with Daemon(tmp_path / "data", program=program, OMP_NUM_THREADS="2") as daemon:
        daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
        daemon.upload_corpus("prose", CORPORA / "prose-calibration.txt")
        detail = problem(daemon.post("/v1/jobs", json=request), 422)
    assert f"the largest device offers {7 << 27}" in detail
    assert "lower calibration.batch" in detail
