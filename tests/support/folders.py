"""A one-layer Llama with random weights, and edits to the files beside it."""

import json
import shutil

import numpy as np

from support.paths import MODELS
from support.tensors import write_file


def plain_llama(folder, dtype="BF16", extra=None, heads=2, **changes):
    width, vocabulary = 32 * heads, 1032
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "eos_token_id": 1016}
    config |= {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1}
    config |= {"num_attention_heads": heads, "num_key_value_heads": heads}
    config |= {"vocab_size": vocabulary, "max_position_embeddings": 128, "rms_norm_eps": 1e-6}
    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"], (vocabulary, width))
    linears = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    shapes |= {f"model.layers.0.{name}_proj": (width, width) for name in linears}
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    shapes |= {f"model.{name}": (width,) for name in norms}
    chance = np.random.default_rng(0)
    tensors = {f"{k}.weight": chance.normal("norm" in k, 0.1, shape) for k, shape in shapes.items()}
    folder.mkdir(parents=True)
    write_file(folder / "model.safetensors", tensors | (extra or {}), dtype)
    (folder / "config.json").write_text(json.dumps(config | changes))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / name, folder)
    return folder


def lora(folder):
    """An adapter for plain_llama."""
    folder.mkdir(exist_ok=True)
    name = "base_model.model.model.layers.0.mlp.down_proj.lora_{}.weight"
    chance = np.random.default_rng(1)
    shapes = {name.format("A"): (4, 64), name.format("B"): (64, 4)}
    tensors = {key: chance.normal(0, 0.1, shape) for key, shape in shapes.items()}
    write_file(folder / "adapter_model.safetensors", tensors, "F32")
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["down_proj"]}
    config["base_model_name_or_path"] = "/home/someone/base"
    return add_files(folder, {"adapter_config.json": json.dumps(config)})


def add_files(folder, texts):
    for path, text in texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def update_json(path, **changes):
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | changes, indent=2))


def contents_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
