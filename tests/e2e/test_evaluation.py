"""Evaluations, their reference point, comparisons between artifacts, and the method `frontier`."""

import numpy as np
import pytest

from support import CORPORA, MODELS, expect, problem
from support.tensors import dequantize, edited_copy, packed_linears, read_folder

DECODING = {"window": 24, "steps": 6, "prompt_length": 24}
EVALUATION = {"corpus": "test", "samples": 24, "trajectories": 2, "draws": 2, **DECODING}
EVALUATION |= {"domain_tokens": 12}
PLAIN = {"checkpoint": "llada", "method": "rtn", "evaluation": EVALUATION}


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon):
    for family in ("llada", "dream", "megrez"):
        daemon.upload_checkpoint(family, MODELS / f"tiny-{family}")
    daemon.upload_corpus("prose", CORPORA / "prose-calibration.txt")
    daemon.upload_corpus("test", CORPORA / "prose-test.txt")


def compare(daemon, *jobs):
    return daemon.get("/v1/compare", params={"artifacts": ",".join(job["name"] for job in jobs)})


def test_a_model_against_itself_has_no_flips(daemon, tmp_path):
    def onto_the_grid(tensors):
        for name, tensor in tensors.items():
            if "_proj.weight" in name:
                step = 2.0 ** np.ceil(np.log2(np.abs(tensor).max(1, keepdims=True) / 7))
                tensor[:] = np.rint(tensor / step) * step
                tensor[:, :2] = step * [-8, 7]

    source = edited_copy(MODELS / "tiny-dream", tmp_path / "exact", onto_the_grid)
    daemon.upload_checkpoint("exact", source)
    job = daemon.run(**PLAIN | {"checkpoint": "exact"}, symmetric=False, group_size=0)
    folder = daemon.download(job["name"], tmp_path / "artifact")
    module = next(packed_linears(folder))["modules"][0]
    assert np.array_equal(
        dequantize(read_folder(folder), module, 4), read_folder(source)[f"{module}.weight"]
    )
    found = daemon.diagnostics(job)
    assert found["flips"]["interval"] == [0, 0]
    assert abs(found["flips"]["commit_kl"]) < 1e-7
    assert found["flip_details"] == []
    assert set(found["mse_prob"]["first_flip"]) == {None}
    assert found["stability_lag"]["teacher"] == found["stability_lag"]["quantized"]
    assert found["perplexity"]["teacher"] == pytest.approx(found["perplexity"]["quantized"])


@pytest.mark.parametrize("checkpoint", ["llada", "megrez"])
@pytest.mark.parametrize("scheme", ["w4a4", "w3a16", "nvfp4"])
def test_the_reference_is_what_plain_rounding_gives(daemon, checkpoint, scheme):
    evaluation = EVALUATION | {"samples": 4, "length": 32}
    request = PLAIN | {"checkpoint": checkpoint, "evaluation": evaluation, "scheme": scheme}
    plain, other = (
        daemon.diagnostics(daemon.run(**request, clip_search=search)) for search in (False, True)
    )
    wanted = {part: plain[part] for part in ("flips", "perplexity") if part in plain}
    assert other["reference"] == plain["reference"] == wanted


def test_the_teachers_trajectories_are_computed_once(daemon):
    request = PLAIN | {"evaluation": EVALUATION | {"samples": 5}}
    jobs = [daemon.run(**request, seed=seed) for seed in (0, 1)]
    assert [job["result"]["evaluation"]["teacher_reused"] for job in jobs] == [False, True]
    assert daemon.diagnostics(jobs[0]) == daemon.diagnostics(jobs[1])
    other = daemon.run(**request | {"evaluation": request["evaluation"] | {"steps": 4}})
    assert not other["result"]["evaluation"]["teacher_reused"]


