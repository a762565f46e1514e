"""The library's own rates in large matrix products: oneDNN's, with packed weights, or cuBLAS's."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from speed.contenders.integer import byte_product, pack
from speed.contenders.pytorch import best_cost, work_type

Products = dict[str, Callable[[], object]]


def on_processor(x: Tensor, weight: Tensor) -> Products:
    def real(dtype: torch.dtype) -> Callable[[], object]:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), len(x))
        linear = torch.ops.mkldnn._linear_pointwise
        return partial(linear, x.to(dtype), packed, None, "none", [], "")

    scales = torch.ones(len(weight))
    pack(weight.to(torch.int8), scales)
    products: Products = {"fp32": real(torch.float32)}
    if work_type("cpu") == torch.bfloat16:
        products["bf16"] = real(torch.bfloat16)
    return products | {"int8": partial(byte_product, x.abs().to(torch.uint8), scales)}


def on_gpu(x: Tensor, weight: Tensor) -> Products:
    def product(function: Callable[..., Tensor], dtype: torch.dtype) -> Callable[[], object]:
        return partial(function, x.to(dtype), weight.to(dtype).T)

    products = {
        "bf16": product(torch.mm, torch.bfloat16),
        "int8": product(torch._int_mm, torch.int8),
    }
    if torch.cuda.get_device_capability() >= (8, 9):
        one = torch.ones((), device="cuda")
        scaled = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
        products["fp8"] = product(scaled, torch.float8_e4m3fn)
    return products


def measure(device: str) -> dict[str, float]:
    """Operations a second, by the inputs' type. A type without instructions is left out."""
    on_cpu = device == "cpu"
    rows, depth, cols = (512 * torch.get_num_threads(), 1024, 3072) if on_cpu else (8192,) * 3
    x, weight = (2 * torch.randn(n, depth, device=device) for n in (rows, cols))
    return {
        name: 2 * rows * depth * cols / min(best_cost(device, work) for _ in range(4)).seconds
        for name, work in (on_processor if on_cpu else on_gpu)(x, weight).items()
    }
