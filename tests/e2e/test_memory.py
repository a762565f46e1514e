"""A worker's memory does not grow with the model's depth."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from support import CORPORA, MODELS, QUANTD, expect
from support.tensors import edited_copy


def deepened(folder, layers):
    """tiny-llada's first layer, so many times, with a wide MLP that makes each count."""

    def edit(tensors):
        first = {name: t for name, t in tensors.items() if "blocks.0." in name}
        for name in [name for name in tensors if "blocks." in name]:
            del tensors[name]
        for layer in range(layers):
            for name, tensor in first.items():
                wide = tensor.repeat(3, tensor.shape.index(384)) if 384 in tensor.shape else tensor
                tensors[name.replace(".0.", f".{layer}.")] = wide

    return edited_copy(MODELS / "tiny-llada", folder, edit, n_layers=layers, mlp_hidden_size=1152)


def peak_kilobytes(daemon, folder, layers, request):
    """Of `quantd run`, without its mapped files."""
    inputs = {"checkpoint": deepened(folder / "model", layers)}
    inputs["corpus"] = CORPORA / "mixed-calibration.jsonl"
    daemon.upload_checkpoint(f"deep{layers}", inputs["checkpoint"])
    daemon.upload_corpus("mixed", inputs["corpus"])
    request = request | {"checkpoint": f"deep{layers}", "corpus": "mixed", "evaluation": False}
    plan = expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)
    options = daemon.get("/openapi.json").json()["components"]["schemas"]["JobRequest"][
        "properties"
    ]
    resolved = {key: value for key, value in plan.items() if key in options}
    (folder / "job.json").write_text(json.dumps({"request": resolved, "inputs": plan["inputs"]}))
    (folder / "inputs").mkdir()
    for role, path in inputs.items():
        (folder / "inputs" / role).symlink_to(path)
    environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0"}
    worker = subprocess.Popen([QUANTD, "run", folder, "--device", "cpu"], env=environment)
    samples = []
    while worker.poll() is None:
        samples += re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
        time.sleep(0.002)
    assert worker.returncode == 0
    return max(map(int, samples))


@pytest.mark.parametrize(("method", "epochs"), [("gptq", {}), ("flatquant", {"epochs": 1})])
def test_peak_memory_is_the_same_for_4_layers_and_40(daemon, tmp_path, method, epochs):
    request = {"method": method, "calibration": {"samples": 4, "length": 128, **epochs}}
    shallow, deep = (peak_kilobytes(daemon, tmp_path / str(n), n, request) for n in (4, 40))
    print(method, shallow, deep)
    # The 36 extra layers are 36 MB on disk, and 72 as fp32. The margin is for the allocator.
    assert deep < shallow + 10_000
