"""Safetensors files as NumPy arrays, edited copies of checkpoints, and the inspection program."""

import json
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from support.paths import QUANTD

TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "I32": "<i4", "I64": "<i8", "U8": "u1"}
TYPES |= {"I8": "i1", "F8_E4M3": "u1"}


def read_header(path):
    with open(path, "rb") as file:
        return json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))


def read_file(path):
    """NumPy has no bf16, so that comes back widened to fp32."""
    data = Path(path).read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    tensors = {}
    for name, entry in read_header(path).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            values = np.frombuffer(data[start + begin : start + end], TYPES[entry["dtype"]])
            if entry["dtype"] == "BF16":
                values = (values.astype("<u4") << 16).view("<f4")
            tensors[name] = values.reshape(entry["shape"]).copy()
    return tensors


def read_folder(folder):
    shards = sorted(Path(folder).glob("*.safetensors"))
    return {name: tensor for shard in shards for name, tensor in read_file(shard).items()}


def write_file(path, tensors, dtype="BF16"):
    """bf16 is truncated, which is exact for what came from bf16."""
    header, chunks, size = {}, [], 0
    for name, tensor in tensors.items():
        values = np.ascontiguousarray(tensor, "<f4")
        stored = values.view("<u4") >> 16 if dtype == "BF16" else values
        chunks.append(stored.astype(TYPES[dtype]).tobytes())
        offsets = [size, size := size + len(chunks[-1])]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + b"".join(chunks))


def edited_copy(source, folder, edit=None, dtype="BF16", **config):
    """A one-file copy of a checkpoint, after `edit(tensors)` and with these config keys."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    tensors = read_folder(source)
    if edit:
        edit(tensors)
    write_file(folder / "model.safetensors", tensors, dtype)
    (folder / "config.json").write_text(json.dumps(read_config(source) | config))
    return folder


def read_config(folder):
    return json.loads((Path(folder) / "config.json").read_text())


def run_inspect(**request):
    program = QUANTD.with_name("quantd-inspect")
    text = json.dumps(request, default=str)
    return subprocess.run([program], input=text, stdout=subprocess.PIPE, text=True, check=True)


def inspect(folder, sequences, show="logits", **options):
    """What tools/inspect.c writes for a checkpoint or an artifact."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out.safetensors"
        run_inspect(
            show=show,
            folder=folder,
            artifact=(Path(folder) / "quantd.json").exists(),
            sequences=[[int(token) for token in ids] for ids in sequences],
            device=os.environ.get("QUANTD_DEVICE", "cpu"),
            out=out,
            **options,
        )
        return read_file(out)


def logits(folder, sequences, **options):
    return inspect(folder, sequences, **options)["logits"]


def largest_gap(found, wanted):
    """NaN if either holds one, which fails any `<`."""
    assert np.shape(found) == np.shape(wanted)
    return np.abs(np.asarray(found, "f8") - np.asarray(wanted, "f8")).max()


def relative_gap(found, wanted):
    found, wanted = np.asarray(found, "f8"), np.asarray(wanted, "f8")
    assert found.shape == wanted.shape
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def unpack(words, bits, count):
    """The codes of each row of a bit stream, as docs/artifacts.md lays it out."""
    stream = np.unpackbits(np.ascontiguousarray(words).view("u1"), axis=1, bitorder="little")
    return stream[:, : count * bits].reshape(len(words), count, bits) @ (1 << np.arange(bits))


def packed_linears(folder):
    """Every stack's entry in the shards' metadata."""
    for shard in sorted(Path(folder).glob("*.safetensors")):
        metadata = read_header(shard).get("__metadata__", {})
        yield from (json.loads(text) for key, text in metadata.items() if key != "format")


def grid_of(tensors, module, bits):
    """Each weight's code, scale and zero."""
    rows, cols = tensors[f"{module}.weight_shape"]
    scales = tensors[f"{module}.weight_scale"].astype("f8")
    zeros = np.full(scales.shape, 1 << bits - 1)
    if f"{module}.weight_zero_point" in tensors:
        zeros = unpack(tensors[f"{module}.weight_zero_point"].T, bits, rows).T
    cells = (values.repeat(cols // scales.shape[1], 1) for values in (scales, zeros))
    return unpack(tensors[f"{module}.weight_packed"], bits, cols), *cells


def dequantize(tensors, module, bits):
    codes, scales, zeros = grid_of(tensors, module, bits)
    return (scales * (codes - zeros)).astype("f4")


def tensor_shapes(config):
    """Of those that a checkpoint must have."""
    tensors = json.loads(run_inspect(show="tensors", config=config).stdout)
    return {name: entry["shape"] for name, entry in tensors.items() if not entry["optional"]}
