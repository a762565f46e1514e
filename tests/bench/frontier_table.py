"""`frontier` beside the papers' methods on the small models, and FAIR-Calib's ablations."""

import json
import re
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from markdown import header, row
from support import CORPORA, MODELS, real_model

DIFFUSION = ("tiny-llada", "tiny-dream")
SEEDS, PROMPTS, PROBLEMS = range(3), 128, 200
DECODING = {"window": 64, "steps": 16, "prompt_length": 40}
BRIEF = {"own_text": False, "reference": False, "draws": 0, "domain_tokens": 0}
TEXT = {"calibration": {"samples": 128, "length": 104}, "probe": {"samples": 128, **DECODING}}
FRONTIER = {"method": "frontier", "probe": DECODING}
W4A4 = {
    "`flatquant`": TEXT | {"method": "flatquant"},
    "`fair-calib`": TEXT | {"method": "fair-calib"},
    "`frontier`": FRONTIER,
    "`frontier`, not `centred`": FRONTIER | {"centred": False},
}
# GPTQ is so quick that, to stay near its time, frontier gets far fewer states than its default.
FEW_STATES = {"calibration": {"samples": 96}, "probe": DECODING | {"samples": 48, "steps": 8}}
WEIGHT_ONLY = {"gptq": {}, "frontier": FEW_STATES}
ABLATIONS = {
    "uniform weights": {"weighting": "uniform"},
    "a flat window": {"weighting": "window"},
    "the commit term alone": {"terms": "frontier"},
    "the reliability term alone": {"terms": "reliability"},
    "schedule `late`": {"schedule": "late"},
    "schedule `uniform`": {"schedule": "uniform"},
    "16 probes, not 128": {"samples": 16},
}


def stock(daemon):
    for family in ("llada", "dream", "megrez"):
        daemon.upload_checkpoint(f"tiny-{family}", MODELS / f"tiny-{family}")
    for corpus in CORPORA.iterdir():
        daemon.upload_corpus(corpus.stem, corpus)


def quantize(daemon, **request):
    """Gives the artifact's name, and its worker's seconds and peak megabytes."""
    for cached in daemon.data.glob("cache/[ps]*"):  # priors and states, so that probing is timed
        cached.unlink()
    start, peak = daemon.workers_seconds(), 0
    job = daemon.submit(**{"corpus": "mixed-calibration", "evaluation": False} | request)
    while not daemon.job(job, wait=0.25)["finished_at"]:
        for worker in daemon.workers():
            with suppress(OSError, TypeError):  # it has just ended
                peak = max(
                    peak,
                    int(
                        re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker}/status").read_text())[1]
                    ),
                )
    assert daemon.job(job, wait=60)["state"] == "succeeded"
    return job["name"], daemon.workers_seconds() - start, peak / 1024


def evaluate(daemon, artifact, corpus, **options):
    job = daemon.run(type="evaluate", artifact=artifact, evaluation={"corpus": corpus} | options)
    return daemon.diagnostics(job)


def flips(daemon, artifact, corpus):
    """Per prompt."""
    found = evaluate(daemon, artifact, corpus, samples=PROMPTS, **DECODING, **BRIEF)["flips"]
    return found["per_sequence"], found["commit_kl_per_sequence"]


def marks(daemon, model):
    """Per word problem, with one commit a step."""
    rows = [json.loads(line) for line in (CORPORA / "math-test.jsonl").read_text().splitlines()][
        :PROBLEMS
    ]
    job = daemon.run(type="generate", model=model, prompts=[r["prompt"] for r in rows], window=64)
    answers = (re.search(r"#### *(-?\d+)", output["text"]) for output in job["result"]["outputs"])
    return [
        100 * bool(found and found[1] == r["answer"])
        for found, r in zip(answers, rows, strict=True)
    ]


def spread(runs, digits):
    """The mean over seeds and prompts, and 1.96 standard errors over prompts."""
    values = np.mean(runs, 0)
    return (
        f"{values.mean():.{digits}f} ± {1.96 * values.std(ddof=1) / len(values) ** 0.5:.{digits}f}"
    )


def flip_cells(daemon, names, corpora):
    cells = []
    for corpus in corpora:
        counts, divergences = zip(*(flips(daemon, name, corpus) for name in names), strict=True)
        cells += [spread(counts, 2), spread(divergences, 4)]
    return cells


def seeded(daemon, **request):
    names, seconds, peaks = zip(
        *(quantize(daemon, **request, seed=seed) for seed in SEEDS), strict=True
    )
    return (
        names,
        f"{daemon.artifact(names[0])['bits_per_weight']:.2f}",
        f"{np.mean(seconds):.1f}",
        f"{max(peaks):.0f}",
    )


