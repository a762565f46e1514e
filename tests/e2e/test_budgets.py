"""What chooses each tensor's grid: llama.cpp's names, `target_bytes` and `overrides`."""

import json
import re

import pytest
from test_gguf import random_checkpoint

from support import MODELS, expect, problem, run_quantd
from support.tensors import inspect, read_config, read_folder, relative_gap

RTN = {"checkpoint": "llada", "method": "rtn", "evaluation": False}
TEXT = {"calibration": {"samples": 2, "length": 64}}
BRIEF = {"domain_tokens": 12, "own_text": False}


@pytest.fixture(scope="module", autouse=True)
def wide(daemon, tmp_path_factory):
    """Its widths fit every type of ggml's, and its head is its embedding."""
    for family in ("llada", "megrez"):
        daemon.upload_checkpoint(family, MODELS / f"tiny-{family}")
    folder = tmp_path_factory.mktemp("wide") / "model"
    random_checkpoint(folder, biases=False, num_hidden_layers=2, tie_word_embeddings=True)
    daemon.upload_checkpoint("wide", folder)
    return folder


def rules(*pairs):
    return [{"match": match, "scheme": scheme} for match, scheme in pairs]


def dry_run(daemon, **options):
    return daemon.post("/v1/jobs", params={"dry_run": "true"}, json=RTN | options)


def weights_bytes(daemon, job):
    files = daemon.artifact(job["name"])["files"]
    return sum(file["bytes"] for file in files if file["path"].endswith((".gguf", ".safetensors")))


def modules_of(daemon, job):
    return {row["name"]: row for row in daemon.diagnostics(job)["tensors"]["modules"]}


