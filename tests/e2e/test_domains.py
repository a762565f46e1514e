"""KL by kind of built-in text, evaluations with no corpus, their default sizes, and long jobs."""

import numpy as np
import pytest

from support import CORPORA, MODELS, expect, problem, run_quantd
from support.llama import random_tensors, save
from support.small import first_layers

KINDS = ["chat", "code", "languages", "maths", "prose", "tables"]
FEW = {"domain_tokens": 50}
PLAIN = {"checkpoint": "llama", "method": "rtn", "scheme": "w3a16", "evaluation": FEW}
PLAIN |= {"effort": "quick"}
GPTQ = PLAIN | {"method": "gptq", "corpus": "math", "calibration": {"samples": 4, "length": 64}}


@pytest.fixture(scope="module", autouse=True)
def llama(daemon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    daemon.upload_checkpoint("llada", first_layers("llada", folder, 1))
    daemon.upload_checkpoint("llama", save(folder / "llama", random_tensors()))
    for family in ("dream", "megrez"):
        daemon.upload_checkpoint(family, MODELS / f"tiny-{family}")
    daemon.upload_corpus("math", CORPORA / "math-calibration.jsonl")
    return folder / "llama"


def dry_run(daemon, request):
    return daemon.post("/v1/jobs", params={"dry_run": "true"}, json=request)


def planned(daemon, **request):
    return expect(dry_run(daemon, request), 200)


def worst_of(found):
    return max(found["domains"], key=lambda domain: domain["kl"])


@pytest.mark.parametrize("checkpoint", ["llama", "llada"])
def test_with_no_corpus_the_built_in_text_gives_every_part(daemon, checkpoint):
    job = daemon.run(**PLAIN | {"checkpoint": checkpoint})
    assert job["warnings"] == []
    found = daemon.diagnostics(job)
    assert [(each["name"], each["tokens"]) for each in found["domains"]] == [(k, 50) for k in KINDS]
    for each in found["domains"]:
        low, high = each["kl_interval"]
        assert 0 < low < each["kl"] < high
        assert len(each["kl_per_sample"]) == 6
        assert each["kl"] == pytest.approx(np.mean(each["kl_per_sample"]))
    assert found["perplexity"]["tokens"] == 300
    assert found["perplexity"]["kl"] == pytest.approx(np.mean([e["kl"] for e in found["domains"]]))
    assert all(layer["error"] > 0 for layer in found["layers"])
    if checkpoint == "llada":
        assert found["flips"]["sequences"] == 8
        assert len({each["prompt"] for each in found["trajectories"]}) == 2
    again = daemon.run(type="evaluate", artifact=job["name"], evaluation=FEW, effort="quick")
    assert daemon.diagnostics(again) | {"tensors": found["tensors"]} == found


@pytest.mark.parametrize("checkpoint", ["llama", "llada"])
def test_the_reference_is_plain_rounding_with_or_without_a_corpus(daemon, checkpoint):
    sizes = {"checkpoint": checkpoint}
    plain = daemon.diagnostics(daemon.run(**PLAIN | sizes))["domains"]
    fresh, cached = (daemon.diagnostics(daemon.run(**GPTQ | sizes)) for _ in range(2))
    assert fresh == cached
    assert [each["reference_kl"] for each in fresh["domains"]] == [each["kl"] for each in plain]
    assert all(each["kl"] != each["reference_kl"] for each in fresh["domains"])
    alone = daemon.run(**GPTQ | sizes | {"evaluation": FEW | {"reference": False}})
    for each in fresh["domains"]:
        del each["reference_kl"]
    assert daemon.diagnostics(alone)["domains"] == fresh["domains"]


def test_the_gate_judges_the_worst_kind_and_the_card_leads_with_it(daemon, tmp_path):
    free = daemon.run(**GPTQ)
    worst = worst_of(daemon.diagnostics(free))
    card = (daemon.download(free["name"], tmp_path) / "README.md").read_text()
    lead = card.split("\n\n")[2]
    assert f"text is {worst['name']}," in lead
    assert f"{worst['kl']:.3g}" in lead
    assert f"| {worst['name']} | 50 | {worst['kl']:.3g} | {worst['reference_kl']:.3g} |" in card

    met = daemon.run(**GPTQ, gates={"worst_kl": worst["kl"] * 1.001})
    assert daemon.artifact(met["name"])["files"] == daemon.artifact(free["name"])["files"]
    limit = round(worst["kl"] * 0.999, 6)
    missed = daemon.wait(daemon.submit(**GPTQ, gates={"worst_kl": limit}))
    assert missed["error"]["code"] == "gate-missed"
    assert f"on {worst['name']}" in missed["error"]["detail"]
    verdict = {"gate": "worst_kl", "limit": limit, "value": worst["kl"], "count": 50}
    assert missed["result"]["gates"] == [verdict | {"passed": False, "domain": worst["name"]}]


def test_the_summary_leads_with_the_worst_kind(daemon, llama, tmp_path):
    worst = worst_of(daemon.diagnostics(daemon.run(**PLAIN)))
    options = ["--method=rtn", "--scheme=w3a16", "--set=evaluation.domain_tokens=50"]
    server = {"QUANTD_SERVER": daemon.url, "QUANTD_TOKEN": daemon.token}
    options += ["--set=effort=quick", "-o", tmp_path / "out"]
    lines = run_quantd("quantize", llama, *options, **server).stdout
    lead = f"Its worst kind of text is {worst['name']}, with a KL of {worst['kl']:.4g}."
    assert lines.splitlines()[1] == lead
    assert all(f"KL on {kind} " in lines for kind in KINDS)


def test_comparisons_pair_the_kinds_that_had_the_same_text(daemon):
    def measures(*jobs):
        names = ",".join(job["name"] for job in jobs)
        rows = expect(daemon.get("/v1/compare", params={"artifacts": names}), 200)["data"]
        return rows[1]["measures"]

    coarse, fine = (daemon.run(**GPTQ | {"scheme": scheme}) for scheme in ("w3a16", "w8a16"))
    found = measures(coarse, fine)
    for before, after in zip(
        *(daemon.diagnostics(j)["domains"] for j in (coarse, fine)), strict=True
    ):
        measure = found[f"domains.{before['name']}"]
        assert measure["difference"] == pytest.approx(after["kl"] - before["kl"])
        assert measure["interval"][1] < 0
    for tokens in (0, 51):
        other = daemon.run(**GPTQ | {"evaluation": {"domain_tokens": tokens}})
        assert measures(coarse, other).keys() == {"kl", "log_perplexity"}


def test_built_in_text_stands_in_for_a_corpus_that_is_gone(daemon):
    daemon.upload_corpus("passing", CORPORA / "math-test.jsonl")
    request = {"type": "evaluate", "artifact": daemon.run(**GPTQ | {"corpus": "passing"})["name"]}
    expect(daemon.delete("/v1/corpora/passing"), 204)
    job = daemon.run(**request, evaluation=FEW, gates={"worst_kl": 100})
    assert "passing, whose rows the artifact held out, is gone" in job["warnings"][0]
    assert "passing" in problem(dry_run(daemon, request | {"gates": {"kl": 100}}), 422)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"evaluation": {"domain_tokens": 0}}, "nothing would be measured"),
        (GPTQ | {"evaluation": {"domain_tokens": 0}, "gates": {"worst_kl": 1}}, "is 0"),
        ({"evaluation": {"domain_tokens": 7}, "gates": {"worst_kl": 1}}, "at least 8 tokens"),
        ({"gates": {"accuracy": 0.5}}, "no corpus with answers"),
    ],
)
def test_what_cannot_be_measured_is_refused(daemon, change, cause):
    assert cause in problem(dry_run(daemon, PLAIN | change), 422)