def show_w4a4(daemon, model):
    header(
        model,
        "Prose flips",
        "Prose KL",
        "Math flips",
        "Math KL",
        "Accuracy",
        "Bits",
        "CPU seconds",
        "Peak MB",
    )
    row("teacher", "", "", "", "", spread([marks(daemon, model)], 1), 16, "", "")
    for label, options in W4A4.items():
        names, *costs = seeded(daemon, checkpoint=model, scheme="w4a4", **options)
        cells = flip_cells(daemon, names, ["prose-test", "math-test"])
        row(label, *cells, spread([marks(daemon, name) for name in names], 1), *costs)


def show_weight_only(daemon):
    header("Model", "Scheme", "Method", "Prose flips", "Prose KL", "Bits", "CPU seconds", "Peak MB")
    for model, scheme, method in product(DIFFUSION, ("w3a16", "w2a16"), WEIGHT_ONLY):
        names, *costs = seeded(
            daemon, checkpoint=model, scheme=scheme, method=method, **WEIGHT_ONLY[method]
        )
        row(model, scheme, f"`{method}`", *flip_cells(daemon, names, ["prose-test"]), *costs)


def show_other_kind(daemon):
    header("Calibrated on word problems only, w3a16", "Method", "Prose flips", "Prose KL")
    for model, method in product(DIFFUSION, WEIGHT_ONLY):
        request = {
            "checkpoint": model,
            "corpus": "math-calibration",
            "scheme": "w3a16",
            "method": method,
        }
        name = quantize(daemon, **request, **WEIGHT_ONLY[method])[0]
        row(model, f"`{method}`", *flip_cells(daemon, [name], ["prose-test"]))


def show_experts(daemon):
    header("tiny-megrez, w2a16", "Prose KL", "Math KL", "Bits", "CPU seconds", "Peak MB")
    request = {"checkpoint": "tiny-megrez", "corpus": "prose-calibration", "scheme": "w2a16"}
    request |= {"targets": "experts", "group_size": 64, "symmetric": False}
    ours = {"method": "frontier", "calibration": {"samples": 64}}
    recipes = {"`clha`": {"method": "clha"}, "`frontier`": ours, "`clha-mp`": {"method": "clha-mp"}}
    recipes["`frontier`, `always_on_bits` 3"] = ours | {"always_on_bits": 3}
    for label, recipe in recipes.items():
        names, *costs = seeded(daemon, **request, **recipe)
        cells = [
            spread(
                [
                    evaluate(daemon, name, corpus, samples=64, length=256, **BRIEF)["perplexity"][
                        "kl_per_sample"
                    ]
                    for name in names
                ],
                4,
            )
            for corpus in ("prose-test", "math-test")
        ]
        row(label, *cells, *costs)


def show_real(daemon):
    header("SmolLM2-135M-Instruct, w3a16", "Perplexity", "KL", "CPU seconds")
    daemon.upload_checkpoint("real", real_model())
    for method in ("gptq", "frontier"):
        request = {"corpus": "prose-calibration", "calibration": {"samples": 16, "length": 512}}
        name, seconds, _ = quantize(
            daemon, checkpoint="real", scheme="w3a16", method=method, **request
        )
        found = evaluate(daemon, name, "prose-test", samples=12, length=256, **BRIEF)["perplexity"]
        row(
            f"`{method}`",
            f"{found['quantized']:.2f}",
            spread([found["kl_per_sample"]], 3),
            f"{seconds:.0f}",
        )


def show_ablations(daemon):
    header("`fair-calib` on tiny-llada", "Prose flips", "Prose KL", "KL against the default")
    request = TEXT | {"checkpoint": "tiny-llada", "scheme": "w4a4", "method": "fair-calib"}
    default = None
    for label, change in ({"the default": {}} | ABLATIONS).items():
        options = change if "weighting" in change else {"probe": TEXT["probe"] | change}
        counts, divergences = flips(daemon, quantize(daemon, **request | options)[0], "prose-test")
        default = default or divergences
        row(
            label,
            spread([counts], 2),
            spread([divergences], 4),
            spread([np.subtract(divergences, default)], 4),
        )


PARTS = {
    "llada": lambda daemon: show_w4a4(daemon, "tiny-llada"),
    "dream": lambda daemon: show_w4a4(daemon, "tiny-dream"),
    "weights": show_weight_only,
    "other": show_other_kind,
    "experts": show_experts,
    "real": show_real,
    "ablations": show_ablations,
}


def show(daemon, _, *parts):
    stock(daemon)
    for part in parts or PARTS:
        PARTS[part](daemon)
