"""Faults that users of other quantizers have met, where no other file tests the right result."""

import hashlib
import json
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest

from support import MODELS, Daemon, expect, problem, run_quantd
from support.gptq import rows_of_ids
from support.tensors import (
    dequantize,
    edited_copy,
    largest_gap,
    logits,
    packed_linears,
    read_config,
    read_folder,
)

DREAM, LLADA, MEGREZ = (MODELS / f"tiny-{family}" for family in ("dream", "llada", "megrez"))
SAMPLES = np.random.default_rng(0).integers(0, 1000, (4, 32))
QUICK = {"checkpoint": "dream", "corpus": "random", "method": "gptq", "evaluation": False}
QUICK |= {"calibration": {"samples": 4, "length": 32}}
LEARNED = {"method": "flatquant", "scheme": "w4a4"}
LEARNED |= {"calibration": QUICK["calibration"] | {"epochs": 1}}
EVALUATION = {"corpus": "words", "samples": 2, "window": 8, "steps": 4, "length": 16}
EVALUATION |= {"domain_tokens": 12}


def cut_down(source, folder, edit=None, layers=2, dtype="BF16", **config):
    def cut(tensors):
        for name in list(tensors):
            if (layer := re.search(r"\.(\d+)\.", name)) and int(layer[1]) >= layers:
                del tensors[name]
        if edit:
            edit(tensors)

    config["n_layers" if source == LLADA else "num_hidden_layers"] = layers
    return edited_copy(source, folder, cut, dtype, **config)


@pytest.fixture(scope="module", autouse=True)
def dream(daemon, tmp_path_factory):
    def idle_last_expert(tensors):
        for layer in (1, 2, 3):
            tensors[f"model.layers.{layer}.mlp.gate.e_score_correction_bias"][15] = -8

    folder = tmp_path_factory.mktemp("models")
    daemon.upload_checkpoint("dream", cut_down(DREAM, folder / "dream"))
    daemon.upload_checkpoint("idle", cut_down(MEGREZ, folder / "idle", idle_last_expert, 4))
    daemon.upload_corpus("random", rows_of_ids(SAMPLES))
    daemon.upload_corpus("words", b"It was a fine day, and they walked out to the old mill.\n" * 4)
    return folder / "dream"


@pytest.fixture
def make(daemon, tmp_path):
    """Runs a job, and gives it with its diagnostics and its artifact's folder."""

    def run(**request):
        job = daemon.run(**QUICK | request)
        return job, daemon.diagnostics(job), daemon.download(job["name"], tmp_path / job["name"])

    return run


@pytest.fixture
def variant(daemon, tmp_path):
    """Uploads a cut-down checkpoint, and gives its name."""

    def upload(*arguments, source=DREAM, **options):
        folder = cut_down(source, tmp_path / "variant", *arguments, **options)
        return daemon.upload_checkpoint(tmp_path.name, folder)["name"]

    return upload


def linears_of(diagnostics):
    return [linear for block in diagnostics["layers"] for linear in block["linears"]]


def all_finite(folder):
    return all(np.isfinite(tensor).all() for tensor in read_folder(folder).values())


def weights_of(folder):
    return [shard.read_bytes() for shard in sorted(folder.glob("*.safetensors"))]


def test_too_few_tokens_are_warned_of_first_and_damping_rises_in_steps(daemon, make):
    daemon.upload_corpus("four", rows_of_ids([[5, 6, 7, 8]]))
    job, found, _ = make(corpus="four", calibration={}, damping=1e-9)
    events = (daemon.data / "jobs" / job["id"] / "events.jsonl").read_text()
    assert events.index("fewer calibration tokens (4)") < events.index('"stage":"calibrate"')
    for linear in linears_of(found):
        assert round(np.log10(linear["damping"][0]), 4) in range(-8, 1)
        assert linear["fallback"] == [None]


def test_one_token_repeated_2048_times_needs_only_damping(daemon, make):
    daemon.upload_corpus("same", rows_of_ids([[9] * 2048]))
    job, found, folder = make(corpus="same", calibration={}, damping=1e-9)
    assert job["result"]["calibration"]["tokens"] == 2048
    assert all(linear["damping"][0] > 1e-9 for linear in linears_of(found))
    assert all_finite(folder)


