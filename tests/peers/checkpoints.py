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
DELTA = {"head_dim": 32, "linear_num_key_heads": 2, "linear_num_value_heads": 6}
DELTA |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "full_attention_interval": 2}
ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN_EXPERTS = ROUTED | {"num_experts": 6, "shared_expert_intermediate_size": 64}
GROUPED = ROUTED | {"n_routed_experts": 8, "n_group": 4, "topk_group": 2}
LATENT = GROUPED | {"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 32}
LATENT |= {"qk_nope_head_dim": 32, "qk_rope_head_dim": 8, "v_head_dim": 16}
DEEPSEEK_ROPE = {"rope_type": "yarn", "rope_theta": 1e3, "factor": 4.0, "mscale": 1.0}
DEEPSEEK_ROPE |= {"mscale_all_dim": 1.0, "original_max_position_embeddings": 64}
DEEPSEEK = LATENT | {"first_k_dense_replace": 1, "rope_parameters": DEEPSEEK_ROPE}
GEMMA4 = {"head_dim": 16, "global_head_dim": 32, "sliding_window": 9, "num_hidden_layers": 4}
GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA4 |= {"final_logit_softcapping": 3.0, "vocab_size_per_layer_input": 1024}
GEMMA4_SMALL = GEMMA4 | {"hidden_size_per_layer_input": 32, "num_kv_shared_layers": 2}
GEMMA4_SMALL |= {"use_double_wide_mlp": True}
GEMMA4_LARGE = GEMMA4 | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
GEMMA4_LARGE |= {"num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {"num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
# Families that differ from Llama in more than their attention.
UNLIKE_LLAMA = {
    "granite": ("granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite-moe": ("granitemoe", GRANITE | {"num_local_experts": 4, "tie_word_embeddings": True}),
    "granite4": ("granitemoehybrid", GRANITE | ALL_ATTENTION | {"tie_word_embeddings": True}),
    "gemma3": ("gemma3_text", GEMMA | {"sliding_window_pattern": 2}),
    "phi3": ("phi3", {"pad_token_id": None, "partial_rotary_factor": 0.75}),
    "qwen3.5": ("qwen3_5_text", DELTA),
    "qwen3.5-moe": ("qwen3_5_moe_text", DELTA | QWEN_EXPERTS),
    "gemma4-small": ("gemma4_text", GEMMA4_SMALL),
    "gemma4-moe": ("gemma4_text", GEMMA4_LARGE | GEMMA4_EXPERTS | {"enable_moe_block": True}),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4_LARGE),
    "deepseek-v3": ("deepseek_v3", DEEPSEEK),
    "glm4-moe-lite": ("glm4_moe_lite", LATENT | {"v_head_dim": 40}),
    "glm4-moe": ("glm4_moe", GROUPED | {"attention_bias": True, "use_qk_norm": True}),
}


def long_rope(pairs, original):
    factors = {"short_factor": [1 + j / 4 for j in range(pairs)]}
    factors["long_factor"] = [1.0 + j for j in range(pairs)]
    rope = {"rope_type": "longrope", "rope_theta": 1e3} | factors
    return {"rope_parameters": rope, "original_max_position_embeddings": original}


def unlike_llama(name, **changes):
    return UNLIKE_LLAMA[name][0], UNLIKE_LLAMA[name][1] | changes


def randomize(model):
    """Norms, biases and scalars are random too, or a fault in them would not show."""
    for name, tensor in model.state_dict().items():
        owner = type(model.get_submodule(name.rpartition(".")[0])).__name__
        adds_one = owner in ("Gemma3RMSNorm", "Qwen3_5RMSNorm", "Qwen3_5MoeRMSNorm")
        spread = 0.2 if tensor.dim() < 2 else tensor.shape[-1] ** -0.5
        mean = ("norm" in name or "scal" in name) and not adds_one
        torch.nn.init.normal_(tensor, -2 if "A_log" in name else mean, spread)
        if "k_norm" in name and owner.startswith(("Gemma4", "DiffusionGemma")):
            tensor.mul_(len(tensor) ** -0.5)  # its scores have no other scale


def random_model(folder, model_type, dtype=torch.float32, **config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | deepcopy(config))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    randomize(model)
    model.to(dtype).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / name, folder)
    return model.requires_grad_(False)
