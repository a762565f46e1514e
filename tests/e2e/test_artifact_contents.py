"""What goes into an artifact, and what its manifest and card say of it."""

import hashlib
import json
import math
import uuid

import numpy as np
import pytest

from support import CORPORA, problem
from support.folders import add_files, contents_of, lora, plain_llama, update_json
from support.small import first_layers
from support.tensors import read_config, read_file, read_folder, write_file


@pytest.fixture
def upload(daemon):
    def upload(folder):
        return daemon.upload_checkpoint(uuid.uuid4().hex, folder)["name"]

    return upload


@pytest.fixture
def quantize(daemon, upload, tmp_path):
    def quantize(source, **options):
        job = daemon.run(checkpoint=upload(source), method="rtn", evaluation=False, **options)
        return daemon.download(job["name"], tmp_path / job["name"])

    return quantize


def manifest_of(folder):
    return json.loads((folder / "quantd.json").read_text())


def model_of(folder):
    """All but the two files that name the checkpoint."""
    return {k: v for k, v in contents_of(folder).items() if k not in ("quantd.json", "README.md")}


def test_a_trainers_folder_gives_the_clean_ones_artifact(quantize, tmp_path):
    source = plain_llama(tmp_path / "source")
    clean = quantize(source)
    stray = [".env", "runs/events.1", "checkpoint-500/config.json", "train.py", "Thumbs.db"]
    found = quantize(add_files(source, dict.fromkeys(stray, "hunter2")))
    assert model_of(found) == model_of(clean)
    for content in contents_of(found).values():
        assert not [word for word in ("hunter2", *stray) if word.encode() in content]


def test_paths_and_tokens_are_taken_out_of_configs(quantize, tmp_path):
    source = plain_llama(tmp_path / "source")
    kept = {"vocab_file": "vocab.json", "note": '"name_or_path": "a/b"', "sep": "/"}
    update_json(source / "tokenizer_config.json", **kept)
    update_json(source / "generation_config.json", top_k=5)
    clean = quantize(source)
    update_json(source / "config.json", _name_or_path="/home/someone/run")
    update_json(source / "generation_config.json", cache_dir="/home/someone/cache")
    private = {"tokenizer_file": "C:\\Users\\someone\\tokenizer.json", "token": "hf_" + "x" * 34}
    path = source / "tokenizer_config.json"
    config = {"name_or_path": "someone"} | json.loads(path.read_text()) | private
    path.write_text(json.dumps(config, indent=2))
    assert model_of(quantize(source)) == model_of(clean)
    assert kept.items() <= json.loads((clean / "tokenizer_config.json").read_text()).items()


@pytest.mark.parametrize("infinity", [math.inf, {"__float__": "Infinity"}])
def test_infinity_keeps_its_spelling(quantize, tmp_path, infinity):
    folder = quantize(plain_llama(tmp_path / "source", limit=[0.0, infinity]))
    assert read_config(folder)["limit"] == [0.0, infinity]


def test_a_trainers_config_and_a_second_copy_of_the_head_leave_no_trace(quantize, tmp_path):
    source = plain_llama(tmp_path / "source", tie_word_embeddings=True)
    tensors = read_folder(source)
    del tensors["lm_head.weight"]
    write_file(source / "model.safetensors", tensors)
    clean = quantize(source)
    head = {"lm_head.weight": tensors["model.embed_tokens.weight"]}
    write_file(source / "model.safetensors", tensors | head)
    update_json(
        source / "config.json",
        architectures=["FSDPLlamaForCausalLM"],
        quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True},
    )
    assert model_of(quantize(source)) == model_of(clean)


def test_an_adapter_brings_its_tokenizer_and_licence_and_leaves_no_other_file(
    quantize, upload, tmp_path
):
    source = plain_llama(tmp_path / "source")
    adapter = lora(tmp_path / "adapter")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (adapter / name).write_text((source / name).read_text() + "\n\n")
    add_files(source, {"LICENSE": "base", "README.md": "base", "chat_template.jinja": "base"})
    add_files(adapter, {"LICENSE": "tuned", "README.md": "base_model: /home/someone/base"})
    name = upload(adapter)
    found = contents_of(quantize(source, adapter=name))
    copied = {k: v for k, v in found.items() if not k.startswith(("model", "quantd", "config"))}
    assert f"`{name}` was merged" in copied.pop("README.md").decode()
    assert copied == {
        "LICENSE": b"base",
        "LICENSE.adapter": b"tuned",
        "README.source.md": b"base",
        "tokenizer.json": (adapter / "tokenizer.json").read_bytes(),
        "tokenizer_config.json": (adapter / "tokenizer_config.json").read_bytes(),
    }
    assert not [path for path, content in found.items() if b"/home/someone" in content]


def test_an_adapter_beside_the_weights_is_merged_and_recorded(quantize, upload, tmp_path):
    source = plain_llama(tmp_path / "source")
    base = quantize(source)
    named = quantize(source, adapter=upload(lora(tmp_path / "adapter")))
    beside = quantize(lora(source))
    assert model_of(beside) == model_of(named) != model_of(base)
    assert [manifest_of(f).get("adapter_merged") for f in (base, named, beside)] == [None, 1, 1]
    assert "was merged" in (beside / "README.md").read_text()