def test_a_hessian_that_no_damping_mends_gets_nearest_rounding(make, variant):
    name = variant(lambda tensors: tensors["model.layers.0.input_layernorm.weight"].fill(0))
    job, found, folder = make(checkpoint=name, clip_search=False)
    assert [linear["fallback"][0] for linear in linears_of(found)[:3]] == ["singular", None, None]
    assert any("nearest rounding" in warning for warning in job["warnings"])
    plain = make(checkpoint=name, method="rtn", evaluation=EVALUATION)[2]
    weights = [
        dequantize(read_folder(f), "model.layers.0.self_attn.q_proj", 4) for f in (folder, plain)
    ]
    assert np.array_equal(*weights)


def overflow_on_one_sample(tensors):
    """Only one of its tokens has anything in channel 0, which the second layer blows up."""
    for module in ("self_attn.o_proj", "mlp.down_proj"):
        tensors[f"model.layers.0.{module}.weight"][0] = 0
    tensors["model.layers.1.self_attn.o_proj.weight"][0] = 0
    tensors["model.embed_tokens.weight"][:, 0] = np.arange(1024) == SAMPLES[1, 0]
    for module in ("gate_proj", "up_proj"):
        tensors[f"model.layers.1.mlp.{module}.weight"][:, 0] = 2.0**80


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "frontier", "states": "text", "mix_in": 0}, {"method": "awq"}, LEARNED],
)
def test_an_overflow_names_its_layer_and_sample_and_keeps_earlier_layers(daemon, variant, options):
    request = QUICK | options | {"checkpoint": variant(overflow_on_one_sample)}
    request["exact"] = True  # 16-bit products' noise, times such a weight, overflows everywhere
    job = daemon.wait(daemon.submit(**request))
    assert re.search("layer 1 is not finite on calibration sample [1-3]", job["error"]["detail"])
    kept = read_folder(daemon.data / "jobs" / job["id"] / "work")
    assert {name.split(".")[2] for name in kept} == {"0"}
    assert job["artifact"] is None


def test_attention_scores_beyond_fp16_do_no_harm(make, variant):
    def edit(tensors):
        for module in ("q_proj", "k_proj"):
            tensors[f"model.layers.0.self_attn.{module}.bias"][:] = 512

    _, found, folder = make(checkpoint=variant(edit, dtype="F16"), evaluation=EVALUATION)
    assert found["perplexity"]["kl"] >= 0
    assert read_config(folder)["torch_dtype"] == "float16"
    assert all_finite(folder)


def test_an_artifact_whose_output_is_not_finite_is_no_success(daemon, variant):
    def edit(tensors):
        for module in ("gate_proj", "up_proj"):
            tensors[f"model.layers.1.mlp.{module}.weight"] *= 2.0**80

    request = {"checkpoint": variant(edit), "method": "rtn", "evaluation": EVALUATION}
    job = daemon.wait(daemon.submit(**request))
    assert job["state"] == "failed"
    assert "not finite" in job["error"]["detail"]


@pytest.mark.parametrize("options", [{}, LEARNED])
def test_a_hidden_value_beyond_fp16_is_reported_and_stays_in_bf16(make, variant, options):
    name = variant(lambda tensors: tensors["model.embed_tokens.weight"][:, 11].fill(2**17))
    _, found, folder = make(checkpoint=name, evaluation=EVALUATION, **options)
    for block in found["layers"]:
        assert block["largest_activation"] == {"channel": 11, "value": pytest.approx(2**17, 0.01)}
    assert read_config(folder)["torch_dtype"] == "bfloat16"
    assert found["conditions"]
    assert found["perplexity"]["kl"] >= 0


@pytest.mark.parametrize(
    "options", [{"scheme": "nvfp4"}, {"scheme": "w8a8"}, LEARNED | {"rounding": "gptq"}]
)
def test_an_idle_expert_has_the_same_tensors_as_the_others(make, options):
    _, found, folder = make(checkpoint="idle", **options)
    assert [entry["tokens"][15] for entry in found["experts"]] == [0, 0, 0]
    tensors = defaultdict(dict)
    for name, tensor in read_folder(folder).items():
        if place := re.search(r"\.experts\.(\d+)\.(\w+\.(weight|input_global).*)", name):
            tensors[int(place[1])][place[2]] = tensor.shape, tensor.dtype
            assert "scale" not in name or (tensor > 0).all()
    assert "down_proj.weight_scale" in tensors[0]
    assert [tensors[expert] for expert in range(16)] == [tensors[0]] * 16
    assert all_finite(folder)


