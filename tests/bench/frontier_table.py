"""`frontier` beside the papers' methods at W4A4, and FAIR-Calib's ablations."""

from itertools import product

from default import command
from default.results import Cell
from default.small import DIFFUSION
from w4a4 import measure, report


def all_cells():
    """Each with the function that measures it."""
    rows = [*product(DIFFUSION, measure.METHODS), *product([measure.ADAPTED], measure.ROWS)]
    cells = {
        Cell(model, row, "quantd", seed): measure.scores
        for (model, row), seed in product(rows, measure.SEEDS)
    }
    return cells | {Cell("tiny-llada", "parts", "quantd", measure.SEEDS[0]): measure.parts}


if __name__ == "__main__":
    command.main("frontier", __doc__, all_cells(), report.show)
