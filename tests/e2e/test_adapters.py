"""Jobs on a base and a LoRA adapter, against the same jobs on a twin that NumPy merged.

The factors are small multiples of a power of two, so every sum is exact in any order.
tests/peers/test_peft.py compares each kind of adapter with PEFT itself.
"""

import json
import shutil
import subprocess

import numpy as np
import pytest

from support import CORPORA, MODELS, QUANTD, problem, tar_of
from support.emulation import installed
from support.llama import (
    EMBEDDING,
    HEAD,
    RTN,
    as_bf16,
    model_of,
    quantize,
    random_tensors,
    save,
    upload,
)
from support.tensors import inspect, read_file, read_folder, write_file

BASE = random_tensors()
CHANCE = np.random.default_rng(1)
PREFIX = "base_model.model."
UP = "model.layers.0.mlp.up_proj"
NORM = "model.norm.weight"
CONFIG = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 8}
CONFIG |= {"target_modules": ["up_proj", "v_proj", "embed_tokens", "lm_head"]}
CONFIG |= {"alpha_pattern": {r"layers\.\d\.self_attn\.v_proj": 2}, "modules_to_save": ["norm"]}
SCALES = {UP: 2, "model.layers.1.self_attn.v_proj": 0.5, "lm_head": 2}


def factor(*shape):
    return CHANCE.integers(-15, 16, shape) / 128


def fine_tune():
    """An adapter's tensors, and the model's once it is merged."""
    lora, merged = {NORM: CHANCE.normal(1, 0.1, 64)}, dict(BASE)
    merged[NORM] = as_bf16(lora[NORM])
    for module, scale in SCALES.items():
        weight = BASE[f"{module}.weight"]
        a, b = factor(4, weight.shape[1]), factor(weight.shape[0], 4)
        lora |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
        merged[f"{module}.weight"] = as_bf16(weight + scale * b @ a)
    a, b = factor(4, 1024), factor(64, 4)
    lora |= {"model.embed_tokens.lora_embedding_A": a, "model.embed_tokens.lora_embedding_B": b}
    merged[EMBEDDING] = as_bf16(BASE[EMBEDDING] + as_bf16(2 * (b @ a).T))
    return lora, merged


LORA, MERGED = fine_tune()


def save_adapter(folder, tensors=LORA, **changes):
    folder.mkdir(exist_ok=True)
    named = {PREFIX + name: tensor for name, tensor in tensors.items() if tensor is not None}
    write_file(folder / "adapter_model.safetensors", named, "F32")
    (folder / "adapter_config.json").write_text(json.dumps(CONFIG | changes))
    return folder


@pytest.fixture(scope="module")
def base(daemon, tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("base") / "model", BASE)
    daemon.upload_checkpoint("base", folder)
    daemon.upload_corpus("prose", CORPORA / "prose-test.txt")
    return folder


GPTQ = {"method": "gptq", "corpus": "prose", "calibration": {"samples": 4, "length": 64}}


@pytest.mark.parametrize("options", [{}, GPTQ, {"scheme": "w4a16", "format": "gguf"}], ids=str)
def test_a_named_adapter_gives_the_merged_twins_artifact(daemon, base, tmp_path, options):
    adapter = upload(daemon, save_adapter(tmp_path / "adapter"))
    _, artifact = quantize(daemon, base, adapter=adapter, **options)
    _, twin = quantize(daemon, save(tmp_path / "twin", MERGED), **options)
    assert model_of(artifact) == model_of(twin)


def test_an_adapter_beside_the_weights_is_merged_and_left_out(daemon, tmp_path):
    job, artifact = quantize(daemon, save_adapter(save(tmp_path / "model", BASE)))
    assert model_of(artifact) == model_of(quantize(daemon, save(tmp_path / "twin", MERGED))[1])
    assert not list(artifact.glob("adapter*"))
    assert any("LoRA" in warning for warning in job["warnings"])


def test_a_resized_embedding_comes_with_the_adapters_tokenizer(daemon, base, tmp_path):
    tables = {name: as_bf16(CHANCE.normal(0, 0.1, (1032, 64))) for name in (EMBEDDING, HEAD)}
    adapter = save_adapter(
        tmp_path / "adapter", tables, modules_to_save=["embed_tokens", "lm_head"]
    )
    twin = save(tmp_path / "twin", BASE | tables, vocab_size=1032)
    spec = json.loads((base / "tokenizer.json").read_text())
    while (last := spec["added_tokens"][-1])["id"] < 1030:
        spec["added_tokens"].append(last | {"id": last["id"] + 1, "content": f"<{last['id']}>"})
    for folder in (adapter, twin):
        (folder / "tokenizer.json").write_text(json.dumps(spec))
        (folder / "generation_config.json").write_text('{"eos_token_id": 1030}')
    shutil.copy(base / "tokenizer_config.json", adapter)
    _, artifact = quantize(daemon, base, adapter=upload(daemon, adapter))
    assert model_of(artifact) == model_of(quantize(daemon, twin)[1])
    for name in ("tokenizer.json", "generation_config.json"):
        assert (artifact / name).read_bytes() == (adapter / name).read_bytes()


def test_a_tensor_larger_than_a_piece_is_merged_whole(tmp_path):
    rows = 20_000
    table, a, b = as_bf16(CHANCE.normal(0, 0.1, (rows, 64))), factor(4, rows), factor(64, 4)
    lengths = CHANCE.uniform(10, 20, 64)
    folder = save(tmp_path / "model", BASE | {EMBEDDING: table, HEAD: table}, vocab_size=rows)
    parts = {"lora_embedding_A": a, "lora_embedding_B": b, "lora_magnitude_vector": lengths}
    save_adapter(folder, {f"model.embed_tokens.{k}": v for k, v in parts.items()}, use_dora=True)
    total = table + 2 * (b @ a).T
    wanted = as_bf16(total * lengths / np.linalg.norm(total, axis=0))
    assert (inspect(folder, [], "source")[EMBEDDING] == wanted).mean() > 0.999


