"""A result is what it claims to be: the inputs that it names, whole, and enough of them."""

import json
import shutil

import numpy as np
import pytest

from support import CORPORA, MODELS, expect, problem, run_quantd
from support.corpora import CHATS, jsonl
from support.small import first_layers
from support.tensors import edited_copy, read_folder, write_file

GPTQ = {"checkpoint": "model", "corpus": "math", "method": "gptq"}
GPTQ |= {"calibration": {"samples": 4, "length": 64}}
SIZES = {"samples": 2, "window": 16, "steps": 2, "reference": False, "own_text": False}
SIZES |= {"domain_tokens": 12}
JUDGED = GPTQ | {"evaluation": SIZES}
MATH = [json.loads(line) for line in (CORPORA / "math-test.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return first_layers("dream", tmp_path_factory.mktemp("model"), 2)


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon, model):
    daemon.upload_checkpoint("model", model)
    daemon.upload_corpus("math", CORPORA / "math-test.jsonl")


def weights(daemon, job):
    files = daemon.artifact(job["artifact"])["files"]
    found = [file["sha256"] for file in files if file["path"].endswith(".safetensors")]
    assert found
    return found


def dry_run(daemon, request):
    return expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)


def refusal(daemon, request, status=422):
    """What both a dry run and a submission answer."""
    detail = problem(daemon.post("/v1/jobs?dry_run=true", json=request), status)
    assert problem(daemon.post("/v1/jobs", json=request), status) == detail
    return detail


def flip_bytes(path, offset):
    """In place, as a failing disk would. Doing it twice puts the file back."""
    mode = path.stat().st_mode
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.seek(offset)
        piece = bytes(byte ^ 1 for byte in file.read(64))
        file.seek(offset)
        file.write(piece)
    path.chmod(mode)


def test_two_columns_of_one_table_are_two_corpora(daemon):
    prose = (CORPORA / "prose-test.txt").read_text().split("\n")
    pairs = zip(filter(str.strip, prose), MATH, strict=False)
    rows = [{"prose": line, "math": row["prompt"]} for line, row in pairs]
    for field in ("prose", "math"):
        url = f"/v1/corpora/column-{field}"
        expect(daemon.put(url, data=jsonl(rows), params={"field": field}), 201)
    daemon.upload_corpus("only-prose", jsonl({"text": row["prose"]} for row in rows))
    evaluation = SIZES | {"corpus": "column-math"}
    job = daemon.run(**GPTQ | {"corpus": "column-prose", "evaluation": evaluation})
    twin = daemon.run(**GPTQ | {"corpus": "only-prose", "evaluation": evaluation})
    assert weights(daemon, job) == weights(daemon, twin)
    assert daemon.diagnostics(job)["perplexity"] == daemon.diagnostics(twin)["perplexity"]


def test_an_artifact_is_not_measured_on_what_replaced_its_corpus(daemon):
    daemon.upload_corpus("replaced", jsonl(MATH))
    job = daemon.run(**JUDGED | {"corpus": "replaced"})
    expect(daemon.delete("/v1/corpora/replaced"), 204)
    expect(daemon.put("/v1/corpora/replaced?field=completion", data=jsonl(MATH)), 201)
    assert "no longer the one" in refusal(daemon, {"type": "evaluate", "artifact": job["name"]})


def test_no_gate_is_judged_on_the_calibration_text(daemon):
    job = daemon.run(**GPTQ, evaluation=False)
    request = {"type": "evaluate", "artifact": job["name"], "gates": {"kl": 1}}
    assert "calibrated on" in refusal(daemon, request | {"evaluation": {"corpus": "math"}})


def test_the_calibration_text_is_known_under_another_name(daemon):
    daemon.upload_corpus("first", jsonl(MATH[:8]))
    daemon.upload_corpus("again", jsonl(MATH[:4] + MATH[8:10]))
    request = GPTQ | {"corpus": "first", "calibration": {"samples": 1, "length": 256}}
    request |= {"states": "decoding", "evaluation": SIZES | {"corpus": "again", "samples": 6}}
    assert any("4 of the first 6" in warning for warning in dry_run(daemon, request)["warnings"])
    assert "no gate" in refusal(daemon, request | {"gates": {"flips": 1}})


