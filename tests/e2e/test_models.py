"""The families against the outputs of their makers' code, and checkpoints that must be refused."""

import json
import math
import shutil

import numpy as np
import pytest

from support import MODELS, problem, run_quantd, tar_of
from support.tensors import edited_copy, largest_gap, logits, read_file, relative_gap, run_inspect

FAMILIES = ["tiny-llada", "tiny-dream", "tiny-megrez"]
# 16-bit integers move logits less than one rounding to bf16 does. Attention in bf16 rounds often.
PATH_BOUNDS = {"portable": 1e-5, "avx2": 2**-9, "avx512": 1e-5}
PATH_BOUNDS |= {"avx512-bf16": 2**-6, "avx512-zen": 2**-7}
LLADA = MODELS / "tiny-llada"


def expected_logits(model):
    tensors = read_file(MODELS / f"expected/{model}.safetensors")
    return tensors["input_ids"].ravel(), tensors["logits"].reshape(-1, 1024)


def decodes(model):
    return json.loads((MODELS / f"expected/{model}.json").read_text())["decode"]


def generate(daemon, model, prompts, **options):
    daemon.upload_checkpoint(model, MODELS / model)
    return daemon.run(type="generate", model=model, prompts=prompts, **options)["result"]["outputs"]


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("streamed", [False, True])
def test_logits_match_beside_sequences_of_other_lengths(model, streamed):
    ids, wanted = expected_logits(model)
    found = logits(MODELS / model, [ids[:7], ids, ids[:33]], streamed=streamed)
    assert largest_gap(found[7 : 7 + len(ids)], wanted) < 1e-3


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize(("path", "bound"), PATH_BOUNDS.items())
def test_every_path_gives_the_logits_within_its_rounding(model, path, bound, monkeypatch):
    monkeypatch.setenv("QUANTD_CPU", path)
    if "QUANTD_CPU" in run_quantd("devices", QUANTD_CPU=path).stdout:
        pytest.skip(f"this processor lacks the path {path}")
    ids, wanted = expected_logits(model)
    assert relative_gap(logits(MODELS / model, [ids], approximate=True), wanted) < bound
    assert largest_gap(logits(MODELS / model, [ids]), wanted) < 1e-3  # `exact` stays fp32


def test_a_path_that_does_not_exist_is_refused_by_name(tmp_path):
    done = run_quantd("serve", "--data", tmp_path, "--port", "0", QUANTD_CPU="avx3")
    assert done.returncode
    assert "QUANTD_CPU names no path" in done.stderr


@pytest.mark.parametrize("dtype", ["F32", "F16"])
def test_other_float_types(tmp_path, dtype):
    ids, wanted = expected_logits("tiny-llada")
    folder = edited_copy(LLADA, tmp_path / "copy", dtype=dtype)
    assert largest_gap(logits(folder, [ids]), wanted) < 1e-3


@pytest.mark.parametrize("model", FAMILIES)
def test_transforms_without_rounding_leave_the_logits_unchanged(model):
    ids, wanted = expected_logits(model)
    assert largest_gap(logits(MODELS / model, [ids], transformed=True), wanted) < 1e-3
    rounded = logits(MODELS / model, [ids], transformed=True, bits=4, symmetric=True)
    assert largest_gap(rounded, wanted) > 0.1


@pytest.mark.parametrize("model", FAMILIES)
def test_decodes_match_in_a_batch(daemon, model):
    cases = decodes(model)
    prompts = [case["prompt"] for case in cases]
    for index, case in enumerate(cases):
        keys = {"policy", "steps", "block_length", "temperature"} & case.keys()
        pair = [prompts[index - 1], prompts[index]]
        settings = {key: case[key] for key in keys}
        outputs = generate(daemon, model, pair, exact=True, window=64, **settings)
        assert outputs[1] == {"ids": case["ids"], "text": case["text"]}


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "random"},
        {"policy": "origin"},
        {"policy": "low_confidence", "temperature": 1},
        {"policy": "entropy", "temperature": 1, "top_p": 0.9},
        {"policy": "maskgit_plus", "order_temperature": 1},
    ],
)
def test_random_decoding_follows_the_seed_and_fills_the_window(daemon, options):
    def ids(seed):
        prompts = ["It was", ""]
        outputs = generate(daemon, "tiny-dream", prompts, window=24, steps=8, seed=seed, **options)
        return [output["ids"] for output in outputs]

    assert ids(1) == ids(1) != ids(2)
    assert 1018 not in ids(1)[0]


def test_sampling_follows_the_distribution(daemon):
    prompt = json.loads((MODELS / "expected/tiny-llada.json").read_text())["tokenize"][1]
    row = logits(LLADA, [[*prompt["ids"], 1018]])[-1].astype("f8") / 1.5
    wanted = np.exp(row - row.max()) / np.exp(row - row.max()).sum()
    best = np.argsort(-wanted)

    def shares(**options):
        prompts = [prompt["text"]] * 1000
        options |= {"window": 1, "temperature": 1.5, "exact": True}
        outputs = generate(daemon, "tiny-llada", prompts, **options)
        return np.bincount([output["ids"][0] for output in outputs], minlength=1024) / 1000

    assert largest_gap(shares(), wanted) < 0.05
    assert set(shares(policy="entropy", top_k=3).nonzero()[0]) == set(best[:3])
    nucleus = best[: np.searchsorted(np.cumsum(wanted[best]), 0.3) + 1]
    assert set(shares(policy="entropy", top_p=0.3).nonzero()[0]) == set(nucleus)


