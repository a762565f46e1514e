"""The default method's rounding, and the scales of AWQ and SmoothQuant, against NumPy."""

import numpy as np
import pytest
import torch
from network import SITES, Network, fake_quantize

from support.gptq import rows_of_ids, textbook_gptq, without_outliers
from support.llama import random_tensors, save, upload
from support.tensors import grid_of, read_folder

SAMPLES = np.random.default_rng(0).integers(0, 1000, (8, 64))
SAMPLES[:, 0] = SINK = 1001
REQUEST = {"corpus": "ids", "mix_in": 0, "calibration": {"samples": 8, "length": 64}}
REQUEST |= {"scheme": "w4a16", "group_size": 32, "evaluation": False, "exact": True}
NORM = "model.layers.0.input_layernorm.weight"


class Watched(Network):
    """Keeps each linear's input by layer and site, and the state that each norm reads."""

    def watch(self):
        self.seen = {}
        x = self.embed(torch.tensor(SAMPLES.ravel()))
        for layer in range(self.layers):
            x = self.layer(layer, x, [64] * 8)
        return self.seen

    def linear(self, layer, site, x, expert=0):
        self.seen[layer, site] = x.double().numpy()
        return super().linear(layer, site, x, expert)

    def norm(self, x, name):
        self.seen[name] = x.double().numpy()
        return super().norm(x, name)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    tensors = random_tensors()
    tensors[NORM][[3, 40]] *= 8
    # As in real models, an early MLP gives each sample's first token a huge state.
    tensors["model.embed_tokens.weight"][:, 0] = 8 * (np.arange(1024) == SINK)
    tensors["model.layers.0.self_attn.o_proj.weight"][0] = 0
    for name in ("gate_proj", "up_proj"):
        tensors[f"model.layers.0.mlp.{name}.weight"][5, 0] = 8
    return save(
        tmp_path_factory.mktemp("source") / "model", tensors, rms_norm_eps=1e-6, rope_theta=1e4
    )


def quantize(daemon, tmp_path, source, **options):
    daemon.upload_corpus("ids", rows_of_ids(SAMPLES))
    job = daemon.run(checkpoint=upload(daemon, source), **REQUEST | options)
    return job, daemon.download(job["name"], tmp_path / "artifact")


def stacked(tensors, layer, site):
    return np.concatenate([tensors[f"model.layers.{layer}.{m}.weight"] for m in SITES[site]])


@pytest.mark.parametrize("scaling", ["none", "smoothquant"])
def test_the_default_shrinks_its_hessians_and_half_corrects(daemon, tmp_path, source, scaling):
    job, folder = quantize(daemon, tmp_path, source, scaling=scaling)
    exact, seen = Watched(source).watch(), Watched(folder).watch()
    before, after = read_folder(source), read_folder(folder)
    gain = "model.layers.1.input_layernorm.weight"
    scales = before[gain] / after[gain]
    # Each module with its input, that input's scales, and the norm that reads the state it adds to.
    cases = [("self_attn.q_proj", "qkv", scales, None)]
    if scaling == "none":
        cases += [("self_attn.o_proj", "out", 1, "input_layernorm")]
        cases += [("mlp.down_proj", "down", 1, "post_attention_layernorm")]
    assert (np.ptp(scales) > 0.1) == (scaling == "smoothquant")
    for name, site, scale, norm in cases:
        module, x, xq = f"model.layers.1.{name}", exact[1, site] / scale, seen[1, site]
        weight, hessian = before[f"{module}.weight"] * scale, xq.T @ xq
        if norm:
            whole = (x - xq) @ weight.T + exact[f"layers.1.{norm}"] - seen[f"layers.1.{norm}"]
            gap = without_outliers(whole)
        else:
            gap = without_outliers(x - xq) @ weight.T
        share = job["damping"] + job["shrinkage"] * len(hessian) / SAMPLES.size
        median = np.sort(np.diag(hessian))[len(hessian) // 2]
        damped = hessian + share * median * np.eye(len(hessian))
        corrected = weight + 0.5 * gap.T @ xq @ np.linalg.inv(damped)
        codes, *grid = grid_of(after, module, 4)
        assert np.mean(codes == textbook_gptq(corrected, damped, *grid, 4, damping=0)) >= 0.999
        assert np.mean(codes == textbook_gptq(weight, damped, *grid, 4, damping=0)) < 0.99
        assert np.mean(codes == textbook_gptq(corrected, hessian, *grid, 4)) < 0.99
        if norm:
            misled = weight + 0.5 * whole.T @ xq @ np.linalg.inv(damped)
            assert np.mean(codes == textbook_gptq(misled, damped, *grid, 4, damping=0)) < 0.9


def about_the_median(scales):
    return scales / np.sort(scales)[len(scales) // 2]


def scales_of(source, folder):
    return read_folder(source)[NORM] / read_folder(folder)[NORM]


def test_smoothquant_splits_each_range_evenly(daemon, tmp_path, source):
    _, folder = quantize(daemon, tmp_path, source, method="smoothquant")
    x, weight = Watched(source).watch()[0, "qkv"], stacked(read_folder(source), 0, "qkv")
    wanted = about_the_median(np.sqrt(np.abs(x).max(0) / np.abs(weight).max(0)))
    assert scales_of(source, folder) == pytest.approx(wanted, rel=2**-8)


def test_awq_takes_the_power_that_rounds_best(daemon, tmp_path, source):
    _, folder = quantize(daemon, tmp_path, source, method="awq")
    x, weight = Watched(source).watch()[0, "qkv"], stacked(read_folder(source), 0, "qkv")

    def error(scales):
        scaled = torch.tensor(weight * scales).float()
        rounded = fake_quantize(scaled, 4, group=32, full_range=True).numpy()
        return np.sum((x @ (rounded / scales - weight).T) ** 2)

    trials = [about_the_median(np.mean(x**2, 0) ** (i / 40)) for i in range(20)]
    wanted = min(trials, key=error)
    assert wanted[3] > 1.5
    assert scales_of(source, folder) == pytest.approx(wanted, rel=2**-8)
