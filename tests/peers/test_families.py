"""Every family that transformers has, against it."""

import json

import numpy as np
import pytest
import torch
from checkpoints import random_model
from network import Network
from tokenizers import Tokenizer

from support import MODELS, problem, tar_of
from support.gptq import rows_of_ids
from support.tensors import (
    dequantize,
    edited_copy,
    largest_gap,
    logits,
    packed_linears,
    read_config,
    read_folder,
)

IDS = np.random.default_rng(1).integers(0, 1000, (3, 70))
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e3}
SHORT = {"original_max_position_embeddings": 64}
SLIDING = {"use_sliding_window": True, "sliding_window": 9}
ALTERNATING = ["sliding_attention", "full_attention", "sliding_attention"]
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
CASES = {
    "llama": ("llama", {}),
    "llama-tied": ("llama", {"tie_word_embeddings": True, "head_dim": 24}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-3": ("llama", {"rope_parameters": LLAMA3 | SHORT | {"rope_theta": 500.0}}),
    "llama-linear": ("llama", {"rope_parameters": YARN | {"rope_type": "linear"}}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "mistral-no-window": ("mistral", {"sliding_window": None}),
    "ministral": ("ministral", {"sliding_window": 9, "head_dim": 16, "layer_types": ALTERNATING}),
    "qwen2": ("qwen2", SLIDING | {"max_window_layers": 2}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN | SHORT}),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": ("qwen3_moe", EXPERTS | SLIDING | {"mlp_only_layers": [1]}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 20}),
}


def rewrite_config(folder, drop=(), **changes):
    config = {key: value for key, value in read_config(folder).items() if key not in drop}
    (folder / "config.json").write_text(json.dumps(config | changes))


def respell_as_of_old(folder):
    config = read_config(folder)
    rope = config["rope_parameters"]
    older = {"rope_theta": rope.pop("rope_theta"), "torch_dtype": config["dtype"]}
    rope["type"] = rope.pop("rope_type")
    older["rope_scaling"] = None if rope["type"] == "default" else rope
    drop = ["rope_parameters", "dtype"]
    if config["model_type"] != "ministral":
        drop.append("layer_types")
    if config["model_type"] == "qwen3_moe" and "num_local_experts" in config:
        older["num_experts"] = config["num_local_experts"]
        drop.append("num_local_experts")
    rewrite_config(folder, drop, **older)


@pytest.mark.parametrize("case", CASES)
def test_logits_and_greedy_text(daemon, tmp_path, case):
    model = random_model(tmp_path, CASES[case][0], **CASES[case][1])
    wanted = model(torch.tensor(IDS)).logits.flatten(0, 1)
    assert largest_gap(logits(tmp_path, IDS), wanted) < 1e-4
    assert largest_gap(logits(tmp_path, IDS, rotated=True), wanted) < 1e-4
    respell_as_of_old(tmp_path)
    assert largest_gap(logits(tmp_path, IDS), wanted) < 1e-4

    daemon.upload_checkpoint(case, tmp_path)
    prompts = ["It was", "A longer prompt, which runs on past the sliding window of nine."]
    job = daemon.run(type="generate", model=case, prompts=prompts, window=20, exact=True)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for prompt, output in zip(prompts, job["result"]["outputs"], strict=True):
        ids = torch.tensor([tokenizer.encode(prompt).ids])
        written = model.generate(ids, do_sample=False, max_new_tokens=20)[0, ids.shape[1] :]
        assert output["ids"] == written.tolist()


DIFFUSION = {
    "A2DQwen2LMHeadModel": ("qwen2", {}),
    "A2DQwen3LMHeadModel": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "LLaDAMoEModelLM": ("qwen3_moe", EXPERTS),
}


@pytest.mark.parametrize("architecture", DIFFUSION)
def test_diffusion_families_are_those_blocks_without_a_mask(daemon, tmp_path, architecture):
    model = random_model(tmp_path, DIFFUSION[architecture][0], **DIFFUSION[architecture][1])
    rewrite_config(tmp_path, architectures=[architecture])
    if "MoE" in architecture:
        keys = {"expert_intermediate_size": 32, "moe_layer_freq": [1] * 3, "qk_layernorm": True}
        rewrite_config(tmp_path, ["intermediate_size", "moe_intermediate_size"], **keys)
    wanted = model(torch.tensor(IDS), attention_mask=torch.zeros(3, 1, 70, 70)).logits
    assert largest_gap(logits(tmp_path, IDS), wanted.flatten(0, 1)) < 1e-4

    daemon.upload_checkpoint(architecture, tmp_path)
    job = daemon.run(type="generate", model=architecture, prompts=["!"], window=4, steps=1)
    first = model(torch.tensor([[0] + [1018] * 4]), attention_mask=torch.zeros(1, 1, 5, 5)).logits
    assert job["result"]["outputs"][0]["ids"] == first[0, 1:].argmax(-1).tolist()


@pytest.mark.parametrize("case", ["qwen3-moe-mixed", "mixtral"])
def test_experts_saved_fused(tmp_path, case):
    model = random_model(tmp_path, CASES[case][0], **CASES[case][1])
    model.save_pretrained(tmp_path, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in read_folder(tmp_path)
    wanted = model(torch.tensor(IDS)).logits.flatten(0, 1)
    assert largest_gap(logits(tmp_path, IDS), wanted) < 1e-4


@pytest.mark.parametrize(("groups", "kept"), [(4, 2), (8, 1), (2, 1)])
def test_grouped_routing_is_deepseeks(tmp_path, groups, kept):
    def lower_the_biases(tensors):  # below zero, a dropped expert must still lose
        for name in tensors:
            if name.endswith("correction_bias"):
                tensors[name] = np.random.default_rng(0).uniform(-1.1, -0.9, 16)

    source = MODELS / "tiny-megrez"
    grouping = {"n_group": groups, "topk_group": kept}
    folder = edited_copy(source, tmp_path / "grouped", lower_the_biases, **grouping)
    plain = edited_copy(source, tmp_path / "plain", lower_the_biases)
    wanted = Network(folder).logits(torch.tensor(IDS[0]))
    assert largest_gap(logits(folder, IDS[:1]), wanted) < 1e-3
    assert largest_gap(logits(plain, IDS[:1]), wanted) > 0.1


def test_perplexity_and_kl(daemon, tmp_path):
    model = random_model(tmp_path / "model", "llama")
    daemon.upload_checkpoint("scored", tmp_path / "model")
    daemon.upload_corpus("ids", rows_of_ids(IDS))
    evaluation = {"corpus": "ids", "length": 70}
    job = daemon.run(checkpoint="scored", method="rtn", scheme="w3a16", evaluation=evaluation)
    folder, ids = daemon.download(job["name"], tmp_path / "artifact"), torch.tensor(IDS)
    teacher, written = model(ids, labels=ids), read_folder(folder)
    for module in (name for entry in packed_linears(folder) for name in entry["modules"]):
        model.get_submodule(module).weight.copy_(torch.tensor(dequantize(written, module, 3)))
    quantized = model(ids, labels=ids)
    p, q = (output.logits[:, :-1].log_softmax(-1) for output in (teacher, quantized))
    wanted = {"teacher": teacher.loss.exp().item(), "quantized": quantized.loss.exp().item()}
    wanted["kl"] = (p.exp() * (p - q)).sum(-1).mean().item()
    found = daemon.diagnostics(job)["perplexity"]
    assert {key: found[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)


def test_a_scaling_that_is_not_implemented_is_named(daemon, tmp_path):
    random_model(tmp_path, "llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    assert '"dynamic"' in problem(daemon.put("/v1/checkpoints/odd", data=tar_of(tmp_path)), 422)


def test_accuracy_of_a_causal_model_comes_from_its_own_text(daemon):
    daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
    prompt = json.loads((MODELS / "expected/tiny-megrez.json").read_text())["decode"][0]["prompt"]
    for answer, right in ((76, 1), (72, 0)):
        daemon.upload_corpus(
            f"sum-{answer}", json.dumps({"prompt": prompt, "answer": answer}).encode()
        )
        evaluation = {"corpus": f"sum-{answer}"}
        job = daemon.run(checkpoint="megrez", method="rtn", scheme="w8a16", evaluation=evaluation)
        found = daemon.diagnostics(job)["accuracy"]
        assert (found["teacher"], found["quantized"], found["per_sequence"]) == (
            right,
            right,
            [right],
        )
