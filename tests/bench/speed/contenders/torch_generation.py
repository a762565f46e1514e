"""Greedy completion of one batch, by transformers' `generate`."""

from functools import partial
from pathlib import Path

import torch
from transformers import CompileConfig

from speed.contenders.pytorch import best_cost, type_name, work_type
from speed.contenders.quality import load
from speed.rows import Result


def compiled(device: str) -> dict[str, object]:
    mode = "reduce-overhead" if device == "cuda" else "default"
    config = CompileConfig(fullgraph=True, dynamic=False, mode=mode)
    config._compile_all_devices = True  # or else only a GPU's steps are compiled
    return {"cache_implementation": "static", "compile_config": config}


def agreement(ours: list[list[int]], theirs: list[list[int]]) -> dict[str, float]:
    """One token that differs changes all that follow it, so first tokens are counted apart."""
    same = [
        [a == b for a, b in zip(*pair, strict=False)] for pair in zip(ours, theirs, strict=True)
    ]
    return {
        "tokens": sum(map(len, theirs)),
        "share of tokens as quantd's": sum(map(sum, same)) / sum(map(len, same)),
        "of first tokens": sum(row[0] for row in same) / len(same),
    }


@torch.no_grad()
def measure(
    folder: Path,
    prompts: list[list[int]],
    windows: tuple[int, int],
    outputs: list[list[int]],
    device: str,
) -> list[Result]:
    """Per new token. `outputs` are what quantd gave in the longer window."""
    model, batch = load(folder, work_type(device)).to(device), torch.tensor(prompts, device=device)
    model.generation_config.eos_token_id = None  # a text that has ended would cost as much
    results = []
    for name, options in {
        "transformers eager": {},
        "transformers compiled": compiled(device),
    }.items():
        generate = partial(
            model.generate, batch, attention_mask=torch.ones_like(batch), do_sample=False, **options
        )
        # The longer window is first, so that a static cache keeps its size and is compiled once.
        written = generate(max_new_tokens=windows[1])[:, batch.shape[1] :].tolist()
        short, long = (
            best_cost(device, partial(generate, max_new_tokens=window), warm_up=False)
            for window in windows
        )
        each = long.per_unit_beyond(short, (windows[1] - windows[0]) * len(prompts))
        cache = "a static cache" if options else "a growing cache"
        settings = f"{type_name(device)}, one batch, fused attention, {cache}"
        results.append(Result(name, each, settings, agreement(outputs, written)))
    return results
