"""Prices, and what a budget buys with them, against KL that PyTorch measures."""

from fnmatch import fnmatch

import numpy as np
import pytest
import torch
from network import Network, llama_name
from test_clha import SAMPLES

from support import MODELS
from support.gptq import rows_of_ids
from support.llama import upload
from support.tensors import inspect

TEXT = {"corpus": "ids", "calibration": {"length": 128}, "evaluation": False}


def quantize(daemon, folder, model, **options):
    """The diagnostics of the tensors, the quantized weights, and their files' bytes."""
    daemon.upload_corpus("ids", rows_of_ids(SAMPLES[:24]))
    job = daemon.run(checkpoint=upload(daemon, MODELS / model), **TEXT, **options)
    folder = daemon.download(job["name"], folder / job["name"])
    weights = inspect(folder, [], "weights")
    if options.get("format") == "gguf":
        weights |= inspect(folder, [], "tables")
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    return daemon.diagnostics(job)["tensors"], weights, size


class SameRoutes(Network):
    """Routes every pass as it did its first, since prices leave changes of route out."""

    def mixed(self, layer, x, *route):
        return super().mixed(layer, x, *self.routes.setdefault((self.sample, layer), route))

    def logits(self, ids):
        self.sample, self.routes = tuple(ids.tolist()), getattr(self, "routes", {})
        return super().logits(ids)


def meter_of(model, samples, kind=Network):
    """A function that gives the KL of the model with some of its weights replaced."""
    network = kind(MODELS / model)
    source = network.w

    def predict(weights):
        network.w = source | {llama_name(k): torch.from_numpy(v) for k, v in weights.items()}
        return torch.cat([network.logits(torch.tensor(ids)) for ids in samples]).log_softmax(-1)

    log_p = predict({})
    return lambda weights: float((log_p.exp() * (log_p - predict(weights))).sum(-1).mean())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("tiny-llada", {"format": "gguf", "target_bytes": 1_000_000}),
        ("tiny-megrez", {"format": "quantd", "target_bytes": 1_700_000}),
    ],
)
def test_a_price_is_the_kl_that_its_tensor_adds(daemon, tmp_path, model, options):
    part, weights, _ = quantize(daemon, tmp_path, model, method="gptq", **options)
    assert part["error_from"] == "prices"
    kl_of, priced, measured = meter_of(model, SAMPLES[:6], SameRoutes), [], []
    for row in part["modules"]:
        if own := {k: v for k, v in weights.items() if fnmatch(k, f"{row['name']}.weight")}:
            priced.append(row["error_share"] * part["predicted_kl"])
            measured.append(kl_of(own))
    assert len(priced) > 40
    assert np.corrcoef(np.log(priced), np.log(measured))[0, 1] > 0.9
    assert part["predicted_kl"] == pytest.approx(kl_of(weights), rel=0.4)


def test_a_budget_beats_clha_mp_at_its_size(daemon, tmp_path):
    request = {"targets": "experts", "format": "quantd", "symmetric": False}
    _, fixed, size = quantize(
        daemon, tmp_path, "tiny-megrez", method="clha-mp", scheme="w2a16", group_size=64, **request
    )
    _, chosen, spent = quantize(
        daemon, tmp_path, "tiny-megrez", method="clha", target_bytes=size, **request
    )
    kl_of = meter_of("tiny-megrez", SAMPLES[24:])
    assert spent <= size
    assert kl_of(chosen) < kl_of(fixed)


@pytest.mark.parametrize("scheme", ["Q4_0", "Q4_1", "IQ4_NL", "Q5_0"])
def test_the_head_is_rounded_against_its_inputs(daemon, tmp_path, scheme):
    request = {"format": "gguf", "overrides": [{"match": "*", "scheme": scheme}]}
    kl_of, head = meter_of("tiny-llada", SAMPLES[24:]), "model.transformer.ff_out.weight"
    nearest, solved = (
        kl_of({head: quantize(daemon, tmp_path, "tiny-llada", method=method, **request)[1][head]})
        for method in ("rtn", "gptq")
    )
    assert solved < 0.8 * nearest
