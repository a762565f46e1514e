"""Whole jobs on the CUDA back end under its host emulation, beside the same jobs on the CPU.

bf16 tips some codes over, and these jobs have few tokens to average that out: hence the tolerances.
"""

import pytest

from support import CORPORA, MODELS, Daemon
from support.daemon import wait_until
from support.emulation import installed
from support.limits import assert_same_at_its_least, least_for
from support.small import first_layers

EVALUATION = {"samples": 2, "prompt_length": 8, "window": 8, "draws": 1, "reference": False}
EVALUATION |= {"domain_tokens": 6}


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    """On the emulated GPU, which `auto` must choose, and on the CPU."""
    folder = tmp_path_factory.mktemp("emulated")
    program = installed(folder)
    checkpoints = [
        first_layers("llada", folder, 1),
        first_layers("megrez", folder, 3),
    ]
    with (
        Daemon(
            folder / "gpu", program=program, QUANTD_DEVICE="auto", QD_EMULATED_FAULTS=str(folder)
        ) as gpu,
        Daemon(folder / "cpu", QUANTD_DEVICE="cpu", QUANTD_CPU="portable") as cpu,
    ):
        for daemon in (gpu, cpu):
            daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
            for checkpoint in checkpoints:
                daemon.upload_checkpoint(checkpoint.name, checkpoint)
        yield gpu, cpu


def run_on_both(daemons, **request):
    submitted = [daemon.submit(**request) for daemon in daemons]
    jobs = [daemon.wait(job) for daemon, job in zip(daemons, submitted, strict=True)]
    assert [job["error"] for job in jobs] == [None, None]
    assert [job["device"] for job in jobs] == ["cuda:0", "cpu"]
    return jobs


def diagnose_on_both(daemons, **request):
    jobs = run_on_both(daemons, corpus="mixed", **request)
    return [daemon.diagnostics(job) for daemon, job in zip(daemons, jobs, strict=True)]


def assert_near(found, wanted, key, share):
    """Of two lists of diagnostics' entries."""
    assert wanted
    assert [entry[key] for entry in found] == pytest.approx(
        [entry[key] for entry in wanted], rel=share
    )


def test_fair_calib_with_evaluation_and_generation(daemons):
    gpu, cpu = diagnose_on_both(
        daemons,
        name="fair",
        checkpoint="llada",
        method="fair-calib",
        scheme="w4a4",
        calibration={"samples": 4, "length": 24, "epochs": 2},
        probe={"samples": 2, "prompt_length": 8, "window": 8, "steps": 2},
        evaluation=EVALUATION | {"steps": 2},
    )
    assert gpu["prior"]["weights"] == pytest.approx(cpu["prior"]["weights"], rel=0.05)
    loss = gpu["layers"][0]["loss"]
    assert loss["end"] < loss["start"]
    assert loss["curve"] == pytest.approx(cpu["layers"][0]["loss"]["curve"], rel=0.15)
    assert_near(gpu["layers"], cpu["layers"], "error", 0.15)

    for job in run_on_both(daemons, type="generate", model="fair", prompts=["It was"], window=4):
        assert len(job["result"]["outputs"][0]["ids"]) == 4


def test_equal_weights_get_equal_flips(daemons):
    """Nearest rounding leaves only the evaluation's own arithmetic to differ."""
    sizes = {"samples": 8, "steps": 2, "own_text": False}
    gpu, cpu = diagnose_on_both(
        daemons, checkpoint="llada", method="rtn", scheme="w3a16", evaluation=EVALUATION | sizes
    )
    for key, share in {"commit_kl": 0.02, "commit_kl_per_sequence": 0.08}.items():
        assert gpu["flips"][key] == pytest.approx(cpu["flips"][key], rel=share)


def test_frontier(daemons):
    gpu, cpu = diagnose_on_both(
        daemons,
        checkpoint="llada",
        scheme="w4a4",
        calibration={"samples": 8, "epochs": 1},
        probe={"samples": 4, "prompt_length": 16, "window": 8, "steps": 2},
        evaluation=EVALUATION | {"samples": 8, "steps": 2, "own_text": False, "reference": True},
    )
    assert_near(gpu["layers"], cpu["layers"], "error", 0.25)
    assert_near([gpu["reference"]["perplexity"]], [cpu["reference"]["perplexity"]], "kl", 0.3)


