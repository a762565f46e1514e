"""The benchmark still runs. What it measures here means nothing."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT, run_quantd

GROUPS = "gptq default training decoding evaluation generation whole untuned real full".split()
GROUPS += ["service", "estimate"]


def bench(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "speed", *arguments, "--smoke", "--alone"],
        env=os.environ | {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/bench"},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture
def report(tmp_path):
    def run(*arguments):
        done = bench(*arguments, "--json", tmp_path / "bench.json")
        assert done.returncode == 0, done.stdout + done.stderr
        found = json.loads((tmp_path / "bench.json").read_text())
        assert all(row["work"] in done.stdout for row in found["rows"])
        return found

    return run


def test_every_group_runs_and_is_written_as_json(report):
    run = report(*GROUPS, "--size", "calibration.samples=3")
    assert {row["group"] for row in run["rows"]} >= set(GROUPS)
    assert run["threads"] >= 1
    assert run["hardware"]["processor"]
    assert run["versions"]["quantd"]
    real = [row["work"] for row in run["rows"] if row["group"] == "real"]
    assert "3 x 16 tokens" in real[0]
    assert "3 x 16 tokens" in real[1]
    assert run["rows"][0]["targets"] == {"4x": None}  # there is no peer to be judged by
    assert run["rows"][-1]["targets"] == {"under 4,000 MB": True}
    for row in run["rows"]:
        if row["group"] == "estimate":
            assert row["targets"] == {"0.7x to 1.3x": 0.7 <= row["ratio"] <= 1.3}


def test_one_row_runs_on_each_path_of_the_processor(report):
    rows = report("decoding", "--only", "w4a4", "--cpu", "each")["rows"]
    rows = [row for row in rows if row["group"] == "decoding"]
    assert all("W4A4" in row["work"] for row in rows)
    assert len({row["cpu_path"] for row in rows}) == len(rows)
    assert rows[-1]["cpu_path"] == "portable"
    for row in rows:
        devices = json.loads(run_quantd("devices", QUANTD_CPU=row["cpu_path"]).stdout)
        assert row["device_name"] in [each["name"] for each in devices if each["id"] == "cpu"]


def test_a_name_that_no_row_has_is_an_error():
    done = bench("gptq", "--only", "no such shape")
    assert done.returncode == 1
    assert "No row of these groups has 'no such shape'" in done.stderr
