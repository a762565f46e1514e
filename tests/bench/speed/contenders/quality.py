"""Scores any quantizer's saved weights with one PyTorch model, in fp32."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from support.tensors import dequantize, read_folder, unpack


def load(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).requires_grad_(False)


def unpacked(tensors: dict[str, Any], bits: int) -> Iterator[tuple[str, Any]]:
    """Each module that is packed as compressed-tensors or GPTQ's version 2 do, and its weight."""
    for module, _, kind in (name.rpartition(".") for name in tensors):
        if kind == "weight_packed":
            yield module, dequantize(tensors, module, bits)
        elif kind == "qweight":
            groups = tensors[f"{module}.g_idx"]
            scales = tensors[f"{module}.scales"][groups].T
            zeros = unpack(tensors[f"{module}.qzeros"], bits, len(scales))[groups].T
            codes = unpack(tensors[f"{module}.qweight"].T, bits, len(groups))
            yield module, (scales * (codes - zeros)).astype("f4")


def with_weights_of(model: Any, saved: Path, bits: int) -> Any:
    for module, weight in unpacked(read_folder(saved), bits):
        model.get_submodule(module).weight.copy_(torch.tensor(weight))
    return model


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
