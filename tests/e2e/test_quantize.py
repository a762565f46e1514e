"""Quantization through the daemon, at sizes that take a second or two."""

import hashlib
import json
import signal

import numpy as np
import pytest

from support import CORPORA, MODELS, Daemon, expect, problem, wait_until
from support.tensors import (
    dequantize,
    edited_copy,
    largest_gap,
    logits,
    packed_linears,
    read_config,
    read_folder,
)

EVALUATION = {"corpus": "math", "samples": 8, "window": 48, "steps": 8, "domain_tokens": 0}
PROBE = {"samples": 8, "window": 32, "steps": 8, "prompt_length": 16}
SMALL = {
    "checkpoint": "llada",
    "corpus": "mixed",
    "scheme": "w4a4",
    "method": "fair-calib",
    "calibration": {"samples": 12, "length": 64, "epochs": 3},
    "probe": PROBE,
    "evaluation": False,
}


def stock(daemon):
    for family in ("llada", "dream"):
        daemon.upload_checkpoint(family, MODELS / f"tiny-{family}")
    daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
    daemon.upload_corpus("math", CORPORA / "math-test.jsonl")
    return daemon


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon):
    stock(daemon)


def files_of(daemon, job):
    return daemon.artifact(job["name"])["files"]


def shards_of(daemon, job):
    return [file for file in files_of(daemon, job) if file["path"].endswith(".safetensors")]


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_the_main_job(daemon, tmp_path, family):
    evaluation = EVALUATION | {"samples": 32}  # fewer leave the comparison below to chance
    request = SMALL | {"checkpoint": family, "evaluation": evaluation}
    job = daemon.run(**request)
    found = daemon.diagnostics(job)
    plain = daemon.diagnostics(daemon.run(**request | {"method": "rtn"}))
    assert 0 < found["flips"]["commit_kl"] < plain["flips"]["commit_kl"]
    assert found["flips"]["mean"] == pytest.approx(np.mean(found["flips"]["per_sequence"]))
    for side in ("teacher", "quantized"):
        shares = found["stability_lag"][side]
        assert shares[0] == 1
        assert shares[1] == shares[2]
        assert shares == sorted(shares, reverse=True)
    assert found["accuracy"]["teacher"] == plain["accuracy"]["teacher"]
    assert np.mean(found["prior"]["weights"]) == pytest.approx(1)
    for layer, reference in zip(found["layers"], plain["layers"], strict=True):
        assert layer["loss"]["end"] < layer["loss"]["start"]
        assert len(layer["loss"]["curve"]) == 3
        assert 0 < layer["own_error"] < reference["own_error"]

    again = daemon.diagnostics(
        daemon.run(type="evaluate", artifact=job["name"], evaluation=evaluation)
    )
    assert again["flips"] == found["flips"]
    output = daemon.run(type="generate", model=job["name"], prompts=["It was"], window=8)
    assert len(output["result"]["outputs"][0]["ids"]) == 8

    source, folder = MODELS / f"tiny-{family}", daemon.download(job["name"], tmp_path)
    for file in source.iterdir():
        if not file.name.startswith(("model", "config")):
            assert (folder / file.name).read_bytes() == file.read_bytes()
    assert read_config(folder).items() > read_config(source).items()
    assert (folder / "quantd_loader.py").exists()
    for file in json.loads((folder / "quantd.json").read_text())["files"]:
        assert hashlib.sha256((folder / file["path"]).read_bytes()).hexdigest() == file["sha256"]
    written = read_folder(folder)
    for name, tensor in read_folder(source).items():
        if name in written:
            assert np.array_equal(written[name], tensor)
        else:
            assert written[name + "_packed"].nbytes == tensor.size // 2


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("group_size", "symmetric"), [(0, True), (32, True), (32, False)])
def test_plain_rounding_takes_the_nearest_code(daemon, tmp_path, bits, group_size, symmetric):
    options = {"scheme": f"w{bits}a16", "group_size": group_size, "symmetric": symmetric}
    job = daemon.run(checkpoint="dream", method="rtn", evaluation=False, format="quantd", **options)
    folder = daemon.download(job["name"], tmp_path / "artifact")
    written, rounded = read_folder(folder), {}
    source = read_folder(MODELS / "tiny-dream")
    for module in (name for entry in packed_linears(folder) for name in entry["modules"]):
        scales, weight = written[f"{module}.weight_scale"], source[f"{module}.weight"]
        groups = weight.reshape(*scales.shape, -1)
        low, high = np.minimum(groups.min(2), 0), np.maximum(groups.max(2), 0)
        span = 2 * np.maximum(high, -low) if symmetric else high - low
        assert largest_gap(scales * (2**bits - 1) / span, np.ones_like(span)) < 2**-8
        zeros = (
            2 ** (bits - 1) if symmetric else np.rint(-low / scales).clip(0, 2**bits - 1)[..., None]
        )
        codes = (np.rint(groups / scales[..., None]) + zeros).clip(0, 2**bits - 1)
        rounded[f"{module}.weight"] = dequantize(written, module, bits)
        assert np.array_equal(
            rounded[f"{module}.weight"].ravel(), (scales[..., None] * (codes - zeros)).ravel()
        )
    assert len(rounded) == 6 * 7
    dense = edited_copy(
        MODELS / "tiny-dream", tmp_path / "dense", lambda t: t.update(rounded), "F32"
    )
    assert largest_gap(logits(folder, [range(40)]), logits(dense, [range(40)])) < 1e-4


