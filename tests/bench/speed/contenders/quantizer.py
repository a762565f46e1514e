"""How a peer's whole job is timed."""

from collections.abc import Callable
from pathlib import Path

from speed import random_checkpoint
from speed.contenders.pytorch import best_cost
from speed.shapes import Shape
from speed.timing import Cost

REHEARSAL = Shape("a rehearsal", "llama", 1, 128, 2, 2, 128, 1024)


def job_cost(
    job: Callable[[Path, list[list[int]]], None], folder: Path, tokens: list[list[int]], device: str
) -> Cost:
    """Late imports and the compiling of extensions happen in a rehearsal, which is not timed. GPU
    kernels are compiled for each shape, so there the job itself is rehearsed too.
    """
    job(random_checkpoint.write(REHEARSAL, Path("rehearsal").resolve()), [list(range(256))])
    return best_cost(device, lambda: job(folder, tokens), warm_up=device == "cuda")
