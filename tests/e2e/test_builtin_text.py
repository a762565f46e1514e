"""Calibrating on the built-in text, alone or beside a corpus. The cache shows the samples."""

import json
import os
import shutil
import signal
import subprocess
from collections import Counter
from math import ceil

import numpy as np
import pytest

from support import QUANTD, ROOT, Daemon, expect, problem, run_quantd, wait_until
from support.corpora import jsonl
from support.limits import least_for
from support.llama import random_tensors, save, upload
from support.small import first_layers
from support.tensors import logits

TEXT = ROOT / "core/text/builtin/calibration"
JOB = {"checkpoint": "llama", "method": "gptq", "group_size": 32, "evaluation": False}
ENDS = [1016, 300, 301, 302]
MASK = 1018
PROBE = {"samples": 8, "prompt_length": 24, "window": 8, "steps": 2}
TEMPLATE = (
    "{% if tools %}{{ raise_exception('No tools.') }}{% endif %}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def set_template(folder, template):
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
    return folder


@pytest.fixture(scope="module")
def llama(daemon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    model = set_template(save(folder / "llama", random_tensors(), eos_token_id=ENDS), TEMPLATE)
    daemon.upload_checkpoint("llama", model)
    daemon.upload_checkpoint("llada", first_layers("llada", folder, 1))
    return model


def tokenize(folder, texts):
    lines = "\n".join(map(json.dumps, texts)).encode()
    tool = [QUANTD.parent / "tests/tokenize", folder]
    done = subprocess.run(tool, input=lines, stdout=subprocess.PIPE, check=True)
    return [json.loads(line)["ids"] for line in done.stdout.splitlines()]


def passages(kind):
    return (TEXT / f"{kind}.txt").read_text().replace("\n%%\n", "\n\0").split("\0")


def conversations(kind):
    return json.loads((TEXT / f"{kind}.json").read_text())


def prompts_of(conversation):
    """As TEMPLATE renders them, one for each turn of the assistant."""
    turns = [f"[{turn['role']}]{turn['content']}" for turn in conversation["messages"]]
    answers = (i for i, turn in enumerate(turns) if turn.startswith("[assistant]"))
    return ["".join(turns[:i]) + "[assistant]" for i in answers]


def written(daemon, samples, length, generated=0.5, **options):
    """A job, and the pieces that its model finished, by the length of their openings."""
    for path in daemon.data.glob("cache/samples-*"):
        path.unlink()
    sizes = {"samples": samples, "length": length, "generated": generated}
    job = daemon.run(**JOB | {"calibration": sizes} | options)
    (path,) = daemon.data.glob("cache/samples-*")
    return job, np.fromfile(path, "<i4").reshape(-1, ceil(length / ceil(length / 256)))


def weights_of(daemon, job):
    files = daemon.artifact(job["name"])["files"]
    found = [file["sha256"] for file in files if file["path"].endswith(".safetensors")]
    assert found
    return found


def sources_of(usage):
    return tuple(usage[f"{source}_tokens"] for source in ("corpus", "builtin", "generated"))


def derive(key, index):
    """qd_key of kernels/math/random.h, on arrays."""
    key, index = (np.atleast_1d(np.asarray(value, "u8")) for value in (key, index))
    z = (key ^ key >> 29) * 0xD1342543DE82EF95 + (index + 1) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


def shuffled_order(count):
    """The rows that seed 0 takes, in turn."""
    order = []
    for i in range(count):
        j = int(derive(0, i)[0]) % (i + 1)
        order.append(i)
        order[i], order[j] = order[j], i
    return order


def test_the_model_samples_its_own_distribution_and_runs_past_end_tokens(daemon, llama):
    # These make two groups, whose openings each take two passes.
    job, samples = written(daemon, 70, 48, generated=0.25, exact=True)
    assert (job["mix_in"], job["warnings"]) == (1, [])
    assert sources_of(job["result"]["calibration"]) == (0, 70 * 36, 70 * 12)
    scores = logits(llama, samples).reshape(70, 48, -1)[:, 35:-1]
    keys = derive(derive(derive(0, 3), 2**64 - 1), np.arange(70))
    keys = derive(derive(keys[:, None], np.arange(12))[..., None], np.arange(scores.shape[-1]))
    noisy = scores - np.log(-np.log(((keys >> 41) + 0.5) / 2**23))
    chosen = np.take_along_axis(noisy, samples[:, 36:, None], -1)[..., 0]
    assert np.all(noisy.max(-1) - chosen < 1e-3)
    assert np.isin(samples[:, 36:-1], ENDS).any()


def test_openings_cover_the_kinds_in_proportion_and_vary_with_the_seed(daemon, llama):
    plain = [path.stem for path in TEXT.glob("*.txt")]
    starts = {tuple(ids[:12]): kind for kind in plain for ids in tokenize(llama, passages(kind))}
    sizes = {kind: len(passages(kind)) for kind in plain}
    total = sum(sizes.values()) + len(conversations("chat")) + len(conversations("tools"))
    seen = []
    for count, seed in [(8, 0), (8, 1), (total // 2, 0)]:
        seen.append({tuple(ids[:12]) for ids in written(daemon, count, 13, 0.05, seed=seed)[1]})
    kinds = [Counter(starts.get(start) for start in each) for each in seen]
    assert kinds[0] == kinds[1] == dict.fromkeys(plain, 1) | {None: 2}
    assert len(seen[0] & seen[1] & starts.keys()) < 3
    assert all(abs(kinds[2][kind] - sizes[kind] / 2) <= 1 for kind in plain)


def test_passages_that_come_again_give_only_a_short_start(daemon, llama):
    texts = sum(len(passages(path.stem)) for path in TEXT.glob("*.txt"))
    chats = len(conversations("chat")) + len(conversations("tools"))

    def opened(rounds):
        sizes = {"samples": rounds * (texts + chats), "length": 48}
        plan = expect(daemon.post("/v1/jobs?dry_run=true", json=JOB | {"calibration": sizes}), 200)
        return plan["expected"]["calibration"]["builtin_tokens"]

    assert opened(1) == 24 * (texts + chats)
    assert opened(2) - opened(1) == 16 * texts + 24 * chats


def test_conversations_open_the_assistants_turn_or_are_plain_text(daemon, llama, tmp_path):
    def has(samples, texts, most):
        """A prompt that is too long keeps both its ends."""
        cut = (
            ids if len(ids) <= most else ids[: most // 2] + ids[-most // 2 :]
            for ids in tokenize(llama, texts)
        )
        return any((samples[:, : len(ids)] == ids).all(1).any() for ids in cut)

    chats = [prompt for each in conversations("chat") for prompt in prompts_of(each)]
    for length in (16, 256):
        job, samples = written(daemon, 8, length)
        assert has(samples, chats, length // 2)
    assert job["warnings"] == []
    assert has(samples, ['tools: [{"type": "function",'], 200)

    bare = set_template(shutil.copytree(llama, tmp_path / "bare"), None)
    job, samples = written(daemon, 8, 16, checkpoint=upload(daemon, bare))
    assert job["warnings"] == []
    assert not has(samples, chats, 8)
    (ending,) = tokenize(llama, ["\n\nassistant:"])
    assert (samples[:, 4:8] == ending[-4:]).all(1).sum() == 2


def test_a_mix_is_spread_evenly_among_the_corpus(daemon, llama):
    """Its twin is a corpus of the same samples. The correction makes their order matter."""

    def corpus_of(name, samples):
        rows = dict(zip(shuffled_order(len(samples)), samples, strict=True))
        daemon.upload_corpus(name, jsonl({"input_ids": rows[i].tolist()} for i in sorted(rows)))
        return name

    own = np.random.default_rng(0).integers(0, 1000, (12, 16))
    options = {"correction": "auto"}
    mixed, builtin = written(daemon, 16, 16, corpus=corpus_of("own", own), mix_in=0.25, **options)
    assert sources_of(mixed["result"]["calibration"]) == (12 * 16, 4 * 8, 4 * 8)
    spread = np.concatenate([own.reshape(4, 3, 16), builtin[:, None]], 1).reshape(16, 16)
    options |= {"calibration": {"samples": 16, "length": 16}, "mix_in": 0}
    twin = daemon.run(**JOB, corpus=corpus_of("spread", spread), **options)
    other = daemon.run(**JOB, corpus=corpus_of("apart", [*own, *builtin]), **options)
    assert weights_of(daemon, mixed) == weights_of(daemon, twin) != weights_of(daemon, other)
    assert sources_of(twin["result"]["calibration"]) == (16 * 16, 0, 0)


def test_a_long_sample_is_made_of_pieces_that_are_written_apart(daemon, llama):
    daemon.upload_corpus("long", jsonl([{"input_ids": list(range(515))}]))
    job, pieces = written(daemon, 2, 515, generated=0.95, corpus="long", mix_in=0.5)
    assert sources_of(job["result"]["calibration"]) == (515, 3 * 8, 515 - 3 * 8)
    assert np.array_equal(pieces, written(daemon, 3, 172, generated=0.95)[1])
    rows = [list(range(515)), np.concatenate([pieces[0, :171], *pieces[1:]]).tolist()]
    daemon.upload_corpus("joined", jsonl({"input_ids": rows[i]} for i in shuffled_order(2)))
    twin = daemon.run(**JOB, corpus="joined", calibration={"samples": 2, "length": 515})
    assert weights_of(daemon, job) == weights_of(daemon, twin)


def test_built_in_text_fills_what_the_corpus_cannot(daemon, llama):
    daemon.upload_corpus("two", jsonl({"input_ids": [i] * 16} for i in range(2)))
    job, builtin = written(daemon, 12, 16, corpus="two", mix_in=0.5)
    assert len(builtin) == 10
    assert sources_of(job["result"]["calibration"]) == (32, 80, 80)
    (warning,) = job["warnings"]
    assert "gives 2 of the 6" in warning


def test_with_nothing_generated_every_passage_is_used_once(daemon, llama):
    def plan(samples):
        request = JOB | {"calibration": {"samples": samples, "length": 64, "generated": 0}}
        return expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)

    few, all_of_it = plan(5), plan(5000)
    assert (sources_of(few["expected"]["calibration"]), few["warnings"]) == ((0, 320, 0), [])
    assert "generate" not in few["estimate"]["stage_seconds"]
    texts = [text for path in TEXT.glob("*.txt") for text in passages(path.stem)]
    texts += [prompts_of(c)[-1] + c["messages"][-1]["content"] for c in conversations("chat")]
    known = sum(map(len, tokenize(llama, texts)))
    tools = sum(map(len, tokenize(llama, [(TEXT / "tools.json").read_text()])))
    assert known < all_of_it["expected"]["calibration"]["tokens"] < known + len(texts) + 2 * tools
    assert "calibration.generated" in all_of_it["warnings"][0]


def test_other_schemes_reuse_what_was_written_unless_it_is_damaged(daemon, llama):
    first, samples = written(daemon, 8, 32)
    request = JOB | {"calibration": {"samples": 8, "length": 32, "generated": 0.5}}
    assert "samples_reused" not in first["result"]
    assert daemon.run(**request, scheme="w3a16")["result"]["samples_reused"] is True
    again = daemon.run(**request)
    assert again["result"]["samples_reused"] is True
    assert daemon.artifact(again["name"])["files"] == daemon.artifact(first["name"])["files"]
    (path,) = daemon.data.glob("cache/samples-*")
    path.write_bytes(b"\xff" * samples.nbytes)
    assert "samples_reused" not in daemon.run(**request, scheme="w8a16")["result"]
    assert path.read_bytes() == samples.tobytes()
    assert "samples_reused" not in daemon.run(**request, seed=1)["result"]


@pytest.mark.parametrize("checkpoint", ["llama", "llada"])
def test_memory_is_as_counted_and_no_limit_or_device_changes_the_text(
    daemon, llama, tmp_path, checkpoint
):
    sizes = {"samples": 66, "length": 24, "generated": 0.5}
    least = least_for(daemon, JOB | {"checkpoint": checkpoint, "calibration": sizes})
    found = []
    for limit in ({}, {"memory_limit": least}):
        job, samples = written(daemon, 66, 24, checkpoint=checkpoint, **limit)
        result = json.loads((daemon.data / "jobs" / job["id"] / "result.json").read_text())
        assert result["device_bytes"] == job["estimate"]["device_bytes"]
        assert job["estimate"]["stage_seconds"]["generate"] > 0
        found.append(samples)
    with Daemon(tmp_path / "data", QUANTD_DEVICE="cpu:0,1") as two:
        two.upload_checkpoint(checkpoint, llama.with_name(checkpoint))
        found.append(written(two, 66, 24, checkpoint=checkpoint, devices=2)[1])
    assert all(np.array_equal(found[0], samples) for samples in found[1:])
    assert len(np.unique(found[0][:, 12:])) > 100
    assert checkpoint == "llama" or MASK not in found[0]


def test_a_worker_that_is_killed_keeps_the_groups_that_it_has_written(daemon, llama):
    _, clean = written(daemon, 256, 48)
    (path,) = daemon.data.glob("cache/samples-*")
    path.unlink()
    job = daemon.submit(**JOB, calibration={"samples": 256, "length": 48, "generated": 0.5})
    piece = daemon.data / "jobs" / job["id"] / "work" / f"{path.name}.journal/0"
    wait_until(piece.exists)
    (worker,) = daemon.workers()
    os.kill(worker, signal.SIGSTOP)
    path.unlink(missing_ok=True)
    marked = clean[:64] // 2
    piece.write_bytes(marked.tobytes())
    os.kill(worker, signal.SIGKILL)
    assert daemon.wait(job)["state"] == "succeeded"
    assert path.read_bytes() == marked.tobytes() + clean[64:].tobytes()


def test_a_tokenizer_that_spells_none_of_it_and_a_tiny_context_will_do(daemon, llama, tmp_path):
    model = save(tmp_path / "odd", random_tensors(), max_position_embeddings=2)
    spec = {"model": {"type": "BPE", "vocab": {"\ue000": 0}, "merges": []}}
    (model / "tokenizer.json").write_text(json.dumps(spec))
    (model / "tokenizer_config.json").write_text("{}")
    request = JOB | {"checkpoint": upload(daemon, model)}
    for generated, tokens in [(0.5, (0, 4, 4)), (0, (0, 2, 0))]:
        job = daemon.run(**request, calibration={"samples": 4, "generated": generated})
        assert sources_of(job["result"]["calibration"]) == tokens


def test_diffusion_methods_and_probing_need_no_corpus(daemon, llama):
    probed = daemon.run(type="probe", checkpoint="llada", probe=PROBE)
    assert probed["result"]["probe"]["builtin_prompts"] == 8
    request = {"checkpoint": "llada", "probe": PROBE, "evaluation": False}
    sizes = {"samples": 4, "length": 16, "epochs": 1}
    fair = daemon.run(**request, method="fair-calib", calibration=sizes)
    assert daemon.diagnostics(fair)["prior"] == daemon.diagnostics(probed)["prior"]
    frontier = daemon.run(**request, method="frontier", calibration={"samples": 16})["result"]
    prompts = probed["result"]["probe"]["prompt_tokens"]
    assert sources_of(frontier["calibration"]) == (0, 2 * prompts, 16 * 8)


@pytest.mark.parametrize("words", [0, 100])
def test_prompts_are_mixed_by_their_tokens(daemon, llama, words):
    daemon.upload_corpus(
        f"of{words}", jsonl({"prompt": f"{i}" + " the" * words} for i in range(300))
    )
    request = {"checkpoint": "llada", "corpus": f"of{words}", "mix_in": 0.25, "evaluation": False}
    request |= {"probe": PROBE | {"samples": 256}, "calibration": {"samples": 256}}
    found = expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)["expected"]
    usage, builtin = found["calibration"], found["probe"]["builtin_prompts"]
    assert builtin > 96 if words else builtin < 48
    share = (usage["builtin_tokens"] + builtin * PROBE["window"]) / usage["tokens"]
    assert share == pytest.approx(0.25, abs=0.03)


def test_a_share_under_one_needs_a_corpus(daemon, llama):
    assert "no corpus" in problem(daemon.post("/v1/jobs", json=JOB | {"mix_in": 0.5}), 422)


def test_the_client_needs_no_corpus(llama, tmp_path):
    settings = ["group_size=32", "calibration.samples=4", "calibration.length=64"]
    options = ["--effort=quick", "--json", *(f"--set={setting}" for setting in settings)]
    done = run_quantd("quantize", llama, "-o", tmp_path / "out", *options)
    assert done.returncode == 0, done.stderr
    job = json.loads(done.stdout)["job"]
    assert (job["effort"], job["mix_in"]) == ("quick", 1)
    assert job["result"]["calibration"]["tokens"] == 256
    assert (tmp_path / "out/config.json").exists()
