"""Small random checkpoints, as transformers saves them."""

import shutil
from copy import deepcopy

import torch
import transformers

from support import MODELS

SIZES = {"vocab_size": 1024, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
SIZES |= {"bos_token_id": 1017, "eos_token_id": 1016}

GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1}
GRANITE |= {"residual_multiplier": 0.4, "logits_scaling": 2.0}
ALL_ATTENTION = {"layer_types": ["attention"] * 3, "position_embedding_type": "rope"}
ALL_ATTENTION |= {"num_local_experts": 0, "shared_intermediate_size": 128}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 9}
# Families that differ from Llama in more than their attention.
UNLIKE_LLAMA = {
    "granite": ("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite-moe": ("granitemoe", GRANITE | {"num_local_experts": 4, "tie_word_embeddings": True}),
    "granite4": ("granitemoehybrid", GRANITE | ALL_ATTENTION | {"tie_word_embeddings": True}),
    "gemma3": ("gemma3_text", GEMMA | {"sliding_window_pattern": 2}),
    "phi3": ("phi3", {"pad_token_id": None, "partial_rotary_factor": 0.75}),
}


def long_rope(pairs, original):
    factors = {"short_factor": [1 + j / 4 for j in range(pairs)]}
    factors["long_factor"] = [1.0 + j for j in range(pairs)]
    rope = {"rope_type": "longrope", "rope_theta": 1e3} | factors
    return {"rope_parameters": rope, "original_max_position_embeddings": original}


def unlike_llama(name, **changes):
    return UNLIKE_LLAMA[name][0], UNLIKE_LLAMA[name][1] | changes


def random_model(folder, model_type, dtype=torch.float32, **config):
    """Norms and biases are random too, or a fault in them would not show."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | deepcopy(config))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    gain = 0.0 if "gemma" in model_type else 1.0  # Gemma adds 1 to what it stores
    for name, parameter in model.named_parameters():
        spread = 0.2 if parameter.dim() == 1 else parameter.shape[-1] ** -0.5
        torch.nn.init.normal_(parameter, gain * ("norm" in name), spread)
    model.to(dtype).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / name, folder)
    return model.requires_grad_(False)
