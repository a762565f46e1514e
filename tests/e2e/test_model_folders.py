"""Folders as trainers leave them: each gives its clean twin's artifact, or names its fault."""

import json
import shutil

import numpy as np
import pytest

from support import MODELS, problem, tar_of
from support.llama import EMBEDDING, HEAD, RTN, model_of, quantize, random_tensors, save, upload
from support.tensors import edited_copy, read_config, read_file, write_file

TENSORS = random_tensors()
HEADLESS = {name: tensor for name, tensor in TENSORS.items() if name != HEAD}
TIED = {"tie_word_embeddings": True}
SMALL = np.arange(6, dtype="f4").reshape(2, 3)
BNB = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
DREAM_CODE = {"AutoConfig": "configuration_dream.DreamConfig", "AutoModel": "modeling.DreamModel"}


@pytest.fixture(scope="module")
def clean(daemon, tmp_path_factory):
    return model_of(quantize(daemon, save(tmp_path_factory.mktemp("clean") / "m", TENSORS))[1])


@pytest.fixture(scope="module")
def clean_tied(daemon, tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("tied") / "m", HEADLESS, **TIED)
    return model_of(quantize(daemon, folder)[1])


def renamed(rename, tensors=TENSORS):
    return {rename(name): tensor for name, tensor in tensors.items()}


def checkpointed(name):
    return name.replace(".mlp.", "._checkpoint_wrapped_module.mlp.").replace(
        "model.", "model._orig_mod."
    )


def refusal(daemon, folder):
    return problem(daemon.put("/v1/checkpoints/bad", data=tar_of(folder)), 422)


def write_shards(folder, tensors):
    places = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(places.values()):
        write_file(folder / shard, {n: t for n, t in tensors.items() if places[n] == shard})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


TWINS = {
    "FSDP's class": (TENSORS, {"architectures": ["FSDPLlamaForCausalLM"]}),
    "no architectures": (TENSORS, {"architectures": None}),
    "the first spelling": (TENSORS, {"architectures": ["LLaMAForCausalLM"]}),
    "another family's class": (TENSORS, {"architectures": ["MistralForCausalLM"]}),
    "bitsandbytes' block": (TENSORS, BNB | {"_pre_quantization_dtype": "bfloat16"}),
    "compiled": (renamed(lambda name: f"_orig_mod.{name}"), {}),
    "wrapped twice": (renamed(lambda name: f"module._orig_mod.student.{name}"), {}),
    "checkpointed": (renamed(checkpointed), {}),
}


@pytest.mark.parametrize("case", TWINS)
def test_a_twin_gives_the_same_artifact(daemon, clean, tmp_path, case):
    folder = save(tmp_path / "model", TWINS[case][0], **TWINS[case][1])
    assert model_of(quantize(daemon, folder)[1]) == clean


TIED_TWINS = {
    "both": (TENSORS | {HEAD: TENSORS[EMBEDDING]}, {}),
    "the head alone": (renamed(lambda name: HEAD if name == EMBEDDING else name, HEADLESS), {}),
    "the trunk alone": (
        renamed(lambda name: name.removeprefix("model."), HEADLESS),
        {"architectures": ["LlamaModel"]},
    ),
}


@pytest.mark.parametrize("case", TIED_TWINS)
def test_a_tied_table_is_stored_once_however_it_came(daemon, clean_tied, tmp_path, case):
    folder = save(tmp_path / "model", TIED_TWINS[case][0], **TIED | TIED_TWINS[case][1])
    assert model_of(quantize(daemon, folder)[1]) == clean_tied


def test_a_head_of_its_own_wins_over_the_flag(daemon, clean, tmp_path):
    job, artifact = quantize(daemon, save(tmp_path / "model", TENSORS, **TIED))
    assert model_of(artifact) == clean
    assert any("tie_word_embeddings" in warning for warning in job["warnings"])


def test_pythons_numbers_pass_where_they_are_not_used(daemon, clean, tmp_path):
    odd = {"limits": [0.0, -np.inf, np.nan, 10**30], "note": 'a "NaN\\'}
    folder = save(tmp_path / "model", TENSORS, **odd)
    (folder / "generation_config.json").write_text('{"max_time": Infinity}')
    config, weights = model_of(quantize(daemon, folder)[1])
    assert weights == clean[1]
    assert json.dumps(config["limits"]) == "[0.0, -Infinity, NaN, 1e+30]"
    assert config["note"] == odd["note"]


def test_what_desktops_and_earlier_saves_leave(daemon, clean, tmp_path):
    folder = save(tmp_path / "model", TENSORS)
    write_shards(folder, TENSORS)
    for shard in folder.glob("model-*"):
        shard.unlink()
    for name in (".DS_Store", "._model.safetensors", "Thumbs.db"):
        (folder / name).write_bytes(b"\0\5\26\7")
    shutil.copy(folder / "model.safetensors", folder / "model copy.safetensors")
    job, artifact = quantize(daemon, folder)
    assert model_of(artifact) == clean
    assert any("model copy.safetensors is left out" in warning for warning in job["warnings"])


def test_an_old_file_beside_new_shards_is_refused(daemon, tmp_path):
    folder = save(tmp_path / "model", TENSORS)
    write_shards(folder, TENSORS | {HEAD: TENSORS[EMBEDDING]})
    detail = refusal(daemon, folder)
    assert "two sets of weights: model.safetensors," in detail
    assert "model-00001-of-00002.safetensors" in detail


