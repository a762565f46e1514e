"""`./dev check-gpu`: with the real program on the CPU, and then with scripts that misbehave."""

import json
import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support import QUANTD, ROOT, parent_of, wait_until

# Both it and its child would outlast the test.
HANGS = 'echo "$@"; sleep 600 & echo $!; wait'


class Host:
    """A bundle, and a PATH with Python, the usual tools and none of NVIDIA's."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("bin", "tmp"):
            (folder / name).mkdir()
        for tool in Path("/usr/bin").iterdir():
            if tool.name not in ("compute-sanitizer", "nvidia-smi", "python3", "curl", "jq"):
                (folder / "bin" / tool.name).symlink_to(tool)
        self.script("python3", f'exec "{sys.executable}" "$@"')

    def script(self, name, text):
        path = self.folder / "bin" / name
        path.unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def start(self, files, *options):
        with tarfile.open(self.folder / "bundle.tar", "w") as bundle:
            for file in files:
                bundle.add(file, f"quantd/{file.name}")
        paths = ["--bundle", self.folder / "bundle.tar", "--json", self.folder / "report.json"]
        return subprocess.Popen(
            [ROOT / "dev", "check-gpu", *paths, *options],
            env=os.environ | {"PATH": f"{self.folder}/bin", "TMPDIR": f"{self.folder}/tmp"},
        )

    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    def statuses(self):
        return {name: step["status"] for name, step in self.report()["steps"].items()}

    def output(self, step):
        return self.report()["steps"][step].get("output", [])


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_every_step_runs_on_the_real_program(host):
    files = [QUANTD, *QUANTD.parent.glob("quantd-cpu*.so")]
    options = ["--device", "cpu", "--smoke", "--seconds", "3000", "gptq", "--alone"]
    assert host.start(files, *options).wait() == 0, host.report()
    report = host.report()
    assert report["finished"]
    assert host.statuses() == {
        **dict.fromkeys(["unpack", "selftest", "demo", "bench"], "passed"),
        **dict.fromkeys(["nvidia-smi", "sanitizer"], "skipped"),
    }
    assert report["steps"]["sanitizer"]["reason"] == "compute-sanitizer is not on PATH"
    assert "ok    large cholesky" in host.output("selftest")
    assert host.output("demo")[-1].startswith("the default")
    assert "gptq" in {row["group"] for row in report["benchmark"]["rows"]}
    assert not list((host.folder / "tmp").iterdir())


def test_it_goes_on_after_a_failure_and_after_a_hang(host):
    quantd = host.script("quantd", "echo first; seq 100000; printf 'last \\377\\n'; exit 3")
    host.script("compute-sanitizer", HANGS)
    assert host.start([quantd], "--seconds", "25").wait() == 1
    statuses = host.statuses()
    assert (statuses["selftest"], statuses["sanitizer"]) == ("failed", "timed out")
    assert {statuses["demo"], statuses["bench"]} <= {"failed", "timed out"}
    assert host.report()["steps"]["selftest"]["exit_status"] == 3
    output = host.output("selftest")
    assert (output[0], output[-1]) == ("first", "last \ufffd")
    assert len(output) < 20000
    arguments, child = host.output("sanitizer")
    assert arguments.endswith("/quantd/quantd selftest --device cuda")
    wait_until(lambda: parent_of(child) is None)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_short_leaves_a_report_and_no_process(host, how):
    process = host.start([host.script("quantd", HANGS)], "--seconds", "40")
    wait_until((host.folder / "report.json").exists)
    wait_until(lambda: len(host.output("selftest")) == 2)
    process.send_signal(how)
    assert process.wait() != 0
    assert not host.report()["finished"]
    assert list(host.statuses().values())[-4:] == ["unfinished", "not run", "not run", "not run"]
    wait_until(lambda: parent_of(host.output("selftest")[1]) is None)
