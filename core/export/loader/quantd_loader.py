"""Loads an artifact of the format `quantd` into the model's own transformers class.

    import quantd_loader
    model = quantd_loader.load("path/to/artifact", device="cuda")

The result is for inference. It rounds as the artifact says and multiplies in floating point, so it
has the quantized model's answers but not its speed.
"""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

FORMAT_VERSION = 1

Tensors = dict[str, Tensor]


def load(
    path_or_repo: str | Path,
    *,
    dtype: torch.dtype | None = None,
    device: str | torch.device = "cpu",
    trust_remote_code: bool = False,
    packed: bool = True,
) -> transformers.PreTrainedModel:
    """Returns the model, in evaluation mode.

    `dtype` defaults to the source checkpoint's. `trust_remote_code` allows the Python files that
    the source came with to run. With `packed=False` the weights are unpacked once instead of at
    each use, which is faster and takes as much memory as the source.
    """
    folder = _find_folder(path_or_repo)
    _check_format(folder)
    model = _build_empty(folder, dtype, trust_remote_code)
    _split_fused_experts(model)
    rename = _renamer(model)
    tensors, stacks = _read_shards(folder, torch.device(device), rename)
    slots = model.state_dict(keep_vars=True)

    for stack in stacks:
        names = [rename(name) for name in stack["modules"]]
        prepare = InputQuantizer(tensors, names[0], stack["activation_bits"])
        offsets, row = tensors.pop(f"{names[0]}.output_offset", None), 0
        for name in names:
            slot = slots.pop(f"{name}.weight", None)
            if slot is None:
                raise ValueError(f"The artifact has {name}, which {type(model).__name__} lacks.")
            weight = PackedWeight(tensors, name, slot.shape, stack)
            linear = QuantizedLinear(prepare, weight, model.get_submodule(name))
            if offsets is not None:
                linear.offset = offsets[row : (row := row + linear.out_features)]
            if not packed:
                linear.dense = weight(slot.dtype)
                linear.packed = None
            model.set_submodule(name, linear)

    _fill(model, slots, tensors)
    _read_generation_config(model, folder)
    module: nn.Module = model
    module.to(device).requires_grad_(False).eval()
    return model


