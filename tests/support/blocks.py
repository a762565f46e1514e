"""Small random checkpoints of the families that decode in blocks, with their makers' names.

expected/blocks.* hold what the makers' code gives on them, so their values must not change.
"""

import json
import shutil

import numpy as np

from support.paths import MODELS
from support.tensors import write_file

MASK = 1018
WIDTH, FFN, EXPERT_FFN, HEAD, LAYERS = 128, 128, 128, 32, 2
SHARED = {"vocab_size": 1024, "hidden_size": WIDTH, "intermediate_size": FFN, "head_dim": HEAD}
SHARED |= {"num_hidden_layers": LAYERS, "num_attention_heads": 4, "num_key_value_heads": 2}
SHARED |= {"max_position_embeddings": 256, "rms_norm_eps": 1e-6, "rope_theta": 1e3}
SHARED |= {"bos_token_id": 1017, "eos_token_id": 1016, "pad_token_id": 1016}
SHARED |= {"tie_word_embeddings": False, "torch_dtype": "bfloat16"}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": EXPERT_FFN}
GROUPS = {"n_group": 4, "topk_group": 2, "num_shared_experts": 1, "first_k_dense_replace": 1}
FAMILIES = {
    "llada2": ("LLaDA2MoeModelLM", "llada2_moe", EXPERTS | GROUPS | {"use_bias": False}),
    "sdar": ("SDARForCausalLM", "sdar", {}),
    "sdar-moe": ("SDARMoeForCausalLM", "sdar_moe", EXPERTS | {"norm_topk_prob": True}),
    "fast-dllm-v2": ("Fast_dLLM_QwenForCausalLM", "Fast_dLLM_Qwen", {"bd_size": 32}),
    "bd3lm-qwen2": ("A2DQwen2LMHeadModel", "a2d-qwen2", {"block_size": 8}),
    "bd3lm-qwen3": ("A2DQwen3LMHeadModel", "a2d-qwen3", {"block_size": 8}),
}


def attention_shapes(family):
    if family == "llada2":
        linears = {"query_key_value": (8 * HEAD, WIDTH), "dense": (WIDTH, 4 * HEAD)}
        norms = {"query_layernorm": (HEAD,), "key_layernorm": (HEAD,)}
        return {f"attention.{name}.weight": shape for name, shape in (linears | norms).items()}
    rows = {"q": 4 * HEAD, "k": 2 * HEAD, "v": 2 * HEAD}
    shapes = {f"{name}_proj.weight": (count, WIDTH) for name, count in rows.items()}
    shapes["o_proj.weight"] = (WIDTH, 4 * HEAD)
    if family in ("fast-dllm-v2", "bd3lm-qwen2"):
        shapes |= {f"{name}_proj.bias": (count,) for name, count in rows.items()}
    else:
        shapes |= {"q_norm.weight": (HEAD,), "k_norm.weight": (HEAD,)}
    return {f"self_attn.{name}": shape for name, shape in shapes.items()}


def mlp_shapes(family, layer):
    def gated(start, ffn):
        shapes = {"gate": (ffn, WIDTH), "up": (ffn, WIDTH), "down": (WIDTH, ffn)}
        return {f"mlp.{start}{name}_proj.weight": shape for name, shape in shapes.items()}

    if (family, layer) != ("llada2", 1) and family != "sdar-moe":
        return gated("", FFN)
    shapes = {"mlp.gate.weight": (8, WIDTH)}
    for expert in range(8):
        shapes |= gated(f"experts.{expert}.", EXPERT_FFN)
    if family == "llada2":
        shapes |= gated("shared_experts.", EXPERT_FFN) | {"mlp.gate.expert_bias": (8,)}
    return shapes


def tensors_of(family):
    embedding = f"model.{'word_embeddings' if family == 'llada2' else 'embed_tokens'}.weight"
    shapes = {embedding: (1024, WIDTH), "model.norm.weight": (WIDTH,)}
    shapes["lm_head.weight"] = (1024, WIDTH)
    for layer in range(LAYERS):
        own = attention_shapes(family) | mlp_shapes(family, layer)
        own |= {f"{name}_layernorm.weight": (WIDTH,) for name in ("input", "post_attention")}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    random = np.random.RandomState(0)  # whose numbers NumPy promises to keep
    tensors = {
        name: random.normal(1.3 * ("norm" in name), shape[1] ** -0.5 if shape[1:] else 0.2, shape)
        for name, shape in shapes.items()
    }
    # Some predictions pass a threshold and others do not, and none is a special token.
    tensors["lm_head.weight"] *= 6 * (np.arange(1024) < 1000)[:, None]
    return tensors


def block_model(family, folder, **changes):
    architecture, model_type, own = FAMILIES[family]
    config = SHARED | own | {"architectures": [architecture], "model_type": model_type}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    write_file(folder / "model.safetensors", tensors_of(family))
    mask = {"sdar": "<|MASK|>", "fast": "|<MASK>|"}.get(family[:4], "<|mask|>")
    tokenizer = (MODELS / "tiny-megrez/tokenizer.json").read_text().replace("<|mask|>", mask)
    (folder / "tokenizer.json").write_text(tokenizer)
    shutil.copy(MODELS / "tiny-megrez/tokenizer_config.json", folder)
    return folder
