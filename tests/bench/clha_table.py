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
REQUEST = {"checkpoint": "megrez", "corpus": "calibration", "targets": "experts", "group_size": 64}
REQUEST |= {"symmetric": False, "format": "quantd", "evaluation": False}
TESTS = {"prose": "prose-test.txt", "math": "math-test.jsonl"}
EVALUATION = {"samples": 64, "length": 256, "domain_tokens": 0}
EVALUATION |= {"reference": False, "own_text": False}


def measure(daemon, request):
    """The diagnostics on each kind of text."""
    evaluate = {"type": "evaluate", "artifact": daemon.run(**request)["name"]}
    jobs = (daemon.run(**evaluate, evaluation=EVALUATION | {"corpus": kind}) for kind in TESTS)
    return [daemon.diagnostics(job) for job in jobs]


def show(daemon, _):
    daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
    daemon.upload_corpus("calibration", CORPORA / "prose-calibration.txt")
    for kind, name in TESTS.items():
        daemon.upload_corpus(kind, CORPORA / name)
    header("Router sharpness", "Divergence", "Bits", *RECIPES)
    for sharpness, bits in product((1, 4), (2, 3)):
        request = REQUEST | {"scheme": f"w{bits}a16", "router_sharpness": sharpness}
        runs = [measure(daemon, request | recipe) for recipe in RECIPES.values()]
        divergence = np.mean([entry["routing_divergence"] for entry in runs[-1][0]["experts"]])
        cells = (", ".join(f"{found['perplexity']['kl']:.4f}" for found in run) for run in runs)
        row(sharpness, f"{divergence:.3f}", bits, *cells)
