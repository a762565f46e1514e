"""What `auto` and `effort` choose."""

import pytest

from support import CORPORA, MODELS, expect
from support.llama import random_tensors, save


@pytest.fixture(scope="module")
def plan(daemon, tmp_path_factory):
    daemon.upload_checkpoint("llama", save(tmp_path_factory.mktemp("m") / "m", random_tensors()))
    daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    daemon.upload_corpus("prose", CORPORA / "prose-calibration.txt")
    return lambda **request: expect(
        daemon.post("/v1/jobs?dry_run=true", json={"checkpoint": "llama"} | request), 200
    )


def size_of(planned):
    return planned["calibration"]["samples"], planned["calibration"]["length"]


@pytest.mark.parametrize(
    ("scheme", "effort", "method"),
    [
        ("w8a16", "balanced", "rtn"),
        ("fp8", "balanced", "frontier"),
        ("w8a8", "balanced", "smoothquant"),
        ("w8a16", "best", "frontier"),
        ("w8a4", "balanced", "frontier"),
        ("w4a8", "quick", "frontier"),
    ],
)
def test_auto_takes_the_cheap_recipe_at_8_bits(plan, scheme, effort, method):
    assert plan(scheme=scheme, effort=effort)["method"] == method


def test_8_bits_take_the_least_text(plan):
    assert size_of(plan(scheme="fp8")) == size_of(plan(effort="quick")) != size_of(plan())


@pytest.mark.parametrize("checkpoint", ["llama", "llada"])
def test_more_effort_is_more_text_and_more_time(plan, checkpoint):
    plans = [plan(checkpoint=checkpoint, effort=e) for e in ("quick", "balanced", "best")]
    tokens = [p["expected"]["calibration"]["tokens"] for p in plans]
    seconds = [p["estimate"]["seconds"] for p in plans]
    assert tokens[0] < tokens[1] < tokens[2]
    assert seconds[0] < seconds[1] < seconds[2]


def test_a_given_size_wins_over_the_effort(plan):
    assert size_of(plan(effort="quick", calibration={"samples": 50, "length": 96})) == (50, 96)
    samples, length = size_of(plan())
    assert size_of(plan(calibration={"length": 128})) == (samples * length // 128, 128)


def test_the_papers_methods_keep_their_recipes(plan):
    gptq = plan(method="gptq", corpus="prose")
    assert size_of(gptq) == (128, 2048)
    assert [gptq[key] for key in ("mix_in", "damping", "shrinkage", "scaling")] == [
        0,
        0.01,
        0,
        "none",
    ]
    assert plan(corpus="prose")["mix_in"] > 0
