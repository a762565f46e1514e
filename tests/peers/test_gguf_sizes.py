"""What llama.cpp's names mean in bytes, against llama-quantize."""

import json
import math
import re
import struct

import gguf
import pytest
import torch
from checkpoints import random_model, unlike_llama
from test_families import EXPERTS, rewrite_config

from support import MODELS
from support.llama import upload
from support.llama_cpp import THREADS, run
from support.tensors import read_config, run_inspect

WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 17}
GQA = {"num_attention_heads": 8, "num_key_value_heads": 2}
ROUTED = WIDE | {"num_hidden_layers": 2, "num_experts": 32, "moe_intermediate_size": 32}
SHAPES = {
    "untied": ("llama", WIDE),
    "tied-gqa": ("llama", WIDE | GQA | {"tie_word_embeddings": True}),
    "narrow": ("llama", {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 9}),
    "like-70b": ("llama", WIDE | GQA | {"num_hidden_layers": 80, "intermediate_size": 32}),
    "8-experts": ("mixtral", WIDE | {"num_hidden_layers": 4, "sliding_window": None}),
    "32-experts": ("qwen3_moe", EXPERTS | ROUTED | {"norm_topk_prob": True}),
    "fused": unlike_llama("phi3", **WIDE | {"num_hidden_layers": 8}),
    "LLaDAMoEModelLM": ("qwen3_moe", EXPERTS | ROUTED | {"tie_word_embeddings": True}),
}
CHANGED_BY_IMATRIX = ["Q4_0", "Q5_0", "IQ3_XXS", "IQ4_NL", "IQ4_XS"]


def source_of(shape, folder):
    if shape not in SHAPES:
        return MODELS / shape
    random_model(folder, SHAPES[shape][0], torch.bfloat16, **SHAPES[shape][1])
    if "Model" in shape:
        rewrite_config(folder, architectures=[shape], expert_intermediate_size=32)
    return folder


def gguf_of(daemon, checkpoint, folder, **options):
    job = daemon.run(checkpoint=checkpoint, method="rtn", evaluation=False, **options)
    return daemon.download(job["name"], folder) / "model.gguf"


def dry_run(path, name, *options):
    """The bytes of the matrices that it converts, and the embedding's type and the head's."""
    printed = run("quantize", "--dry-run", *options, path, name)
    row = r"\] (\S+) +- \[([\d, ]+)\], type = +(\w+), size = .*?MiB(?: -> .*\((\w+)\))?"
    total, types = 0, {}
    for tensor, dims, old, new in re.findall(row, printed):
        if old != "f32":
            types[tensor] = (new or old).upper()
            cols, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[types[tensor]]]
            total += math.prod(map(int, dims.split(","))) // cols * size
    embedding = types["token_embd.weight"]
    return [total, embedding, types.get("output.weight", embedding)]


@pytest.mark.parametrize("shape", [*SHAPES, "tiny-llada", "tiny-dream"])
def test_a_name_has_llama_quantizes_bytes(daemon, tmp_path, shape):
    source = source_of(shape, tmp_path / "source")
    path = gguf_of(daemon, upload(daemon, source), tmp_path / "out", scheme="BF16")
    imatrix = tmp_path / "imatrix.dat"  # a dry run asks only whether there is one
    imatrix.write_bytes(struct.pack("<ii1siifii", 1, 1, b"x", 1, 1, 1, 1, 0))
    presets = json.loads(run_inspect(show="presets", config=read_config(source)).stdout)
    assert len(presets) == 28
    for name, (file_type, *ours) in presets.items():
        theirs = dry_run(path, name)
        if name in CHANGED_BY_IMATRIX:
            theirs = min(theirs, dry_run(path, name, "--imatrix", imatrix))
        assert ours == theirs, name
        assert gguf.LlamaFileType(file_type).name.partition("_")[2] == name


@pytest.mark.parametrize("shape", ["tiny-llada", "LLaDAMoEModelLM"])
@pytest.mark.parametrize("name", ["Q3_K", "q4_k_m", "Q8_0"])
def test_the_whole_file_is_no_larger(daemon, tmp_path, shape, name):
    checkpoint = upload(daemon, source_of(shape, tmp_path / "source"))
    ours, theirs = gguf_of(daemon, checkpoint, tmp_path / "ours", scheme=name), tmp_path / "theirs"
    source = gguf_of(daemon, checkpoint, tmp_path / "bf16", scheme="BF16")
    run("quantize", source, theirs, name, THREADS)
    assert 0.97 < ours.stat().st_size / theirs.stat().st_size <= 1
    file_types = [gguf.GGUFReader(p).fields["general.file_type"].contents() for p in (ours, theirs)]
    assert file_types[0] == file_types[1]
