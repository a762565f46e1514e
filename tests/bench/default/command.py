"""The command line of a table whose cells are kept."""

import argparse
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from default import results

HELP = """

Measures the cells that the results folder lacks, then prints all that it holds. The folder is
build-results, or what QUANTD_RESULTS names. Several of these commands may run at once.
"""


def chosen(cells, names, parts):
    """A field of which no value is named may have any."""
    wanted = [set(values) & set(parts) or set(values) for values in names.values()]
    return [cell for cell in cells if all(x in xs for x, xs in zip(cell, wanted, strict=True))]


def measure(cell, function):
    """False if it fails. A cell that another process is measuring is left to that one."""
    with results.lock("_".join(cell), wait=False) as held, tempfile.TemporaryDirectory() as scratch:
        if not held or results.path_of(cell).exists():
            return True
        print(time.strftime("%T"), "Measuring", *cell, file=sys.stderr, flush=True)
        try:
            results.keep(cell, function(cell, Path(scratch)))
        except Exception:  # the other cells may have hours to go
            traceback.print_exc()
            return False
    return True


def main(table, title, cells, show):
    """`cells` has the function that measures each."""
    fields = results.Cell._fields
    names = {field: list(dict.fromkeys(getattr(cell, field) for cell in cells)) for field in fields}
    parser = argparse.ArgumentParser(
        prog=f"./dev table {table}",
        description=title + HELP,
        epilog="\n".join(f"{field}s: {' '.join(values)}" for field, values in names.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help="measure only these, of the names below")
    parser.add_argument("--print", action="store_true", help="measure nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts).difference(*names.values()):
        parser.error(f"no part is named {min(unknown)}; --help lists them")
    if not (wanted := chosen(cells, names, arguments.parts)):
        parser.error("no cell has all of those parts")
    os.environ["OMP_NUM_THREADS"] = "1"
    failed = [] if arguments.print else [cell for cell in wanted if not measure(cell, cells[cell])]
    show()
    if failed:
        sys.exit("These failed: " + ", ".join(map(" ".join, failed)))