def types_of(daemon, job):
    return {name: row["type"] for name, row in modules_of(daemon, job).items()}


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"scheme": "q4_k_m"}, ("Q4_K_M", "gguf", "frontier")),
        ({"scheme": "Q5_K"}, ("Q5_K_M", "gguf", "frontier")),
        ({"scheme": "Q6_K"}, ("Q6_K", "gguf", "frontier")),
        ({"scheme": "iq4_nl"}, ("IQ4_NL", "gguf", "frontier")),
        ({"scheme": "Q8_0"}, ("Q8_0", "gguf", "rtn")),
        ({"scheme": "bf16", "effort": "best"}, ("BF16", "gguf", "rtn")),
        ({"format": "gguf"}, ("Q4_K_M", "gguf", "frontier")),
        ({"format": "gguf", "group_size": 64}, ("w4a16", "gguf", "frontier")),
        ({"target_bytes": 2_000_000}, ("mixed", "compressed-tensors", "frontier")),
        (
            {"scheme": "w8a16", "overrides": rules(("*.down_proj", "w4a16"))},
            ("w8a16", "compressed-tensors", "frontier"),
        ),
    ],
)
def test_defaults(daemon, options, wanted):
    plan = expect(dry_run(daemon, checkpoint="wide", method="auto", **TEXT, **options), 200)
    assert (plan["scheme"], plan["format"], plan["method"]) == wanted
    if wanted[0] in ("Q4_K_M", "mixed"):
        assert plan["block_input"] == "quantized"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scheme": "Q4_K_M", "format": "quantd"}, "needs the format gguf"),
        ({"scheme": "Q4_K_M", "checkpoint": "megrez"}, "give target_bytes or a scheme"),
        ({"scheme": "Q4_0", "checkpoint": "megrez"}, "does not have this model family"),
        ({"scheme": "Q4_K_M", "group_size": 32}, "decides group_size"),
        ({"scheme": "Q4_K_M", "target_bytes": 10**6}, "each set the size"),
        ({"scheme": "Q4_K_M", "overrides": rules(("*.blocks.*", "none"))}, "a larger name"),
        ({"scheme": "BF16", "method": "gptq"}, "quantizes nothing"),
        ({"scheme": "w8a8", "target_bytes": 10**6}, "does not go with w8a8"),
        ({"scheme": "nvfp4", "target_bytes": 10**6}, "does not go with nvfp4"),
        ({"scheme": "mixed"}, "needs target_bytes"),
        ({"method": "flatquant", "target_bytes": 10**6}, "need a fixed scheme"),
        ({"checkpoint": "megrez", "method": "clha-mp", "target_bytes": 10**7}, "Choose clha"),
        ({"split_bytes": 10**6}, "only for the format gguf"),
        ({"overrides": "*.q_proj"}, "a list of"),
        ({"overrides": [{"match": "*"}]}, "overrides[0] must have"),
        ({"overrides": rules(("*", "Q4_K_M"))}, "overrides[0].scheme must be one of none"),
        ({"overrides": rules(("q_proj", "none"))}, "such as model.transformer.blocks.0.q_proj"),
        ({"overrides": rules(("*", "none"))}, "nothing to quantize"),
        ({"overrides": rules(("*.wte", "w8a16"))}, "only the format gguf quantizes"),
        ({"overrides": rules(("*.ln_f", "w8a16"))}, "never quantized"),
        ({"overrides": rules(("*.v_proj", "w8a16"))}, "vLLM and SGLang fuse"),
        ({"overrides": rules(("*.v_proj", "none")), "format": "gguf"}, "whether they are"),
        ({"overrides": rules(("*.v_proj", "w4a4")), "format": "quantd"}, "their activations"),
        ({"overrides": rules(("*.ff_out", "w8a8")), "format": "gguf"}, "quantized activations"),
        ({"overrides": rules(("*", "Q4_K")), "format": "quantd"}, "needs the format gguf"),
        ({"checkpoint": "megrez", "overrides": rules(("*.experts.3.*", "none"))}, "Match them all"),
        (
            {"checkpoint": "megrez", "overrides": rules(("*.experts.*.down_proj", "w8a16"))},
            "vLLM and SGLang fuse",
        ),
    ],
)
def test_refusals(daemon, options, words):
    assert words in problem(dry_run(daemon, **options), 422)


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ({"format": "gguf"}, [1_000_000, 1_300_000, 2_500_000]),
        ({"format": "gguf", "checkpoint": "wide", "split_bytes": 200_000}, [600_000, 1_200_000]),
        ({"format": "gguf", "checkpoint": "wide", "method": "quarot"} | TEXT, [900_000]),
        ({"format": "compressed-tensors"}, [1_100_000, 1_500_000, 2_500_000]),
        ({"format": "quantd", "checkpoint": "wide"}, [1_200_000]),
        ({"checkpoint": "megrez", "targets": "experts"}, [3_400_000]),
    ],
)
def test_the_files_land_just_under_their_target(daemon, options, targets):
    refusal = problem(dry_run(daemon, target_bytes=1000, **options), 422)
    least = int(re.search(r"at least (\d+) bytes", refusal)[1])
    for target in least, *targets:
        job = daemon.run(target_bytes=target, **RTN | options)
        assert 0.99 * target <= weights_bytes(daemon, job) <= target


def test_the_least_is_exact_for_one_gguf_file(daemon):
    refusal = problem(dry_run(daemon, format="gguf", target_bytes=1000), 422)
    least = int(re.search(r"at least (\d+) bytes", refusal)[1])
    problem(dry_run(daemon, format="gguf", target_bytes=least - 1), 422)


@pytest.mark.parametrize("form", ["gguf", "compressed-tensors", "quantd"])
def test_a_target_above_the_models_size_quantizes_nothing(daemon, form):
    request = {"checkpoint": "wide", "format": form, "target_bytes": 10**9, "evaluation": BRIEF}
    job = daemon.run(**request, **TEXT)
    assert any("nothing is quantized" in warning for warning in job["warnings"])
    assert job["result"]["bits_per_weight"] == 16
    assert daemon.diagnostics(job)["perplexity"]["kl"] < 1e-6


