"""`frontier` beside the papers' methods on the small models, and FAIR-Calib's ablations."""

import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from markdown import header, row
from support import CORPORA, MODELS

DIFFUSION = ("tiny-llada", "tiny-dream")
SEEDS, PROMPTS, PROBLEMS = range(1), 128, 200
DECODING = {"window": 64, "steps": 16, "prompt_length": 40}
BRIEF = {"own_text": False, "reference": False, "draws": 0, "domain_tokens": 0}
TEXT = {"calibration": {"samples": 128, "length": 104}, "probe": {"samples": 128, **DECODING}}
FRONTIER = {"method": "frontier", "probe": DECODING}
W4A4 = {
    "`flatquant`": TEXT | {"method": "flatquant"},
    "`fair-calib`": TEXT | {"method": "fair-calib"},
    "`frontier`": FRONTIER,
}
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
    for model in DIFFUSION:
        daemon.upload_checkpoint(model, MODELS / model)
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
    "ablations": show_ablations,
}


def show(daemon, _, *parts):
    stock(daemon)
    for part in parts or PARTS:
        PARTS[part](daemon)
