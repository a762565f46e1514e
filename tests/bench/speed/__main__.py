"""Times quantd beside its peers, in one run and on the same cores."""

import argparse
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from speed import cases, estimate, machine, report, rows, service
from speed.report import Row
from speed.setting import Setting
from support import Daemon, run_quantd

GROUPS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    **{name: partial(cases.rows, name) for name in cases.CPU},
    "service": service.rows,
    "estimate": estimate.rows,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__, allow_abbrev=False)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--alone", action="store_true", help="time quantd without its peers")
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark runs")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="of the compute rows, the shapes named with this"
    )
    parser.add_argument(
        "--bundle", metavar="FILE", help="time this tarball; nothing is built or installed"
    )  # tools/bench.sh acts on it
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
                daemon,
                scratch,
                arguments.device,
                threads,
                not arguments.alone,
                arguments.smoke,
                arguments.only,
            )
        )


def check_gpu() -> None:
    """A wrong kernel's time is worth nothing."""
    done = run_quantd("selftest", "--device", "cuda")
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Nothing was timed: the GPU must pass the self-test.")


def main() -> None:
    arguments = parse_arguments()
    threads = int(os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0)))))
    if arguments.device == "cuda":
        check_gpu()
    run = {
        "command": shlex.join(["./dev", "bench", *sys.argv[1:]]),
        "device": arguments.device,
        "threads": threads,
        "hardware": machine.hardware(arguments.device),
        "versions": machine.versions(),
    }
    print(machine.summary(arguments.device, threads))
    results: dict[str, list[Row]] = {}

    def record(group: str, row: Row) -> None:
        report.print_row(row)
        results.setdefault(group, []).append(row)
        if arguments.json:  # after each row, so that a run that is cut short leaves its rows
            report.write_json(arguments.json, run, results)

    report.print_header()
    for group in arguments.groups or (cases.CUDA if arguments.device == "cuda" else GROUPS):
        for row in measure(group, arguments, threads):
            record(group, row)
    if memory := rows.memory_row(chain(*results.values())):
        record("memory", memory)
    report.print_details(list(chain(*results.values())))
    if any(row.ours.note.startswith(report.FAILED) for row in chain(*results.values())):
        sys.exit("Some of quantd's jobs failed.")


main()
