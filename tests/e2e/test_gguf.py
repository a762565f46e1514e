"""GGUF artifacts, as quantd itself reads them. tests/peers/test_gguf.py runs them in llama.cpp."""

import json
import shutil
import struct
import subprocess
import uuid

import numpy as np
import pytest

from support import CORPORA, MODELS, problem, tar_of
from support.tensors import (
    edited_copy,
    inspect,
    logits,
    read_config,
    read_folder,
    relative_gap,
    run_inspect,
    write_file,
)

IDS = np.random.default_rng(0).integers(0, 1000, (1, 24))
RTN = {"method": "rtn", "format": "gguf", "evaluation": False}
DENSE = {"architectures": ["LlamaForCausalLM"], "hidden_size": 256, "intermediate_size": 512}
DENSE |= {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
MOE = {"architectures": ["Qwen3MoeForCausalLM"], "num_experts": 3, "num_experts_per_tok": 2}
MOE |= {"moe_intermediate_size": 96, "norm_topk_prob": True}


def random_checkpoint(folder, *, biases=True, **changes):
    config = read_config(MODELS / "tiny-dream") | DENSE | changes
    del config["model_type"], config["mask_token_id"]  # which would say that it is Dream
    shapes = json.loads(run_inspect(show="tensors", config=config).stdout)
    chance = np.random.default_rng(0)
    tensors = {
        name: chance.normal("norm" in name, entry["shape"][-1] ** -0.5, entry["shape"])
        for name, entry in shapes.items()
        if biases or not entry["optional"]
    }
    folder.mkdir()
    write_file(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / name, folder)
    return folder


@pytest.fixture(scope="module", autouse=True)
def wide(daemon, tmp_path_factory):
    daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    daemon.upload_corpus("prose", CORPORA / "prose-test.txt")
    folder = random_checkpoint(tmp_path_factory.mktemp("wide") / "model")
    daemon.upload_checkpoint("wide", folder)
    return folder


def quantize(daemon, folder, checkpoint, **options):
    return daemon.download(daemon.run(checkpoint=checkpoint, **RTN | options)["name"], folder)


@pytest.mark.parametrize(
    ("options", "bits", "error"),
    [
        pytest.param({"scheme": "w8a16"}, 8.5, 0.006, id="Q8_0"),
        pytest.param({"scheme": "w4a16"}, 4.5, 0.09, id="Q4_0"),
        pytest.param({"scheme": "w4a16", "group_size": 128}, 4.5, 0.11, id="Q4_0-128"),
        pytest.param({"scheme": "w4a16", "symmetric": False}, 4.5, 0.082, id="Q4_K"),
        pytest.param({"scheme": "w3a16"}, 3.4375, 0.16, id="Q3_K"),
        pytest.param({"scheme": "w2a16"}, 2.625, 0.34, id="Q2_K"),
    ],
)
def test_each_block_type_comes_back_near_its_source(daemon, wide, tmp_path, options, bits, error):
    folder = quantize(daemon, tmp_path, "wide", **options)
    source, found = read_folder(wide), inspect(folder, [], "weights")
    assert len(found) == 7
    for name, weight in found.items():
        assert 0.8 * error < relative_gap(weight, source[name]) < error
    assert json.loads((folder / "quantd.json").read_text())["bits_per_weight"] == bits
    size = sum(
        tensor.size * (bits / 8 if name in found else 4 if tensor.ndim == 1 else 2)
        for name, tensor in source.items()
    )
    assert 0 < (folder / "model.gguf").stat().st_size - size < 32_000
    assert not list(folder.glob("*.safetensors*"))


@pytest.mark.parametrize("method", ["rtn", "quarot"])
def test_biases_and_norms_come_back_in_their_places(daemon, wide, tmp_path, method):
    text = (
        {"corpus": "prose", "calibration": {"samples": 4, "length": 128}} if method != "rtn" else {}
    )
    folder = quantize(daemon, tmp_path, "wide", scheme="w8a16", method=method, **text)
    assert relative_gap(logits(folder, IDS), logits(wide, IDS)) < 0.02


def test_only_experts_with_a_fallback(daemon, tmp_path):
    source = random_checkpoint(tmp_path / "source", biases=False, **MOE)
    daemon.upload_checkpoint("moe", source)
    folder = quantize(daemon, tmp_path / "out", "moe", scheme="w3a16", targets="experts")
    tensors, found = read_folder(source), inspect(folder, [], "weights")
    assert len(found) == 4 + 3 * 3
    for name, weight in found.items():
        wanted = 0 if "attn" in name else 0.08 if "down" in name else 0.155
        assert relative_gap(weight, tensors[name]) == pytest.approx(wanted, rel=0.05)


def test_the_same_job_gives_the_same_bytes_which_evaluate_and_generate(daemon, tmp_path):
    request = {"method": "gptq", "corpus": "prose", "scheme": "w4a16"}
    request["calibration"] = {"samples": 4, "length": 128}
    first, second = (quantize(daemon, tmp_path / n, "llada", name=n, **request) for n in "ab")
    assert (first / "model.gguf").read_bytes() == (second / "model.gguf").read_bytes()

    evaluation = {"corpus": "prose", "samples": 4, "length": 64, "domain_tokens": 12}
    job = daemon.run(checkpoint="wide", scheme="w8a16", **RTN | {"evaluation": evaluation})
    assert 0 < daemon.diagnostics(job)["perplexity"]["kl"] < 1e-3

    job = daemon.run(checkpoint="llada", scheme="w8a16", **RTN)
    prompt = {"type": "generate", "prompts": ["Question: What is 2 + 3?\nAnswer:"], "window": 8}
    ours, source = (daemon.run(model=name, **prompt)["result"] for name in (job["name"], "llada"))
    assert ours["outputs"][0]["ids"] == source["outputs"][0]["ids"]


def request_for(daemon, folder):
    name = uuid.uuid4().hex
    daemon.upload_checkpoint(name, folder)
    return RTN | {"checkpoint": name, "scheme": "w4a16"}


QWEN2 = {"architectures": ["Qwen2ForCausalLM"]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["A2DQwen3LMHeadModel"]}, "family"),
        ({"architectures": ["MistralForCausalLM"], "sliding_window": 100}, "sliding window"),
        (QWEN2 | {"head_dim": 32}, "heads"),
        (QWEN2 | {"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "YaRN"),
        (MOE | {"norm_topk_prob": False}, "norm_topk_prob"),
        (MOE | {"num_hidden_layers": 2, "mlp_only_layers": [0]}, "dense layers"),
    ],
)
def test_what_llama_cpp_would_run_differently_is_refused(daemon, tmp_path, changes, cause):
    request = request_for(daemon, random_checkpoint(tmp_path / "model", **changes))
    detail = problem(daemon.post("/v1/jobs", json=request), 422)
    assert cause in detail
    assert "Formats that can: compressed-tensors, quantd" in detail


