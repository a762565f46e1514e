"""FAIR-Calib's training step on a model's first layer, in PyTorch, with quantd's default rates."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from peers.network import Network
from speed.contenders.block import SITES, Block, Linear, Transform, fake_quantize, load_layer
from speed.contenders.pytorch import MODES, best_cost, type_name, work_type
from speed.rows import Result
from speed.shapes import factors
from speed.timing import Cost

RATE, CLIP_RATE, DECAY, SMOOTHING, CLIP_START, FLOOR = 0.005, 0.05, 0.01, 0.7, 4.0, 0.1
STEPS = 2  # in each timed run


class Learner:
    """One stack's weight, and what is learned for it."""

    def __init__(self, weight: Tensor, sizes: tuple[int, int], largest_input: Tensor | None):
        def learned(start: Tensor) -> Tensor:
            return start.float().to(weight.device).contiguous().requires_grad_()

        scale = None
        if largest_input is not None:
            scale = learned(weight.abs().amax(0) ** SMOOTHING / largest_input ** (1 - SMOOTHING))
        left, right = (learned(torch.linalg.qr(torch.randn(n, n)).Q) for n in sizes)
        self.weight, self.transform = weight, Transform(scale, left, right)
        self.input_clips = learned(torch.full((2,), CLIP_START))
        self.weight_clips = learned(torch.full((len(weight), 2), CLIP_START))

    def inverse(self) -> Transform:
        """P^-T, which the weight's rows go through."""
        scale, *square = vars(self.transform).values()
        left, right = (torch.linalg.inv_ex(m.double()).inverse.T.float() for m in square)
        return Transform(None if scale is None else 1 / scale, left, right)

    def linear(self, inverse: Transform) -> Linear:
        weight = fake_quantize(inverse(self.weight, self.weight.dtype), self.weight_clips, True)
        return Linear(weight, self.transform, self.input_clips)


def teach(block: Block, linears: list[Linear], x: Tensor) -> tuple[Tensor, list[Learner]]:
    """The teacher's output, and learners that start from the inputs that it saw."""
    learners = []

    def watched(site: str, linear: Linear, seen: Tensor) -> Tensor:
        cols = seen.shape[-1]
        if site == "out":
            learners.append(Learner(linear.weight, (block.heads, cols // block.heads), None))
        else:
            learners.append(Learner(linear.weight, factors(cols), seen.abs().amax((0, 1))))
        return linear(seen)

    return block(
        x, [partial(watched, *pair) for pair in zip(SITES, linears, strict=True)]
    ), learners


def train(
    block: Block,
    linears: list[Linear],
    x: Tensor,
    weights: Tensor,
    prepare: Callable[..., Callable[..., Tensor]],
) -> tuple[Cost, float]:
    """A step's cost, and the loss before the first."""
    torch.manual_seed(0)
    target, learners = teach(block, linears, x)
    transforms = [p for each in learners for p in vars(each.transform).values() if p is not None]
    clips = [p for each in learners for p in (each.input_clips, each.weight_clips)]
    groups = [{"params": transforms, "lr": RATE}, {"params": clips, "lr": CLIP_RATE}]
    optimizer = torch.optim.AdamW(groups, weight_decay=DECAY, fused=True)
    losses = []

    def loss_of(inverses: list[Transform]) -> Tensor:
        students = [each.linear(inverse) for each, inverse in zip(learners, inverses, strict=True)]
        errors = (block(x, students).float() - target).square().mean((0, 2))
        return (errors * weights).sum() / weights.sum()

    prepared = prepare(loss_of)

    def steps() -> None:
        for _ in range(STEPS):
            loss = prepared([each.inverse() for each in learners])
            optimizer.zero_grad()
            (loss / loss.detach()).backward()
            optimizer.step()
            losses.append(loss.detach())

    return best_cost(x.device.type, steps).per_unit_beyond(Cost(0, 0), STEPS), float(losses[0])


def measure(folder: Path, tokens: list[list[int]], window: int, device: str) -> list[Result]:
    """The tokens are one batch."""
    network, dtype, length = Network(folder), work_type(device), len(tokens[0])
    block, linears = load_layer(network, 0, length, device, dtype)
    x = (
        network.embed(torch.tensor(tokens).flatten())
        .view(len(tokens), length, -1)
        .to(device, dtype)
    )
    weights = torch.where(torch.arange(length, device=device) < length - window, FLOOR, 1.0)
    settings = f"{type_name(device)} products, fused attention, fused AdamW"
    results = []
    for name, prepare in MODES.items():
        cost, loss = train(block, linears, x, weights, prepare)
        results.append(Result(name, cost, settings, {"first loss": loss}))
    return results
