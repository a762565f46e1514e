"""GPTQ by llm-compressor."""

from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modeling.moe.linearize import load_quantizable_moe
from llmcompressor.modifiers.quantization import GPTQModifier
from transformers import AutoModelForCausalLM

from speed.contenders.pytorch import type_name, work_type
from speed.contenders.quantizer import job_cost
from speed.timing import Cost


def compress(
    model: Any,
    samples: torch.Tensor,
    bits: int,
    symmetric: bool,
    group: int,
    block: int = 128,
    **options: object,
) -> Any:
    """The options are `oneshot`'s."""
    weights = QuantizationArgs(
        num_bits=bits, symmetric=symmetric, strategy="group", group_size=group
    )
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    rows = {"input_ids": samples.tolist(), "attention_mask": torch.ones_like(samples).tolist()}
    oneshot(
        model=model,
        dataset=Dataset.from_dict(rows),
        recipe=GPTQModifier(
            config_groups={"group_0": scheme},
            block_size=block,
            ignore=["lm_head", "re:.*mlp.gate$"],
        ),
        max_seq_length=samples.shape[1],
        num_calibration_samples=len(samples),
        **options,
    )
    return model


def measure(
    folder: Path, tokens: list[list[int]], group: int, batch: int, device: str, out: Path
) -> tuple[Cost, str]:
    block = 32 if device == "cpu" else 128  # columns that are rounded between two products

    def job(folder: Path, tokens: list[list[int]]) -> None:
        with load_quantizable_moe():
            model = AutoModelForCausalLM.from_pretrained(folder, dtype=work_type(device))
        compress(
            model,
            torch.tensor(tokens),
            4,
            True,
            group,
            block=block,
            propagate_error=False,
            batch_size=batch,
            moe_calibrate_all_experts=False,
            sequential_offload_device=device,
            pipeline="sequential",
        )
        model.save_pretrained(out, save_compressed=True)

    settings = (
        f"{type_name(device)}, batch {batch}, no offloading, experts see only their own tokens; "
        "columns by falling diagonal, no clip search, one pass a layer, "
        f"so each sees unquantized inputs; blocks of {block} columns"
    )
    return job_cost(job, folder, tokens, device), settings