def early_failure(daemon, folder):
    return problem(daemon.post("/v1/jobs", json=request_for(daemon, folder)), 422)


def test_a_bias_that_llama_cpp_drops_is_refused_before_calibration(daemon, tmp_path):
    folder = random_checkpoint(tmp_path / "biased", architectures=["Qwen3ForCausalLM"])
    assert "model.layers.0.self_attn.q_proj.bias" in early_failure(daemon, folder)


def test_a_bias_that_the_familys_class_lacks_is_refused(daemon, tmp_path):
    folder = random_checkpoint(tmp_path / "biased")
    (folder / "config.json").write_text(json.dumps(read_config(folder) | QWEN2))
    refused = daemon.put("/v1/checkpoints/biased", data=tar_of(folder))
    assert ".bias has no place" in problem(refused, 422)


EDITS = {
    "NFKC": lambda spec: spec["normalizer"].update(type="NFKC"),
    "[aeiou]": lambda spec: spec["pre_tokenizer"]["pretokenizers"][0]["pattern"].update(
        Regex="[aeiou]"
    ),
    "ignore_merges": lambda spec: spec["model"].update(ignore_merges=True),
    "<|mdm_mask|>": lambda spec: spec["added_tokens"][2].update(lstrip=True),
}


@pytest.mark.parametrize("cause", EDITS)
def test_a_foreign_tokenizer_is_refused_before_calibration(daemon, tmp_path, cause):
    folder = edited_copy(MODELS / "tiny-llada", tmp_path / "foreign")
    spec = json.loads((folder / "tokenizer.json").read_text())
    EDITS[cause](spec)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    assert cause in early_failure(daemon, folder)


def test_a_damaged_file_is_named(daemon, tmp_path, capfd):
    path = quantize(daemon, tmp_path, "wide", scheme="w4a16") / "model.gguf"
    whole = path.read_bytes()
    record = whole.index(b"blk.0.attn_k.weight") + len("blk.0.attn_k.weight")
    huge = struct.pack("<Q", 2**64 - 32)
    patches = {0: b"X", 8: huge, 16: huge, 24: huge}  # the magic, two counts and a length
    patches |= {record: b"\x09", record + 4: huge, record + 20: b"\x01", record + 24: huge}
    damaged = [whole[:size] for size in (0, 20, 3000, record, len(whole) - 1)]
    damaged += [whole[:at] + patch + whole[at + len(patch) :] for at, patch in patches.items()]
    for data in damaged:
        path.unlink()
        path.write_bytes(data)
        with pytest.raises(subprocess.CalledProcessError):
            logits(tmp_path, IDS)
        assert "model.gguf is damaged" in capfd.readouterr().err
