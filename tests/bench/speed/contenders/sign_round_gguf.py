"""auto-round's GGUF files, by the recipe that it recommends: a search for scales, and no steps."""

import shutil
import sys
from pathlib import Path

import torch
from auto_round import AutoRound

from speed.timing import Cost, cost_of
from support import ROOT


def measure(folder: Path, tokens: list[list[int]], name: str, batch: int, out: Path) -> Cost:
    def job() -> None:
        AutoRound(
            str(folder),
            scheme=f"GGUF:{name}",
            iters=0,
            dataset=list(torch.tensor(tokens)[:, None]),
            nsamples=len(tokens),
            seqlen=len(tokens[0]),
            batch_size=batch,
            device_map="cpu",
            amp=False,
            enable_torch_compile=False,
        ).quantize_and_save("saved", format=f"gguf:{name.lower()}")
        shutil.move(next(Path().rglob("*.gguf")), out)

    sys.path.insert(0, str(ROOT / ".tools/gguf-py"))  # need_gguf_py in tools/setup.sh says why
    return cost_of(job)
