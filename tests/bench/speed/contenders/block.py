"""A LLaDA layer for whole batches, as the baselines run it: stacked linears and fused attention."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from peers.network import Network

SITES = ["qkv", "out", "gate_up", "down"]
TOP = 7  # the largest 4-bit code


@dataclass(frozen=True)
class Transform:
    """diag(scale) (left kron right)."""

    scale: Tensor | None
    left: Tensor
    right: Tensor

    def __call__(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = x if self.scale is None else x * self.scale
        a, c = len(self.left), len(self.right)
        tiles = (x.to(dtype).reshape(-1, c) @ self.right.to(dtype)).view(-1, a, c)
        return torch.bmm(self.left.T.to(dtype).expand(len(tiles), a, a), tiles).view(x.shape)


def quantize(x: Tensor, clips: Tensor, clamp: bool = False) -> tuple[Tensor, Tensor]:
    """4-bit codes, and a scale a row. Gradients go straight through, and through the scale."""
    shrink, wide = clips.sigmoid(), x.float()
    low = wide.amin(-1, keepdim=True).clamp(max=0) * shrink[..., :1]
    high = wide.amax(-1, keepdim=True).clamp(min=0) * shrink[..., 1:]
    scale = torch.maximum(high, -low).clamp(min=1e-12) / TOP
    steps = (wide.clamp(low, high) if clamp else wide) / scale
    codes = steps + (steps.round() - steps).detach() if steps.requires_grad else steps.round()
    return codes if clamp else codes.clamp(-TOP - 1, TOP), scale


def fake_quantize(x: Tensor, clips: Tensor, clamp: bool = False) -> Tensor:
    codes, scale = quantize(x, clips, clamp)
    return (codes * scale).to(x.dtype)


@dataclass(frozen=True)
class Linear:
    """With a transform, its input is transformed and rounded."""

    weight: Tensor
    transform: Transform | None = None
    clips: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.transform is not None and self.clips is not None:
            x = fake_quantize(self.transform(x, self.weight.dtype), self.clips)
        return functional.linear(x.to(self.weight.dtype), self.weight)


@dataclass(frozen=True)
class Block:
    heads: int
    epsilon: float
    gains: list[Tensor]
    cos: Tensor
    sin: Tensor

    def __call__(self, x: Tensor, linears: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        """x is batch x length x width. The linears are in the order of SITES."""
        qkv, out, gate_up, down = linears
        normed = functional.rms_norm(x, x.shape[-1:], self.gains[0], self.epsilon)
        heads = qkv(normed).unflatten(-1, (-1, x.shape[-1] // self.heads)).transpose(1, 2)
        shared = (heads.shape[1] - self.heads) // 2
        q, k, v = heads.split([self.heads, shared, shared], 1)
        mixed = functional.scaled_dot_product_attention(
            self.turn(q), self.turn(k), v, enable_gqa=shared < self.heads
        )
        x = x + out(mixed.transpose(1, 2).flatten(2))
        normed = functional.rms_norm(x, x.shape[-1:], self.gains[1], self.epsilon)
        gate, up = gate_up(normed).chunk(2, -1)
        return x + down(functional.silu(gate) * up)

    def turn(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], -1)


def load_layer(
    network: Network, layer: int, length: int, device: str, dtype: torch.dtype
) -> tuple[Block, list[Linear]]:
    def small(name: str) -> Tensor | None:
        return network.w[name].to(device) if name in network.w else None

    linears = []
    for site in SITES:
        first = network.modules(layer, site)[0]
        scale, left, right = (
            small(f"{first}.transform_{part}") for part in ("scale", "left", "right")
        )
        transform = None if left is None or right is None else Transform(scale, left, right)
        weight = network.stacked(layer, site, "weight").to(device, dtype)
        linears.append(Linear(weight, transform, small(f"{first}.input_clips")))
    norms = ["input_layernorm", "post_attention_layernorm"]
    gains = [network.w[f"model.layers.{layer}.{name}.weight"].to(device, dtype) for name in norms]
    size = len(gains[0]) // network.heads
    angles = torch.arange(length)[:, None] * network.theta ** (-torch.arange(0, size, 2) / size)
    cos, sin = angles.cos().to(device, dtype), angles.sin().to(device, dtype)
    return Block(network.heads, network.config["rms_norm_eps"], gains, cos, sin), linears
