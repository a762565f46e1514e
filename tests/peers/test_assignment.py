"""Grids that no option asks for yet. Each test changes a job's stored assignment, and runs it."""

import json
import shutil
import uuid

import gguf
import numpy as np
import pytest
import torch
from checkpoints import random_model
from test_gguf import EXACT, WIDE, gap_to_llama_cpp
from transformers import AutoModelForCausalLM

from support import run_quantd
from support.gptq import rows_of_ids
from support.tensors import inspect, logits, read_config, read_folder, relative_gap

IDS = np.random.default_rng(3).integers(0, 1000, (8, 48))


def run_with(daemon, source, change, **options):
    name, folder = uuid.uuid4().hex, source.with_name("job")
    daemon.upload_checkpoint(name, source)
    daemon.upload_corpus("ids", rows_of_ids(IDS))
    daemon.upload_corpus("other", rows_of_ids(IDS[::-1, ::-1]))
    sizes = {"calibration": {"length": 48}, "evaluation": {"corpus": "other", "length": 48}}
    sizes["evaluation"]["domain_tokens"] = 0
    job = daemon.run(checkpoint=name, corpus="ids", method="gptq", **sizes, **options)
    shutil.copytree(source, folder / "inputs/checkpoint")
    shutil.copy(daemon.data / "jobs" / job["id"] / "job.json", folder)
    for role, entry in job["inputs"].items():
        if entry["kind"] == "corpus":
            ids = IDS if entry["name"] == "ids" else IDS[::-1, ::-1]
            (folder / "inputs" / role).write_bytes(rows_of_ids(ids))
    assert run_quantd("run", folder).returncode == 0
    grids = json.loads((folder / "work/grids.json").read_text())
    change(grids["tensors"])
    for made in "work", "artifact":
        shutil.rmtree(folder / made)
    for made in "artifact.json", "diagnostics.json", "result.json":
        (folder / made).unlink()
    (folder / "work").mkdir()
    (folder / "work/grids.json").write_text(json.dumps(grids))
    ended = run_quantd("run", folder)
    assert ended.returncode == 0, ended.stderr
    return folder / "artifact"


@pytest.mark.parametrize("tied", [False, True])
def test_gguf_with_grids_for_values_the_embedding_and_the_head(daemon, tmp_path, tied):
    source = tmp_path / "source"
    random_model(source, "llama", torch.bfloat16, **WIDE, tie_word_embeddings=tied)

    def change(tensors):
        tensors["model.layers.0.self_attn.q_proj"]["parts"][2] = {"type": "Q8_0"}
        tensors["model.layers.1.mlp.gate_proj"]["parts"][0] = {"type": "Q3_K"}
        tensors["model.embed_tokens"] = {"parts": [{"type": "Q8_0"}]}
        tensors["lm_head"] = {"parts": [{"type": "Q4_K"}]}

    folder = run_with(daemon, source, change, format="gguf")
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


def test_compressed_tensors_with_three_widths(daemon, tmp_path):
    source = tmp_path / "source"
    random_model(source, "llama", torch.bfloat16)

    def change(tensors):
        tensors["model.layers.0.self_attn.q_proj"]["parts"][2]["type"] = "int8"
        tensors["model.layers.1.mlp.down_proj"]["parts"][0]["type"] = "int3"
        del tensors["model.layers.2.self_attn.o_proj"]

    folder = run_with(daemon, source, change)
    groups = read_config(folder)["quantization_config"]["config_groups"].values()
    assert sorted(group["weights"]["num_bits"] for group in groups) == [3, 4, 8]
    assert json.loads((folder / "quantd.json").read_text())["runtimes"] == [
        "quantd",
        "transformers",
    ]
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
