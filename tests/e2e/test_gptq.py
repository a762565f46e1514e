"""GPTQ against the textbook, and the faults that users of other tools have reported."""

import numpy as np
import pytest

from support import CORPORA, MODELS, problem, tar_of
from support.gptq import agreement, rows_of_ids
from support.tensors import (
    dequantize,
    edited_copy,
    inspect,
    logits,
    packed_linears,
    read_config,
    read_folder,
    relative_gap,
)

DREAM, MEGREZ = MODELS / "tiny-dream", MODELS / "tiny-megrez"
SAMPLES = np.random.default_rng(0).integers(0, 1000, (16, 64))
QUICK = {"corpus": "random", "calibration": {"samples": 16, "length": 64}, "evaluation": False}
QUICK |= {"format": "quantd"}
JUDGED = {"corpus": "prose", "calibration": {"samples": 24, "length": 128}}
JUDGED |= {"evaluation": {"samples": 8, "length": 128, "domain_tokens": 0}}


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon):
    daemon.upload_checkpoint("dream", DREAM)
    daemon.upload_checkpoint("megrez", MEGREZ)
    daemon.upload_corpus("random", rows_of_ids(SAMPLES))
    daemon.upload_corpus("prose", CORPORA / "prose-calibration.txt")


@pytest.fixture
def make(daemon, tmp_path):
    """Runs a job, and gives it with its diagnostics and its artifact's folder."""

    def run(**request):
        job = daemon.run(**QUICK | request)
        return job, daemon.diagnostics(job), daemon.download(job["name"], tmp_path / job["name"])

    return run


@pytest.fixture
def variant(daemon, tmp_path):
    """Uploads an edited copy of a checkpoint, and gives its name."""

    def upload(source, edit=None, **config):
        folder = edited_copy(source, tmp_path / "variant", edit, **config)
        return daemon.upload_checkpoint(tmp_path.name, folder)["name"]

    return upload


def linears_of(diagnostics):
    return [linear for block in diagnostics["layers"] for linear in block.get("linears", [])]


def all_finite(folder):
    return all(np.isfinite(tensor).all() for tensor in read_folder(folder).values())


@pytest.mark.parametrize(
    ("bits", "options"),
    [
        (2, {"group_size": 32}),
        (3, {"group_size": 32, "clip_search": False}),
        (4, {"group_size": 0}),
        (8, {"group_size": 32, "symmetric": False}),
        (4, {"weighting": "window", "probe": {"window": 16}}),
    ],
)
def test_codes_are_the_textbooks(make, bits, options):
    request = {"checkpoint": "dream", "method": "gptq", "scheme": f"w{bits}a16"} | options
    _, found, folder = make(**request, exact=True)
    source, written = read_folder(DREAM), read_folder(folder)
    x = source["model.embed_tokens.weight"][SAMPLES.ravel()].astype("f8")
    x *= source["model.layers.0.input_layernorm.weight"] / np.sqrt((x**2).mean(1)[:, None] + 1e-6)
    weights = np.tile([0.1] * 47 + [1] * 16 + [0.1] if "probe" in options else [1] * 64, 16)
    hessian, error = x.T * weights @ x / weights.sum(), 0
    for module in (f"model.layers.0.self_attn.{name}_proj" for name in "qkv"):
        weight = source[f"{module}.weight"]
        assert agreement(written, module, bits, weight, hessian) >= 0.999
        change = weight - dequantize(written, module, bits)
        error += np.trace(change @ hessian @ change.T)
    assert linears_of(found)[0]["error"] == pytest.approx([error], rel=1e-3)
    assert linears_of(make(**request)[1])[0]["error"] == pytest.approx([error], rel=0.01)


def test_each_refinement_lowers_the_divergence(make):
    steps = [
        {"method": "rtn"},
        {"method": "clha", "aggregation": "primary", "clip_search": False},
        {"method": "clha", "clip_search": False},
        {"method": "clha"},
        {"method": "clha", "correction": "auto"},
        {"method": "clha-mp", "correction": "auto"},
    ]
    base = JUDGED | {"checkpoint": "megrez", "scheme": "w2a16", "targets": "experts"}
    base["calibration"] = {"samples": 96, "length": 128}
    base["evaluation"] = JUDGED["evaluation"] | {"reference": False}
    runs = [make(**base | step) for step in steps]
    divergences = [found["perplexity"]["kl"] for _, found, _ in runs]
    assert divergences == sorted(set(divergences), reverse=True)
    bits = {entry["modules"][0]: entry["bits"] for entry in packed_linears(runs[-1][2])}
    assert len(bits) == 6 * 2 + 2 * 2
    assert all(value == 2 + ("shared_experts" in name) for name, value in bits.items())
    assert [entry["layer"] for entry in runs[0][1]["experts"]] == [1, 2, 3, 4, 5, 6]


