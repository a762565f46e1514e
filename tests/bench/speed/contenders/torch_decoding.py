"""LLaDA's usual decoding in PyTorch, from a checkpoint or from a W4A4 artifact."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from peers.network import Network
from speed.contenders.block import SITES, Block, load_layer
from speed.contenders.integer import IntegerLinear
from speed.contenders.pytorch import MODES, best_cost, type_name, work_type
from speed.rows import Result


class Decoder:
    """All prompts are one batch, and the head runs on masked positions only. A checkpoint with
    fewer than `layers` has its own run again and again.
    """

    def __init__(self, network: Network, layers: int, length: int, device: str):
        dtype = work_type(device)
        self.integer = device == "cpu" and bool(network.activation_bits)
        stored = []
        for i in range(network.layers):
            block, linears = load_layer(network, i, length, device, dtype)
            scales = (network.stacked(i, site, "weight_scale") for site in SITES)
            stored.append(
                (block, list(map(IntegerLinear, linears, scales)) if self.integer else linears)
            )
        self.layers = [stored[i % len(stored)] for i in range(layers)]
        self.embedding, self.gain, self.head = (
            network.w[f"{name}.weight"].to(device, dtype)
            for name in ("model.embed_tokens", "model.norm", "lm_head")
        )
        self.epsilon, self.mask = network.config["rms_norm_eps"], network.config["mask_token_id"]
        self.prepare(lambda function, **_: function)

    def prepare(self, mode: Callable[..., Callable[..., Any]]) -> None:
        self.run_block, self.run_head = mode(Block.__call__), mode(self.predict, dynamic=True)

    def predict(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's top token, after its log-probability."""
        normed = functional.rms_norm(hidden, self.gain.shape, self.gain, self.epsilon)
        logits = functional.linear(normed, self.head).float()
        top, tokens = logits.max(-1)
        return top - logits.logsumexp(-1), tokens

    def decode(self, prompts: Tensor, window: int, steps: int) -> Tensor:
        count, start = prompts.shape
        canvas = functional.pad(prompts, (0, window), value=self.mask)
        masked = torch.arange(start, start + window, device=canvas.device).repeat(count, 1)
        for step in range(steps):
            x = self.embedding[canvas]
            for block, linears in self.layers:
                x = self.run_block(block, x, linears)
            hidden = x.take_along_dim(masked[..., None], 1).flatten(0, 1)
            scores, tokens = (each.view(count, -1) for each in self.run_head(hidden))
            order = scores.argsort(dim=1, descending=True, stable=True)
            quota = window // steps + (step < window % steps)
            commits, rest = order[:, :quota], order[:, quota:]
            canvas.scatter_(1, masked.gather(1, commits), tokens.gather(1, commits))
            masked = masked.gather(1, rest)
        return canvas[:, start:]


@torch.inference_mode()
def measure(
    folder: Path,
    layers: int,
    prompts: list[list[int]],
    window: int,
    steps: tuple[int, int],
    outputs: list[list[int]],
    device: str,
) -> list[Result]:
    """Per prompt and step. `outputs` are what quantd gave in the fewer steps."""
    network, batch = Network(folder), torch.tensor(prompts, device=device)
    decoder = Decoder(network, layers, batch.shape[1] + window, device)
    products = "int8" if decoder.integer else type_name(device)
    settings = f"{products} products, one batch, fused attention; only the head skips positions"
    results = []
    for name, mode in MODES.items():
        decoder.prepare(mode)
        details = {}
        if layers == network.layers:
            same = decoder.decode(batch, window, steps[0]).cpu() == torch.tensor(outputs)
            details["share of tokens as quantd's"] = float(same.float().mean())
        short, long = (
            best_cost(device, partial(decoder.decode, batch, window, count), count == steps[0])
            for count in steps
        )
        step = long.per_unit_beyond(short, (steps[1] - steps[0]) * len(prompts))
        results.append(Result(name, step, settings, details))
    return results
