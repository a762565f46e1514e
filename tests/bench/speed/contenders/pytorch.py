"""What the contenders share of PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from speed.timing import Cost, best_of, cost_of

# By a baseline's name, what is done to its functions.
MODES: dict[str, Callable[..., Callable[..., Any]]] = {
    "PyTorch eager": lambda function, **_: function,
    "PyTorch compiled": partial(torch.compile, fullgraph=True, dynamic=False),
}


def work_type(device: str) -> torch.dtype:
    """The quicker for products. A processor without bf16 instructions is far slower in bf16."""
    native = device == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def type_name(device: str) -> str:
    return "fp32" if work_type(device) == torch.float32 else "bf16"


def best_cost(device: str, work: Callable[[], object], warm_up: bool = True) -> Cost:
    def finished() -> None:
        work()
        if device == "cuda":
            torch.cuda.synchronize()

    if warm_up:
        finished()
    return best_of(lambda: cost_of(finished))
