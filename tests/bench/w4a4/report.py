"""Prints the tables of W4A4 from the cells that have been measured."""

import numpy as np

from default import results
from default.small import DIFFUSION
from markdown import header, row
from w4a4.measure import ABLATIONS, ADAPTED, KINDS, METHODS, SEEDS

MEASURES = [f"{kind} {measure}" for kind in KINDS for measure in ("flips", "KL")]
DRAWS = 4000


def runs_of(model, name):
    """Each figure as an array with a row for each seed, or None while a seed is missing."""
    runs = [results.kept(results.Cell(model, name, "quantd", seed)) for seed in SEEDS]
    if not all(runs):
        return None
    return {key: np.array([run.get(key) for run in runs]) for key in runs[0]}


def resampled(values):
    """Means over seeds, and prompts within those, that are drawn alike for every call."""
    chance, (seeds, prompts) = np.random.default_rng(0), values.shape
    rows = chance.integers(seeds, size=(DRAWS, seeds, 1))
    return values[rows, chance.integers(prompts, size=(DRAWS, seeds, prompts))].mean((1, 2))


def with_interval(value, draws, unit=""):
    low, high = np.percentile(draws, [2.5, 97.5])
    return f"{value:.2f}{unit} ({low:.2f} to {high:.2f})"


def against(baseline, runs):
    if runs is baseline:
        return [f"{runs[measure].mean():.3g}" for measure in MEASURES]
    pairs = [(runs[measure], baseline[measure]) for measure in MEASURES]
    return [with_interval(a.mean() / b.mean(), resampled(a) / resampled(b), "x") for a, b in pairs]


def label(name, runs):
    return f"`{name}`" + (" (older build)" if "outdated" in runs else "")


def show_ratios(title, model, names):
    """The first row is the baseline."""
    found = {name: runs for name in names if (runs := runs_of(model, name))}
    if names[0] in found:
        header(title, *MEASURES, "Bits", "Seconds")
        for name, runs in found.items():
            costs = f"{runs['bits'].mean():.2f}", f"{runs['seconds'].mean():.0f}"
            row(label(name, runs), *against(found[names[0]], runs), *costs)


def show_accuracy():
    header("Points lost", "Teacher's accuracy", *(f"`{method}`" for method in METHODS))
    for model in DIFFUSION:
        found = [runs_of(model, method) for method in METHODS]
        if all(found):
            lost = [100 * (runs["teacher"] - runs["marks"]) for runs in found]
            cells = (with_interval(each.mean(), resampled(each)) for each in lost)
            row(model, f"{found[0]['teacher'].mean():.1%}", *cells)


def show_parts():
    found = results.kept(results.Cell("tiny-llada", "parts", "quantd", SEEDS[0]))
    if found:
        found.pop("outdated", None)
        header("Rounded", *found)
        row("Commit KL", *(f"{np.mean(values):.4f}" for values in found.values()))
        ranked = np.sort(found["all"])[::-1]
        worst = ranked[: len(ranked) // 100].sum() / ranked.sum()
        print(f"\nThe worst 1% of commits have {worst:.0%} of the KL.")


def show():
    for model in (ADAPTED, *DIFFUSION):
        show_ratios(model, model, list(METHODS))
    show_accuracy()
    show_ratios("Ablations", ADAPTED, ["fair-calib", *ABLATIONS])
    show_parts()