def test_details_and_trajectories_tell_one_story(daemon):
    job = daemon.run(**PLAIN, scheme="w3a16")
    found = daemon.diagnostics(job)
    counts = np.bincount([flip["prompt"] for flip in found["flip_details"]], minlength=24)
    assert counts.tolist() == found["flips"]["per_sequence"]
    shown = found["trajectories"][0]
    for flip in found["flip_details"][: counts[0]]:
        teacher = {key: values[flip["position"]] for key, values in shown["teacher"].items()}
        assert (teacher["ids"], teacher["step"], teacher["text"]) == (
            flip["teacher"],
            flip["step"],
            flip["teacher_text"],
        )
    for side, model in {"teacher": "llada", "quantized": job["name"]}.items():
        own = daemon.run(
            type="generate", model=model, prompts=[shown["prompt"]], window=24, steps=6
        )
        assert own["result"]["outputs"] == [
            {"ids": shown[side]["ids"], "text": "".join(shown[side]["text"])}
        ]


def test_comparisons_are_paired_and_know_noise(daemon):
    coarse, fine, same = (daemon.run(**PLAIN, scheme=s) for s in ("w3a16", "w4a16", "w3a16"))
    rows = expect(compare(daemon, coarse, fine, same), 200)["data"]
    assert [row["job"] for row in rows] == [job["id"] for job in (coarse, fine, same)]
    assert rows[1]["bits_per_weight"] > rows[0]["bits_per_weight"]
    assert all(measure["within_noise"] for measure in rows[2]["measures"].values())
    before, after = (
        np.array(daemon.diagnostics(job)["flips"]["commit_kl_per_sequence"])
        for job in (coarse, fine)
    )
    found = rows[1]["measures"]["commit_kl"]
    assert found["difference"] == pytest.approx(np.mean(after - before))
    assert not found["within_noise"]
    means = np.random.default_rng(0).choice(after - before, (20000, 24)).mean(1)
    assert found["interval"] == pytest.approx(
        np.quantile(means, [0.025, 0.975]), abs=means.std() / 4
    )


def test_artifacts_need_an_evaluation_in_common(daemon):
    first, second = daemon.run(**PLAIN), daemon.run(**PLAIN | {"evaluation": False})
    assert "no evaluation in common" in problem(compare(daemon, first, second), 409)
    evaluated = daemon.run(type="evaluate", artifact=second["name"], evaluation=EVALUATION)
    daemon.run(type="evaluate", artifact=second["name"], evaluation=EVALUATION | {"samples": 2})
    assert expect(compare(daemon, first, second), 200)["data"][1]["job"] == evaluated["id"]
    assert "2 to 16" in problem(compare(daemon, first), 422)
    assert "absent" in problem(compare(daemon, first, {"name": "absent"}), 404)


@pytest.mark.parametrize(
    ("checkpoint", "scheme", "rival"),
    [("llada", "w4a4", "flatquant"), ("dream", "w3a16", "gptq"), ("megrez", "w2a16", "clha")],
)
def test_auto_is_frontier_and_beats_the_papers(daemon, checkpoint, scheme, rival):
    request = {"checkpoint": checkpoint, "corpus": "prose", "scheme": scheme}
    request |= {"calibration": {"samples": 64, "length": 48, "epochs": 2}}
    request |= {"probe": {"samples": 32, **DECODING}}
    request |= {"evaluation": EVALUATION | {"length": 64, "own_text": False, "reference": False}}
    theirs, ours = daemon.run(**request, method=rival), daemon.run(**request)
    assert ours["method"] == "frontier"
    measures = expect(compare(daemon, theirs, ours), 200)["data"][1]["measures"]
    assert measures.get("commit_kl", measures["kl"])["interval"][1] < 0


@pytest.mark.parametrize("checkpoint", ["llada", "megrez"])
def test_one_sentence_is_calibrated_on_and_built_in_text_is_measured(daemon, checkpoint):
    daemon.upload_corpus("sentence", b"One short sentence.\n" * 2)
    sizes = {"effort": "quick", "evaluation": {"domain_tokens": 12}}
    job = daemon.run(checkpoint=checkpoint, corpus="sentence", calibration={"samples": 4}, **sizes)
    assert any("not evaluated on it" in warning for warning in job["warnings"])
    assert daemon.diagnostics(job)["perplexity"]["tokens"] == 6 * 12
