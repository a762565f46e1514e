"""Activation-aware scaling, on a model whose inputs have outliers, and on the small real ones."""

import numpy as np
import pytest

from support import MODELS, problem
from support.llama import as_bf16, random_tensors, save, upload
from support.tensors import logits, read_folder, relative_gap

IDS = [range(100, 160)]
TEXT = {"calibration": {"samples": 8, "length": 64, "generated": 0}, "evaluation": False}
# What makes each input, and the weights that read it.
FEEDS = {
    "input_layernorm": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.v_proj": ["self_attn.o_proj"],
    "post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.up_proj": ["mlp.down_proj"],
}


def with_outliers(tensors):
    """The same function, with two channels of every input 16 times as large."""
    for layer in ("model.layers.0", "model.layers.1"):
        for feeder, readers in FEEDS.items():
            tensors[f"{layer}.{feeder}.weight"][[3, 40]] *= 16
            for reader in readers:
                tensors[f"{layer}.{reader}.weight"][:, [3, 40]] /= 16
    return tensors


def quantized(daemon, tmp_path, source, **options):
    job = daemon.run(checkpoint=upload(daemon, source), **TEXT | options)
    return daemon.download(job["name"], tmp_path / job["name"])


def error_of(artifact, source):
    """At the median token, since the least change can send a few to other experts."""
    pairs = zip(logits(artifact, IDS), logits(source, IDS), strict=True)
    return np.median([relative_gap(*rows) for rows in pairs])


@pytest.mark.parametrize(
    ("scheme", "options"),
    [("w4a16", {"method": "awq"}), ("w8a8", {"method": "smoothquant"})],
)
def test_scaling_wins_back_what_outliers_cost(daemon, tmp_path, scheme, options):
    source = save(tmp_path / "source", with_outliers(random_tensors()))
    plain = quantized(daemon, tmp_path, source, scheme=scheme, method="rtn")
    scaled = quantized(daemon, tmp_path, source, scheme=scheme, **options)
    assert error_of(scaled, source) < 0.7 * error_of(plain, source)


@pytest.mark.parametrize("family", ["llada", "dream", "megrez"])
@pytest.mark.parametrize("method", ["awq", "smoothquant"])
def test_scaling_keeps_the_function_and_the_routers(daemon, tmp_path, family, method):
    source = MODELS / f"tiny-{family}"
    artifact = quantized(daemon, tmp_path, source, scheme="w8a16", method=method, format="quantd")
    assert error_of(artifact, source) < 0.02
    before, after = read_folder(source), read_folder(artifact)
    changed = {n for n in before if n in after and not np.array_equal(before[n], after[n])}
    assert changed
    assert all("norm" in name for name in changed)
    assert not [name for name in changed if "1.post_attention" in name and family == "megrez"]


def test_a_dead_channel_and_a_tiny_gain_stay_finite(daemon, tmp_path):
    tensors = random_tensors()
    tensors["model.layers.0.input_layernorm.weight"][:2] = as_bf16([0, 1e-20])
    tensors["model.layers.0.mlp.down_proj.weight"][:, 5] = 0
    tensors["model.layers.1.mlp.up_proj.weight"][7] = 0
    source = save(tmp_path / "source", tensors)
    for method in ("awq", "smoothquant"):
        assert (
            error_of(quantized(daemon, tmp_path, source, scheme="w8a16", method=method), source)
            < 0.03
        )


def test_scaling_beside_a_transform_is_refused(daemon):
    request = {"checkpoint": upload(daemon, MODELS / "tiny-dream"), "method": "quarot"}
    detail = problem(daemon.post("/v1/jobs", json=request | {"scaling": "awq"}), 422)
    assert "Set scaling or transform to none" in detail
