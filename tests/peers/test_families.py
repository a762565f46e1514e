"""Every family that transformers has, against it."""

import copy
import json

import numpy as np
import pytest
import torch
from checkpoints import UNLIKE_LLAMA, long_rope, random_model, unlike_llama
from network import Network
from tokenizers import Tokenizer

from support import MODELS, ROOT, problem, tar_of
from support.gptq import rows_of_ids
from support.tensors import (
    dequantize,
    edited_copy,
    largest_gap,
    logits,
    packed_linears,
    read_config,
    read_folder,
    relative_gap,
)

IDS = np.random.default_rng(1).integers(0, 1000, (3, 70))
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e3}
SHORT = {"original_max_position_embeddings": 64}
SLIDING = {"use_sliding_window": True, "sliding_window": 9}
ALTERNATING = ["sliding_attention", "full_attention", "sliding_attention"]
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
TWO_ROPES = {"sliding_attention": {"rope_type": "default", "rope_theta": 100.0}}
TWO_ROPES["full_attention"] = YARN | {"rope_type": "linear"}
MULTIMODAL = {"architectures": ["LlavaForConditionalGeneration"], "model_type": "llava"}
MULTIMODAL |= {"text_config": {"hidden_size": 64}, "vision_config": {"hidden_size": 64}}
METHODS = ["rtn", "gptq", "awq", "smoothquant", "quarot", "flatquant", "fair-calib"]
METHODS += ["frontier", "clha"]
UNROTATED = ("gemma", "qwen3.5", "deepseek", "glm4-moe-lite")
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
    "qwen2-shrunk": ("qwen2", {"rope_parameters": YARN | SHORT | {"factor": 0.25}}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN | SHORT}),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": ("qwen3_moe", EXPERTS | SLIDING | {"mlp_only_layers": [1]}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 20}),
    **UNLIKE_LLAMA,
    "gemma3-scaled": unlike_llama("gemma3", query_pre_attn_scalar=20, rope_parameters=TWO_ROPES),
    "qwen3.5-narrow-values": unlike_llama("qwen3.5", linear_value_head_dim=8, attention_bias=True),
    "gemma4-wide-heads": unlike_llama("gemma4-unified", global_head_dim=512),
    "deepseek-direct": unlike_llama("deepseek-v3", q_lora_rank=None, rope_interleave=False),
    "phi3-long": unlike_llama("phi3", sliding_window=9, **long_rope(6, 128)),
}


def rewrite_config(folder, drop=(), **changes):
    config = {key: value for key, value in read_config(folder).items() if key not in drop}
    (folder / "config.json").write_text(json.dumps(config | changes))