def test_compressed_tensors_goes_below_4_bits_only_if_it_must(daemon):
    ample, tight = (daemon.run(target_bytes=size, **RTN) for size in (1_300_000, 1_100_000))
    assert set(types_of(daemon, ample).values()) == {"int4", "int8", "BF16"}
    found = types_of(daemon, tight)
    assert "int3" in found.values()
    for layer in range(6):
        assert len({found[f"model.transformer.blocks.{layer}.{x}_proj"] for x in "qkv"}) == 1


def test_a_pool_of_experts_has_one_grid_for_the_servers(daemon):
    job = daemon.run(**RTN | {"checkpoint": "megrez", "target_bytes": 2_600_000})
    grids = {}
    for name, row in modules_of(daemon, job).items():
        if ".experts.*." in name:
            grids.setdefault(row["layer"], []).append((row["type"], row["group_size"]))
    assert [len(pool) for pool in grids.values()] == [3, 3]
    assert all(len(set(pool)) == 1 for pool in grids.values())


def test_a_name_is_a_budget_that_favours_the_values(daemon):
    job = daemon.run(**RTN | {"checkpoint": "wide", "scheme": "Q4_K_S"})
    rows = modules_of(daemon, job)
    # llama-quantize: Q4_K, but Q6_K for the head and Q5_K for the first values.
    weights = {name: row["weights"] for name, row in rows.items()}
    bits = {name: 6.5625 if "embed" in name else 5.5 if "v_proj" in name else 4.5 for name in rows}
    theirs = sum(weights[name] * bits[name] / 8 for name in rows)
    assert 0.98 * theirs < sum(row["bytes"] for row in rows.values()) <= theirs
    value, key = (rows[f"model.layers.0.self_attn.{x}_proj"]["bits_per_weight"] for x in "vk")
    assert value >= key > rows["model.layers.0.mlp.up_proj"]["bits_per_weight"]
    assert "error_from" not in daemon.diagnostics(job)["tensors"]


def test_a_single_type_keeps_the_linears_and_todays_names_keep_the_tables(daemon):
    for scheme, table in ("Q4_0", "Q6_K"), ("w4a16", "BF16"):
        job = daemon.run(**RTN | {"checkpoint": "wide", "scheme": scheme, "format": "gguf"})
        found = types_of(daemon, job)
        assert found.pop("model.embed_tokens") == table
        assert set(found.values()) == {"Q4_0"}


def test_a_float_converts_without_calibration(daemon, wide, tmp_path):
    job = daemon.run(checkpoint="wide", scheme="F32", evaluation=False)
    assert "calibration" not in job
    assert job["result"]["bits_per_weight"] == 32
    assert job["estimate"]["artifact_bytes"] == pytest.approx(weights_bytes(daemon, job), rel=0.05)
    assert (
        "Nothing is quantized" in (daemon.download(job["name"], tmp_path) / "README.md").read_text()
    )


def test_widths_that_no_block_divides_are_left_alone(daemon, tmp_path):
    source = random_checkpoint(tmp_path / "model", biases=False, intermediate_size=200)
    daemon.upload_checkpoint("odd", source)
    for scheme in "Q4_K_M", "Q8_0":
        job = daemon.run(**RTN | {"checkpoint": "odd", "scheme": scheme})
        assert types_of(daemon, job)["model.layers.0.mlp.down_proj"] == "BF16"
        assert "32 does not divide, such as model.layers.0.mlp.down_proj, are not" in str(
            job["warnings"]
        )


def test_the_first_override_that_matches_wins(daemon, wide, tmp_path):
    overrides = rules(("model.layers.0.*", "none"), ("*.down_proj", "w8a16"), ("lm_head", "none"))
    job = daemon.run(**RTN | {"checkpoint": "wide", "overrides": overrides})
    folder = daemon.download(job["name"], tmp_path)
    source, found = read_folder(wide), inspect(folder, [], "weights")
    assert len(found) == 14
    for name, weight in found.items():
        wanted = 0 if ".0." in name else 0.007 if "down" in name else 0.11
        assert relative_gap(weight, source[name]) == pytest.approx(wanted, rel=0.15)
    assert "model.layers.0.mlp.up_proj" in read_config(folder)["quantization_config"]["ignore"]


