"""Artifacts whose tensors have different grids, in the runtimes that load them."""

import json
import uuid

import gguf
import numpy as np
import pytest
import torch
from checkpoints import random_model
from test_gguf import EXACT, WIDE, gap_to_llama_cpp
from transformers import AutoModelForCausalLM

from support.gptq import rows_of_ids
from support.tensors import inspect, logits, read_config, read_folder, relative_gap

IDS = np.random.default_rng(3).integers(0, 1000, (8, 48))


def run_with(daemon, source, overrides, **options):
    name = uuid.uuid4().hex
    daemon.upload_checkpoint(name, source)
    daemon.upload_corpus("ids", rows_of_ids(IDS))
    request = {"corpus": "ids", "method": "gptq", "calibration": {"length": 48}}
    request["overrides"] = [{"match": glob, "scheme": scheme} for glob, scheme in overrides.items()]
    job = daemon.run(checkpoint=name, evaluation=False, **request | options)
    return daemon.download(job["name"], source.with_name("artifact"))


@pytest.mark.parametrize("tied", [False, True])
def test_gguf_with_grids_for_values_the_embedding_and_the_head(daemon, tmp_path, tied):
    source = tmp_path / "source"
    random_model(source, "llama", torch.bfloat16, **WIDE, tie_word_embeddings=tied)
    overrides = {"*.0.self_attn.v_proj": "Q8_0", "*.1.mlp.gate_proj": "Q3_K"}
    overrides |= {"model.embed_tokens": "Q8_0", "lm_head": "Q4_K"}
    folder = run_with(daemon, source, overrides, scheme="w4a16")
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(folder / "model.gguf").tensors}
    wanted = {"blk.0.attn_k": "Q4_0", "blk.0.attn_v": "Q8_0", "blk.1.attn_v": "Q4_0"}
    wanted |= {"blk.1.ffn_gate": "Q3_K", "blk.1.ffn_up": "Q4_0", "token_embd": "Q8_0"}
    wanted |= {} if tied else {"output": "Q4_K"}
    assert {name: stored[f"{name}.weight"].tensor_type.name for name in wanted} == wanted
    weights = read_folder(source)
    for name, module in (
        ("token_embd", "embed_tokens"),
        ("blk.0.attn_v", "layers.0.self_attn.v_proj"),
    ):
        tensor = stored[f"{name}.weight"]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert 0 < relative_gap(values, weights[f"model.{module}.weight"]) < 0.02
    assert gap_to_llama_cpp(folder) < EXACT


@pytest.mark.parametrize(
    ("overrides", "options", "widths"),
    [
        ({"*.0.self_attn.[qkv]_proj": "w8a16", "*.1.mlp.down_proj": "w3a16"}, {}, {3, 4, 8}),
        ({"*.down_proj": "w8a16"}, {"method": "awq"}, {4, 8}),
        ({}, {"target_bytes": 360_000}, {4, 8}),
        ({}, {"target_bytes": 325_000}, {2, 3, 4}),
    ],
)
def test_compressed_tensors_with_several_widths(daemon, tmp_path, overrides, options, widths):
    source = tmp_path / "source"
    random_model(source, "llama", torch.bfloat16)
    folder = run_with(daemon, source, overrides | {"*.2.self_attn.o_proj": "none"}, **options)
    groups = read_config(folder)["quantization_config"]["config_groups"].values()
    found = {group["weights"]["num_bits"] for group in groups}
    assert len(found) > 1
    assert found <= widths
    assert "vllm" in json.loads((folder / "quantd.json").read_text())["runtimes"]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        wanted = model(torch.tensor(IDS)).logits.flatten(0, 1)
    assert relative_gap(logits(folder, IDS), wanted) < 1e-4


def test_a_norm_that_a_step_edits_is_stored(tmp_path):
    random_model(tmp_path, "llama", torch.bfloat16)
    stored = inspect(tmp_path, [], "edit")
    for name in "input_layernorm", "post_attention_layernorm":
        gain = read_folder(tmp_path)[f"model.layers.0.{name}.weight"]
        assert np.array_equal(stored[name][0], gain * (2 if name == "input_layernorm" else 1))
