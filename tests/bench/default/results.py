"""The folder in which each cell's result is kept, so that the table can be measured in pieces."""

import fcntl
import hashlib
import json
import os
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from speed import contenders
from support import QUANTD, ROOT

FOLDER = ROOT / os.environ.get("QUANTD_RESULTS", "build-results")


class Cell(NamedTuple):
    model: str
    row: str
    tool: str
    variant: str = "default"


def digest(*contents):
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]


@cache
def version(tool):
    """For quantd, the hash of the program and its back ends."""
    if tool == "llama.cpp":
        return next(ROOT.glob(".tools/llama/conda-meta/llama.cpp-*")).name.split("-")[1]
    if tool == "both":
        return f"{version('quantd')}+{version('llama.cpp')}"
    if tool == "quantd":
        files = [QUANTD, *sorted(QUANTD.parent.glob("quantd-*.so"))]
        return digest(*(path.read_bytes() for path in files))
    return contenders.version(tool)


def path_of(cell):
    return FOLDER / "cells" / "_".join(cell) / f"{version(cell.tool)}.json"


def keep(cell, result):
    draft = path_of(cell).with_suffix(".draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(json.dumps(result, indent=1))
    draft.rename(path_of(cell))


def kept(cell):
    """Today's result, or else the latest of another version, marked `outdated`, or else None."""
    if path_of(cell).exists():
        return json.loads(path_of(cell).read_text())
    others = sorted(path_of(cell).parent.glob("*.json"), key=os.path.getmtime)
    return json.loads(others[-1].read_text()) | {"outdated": True} if others else None


@contextmanager
def lock(name, wait=True):
    """Gives whether this process has the lock."""
    (FOLDER / "locks").mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "locks" / name, "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held


def child_seconds(work):
    """The processor time, in user and system mode, of the processes that `work` waits for."""
    before = os.times()
    work()
    return sum(os.times()[2:4]) - sum(before[2:4])


def made_once(model, name, make):
    """A file that cells share, and the processor seconds that `make(path)` took to write it."""
    path = FOLDER / "inputs" / model / name
    cost, draft = path.with_name(f"{name}.seconds"), path.with_name(f"draft-{name}")
    with lock(f"{model}_{name}"):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            cost.write_text(str(child_seconds(lambda: make(draft))))
            draft.rename(path)
    return path, float(cost.read_text())


@contextmanager
def data_folder(model):
    """A model's jobs on one build share a data folder, which keeps its text and its prices."""
    parent = FOLDER / "data" / version("quantd")
    parent.mkdir(parents=True, exist_ok=True)
    with lock(f"{model}_{parent.name}"):
        yield parent / model