def test_corrected_clha(daemons):
    gpu, cpu = diagnose_on_both(
        daemons,
        checkpoint="megrez",
        method="clha",
        correction="full",
        shrinkage=1,  # with fewer tokens than columns, the least rounding would change the fit
        calibration={"samples": 8, "length": 32},
        evaluation=EVALUATION | {"samples": 12, "length": 32},
    )
    assert_near(gpu["layers"], cpu["layers"], "error", 0.1)
    assert_near(gpu["experts"], cpu["experts"], "error", 0.1)
    assert_near(gpu["experts"], cpu["experts"], "routing_divergence", 0.1)
    assert not any(layer["fallbacks"] for layer in gpu["experts"])
    for key, share in {"teacher": 0.01, "quantized": 0.05, "kl": 0.3}.items():
        assert gpu["perplexity"][key] == pytest.approx(cpu["perplexity"][key], rel=share)


@pytest.mark.parametrize(
    "options",
    [
        {"checkpoint": "llada", "scheme": "Q4_K_M"},
        {"checkpoint": "megrez", "target_bytes": 1_200_000, "group_size": 64},
    ],
)
def test_a_budget(daemons, options):
    calibration = {"samples": 4, "length": 32}
    gpu, cpu = diagnose_on_both(
        daemons, method="gptq", calibration=calibration, evaluation=False, **options
    )
    assert_near([gpu["tensors"]], [cpu["tensors"]], "predicted_kl", 0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"checkpoint": "llada", "method": "awq"},
        {"checkpoint": "megrez", "scaling": "smoothquant", "targets": "experts"},
    ],
)
def test_scaling_on_text_that_the_model_writes(daemons, options):
    gpu, cpu = diagnose_on_both(
        daemons,
        scheme="w3a16",
        mix_in=1,
        calibration={"samples": 4, "length": 16, "generated": 0.125},
        evaluation=EVALUATION | {"samples": 2, "length": 32},
        **options,
    )
    assert_near(gpu["layers"], cpu["layers"], "error", 0.25)


def test_quarot(daemons):
    gpu, cpu = diagnose_on_both(
        daemons,
        checkpoint="llada",
        method="quarot",
        scheme="w4a8",
        correction="auto",
        calibration={"samples": 8, "length": 24},
        evaluation=EVALUATION | {"samples": 8, "prompt_length": 32, "steps": 2},
    )
    assert_near(gpu["layers"], cpu["layers"], "error", 0.15)


def test_greedy_generation_gives_the_same_tokens(daemons):
    gpu, cpu = run_on_both(daemons, type="generate", model="megrez", prompts=["It was"], window=4)
    assert gpu["result"] == cpu["result"]


def test_the_least_memory_gives_the_same_bytes(daemons):
    request = {"checkpoint": "llada", "corpus": "mixed", "scheme": "w4a4", "evaluation": False}
    request["calibration"] = {"samples": 4, "epochs": 1}
    request["probe"] = {"samples": 2, "prompt_length": 8, "window": 8, "steps": 2}
    assert_same_at_its_least(daemons[0], request)


def test_a_fault_ends_that_job_alone(daemons):
    gpu, _ = daemons
    request = {"type": "generate", "model": "llada", "prompts": ["It was"], "window": 200}
    for fault, code, cause in [
        ("full", "no-memory", "memory_limit"),
        ("broken", "device", "illegal memory access"),
    ]:
        # At its least it streams its weights, and so allocates at every step.
        job = gpu.submit(**request, memory_limit=least_for(gpu, request))
        wait_until(lambda job=job: gpu.job(job)["progress"])
        switch = gpu.data.parent / fault
        switch.touch()
        job = gpu.wait(job)
        switch.unlink()
        assert (job["state"], job["error"]["code"]) == ("failed", code)
        assert cause in job["error"]["detail"]
    assert len(gpu.run(**request | {"window": 2})["result"]["outputs"][0]["ids"]) == 2


def test_a_worker_refuses_a_device_that_computes_wrongly(tmp_path):
    settings = {"QUANTD_DEVICE": "cuda", "QD_EMULATED_FLAW": "1"}
    with Daemon(tmp_path / "data", program=installed(tmp_path), **settings) as daemon:
        daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
        job = daemon.wait(daemon.submit(checkpoint="llada", method="rtn", evaluation=False))
    assert job["state"] == "failed"
    assert job["error"]["code"] == "device"
    assert "cuda:0 (emulated GPU) does not compute what the CPU does" in str(job["error"])
    assert not job["artifact"]
