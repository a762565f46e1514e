"""Prints the results that are kept, with each target and whether it is met, and draws the plot."""

from default import results
from default.report import named, tool_name, verdicts
from markdown import header, row
from sizes import plot
from sizes.cells import CELLS, DIFFUSION, MAIN, SIZES, rival_of
from support import ROOT

PLOT = "gguf-sizes.svg"
LEGEND = {
    "llama.cpp": "llama-quantize, importance matrix",
    "auto-round": "auto-round",
    "quantd": "quantd",
}


def measured(model):
    return {cell: found for cell in CELLS if cell.model == model and (found := results.kept(cell))}


def label_of(cell):
    if cell.tool != "quantd":
        return tool_name(cell.tool)
    return "quantd" if cell.variant == "default" else f"quantd, `{cell.variant}`"


def comparison(cell, ours):
    """With llama-quantize's file of the same name."""
    if cell.tool == "llama.cpp" or not (theirs := rival_of(cell)):
        return "", "", ""
    ratio = ours["kl"] / theirs["kl"]
    worst = max(kl / theirs["kinds"][kind] for kind, kl in ours["kinds"].items())
    targets = {"0.5x": ratio <= 0.5 and ours["tensor_bytes"] <= theirs["tensor_bytes"]}
    return f"{ratio:.2f}x", f"{worst:.2f}x", verdicts(targets) if cell.tool == "quantd" else ""


def show_model(model):
    if not (found := measured(model)):
        return
    measure, mb, kl = ("Commit KL", ".3f", ".5f") if model in DIFFUSION else ("KL", ".1f", ".4f")
    columns = [model, "Made by", "MB", measure, "Sum of prices", "Same top token", "Seconds"]
    header(*columns, "KL over llama.cpp's", "In the worst kind", "Target")
    for cell, result in found.items():
        row(
            cell.row,
            named(label_of(cell), result),
            f"{result['bytes'] / 1e6:{mb}}",
            f"{result['kl']:{kl}} ± {result['kl_error']:{kl}}",
            f"{result['tensors']['predicted_kl']:{kl}}" if cell.tool == "quantd" else "",
            f"{result['same_top']:.1%}",
            f"{result['seconds']:.0f}",
            *comparison(cell, result),
        )


def draw():
    """The docs' copy is replaced only by a whole plot."""
    if not (found := measured(MAIN)):
        return
    series = {
        LEGEND[tool]: [
            plot.Point(result["bytes"] / 1e6, result["kl"], cell.row)
            for cell, result in found.items()
            if cell.tool == tool
        ]
        for tool in LEGEND
    }
    whole = all(cell in found for cell in CELLS if cell.model == MAIN)
    path = (ROOT / "docs" if whole else results.FOLDER) / PLOT
    path.write_text(plot.svg("granite-4.0-350m: KL from the bf16 model (lower is better)", series))
    print(f"\nThe plot is in {path}.")


def show():
    print("KL from the unquantized model, in nats a token, and processor seconds on one thread.")
    for model in SIZES:
        show_model(model)
    draw()
