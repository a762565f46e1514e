"""Sources that are already quantized give the weights that their own libraries decode."""

import json
import shutil
import uuid

import numpy as np
import pytest
import torch
from checkpoints import random_model, unlike_llama
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from compressed_tensors.utils import is_match
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config

from support import problem
from support.client import tar_of
from support.tensors import read_config, read_folder

UP = "model.layers.1.mlp.up_proj"
KEEP_ALL = {"method": "rtn", "evaluation": False}
KEEP_ALL |= {"overrides": [{"match": "model.layers.0.*", "scheme": "w8a16"}]}
KEEP_ALL["overrides"] += [{"match": "*", "scheme": "none"}]


def edit(folder, change, **config):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(read_config(folder) | config))
    return folder


def in_fp8_blocks(folder, block, model_type="llama", **config):
    """As DeepSeek and Qwen publish theirs. Gives the decoded weights."""
    random_model(folder, model_type, torch.bfloat16, **config)
    decoded = {}

    def encode(tensors):
        for name, weight in [item for item in tensors.items() if "proj.weight" in item[0]]:
            rows, cols = weight.shape
            scales = torch.rand(-(-rows // block), -(-cols // block)) / 100 + 0.005
            spread = torch.kron(scales, torch.ones(block, block))[:rows, :cols]
            tensors[name] = (weight / spread).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = scales
            decoded[name] = (tensors[name].float() * spread).bfloat16()

    quantization = {"quant_method": "fp8", "activation_scheme": "dynamic"}
    edit(folder, encode, quantization_config=quantization | {"weight_block_size": [block] * 2})
    return decoded


def compressed(folder, weights):
    """By the compressed-tensors library. Gives the weights that it decodes."""
    model = random_model(folder, "llama", torch.bfloat16)
    group = {"targets": ["Linear"], "weights": weights}
    config = QuantizationConfig(config_groups={"all": group}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for module in model.modules():
        if not hasattr(module, "weight_scale"):
            continue
        args, scale = module.quantization_scheme.weights, module.weight_scale
        overall = None
        if hasattr(module, "weight_global_scale"):
            overall = generate_gparam(module.weight.min(), module.weight.max())
            module.weight_global_scale.data.copy_(overall)
        high = module.weight.max() * (0.5 + torch.rand(scale.shape) / 2)
        found = calculate_qparams(-high * torch.rand(scale.shape), high, args, overall)
        scale.data.copy_(found[0])
        if not args.symmetric:
            module.weight_zero_point.data.copy_(found[1])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file(model.state_dict(), folder / "model.safetensors", {"format": "pt"})
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {k: v for k, v in model.state_dict().items() if k.endswith("proj.weight")}


def check_decoded(daemon, folder, wanted, **request):
    """The layers after the first are left unquantized, and so show what was read."""
    name = uuid.uuid4().hex
    daemon.upload_checkpoint(name, folder)
    job = daemon.run(checkpoint=name, **KEEP_ALL, **request)
    assert any("already quantized" in warning for warning in job["warnings"])
    found = read_folder(daemon.download(job["name"], folder.with_name("artifact")))
    later = [key for key in wanted if "proj.weight" in key and ".layers.0." not in key]
    assert len(later) >= 14
    for key in later:
        np.testing.assert_array_equal(found[key], wanted[key].float().numpy(), key)
    assert not [key for key in found if "scale" in key and ".layers.0." not in key]


def test_fp8_blocks_are_decoded_as_transformers_does(daemon, tmp_path):
    in_fp8_blocks(tmp_path / "model", 32)
    model = AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", quantization_config=FineGrainedFP8Config(dequantize=True)
    )
    check_decoded(daemon, tmp_path / "model", model.state_dict())


def test_the_last_blocks_of_experts_may_be_smaller(daemon, tmp_path):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
    wanted = in_fp8_blocks(tmp_path / "model", 64, "qwen3_moe", **experts)
    check_decoded(daemon, tmp_path / "model", wanted)


GROUPS = {"strategy": "group", "group_size": 32}
E4M3, E2M1 = ({"num_bits": bits, "type": "float"} for bits in (8, 4))
GRIDS = {
    "int4": GROUPS | {"num_bits": 4},
    "int4 with zeros": GROUPS | {"num_bits": 4, "symmetric": False},
    "int3 with zeros": GROUPS | {"num_bits": 3, "symmetric": False},
    "int8 by row": {"num_bits": 8, "strategy": "channel"},
    "fp8": E4M3 | {"strategy": "tensor"},
    "fp8 in blocks": E4M3 | {"strategy": "block", "block_structure": [32, 32]},
    "nvfp4": E2M1 | {"strategy": "tensor_group", "group_size": 16},
    "mxfp4": E2M1 | GROUPS | {"scale_dtype": torch.uint8, "zp_dtype": torch.uint8},
}


@pytest.mark.parametrize("grid", GRIDS)
def test_compressed_tensors_are_decoded_as_the_library_does(daemon, tmp_path, grid):
    check_decoded(daemon, tmp_path / "model", compressed(tmp_path / "model", GRIDS[grid]))


def test_columns_may_be_in_any_group(daemon, tmp_path):
    def swap_groups(tensors):
        tensors[f"{UP}.weight_g_idx"] = (1 - torch.arange(64) // 32).int()
        tensors[f"{UP}.weight_scale"] = tensors[f"{UP}.weight_scale"].flip(1)

    wanted = compressed(tmp_path / "model", GRIDS["int4"])
    check_decoded(daemon, edit(tmp_path / "model", swap_groups), wanted)


def test_an_adapter_is_merged_into_the_decoded_weights(daemon, tmp_path):
    decoded = in_fp8_blocks(tmp_path / "model", 32)
    plain = random_model(tmp_path / "plain", "llama", torch.bfloat16)
    plain.load_state_dict(decoded, strict=False)
    model = get_peft_model(plain, LoraConfig(r=1, lora_alpha=1, init_lora_weights=False))
    model.save_pretrained(tmp_path / "adapter")
    shutil.copytree(tmp_path / "adapter", tmp_path / "model", dirs_exist_ok=True)
    check_decoded(daemon, tmp_path / "model", model.merge_and_unload().state_dict())


def put(name, make):
    return lambda tensors: tensors.update({f"{UP}.{name}": make(tensors.get(f"{UP}.{name}"))})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tensors: tensors.pop(f"{UP}.weight_scale_inv"), "its scales"),
        (put("weight_scale_inv", lambda _: torch.ones(5, 2)), "its scales"),
        (put("weight_scale_inv", lambda scales: scales / 0), "non-finite"),
        (put("weight", lambda codes: (codes.float() * torch.nan).to(codes.dtype)), "non-finite"),
        (put("weight", lambda codes: codes.bfloat16()), "its codes"),
        (put("weight", lambda codes: codes[1:]), "its codes"),
        (put("weight_zero_point", lambda _: torch.zeros(7)), "its zero points"),
        (put("weight_g_idx", lambda _: torch.arange(64).int()), "its group numbers"),
    ],
)
def test_parts_that_do_not_fit_are_refused(daemon, tmp_path, change, words):
    in_fp8_blocks(tmp_path, 32)
    detail = problem(daemon.put("/v1/checkpoints/unfit", data=tar_of(edit(tmp_path, change))), 422)
    assert words in detail
    assert UP in detail