@pytest.mark.parametrize("checkpoint", ["dream", "megrez"])
def test_default_sizes_follow_effort_and_nothing_else(daemon, checkpoint):
    def sizes(**options):
        request = {"checkpoint": checkpoint, "corpus": "math", "method": "rtn"}
        return planned(daemon, **request | options)["evaluation"]

    quick, usual, best = (sizes(effort=effort) for effort in ("quick", "balanced", "best"))
    assert quick["domain_tokens"] < usual["domain_tokens"] < best["domain_tokens"]
    assert sizes(method="gptq", scheme="w8a8", gates={"worst_kl": 1}) == usual
    assert sizes(evaluation={"samples": 3}) == usual | {"samples": 3}
    judged = sizes(effort="quick", gates={"accuracy_drop": 0.1})
    full = sizes(gates={"perplexity": 100})
    assert full | {"domain_tokens": 0} == judged | {"domain_tokens": 0}
    assert (judged["samples"], judged["window"], judged["own_text"]) == (32, 64, True)


def test_answers_that_would_be_cut_short_are_not_marked(daemon):
    request = {"checkpoint": "dream", "corpus": "math", "method": "rtn"}
    few = {"samples": 2, "domain_tokens": 0, "reference": False}
    short = daemon.run(**request, evaluation=few)
    assert "accuracy" not in daemon.diagnostics(short)
    assert any("set evaluation.window to 64" in warning for warning in short["warnings"])
    whole = daemon.run(**request, evaluation=few | {"window": 64})
    assert daemon.diagnostics(whole)["accuracy"]["answers"] == 2
    assert not any("Accuracy" in warning for warning in whole["warnings"])


def test_a_job_of_over_a_day_says_what_shortens_it(daemon):
    calibration = {"epochs": 10000, "samples": 16384, "length": 256, "generated": 1}
    request = {"checkpoint": "dream", "corpus": "math", "method": "flatquant", "evaluation": False}
    job = daemon.submit(**request, calibration=calibration, scheme="w4a4", mix_in=0.9)
    expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)
    told = [text for text in job["warnings"] if "over a day" in text]
    assert len(told) == 1, job["estimate"]
    assert "calibrate. Lower calibration.epochs, which is 10000," in told[0]
