"""A W4A4 linear whose codes are multiplied as bytes, by oneDNN on the CPU. That is exact."""

import torch
from torch import Tensor

from speed.contenders.block import TOP, Linear, quantize

PACKED: dict[int, Tensor] = {}  # weights, by the address of their scales


@torch.library.custom_op("speed::byte_product", mutates_args=())
def byte_product(codes: Tensor, scales: Tensor) -> Tensor:
    """An operation of its own, since the compiler takes packed weights only as constants."""
    weight = PACKED[scales.data_ptr()], scales, torch.zeros(1, dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        codes, 1.0, TOP + 1, *weight, None, 1.0, 0, torch.float32, "none", [], ""
    )


byte_product.register_fake(lambda codes, scales: scales.new_empty(*codes.shape[:-1], len(scales)))


def pack(codes: Tensor, scales: Tensor) -> None:
    PACKED[scales.data_ptr()] = torch.ops.onednn.qlinear_prepack(codes, None)


class IntegerLinear:
    def __init__(self, linear: Linear, scales: Tensor):
        assert linear.transform is not None
        assert linear.clips is not None
        self.transform, self.clips, self.scales = linear.transform, linear.clips, scales.flatten()
        pack((linear.weight / scales).round().to(torch.int8), self.scales)

    def __call__(self, x: Tensor) -> Tensor:
        codes, scale = quantize(self.transform(x, x.dtype), self.clips)
        return (byte_product((codes + TOP + 1).to(torch.uint8), self.scales) * scale).to(x.dtype)
