"""Times quantd beside its peers, in one run and on the same cores."""

import argparse
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from speed import report
from speed.report import Row
from speed.setting import Setting
from support import Daemon

GROUPS: dict[str, Callable[[Setting], Iterator[Row]]] = {}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--alone", action="store_true", help="time quantd without its peers")
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no group is named {', '.join(sorted(unknown))}")
    return arguments


def measure(group: str, arguments: argparse.Namespace, threads: int) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(Path(folder) / "data", QUANTD_DEVICE=arguments.device) as daemon,
    ):
        scratch = Path(folder) / "scratch"
        scratch.mkdir()
        yield from GROUPS[group](
            Setting(
                daemon, scratch, arguments.device, threads, not arguments.alone, arguments.smoke
            )
        )


def main() -> None:
    arguments = parse_arguments()
    threads = int(os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0)))))
    run = {"command": shlex.join(["./dev", "bench", *sys.argv[1:]]), "threads": threads}
    results: dict[str, list[Row]] = {}
    report.print_header()
    for group in arguments.groups or GROUPS:
        for row in measure(group, arguments, threads):
            report.print_row(row)
            results.setdefault(group, []).append(row)
            if arguments.json:  # after each row, so that a run that is cut short leaves its rows
                report.write_json(arguments.json, run, results)
    report.print_details([row for rows in results.values() for row in rows])


main()
