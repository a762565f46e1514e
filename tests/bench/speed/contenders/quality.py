"""Scores any quantizer's saved weights with one PyTorch model, in fp32."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from support.tensors import dequantize, read_folder, unpack


def load(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).requires_grad_(False)


def with_weights_of(model: Any, saved: Path, bits: int) -> Any:
    """`saved` is in the format compressed-tensors, or in GPTQ's with symmetric grids."""
    tensors = read_folder(saved)
    for module, _, kind in (name.rpartition(".") for name in tensors):
        if kind == "weight_packed":
            weight = dequantize(tensors, module, bits)
        elif kind == "qweight":
            scales = tensors[f"{module}.scales"][tensors[f"{module}.g_idx"]].T
            codes = unpack(tensors[f"{module}.qweight"].T, bits, scales.shape[1])
            weight = scales.astype("f4") * (codes - 2 ** (bits - 1))
        else:
            continue
        model.get_submodule(module).weight.copy_(torch.tensor(weight))
    return model


@torch.no_grad()
def perplexity(model: Any, samples: torch.Tensor) -> float:
    losses = [model(ids[None], labels=ids[None]).loss for ids in samples]
    return float(torch.stack(losses).mean().exp())


def measure(folder: Path, tokens: list[list[int]], saved: list[Path]) -> list[dict[str, float]]:
    """Each 4-bit result's perplexity on the tokens, and its KL from the model in `folder`."""
    model, samples = load(folder), torch.tensor(tokens)

    def predictions() -> torch.Tensor:
        return model(samples).logits[:, :-1].log_softmax(-1)

    teacher, scores = predictions(), []
    for each in saved:
        with_weights_of(model, each, 4)
        log_p = predictions()
        nats = -log_p.gather(-1, samples[:, 1:, None]).mean()
        divergence = (teacher.exp() * (teacher - log_p)).sum(-1).mean()
        scores.append({"perplexity": float(nats.exp()), "KL": float(divergence)})
    return scores
