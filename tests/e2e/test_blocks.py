"""The diffusion families that decode in blocks, against the outputs of their makers' code."""

import json
import re

import numpy as np
import pytest

from support import CORPORA, MODELS, expect, problem, tar_of
from support.blocks import FAMILIES, block_model
from support.tensors import largest_gap, logits, read_config, read_file, read_folder, relative_gap

EXPECTED = json.loads((MODELS / "expected/blocks.json").read_text())
LOGITS = read_file(MODELS / "expected/blocks.safetensors")  # of the first 64 tokens
IDS = LOGITS["input_ids"]
SMALL = {"calibration": {"samples": 4, "length": 48}, "evaluation": False, "corpus": "prose"}


@pytest.fixture(scope="module")
def folders(daemon, tmp_path_factory):
    made = {family: block_model(family, tmp_path_factory.mktemp(family)) for family in FAMILIES}
    for family, folder in made.items():
        assert daemon.upload_checkpoint(family, folder)["family"] == family
    daemon.upload_corpus("prose", CORPORA / "prose-test.txt")
    return made


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"rotated": True}, {"transformed": True}])
def test_logits(folders, family, options):
    found = logits(folders[family], [IDS[:5], IDS, IDS[:34]], **options)[5 : 5 + len(IDS), :64]
    assert largest_gap(found, LOGITS[family]) < 1e-3


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("folders")
def test_decodes_of_prompts_that_end_anywhere_in_a_block(daemon, family):
    request = {"type": "generate", "model": family, "prompts": EXPECTED["prompts"], "exact": True}
    for case in EXPECTED["decodes"][family]:
        outputs = daemon.run(**request, **case["options"])["result"]["outputs"]
        assert [output["ids"] for output in outputs] == case["ids"], case["options"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("folders")
def test_every_method_keeps_the_function(daemon, tmp_path, family):
    """At 8 bits any method is near the source, unless it has misread the layer."""
    for method in (
        "rtn",
        "gptq",
        "awq",
        "smoothquant",
        "quarot",
        "flatquant",
        "fair-calib",
        "frontier",
        "clha",
    ):
        scheme = "w8a16" if method in ("rtn", "gptq", "awq", "clha") else "w8a8"
        probe = (
            {"probe": {"samples": 2, "window": 16}} if method in ("fair-calib", "frontier") else {}
        )
        job = daemon.run(checkpoint=family, method=method, scheme=scheme, **SMALL, **probe)
        found = logits(daemon.download(job["name"], tmp_path / method), [IDS])[:, :64]
        limit = 0.2 if family == "sdar-moe" else 0.1  # its routes change, by processor
        assert np.median([*map(relative_gap, found, LOGITS[family])]) < limit, method


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("folders")
def test_the_default_job_has_every_diagnostic(daemon, family):
    request = {"checkpoint": family, "scheme": "w4a4", "calibration": {"samples": 8}}
    request["evaluation"] = {"samples": 3, "window": 40, "domain_tokens": 48}
    job = daemon.run(**request)
    found = daemon.diagnostics(job)
    assert job["method"] == "frontier"
    assert found["flips"]["commits"] == 120
    assert 0 < found["flips"]["commit_kl"] < found["reference"]["flips"]["commit_kl"]
    assert 0 < found["perplexity"]["kl"] < found["reference"]["perplexity"]["kl"]
    assert found["stability_lag"]["teacher"][0] == 1
    assert found["mse_prob"]["unit"] == "block"
    assert found["tokens_per_step"]["teacher"] >= 1
    assert all(layer["error"] > 0 for layer in found["layers"])


@pytest.mark.usefixtures("folders")
def test_tokens_per_step_follow_the_threshold(daemon):
    artifact = daemon.run(checkpoint="sdar", method="rtn", evaluation=False)["name"]

    def pace(**options):
        evaluation = {"samples": 4, "window": 16, "prompt_length": 8, "domain_tokens": 0}
        job = daemon.run(
            type="evaluate",
            artifact=artifact,
            evaluation=evaluation | {"corpus": "prose"} | options,
        )
        return daemon.diagnostics(job)["tokens_per_step"]

    assert pace(threshold=1)["per_sequence"] == [1] * 4
    assert pace(threshold=1, steps=8)["per_sequence"] == [2] * 4
    assert pace(threshold=0)["per_sequence"] == [4] * 4
    assert 1 < pace(threshold=0.6)["teacher"] < 4
    rewriting = pace(policy="joint_threshold", threshold=0)
    assert rewriting["teacher"] <= 2  # a block takes one more step, to see that it is settled
    assert rewriting["rewritten"]["teacher"] > 0


def served_name(module):
    """SGLang's own name for the module that a checkpoint's is loaded into."""
    return re.sub(r"(gate|up)_proj$", "gate_up_proj", re.sub(r"[qkv]_proj$", "qkv_proj", module))


def matches(name, targets):
    return any(re.match(each[3:], name) if each[:3] == "re:" else each == name for each in targets)


@pytest.mark.parametrize("family", ["llada2", "sdar", "sdar-moe"])
@pytest.mark.parametrize("scheme", ["w4a16", "fp8"])
def test_artifacts_have_the_names_that_sglang_reads(daemon, folders, tmp_path, family, scheme):
    overrides = [{"match": "model.layers.0.*attn*", "scheme": "w8a16"}]
    request = {"checkpoint": family, "scheme": scheme, "method": "rtn", "evaluation": False}
    job = daemon.run(
        **request, overrides=overrides if "sdar" in family and "w4" in scheme else None
    )
    folder = daemon.download(job["name"], tmp_path)
    assert "sglang" in json.dumps(json.loads((folder / "quantd.json").read_text())["runtimes"])
    source, written = read_folder(folders[family]), read_folder(folder)
    linears = {
        n.removesuffix(".weight") for n in source if re.search(r"(proj|value|dense)\.weight", n)
    }
    suffixes = ["_packed", "_scale", "_shape"] if scheme == "w4a16" else ["", "_scale"]
    wanted = {f"{module}.weight{suffix}" for module in linears for suffix in suffixes}
    assert set(written) == wanted | set(source) - {f"{module}.weight" for module in linears}

    # These classes do not tell SGLang what their fused modules are made of.
    config = read_config(folder)["quantization_config"]
    for module in linears:
        assert not matches(served_name(module), config["ignore"])
        groups = config["config_groups"].values()
        own = [g for g in groups if g["targets"] == ["Linear"] or matches(module, g["targets"])]
        assert len(own) == 1
        assert own[0]["targets"] == ["Linear"] or matches(served_name(module), own[0]["targets"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"block_length": 8}, "blocks are 4 tokens long"),
        ({"window": 8, "steps": 9}, "Lower it to 8"),
        ({"policy": "entropy"}, "Choose threshold"),
    ],
)
@pytest.mark.usefixtures("folders")
def test_decoding_that_the_model_cannot_do_is_refused(daemon, options, words):
    request = {"type": "generate", "model": "sdar", "prompts": ["a"]} | options
    assert words in problem(daemon.post("/v1/jobs", json=request), 422)