def test_a_rotated_model_is_refused(daemon, tmp_path):
    compressed(tmp_path, GRIDS["int4"])
    rotated = read_config(tmp_path)["quantization_config"] | {"transform_config": {"a": {}}}
    edit(tmp_path, len, quantization_config=rotated)
    refusal = problem(daemon.put("/v1/checkpoints/rotated", data=tar_of(tmp_path)), 422)
    assert "transform_config" in refusal


@pytest.mark.parametrize("case", ["deepseek-v3", "qwen3.5"])
def test_draft_layers_are_decoded_indexed_and_ignored(daemon, tmp_path, case):
    decoded = in_fp8_blocks(tmp_path / "in", 32, *unlike_llama(case)[:1], **unlike_llama(case)[1])
    last, draft = "model.layers.2.", "mtp.layers.0." if case == "qwen3.5" else "model.layers.3."

    def add_draft(tensors):
        for name in [name for name in tensors if name.startswith(last)]:
            tensors[name.replace(last, draft)] = tensors[name].clone()

    edit(tmp_path / "in", add_draft, num_nextn_predict_layers=1)
    daemon.upload_checkpoint(case, tmp_path / "in")
    job = daemon.run(checkpoint=case, method="rtn", evaluation=False)
    folder = daemon.download(job["name"], tmp_path / "out")
    files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    ignored = read_config(folder)["quantization_config"]["ignore"]
    wanted = {name.replace(last, draft): decoded[name] for name in decoded if last in name}
    assert len(wanted) > 3
    assert not [name for name in files if "scale_inv" in name]
    for name, weight in wanted.items():
        assert torch.equal(load_file(folder / files[name])[name], weight)
        assert is_match(name.removesuffix(".weight"), torch.nn.Linear(1, 1), ignored)
