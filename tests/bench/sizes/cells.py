"""The table's cells: each tool makes a file, and all files are scored alike."""

import shutil

from default import real, results
from default.results import Cell
from default.small import DIFFUSION
from sizes import programs
from speed import contenders

NAMES = ("IQ2_M", "Q2_K", "Q3_K_M", "IQ4_XS", "Q4_K_M", "Q5_K_M")
TEST_SAMPLES = {"granite-350m": 6, "granite-moe": 6, "smollm2-1.7b": 3}  # of each kind
MAIN = "granite-350m"  # the one model on which defaults may be tuned
# 256 divides none of the diffusion models' widths, so IQ2_M and Q2_K have about IQ4_XS's size.
NARROW_NAMES = ("IQ4_XS", "Q3_K_M", "Q4_K_M", "Q5_K_M")
SIZES = dict.fromkeys(TEST_SAMPLES, NAMES) | dict.fromkeys(DIFFUSION, NARROW_NAMES)
AUTO_ROUND = ("Q2_K_S", "Q4_K_M")


def rival_of(cell):
    return results.kept(cell._replace(tool="llama.cpp", variant="default"))


def kept_file(cell, made):
    """Each cell's latest file stays in the results folder, for a closer look."""
    path = results.FOLDER / "files" / f"{'_'.join(cell)}.gguf"
    path.parent.mkdir(exist_ok=True)
    shutil.move(made, path)
    return path


def scored(model, path):
    sizes = {"bytes": path.stat().st_size, "tensor_bytes": programs.tensor_bytes(path)}
    if model in DIFFUSION:
        from sizes import commits  # PyTorch takes seconds to load, and printing needs none

        return sizes | commits.score(model, path)
    return sizes | programs.score(model, path, "test", TEST_SAMPLES[model])


def by_llama_cpp(cell, scratch):
    seconds = programs.quantize(cell.model, cell.row, scratch / "model.gguf")
    return scored(cell.model, kept_file(cell, scratch / "model.gguf")) | {"seconds": seconds}


def by_quantd(cell, scratch):
    request = {"scheme": cell.row} | ({"effort": "quick"} if cell.variant == "quick" else {})
    with results.data_folder(cell.model) as data:
        seconds, diagnostics = real.run_job(data, cell.model, scratch / "out", **request)
    path = kept_file(cell, scratch / "out/model.gguf")
    if theirs := rival_of(cell):
        excess = programs.tensor_bytes(path) - theirs["tensor_bytes"]
        assert excess <= 0, f"the tensors take {excess} bytes more than llama-quantize's"
    return scored(cell.model, path) | {"seconds": seconds, "tensors": diagnostics.get("tensors")}


def by_auto_round(cell, scratch):
    inputs = {"folder": real.folder_of(cell.model), "tokens": real.varied(cell.model)}
    out = scratch / "model.gguf"
    cost = contenders.call(
        cell.tool, "sign_round_gguf", name=cell.row, batch=real.BATCH, out=out, **inputs
    )
    return scored(cell.model, kept_file(cell, out)) | {"seconds": cost.cpu_seconds}


def all_cells():
    """Each with the function that measures it."""
    cells = {}
    for model, names in SIZES.items():
        for name in names:
            cells[Cell(model, name, "llama.cpp")] = by_llama_cpp
            cells[Cell(model, name, "quantd")] = by_quantd
            if model in TEST_SAMPLES and model != MAIN:
                cells[Cell(model, name, "quantd", "quick")] = by_quantd
    return cells | {Cell(MAIN, name, "auto-round"): by_auto_round for name in AUTO_ROUND}


CELLS = all_cells()