@pytest.mark.parametrize("kind", ["compressed-tensors", "gguf"])
def test_unused_tensors_are_carried_and_listed(quantize, tmp_path, kind):
    value, draft = np.full((1, 64), 0.5), np.eye(2)
    source = plain_llama(tmp_path / "source", extra={"v_head.summary.weight": value})
    write_file(source / "mtp.safetensors", {"mtp.x.weight": draft})
    folder = quantize(source, format=kind)
    assert np.array_equal(read_file(folder / "mtp.safetensors")["mtp.x.weight"], draft)
    assert np.array_equal(read_folder(folder)["v_head.summary.weight"], value)
    assert sorted(manifest_of(folder)["carried"]) == ["mtp.x.weight", "v_head.summary.weight"]
    if kind == "gguf":
        assert "left out of the model's file" in (folder / "README.md").read_text()
    else:
        ignored = read_config(folder)["quantization_config"]["ignore"]
        assert sorted(ignored) == ["lm_head", "mtp.x", "v_head.summary"]


def test_a_missed_gate_is_in_the_files_and_a_met_one_changes_none(daemon, upload, tmp_path):
    daemon.upload_corpus("prose", CORPORA / "prose-test.txt")
    request = {"checkpoint": upload(plain_llama(tmp_path / "source")), "method": "rtn"}
    request["evaluation"] = {"corpus": "prose", "samples": 8, "length": 128, "domain_tokens": 0}
    gates = {"none": None, "met": {"kl": 100}, "missed": {"kl": 1e-9}}
    for name, limits in gates.items():
        daemon.wait(daemon.submit(name=name, gates=limits, **request))
    none, met, missed = (daemon.download(name, tmp_path / name) for name in gates)
    assert contents_of(met) == contents_of(none)
    assert model_of(missed) == model_of(none)
    assert "missed" not in (none / "README.md").read_text()
    (verdict,) = manifest_of(missed)["gates"]
    assert (verdict["gate"], verdict["passed"]) == ("kl", False)
    assert f"| `kl` | 1e-09 | {verdict['value']:g} | missed |" in (missed / "README.md").read_text()
    hashes = {k: hashlib.sha256(v).hexdigest() for k, v in contents_of(missed).items()}
    assert {file["path"]: file["sha256"] for file in daemon.artifact("missed")["files"]} == hashes
    del hashes["quantd.json"]
    assert {file["path"]: file["sha256"] for file in manifest_of(missed)["files"]} == hashes


@pytest.mark.parametrize(
    ("code", "options", "runtimes", "words"),
    [
        (True, {}, ["transformers"], 'AutoModel.from_pretrained("FOLDER", dtype="auto", trust_'),
        (True, {"symmetric": False, "format": "compressed-tensors"}, [], "With quantd only"),
        (True, {"format": "quantd"}, ["pytorch"], 'load("FOLDER", trust_remote_code=True)'),
        (False, {}, [], "without the model's code"),
        (False, {"format": "gguf"}, ["llama.cpp"], "llama-diffusion-cli -m"),
    ],
)
def test_a_family_with_its_own_code(quantize, tmp_path, code, options, runtimes, words):
    source = first_layers("dream", tmp_path, 1)
    if code:
        update_json(source / "config.json", auto_map={"AutoModel": "modeling_dream.DreamModel"})
        add_files(source, {"modeling_dream.py": "pass"})
    folder = quantize(source, **options)
    card = (folder / "README.md").read_text()
    assert manifest_of(folder)["runtimes"] == ["quantd", *runtimes]
    assert (folder / "modeling_dream.py").exists() == code
    assert words in card
    assert ("transformers 4.57" in card) == (runtimes != ["llama.cpp"])


@pytest.mark.parametrize(("group", "servers"), [(8, []), (16, ["vllm"]), (32, ["vllm", "sglang"])])
def test_servers_are_listed_only_for_groups_that_they_have(quantize, tmp_path, group, servers):
    folder = quantize(plain_llama(tmp_path / "source"), group_size=group)
    assert manifest_of(folder)["runtimes"] == ["quantd", "transformers", *servers]


def test_parallel_sizes_divide_the_padded_vocabulary(quantize, tmp_path):
    """vLLM pads 1,032 rows to 1,088, which 3 and 6 do not divide."""
    folder = quantize(plain_llama(tmp_path / "source", heads=6), group_size=32)
    assert manifest_of(folder)["tensor_parallel_sizes"] == [1, 2]


def test_a_rotation_is_refused_where_it_would_spoil_a_carried_head(daemon, tmp_path):
    source = plain_llama(tmp_path / "source")
    write_file(source / "mtp.safetensors", {"mtp.x.weight": np.ones((2, 2), np.float32)})
    daemon.upload_checkpoint("drafting", source)
    request = {"checkpoint": "drafting", "method": "quarot", "rounding": "nearest"}
    assert "mtp.x.weight" in problem(daemon.post("/v1/jobs", json=request), 422)
