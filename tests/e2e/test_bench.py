"""The benchmark still runs. What it measures here means nothing."""

import json
import os
import subprocess
import sys

from support import ROOT

GROUPS = ["gptq", "training", "decoding", "whole", "untuned", "service", "estimate"]


def test_every_group_runs_and_is_written_as_json(tmp_path):
    path = tmp_path / "bench.json"
    done = subprocess.run(
        [sys.executable, "-m", "speed", *GROUPS, "--smoke", "--alone", "--json", path],
        env=os.environ | {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/bench"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    run = json.loads(path.read_text())
    assert {row["group"] for row in run["rows"]} >= set(GROUPS)
    assert all(row["work"] in done.stdout for row in run["rows"])
    assert run["threads"] >= 1
    assert run["hardware"]["processor"]
    assert run["versions"]["quantd"]