@pytest.mark.parametrize(
    ("model", "module"),
    [
        ("tiny-megrez", "model.layers.4.mlp.experts.9.down_proj"),
        ("tiny-llada", "model.transformer.blocks.2.ff_out"),
    ],
)
def test_other_families_go_by_their_own_names(tmp_path, model, module):
    wanted = read_folder(MODELS / model)
    weight = wanted[f"{module}.weight"]
    a, b = factor(4, weight.shape[1]), factor(weight.shape[0], 4)
    wanted[f"{module}.weight"] = as_bf16(weight + 2 * b @ a)
    lora = {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    adapter = save_adapter(tmp_path, lora, target_modules=["down_proj", "ff_out"])
    found = inspect(MODELS / model, [], "source", adapter=adapter)
    assert all(np.array_equal(found[name].ravel(), t.ravel()) for name, t in wanted.items())


def test_a_gpu_merges_in_fp32_too(base, tmp_path):
    installed(tmp_path)
    program = shutil.copy(QUANTD.with_name("quantd-inspect"), tmp_path)
    finer = {name: tensor * (1 + 2**-9) for name, tensor in LORA.items() if "lora_A" in name}
    adapter = save_adapter(tmp_path / "adapter", LORA | finer)  # which bf16 cannot hold
    request = {"show": "source", "folder": base, "adapter": adapter, "sequences": []}
    request |= {"device": "cuda", "out": tmp_path / "out"}
    subprocess.run([program], input=json.dumps(request, default=str), text=True, check=True)
    wanted = BASE[HEAD] + 2 * LORA["lm_head.lora_B.weight"] @ finer["lm_head.lora_A.weight"]
    found = read_file(tmp_path / "out")
    assert np.array_equal(found[HEAD], as_bf16(wanted))
    assert np.array_equal(found[EMBEDDING], MERGED[EMBEDDING])


def job_refusal(daemon, **request):
    return problem(daemon.post("/v1/jobs", json=RTN | request), 422)


def test_each_folder_must_have_its_own_role(daemon, base, tmp_path):
    record = daemon.upload_checkpoint("lora", save_adapter(tmp_path / "adapter"))
    assert record["adapter"] == {"type": "lora", "rank": 4}
    assert "name its base" in job_refusal(daemon, checkpoint="lora")
    assert "adapter" in job_refusal(daemon, checkpoint="base", adapter="base")
    both = upload(daemon, save_adapter(save(tmp_path / "both", BASE)))
    assert "adapter of its own" in job_refusal(daemon, checkpoint=both, adapter="lora")


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({}, {"peft_type": "IA3"}, "IA3"),
        ({}, {"peft_type": None}, "no peft_type"),
        ({}, {"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({}, {"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({}, {"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({}, {"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({}, {"use_something_new": True}, "use_something_new"),
        ({}, {"lora_alpha": np.nan}, "lora_alpha"),
        ({}, {"rank_pattern": {"(": 2}}, "no regular expression"),
        ({NORM: np.full(64, np.inf)}, {}, "non-finite"),
        ({f"{UP}.lora_B.weight": np.zeros(0)}, {}, "is empty"),
    ],
)
def test_what_cannot_be_merged_is_refused_at_upload(daemon, tmp_path, tensors, config, words):
    body = tar_of(save_adapter(tmp_path / "adapter", LORA | tensors, **config))
    assert words in problem(daemon.put("/v1/checkpoints/bad", data=body), 422)


@pytest.mark.parametrize(
    ("gone", "added", "words"),
    [
        ("adapter_model.safetensors", "adapter_model.bin", "no adapter_model.safetensors"),
        ("adapter_config.json", "notes", "no adapter_config.json"),
        ("notes", "chat_template.jinja", "no tokenizer.json"),
    ],
)
def test_half_an_adapter_is_refused(daemon, tmp_path, gone, added, words):
    folder = save_adapter(tmp_path / "adapter")
    (folder / gone).unlink(missing_ok=True)
    (folder / added).write_text("text")
    assert words in problem(daemon.put("/v1/checkpoints/bad", data=tar_of(folder)), 422)


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({f"{UP}.lora_A.weight": factor(4, 96)}, {}, "[4, 96]"),
        ({f"{UP}.lora_A.weight": None}, {}, "lora_B.weight is no part"),
        ({f"{UP}.lora_B.weight": None}, {}, "no second factor"),
        ({f"{UP}.lora_B.bias": factor(128)}, {}, "lora_bias"),
        ({f"{UP}.lora_magnitude_vector": factor(128)}, {}, "lora_magnitude_vector is no part"),
        ({"model.layers.7.input_layernorm.weight": factor(64)}, {}, "which the model lacks"),
        ({EMBEDDING: factor(1030, 64)}, {}, "1030 rows and the head has 1024"),
        ({}, {"use_dora": True}, "lora_magnitude_vector"),
        ({}, {"rank_pattern": {"up_proj": 2}}, "the rank 2"),
        ({}, {"exclude_modules": ".*up_proj"}, "target_modules leave out"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_at_submission(
    daemon, base, tmp_path, tensors, config, words
):
    adapter = upload(daemon, save_adapter(tmp_path / "adapter", LORA | tensors, **config))
    assert words in job_refusal(daemon, checkpoint="base", adapter=adapter)
