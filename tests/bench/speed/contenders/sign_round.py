"""auto-round, which learns each block's rounding by signed gradient descent."""

import shutil
from pathlib import Path

import torch
from auto_round import AutoRound
from transformers import AutoModelForCausalLM, AutoTokenizer

from speed.contenders.pytorch import type_name, work_type
from speed.timing import Cost, cost_of

LIGHT = {"iters": 50, "lr": 5e-3}  # its recipe auto-round-light; the default has 200 steps


def measure(
    folder: Path,
    tokens: list[list[int]],
    group: int,
    batch: int,
    device: str,
    out: Path,
    bits: int,
    symmetric: bool,
) -> tuple[Cost, str]:
    def job() -> None:
        dtype = work_type(device)
        _, saved = AutoRound(
            AutoModelForCausalLM.from_pretrained(folder, dtype=dtype),
            AutoTokenizer.from_pretrained(folder),
            bits=bits,
            sym=symmetric,
            group_size=group,
            dataset=list(torch.tensor(tokens)[:, None]),
            nsamples=len(tokens),
            seqlen=len(tokens[0]),
            batch_size=batch,
            device_map=device,
            amp=dtype != torch.float32,
            enable_torch_compile=False,
            low_cpu_mem_usage=False,
            **LIGHT,
        ).quantize_and_save("saved", format="fake")
        shutil.move(saved, out)  # it makes a folder of its own inside

    settings = f"{type_name(device)}, batch {batch}, its light recipe of 50 steps; saved unpacked"
    return cost_of(job), settings
