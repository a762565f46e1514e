"""Writes a checkpoint of any shape with random bf16 weights, about as fast as the disk allows."""

import json
import math
import shutil
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from speed.shapes import POOL_LAYERS, Shape
from support import MODELS
from support.tensors import read_config

CONTEXT = 4096
RING = 1_048_573  # values that repeat; a prime, so that no two rows of a matrix are the same
LLADA_LAYER = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ff_norm"}
LLADA_LAYER |= {"self_attn.o_proj": "attn_out", "mlp.gate_proj": "ff_proj"}
LLADA_LAYER |= {"mlp.down_proj": "ff_out"}

Size = tuple[int, ...]


def config_of(shape: Shape) -> dict[str, object]:
    if shape.family == "llada":
        return {
            **read_config(MODELS / "tiny-llada"),
            "n_layers": shape.layers,
            "d_model": shape.width,
            "n_heads": shape.heads,
            "n_kv_heads": shape.kv_heads,
            "mlp_hidden_size": shape.ffn,
            "vocab_size": shape.vocabulary,
            "embedding_size": shape.vocabulary,
            "max_sequence_length": CONTEXT,
        }
    megrez = read_config(MODELS / "tiny-megrez")
    common = ["eos_token_id", "hidden_act", "rms_norm_eps", "rope_theta", "torch_dtype"]
    config = {key: megrez[key] for key in [*common, "tie_word_embeddings", "pad_token_id"]} | {
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_size,
        "intermediate_size": shape.ffn,
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": CONTEXT,
    }
    if shape.family == "llama":
        return config | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    if shape.family == "qwen3.5":
        config |= {"architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text"}
        config |= {"linear_num_key_heads": shape.kv_heads, "linear_num_value_heads": shape.heads}
        config |= dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], shape.head_size)
        return config | {"layer_types": ["linear_attention"] * shape.layers}
    config |= {"num_experts_per_tok": shape.chosen, "moe_intermediate_size": shape.expert_ffn}
    if shape.family == "qwen3-moe":
        config |= {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
        return config | {"num_experts": shape.experts, "norm_topk_prob": True}
    config |= {"n_routed_experts": shape.experts, "n_shared_experts": shape.always_on}
    return {**megrez, **config, "experts_shared_frequency": POOL_LAYERS}


def mlp(prefix: str, width: int, ffn: int) -> dict[str, Size]:
    sizes = {"gate_proj": (ffn, width), "up_proj": (ffn, width), "down_proj": (width, ffn)}
    return {f"{prefix}.{name}": size for name, size in sizes.items() if ffn}


def delta_net(shape: Shape) -> dict[str, Size]:
    width, channels = shape.width, shape.width + 2 * shape.kv_heads * shape.head_size
    rows = {"qkv": channels, "z": width, "a": shape.heads, "b": shape.heads}
    found: dict[str, Size] = {f"in_proj_{name}": (count, width) for name, count in rows.items()}
    found |= {"conv1d": (channels, 1, 4), "norm": (shape.head_size,), "out_proj": (width, width)}
    return {f"linear_attn.{name}": size for name, size in found.items()}


def layer_modules(shape: Shape, layer: int) -> dict[str, Size]:
    width, shared = shape.width, shape.kv_heads * shape.head_size
    found: dict[str, Size] = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    if shape.family == "qwen3.5":
        found |= delta_net(shape)
    else:
        for name, rows in {"q": width, "k": shared, "v": shared, "o": width}.items():
            found[f"self_attn.{name}_proj"] = (rows, width)
    if shape.family == "qwen3-moe":
        found |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], (shape.head_size,))
    if shape.routes(layer):
        found["mlp.gate"] = (shape.experts, width)
    for expert in range(shape.experts * shape.stores_experts(layer)):
        found |= mlp(f"mlp.experts.{expert}", width, shape.expert_ffn)
    dense = "mlp.shared_experts" if shape.routes(layer) else "mlp"
    return found | mlp(dense, width, shape.dense_ffn(layer))


def tensors_of(shape: Shape) -> Iterator[tuple[str, Size]]:
    llada = shape.family == "llada"
    ends = ["model.embed_tokens", "lm_head", "model.norm"]
    if llada:
        ends = [f"model.transformer.{name}" for name in ("wte", "ff_out", "ln_f")]
    table = (shape.vocabulary, shape.width)
    yield from zip((f"{name}.weight" for name in ends), [table, table, (shape.width,)], strict=True)
    for layer in range(shape.layers):
        prefix = f"model.transformer.blocks.{layer}" if llada else f"model.layers.{layer}"
        for name, size in layer_modules(shape, layer).items():
            module = LLADA_LAYER.get(name, name.rpartition(".")[2]) if llada else name
            yield f"{prefix}.{module}.weight", size
        for name in ("A_log", "dt_bias") if shape.family == "qwen3.5" else ():
            yield f"{prefix}.linear_attn.{name}", (shape.heads,)
        if shape.family == "megrez2" and shape.routes(layer):
            yield f"{prefix}.mlp.gate.e_score_correction_bias", (shape.experts,)


@cache
def ring(mean: float, spread: float) -> memoryview:
    """Two turns of it, so that one turn can start anywhere."""
    values = np.random.default_rng(0).normal(mean, spread, RING).astype("<f4")
    return memoryview((values.view("<u4") >> 16).astype("<u2").tobytes() * 2)


def ring_for(name: str, size: Size) -> memoryview:
    """Embeddings outweigh what layers add, so tokens stay distinct and experts evenly loaded."""
    if len(size) == 1:
        return ring(float(name.endswith("weight")), 0)
    return ring(0, 1 if "embed" in name or "wte" in name else size[-1] ** -0.5)


def write(shape: Shape, folder: Path) -> Path:
    weightless = shutil.ignore_patterns("*.safetensors*", "config.json")
    shutil.copytree(MODELS / "tiny-llada", folder, ignore=weightless)
    (folder / "config.json").write_text(json.dumps(config_of(shape)))
    tensors = dict(tensors_of(shape))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, size in tensors.items():
        offsets = [end, end := end + 2 * math.prod(size)]
        header[name] = {"dtype": "BF16", "shape": size, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 64)
    starts = np.random.default_rng(0).integers(RING, size=len(tensors))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for (name, size), start in zip(tensors.items(), starts, strict=True):
            turn = ring_for(name, size)[2 * start :]
            for left in range(math.prod(size), 0, -RING):
                file.write(turn[: 2 * min(left, RING)])
    return folder