def test_accuracies_on_other_answers_are_not_compared(daemon):
    daemon.upload_corpus("wrong", jsonl(row | {"answer": "no"} for row in MATH))
    plain = {"checkpoint": "model", "method": "rtn"}
    names = [
        daemon.run(**plain, evaluation=SIZES | {"corpus": corpus, "own_text": True})["name"]
        for corpus in ("math", "wrong")
    ]
    assert "in common" in problem(daemon.get(f"/v1/compare?artifacts={','.join(names)}"), 409)


@pytest.mark.parametrize("role", ["checkpoint", "corpus"])
def test_a_damaged_input_fails_the_job_and_taints_nothing(own_daemon, daemon, model, role):
    def upload():
        checkpoint = own_daemon.upload_checkpoint("model", model)
        corpus = own_daemon.upload_corpus("math", CORPORA / "math-test.jsonl")
        files = {file["path"]: file for file in checkpoint["files"]}
        return files["model.safetensors"] if role == "checkpoint" else corpus

    record = upload()
    blob = own_daemon.data / "files" / record["sha256"]
    if role == "checkpoint":
        flip_bytes(blob, record["bytes"] // 2)
    else:
        blob.chmod(0o600)
        blob.write_bytes(blob.read_bytes().replace(b"How many", b"How much"))
    job = own_daemon.wait(own_daemon.submit(**JUDGED))
    assert (job["error"]["code"], job["artifact"]) == ("damaged", None)
    named = "model.safetensors of the checkpoint 'model'" if role == "checkpoint" else "'math'"
    assert named in job["error"]["detail"]
    assert "Upload it again" in job["error"]["detail"]

    upload()
    expect(own_daemon.post(f"/v1/jobs/{job['id']}/retry"), 202)
    job, clean = own_daemon.wait(job), daemon.run(**JUDGED)
    assert weights(own_daemon, job) == weights(daemon, clean)
    assert own_daemon.diagnostics(job) == daemon.diagnostics(clean)


def test_damage_is_named_where_it_makes_a_file_unreadable(daemon):
    record = daemon.upload_corpus("torn", jsonl(MATH[:20]))
    flip_bytes(daemon.data / "files" / record["sha256"], 0)
    assert "corpus 'torn' is damaged" in refusal(daemon, JUDGED | {"corpus": "torn"}, 409)


@pytest.fixture
def folder(daemon, model, tmp_path):
    """A job's folder, as one is made by hand for `quantd run`."""
    done = daemon.data / "jobs" / daemon.run(**JUDGED)["id"]
    shutil.copytree(model, tmp_path / "inputs/checkpoint")
    shutil.copy(done / "job.json", tmp_path)
    for role in ("corpus", "evaluation_corpus"):
        shutil.copy(CORPORA / "math-test.jsonl", tmp_path / "inputs" / role)
    return tmp_path


def test_a_change_anywhere_in_a_large_file_stops_a_resume(folder):
    side_file = folder / "inputs/checkpoint/mtp.safetensors"
    write_file(side_file, {"mtp.x.weight": np.ones((2048, 4096))})
    assert run_quantd("run", folder).returncode == 0
    flip_bytes(side_file, (8 << 20) + 40_000)
    ended = run_quantd("run", folder)
    assert ended.returncode == 1
    assert "inputs/checkpoint/mtp.safetensors has changed" in ended.stderr


def test_a_resume_may_change_the_evaluation_and_measures_it_anew(daemon, folder):
    assert run_quantd("run", folder).returncode == 0
    shard = next((folder / "artifact").glob("model-00002-*"))
    made = shard.stat().st_ino
    plan = json.loads((folder / "job.json").read_text())
    plan["request"]["evaluation"] |= {"steps": 4, "draws": 2}
    (folder / "job.json").write_text(json.dumps(plan))
    assert run_quantd("run", folder).returncode == 0
    assert shard.stat().st_ino == made
    fresh = daemon.run(**GPTQ, evaluation=SIZES | {"steps": 4, "draws": 2})
    assert json.loads((folder / "diagnostics.json").read_text()) == daemon.diagnostics(fresh)


def test_files_that_no_worker_wrote_are_left_alone(folder):
    (folder / "artifact").mkdir()
    (folder / "artifact/notes.txt").write_text("mine")
    assert "no worker wrote" in run_quantd("run", folder).stderr
    assert (folder / "artifact/notes.txt").read_text() == "mine"


def test_too_little_to_measure_is_refused(daemon):
    daemon.upload_corpus("one", jsonl([{"input_ids": [5]}]))
    daemon.upload_corpus("few", jsonl([{"input_ids": list(range(40))}]))
    plain = {"checkpoint": "model", "method": "rtn", "scheme": "w2a16"}
    assert "gives 0 tokens" in refusal(daemon, plain | {"evaluation": {"corpus": "one"}})
    few = plain | {"evaluation": {"corpus": "few"}}
    assert dry_run(daemon, few)["expected"]["evaluation"]["tokens"] == 40
    for gate, words in [("kl", "256 tokens"), ("flips", "8 prompts")]:
        assert f"at least {words}" in refusal(daemon, few | {"gates": {gate: 1}})
    refusal(daemon, plain | {"corpus": "one", "gates": {"kl": 1e-6}})


def test_every_figure_has_its_count(daemon):
    sizes = SIZES | {"samples": 3, "length": 20, "own_text": True, "reference": True}
    found = daemon.diagnostics(daemon.run(**GPTQ, evaluation=sizes))
    for side in (found, found["reference"]):
        assert (side["flips"]["sequences"], side["flips"]["commits"]) == (3, 3 * 16)
        assert (side["perplexity"]["samples"], side["perplexity"]["tokens"]) == (3, 3 * 19)
    assert found["stability_lag"]["commits"] == found["post_commit"]["commits"] == 3 * 16
    assert found["accuracy"]["answers"] == 3


def test_a_miss_stays_with_the_artifact_and_holds_up_publishing(daemon, tmp_path):
    job = daemon.wait(daemon.submit(**JUDGED, gates={"kl": 0, "flips": 16}))
    kl = daemon.diagnostics(job)["perplexity"]["kl"]
    verdict = {"gate": "kl", "limit": 0, "value": kl, "count": 30, "passed": False}
    assert job["result"]["gates"][1] == verdict
    assert daemon.artifact(job["name"])["gates"][1] == verdict | {"job": job["id"]}
    files = daemon.download(job["name"], tmp_path)
    assert json.loads((files / "quantd.json").read_text())["gates"][1] == verdict
    assert "missed" in (files / "README.md").read_text().lower()
    publish = {"type": "publish", "artifact": job["name"], "destination": "s3://bucket/model"}
    assert "publish_missed_gates" in refusal(daemon, publish, 409)


def test_an_artifact_whose_evaluation_fails_is_delivered_unjudged(daemon, model, tmp_path):
    def overflow(tensors):
        for module in ("gate_proj", "up_proj"):
            tensors[f"model.layers.1.mlp.{module}.weight"] *= 2.0**80

    daemon.upload_checkpoint("huge", edited_copy(model, tmp_path / "huge", overflow))
    request = {"checkpoint": "huge", "corpus": "math", "method": "rtn", "evaluation": SIZES}
    job = daemon.wait(daemon.submit(**request, gates={"kl": 1}))
    assert "not finite" in job["error"]["detail"]
    assert [gate["passed"] for gate in daemon.artifact(job["artifact"])["gates"]] == [None]
    publish = {"type": "publish", "artifact": job["name"], "destination": "s3://bucket/model"}
    assert "kl not checked" in refusal(daemon, publish, 409)


@pytest.mark.parametrize("form", ["compressed-tensors", "gguf"])
def test_a_new_job_takes_over_the_blocks_that_it_would_make(daemon, form):
    request = JUDGED | {"seed": 7, "format": form}
    whole = daemon.run(**request)
    failed = daemon.wait(daemon.submit(**request, gates={"kl": 0}))
    assert "blocks_reused" not in failed["result"]
    next((daemon.data / "jobs" / failed["id"]).glob("*/model-00003-*")).unlink()

    changes = {"memory_limit": 1 << 30, "priority": 3, "labels": {"try": "2"}, "gates": {"kl": 9}}
    job = daemon.run(**request | changes)
    assert (job["fingerprint"], job["result"]["blocks_reused"]) == (failed["fingerprint"], 1)
    assert daemon.artifact(job["name"])["sha256"] == daemon.artifact(whole["name"])["sha256"]
    assert daemon.diagnostics(job)["layers"] == daemon.diagnostics(whole)["layers"]
    longer = daemon.run(**request | {"evaluation": SIZES | {"steps": 4}})
    assert longer["result"]["blocks_reused"] == 1
    for change in ({"seed": 8}, {"evaluation": False}):  # the second holds no rows out
        assert "blocks_reused" not in daemon.run(**request | change)["result"]


def test_a_damaged_block_is_not_taken_over(daemon):
    request = JUDGED | {"seed": 9}
    failed = daemon.wait(daemon.submit(**request, gates={"kl": 0}))
    shard = next((daemon.data / "jobs" / failed["id"]).glob("artifact/model-00002-*"))
    flip_bytes(shard, shard.stat().st_size // 2)
    job = daemon.run(**request)
    assert job["result"]["blocks_reused"] == 1
    assert weights(daemon, job) == weights(daemon, failed)


def test_no_corpus_text_is_in_an_artifact(daemon, tmp_path):
    secret = "zebra-crossing"
    daemon.upload_corpus("private", jsonl(row | {"prompt": secret + row["prompt"]} for row in MATH))
    request = GPTQ | {"corpus": "private", "evaluation": SIZES | {"own_text": True}}
    job = daemon.wait(daemon.submit(**request, gates={"kl": 0}))
    assert secret in json.dumps(daemon.diagnostics(job))
    assert secret not in json.dumps(daemon.artifact(job["name"]))
    for path in daemon.download(job["name"], tmp_path).iterdir():
        assert secret.encode() not in path.read_bytes()


def test_what_the_inputs_show_is_refused_at_submission(daemon, model, tmp_path):
    bare = edited_copy(model, tmp_path / "bare")
    (bare / "chat_template.jinja").unlink(missing_ok=True)
    settings = json.loads((bare / "tokenizer_config.json").read_text())
    settings.pop("chat_template", None)
    (bare / "tokenizer_config.json").write_text(json.dumps(settings))
    daemon.upload_checkpoint("bare", bare)
    daemon.upload_corpus("chats", jsonl({"messages": chat} for chat in CHATS))
    daemon.upload_corpus("foreign", jsonl([{"input_ids": [50_000] * 100}] * 500))
    daemon.upload_corpus("prose", CORPORA / "prose-test.txt")
    for change, cause in [
        ({"checkpoint": "bare", "corpus": "chats"}, "chat template"),
        ({"checkpoint": "bare", "evaluation": {"corpus": "chats"}}, "corpus chats"),
        ({"corpus": "foreign", "evaluation": False}, "50000"),
        ({"corpus": "prose", "gates": {"accuracy": 0.5}}, 'rows with an "answer"'),
        ({"checkpoint": "hf://some/model", "corpus": "absent"}, "absent"),
        ({"checkpoint": "hf://some/model", "evaluation": False, "gates": {"kl": 1}}, "evaluated"),
        ({"publish_missed_gates": True}, "destination"),
    ]:
        assert cause in refusal(daemon, GPTQ | change)


@pytest.mark.parametrize("method", ["gptq", "frontier"])
def test_the_dry_run_has_the_counts_and_warnings_of_the_job(daemon, model, tmp_path, method):
    def add_a_head(tensors):
        tensors["v_head.weight"] = np.ones((1, 160))

    source = edited_copy(model, tmp_path / "model", add_a_head)
    (source / ".env").write_text("KEY=1")
    daemon.upload_checkpoint("untidy", source)
    daemon.upload_corpus("short", jsonl(MATH[:4]))
    request = {"checkpoint": "untidy", "corpus": "short", "method": method, "evaluation": SIZES}
    if method == "frontier":
        request |= {"calibration": {"samples": 5}, "probe": {"window": 8, "steps": 2}, "mix_in": 0}
    plan, job = dry_run(daemon, request), daemon.run(**request)
    assert plan["warnings"] == job["warnings"]
    for words in (".env", "v_head.weight", "fewer calibration tokens", "samples was lowered"):
        assert any(words in warning for warning in plan["warnings"])
    assert {"calibration", "evaluation"} <= plan["expected"].keys()
    for stage, counts in plan["expected"].items():
        assert counts.items() <= job["result"][stage].items()


def test_an_adapter_is_an_input_like_its_base(daemon, model, tmp_path):
    """The twin has the product added by hand. Each weight gains one term, so the sum is exact."""
    module = "model.layers.0.mlp.down_proj"
    rows, columns = read_folder(model)[f"{module}.weight"].shape
    down, up = np.full((1, columns), 0.25), np.resize([0.125, -0.125], (rows, 1))
    lora = tmp_path / "lora"
    lora.mkdir()
    names = [f"base_model.model.{module}.lora_{side}.weight" for side in "AB"]
    write_file(lora / "adapter_model.safetensors", dict(zip(names, (down, up), strict=True)))
    settings = {"peft_type": "LORA", "r": 1, "lora_alpha": 2, "target_modules": ["down_proj"]}
    (lora / "adapter_config.json").write_text(json.dumps(settings))

    def merge(tensors):
        tensors[f"{module}.weight"] += 2 * up @ down

    daemon.upload_checkpoint("wide", edited_copy(model, tmp_path / "wide", dtype="F32"))
    daemon.upload_checkpoint("merged", edited_copy(model, tmp_path / "merged", merge, "F32"))
    stored = daemon.upload_checkpoint("lora", lora)
    request = JUDGED | {"checkpoint": "wide", "evaluation": SIZES | {"reference": True}}
    base = daemon.run(**request)  # first, so that the cache has what must not be reused
    least = dry_run(daemon, request | {"adapter": "lora"})["estimate"]["least_device_bytes"]
    job = daemon.run(**request, adapter="lora", memory_limit=least)
    twin = daemon.run(**request | {"checkpoint": "merged"})
    assert weights(daemon, job) == weights(daemon, twin) != weights(daemon, base)
    assert job["fingerprint"] != base["fingerprint"]
    assert daemon.artifact(job["name"])["inputs"]["adapter"]["sha256"] == stored["sha256"]
    evaluate = {"type": "evaluate", "artifact": job["name"], "evaluation": request["evaluation"]}
    for measured in (job, daemon.run(**evaluate)):
        for part in ("flips", "perplexity", "reference"):
            assert daemon.diagnostics(measured)[part] == daemon.diagnostics(twin)[part]

    assert "no adapter" in refusal(daemon, evaluate | {"artifact": base["name"], "adapter": "lora"})
    assert "is a LoRA adapter" in refusal(daemon, JUDGED | {"checkpoint": "lora"})
    endless = {"method": "flatquant", "calibration": {"epochs": 10000}, "evaluation": False}
    running = daemon.submit(**request | endless, adapter="lora")
    assert running["id"] in problem(daemon.delete("/v1/checkpoints/lora"), 409)
    expect(daemon.post(f"/v1/jobs/{running['id']}/cancel"), 200)


def test_the_user_says_what_a_doubtful_checkpoint_is(daemon, model, tmp_path):
    disguise = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
    disguise["auto_map"] = {"AutoModel": "modeling_dream.DreamModel"}
    daemon.upload_checkpoint("disguised", edited_copy(model, tmp_path / "model", **disguise))
    request = JUDGED | {"checkpoint": "disguised"}
    assert "family" in refusal(daemon, request)
    job, twin = daemon.run(**request, family="dream"), daemon.run(**JUDGED)
    assert weights(daemon, job) == weights(daemon, twin)
    again = daemon.run(type="evaluate", artifact=job["name"], evaluation=SIZES)
    assert daemon.diagnostics(again)["flips"] == daemon.diagnostics(twin)["flips"]
    options = expect(daemon.get("/openapi.json"), 200)["components"]["schemas"]["JobRequest"]
    families = expect(daemon.get("/v1/system"), 200)["families"]
    assert options["properties"]["family"]["enum"] == [*families, None]


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_few_bits_default_to_a_grid_that_the_model_s_own_code_loads(daemon, family):
    daemon.upload_checkpoint(family, MODELS / f"tiny-{family}")
    for scheme in ("w2a16", "w3a16"):
        request = {"checkpoint": family, "method": "rtn", "scheme": scheme}
        plan = dry_run(daemon, request)
        assert (plan["format"], plan["symmetric"]) == ("compressed-tensors", True)
        assert dry_run(daemon, request | {"symmetric": False})["format"] == "quantd"
        assert dry_run(daemon, request | {"format": "quantd"})["symmetric"] is False
