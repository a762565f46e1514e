"""CLHA's Hessians, codes and reports, and the input correction, against PyTorch."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from network import Network
from tokenizers import Tokenizer

from support import CORPORA, MODELS
from support.gptq import agreement, rows_of_ids, without_outliers
from support.tensors import dequantize, read_folder

MEGREZ = MODELS / "tiny-megrez"
TEXT = (CORPORA / "prose-calibration.txt").read_text()[:20000]
SAMPLES = np.reshape(
    Tokenizer.from_file(str(MEGREZ / "tokenizer.json")).encode(TEXT).ids[:4096], (32, 128)
)
PARTS = {"expert_gate_up": ["gate_proj", "up_proj"], "expert_down": ["down_proj"]}


class Watched(Network):
    """Keeps every linear's input, by layer, site and expert."""

    def inputs(self, layers):
        self.seen = defaultdict(lambda: np.zeros((0, 128)))
        x = self.embed(torch.tensor(SAMPLES.ravel()))
        for layer in range(layers):
            x = self.layer(layer, x, [128] * 32)
        return self.seen

    def linear(self, layer, site, x, expert=0):
        self.seen[layer, site, expert] = x.double().numpy()
        return super().linear(layer, site, x, expert)


def quantize(daemon, tmp_path, **options):
    daemon.upload_checkpoint("megrez", MEGREZ)
    daemon.upload_corpus("ids", rows_of_ids(SAMPLES))
    request = {"checkpoint": "megrez", "corpus": "ids", "scheme": "w2a16", "format": "quantd"}
    job = daemon.run(
        **request, calibration={"length": 128}, evaluation=False, exact=True, **options
    )
    return daemon.diagnostics(job), daemon.download(job["name"], tmp_path / job["name"])


def test_layers_that_share_an_expert_keep_separate_hessians(daemon, tmp_path):
    seen, source, summed = Watched(MEGREZ).inputs(4), read_folder(MEGREZ), {}
    tokens = np.array([[len(seen[i, "expert_down", e]) for e in range(16)] for i in (1, 2, 3)])
    alphas = {"routing": tokens / tokens.sum(0), "equal": (tokens > 0) / (tokens > 0).sum(0)}
    alphas["primary"] = np.array([[1.0], [0], [0]]) * (tokens > 0)
    for aggregation, alpha in alphas.items():
        found, folder = quantize(
            daemon, tmp_path, method="clha", targets="experts", aggregation=aggregation
        )
        written, errors, agreements = read_folder(folder), np.zeros(3), []
        for site, names in PARTS.items():
            for expert in range(16):
                inputs = [seen[layer, site, expert] for layer in (1, 2, 3)]
                pooled = sum(
                    a * x.T @ x / len(x) for a, x in zip(alpha[:, expert], inputs, strict=True) if a
                )
                for module in (f"model.layers.1.mlp.experts.{expert}.{name}" for name in names):
                    weight = source[f"{module}.weight"]
                    agreements.append(agreement(written, module, 2, weight, pooled))
                    change = weight - dequantize(written, module, 2)
                    errors += [np.sum((x @ change.T) ** 2) / tokens[0].sum() for x in inputs]
        assert np.mean(agreements) >= 0.999
        entries = found["experts"][:3]
        assert [entry["tokens"] for entry in entries] == tokens.tolist()
        assert np.array([entry["alpha"] for entry in entries]) == pytest.approx(alpha)
        assert [entry["error"] for entry in entries] == pytest.approx(errors, rel=1e-3)
        summed[aggregation] = errors
    assert summed["primary"][0] < summed["equal"][0]
    assert summed["routing"].sum() < summed["equal"].sum() < summed["primary"].sum()

    shares = torch.tensor(tokens / tokens[0].sum())
    bits = (
        torch.special.entr(shares.mean(0)).sum() - torch.special.entr(shares).sum(1).mean()
    ) / np.log(2)
    assert entries[0]["routing_divergence"] == pytest.approx(bits.item())


def test_the_correction_rounds_toward_the_teachers_output(daemon, tmp_path):
    _, folder = quantize(daemon, tmp_path, method="gptq", correction="full")
    exact, seen = Watched(MEGREZ).inputs(2), Watched(folder).inputs(2)
    source, written = read_folder(MEGREZ), read_folder(folder)
    for layer, site, name in [(0, "gate_up", "mlp.up_proj"), (1, "qkv", "self_attn.q_proj")]:
        x, xq, module = exact[layer, site, 0], seen[layer, site, 0], f"model.layers.{layer}.{name}"
        hessian, weight = xq.T @ xq, source[f"{module}.weight"]
        damped = hessian + 0.01 * np.diag(hessian).mean() * np.eye(len(hessian))
        # Each pass has a median of its own, near this one.
        corrected = weight + weight @ without_outliers(x - xq).T @ xq @ np.linalg.inv(damped)
        assert agreement(written, module, 2, corrected, hessian) >= 0.998
        assert agreement(written, module, 2, weight, hessian) < 0.99
