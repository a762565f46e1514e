"""llama.cpp's programs, which `./dev test peers` installs."""

import os
import subprocess

from support.paths import ROOT

THREADS = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))


def run(program, *arguments):
    """All that it prints, with standard output last."""
    command = [ROOT / f".tools/llama/bin/llama-{program}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stderr + done.stdout