def test_sharper_routing_changes_the_model_but_not_the_artifact_config(daemon, make):
    base = JUDGED | {"checkpoint": "megrez", "method": "rtn"}
    job, sharp, folder = make(**base, router_sharpness=4)
    assert sharp["perplexity"]["teacher"] > make(**base)[1]["perplexity"]["teacher"]
    again = daemon.run(type="evaluate", artifact=job["name"], evaluation=JUDGED["evaluation"])
    assert daemon.diagnostics(again)["perplexity"] == sharp["perplexity"]
    assert read_config(folder).items() > read_config(MEGREZ).items()


@pytest.mark.parametrize("rounding", ["nearest", "gptq"])
def test_learned_transforms_work_on_experts(make, rounding):
    base = JUDGED | {"checkpoint": "megrez", "scheme": "w4a4"}
    calibration = JUDGED["calibration"] | {"epochs": 2}
    _, found, _ = make(**base | {"calibration": calibration}, method="flatquant", rounding=rounding)
    assert found["perplexity"]["kl"] < 0.8 * make(**base, method="rtn")[1]["perplexity"]["kl"]


def test_quarot_keeps_the_function_and_tames_activations(make):
    _, _, folder = make(checkpoint="dream", method="quarot", scheme="w8a8")
    assert relative_gap(logits(folder, SAMPLES[:1]), logits(DREAM, SAMPLES[:1])) < 0.05
    base = {"checkpoint": "dream", "scheme": "w4a4", "evaluation": {"samples": 4, "steps": 4}}
    base["evaluation"]["domain_tokens"] = 0
    rotated, plain = (make(**JUDGED | base, method=method)[1] for method in ("quarot", "gptq"))
    assert rotated["layers"][-1]["error"] < plain["layers"][-1]["error"] / 2


@pytest.mark.parametrize("ids", [[5, 6, 7, 8], [9] * 256])
def test_a_singular_hessian_raises_the_damping(daemon, make, ids):
    daemon.upload_corpus(f"few{len(ids)}", rows_of_ids([ids]))
    request = {"corpus": f"few{len(ids)}", "calibration": {}, "damping": 1e-9}
    job, found, folder = make(checkpoint="dream", method="gptq", **request)
    assert any("fewer calibration tokens" in warning for warning in job["warnings"])
    assert all(linear["damping"][0] > 1e-9 for linear in linears_of(found))
    assert all_finite(folder)


def test_huge_and_identical_channels(make, variant):
    def edit(tensors):
        tensors["model.layers.0.input_layernorm.weight"][[3, 4, 7]] = 1, 1, 2**14
        embedding = tensors["model.embed_tokens.weight"]
        embedding[:, 4] = embedding[:, 3]

    _, found, folder = make(checkpoint=variant(DREAM, edit), method="gptq", scheme="w8a8")
    first = linears_of(found)[0]
    assert first["largest_input"]["channel"] == 7
    assert 0 < first["error"][0] / first["signal"][0] < 1e-3
    assert all_finite(folder)