def test_a_star_pins_a_type_of_ggmls_with_its_fallback(daemon):
    job = daemon.run(**RTN | {"overrides": rules(("*.v_proj", "w8a16"), ("*", "q5_k"))})
    found = types_of(daemon, job)
    assert found == {name: "Q8_0" if "v_proj" in name else "Q5_0" for name in found}
    assert "model.transformer.wte" in found
    assert any("are stored as Q5_0" in warning for warning in job["warnings"])


@pytest.mark.parametrize("form", ["gguf", "compressed-tensors"])
def test_overridden_tensors_are_fixed_within_a_budget(daemon, form):
    overrides = rules(("*.0.v_proj", "w8a16"), ("*.1.ff_out", "none"))
    job = daemon.run(format=form, target_bytes=1_350_000, overrides=overrides, **RTN)
    found = types_of(daemon, job)
    assert found["model.transformer.blocks.0.v_proj"] in ("Q8_0", "int8")
    assert found["model.transformer.blocks.1.ff_out"] == "BF16"
    assert 0.99 * 1_350_000 <= weights_bytes(daemon, job) <= 1_350_000


def test_a_later_evaluation_rounds_its_reference_onto_the_chosen_grids(daemon, own_daemon, wide):
    """On another server, whose cache cannot have the reference's figures."""
    request = {"checkpoint": "wide", "method": "gptq", "target_bytes": 1_500_000} | TEXT
    own_daemon.upload_checkpoint("wide", wide)
    made = own_daemon.run(**request, evaluation=False)
    later = own_daemon.run(type="evaluate", artifact=made["name"], evaluation=BRIEF)
    job = daemon.run(**request, evaluation=BRIEF)
    reference = own_daemon.diagnostics(later)["reference"]["perplexity"]["kl"]
    assert reference == daemon.diagnostics(job)["reference"]["perplexity"]["kl"]
    smallest = daemon.run(**RTN | {"checkpoint": "wide", "evaluation": BRIEF})
    assert reference < 0.7 * daemon.diagnostics(smallest)["perplexity"]["kl"]
    assert "tensors" in daemon.diagnostics(job)
    assert own_daemon.run(type="generate", model=made["name"], prompts=["a"], window=2)["result"]


def test_shares_of_the_error_come_from_gptq_without_prices(daemon):
    overrides = rules(("*.1.mlp.down_proj", "w2a16"), ("*.0.self_attn.o_proj", "none"))
    request = {"checkpoint": "wide", "method": "gptq", "scheme": "w8a16", "overrides": overrides}
    job = daemon.run(**request, **TEXT, evaluation=False)
    part, rows = daemon.diagnostics(job)["tensors"], modules_of(daemon, job)
    assert (part["error_from"], part.get("predicted_kl")) == ("layers", None)
    assert rows["model.layers.1.mlp.down_proj"]["error_share"] > 0.9
    assert rows["model.layers.0.self_attn.o_proj"]["error_share"] == 0
    for key in "error_share", "byte_share":
        assert sum(row[key] for row in rows.values()) == pytest.approx(1)
    total = sum(entry["bytes"] for entry in part["types"])
    assert total == pytest.approx(weights_bytes(daemon, job), rel=0.01)


def test_the_client_takes_sizes_and_overrides_and_shows_the_mix(tmp_path):
    overrides = json.dumps(rules(("*.wte", "Q8_0")))
    options = ["--target-bytes=1.25MiB", f"--set=overrides={overrides}", "--method=rtn"]
    options += ["--set=evaluation=false", "-o", tmp_path / "out"]
    ended = run_quantd("quantize", MODELS / "tiny-llada", *options)
    assert ended.returncode == 0, ended.stderr
    manifest = json.loads((tmp_path / "out/quantd.json").read_text())
    assert manifest["request"]["target_bytes"] == 1_310_720
    mix = re.search(r"By their bytes, its matrices are .*% Q8_0.*", ended.stdout)[0]
    assert mix in (tmp_path / "out/README.md").read_text()
