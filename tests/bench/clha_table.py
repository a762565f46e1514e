"""CLHA on tiny-megrez: perplexity and KL, as means of three seeds."""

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
REQUEST |= {
    "symmetric": False,
    "format": "quantd",
    "evaluation": {
        "corpus": "test",
        "samples": 128,
        "length": 256,
        "reference": False,
        "domain_tokens": 0,
    },
}


def show(daemon, _):
    daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
    daemon.upload_corpus("calibration", CORPORA / "prose-calibration.txt")
    daemon.upload_corpus("test", CORPORA / "prose-test.txt")
    header(
        "Router sharpness", "Teacher", "Divergence", "Bits", *RECIPES, "`routing` against `primary`"
    )
    for sharpness in (1, 4):
        for bits in (2, 3, 4):
            request = REQUEST | {"scheme": f"w{bits}a16", "router_sharpness": sharpness}
            means = {}
            for name, recipe in RECIPES.items():
                seeds = range(1 if name == "`rtn`" else 3)  # nothing in it is random
                runs = [daemon.diagnostics(daemon.run(**request | recipe, seed=s)) for s in seeds]
                means[name] = np.mean(
                    [[r["perplexity"][k] for k in ("quantized", "kl")] for r in runs], 0
                )
            divergence = np.mean([entry["routing_divergence"] for entry in runs[0]["experts"]])
            row(
                sharpness,
                f"{runs[0]['perplexity']['teacher']:.2f}",
                f"{divergence:.3f}",
                bits,
                *(f"{perplexity:.2f}, {kl:.4f}" for perplexity, kl in means.values()),
                f"{means['`routing`'][0] / means['`primary`'][0] - 1:+.1%}",
            )