def test_values_beyond_fp16_are_kept_and_reported(make, variant):
    def edit(tensors):
        for module in ("self_attn.q_proj", "self_attn.k_proj", "mlp.gate_proj", "mlp.up_proj"):
            tensors[f"model.layers.0.{module}.weight"] *= 512

    _, found, folder = make(**JUDGED, checkpoint=variant(MEGREZ, edit), method="gptq")
    assert linears_of(found)[3]["largest_input"]["value"] > 65504
    assert found["perplexity"]["kl"] >= 0
    assert read_config(folder)["torch_dtype"] == "bfloat16"
    assert all_finite(folder)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "clha", "correction": "auto"},
        {"method": "flatquant", "rounding": "gptq", "calibration": {"length": 64, "epochs": 1}},
    ],
)
def test_an_idle_expert_is_rounded_and_no_router_is(make, variant, options):
    def edit(tensors):
        for layer in (1, 2, 3):
            tensors[f"model.layers.{layer}.mlp.gate.e_score_correction_bias"][15] = -8

    job, found, folder = make(checkpoint=variant(MEGREZ, edit), scheme="w8a16", **options)
    assert any("nearest rounding" in warning for warning in job["warnings"])
    for entry in found["experts"][:3]:
        assert entry["tokens"][15] == 0
        assert sum(entry["tokens"]) == 2 * SAMPLES.size
        assert {"expert": 15, "input": "expert_down", "reason": "no_tokens"} in entry["fallbacks"]
    source, written = read_folder(MEGREZ), read_folder(folder)
    idle = "model.layers.1.mlp.experts.15.up_proj"
    sizes = [np.linalg.norm(dequantize(written, idle.replace("15", e), 8)) for e in ("14", "15")]
    assert 0.5 < sizes[1] / sizes[0] < 2
    if options["method"] == "clha":
        assert relative_gap(dequantize(written, idle, 8), source[f"{idle}.weight"]) < 0.01
    for name, tensor in source.items():
        if "_proj" in name:
            assert name not in written
            assert {f"{name}_packed", f"{name}_scale"} <= written.keys()
        elif "bias" not in name:
            assert np.array_equal(written[name], tensor)
    assert all_finite(folder)


@pytest.mark.parametrize("one_pass", [False, True])
def test_experts_go_in_groups_on_a_small_device_with_the_same_result(tmp_path, one_pass):
    whole, grouped = (
        inspect(
            MEGREZ,
            SAMPLES[:8],
            "gptq",
            one_pass=one_pass,
            memory=memory,
            report=tmp_path / str(memory),
        )
        for memory in (10**12, 10**6)
    )
    assert len(whole) == 3 * 7 + 16 * 3
    assert all(np.array_equal(whole[name], grouped[name]) for name in whole)
    assert (tmp_path / str(10**12)).read_text() == (tmp_path / str(10**6)).read_text()


def test_an_expert_with_one_token(daemon, make):
    daemon.upload_corpus("two", rows_of_ids([[5, 6]]))
    _, found, folder = make(checkpoint="megrez", corpus="two", calibration={}, method="clha")
    assert 1 in found["experts"][0]["tokens"]
    assert all_finite(folder)


def test_experts_that_are_fused_in_another_layout_are_refused(daemon, tmp_path):
    def fuse(tensors):
        names = [f"model.layers.1.mlp.experts.{e}.down_proj.weight" for e in range(16)]
        tensors["model.layers.1.mlp.experts.down_proj"] = np.stack(
            [tensors.pop(n).reshape(2, -1) for n in names]
        )

    body = tar_of(edited_copy(MEGREZ, tmp_path / "fused", fuse))
    assert "experts fused in one tensor" in problem(daemon.put("/v1/checkpoints/f", data=body), 422)


@pytest.mark.parametrize("method", ["gptq", "quarot"])
def test_a_tied_head_is_stored_once_unless_it_must_differ(daemon, make, variant, tmp_path, method):
    name = variant(DREAM, lambda tensors: tensors.pop("lm_head.weight"), tie_word_embeddings=True)
    job, _, folder = make(checkpoint=name, method=method, scheme="w8a16")
    tied = method == "gptq"
    assert read_config(folder)["tie_word_embeddings"] == tied
    assert ("lm_head.weight" not in read_folder(folder)) == tied
    assert (
        relative_gap(logits(folder, SAMPLES[:1]), logits(tmp_path / "variant", SAMPLES[:1])) < 0.03
    )
    assert 0.85 < daemon.artifact(job["name"])["quantized_share"] < 0.91


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"group_size": 128}, ["model.layers.0.mlp.down_proj", "448", "32, 64"]),
        ({"method": "quarot"}, ["shared experts", "clha"]),
        ({"method": "fair-calib"}, ["causal"]),
        ({"method": "clha-mp", "scheme": "w8a16"}, ["8-bit"]),
        ({"checkpoint": "dream", "method": "clha-mp"}, ["no always-on expert"]),
        ({"checkpoint": "dream", "targets": "experts"}, ["no experts"]),
        ({"evaluation": {"policy": "entropy"}}, ["greedy"]),
    ],
)
def test_what_cannot_work_is_refused_at_submission(daemon, request_, words):
    detail = problem(daemon.post("/v1/jobs", json=QUICK | {"checkpoint": "megrez"} | request_), 422)
    assert all(word in detail for word in words), detail
