"""Includes run one way, as docs/architecture.md lays them out."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from support.paths import ROOT

# From the bottom up. A subfolder is in its folder's layer.
LAYERS = [
    ["kernels"],
    ["core/base"],
    ["core/device", "core/text"],
    ["core/model"],
    ["core/checkpoint", "core/quant", "core/store"],
    ["core/eval", "core/export", "core/selftest"],
    ["core/plan"],
    ["core/worker"],
    ["core/estimate"],
    ["api"],
    ["server"],
]
# Each of these and its parent include each other, so they count as one folder.
PART_OF_PARENT = {Path("kernels/cpu")}

INCLUDES = [
    (path.relative_to(ROOT), Path(header))
    for top in ("kernels", "core", "api", "server")
    for path in sorted((ROOT / top).rglob("*"))
    if path.suffix in (".c", ".h", ".cu", ".cuh")
    for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
    if (ROOT / header).exists()  # the rest are generated
]


def layer(path):
    (found,) = (i for i, folders in enumerate(LAYERS) if any(map(path.is_relative_to, folders)))
    return found


def folder(path):
    return path.parent.parent if path.parent in PART_OF_PARENT else path.parent


def assert_no_cycle(edges):
    graph = defaultdict(set)
    for source, target in edges:
        if source != target:
            graph[source].add(target)
    assert graph
    TopologicalSorter(graph).prepare()  # its error lists the cycle


def test_no_include_goes_up():
    assert [(str(a), str(b)) for a, b in INCLUDES if layer(a) < layer(b)] == []


def test_folders_form_no_cycle():
    assert_no_cycle((folder(a), folder(b)) for a, b in INCLUDES)


@pytest.mark.parametrize("name", ["base", "estimate", "plan", "store", "text", "worker"])
def test_files_form_no_cycle(name):
    """A source file and its header count as one."""
    inside = [(a, b) for a, b in INCLUDES if a.parent == b.parent == Path("core", name)]
    assert_no_cycle((a.stem, b.stem) for a, b in inside)
