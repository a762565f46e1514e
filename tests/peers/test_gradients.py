"""The hand-written backward pass and optimizer against PyTorch's autograd and AdamW."""

import math
from itertools import product

import pytest
import torch
from checkpoints import GEMMA, GRANITE, UNLIKE_LLAMA, random_model, unlike_llama
from network import SITES, Network, fake_quantize, llama_name, transformed
from torch.nn import functional

from support import MODELS
from support.blocks import block_model
from support.tensors import inspect, largest_gap, read_file, relative_gap

JOINED = {"granite": GRANITE, "gemma3_text": GEMMA}  # a scaled residual, and norms after sublayers
FACTORS = {128: (8, 16), 384: (16, 24), 160: (10, 16), 352: (16, 22), 64: (8, 8), 32: (4, 8)}


class Student(Network):
    """One block with transforms and clips, cut from the trainer's array of parameters."""

    def take_parameters(self, values, layers, scheme):
        self.scheme, self.parts, self.places, at = scheme, {}, {}, 0
        for layer, site in product(layers, SITES):
            module = self.modules(layer, site)[0]
            if f"{module}.weight" not in self.w or (module, "left") in self.parts:
                continue
            rows, cols = self.stacked(layer, site, "weight").shape
            a, c = (self.heads, cols // self.heads) if site == "out" else FACTORS[cols]
            shapes = {} if site == "out" else {"scale": (cols,)}
            shapes |= {"left": (a, a), "right": (c, c), "clips": (2,)}
            shapes["row_clips"] = (self.experts if "expert" in site else 1, rows, 2)
            for name, shape in shapes.items():
                self.places[module, name] = slice(at, at := at + math.prod(shape))
                self.parts[module, name] = values[self.places[module, name]].view(shape)
        assert at == len(values)

    def linear(self, layer, site, x, expert=0):
        module = self.modules(layer, site)[0]
        scale, left, right = (self.parts.get((module, name)) for name in ("scale", "left", "right"))
        scheme = self.scheme
        x = transformed(x, scale, left, right)
        if scheme["activation_bits"]:
            x = fake_quantize(x, scheme["activation_bits"], self.parts[module, "clips"])
        inverses = None if scale is None else 1 / scale, left.inverse().T, right.inverse().T
        weight = fake_quantize(
            transformed(self.stacked(layer, site, "weight", expert), *inverses),
            scheme["bits"],
            self.parts[module, "row_clips"][expert],
            True,
            *(scheme[key] for key in ("group_size", "symmetric", "full_range")),
        )
        # Among a million weights a few lie on a tie, so those take the side that quantd took.
        taken = self.rounded[module].view(-1, *weight.shape)[expert]
        assert ((taken - weight).abs() > 1e-4 * weight.abs().max()).double().mean() < 1e-3
        weight = weight + (taken - weight).detach()
        return functional.linear(x, weight, self.stacked(layer, site, "bias"))


def compare_step(folder, layers, scheme, ids):
    """Returns quantd's step, and each parameter's gap to autograd's gradient."""
    step = inspect(folder, [ids[:19], ids[19:]], "step", block=1, **scheme)
    step = {name: torch.from_numpy(value).double().squeeze(0) for name, value in step.items()}
    values = step["values"].clone().requires_grad_()
    student = Student(folder, torch.float64)
    student.rounded = {llama_name(name): value for name, value in step.items()}
    student.take_parameters(values, layers, scheme)
    state, width = step["state"], len(student.w["model.norm.weight"])
    for layer in layers:
        state = student.layer(layer, state, [19, len(ids) - 19])
    loss = (state - step["target"])[:, :width].square().sum(-1) @ step["token_weights"]
    (loss / loss.detach()).backward()
    gaps = {"loss": abs(step["loss"].item() / loss.item() - 1)}
    for (module, name), place in student.places.items():
        if scheme["activation_bits"] or name != "clips":
            gaps[module, name] = relative_gap(step["grads"][place], values.grad[place])
    return step, gaps


@pytest.mark.parametrize(
    "model", ["tiny-llada", "tiny-dream", "tiny-megrez", "qwen3_moe", "sdar", *JOINED]
)
@pytest.mark.parametrize(
    ("bits", "activation_bits", "group_size", "symmetric"),
    [(4, 4, 0, True), (2, 4, 0, True), (3, 0, 32, False), (4, 0, 32, True)],
)
def test_every_gradient(tmp_path, model, bits, activation_bits, group_size, symmetric):
    scheme = {"bits": bits, "activation_bits": activation_bits, "group_size": group_size}
    scheme |= {"symmetric": symmetric, "full_range": not activation_bits}
    folder, layers = MODELS / model, [1, 2, 3] if model == "tiny-megrez" else [1]
    if model == "qwen3_moe":
        config = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
        random_model(folder := tmp_path, model, use_sliding_window=True, sliding_window=9, **config)
    elif model == "sdar":
        folder = block_model(model, tmp_path)
    elif model in JOINED:
        random_model(folder := tmp_path, model, intermediate_size=128, **JOINED[model])
    ids = read_file(MODELS / "expected/tiny-llada.safetensors")["input_ids"].ravel()
    # One activation on a tie changes all that follows it. That is rare, and a wrong gradient would
    # show on every batch.
    for first in (0, 12, 24, 36):
        step, gaps = compare_step(folder, layers, scheme, ids[first : first + 26])
        if not (wrong := {key: gap for key, gap in gaps.items() if not gap < 3e-3}):
            break
    assert not wrong

    # The inspection anneals from a rate of 0 up to 0.001.
    values = step["values"].requires_grad_()
    values.grad = step["grads"]
    optimizer = torch.optim.AdamW([values], weight_decay=0.01)
    for done in range(3):
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - math.cos(math.pi * done / 3)) / 2
        optimizer.step()
    assert largest_gap(step["updated"], values.detach()) < 1e-6


WHOLE = UNLIKE_LLAMA | {"deepseek-direct": unlike_llama("deepseek-v3", q_lora_rank=None)}


@pytest.mark.parametrize("case", WHOLE)
def test_the_gradient_through_a_whole_model(tmp_path, case):
    model = random_model(tmp_path, WHOLE[case][0], **WHOLE[case][1])
    ends = []

    def start(_, arguments):
        ends.append(arguments[0].detach().requires_grad_())
        return (ends[0], *arguments[1:])

    model.model.layers[0].register_forward_pre_hook(start)
    model.model.norm.register_forward_pre_hook(lambda _, arguments: ends.append(arguments[0]))
    for name, module in model.named_modules():
        if name.endswith((".gate", ".router", "expert_gate")):  # routing counts as a constant
            module.register_forward_pre_hook(lambda _, arguments: arguments[0].detach())
    ids = torch.randint(1000, (2, 21))
    model(ids, use_cache=False)
    (ends[1].square().sum() / 2).backward()
    found = inspect(tmp_path, ids, "gradient")["gradient"]
    assert relative_gap(found, ends[0].grad.flatten(0, 1)) < 1e-4