@pytest.mark.usefixtures("folders")
def test_gguf_is_refused_since_llama_cpp_has_no_blocks(daemon):
    request = {"checkpoint": "sdar", "scheme": "Q4_K_M"}
    assert "llama.cpp does not have" in problem(daemon.post("/v1/jobs", json=request), 422)


def test_routing_by_blocks_is_refused_by_name(daemon, tmp_path):
    folder = block_model("llada2", tmp_path, expert_capacity=48)
    assert "expert_capacity" in problem(daemon.put("/v1/checkpoints/x", data=tar_of(folder)), 422)


def test_bd3lm_as_it_was_published_has_to_be_named(daemon, tmp_path):
    """Its config is that of a model with no blocks."""
    daemon.upload_checkpoint(
        "Qwen3-bd3lm", block_model("bd3lm-qwen3", tmp_path / "a", block_size=None)
    )
    request = {"checkpoint": "Qwen3-bd3lm", "method": "rtn", "scheme": "w8a16", "evaluation": False}
    assert "`family`" in problem(daemon.post("/v1/jobs", json=request), 422)
    job = daemon.run(**request, family="bd3lm-qwen3")
    wanted = logits(block_model("bd3lm-qwen3", tmp_path / "b", block_size=32), [IDS])
    assert relative_gap(logits(daemon.download(job["name"], tmp_path / "c"), [IDS]), wanted) < 0.05


@pytest.mark.usefixtures("folders")
def test_a_dry_run_counts_the_steps(daemon):
    def seconds(window):
        request = {"type": "generate", "model": "llada2", "prompts": ["a"] * 64, "window": window}
        return expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)["estimate"][
            "seconds"
        ]

    assert seconds(192) > 2 * seconds(32)