def unpack(words: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` codes of each row's bit stream, as bytes. Low bits come first."""
    # The pattern repeats after the fewest whole bytes that hold whole codes.
    period = bits // math.gcd(bits, 8)
    stream = words.contiguous().view(torch.uint8)
    stream = functional.pad(stream, (0, -stream.shape[1] % period)).view(len(words), -1, period)
    columns = []
    for start in range(0, 8 * period, bits):
        byte, shift = divmod(start, 8)
        column = stream[..., byte] >> shift
        if shift + bits > 8:
            column |= stream[..., byte + 1] << (8 - shift)
        columns.append(column & (2**bits - 1))
    return torch.stack(columns, -1).flatten(1)[:, :count]


class PackedWeight(nn.Module):
    """One module's codes and grid. Calling it gives scale x (code - zero)."""

    words: Tensor
    scales: Tensor
    zeros: Tensor | None

    def __init__(self, tensors: Tensors, name: str, shape: torch.Size, stack: dict[str, Any]):
        super().__init__()
        rows, self.columns = shape
        self.bits: int = stack["bits"]
        groups = self.columns // (stack["group_size"] or self.columns)
        _check_shape(f"{name}.weight", _take(tensors, f"{name}.weight_shape", [2]).tolist(), shape)
        row_words, column_words = (math.ceil(n * self.bits / 32) for n in (self.columns, rows))
        self.register_buffer("words", _take(tensors, f"{name}.weight_packed", [rows, row_words]))
        self.register_buffer("scales", _take(tensors, f"{name}.weight_scale", [rows, groups]))
        self.register_buffer("zeros", None)
        if not stack["symmetric"]:
            zeros = _take(tensors, f"{name}.weight_zero_point", [column_words, groups])
            # A copy, because the transpose of a single column counts as contiguous but has no
            # byte view.
            zeros = zeros.T.clone(memory_format=torch.contiguous_format)
            self.zeros = unpack(zeros, self.bits, rows).T.contiguous()

    def forward(self, dtype: torch.dtype) -> Tensor:
        codes = unpack(self.words, self.bits, self.columns).reshape(*self.scales.shape, -1)
        weight = codes.to(torch.promote_types(dtype, self.scales.dtype))
        weight -= 2 ** (self.bits - 1) if self.zeros is None else self.zeros[..., None]
        return weight.mul_(self.scales[..., None]).flatten(1).to(dtype)


INPUT_TENSORS = (
    "input_offset",
    "transform_scale",
    "transform_left",
    "transform_right",
    "input_clips",
)


class InputQuantizer(nn.Module):
    """Shifts, transforms, clips and rounds each token, in fp32. A stack's modules share one."""

    input_offset: Tensor | None
    transform_scale: Tensor | None
    transform_left: Tensor | None
    transform_right: Tensor | None
    input_clips: Tensor | None

    def __init__(self, tensors: Tensors, name: str, bits: int):
        super().__init__()
        self.bits = bits
        for part in INPUT_TENSORS:
            self.register_buffer(part, tensors.pop(f"{name}.{part}", None))
        if (self.transform_left is None) != (self.transform_right is None):
            raise ValueError(f"The artifact lacks one of {name}'s two transform factors.")

    def forward(self, tokens: Tensor) -> Tensor:
        x, left, right = tokens.float(), self.transform_left, self.transform_right
        if self.input_offset is not None:
            x = x + self.input_offset
        if self.transform_scale is not None:
            x = x * self.transform_scale
        if left is not None and right is not None:
            with torch.autocast(x.device.type, enabled=False):
                x = x.reshape(*x.shape[:-1], len(left), len(right))
                x = (left.float().T @ (x @ right.float())).flatten(-2)
        if self.bits:
            low, high = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
            if self.input_clips is not None:
                shrink = self.input_clips.sigmoid()
                low, high = low * shrink[0], high * shrink[1]
            top = 2 ** (self.bits - 1) - 1
            step = (torch.maximum(-low, high) / top).clamp(min=torch.finfo(x.dtype).tiny)
            x = (x / step).round().clamp(-top - 1, top) * step
        return x.to(tokens.dtype)


class QuantizedLinear(nn.Module):
    """Stands in for an nn.Linear, and takes over its bias. It has either `packed` or `dense`."""

    dense: Tensor | None
    offset: Tensor | None
    bias: nn.Parameter | None

    def __init__(self, prepare: InputQuantizer, packed: PackedWeight, original: nn.Module):
        super().__init__()
        self.in_features, self.out_features = packed.columns, len(packed.words)
        self.prepare = prepare
        self.packed: PackedWeight | None = packed
        self.register_buffer("dense", None)
        self.register_buffer("offset", None)
        self.register_parameter("bias", getattr(original, "bias", None))

    def forward(self, x: Tensor) -> Tensor:
        weight: Any = self.dense if self.packed is None else self.packed(x.dtype)
        y = functional.linear(self.prepare(x), weight, self.bias)
        return y if self.offset is None else (y + self.offset).to(y.dtype)


class Experts(nn.ModuleList):
    """Stands in for transformers' fused experts, with the checkpoint's one module per weight."""

    def __init__(self, fused: Any):
        count, hidden, width = fused.down_proj.shape
        shapes = {"gate_proj": (hidden, width), "up_proj": (hidden, width)}
        shapes["down_proj"] = (width, hidden)
        options = {"bias": False, "device": "meta", "dtype": fused.down_proj.dtype}
        super().__init__(
            nn.ModuleDict({name: nn.Linear(*shape, **options) for name, shape in shapes.items()})
            for _ in range(count)
        )
        self.activate: Callable[[Tensor], Tensor] = fused.act_fn.forward

    def forward(self, tokens: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        """`chosen` and `shares` are [tokens, experts per token]."""
        total = torch.zeros_like(tokens)
        for index in sorted(set(chosen.flatten().tolist())):
            rows, places = torch.where(chosen == index)
            expert: Any = self[index]
            x = tokens[rows]
            y = expert.down_proj(self.activate(expert.gate_proj(x)) * expert.up_proj(x))
            total.index_add_(0, rows, (y * shares[rows, places, None]).to(total.dtype))
        return total


def _find_folder(path_or_repo: str | Path) -> Path:
    if Path(path_or_repo).is_dir():
        return Path(path_or_repo)
    if isinstance(path_or_repo, Path) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", path_or_repo):
        raise FileNotFoundError(f"{path_or_repo} is neither a folder nor a name like quantd/NAME.")
    return Path(huggingface_hub.snapshot_download(path_or_repo))


def _check_format(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    quantization = config.get("quantization_config") or {}
    if quantization.get("quant_method") != "quantd":
        raise ValueError(f"{folder} is not in the format quantd. Load it with from_pretrained.")
    if quantization["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"The artifact's format_version is {quantization['format_version']}, and this loader "
            f"knows {FORMAT_VERSION}. Use the quantd_loader.py that came with the artifact."
        )


def _build_empty(
    folder: Path, dtype: torch.dtype | None, trust_remote_code: bool
) -> transformers.PreTrainedModel:
    """Parameters get no storage. Buffers do, since some, such as RoPE's, are in no checkpoint."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    config = config.get_text_config()  # of a vision-language model, only that part is loaded
    # lm-eval, for one, refuses a model whose config names a quant_method that it does not know.
    for key in ("quantization_config", "transformers_weights"):
        vars(config).pop(key, None)
    remote = getattr(config, "auto_map", {}) if trust_remote_code else {}
    # Diffusion models offer the class that has the head under one of the last two names.
    names = ("AutoModelForCausalLM", "AutoModelForMaskedLM", "AutoModel")
    auto_class = getattr(transformers, next((name for name in names if name in remote), names[0]))

    def without_storage(_module: nn.Module, _name: str, value: nn.Parameter) -> nn.Parameter:
        return value if value.is_meta else nn.Parameter(value.to("meta"), value.requires_grad)

    hook: Any = without_storage  # torch's annotation forgets that a hook may return a value
    with nn.modules.module.register_module_parameter_registration_hook(hook):
        model: transformers.PreTrainedModel = auto_class.from_config(
            config, dtype=dtype or config.dtype, trust_remote_code=trust_remote_code
        )
    return model


def _split_fused_experts(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(getattr(module, "gate_up_proj", None), nn.Parameter):
            model.set_submodule(name, Experts(module))


def _renamer(model: nn.Module) -> Callable[[str], str]:
    """From the checkpoint's names to the class's, which differ for experts in transformers 5."""
    own = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    newer = {"block_sparse_moe": "mlp", "w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
    newer["layer"] = ""  # Granite's router.layer
    newer["language_model"] = ""
    parts = {old: new for old, new in newer.items() if old not in own}
    return lambda name: ".".join(filter(None, (parts.get(part, part) for part in name.split("."))))


def _read_shards(
    folder: Path, device: torch.device, rename: Callable[[str], str]
) -> tuple[Tensors, list[dict[str, Any]]]:
    """Every tensor, and each stack's entry in the shards' metadata."""
    index = json.loads((folder / "model.safetensors.index.json").read_bytes())
    tensors: Tensors = {}
    stacks: list[dict[str, Any]] = []
    # Any other file has a vision-language model's towers.
    for file in sorted({file for file in index["weight_map"].values() if file.startswith("model")}):
        with safetensors.safe_open(folder / file, "pt") as shard:
            for name in shard.offset_keys():
                if "rotary_emb.inv_freq" not in name:  # old checkpoints saved it needlessly
                    tensors[rename(name)] = shard.get_tensor(name).to(device)
            metadata = shard.metadata() or {}
            stacks += [json.loads(text) for key, text in metadata.items() if key != "format"]
    return tensors, stacks


def _check_shape(name: str, found: Iterable[int], wanted: Iterable[int]) -> None:
    if list(found) != list(wanted):
        raise ValueError(f"{name} has the shape {list(found)}, but the model needs {list(wanted)}.")


def _take(tensors: Tensors, name: str, shape: Iterable[int]) -> Tensor:
    if name not in tensors:
        raise ValueError(f"The artifact lacks {name}. Download it again.")
    _check_shape(name, tensors[name].shape, shape)
    return tensors.pop(name)


def _fill(model: nn.Module, slots: Tensors, tensors: Tensors) -> None:
    """Gives each slot its tensor. A tied head is the embedding's slot under a second name."""
    filled: dict[int, Tensor] = {}
    for name in sorted(slots, key=lambda name: name not in tensors):
        slot = slots[name]
        if name in tensors or id(slot) not in filled:
            value = _take(tensors, name, slot.shape).to(slot.dtype)
            filled[id(slot)] = nn.Parameter(value) if isinstance(slot, nn.Parameter) else value
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, filled[id(slot)])
    if tensors:
        raise ValueError(
            f"{type(model).__name__} has no place for {len(tensors)} of the artifact's tensors, "
            f"such as {min(tensors)}. The class and config.json must be the source's."
        )


def _read_generation_config(model: transformers.PreTrainedModel, folder: Path) -> None:
    """Dream's code has a subclass of its own, which its sampler needs."""
    if not (folder / "generation_config.json").exists():
        return
    base = transformers.GenerationConfig
    members = vars(sys.modules[type(model).__module__]).values()
    own = (kind for kind in members if isinstance(kind, type) and base in kind.__bases__)
    kind: Any = next(own, base)
    model.generation_config = kind.from_pretrained(folder)
