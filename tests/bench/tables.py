"""Prints one of the tables in docs/, measured through a daemon of its own."""

import argparse
import importlib
import tempfile
from pathlib import Path

from support import Daemon

MODULES = {name: f"{name}_table" for name in ("clha", "moe")}
MODULES |= {"large-inputs": "large_inputs", "many-jobs": "many_jobs"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", choices=MODULES)
parser.add_argument("parts", nargs="*", help="of moe or large-inputs; by default all")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch, Daemon(Path(scratch) / "data") as daemon:
    importlib.import_module(MODULES[arguments.table]).show(daemon, Path(scratch), *arguments.parts)
