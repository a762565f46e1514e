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
            ignore=["lm_head", "re:.*mlp.gate$", "re:.*in_proj_[ab]$"],
        ),
        max_seq_length=samples.shape[1],
        num_calibration_samples=len(samples),
        **options,
    )
    return model


def measure(
    folder: Path,
    tokens: list[list[int]],
    group: int,
    batch: int,
    device: str,
    out: Path,
    bits: int = 4,
    symmetric: bool = True,
    sequential: bool = False,
) -> tuple[Cost, str]:
    """`sequential` is the tool's default, which is slower and more accurate."""
    block = 32 if device == "cpu" else 128  # columns that are rounded between two products

    def job(folder: Path, tokens: list[list[int]]) -> None:
        with load_quantizable_moe():
            model = AutoModelForCausalLM.from_pretrained(folder, dtype=work_type(device))
        # The tool means to skip the head, but computes it all the same. One position costs nothing.
        hook = model.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])
        compress(
            model,
            torch.tensor(tokens),
            bits,
            symmetric,
            group,
            block=block,
            propagate_error=sequential,
            batch_size=batch,
            moe_calibrate_all_experts=False,
            sequential_offload_device=device,
            pipeline="sequential",
        )
        hook.remove()
        model.save_pretrained(out, save_compressed=True)

    passes = "two passes" if sequential else "one pass, so unquantized inputs, in"
    settings = (
        f"{type_name(device)}, batch {batch}, no offloading, experts see only their own tokens; "
        f"columns by falling diagonal, no clip search, {passes} a layer; blocks of {block} columns"
    )
    return job_cost(job, folder, tokens, device), settings
