"""compressed-tensors artifacts, pulled from the daemon and run by transformers."""

import re

import numpy as np
import pytest
import torch
from checkpoints import UNLIKE_LLAMA, random_model
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.utils import is_match
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from transformers.conversion_mapping import register_checkpoint_conversion_mapping
from transformers.core_model_loading import Concatenate, MergeModulelist, WeightConverter

from support import MODELS, real_model
from support.folders import plain_llama
from support.gptq import rows_of_ids
from support.hub import hub_at
from support.tensors import edited_copy, inspect, logits, packed_linears, read_config, relative_gap

SCHEMES = ["w2a16", "w3a16", "w4a16", "w8a16", "w8a8", "fp8", "nvfp4", "mxfp4"]
ROUND_INPUTS = ["w8a8", "fp8"]
IDS = np.random.default_rng(2).integers(0, 1000, (8, 48))
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SMALL = {
    "llama": ("llama", {"attention_bias": True, "tie_word_embeddings": True}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"mlp_only_layers": [0]}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
}


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon, tmp_path_factory):
    for name, (model_type, config) in (SMALL | UNLIKE_LLAMA).items():
        folder = tmp_path_factory.mktemp(name)
        random_model(folder, model_type, torch.bfloat16, **config)
        daemon.upload_checkpoint(name, folder)
    daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
    daemon.upload_corpus("ids", rows_of_ids(IDS))


def quantize(daemon, folder, **request):
    job = daemon.run(corpus="ids", calibration={"length": 48}, evaluation=False, **request)
    assert job["format"] == "compressed-tensors"
    return job["name"], daemon.download(job["name"], folder / "artifact")


def check_in_transformers(daemon, name, folder, sequences, tolerance):
    fp4 = "fp4" in read_config(folder)["quantization_config"]["format"]
    with hub_at(daemon, folder.with_name("cache")):
        model, keys = AutoModelForCausalLM.from_pretrained(
            f"quantd/{name}",
            dtype=torch.bfloat16 if fp4 else torch.float32,
            output_loading_info=True,
        )
    assert not any(keys.values()), keys
    with torch.no_grad():
        if fp4:  # its first pass decompresses, and only to bf16, which holds these grids exactly
            model(torch.tensor([[0]]))
        wanted = torch.nn.Module.float(model)(torch.tensor(sequences)).logits
    found = logits(folder, sequences).reshape(wanted.shape)
    # One activation on a tie changes all that follows it, so the typical sequence must agree.
    assert np.median([relative_gap(*pair) for pair in zip(found, wanted, strict=True)]) < tolerance


def check_decompression(folder):
    """The library's own decompression of every module, under the one group that targets it."""
    config = QuantizationConfig.model_validate(read_config(folder)["quantization_config"])
    stored = {k: v for shard in folder.glob("*.safetensors") for k, v in load_file(shard).items()}
    own, layer = inspect(folder, [], "weights"), torch.nn.Linear(1, 1)

    def groups_of(module):
        return [
            g
            for g in config.config_groups.values()
            if is_match(module, layer, g.targets, config.ignore)
        ]

    modules = [module for entry in packed_linears(folder) for module in entry["modules"]]
    for module in modules:
        (group,) = groups_of(module)
        state = {
            k.removeprefix(f"{module}."): v for k, v in stored.items() if k.startswith(f"{module}.")
        }
        if state["weight_scale"].dtype == torch.bfloat16:
            state["weight_scale"] = state["weight_scale"].float()
        weight = BaseCompressor.get_value_from_registry(group.format).decompress(state, group)[
            "weight"
        ]
        assert np.array_equal(weight.float(), own[f"{module}.weight"])
    for name, tensor in stored.items():
        module = name.removesuffix(".weight")
        if module != name and tensor.dim() == 2 and module not in modules and "embed" not in name:
            assert not groups_of(module)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("checkpoint", SMALL)
def test_small_models(daemon, tmp_path, checkpoint, scheme):
    name, folder = quantize(daemon, tmp_path, checkpoint=checkpoint, method="gptq", scheme=scheme)
    check_decompression(folder)
    moe = checkpoint != "llama"
    runs = not (moe and scheme in ("w8a8", "nvfp4"))
    assert ("transformers" in daemon.artifact(name)["runtimes"]) == runs
    if runs:
        # It rounds fused experts' weights to bf16, and leaves their activations unrounded.
        tolerance = (0.08 if scheme == "fp8" else 0.01) if moe else 1e-4
        check_in_transformers(daemon, name, folder, IDS[:, :3], tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"checkpoint": "llama", "method": "quarot"},
        {"checkpoint": "llama", "method": "rtn", "group_size": 0, "symmetric": False},
        {"checkpoint": "granite", "method": "quarot"},
        {"checkpoint": "granite4", "method": "gptq"},
        {"checkpoint": "gemma3", "method": "gptq"},
        {"checkpoint": "qwen3.5"},
        {"checkpoint": "gemma4-small"},
        {"checkpoint": "gemma4-unified"},
        {"checkpoint": "phi3", "method": "quarot"},
        {"checkpoint": "qwen3-moe", "method": "gptq", "targets": "experts"},
        {"checkpoint": "mixtral", "method": "quarot", "targets": "experts"},
    ],
)
def test_other_recipes(daemon, tmp_path, options):
    name, folder = quantize(daemon, tmp_path, **options)
    check_decompression(folder)
    check_in_transformers(daemon, name, folder, IDS, 0.01 if "targets" in options else 1e-4)


