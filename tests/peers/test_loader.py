"""The PyTorch loader against quantd's own logits."""

import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from checkpoints import UNLIKE_LLAMA, random_model
from safetensors.torch import load_file, save_file

from support import MODELS, ROOT
from support.gptq import rows_of_ids
from support.hub import hub_at
from support.tensors import logits, read_config, read_header, relative_gap, unpack

SPEC = importlib.util.spec_from_file_location(
    "loader", ROOT / "core/export/loader/quantd_loader.py"
)
loader = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(loader)

IDS = np.random.default_rng(2).integers(0, 1000, (24, 8))
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
RANDOM = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"mlp_only_layers": [1]}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "llada-moe": ("qwen3_moe", EXPERTS),
    **UNLIKE_LLAMA,
}
LLADA_MOE = {"architectures": ["LLaDAMoEModelLM"], "model_type": "llada", "num_experts": 6}
LLADA_MOE |= {"expert_intermediate_size": 32, "moe_layer_freq": [1] * 3, "rope_theta": 1e4}
SOURCES = [*RANDOM, "tiny-llada", "tiny-dream"]
CALIBRATION = {"corpus": "ids", "calibration": {"samples": 8, "length": 8}}


def update_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(read_config(folder) | changes))


@pytest.fixture(scope="module")
def sources(daemon, tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    for name in SOURCES:
        if name in RANDOM:
            random_model(root / name, RANDOM[name][0], **RANDOM[name][1])
        else:
            shutil.copytree(MODELS / name, root / name)
        if name == "llada-moe":
            update_config(root / name, **LLADA_MOE)
        if not (architecture := read_config(root / name)["architectures"][0]).endswith("CausalLM"):
            shutil.copy(Path(__file__).with_name("remote_code.py"), root / name)
            classes = {"AutoConfig": "RemoteConfig", "AutoModel": architecture}
            update_config(root / name, auto_map={k: f"remote_code.{v}" for k, v in classes.items()})
        daemon.upload_checkpoint(name, root / name)
    daemon.upload_corpus("ids", rows_of_ids(IDS))
    with hub_at(daemon, tmp_path_factory.mktemp("cache")):
        yield root


@pytest.fixture
def quantize(daemon, sources, tmp_path):
    """Gives the artifact's repository and a folder that holds it."""

    def run(source, method="rtn", **options):
        job = daemon.run(
            checkpoint=source, method=method, format="quantd", evaluation=False, **options
        )
        return f"quantd/{job['name']}", daemon.download(job["name"], tmp_path / job["name"])

    return run


def run(where, dtype=torch.float32, **options):
    model = loader.load(where, dtype=dtype, trust_remote_code=True, **options)
    return model(torch.tensor(IDS))["logits"].flatten(0, 1).float().numpy()


@pytest.mark.parametrize("source", SOURCES)
def test_weight_only_logits_are_quantds(quantize, source):
    repository, folder = quantize(source, scheme="w3a16")
    wanted = logits(folder, IDS)
    assert relative_gap(run(repository), wanted) < 1e-5
    assert relative_gap(run(folder, packed=False), wanted) < 1e-5


@pytest.mark.parametrize(
    ("source", "method"),
    [(source, "frontier") for source in SOURCES]
    + [(s, m) for s in SOURCES if s not in UNLIKE_LLAMA for m in ("flatquant", "quarot")],
)
def test_w4a4_logits_are_quantds(quantize, sources, source, method):
    """Sums in another order can tip an activation that lies on a rounding boundary, and the rest of
    that sequence then rounds differently. That is rare, so most short sequences must agree to fp32
    precision, which no fault in the arithmetic allows. On average they must be far nearer than
    the teacher is."""
    _, folder = quantize(source, method, scheme="w4a4", states="text", **CALIBRATION)
    found, wanted = run(folder), logits(folder, IDS)
    pairs = zip(np.split(found, len(IDS)), np.split(wanted, len(IDS)), strict=True)
    gaps = np.array([relative_gap(*pair) for pair in pairs])
    assert np.median(gaps) < 1e-5
    assert gaps.mean() < relative_gap(logits(sources / source, IDS), wanted) / 3


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("bits", "group"), [(2, 32), (3, 0), (4, 32), (8, 0)])
def test_every_grid(quantize, bits, group, symmetric):
    _, folder = quantize("llama", scheme=f"w{bits}a16", group_size=group, symmetric=symmetric)
    assert relative_gap(run(folder), logits(folder, IDS)) < 1e-5


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("count", [1, 37, 64])
def test_unpacking_rows_that_end_inside_a_word(bits, count):
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (3, -(-count * bits // 32)), "i4")
    found = loader.unpack(torch.tensor(words), bits, count)
    assert found.tolist() == unpack(words, bits, count).tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("source", ["llama", "mixtral"])
def test_half_precision(quantize, source, dtype):
    """The median, because rounding can change a token's experts."""
    _, folder = quantize(source, "quarot", scheme="w8a8", **CALIBRATION)
    rows = zip(run(folder, dtype), logits(folder, IDS), strict=True)
    assert np.median([relative_gap(*pair) for pair in rows]) < 0.05


@pytest.mark.parametrize("source", ["llama", "mixtral"])
def test_generate_writes_quantds_text(daemon, quantize, source):
    repository, _ = quantize(source)
    model = loader.load(repository)
    prompt = transformers.AutoTokenizer.from_pretrained(repository)("It was", return_tensors="pt")
    written = model.generate(prompt.input_ids, do_sample=False, max_new_tokens=12)
    job = daemon.run(type="generate", model=repository[7:], prompts=["It was"], window=12)
    assert written[0, -12:].tolist() == job["result"]["outputs"][0]["ids"]


def test_weights_stay_packed_and_tied(quantize):
    _, folder = quantize("llama")
    model = loader.load(folder)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert not hasattr(model.config, "quantization_config")  # which lm-eval would refuse
    held = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    assert held < sum(path.stat().st_size for path in folder.glob("*.safetensors"))


BLOCK = "model.layers.0"
DAMAGE = {
    "lacks .*input_layernorm.weight": lambda t: t.pop(f"{BLOCK}.input_layernorm.weight"),
    "lacks .*k_proj.weight_scale": lambda t: t.pop(f"{BLOCK}.self_attn.k_proj.weight_scale"),
    "lacks .*up_proj.bias": lambda t: t.pop(f"{BLOCK}.mlp.up_proj.bias"),
    "no place for 1 .* stray": lambda t: t.update(stray=torch.zeros(1)),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_missing_or_unexpected_tensor_is_named(quantize, words):
    _, folder = quantize("llama")
    (shard,) = folder.glob("model-00002-*")
    tensors, metadata = load_file(shard), read_header(shard)["__metadata__"]
    DAMAGE[words](tensors)
    save_file(tensors, folder / "damaged", metadata)
    (folder / "damaged").replace(shard)
    with pytest.raises(ValueError, match=words):
        loader.load(folder)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quantization_config": {"quant_method": "quantd", "format_version": 2}}, "version is 2"),
        ({"quantization_config": None}, "from_pretrained"),
        ({"num_hidden_layers": 2}, "layers.2.* which LlamaForCausalLM lacks"),
        ({"intermediate_size": 128}, "has the shape"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(quantize, changes, words):
    _, folder = quantize("llama")
    update_config(folder, **changes)
    with pytest.raises(ValueError, match=words):
        loader.load(folder)


def test_remote_code_needs_trust(quantize):
    with pytest.raises(ValueError, match="trust_remote_code"):
        loader.load(quantize("tiny-llada")[1])


def test_a_mistyped_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        loader.load(str(tmp_path / "absent"))


def test_from_pretrained_refuses_and_names_the_loader(quantize):
    """It would skip the unknown quant_method, and leave the linears random."""
    _, folder = quantize("llama")
    with pytest.raises(ValueError, match=r"quantd_loader\.py"):
        transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert relative_gap(run(folder), logits(folder, IDS)) < 1e-5