def test_a_prompt_beyond_the_context_is_named(daemon):
    daemon.upload_checkpoint("tiny-llada", LLADA)
    request = {"type": "generate", "model": "tiny-llada", "prompts": ["a", "1" * 300]}
    assert "prompts[1] has 300 tokens" in problem(daemon.post("/v1/jobs", json=request), 422)


FULL_SIZE = [
    (
        "tiny-llada",
        {"d_model": 4096, "n_layers": 32, "n_heads": 32, "n_kv_heads": 32}
        | {"mlp_hidden_size": 12288, "embedding_size": 126464},
        (291, 8_015_581_184),
    ),
    (
        "tiny-dream",
        {"hidden_size": 3584, "num_hidden_layers": 28, "num_attention_heads": 28}
        | {"num_key_value_heads": 4, "intermediate_size": 18944, "vocab_size": 152064},
        (339, 7_615_616_512),
    ),
    (
        "tiny-megrez",
        {"hidden_size": 2048, "num_hidden_layers": 31, "num_attention_heads": 16}
        | {"num_key_value_heads": 4, "intermediate_size": 10944, "vocab_size": 122880}
        | {"n_routed_experts": 64, "n_shared_experts": 4, "moe_intermediate_size": 1408},
        (2262, 7_474_249_600),
    ),
]


@pytest.mark.parametrize(("model", "sizes", "published"), FULL_SIZE)
def test_full_size_configs_give_the_published_counts(model, sizes, published):
    config = json.loads((MODELS / model / "config.json").read_text()) | sizes
    tensors = json.loads(run_inspect(show="tensors", config=config).stdout)
    biases = ("q_proj.bias", "k_proj.bias", "v_proj.bias") if model == "tiny-dream" else ()
    held = [t for name, t in tensors.items() if not t["optional"] or name.endswith(biases)]
    assert (len(held), sum(math.prod(tensor["shape"]) for tensor in held)) == published


SHARD = "model-00002-of-00002.safetensors"
UP = "model.transformer.blocks.3.up_proj.weight"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def refusal(daemon, folder):
    before = daemon.stored()
    detail = problem(daemon.put("/v1/checkpoints/bad", data=tar_of(folder)), 422)
    assert daemon.stored() == before
    assert daemon.get("/v1/checkpoints/bad").status_code == 404
    return detail


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (SHARD, None, [SHARD, "missing"]),
        (SHARD, lambda data: data[:-1], [SHARD, "truncated"]),
        (SHARD, lambda data: data[:100], [SHARD, "truncated"]),
        (SHARD, lambda data: b"", [SHARD, "truncated"]),
        (SHARD, lambda data: data + b"x", [SHARD, "no tensor"]),
        (SHARD, lambda data: POINTER, [SHARD, "Git LFS pointer", "git lfs pull"]),
        (SHARD, lambda data: b"<!DOCTYPE html>", [SHARD, "not a safetensors file"]),
        ("model.safetensors.index.json", None, ["no model.safetensors"]),
        ("config.json", None, ["no config.json"]),
        ("config.json", lambda data: data[:-9], ["config.json", "line"]),
        ("tokenizer.json", None, ["tokenizer.json"]),
        ("tokenizer.json", lambda data: POINTER, ["tokenizer.json", "Git LFS pointer"]),
    ],
)
def test_damaged_files_are_named(daemon, tmp_path, name, change, words):
    folder = shutil.copytree(LLADA, tmp_path / "copy")
    data = (folder / name).read_bytes()
    (folder / name).unlink()
    if change:
        (folder / name).write_bytes(change(data))
    detail = refusal(daemon, folder)
    assert all(word in detail for word in words), detail


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
@pytest.mark.parametrize(("place", "value"), [(0, np.nan), (-1, -np.inf)])
def test_non_finite_weights_are_named(daemon, tmp_path, dtype, place, value):
    folder = edited_copy(LLADA, tmp_path / "copy", lambda t: t[UP].put(place, value), dtype)
    assert f"{UP} holds non-finite values" in refusal(daemon, folder)


@pytest.mark.parametrize(
    ("edit", "config", "words"),
    [
        (None, {"architectures": ["GPT2LMHeadModel"]}, ["GPT2LMHeadModel", "LLaDAModelLM"]),
        (None, {"alibi": True}, ["alibi"]),
        (None, {"d_model": "wide"}, ["d_model"]),
        (None, {"mask_token_id": 5000}, ["mask_token_id"]),
        (None, {"mlp_hidden_size": 512}, ["has the shape", "512"]),
        (None, {"n_layers": 5}, ["blocks.5", "no place"]),
        (None, {"quantization_config": {"bits": 4}}, ["already quantized"]),
        (lambda tensors: tensors.pop(UP), {}, [UP, "missing"]),
    ],
)
def test_models_that_would_run_wrongly_are_refused(daemon, tmp_path, edit, config, words):
    detail = refusal(daemon, edited_copy(LLADA, tmp_path / "copy", edit, **config))
    assert all(word in detail for word in words), detail
