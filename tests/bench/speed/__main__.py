"""Times quantd beside its peers, in one run and on the same cores."""

import argparse
import json
import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from speed import cases, estimate, machine, report, rows, service
from speed.report import Row
from speed.setting import Setting
from support import MODELS, Daemon, expect, run_quantd

GROUPS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    **{name: partial(cases.rows, name) for name in cases.CPU},
    "service": service.rows,
    "estimate": estimate.rows,
}


def size(text: str) -> tuple[str, str, int]:
    if not (found := re.fullmatch(r"(calibration|probe|evaluation)\.(\w+)=(\d+)", text)):
        raise argparse.ArgumentTypeError("give a job's option, such as calibration.samples=16")
    return found[1], found[2], int(found[3])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__, allow_abbrev=False)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--cpu",
        choices=[*machine.CPU_PATHS, "each"],
        default=os.environ.get("QUANTD_CPU") or None,
        help="quantd's path on the CPU, or each that this host has; by default its best",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--alone", action="store_true", help="time quantd without its peers")
    parser.add_argument("--smoke", action="store_true", help="only check that the benchmark runs")
    parser.add_argument(
        "--only",
        default="",
        metavar="TEXT",
        help="of the compute rows, those with this in their name",
    )
    parser.add_argument(
        "--size",
        type=size,
        action="append",
        default=[],
        metavar="OPTION=N",
        help="in the group real, sets a job's option, such as calibration.samples=16",
    )
    parser.add_argument(
        "--bundle", metavar="FILE", help="time this tarball; nothing is built or installed"
    )  # tools/bench.sh acts on it
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no group is named {', '.join(sorted(unknown))}")
    if arguments.cpu in machine.CPU_PATHS and not machine.has_path(arguments.cpu):
        parser.error(f"this host lacks the path {arguments.cpu}; --cpu each runs those that it has")
    return arguments


def paths_of(arguments: argparse.Namespace) -> list[str | None]:
    """QUANTD_CPU's values, in the order to run them in."""
    if arguments.cpu == "each" and arguments.device == "cpu":
        return [path for path in machine.CPU_PATHS if machine.has_path(path)]
    return [None if arguments.cpu == "each" else arguments.cpu]


@contextmanager
def setting_for(
    arguments: argparse.Namespace, threads: int, path: str | None, peers: bool
) -> Iterator[Setting]:
    variables = {"QUANTD_DEVICE": arguments.device, "QUANTD_IMPORT_ROOT": str(MODELS)}
    sizes: dict[str, dict[str, int]] = {}
    for section, option, value in arguments.size:
        sizes.setdefault(section, {})[option] = value
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(Path(folder) / "data", **variables, **machine.forcing(path)) as daemon,
    ):
        scratch = Path(folder) / "scratch"
        scratch.mkdir()
        yield Setting(
            daemon,
            scratch,
            arguments.device,
            threads,
            peers,
            arguments.smoke,
            arguments.only,
            sizes,
        )


def measure(
    arguments: argparse.Namespace, threads: int, path: str | None, peers: bool
) -> Iterator[tuple[dict[str, object], Row]]:
    """Prints one path's tables, and gives each row after where it was measured."""
    found: list[Row] = []
    for number, group in enumerate(arguments.groups or cases.USUAL):
        with setting_for(arguments, threads, path, peers) as setting:
            name = expect(setting.daemon.get("/v1/system"), 200)["devices"][0]["name"]
            if not number:
                print(f"\nquantd on {name}:")
                report.print_header()
            for row in GROUPS[group](setting):
                found.append(row)
                yield {"group": group, "device_name": name, "cpu_path": path}, row
    if memory := rows.memory_row(found):
        found.append(memory)
        yield {"group": "memory", "device_name": name, "cpu_path": path}, memory
    report.print_details(found)


def check_gpu() -> None:
    """A wrong kernel's time is worth nothing."""
    done = run_quantd("selftest", "--device", "cuda")
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Nothing was timed: the GPU must pass the self-test.")


def main() -> None:
    arguments, start = parse_arguments(), time.monotonic()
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
    results: list[dict[str, object]] = []
    failed = False
    for number, path in enumerate(paths_of(arguments)):
        # The peers run at their best whatever quantd's path is, so once is enough.
        for place, row in measure(arguments, threads, path, not (arguments.alone or number)):
            report.print_row(row)
            elapsed = {"seconds_into_run": round(time.monotonic() - start)}
            results.append(place | elapsed | report.as_json(row))
            failed |= row.ours.note.startswith(report.FAILED)
            if arguments.json:  # after each row, so that a run that is cut short leaves its rows
                arguments.json.write_text(json.dumps(run | {"rows": results}, indent=1) + "\n")
    print(f"\nThe run took {time.monotonic() - start:,.0f} s.")
    if not results:
        sys.exit(f"No row of these groups has {arguments.only!r} in its name.")
    if failed:
        sys.exit("Some of quantd's jobs failed.")


main()