def test_routers_are_ignored_and_what_runtimes_fuse_has_one_scheme(daemon, dream, make):
    job, _, folder = make(checkpoint="idle", method="clha-mp")
    bits = {name: entry["bits"] for entry in packed_linears(folder) for name in entry["modules"]}
    assert bits == {name: 4 + ("shared_experts" in name) for name in bits}
    source = read_folder(dream.with_name("idle"))
    assert {f"{name}.weight" for name in bits} == {name for name in source if "_proj" in name}
    ignored = read_config(folder)["quantization_config"]["ignore"]
    for router in (f"model.layers.{layer}.mlp.gate" for layer in (1, 2, 3)):
        assert any(re.fullmatch(rule.removeprefix("re:"), router) for rule in ignored)
    share = sum(source[f"{name}.weight"].size for name in bits) / sum(map(np.size, source.values()))
    assert daemon.artifact(job["name"])["quantized_share"] == pytest.approx(share)
    request = QUICK | {"overrides": [{"match": "*.k_proj", "scheme": "w8a16"}]}
    assert "vLLM and SGLang fuse" in problem(daemon.post("/v1/jobs", json=request), 422)


def test_a_row_of_100000_tokens_is_cut_by_default_and_counted(daemon, variant):
    name = variant(layers=1, max_position_embeddings=131072)
    daemon.upload_corpus("long", rows_of_ids([[7] * 100_000, *SAMPLES]))
    job = daemon.run(
        **QUICK | {"checkpoint": name, "corpus": "long", "calibration": {"samples": 1}}
    )
    usage = job["result"]["calibration"]
    assert job["calibration"]["length"] == usage["tokens"] == 2048
    assert usage["rows_cut"] == 1
    assert usage["tokens"] + usage["tokens_cut"] == 100_000 + 32 * (usage["rows_used"] - 1)


@pytest.fixture
def stopped(daemon, dream, tmp_path):
    """The folder of a job that has done its first block."""
    done = daemon.data / "jobs" / daemon.run(**QUICK)["id"]
    folder = tmp_path / "job"
    shutil.copytree(dream, folder / "inputs/checkpoint")
    shutil.copy(done / "job.json", folder)
    (folder / "inputs/corpus").write_bytes(rows_of_ids(SAMPLES))
    assert run_quantd("run", folder).returncode == 0
    for path in ("artifact.json", "work/model-00003-of-00003.safetensors"):
        (folder / path).unlink()
    return folder


def edit_request(folder, **changes):
    plan = json.loads((folder / "job.json").read_text())
    (folder / "job.json").write_text(json.dumps(plan | {"request": plan["request"] | changes}))


def test_work_is_never_continued_under_other_settings_or_inputs(stopped):
    def refusal():
        ended = run_quantd("run", stopped)
        assert ended.returncode == 1
        assert json.loads((stopped / "result.json").read_text())["error"]["code"] == "conflict"
        return ended.stderr

    edit_request(stopped, damping=0.5)
    assert "damping has changed" in refusal()
    edit_request(stopped, damping=0.01, priority=5)
    for path in ("inputs/corpus", "inputs/checkpoint/model.safetensors"):
        content = (stopped / path).read_bytes()
        (stopped / path).write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
        assert f"{path} has changed" in refusal()
        (stopped / path).write_bytes(content)
    assert not (stopped / "artifact.json").exists()
    assert run_quantd("run", stopped).returncode == 0


def test_a_job_that_failed_before_any_work_may_be_mended(stopped):
    for name in ("work", "artifact"):
        shutil.rmtree(stopped / name)
    (stopped / "diagnostics.json").unlink()
    edit_request(stopped, damping=0.5)
    assert run_quantd("run", stopped).returncode == 0


