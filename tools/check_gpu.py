"""Tries a bundle on a GPU: the self-test, compute-sanitizer on it, the demo and the benchmark.

Nothing is built, installed or downloaded. Each step runs whatever became of the last, and the
report is rewritten every second. Other arguments go to `./dev bench`.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUTPUT_ENDS = 32 << 10  # the bytes kept from each end of a long output


def read_ends(path: Path) -> list[str]:
    """A sanitizer's first findings matter most, and a program's last words."""
    with path.open("rb") as file:
        text = file.read(OUTPUT_ENDS)
        if (left_out := path.stat().st_size - 2 * OUTPUT_ENDS) > 0:
            text += f"\n[{left_out} bytes are left out]\n".encode()
            file.seek(left_out, os.SEEK_CUR)
        return (text + file.read(OUTPUT_ENDS)).decode(errors="replace").splitlines()


@dataclass
class Step:
    name: str
    share: float  # of the whole time, at most
    command: list[str | Path]
    optional: bool = False  # a host may lack its program
    report: dict[str, object] = field(default_factory=lambda: {"status": "not run"})

    def run(self, limit: float, log: Path, save: Callable[[], None]) -> None:
        if self.optional and not shutil.which(self.command[0]):
            self.report = {"status": "skipped", "reason": f"{self.command[0]} is not on PATH"}
            return
        if limit <= 0:
            self.report["reason"] = "no time was left"
            return
        started = time.monotonic()

        def record(status: str, code: int | None = None) -> None:
            self.report = {
                "status": status,
                "command": shlex.join(map(str, self.command)),
                "limit_seconds": limit,
                "seconds": round(time.monotonic() - started, 1),
                "exit_status": code,
                "output": read_ends(log),
            }
            save()

        # `timeout` ends the step's whole process group, even if this program is killed first.
        with log.open("wb") as output:
            process = subprocess.Popen(
                ["timeout", "--signal=KILL", str(limit), *self.command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            while process.poll() is None:
                record("unfinished")
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        finally:
            with suppress(ProcessLookupError):  # what is left of it would hold the GPU
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode and time.monotonic() - started >= limit:
            record("timed out")
        else:
            record("failed" if process.returncode else "passed", process.returncode)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser("./dev check-gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--bundle", type=Path, required=True, metavar="FILE", help="its tarball")
    parser.add_argument("--json", type=Path, required=True, metavar="FILE", help="the report")
    parser.add_argument("--seconds", type=int, default=460, help="for all steps (%(default)s)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--smoke", action="store_true", help="the least demo and benchmark")
    arguments, for_bench = parser.parse_known_args()
    if not arguments.bundle.is_file():
        parser.error(f"{arguments.bundle} is not a file; `./dev bundle` makes the tarball")
    if arguments.json.is_dir() or not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"{arguments.json} cannot be written; name a file in a folder of your own")
    return arguments, for_bench


def plan(arguments: argparse.Namespace, for_bench: list[str], scratch: Path) -> list[Step]:
    quantd, device = scratch / "quantd/quantd", ["--device", arguments.device]
    selftest = [quantd, "selftest", *device]
    smoke = ["--smoke"] if arguments.smoke else []
    bench = [ROOT / "dev", "bench", "--bundle", arguments.bundle.resolve(), *device, *smoke]
    sanitizer = ["compute-sanitizer", "--tool", "memcheck", "--error-exitcode", "1"]
    return [
        Step("unpack", 0.1, ["tar", "-C", scratch, "-xf", arguments.bundle]),
        Step("nvidia-smi", 0.05, ["nvidia-smi"], optional=True),
        Step("selftest", 0.15, selftest),
        Step("sanitizer", 0.2, [*sanitizer, *selftest], optional=True),
        Step("demo", 0.15, [sys.executable, ROOT / "tools/demo.py", *smoke]),
        Step("bench", 1, [*bench, "--json", scratch / "bench.json", *for_bench]),
    ]


def check(arguments: argparse.Namespace, for_bench: list[str], scratch: Path) -> bool:
    started = time.monotonic()
    steps = plan(arguments, for_bench, scratch)
    report: dict[str, object] = {
        "command": shlex.join(["./dev", "check-gpu", *sys.argv[1:]]),
        "finished": False,
        "benchmark": None,
    }

    def save() -> None:
        with suppress(FileNotFoundError, ValueError):  # not written yet, or being written
            report["benchmark"] = json.loads((scratch / "bench.json").read_bytes())
        report["seconds"] = round(time.monotonic() - started, 1)
        report["steps"] = {step.name: step.report for step in steps}
        draft = Path(f"{arguments.json}.part")
        draft.write_text(json.dumps(report, indent=1) + "\n")
        draft.replace(arguments.json)

    os.environ.update(
        QUANTD_BUILD=str(scratch / "quantd"),
        QUANTD_DEVICE=arguments.device,
        TMPDIR=str(scratch),  # a step that is killed cannot tidy up
        PYTHONUNBUFFERED="1",
    )
    for step in steps:
        print(f"{step.name}: ", end="", flush=True)
        left = started + arguments.seconds - time.monotonic()
        step.run(round(min(step.share * arguments.seconds, left), 1), scratch / "output", save)
        print(
            step.report["status"],
            step.report.get("reason") or f"{step.report['seconds']} s",
            sep=", ",
        )
    report["finished"] = True
    save()
    return all(step.report["status"] in ("passed", "skipped") for step in steps)


def main() -> None:
    arguments, for_bench = parse_arguments()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        passed = check(arguments, for_bench, Path(scratch))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