@pytest.mark.parametrize("scheme", ["w4a16", "fp8"])
@pytest.mark.parametrize("checkpoint", ["qwen3.5-moe", "deepseek-v3", "glm4-moe-lite", "glm4-moe"])
def test_newer_mixtures_of_experts(daemon, tmp_path, checkpoint, scheme):
    """At FP8 the gap is that of the experts' activations, which transformers does not round."""
    name, folder = quantize(daemon, tmp_path, checkpoint=checkpoint, scheme=scheme)
    check_decompression(folder)
    check_in_transformers(daemon, name, folder, IDS[:, :3], 0.25 if scheme == "fp8" else 0.01)


def test_gemma_4s_experts_load_once_transformers_is_told_their_names(daemon, tmp_path):
    name, folder = quantize(daemon, tmp_path, checkpoint="gemma4-moe")
    assert daemon.artifact(name)["runtimes"] == ["quantd", "vllm"]
    gate_up = [f".experts.*.{part}_proj.weight" for part in ("gate", "up")]
    mapping = [
        WeightConverter(gate_up, ".experts.gate_up_proj", [MergeModulelist(0), Concatenate(1)]),
        WeightConverter(".experts.*.down_proj.weight", ".experts.down_proj", [MergeModulelist(0)]),
    ]
    register_checkpoint_conversion_mapping("gemma4_text", mapping)
    check_in_transformers(daemon, name, folder, IDS[:, :3], 0.01)


def test_experts_of_two_widths_are_not_for_transformers(daemon, tmp_path):
    """It would load them without an error, and unpack them all at one width."""
    overrides = [{"match": "*.1.mlp.experts.*", "scheme": "w8a16"}]
    name, folder = quantize(daemon, tmp_path, checkpoint="qwen3-moe", overrides=overrides)
    check_decompression(folder)
    assert daemon.artifact(name)["runtimes"] == ["quantd", "vllm", "sglang"]


def test_granites_experts_have_the_names_that_vllm_looks_for(daemon, tmp_path):
    """transformers reads them only from 3-D tensors, which it cannot unpack."""
    name, folder = quantize(daemon, tmp_path, checkpoint="granite-moe", method="gptq")
    check_decompression(folder)
    assert daemon.artifact(name)["runtimes"] == ["quantd", "vllm"]
    modules = {module for entry in packed_linears(folder) for module in entry["modules"]}
    parts = ("gate", "up", "down")
    assert {f"model.layers.2.block_sparse_moe.experts.3.{p}_proj" for p in parts} <= modules


@pytest.mark.parametrize("targets", ["all", "experts"])
def test_mixed_widths(daemon, tmp_path, targets):
    _, folder = quantize(daemon, tmp_path, checkpoint="megrez", method="clha-mp", targets=targets)
    assert {entry["bits"] for entry in packed_linears(folder)} == {4, 5}
    check_decompression(folder)


@pytest.mark.parametrize("scheme", [s for s in SCHEMES if s not in ROUND_INPUTS])
def test_a_real_model(daemon, tmp_path, scheme):
    if daemon.get("/v1/checkpoints/real").status_code == 404:
        daemon.upload_checkpoint("real", real_model())
    name, folder = quantize(daemon, tmp_path, checkpoint="real", method="rtn", scheme=scheme)
    check_in_transformers(daemon, name, folder, IDS[:3, :8], 1e-3)
    daemon.delete(f"/v1/artifacts/{name}")


@pytest.mark.parametrize("scheme", ROUND_INPUTS)
def test_rounded_inputs_in_a_real_models_first_layers(daemon, tmp_path, scheme):
    """Over all 30 layers some activation always meets a tie, and then the roundings part ways."""

    def keep_two_layers(tensors):
        for name in [name for name in tensors if re.search(r"layers\.(?![01]\.)", name)]:
            del tensors[name]

    source = edited_copy(real_model(), tmp_path / "source", keep_two_layers, num_hidden_layers=2)
    daemon.upload_checkpoint("two", source)
    name, folder = quantize(daemon, tmp_path, checkpoint="two", method="rtn", scheme=scheme)
    check_in_transformers(daemon, name, folder, IDS[:, :2], 1e-4)
    finest = {"method": "rtn", "scheme": "w8a16", "group_size": 0, "evaluation": False}
    unrounded = daemon.run(checkpoint="two", **finest)["name"]
    other = logits(daemon.download(unrounded, tmp_path / "unrounded"), IDS[:, :2])
    assert relative_gap(logits(folder, IDS[:, :2]), other) > 1e-3  # so the bound can tell


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("dtype", ["F16", "F32"])
def test_the_cards_lines_run_4_bit_floats_from_any_type(daemon, tmp_path, dtype, scheme):
    named = {"F16": "float16", "F32": "float32"}[dtype]
    extra = {"v_head.summary.weight": np.ones((1, 64))}
    daemon.upload_checkpoint(dtype, plain_llama(tmp_path / "in", dtype, extra, torch_dtype=named))
    _, folder = quantize(daemon, tmp_path, checkpoint=dtype, method="rtn", scheme=scheme)
    lines = re.search("```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    exec(lines.replace("FOLDER", str(folder)), names := {})
    with torch.no_grad():
        wanted = names["model"](torch.tensor(IDS)).logits.float()
    ours, source = (logits(f, IDS).reshape(wanted.shape) for f in (folder, tmp_path / "in"))
    assert relative_gap(ours, wanted) < 0.02 < relative_gap(source, wanted)  # bf16 has 8 bits
