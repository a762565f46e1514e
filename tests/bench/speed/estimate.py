"""The dry run's estimates, against what the same job then takes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speed import random_checkpoint
from speed.goals import Goal
from speed.report import Measurement, Row
from speed.setting import Setting
from speed.shapes import Shape
from support import CORPORA, MODELS, expect, real_model
from support.usage import run_watched

CLOSE = Goal("0.7x to 1.3x", "ratio", 0.7, 1.3)
SHORT = {"samples": 8, "window": 32, "steps": 8}
TEXT = {"samples": 64, "length": 256}
# Each has its own probe or evaluation, since an estimate does not count on the cache.
JOBS: dict[str, dict[str, Any]] = {
    "gptq, tiny-llada": {"checkpoint": "tiny-llada", "method": "gptq", "calibration": TEXT},
    "fair-calib w4a4, tiny-llada": {
        "checkpoint": "tiny-llada",
        "method": "fair-calib",
        "scheme": "w4a4",
        "calibration": {"samples": 32, "length": 128, "epochs": 3},
        "probe": SHORT | {"samples": 32},
    },
    "frontier w4a4, tiny-dream": {
        "checkpoint": "tiny-dream",
        "scheme": "w4a4",
        "calibration": {"samples": 32},
        "probe": SHORT,
    },
    "clha, tiny-megrez": {"checkpoint": "tiny-megrez", "method": "clha", "calibration": TEXT},
    "quarot w4a4 and evaluation, tiny-llada": {
        "checkpoint": "tiny-llada",
        "method": "quarot",
        "scheme": "w4a4",
        "calibration": {"samples": 16, "length": 128},
        "evaluation": SHORT | {"samples": 16, "steps": 16},
    },
    "rtn and evaluation, SmolLM2-135M": {
        "checkpoint": "smol",
        "method": "rtn",
        "evaluation": {"samples": 2, "length": 256, "window": 16},
    },
    "gptq, SmolLM2-135M": {
        "checkpoint": "smol",
        "method": "gptq",
        "calibration": {"samples": 4, "length": 512},
    },
    "gptq, a random layer 2048 wide": {
        "checkpoint": "wide",
        "method": "gptq",
        "calibration": {"samples": 2, "length": 512},
    },
    "flatquant w4a4, a random layer 2048 wide": {
        "checkpoint": "wide",
        "method": "flatquant",
        "scheme": "w4a4",
        "calibration": {"samples": 2, "length": 256, "epochs": 2},
    },
    "gptq, a random layer of 32 experts": {
        "checkpoint": "experts",
        "method": "gptq",
        "calibration": {"samples": 8, "length": 512},
    },
}
SHAPES = {
    "wide": Shape("wide", "llada", 1, 2048, 16, 16, 4096, 16384),
    "experts": Shape("experts", "qwen3-moe", 1, 768, 12, 4, 0, 4096, 32, 4, 256),
}


def folder_of(checkpoint: str, scratch: Path) -> Path:
    if checkpoint in SHAPES:
        return random_checkpoint.write(SHAPES[checkpoint], scratch / checkpoint)
    return Path(real_model() if checkpoint == "smol" else MODELS / checkpoint)


def compared(work: str, unit: str, estimated: float, measured: float) -> Row:
    """Its ratio is the estimate over the measurement."""
    ours, actual = Measurement("estimate", estimated), Measurement("measured", measured)
    return Row(work, unit, ours, [actual], higher_is_better=True, goals=(CLOSE,))


def rows(setting: Setting) -> Iterator[Row]:
    daemon = setting.daemon
    daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
    for work, options in list(JOBS.items())[: 1 if setting.smoke else None]:
        name = options["checkpoint"]
        if not daemon.get(f"/v1/checkpoints/{name}").ok:
            daemon.upload_checkpoint(name, folder_of(name, setting.scratch))
        request = {"corpus": "mixed", "evaluation": False} | options
        estimate = expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)["estimate"]
        used = run_watched(daemon, **request)
        size = daemon.artifact(used.job["name"])["bytes"]
        yield compared(f"Time of {work}", "s", estimate["seconds"], used.seconds)
        yield compared("its host memory", "MB", estimate["host_bytes"] / 1e6, used.host_bytes / 1e6)
        yield compared("its artifact", "MB", estimate["artifact_bytes"] / 1e6, size / 1e6)
