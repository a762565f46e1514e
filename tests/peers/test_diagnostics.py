"""Artifacts and diagnostics against a PyTorch reading of the documented bytes and definitions."""

import json

import numpy as np
import pytest
import torch
from network import Network
from tokenizers import Tokenizer

from support import CORPORA, MODELS
from support.tensors import largest_gap, logits, relative_gap

TOKENIZER = Tokenizer.from_file(str(MODELS / "tiny-llada/tokenizer.json"))
TEXTS = [line[:60] for line in (CORPORA / "prose-calibration.txt").read_text().split("\n\n")[:6]]
PROMPTS = [TOKENIZER.encode(text).ids for text in TEXTS]
WINDOW, STEPS = 24, 10


@pytest.fixture(params=["tiny-llada", "tiny-dream"])
def model(request, daemon):
    daemon.upload_checkpoint(request.param, MODELS / request.param)
    daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
    daemon.upload_corpus("prompts", "\n".join(json.dumps({"prompt": t}) for t in TEXTS).encode())
    return request.param


@pytest.mark.parametrize("scheme", ["w4a4", "w4a8", "w8a8", "w3a16"])
def test_an_artifact_computes_what_its_bytes_say(daemon, tmp_path, model, scheme):
    calibration = {"samples": 8, "length": 64, "epochs": 2}
    options = {"method": "flatquant", "scheme": scheme, "calibration": calibration}
    job = daemon.run(checkpoint=model, corpus="mixed", evaluation=False, **options)
    folder = daemon.download(job["name"], tmp_path)
    # An activation that lands on a tie can round either way, so most sequences must agree.
    pairs = [ids[at : at + 2] for ids in PROMPTS for at in (0, 2, 4)]
    network, found = Network(folder), logits(folder, pairs).reshape(len(pairs), 2, -1)
    gaps = [largest_gap(own, network.logits(ids)) for own, ids in zip(found, pairs, strict=True)]
    assert np.median(gaps) < 1e-3


def stability(trajectories):
    lags, shares = [], []
    for steps in trajectories:
        tops = torch.stack([log_p.argmax(-1) for _, log_p, _ in steps])
        for step, (_, _, commits) in enumerate(steps):
            for position in commits:
                disagrees = tops[step + 1 :, position] != tops[step, position]
                lags.append(disagrees.nonzero().max().item() + 2 if disagrees.any() else 0)
                if len(disagrees):
                    shares.append(disagrees.double().mean().item())
    summary = {"mean_disagree": np.mean(shares), "never_agree": np.mean(np.equal(shares, 1))}
    return [np.mean(np.array(lags) >= lag) for lag in range(STEPS + 1)], summary


def test_every_diagnostic(daemon, tmp_path, model):
    evaluation = {"corpus": "prompts", "window": WINDOW, "steps": STEPS}
    job = daemon.run(checkpoint=model, method="rtn", scheme="w3a16", evaluation=evaluation)
    found = daemon.diagnostics(job)
    teacher, quantized = Network(MODELS / model), Network(daemon.download(job["name"], tmp_path))
    runs = {
        side: [list(network.decode(prompt, WINDOW, STEPS)) for prompt in PROMPTS]
        for side, network in {"teacher": teacher, "quantized": quantized}.items()
    }

    flips, divergences = [], []
    for steps in runs["teacher"]:
        p = torch.cat([log_p[commits] for _, log_p, commits in steps])
        q = torch.cat([quantized.predict(canvas, WINDOW)[commits] for canvas, _, commits in steps])
        flips.append((p.argmax(-1) != q.argmax(-1)).sum().item())
        divergences.append((p.exp() * (p - q)).sum(-1).mean().item())
    assert found["flips"]["per_sequence"] == flips
    assert found["flips"]["std"] == pytest.approx(np.std(flips, ddof=1))
    assert found["flips"]["commit_kl"] == pytest.approx(np.mean(divergences), rel=1e-3)

    for side, trajectories in runs.items():
        ccdf, summary = stability(trajectories)
        assert found["stability_lag"][side] == pytest.approx(ccdf)
        assert found["post_commit"][side] == pytest.approx(summary)

    distances, first_flips = [], []
    for pair in zip(*runs.values(), strict=True):
        steps = list(zip(*pair, strict=True))
        distances.append([(a[1].exp() - b[1].exp()).square().sum(-1).mean() for a, b in steps])
        first_flips.append(next(i - 1 for i, (a, b) in enumerate(steps) if not a[0].equal(b[0])))
    assert relative_gap(found["mse_prob"]["mean"], np.mean(distances, 0)) < 1e-3
    assert found["mse_prob"]["first_flip"] == first_flips

    canvases = [steps[STEPS // 2][0] for steps in runs["teacher"]]
    lengths = [len(canvas) for canvas in canvases]
    exact = carried = teacher.w["model.embed_tokens.weight"][torch.cat(canvases)]
    for layer, reported in enumerate(found["layers"]):
        own, carried = (quantized.layer(layer, x, lengths) for x in (exact, carried))
        exact = teacher.layer(layer, exact, lengths)
        assert reported["error"] == pytest.approx(relative_gap(carried, exact) ** 2, rel=1e-3)
        assert reported["own_error"] == pytest.approx(relative_gap(own, exact) ** 2, rel=1e-3)


@pytest.mark.parametrize("reliability", ["probability", "entropy", "margin"])
def test_the_reliability_term(daemon, model, reliability):
    # With one position for each block and step, random commits go left to right.
    probe = {"window": 8, "steps": 8, "block_length": 1, "reliability": reliability, "balance": 0.5}
    job = daemon.run(type="probe", checkpoint=model, corpus="prompts", probe=probe)
    network, wanted = Network(MODELS / model), len(PROMPTS) * (1 - torch.arange(8.0).double() / 8)
    for prompt in PROMPTS:
        canvas = torch.tensor(prompt + [1018] * 8)
        for step in range(8):
            p = network.predict(canvas, 8)[step:].exp()
            best, second = p.topk(2).values.T
            score = {"probability": best, "entropy": p.xlogy(p).sum(-1), "margin": best - second}
            score = score[reliability] - score[reliability].min()
            wanted[step:] += 0.5 * (score / score.max() if step < 7 else 1)
            canvas[len(prompt) + step] = p[0].argmax()
    assert largest_gap(daemon.diagnostics(job)["prior"]["weights"], wanted / wanted.mean()) < 1e-4
