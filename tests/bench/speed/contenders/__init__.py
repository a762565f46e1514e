"""The peers and baselines. Each module here has a `measure`, which runs in a process of its own, so
that its threads and its GPU memory are gone before anything else is timed.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from speed.report import FAILED, NOT_INSTALLED
from support import ROOT

VARIABLES = {
    "PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/bench",
    "HF_HUB_OFFLINE": "1",
    # glibc then keeps freed memory, so PyTorch does not fault each large tensor's pages in anew.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
}


class Unavailable(Exception):
    """A contender or a model cannot be had. The message is fit for a table's cell."""


def own_environment(package: str) -> Path | None:
    folder = ROOT / ".tools" / package
    return folder if (folder / "bin/python").exists() else None


@cache
def version(package: str) -> str | None:
    folder = own_environment(package)
    path = [str(found) for found in folder.glob("lib/*/site-packages")] if folder else sys.path
    return next((found.version for found in metadata.distributions(name=package, path=path)), None)


def call(package: str, module: str, **arguments: object) -> Any:
    """What `module.measure(**arguments)` returns, in the Python that has the package."""
    if not version(package):
        raise Unavailable(NOT_INSTALLED)
    folder = own_environment(package)
    python = folder / "bin/python" if folder else sys.executable
    with tempfile.TemporaryDirectory() as scratch:  # the peers leave logs where they run
        exchange = Path(scratch) / "exchange"
        exchange.write_bytes(pickle.dumps(arguments))
        done = subprocess.run(
            [python, "-m", __name__, module, exchange],
            cwd=scratch,
            env=os.environ | VARIABLES,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        if done.returncode:
            print(
                f"{module} failed:", done.stdout[-3000:].decode(errors="replace"), file=sys.stderr
            )
            raise Unavailable(FAILED)
        return pickle.loads(exchange.read_bytes())
