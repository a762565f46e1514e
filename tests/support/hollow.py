"""Dry runs for a GPU, of models that no disk here could hold."""

import hashlib
import json
import math
import os
import struct
import uuid
from contextlib import contextmanager

from support.client import expect
from support.daemon import Daemon
from support.llama import random_tensors, save
from support.tensors import tensor_shapes


@contextmanager
def cluster_daemon(folder, **options):
    """It estimates for a cluster's GPU, and has no cluster to run a job on."""
    for name in ("sbatch", "squeue"):
        (folder / name).write_text("#!/bin/sh\n")
        (folder / name).chmod(0o700)
    path = f"{folder}:{os.environ['PATH']}"
    with Daemon(
        folder / "data", QUANTD_EXECUTOR="slurm", QUANTD_DEVICE="cuda", PATH=path, **options
    ) as daemon:
        yield daemon


def write_hollow(path, config):
    """A safetensors file whose bf16 values are all one hole."""
    header, end = {}, 0
    for name, shape in tensor_shapes(config).items():
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + end)


def store_hollow(daemon, config):
    """Gives its name. An upload reads every byte, so a small model's stored files are replaced."""
    name = uuid.uuid4().hex
    tensors = random_tensors()
    next(iter(tensors.values())).flat[:16] = list(bytes.fromhex(name))  # so that no file is shared
    folder = save(daemon.data.with_name(name), tensors, _name_or_path=name)
    daemon.upload_checkpoint(name, folder)

    def vacate(file):
        stored = daemon.data / "files" / hashlib.sha256((folder / file).read_bytes()).hexdigest()
        stored.unlink()
        return stored

    vacate("config.json").write_text(json.dumps(config))
    write_hollow(vacate("model.safetensors"), config)
    return name


def estimate_for(daemon, **request):
    return expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)["estimate"]
