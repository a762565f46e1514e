"""Small random checkpoints, as transformers saves them."""

import shutil

import torch
import transformers

from support import MODELS

SIZES = {"vocab_size": 1024, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
SIZES |= {"bos_token_id": 1017, "eos_token_id": 1016}


def random_model(folder, model_type, dtype=torch.float32, **config):
    """Norms and biases are random too, or a fault in them would not show."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | config)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        spread = 0.2 if parameter.dim() == 1 else parameter.shape[-1] ** -0.5
        torch.nn.init.normal_(parameter, float("norm" in name), spread)
    model.to(dtype).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / name, folder)
    return model.requires_grad_(False)
