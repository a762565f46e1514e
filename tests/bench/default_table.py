"""quantd's defaults beside other tools, on six kinds of text."""

from itertools import product

from default import command, real, report, small
from default.results import Cell


def all_cells():
    """Each with the function that measures it."""
    cells = {}
    for model in real.MODELS:
        cells[Cell(model, "q4_0", "llama.cpp")] = real.by_llama_cpp
        for variant in report.CORPORA:
            cells[Cell(model, "q4_0", "quantd", variant)] = real.q4_0_by_quantd
        for scheme in real.GRIDS:
            cells |= {Cell(model, scheme, tool): real.by_peer for tool in real.peers_for(model)}
            cells[Cell(model, scheme, "quantd")] = real.by_quantd
    for model, kind, variant in product(small.REQUESTS, small.KINDS, ("default", "gptq")):
        cells[Cell(model, kind, "quantd", variant)] = small.by_quantd
    return cells | {real.TIMED: real.wall_times}


if __name__ == "__main__":
    command.main("default", __doc__, all_cells(), report.show)
