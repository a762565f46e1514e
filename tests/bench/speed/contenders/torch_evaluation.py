"""A 4-bit artifact's perplexity, and its KL from the teacher, by transformers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from speed.contenders.pytorch import MODES, best_cost, type_name, work_type
from speed.contenders.quality import load, with_weights_of
from speed.rows import Result
from speed.timing import Cost

# Tokens in a batch, and in a piece of the head, whose logits would otherwise take gigabytes.
SIZES = {"cpu": (2048, 512), "cuda": (32768, 4096)}


def sums(hidden: list[Tensor], heads: list[Tensor], targets: Tensor) -> Tensor:
    """Over these rows: the teacher's nats, the artifact's, and the KL."""
    p, q = (
        functional.linear(rows, head).float().log_softmax(-1)
        for rows, head in zip(hidden, heads, strict=True)
    )
    nats = [-each.gather(-1, targets[:, None]).sum() for each in (p, q)]
    return torch.stack([*nats, (p.exp() * (p - q)).sum()])


def score(models: list[Any], samples: Tensor, summed: Callable[..., Tensor]) -> dict[str, float]:
    batch_tokens, piece = SIZES[samples.device.type]
    heads, total = [model.lm_head.weight for model in models], samples.new_zeros(3).double()
    for batch in samples.split(max(batch_tokens // samples.shape[1], 1)):
        states = (model.model(batch, use_cache=False).last_hidden_state for model in models)
        pieces = (each[:, :-1].flatten(0, 1).split(piece) for each in states)
        for targets, *hidden in zip(batch[:, 1:].flatten().split(piece), *pieces, strict=True):
            total += summed(hidden, heads, targets)
    means = total / samples[:, 1:].numel()
    teacher, quantized = means[:2].exp().tolist()
    return {"teacher's perplexity": teacher, "perplexity": quantized, "KL": float(means[2])}


@torch.no_grad()
def measure(folder: Path, saved: Path, tokens: list[list[int]], device: str) -> list[Result]:
    """Per 1,000 tokens. Layers are compiled one by one, so that they share their code."""
    dtype, samples = work_type(device), torch.tensor(tokens, device=device)
    models = [load(folder, dtype), with_weights_of(load(folder, dtype), saved, 4)]
    layers = [layer for model in models for layer in model.to(device).model.layers]
    settings = (
        f"{type_name(device)}, weights unpacked beforehand, fused attention, "
        "batches of {} tokens, the head on {} at a time".format(*SIZES[device])
    )
    results = []
    for name, mode in MODES.items():
        for layer in layers:
            layer.forward = partial(mode(type(layer).forward), layer)
        work = partial(score, models, samples, mode(sums, dynamic=True))
        figures = work()
        cost = best_cost(device, work, warm_up=False)
        each = cost.per_unit_beyond(Cost(0, 0), samples.numel() / 1000)
        results.append(Result(name, each, settings, figures))
    return results
