"""Prints one of the tables in docs/, measured through a daemon of its own."""

import argparse
import importlib
import tempfile
from pathlib import Path

from support import Daemon

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", choices=["clha", "frontier", "gguf", "peer"])
parser.add_argument("parts", nargs="*", help="of frontier's tables; by default all")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch, Daemon(Path(scratch) / "data") as daemon:
    importlib.import_module(f"{arguments.table}_table").show(
        daemon, Path(scratch), *arguments.parts
    )
