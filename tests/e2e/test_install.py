"""What `meson install` puts in place works from there."""

import re
import subprocess

from support import MODELS, QUANTD, Daemon, run_quantd


def test_the_installed_program_runs_a_job_and_has_a_manual(tmp_path):
    root = tmp_path / "root"
    command = ["meson", "install", "--no-rebuild", "-C", QUANTD.parent, "--destdir", root]
    subprocess.run(command, check=True, capture_output=True)
    (program,) = root.glob("**/bin/quantd")
    assert program.resolve().is_relative_to(root)
    with Daemon(tmp_path / "data", program=program) as daemon:
        daemon.upload_checkpoint("model", MODELS / "tiny-llada")
        daemon.run(checkpoint="model", method="rtn", evaluation=False)

    (manual,) = root.glob("**/man1/quantd.1")
    entries = re.findall(r"^\.TP\n\\fB(.*?)\\fR", manual.read_text().replace("\\-", "-"), re.M)
    assert {"serve", "--executor"} < set(entries)
    assert entries == re.findall(r"^  (\S+)", run_quantd("--help").stdout, re.M)