def test_the_same_job_gives_the_same_bytes_with_any_number_of_threads(daemon, tmp_path):
    first = files_of(daemon, daemon.run(**SMALL))
    again = daemon.run(**dict(reversed(SMALL.items())))
    assert again["result"]["probe"]["reused"]
    assert files_of(daemon, again) == first
    for threads, more in [("1", {}), ("3", {}), ("4", {"OMP_THREAD_LIMIT": "1"})]:
        with Daemon(tmp_path / threads, OMP_NUM_THREADS=threads, **more) as other:
            assert files_of(other, stock(other).run(**SMALL)) == first


@pytest.mark.parametrize(
    "options",
    [
        {"calibration": SMALL["calibration"] | {"epochs": 12}},
        {"method": "frontier", "calibration": {"samples": 24}},
        {"method": "quarot", "scheme": "w4a16", "format": "gguf", "calibration": {"samples": 48}},
        {
            "method": "frontier",
            "scheme": "w3a16",
            "format": "gguf",
            "scaling": "smoothquant",
            "calibration": {"samples": 96},
        },
    ],
)
def test_a_killed_job_goes_on_and_gives_the_same_bytes(daemon, own_daemon, options):
    request = SMALL | options
    job = stock(own_daemon).submit(**request)
    wait_until(lambda: list(own_daemon.data.rglob("model-00003-*.safetensors")))
    own_daemon.stop(signal.SIGKILL)
    assert not list(own_daemon.data.rglob("artifact.json"))
    own_daemon.start()
    whole = daemon.run(**request)
    assert files_of(own_daemon, own_daemon.wait(job)) == files_of(daemon, whole)
    assert own_daemon.diagnostics(job) == daemon.diagnostics(whole)


def test_every_option_changes_the_result(daemon):
    tiny = SMALL | {"calibration": {"samples": 4, "length": 40, "epochs": 2, "batch": 2}}
    changes = [
        {},
        {"seed": 1},
        {"block_input": "teacher"},
        {"symmetric": False},
        {"group_size": 64},
    ]
    changes += [{"weighting": value} for value in ("uniform", "window")]
    for section, values in {
        "calibration": {"batch": 3, "learning_rate": 0.01, "clip_learning_rate": 0.2}
        | {"final_learning_rate": 0.001, "weight_decay": 0.5, "smoothing": 0.5, "clip_start": 2}
        | {"relative": True},
        "probe": {"schedule": "late", "schedule_floor": 0.5, "reliability": "entropy"}
        | {"terms": "frontier", "balance": 1, "floor": 0.5, "block_length": 16},
    }.items():
        changes += [{section: tiny[section] | {key: value}} for key, value in values.items()]
    results = {json.dumps(shards_of(daemon, daemon.run(**tiny | change))) for change in changes}
    assert len(results) == len(changes)


def test_a_block_never_ends_worse_than_it_began(daemon):
    wild = SMALL["calibration"] | {"learning_rate": 100, "clip_learning_rate": 100}
    job = daemon.run(**SMALL | {"calibration": wild})
    untrained = daemon.run(**SMALL | {"calibration": wild | {"epochs": 0}})
    assert shards_of(daemon, job) == shards_of(daemon, untrained)


