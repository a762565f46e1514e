"""Vision-language models, whose text models are quantized, against transformers and llama.cpp."""

import json
import shutil
from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers
from checkpoints import DELTA, GEMMA, GEMMA4_LARGE, GEMMA4_SMALL, QWEN_EXPERTS, SIZES, randomize
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from test_gguf import EXACT, WIDE, gap_to_llama_cpp, keys_of
from test_loader import loader
from transformers import AutoModelForImageTextToText

from support import MODELS, problem
from support.client import tar_of
from support.gptq import rows_of_ids
from support.llama import upload
from support.tensors import largest_gap, logits, read_config

IDS = np.random.default_rng(3).integers(20, 1000, (4, 40))
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
ROPE = {"rope_type": "yarn", "rope_theta": 1e3, "factor": 4.0, "mscale": 1.0, "mscale_all_dim": 1.0}
ROPE |= {"original_max_position_embeddings": 48, "llama_4_scaling_beta": 0.5}
MINISTRAL = {"model_type": "ministral3", "head_dim": 32, "rope_parameters": ROPE}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
QWEN_TOWER |= {"out_hidden_size": 64, "patch_size": 4, "num_position_embeddings": 16}
WRAPPERS = {
    "gemma3": ("gemma3", GEMMA | {"sliding_window_pattern": 2}, {"mm_tokens_per_image": 4}),
    "mistral3": ("mistral3", {"model_type": "mistral", "sliding_window": None}, {}),
    "ministral3": ("mistral3", MINISTRAL | {"max_position_embeddings": 192}, {}),
    "qwen3.5": ("qwen3_5", DELTA, {"vision_config": QWEN_TOWER}),
    "qwen3.5-moe": ("qwen3_5_moe", DELTA | QWEN_EXPERTS, {"vision_config": QWEN_TOWER}),
    "gemma4": ("gemma4", GEMMA4_SMALL, {"vision_config": TOWER | {"num_key_value_heads": 2}}),
    "gemma4-unified": ("gemma4_unified", GEMMA4_LARGE, {"vision_config": {"mm_embed_dim": 32}}),
}
RTN = {"method": "rtn", "evaluation": False}


def wrapped_model(folder, name, **sizes):
    model_type, text, outer = deepcopy(WRAPPERS[name])
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=SIZES | sizes | text,
        image_token_index=10,
        tie_word_embeddings=name != "mistral3",
        **{"vision_config": dict(TOWER)} | outer,
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config).eval()
    randomize(model)
    model.save_pretrained(folder)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / file, folder)
    return model.requires_grad_(False)


def gap_to(model, folder):
    with torch.no_grad():
        wanted = model(input_ids=torch.tensor(IDS)).logits.numpy()
    return largest_gap(logits(folder, IDS).reshape(wanted.shape), wanted)


@pytest.mark.parametrize("name", WRAPPERS)
def test_logits_are_those_of_transformers(tmp_path, name):
    model = wrapped_model(tmp_path, name)
    assert gap_to(model, tmp_path) < 1e-4
    in_memory = {key: value.clone() for key, value in model.state_dict().items()}
    save_file(in_memory, tmp_path / "model.safetensors")
    assert gap_to(model, tmp_path) < 1e-4


MIXED = [{"match": "*.0.*_attn.*", "scheme": "none"}, {"match": "*.1.*_attn.*", "scheme": "w8a16"}]


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("overrides", [None, MIXED])
def test_transformers_loads_the_artifact_with_its_towers(daemon, tmp_path, name, overrides):
    source = wrapped_model(tmp_path / "source", name)
    daemon.upload_corpus("ids", rows_of_ids(IDS))
    job = daemon.run(
        checkpoint=upload(daemon, tmp_path / "source"),
        corpus="ids",
        calibration={"samples": 4, "length": 40},
        evaluation={"samples": 1, "window": 4, "domain_tokens": 12},
        overrides=overrides,
    )
    folder = daemon.download(job["name"], tmp_path / "artifact")
    assert "AutoModelForImageTextToText" in (folder / "README.md").read_text()
    model, keys = AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)
    assert not any(keys.values()), keys
    # transformers rounds fused experts' weights to bf16.
    assert gap_to(model, folder) < (0.05 if "moe" in name else 1e-4) < gap_to(source, folder)
    towers = {k: v for k, v in source.state_dict().items() if "vis" in k or "projector" in k}
    assert len(towers) > 5
    assert all(torch.equal(model.state_dict()[key], value) for key, value in towers.items())


@pytest.mark.parametrize("name", WRAPPERS)
def test_the_loader_gives_the_text_model(daemon, tmp_path, name):
    wrapped_model(tmp_path / "source", name)
    job = daemon.run(checkpoint=upload(daemon, tmp_path / "source"), format="quantd", **RTN)
    folder = daemon.download(job["name"], tmp_path / "artifact")
    assert gap_to(loader.load(folder), folder) < 1e-4


@pytest.mark.parametrize("name", WRAPPERS)
def test_llama_cpp_runs_the_text_model(daemon, tmp_path, name):
    """The prompt runs past Ministral's original context, where its queries grow."""
    model = wrapped_model(tmp_path / "source", name, **WIDE)
    job = daemon.run(checkpoint=upload(daemon, tmp_path / "source"), scheme="F32", **RTN)
    folder = daemon.download(job["name"], tmp_path / "artifact")

    def in_transformers(_, sequences):
        assert len(sequences[0]) > ROPE["original_max_position_embeddings"]
        return model(input_ids=torch.tensor(np.array(sequences))).logits[0].numpy()

    limit = 2e-3 if "gemma" in name else EXACT  # llama.cpp looks GELU up in fp16
    assert gap_to_llama_cpp(folder, reference=in_transformers) < limit
    if name == "ministral3":
        assert keys_of(folder)["mistral3.context_length"] == 192


def test_an_adapter_is_merged_only_into_the_text_model(daemon, tmp_path):
    for part in ("language_model", "vision_tower"):
        lora = LoraConfig(r=2, target_modules=f".*{part}.*q_proj", init_lora_weights=False)
        model = get_peft_model(wrapped_model(tmp_path / part, "gemma3"), lora)
        model.save_pretrained(tmp_path / part)
        if part == "language_model":
            assert gap_to(model, tmp_path / part) < 1e-4
    refusal = problem(daemon.put("/v1/checkpoints/tower", data=tar_of(tmp_path / part)), 422)
    assert "merge_and_unload" in refusal


def test_a_text_config_may_leave_most_to_the_defaults(tmp_path):
    text = {"model_type": "gemma3_text", "hidden_size": 32, "intermediate_size": 32}
    text |= {"num_hidden_layers": 6, "sliding_window": 9, "vocab_size": 1024}
    text["rope_scaling"] = {"factor": 8.0, "rope_type": "linear"}
    wrapped_model(tmp_path, "gemma3")
    config = read_config(tmp_path) | {"text_config": text}
    del config["tie_word_embeddings"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = AutoModelForImageTextToText.from_config(
        transformers.AutoConfig.from_pretrained(tmp_path)
    )
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert gap_to(model.eval(), tmp_path) < 1e-4