def test_unused_tensors_are_carried_over_and_listed(daemon, clean, tmp_path):
    names = ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.2.eh_proj.weight"]
    names += ["v_head.summary.weight"]
    folder = save(
        tmp_path / "model", TENSORS | dict.fromkeys(names, SMALL), num_nextn_predict_layers=1
    )
    write_file(folder / "mtp.safetensors", {"mtp.x.weight": SMALL}, "F32")
    job, artifact = quantize(daemon, folder)
    assert model_of(artifact)[1] == clean[1]
    assert (artifact / "mtp.safetensors").read_bytes() == (folder / "mtp.safetensors").read_bytes()
    extra = read_file(artifact / "extra.safetensors")
    assert {name: t.tolist() for name, t in extra.items()} == dict.fromkeys(names, SMALL.tolist())
    assert all(name in " ".join(job["warnings"]) for name in [*names, "mtp.x.weight"])


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("lm_head.bias", {}, "lm_head.bias has no place"),
        ("model.norm.bias", {}, "model.norm.bias has no place"),
        ("model.embed_norm.weight", {}, "model.embed_norm.weight has no place"),
        ("model.layers.1.self_attn.q_norm.weight", {}, "q_norm.weight has no place"),
        ("model.layers.1.mlp.up_proj.weight.absmax", BNB, "already quantized"),
        ("model.layers.1.mlp.up_proj.lora_A.default.weight", {}, "PEFT's layers"),
        (f"_orig_mod.{HEAD}", {}, "stored twice"),
    ],
)
def test_a_tensor_that_would_count_is_refused(daemon, tmp_path, name, config, words):
    tensor = TENSORS[EMBEDDING] if name.endswith(HEAD) else SMALL
    assert words in refusal(daemon, save(tmp_path / "model", TENSORS | {name: tensor}, **config))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"rms_norm_eps": np.nan}, "must give rms_norm_eps"),
        ({"transformers_weights": "ema.safetensors"}, "ema.safetensors"),
        ({"eos_token_id": list(range(65))}, "limit of 64"),
    ],
)
def test_a_setting_that_would_count_is_refused(daemon, tmp_path, config, words):
    assert words in refusal(daemon, save(tmp_path / "model", TENSORS, **config))


@pytest.mark.parametrize(
    ("config", "sign"),
    [
        ({"auto_map": DREAM_CODE}, "modeling.DreamModel"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.LlamaForCausalLM"}}, "mine.LlamaForCausalLM"),
        ({"mask_token_id": 1018}, "mask_token_id"),
        ({"model_type": "olmo2"}, "olmo2"),
        ({"architectures": ["LlamaBidirectionalModel"]}, "LlamaBidirectionalModel"),
        ({"architectures": ["DreamModel"], "model_type": "Dream", "block_size": 32}, "block_size"),
    ],
)
def test_a_family_in_doubt_must_be_named(daemon, tmp_path, config, sign):
    record = daemon.upload_checkpoint("doubt", save(tmp_path / "model", TENSORS, **config))
    assert not record.get("family")
    detail = problem(daemon.post("/v1/jobs", json={"checkpoint": "doubt", **RTN}), 422)
    assert sign in detail
    assert "`family`" in detail
    daemon.delete("/v1/checkpoints/doubt")


def test_a_plain_family_loses_the_other_code(daemon, clean, tmp_path):
    folder = save(tmp_path / "model", TENSORS, auto_map=DREAM_CODE, model_type="mine")
    assert model_of(quantize(daemon, folder, family="llama")[1]) == clean


def test_dream_under_qwens_name_runs_as_dream_when_told(daemon, tmp_path):
    names = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "auto_map": DREAM_CODE}
    folder = edited_copy(MODELS / "tiny-dream", tmp_path / "model", **names)
    case = json.loads((MODELS / "expected/tiny-dream.json").read_text())["decode"][0]
    request = {key: case[key] for key in {"policy", "steps", "temperature"} & case.keys()}
    request |= {"type": "generate", "prompts": [case["prompt"]], "window": 64, "exact": True}
    job = daemon.run(model=upload(daemon, folder), family="dream", **request)
    assert job["result"]["outputs"][0]["ids"] == case["ids"]
    config = read_config(quantize(daemon, folder, family="dream")[1])
    assert (config["architectures"], config["auto_map"]) == (["DreamModel"], DREAM_CODE)


def test_the_context_ends_where_dual_chunk_attention_begins(daemon, tmp_path):
    qwen = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
    chunks = {"chunk_size": 96, "local_size": 8, "original_max_position_embeddings": 128}
    folder = save(tmp_path / "model", TENSORS, dual_chunk_attention_config=chunks, **qwen)
    assert daemon.upload_checkpoint("chunked", folder)["context"] == 96


@pytest.mark.parametrize(("groups", "kept"), [(3, 1), (16, 4), (4, 5)])
def test_groups_that_do_not_fit_the_experts_are_refused(daemon, tmp_path, groups, kept):
    grouping = {"n_group": groups, "topk_group": kept}
    folder = edited_copy(MODELS / "tiny-megrez", tmp_path / "model", **grouping)
    assert "topk_group" in refusal(daemon, folder)
