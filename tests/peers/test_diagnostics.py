"""Artifacts and diagnostics against a PyTorch reading of the documented bytes and definitions."""

import json
from itertools import combinations

import numpy as np
import pytest
import torch
from network import Network
from tokenizers import Tokenizer

from support import CORPORA, MODELS
from support.gptq import agreement, rows_of_ids
from support.tensors import largest_gap, logits, packed_linears, read_folder, relative_gap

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
    options["centred"] = scheme != "w4a8"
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
    evaluation = {"corpus": "prompts", "window": WINDOW, "steps": STEPS, "domain_tokens": 0}
    job = daemon.run(
        checkpoint=model, method="rtn", scheme="w3a16", evaluation=evaluation, exact=True
    )
    found = daemon.diagnostics(job)
    teacher, quantized = Network(MODELS / model), Network(daemon.download(job["name"], tmp_path))
    runs = {
        side: [list(network.decode(prompt, WINDOW, STEPS)) for prompt in PROMPTS]
        for side, network in {"teacher": teacher, "quantized": quantized}.items()
    }

    flips, divergences, details = [], [], {}
    for prompt, steps in enumerate(runs["teacher"]):
        p = torch.cat([log_p[commits] for _, log_p, commits in steps])
        q = torch.cat([quantized.predict(canvas, WINDOW)[commits] for canvas, _, commits in steps])
        flips.append((p.argmax(-1) != q.argmax(-1)).sum().item())
        divergences.append((p.exp() * (p - q)).sum(-1).mean().item())
        places = [(step, i.item()) for step, (_, _, commits) in enumerate(steps) for i in commits]
        for place, exact, own in zip(places, p.exp(), q.exp(), strict=True):
            if exact.argmax() != own.argmax():
                margin = -exact.topk(2).values.diff()
                details[prompt, *place] = [
                    v.item() for v in (exact.argmax(), own.argmax(), margin, own[exact.argmax()])
                ]
    assert len(found["flip_details"]) == len(details)
    for flip in found["flip_details"]:
        reported = [
            flip[k] for k in ("teacher", "quantized", "margin", "quantized_probability_of_teacher")
        ]
        assert reported == pytest.approx(
            details[flip["prompt"], flip["step"], flip["position"]], abs=1e-4
        )
    assert found["flips"]["per_sequence"] == flips
    assert found["flips"]["std"] == pytest.approx(np.std(flips, ddof=1))
    assert found["flips"]["commit_kl"] == pytest.approx(np.mean(divergences), rel=1e-3)

    for side, trajectories in runs.items():
        ccdf, summary = stability(trajectories)
        assert found["stability_lag"][side] == pytest.approx(ccdf)
        assert {key: found["post_commit"][side][key] for key in summary} == pytest.approx(summary)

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


def test_the_monte_carlo_bound_meets_the_exact_one(daemon, model):
    ids, network, exact = torch.tensor(PROMPTS[0][:6]), Network(MODELS / model), []
    for count in range(1, 6):
        losses = []
        for masked in map(torch.tensor, combinations(range(1, 6), count)):
            log_p = network.predict(ids.index_fill(0, masked, 1018), 5)
            losses.append(-log_p[masked - 1, ids[masked]].mean())
        exact.append(np.mean(losses))
    daemon.upload_corpus("six", rows_of_ids([ids] * 8))
    evaluation = {"corpus": "six", "length": 6, "draws": 500, "window": 1, "domain_tokens": 0}
    found = daemon.diagnostics(daemon.run(checkpoint=model, method="rtn", evaluation=evaluation))
    assert np.log(found["perplexity"]["teacher"]) == pytest.approx(np.mean(exact), rel=0.01)


def test_frontier_weighs_the_teachers_states(daemon, tmp_path, model):
    # As many states for each prompt as there are steps takes every step once.
    probe = {"window": WINDOW, "steps": STEPS, "horizon": 0.25, "doubt": 0.5}
    options = {
        "probe": probe,
        "calibration": {"samples": len(PROMPTS) * STEPS},
        "correction": "none",
        "symmetric": False,
        "mix_in": 0,
    }
    job = daemon.run(
        checkpoint=model, corpus="prompts", scheme="w3a16", evaluation=False, exact=True, **options
    )
    network, hessian, masses = Network(MODELS / model), 0, []
    for prompt in PROMPTS:
        steps = list(network.decode(prompt, WINDOW, STEPS))
        for now, (canvas, _, _) in enumerate(steps):
            weights = torch.full([len(canvas)], 0.1).double()
            for then, (_, log_p, commits) in enumerate(steps[now:], now):
                margins = -log_p[commits].exp().topk(2).values.diff()[:, 0]
                nearness = 4 * np.exp(-(then - now) / STEPS / 0.25)
                weights[len(prompt) + commits - int(network.shift)] += nearness * (
                    1 - 0.5 * margins
                )
            x = network.norm(network.embed(canvas), "layers.0.input_layernorm").double()
            hessian += x.T * weights @ x
            masses += weights.tolist()
    folder = daemon.download(job["name"], tmp_path)
    module = next(packed_linears(folder))["modules"][0]
    weight = read_folder(MODELS / model)[f"{module}.weight"]
    # Weighted tokens count as fewer, and so get more shrinkage.
    hessian, tokens = hessian.numpy(), np.sum(masses) ** 2 / np.sum(np.square(masses))
    share, diagonal = job["damping"] + job["shrinkage"] * len(hessian) / tokens, np.diag(hessian)
    damping = share * np.sort(diagonal)[len(diagonal) // 2] / diagonal.mean()
    assert agreement(read_folder(folder), module, 3, weight, hessian, damping) >= 0.999


@pytest.mark.parametrize("reliability", ["probability", "entropy", "margin"])
def test_the_reliability_term(daemon, model, reliability):
    # With one position for each block and step, random commits go left to right.
    probe = {"window": 8, "steps": 8, "block_length": 1, "reliability": reliability, "balance": 0.5}
    job = daemon.run(type="probe", checkpoint=model, corpus="prompts", probe=probe, exact=True)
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


@pytest.mark.parametrize("relative", [False, True])
def test_the_loss_that_transforms_start_from(daemon, tmp_path, model, relative):
    ids = TOKENIZER.encode(" ".join(TEXTS)).ids[:96]
    daemon.upload_corpus("one", json.dumps({"input_ids": ids}).encode())
    calibration = {"samples": 1, "length": len(ids), "epochs": 0, "relative": relative}
    options = {"method": "flatquant", "scheme": "w4a16", "calibration": calibration}
    job = daemon.run(checkpoint=model, corpus="one", evaluation=False, exact=True, **options)
    teacher, artifact = Network(MODELS / model), Network(daemon.download(job["name"], tmp_path))
    before = teacher.embed(ids)
    for layer, found in enumerate(daemon.diagnostics(job)["layers"]):
        after = teacher.layer(layer, before, [len(ids)])
        errors = (artifact.layer(layer, before, [len(ids)]) - after).square().mean(1)
        sizes = torch.maximum(before.square().sum(1), after.square().sum(1))
        weights = (sizes.quantile(0.5) / sizes).clamp(max=1) ** relative
        wanted = (errors @ weights / weights.sum()).item()
        assert found["loss"]["start"] == pytest.approx(wanted, rel=0.005)
        before = after
