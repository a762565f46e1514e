"""CLHA on tiny-megrez, calibrated on prose: KL on prose and on word problems."""

from itertools import product

import numpy as np

from markdown import header, row
from support import CORPORA, MODELS

RECIPES = {
    "`rtn`": {"method": "rtn"},
    "`primary`": {"method": "clha", "aggregation": "primary"},
    "`routing`": {"method": "clha", "aggregation": "routing"},
    "`equal`": {"method": "clha", "aggregation": "equal"},
    "`clha-mp`": {"method": "clha-mp"},
}
BUDGETS = {"`clha`, by size": "clha", "Default, by size": "auto"}
REQUEST = {"checkpoint": "megrez", "corpus": "calibration", "targets": "experts", "group_size": 64}
REQUEST |= {"symmetric": False, "format": "quantd", "evaluation": False}
TESTS = {"prose": "prose-test.txt", "math": "math-test.jsonl"}
EVALUATION = {"samples": 64, "length": 256, "domain_tokens": 0}
EVALUATION |= {"reference": False, "own_text": False}


def measure(daemon, artifact):
    """The diagnostics on each kind of text."""
    evaluate = {"type": "evaluate", "artifact": artifact}
    jobs = (daemon.run(**evaluate, evaluation=EVALUATION | {"corpus": kind}) for kind in TESTS)
    return [daemon.diagnostics(job) for job in jobs]


def budgets_like(daemon, artifact, request):
    """Artifacts no larger than that one, with widths and groups of their own choice."""
    files = daemon.artifact(artifact)["files"]
    size = sum(file["bytes"] for file in files if file["path"].endswith(".safetensors"))
    left = {key: value for key, value in request.items() if key not in ("scheme", "group_size")}
    return [daemon.run(**left, method=m, target_bytes=size)["name"] for m in BUDGETS.values()]


def show(daemon, _):
    daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
    daemon.upload_corpus("calibration", CORPORA / "prose-calibration.txt")
    for kind, name in TESTS.items():
        daemon.upload_corpus(kind, CORPORA / name)
    header("Router sharpness", "Divergence", "Bits", *RECIPES, *BUDGETS)
    for sharpness, bits in product((1, 4), (2, 3)):
        request = REQUEST | {"scheme": f"w{bits}a16", "router_sharpness": sharpness}
        made = [daemon.run(**request | recipe)["name"] for recipe in RECIPES.values()]
        runs = [measure(daemon, name) for name in made + budgets_like(daemon, made[-1], request)]
        pools = runs[len(made) - 1][0]["experts"]
        divergence = np.mean([entry["routing_divergence"] for entry in pools])
        cells = (", ".join(f"{found['perplexity']['kl']:.4f}" for found in run) for run in runs)
        row(sharpness, f"{divergence:.3f}", bits, *cells)
