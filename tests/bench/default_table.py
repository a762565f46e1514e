"""quantd's defaults beside other tools, on six kinds of text.

Measures the cells that the results folder lacks, then prints all that it holds. The folder is
build-results, or what QUANTD_RESULTS names. Several of these commands may run at once.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from itertools import product
from pathlib import Path

from default import real, report, results, small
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


CELLS = all_cells()
NAMES = {field: list(dict.fromkeys(getattr(c, field) for c in CELLS)) for field in Cell._fields}


def chosen(parts):
    """A field of which no value is named may have any."""
    wanted = [set(names) & set(parts) or set(names) for names in NAMES.values()]
    return [cell for cell in CELLS if all(x in xs for x, xs in zip(cell, wanted, strict=True))]


def measure(cell):
    """False if it fails. A cell that another process is measuring is left to that one."""
    with results.lock("_".join(cell), wait=False) as held, tempfile.TemporaryDirectory() as scratch:
        if not held or results.path_of(cell).exists():
            return True
        print(time.strftime("%T"), "Measuring", *cell, file=sys.stderr, flush=True)
        try:
            results.keep(cell, CELLS[cell](cell, Path(scratch)))
        except Exception:  # the other cells may have hours to go
            traceback.print_exc()
            return False
    return True


def main():
    parser = argparse.ArgumentParser(
        prog="./dev table default",
        description=__doc__,
        epilog="\n".join(f"{field}s: {' '.join(names)}" for field, names in NAMES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help="measure only these, of the names below")
    parser.add_argument("--print", action="store_true", help="measure nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts).difference(*NAMES.values()):
        parser.error(f"no part is named {min(unknown)}; --help lists them")
    if not (cells := chosen(arguments.parts)):
        parser.error("no cell has all of those parts")
    os.environ["OMP_NUM_THREADS"] = "1"
    failed = [] if arguments.print else [cell for cell in cells if not measure(cell)]
    report.show()
    if failed:
        sys.exit("These failed: " + ", ".join(map(" ".join, failed)))


if __name__ == "__main__":
    main()