def respell_as_of_old(folder):
    config = read_config(folder)
    rope = config["rope_parameters"]
    older = {"torch_dtype": config["dtype"]}
    if "per_layer_config" in config:
        (wide, *_) = config["per_layer_config"].values()
        older["global_head_dim"] = wide["head_dim"]
        older["num_global_key_value_heads"] = wide.get("num_key_value_heads")
        rewrite_config(folder, ["per_layer_config"], **older)
        return
    if "full_attention" in rope:
        older["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        older["sliding_window_pattern"] = 2
        rope = rope["full_attention"]
    older["rope_theta"] = rope.pop("rope_theta")
    rope["type"] = rope.pop("rope_type")
    older["rope_scaling"] = None if rope["type"] == "default" else rope
    drop = ["rope_parameters", "dtype"]
    if config["model_type"] not in ("ministral", "granitemoehybrid"):
        drop.append("layer_types")
        older["full_attention_interval"] = 2
    if config["model_type"] == "qwen3_moe" and "num_local_experts" in config:
        older["num_experts"] = config["num_local_experts"]
        drop.append("num_local_experts")
    rewrite_config(folder, drop, **older)


@pytest.mark.parametrize("case", CASES)
def test_logits_and_greedy_text(daemon, tmp_path, case):
    model = random_model(tmp_path, CASES[case][0], **CASES[case][1])
    wanted = model(torch.tensor(IDS)).logits.flatten(0, 1)
    assert largest_gap(logits(tmp_path, IDS), wanted) < 1e-4
    if not case.startswith(UNROTATED):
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


@pytest.mark.parametrize("case", ["qwen3-moe-mixed", "mixtral", "granite-moe"])
def test_experts_saved_fused(tmp_path, case):
    model = random_model(tmp_path, CASES[case][0], **CASES[case][1])
    model.save_pretrained(tmp_path, save_original_format=False)
    assert any(name.endswith(".experts.gate_up_proj") for name in read_folder(tmp_path))
    wanted = model(torch.tensor(IDS)).logits.flatten(0, 1)
    assert largest_gap(logits(tmp_path, IDS), wanted) < 1e-4


def fuse_experts(tensors):
    def take(pool, part):
        count = sum(name.startswith(pool) and f".{part}_proj." in name for name in tensors)
        return np.stack([tensors.pop(f"{pool}{e}.{part}_proj.weight") for e in range(count)])

    first = "0.up_proj.weight"
    for pool in [n.removesuffix(first) for n in tensors if n.endswith(f".experts.{first}")]:
        tensors[f"{pool}gate_up_proj"] = np.concatenate([take(pool, "gate"), take(pool, "up")], 1)
        tensors[f"{pool}down_proj"] = take(pool, "down")


@pytest.mark.parametrize("family", ["megrez2", "llada-moe"])
def test_fused_experts_of_families_that_transformers_lacks(tmp_path, family):
    source = MODELS / "tiny-megrez"
    if family == "llada-moe":
        random_model(source := tmp_path / "source", "qwen3_moe", torch.bfloat16, **EXPERTS)
        rewrite_config(source, architectures=["LLaDAMoEModelLM"], expert_intermediate_size=32)
    fused = edited_copy(source, tmp_path / "fused", fuse_experts)
    assert {tensor.ndim for name, tensor in read_folder(fused).items() if ".experts." in name} == {
        3
    }
    assert largest_gap(logits(fused, IDS[:1]), logits(source, IDS[:1])) == 0


@pytest.mark.parametrize(
    ("case", "changes", "words"),
    [
        ("granite4", {"layer_types": ["attention", "mamba", "attention"]}, "layer 1 a Mamba"),
        ("granite4", {"position_embedding_type": "nope"}, "position_embedding_type"),
        ("granite4", {"num_local_experts": 4}, "num_local_experts"),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", MULTIMODAL, "multimodal model, LlavaForConditionalGeneration"),
        ("qwen3.5", {"layer_types": ["mamba"] * 3}, "layer_types"),
        ("qwen3.5", {"attn_output_gate": False}, "attn_output_gate"),
        ("qwen3.5", {"output_gate_type": "sigmoid"}, "output_gate_type"),
        ("gemma4-small", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4-small", {"per_layer_config": {"1": {"sliding_window": 3}}}, "per_layer_config"),
        ("deepseek-v3", {"scoring_func": "softmax"}, "scoring_func"),
        ("deepseek-v3", {"v_head_dim": 64}, "v_head_dim"),
        ("phi3", long_rope(5, 128), "short_factor as a list of 6"),
    ],
)
def test_what_a_family_does_not_implement_is_named(daemon, tmp_path, case, changes, words):
    random_model(tmp_path, CASES[case][0], **CASES[case][1])
    rewrite_config(tmp_path, **changes)
    assert words in problem(daemon.put("/v1/checkpoints/odd", data=tar_of(tmp_path)), 422)


def test_phi3_as_it_was_published(daemon, tmp_path):
    """It still names its own code, and its passes end where the long factors would begin."""
    random_model(tmp_path, CASES["phi3-long"][0], **CASES["phi3-long"][1])
    rewrite_config(tmp_path, auto_map={"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"})
    record = daemon.upload_checkpoint("published", tmp_path)
    assert (record["family"], record["context"]) == ("phi3", 128)


@pytest.mark.parametrize("case", UNLIKE_LLAMA)
def test_every_method_keeps_the_function_or_is_refused(daemon, tmp_path, case):
    """At 8 bits any method is near the source, unless it has misread the layer."""
    model = random_model(tmp_path / "source", CASES[case][0], **CASES[case][1])
    wanted = model(torch.tensor(IDS[:1])).logits[0].numpy()
    daemon.upload_checkpoint(f"{case}-source", tmp_path / "source")
    daemon.upload_corpus("ids", rows_of_ids(IDS))
    request = {"checkpoint": f"{case}-source", "corpus": "ids", "evaluation": False}
    request["calibration"] = {"samples": 3, "length": 32}
    refused = {}
    for method in METHODS:
        scheme = "w8a8" if method in ("quarot", "flatquant", "fair-calib") else "w8a16"
        response = daemon.post("/v1/jobs", json=request | {"method": method, "scheme": scheme})
        if response.status_code != 202:
            refused[method] = problem(response, 422)
            continue
        job = daemon.wait(response.json())
        assert job["state"] == "succeeded", job["error"]
        found = logits(daemon.download(job["name"], tmp_path / method), IDS[:1])
        gaps = [relative_gap(*rows) for rows in zip(found, wanted, strict=True)]
        sensitive = case.startswith(("qwen3.5", "gemma4", "deepseek", "glm4-moe-lite"))
        assert np.median(gaps) < (0.15 if sensitive else 0.05), method
    if case.startswith(UNROTATED):
        assert "rotation cannot pass" in refused.pop("quarot")
    assert set(refused) == {"fair-calib"}  # which is for diffusion models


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
    evaluation = {"corpus": "ids", "length": 70, "domain_tokens": 120}
    original = copy.deepcopy(model)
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

    # 120 tokens of a kind are the last 20 of each of its first six passages. Two more lead in.
    tokenizer = Tokenizer.from_file(str(tmp_path / "model/tokenizer.json"))
    domains = {each["name"]: each["kl_per_sample"] for each in daemon.diagnostics(job)["domains"]}
    files = sorted(ROOT.glob("core/text/builtin/evaluation/*.txt"))
    assert len(files) >= 5
    for file in files:
        passages = file.read_text().split("\n%%\n")[:6]
        ends = torch.tensor([tokenizer.encode(f"{text}\n").ids[-22:-1] for text in passages])
        p, q = (each(ends).logits[:, 1:].log_softmax(-1) for each in (original, model))
        kl = (p.exp() * (p - q)).sum(-1).mean(-1)
        assert domains[file.stem] == pytest.approx(kl.tolist(), rel=1e-3)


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
        evaluation = {"corpus": f"sum-{answer}", "domain_tokens": 0}
        job = daemon.run(checkpoint="megrez", method="rtn", scheme="w8a16", evaluation=evaluation)
        found = daemon.diagnostics(job)["accuracy"]
        assert (found["teacher"], found["quantized"], found["per_sequence"]) == (
            right,
            right,
            [right],
        )