def probe(daemon, **options):
    job = daemon.run(type="probe", checkpoint="llada", corpus="mixed", probe=PROBE | options)
    return job, daemon.diagnostics(job)["prior"]


def test_the_prior_follows_its_schedule(daemon):
    # With a block for each step, every position's commit step is known.
    early = np.repeat(np.maximum(1 - np.arange(8) / 8, 0.2), 4)
    for schedule, wanted in {"early": early, "late": early[::-1], "uniform": early**0}.items():
        _, prior = probe(
            daemon, terms="frontier", block_length=4, schedule=schedule, schedule_floor=0.2
        )
        assert largest_gap(prior["weights"], wanted / wanted.mean()) < 1e-6
    _, both = probe(daemon)
    assert sum(both["frontier"]) == pytest.approx(sum(both["reliability"]))


def test_a_named_prior_is_used_and_compared(daemon):
    first, prior = probe(daemon)
    named = daemon.run(**SMALL | {"prior": first["id"], "probe": {}})
    assert shards_of(daemon, named) == shards_of(daemon, daemon.run(**SMALL))
    other = daemon.run(
        type="probe", checkpoint="llada", corpus="math", probe=PROBE, prior=first["id"]
    )
    found = daemon.diagnostics(other)["prior"]
    ranks = [np.argsort(np.argsort(p["weights"])) for p in (prior, found)]
    assert found["spearman"] == pytest.approx(np.corrcoef(*ranks)[0, 1])


def test_defaults_shrink_to_fit_and_say_so(daemon):
    request = {"checkpoint": "llada", "corpus": "mixed", "scheme": "w4a4", "method": "fair-calib"}
    plan = expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)
    assert (plan["calibration"]["length"], plan["probe"]["window"]) == (256, 64)
    assert any("calibration.length was lowered from 1024 to 256" in w for w in plan["warnings"])
    daemon.upload_corpus("short", b"One short line.\nAnd then another one.\n")
    job = daemon.run(**request | {"corpus": "short", "evaluation": {"steps": 2}})
    assert any("calibration.samples was lowered from 128 to 1" in w for w in job["warnings"])
    assert job["result"]["calibration"]["rows_used"] == job["result"]["evaluation"]["prompts"] == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"metod": "rtn"}, ['"metod"', "method"]),
        ({"calibration": {"epoch": 3}}, ["calibration.epoch", "epochs"]),
        ({"prompts": ["a"]}, ['"prompts"', "of type quantize"]),
        ({"scheme": "w5a4"}, ["scheme", "w4a4"]),
        ({"seed": 1.5}, ["seed", "whole number"]),
        ({"corpus": None, "mix_in": 0}, ["no corpus", "mix_in"]),
        ({"corpus": "absent"}, ["absent"]),
        ({"calibration": {"length": 257}}, ["calibration.length", "256"]),
        ({"probe": {"window": 128}}, ["probe.window", "calibration.length"]),
        ({"evaluation": {"window": 256}}, ["evaluation.window", "context"]),
        ({"evaluation": {"block_length": 24}}, ["evaluation.block_length", "divide"]),
        ({"checkpoint": "dream", "group_size": 128}, ["q_proj", "160", "16, 32"]),
    ],
)
def test_bad_requests_name_the_cause_and_queue_nothing(daemon, change, words):
    before = daemon.get("/v1/jobs?limit=1").json()
    detail = problem(daemon.post("/v1/jobs", json=SMALL | change), 422)
    assert all(word in detail for word in words), detail
    assert daemon.get("/v1/jobs?limit=1").json() == before


def test_overflow_names_the_layer_and_makes_no_artifact(daemon, tmp_path):
    def overflow(tensors):
        for module in ("ff_proj", "up_proj"):
            tensors[f"model.transformer.blocks.2.{module}.weight"] *= 2.0**80

    daemon.upload_checkpoint("huge", edited_copy(MODELS / "tiny-llada", tmp_path / "m", overflow))
    job = daemon.wait(daemon.submit(**SMALL | {"checkpoint": "huge", "method": "flatquant"}))
    assert "layer 2 is not finite on calibration sample 0" in job["error"]["detail"]
    assert daemon.get(f"/v1/artifacts/{job['name']}").status_code == 404
