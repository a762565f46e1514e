"""Reads a GGUF file of a dense model, whose tensors have Llama's or Granite's names."""

import gguf

OUTER = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
# A module with two names is the two, one above the other.
INNER = {
    "input_layernorm": ["attn_norm"],
    "self_attn.q_proj": ["attn_q"],
    "self_attn.k_proj": ["attn_k"],
    "self_attn.v_proj": ["attn_v"],
    "self_attn.o_proj": ["attn_output"],
    "post_attention_layernorm": ["ffn_norm"],
    "mlp.gate_proj": ["ffn_gate"],
    "mlp.up_proj": ["ffn_up"],
    "mlp.down_proj": ["ffn_down"],
    "shared_mlp.input_linear": ["ffn_gate", "ffn_up"],
    "shared_mlp.output_linear": ["ffn_down"],
}


def views(tensors, config):
    """By GGUF's names, views of a checkpoint's tensors with the rows in GGUF's order."""
    heads = config.get("n_heads") or config["num_attention_heads"]
    head, found = (config.get("d_model") or config["hidden_size"]) // heads, {}
    for name, values in tensors.items():
        module, suffix = name.rsplit(".", 1)
        if module in OUTER:
            found[f"{OUTER[module]}.{suffix}"] = values
            continue
        _, _, layer, inner = module.split(".", 3)
        parts = values.reshape(len(INNER[inner]), -1, *values.shape[1:])
        for part, view in zip(INNER[inner], parts, strict=True):
            turned = part in ("attn_q", "attn_k") and config["model_type"] != "Dream"
            found[f"blk.{layer}.{part}.{suffix}"] = (
                view.reshape(-1, 2, head // 2, view.shape[1]).swapaxes(1, 2) if turned else view
            )
    return found


def fill(tensors, path, config):
    """Overwrites a checkpoint's fp32 tensors with the file's weights."""
    places = views(tensors, config)
    for tensor in gguf.GGUFReader(path).tensors:
        place = places.pop(tensor.name)
        place[...] = gguf.dequantize(tensor.data, tensor.tensor_type).reshape(place.shape)
    assert not places, f"{path} lacks {list(places)}"
    return tensors
