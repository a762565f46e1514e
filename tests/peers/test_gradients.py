"""The hand-written backward pass and optimizer against PyTorch's autograd and AdamW."""

import math

import pytest
import torch
from network import SITES, Network, fake_quantize, transformed
from torch.nn import functional

from support import MODELS
from support.tensors import inspect, largest_gap, read_file, relative_gap

FACTORS = {128: (8, 16), 384: (16, 24), 160: (10, 16), 352: (16, 22)}


class Student(Network):
    """One layer with transforms and clips, cut from the trainer's array of parameters."""

    def take_parameters(self, values, layer, scheme):
        self.scheme, self.parts, self.places, at = scheme, {}, {}, 0
        for site in SITES:
            rows, cols = self.stacked(layer, site, "weight").shape
            a, c = (self.heads, cols // self.heads) if site == "out" else FACTORS[cols]
            shapes = {} if site == "out" else {"scale": (cols,)}
            shapes |= {"left": (a, a), "right": (c, c), "clips": (2,), "row_clips": (rows, 2)}
            for name, shape in shapes.items():
                self.places[site, name] = slice(at, at := at + math.prod(shape))
                self.parts[site, name] = values[self.places[site, name]].view(shape)
        assert at == len(values)

    def linear(self, layer, site, x):
        scale, left, right = (self.parts.get((site, name)) for name in ("scale", "left", "right"))
        scheme = self.scheme
        x = transformed(x, scale, left, right)
        if scheme["activation_bits"]:
            x = fake_quantize(x, scheme["activation_bits"], self.parts[site, "clips"])
        inverses = None if scale is None else 1 / scale, left.inverse().T, right.inverse().T
        weight = fake_quantize(
            transformed(self.stacked(layer, site, "weight"), *inverses),
            scheme["bits"],
            self.parts[site, "row_clips"],
            True,
            *(scheme[key] for key in ("group_size", "symmetric", "full_range")),
        )
        return functional.linear(x, weight, self.stacked(layer, site, "bias"))


@pytest.mark.parametrize("model", ["tiny-llada", "tiny-dream"])
@pytest.mark.parametrize(
    ("bits", "activation_bits", "group_size", "symmetric"),
    [(4, 4, 0, True), (2, 4, 0, True), (3, 0, 32, False), (4, 0, 32, True)],
)
def test_every_gradient(model, bits, activation_bits, group_size, symmetric):
    scheme = {"bits": bits, "activation_bits": activation_bits, "group_size": group_size}
    scheme |= {"symmetric": symmetric, "full_range": not activation_bits}
    ids = read_file(MODELS / f"expected/{model}.safetensors")["input_ids"].ravel()
    lengths = [37, 11]
    step = inspect(MODELS / model, [ids[:37], ids[-11:]], "step", block=2, **scheme)
    step = {name: torch.from_numpy(value).double().squeeze(0) for name, value in step.items()}

    values = step["values"].clone().requires_grad_()
    student = Student(MODELS / model, torch.float64)
    student.take_parameters(values, 2, scheme)
    errors = (student.layer(2, step["state"], lengths) - step["target"]).square().sum(-1)
    loss = errors @ step["token_weights"]
    (loss / loss.detach()).backward()
    assert step["loss"].item() == pytest.approx(loss.item(), rel=1e-4)
    # The bound leaves room for a code or two that fp32 and fp64 round apart.
    for (site, name), place in student.places.items():
        if activation_bits or name != "clips":
            assert relative_gap(step["grads"][place], values.grad[place]) < 5e-3, (site, name)

    # The inspection anneals from a rate of 0 up to 0.001.
    values.grad = step["grads"]
    optimizer = torch.optim.AdamW([values], weight_decay=0.01)
    for done in range(3):
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - math.cos(math.pi * done / 3)) / 2
        optimizer.step()
    assert largest_gap(step["updated"], values.detach()) < 1e-6
