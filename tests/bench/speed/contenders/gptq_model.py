"""GPTQ by GPTQModel, plain or as GPTAQ, which corrects for the error in each linear's input."""

import os
from pathlib import Path

import torch
from gptqmodel import GPTQModel, QuantizeConfig
from gptqmodel.quantization.config import FORMAT, GPTAQConfig

from speed.contenders.pytorch import type_name, work_type
from speed.contenders.quantizer import job_cost
from speed.timing import Cost


def measure(
    folder: Path,
    tokens: list[list[int]],
    group: int,
    batch: int,
    device: str,
    out: Path,
    gptaq: bool = False,
    bits: int = 4,
    symmetric: bool = True,
    sequential: bool = False,
) -> tuple[Cost, str]:
    """`sequential` is the tool's default, which is slower and more accurate."""
    # By default it has a worker for every two cores, but it does not start with fewer than two.
    os.environ.setdefault("GPTQMODEL_CPU_WORKERS", str(max(2, torch.get_num_threads() // 2)))

    def job(folder: Path, tokens: list[list[int]]) -> None:
        config = QuantizeConfig(
            bits=bits,
            sym=symmetric,
            format=FORMAT.GPTQ_V2,  # which stores zero points as they are
            group_size=group,
            device=device,
            offload_to_disk=False,
            true_sequential=sequential,
            gptaq=GPTAQConfig(device=device) if gptaq else None,
        )
        model = GPTQModel.load(str(folder), config, dtype=work_type(device))
        rows = [{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in tokens]
        model.quantize(rows, batch_size=batch)
        model.save(str(out))

    settings = (
        f"{type_name(device)}, batch {batch}, no offloading, experts see only their own tokens; "
        "group-aware column order, no clip search, "
        f"one collection {'for each input' if sequential else 'a layer'}"
    )
    return job_cost(job, folder, tokens, device), settings