def test_the_parallel_sizes_are_reported_and_a_target_is_met(daemon, variant):
    request = {"checkpoint": variant(source=LLADA, layers=1), "method": "rtn", "evaluation": False}
    sizes = [
        daemon.artifact(daemon.run(**request | options)["name"])["tensor_parallel_sizes"]
        for options in ({"group_size": 128}, {"tensor_parallel": 2})
    ]
    assert sizes == [[1], [1, 2]]


def test_an_artifact_is_absent_until_it_is_whole(daemon):
    job = daemon.submit(**QUICK)
    url = f"/v1/artifacts/{job['name']}"
    while (answer := daemon.get(url)).status_code == 404:
        assert daemon.job(job, wait=0.002)["state"] != "failed"
    files = expect(answer, 200)["files"]
    assert sum(file["path"].endswith(".safetensors") for file in files) == 3
    for file in files:
        content = daemon.get(f"{url}/files/{file['path']}").content
        assert hashlib.sha256(content).hexdigest() == file["sha256"]


def test_short_rows_are_packed_and_accounted_for(daemon, variant):
    daemon.upload_corpus("short", rows_of_ids(np.arange(2000).reshape(100, 20) % 1000))
    name = variant(layers=1, max_position_embeddings=2048)
    job = daemon.run(**QUICK | {"checkpoint": name, "corpus": "short", "calibration": {}})
    wanted = {"rows_used": 100, "tokens": 2000, "rows_cut": 0, "rows_dropped": 0}
    assert job["result"]["calibration"].items() >= wanted.items()


def test_no_padding_is_counted_and_the_batch_changes_no_statistic(daemon, make, variant):
    daemon.upload_corpus("uneven", rows_of_ids([range(5), range(500)]))
    request = {"checkpoint": variant(layers=1, max_position_embeddings=2048), "corpus": "uneven"}
    (_, found, one), (_, _, many) = (
        make(**request, calibration={"length": 512, "batch": batch}) for batch in (1, 8)
    )
    assert [linear["tokens"] for linear in linears_of(found)] == [[505]] * 4
    assert weights_of(one) == weights_of(many)


def test_a_job_beside_another_gives_the_same_bytes_and_records_how(daemon, dream, tmp_path):
    request = QUICK | LEARNED | {"seed": 7}
    alone = daemon.artifact(daemon.run(**request)["name"])
    with Daemon(tmp_path / "other") as other:
        other.upload_checkpoint("dream", dream)
        other.upload_corpus("random", rows_of_ids(SAMPLES))
        shutil.copytree(daemon.data / "cache", other.data / "cache", dirs_exist_ok=True)
        rival = other.submit(**request | {"calibration": {"length": 32, "epochs": 10000}})
        beside = daemon.artifact(daemon.run(**request)["name"])
        assert other.job(rival)["state"] == "running"
    assert beside["files"] == alone["files"]
    system = expect(daemon.get("/v1/system"), 200)
    assert (alone["request"]["seed"], alone["quantd_version"]) == (7, system["version"])
    assert alone["device"] == system["devices"][0]["name"]
    for role, url in {"checkpoint": "checkpoints/dream", "corpus": "corpora/random"}.items():
        assert alone["inputs"][role]["sha256"] == daemon.get(f"/v1/{url}").json()["sha256"]


def test_dream_attends_both_ways_and_is_judged_by_denoising_against_rtn(make):
    _, found, folder = make(scheme="w3a16", evaluation=EVALUATION)
    first, second = (logits(folder, [[5, 6, 7, last]])[0] for last in (8, 9))
    assert largest_gap(first, second) > 1e-3
    for flips in (found["flips"], found["reference"]["flips"]):
        assert len(flips["per_sequence"]) == 2
        assert flips["commit_kl"] > 0
    assert found["mse_prob"]["step"] == [0, 1, 2, 3]
    assert 0 <= found["post_commit"]["quantized"]["mean_disagree"] <= 1


def test_no_hub_answer_points_at_another_host(daemon):
    name = daemon.run(**QUICK)["name"]
    api = f"/api/models/quantd/{name}"
    for url in (api, f"{api}/tree/main?limit=1", f"/quantd/{name}/resolve/main/quantd.json"):
        answer = daemon.get(url, headers={"Host": "mirror.test"}, allow_redirects=False)
        assert answer.status_code == 200
        assert not {"Link", "Location"} & set(answer.headers)
        assert "://" not in answer.text
