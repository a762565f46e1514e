"""GPTQ by GPTQModel."""

from pathlib import Path

from gptqmodel import GPTQModel, QuantizeConfig

from speed.contenders.pytorch import best_cost, type_name, work_type
from speed.timing import Cost


def measure(
    folder: Path, tokens: list[list[int]], group: int, batch: int, device: str, out: Path
) -> tuple[Cost, str]:
    def job() -> None:
        config = QuantizeConfig(
            bits=4, group_size=group, device=device, offload_to_disk=False, true_sequential=False
        )
        model = GPTQModel.load(str(folder), config, dtype=work_type(device))
        rows = [{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in tokens]
        model.quantize(rows, batch_size=batch)
        model.save(str(out))

    settings = (
        f"{type_name(device)}, batch {batch}, no offloading, experts see only their own tokens; "
        "group-aware column order, no clip search, one collection a layer"
    )
    return best_cost(device, job, warm_up=device == "cuda"), settings  # it compiles GPU kernels
