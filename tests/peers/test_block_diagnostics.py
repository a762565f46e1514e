"""The diagnostics of a model that decodes in blocks, against PyTorch with no cache."""

import json
from itertools import combinations

import numpy as np
import pytest
import torch
from network import Network
from tokenizers import Tokenizer

from support import MODELS
from support.blocks import MASK, block_model
from support.gptq import rows_of_ids
from support.tensors import relative_gap

TOKENIZER = Tokenizer.from_file(str(MODELS / "tiny-megrez/tokenizer.json"))
TEXTS = ["It was", "It was a", "Emma had no", "The whale went down again"]
BLOCK, WINDOW, THRESHOLD = 4, 14, 0.6


def decode(network, prompt, rewrites):
    """Each step's canvas, its block's log-probabilities, and the commits' places in that block."""
    canvas, steps = torch.tensor(prompt), []
    while len(canvas) < len(prompt) + WINDOW:
        canvas = torch.cat([canvas, torch.full([BLOCK - len(canvas) % BLOCK], MASK)])
        own, idle = torch.arange(len(canvas))[-BLOCK:] >= len(prompt), 0
        while idle < 16:
            log_p, block = network.predict(canvas, BLOCK), canvas[-BLOCK:]
            masked, (sure, tops) = block == MASK, log_p.exp().max(-1)
            commits = (
                masked & (sure >= sure[masked].max().clamp(max=THRESHOLD))
                if masked.any()
                else masked
            )
            steps.append((canvas.clone(), log_p, commits.nonzero()[:, 0]))
            changes = own & ~masked & (tops != block) & rewrites
            block[commits | changes] = tops[commits | changes]
            idle += not masked.any()
            if not (masked | changes if rewrites else block == MASK).any():
                break
    return steps


def commits_of(steps, prompt):
    """The step and the place in its block of each commit within the window."""
    for step, (canvas, _, commits) in enumerate(steps):
        yield from ((step, i) for i in commits if len(canvas) - BLOCK + i < len(prompt) + WINDOW)


def lags_of(steps, prompt):
    for step, i in commits_of(steps, prompt):
        tops = [
            log_p[i].argmax()
            for canvas, log_p, _ in steps[step:]
            if len(canvas) == len(steps[step][0])
        ]
        yield max((age + 1 for age, top in enumerate(tops) if top != tops[0]), default=0)


@pytest.mark.parametrize("policy", ["threshold", "joint_threshold"])
def test_every_diagnostic(daemon, tmp_path, policy):
    daemon.upload_checkpoint("sdar", block_model("sdar", tmp_path / "source"))
    daemon.upload_corpus("prompts", "\n".join(json.dumps({"prompt": t}) for t in TEXTS).encode())
    evaluation = {"corpus": "prompts", "window": WINDOW, "domain_tokens": 0, "draws": 0}
    evaluation |= {"policy": policy, "threshold": THRESHOLD}
    job = daemon.run(checkpoint="sdar", method="rtn", evaluation=evaluation, exact=True)
    found, prompts = daemon.diagnostics(job), [TOKENIZER.encode(text).ids for text in TEXTS]
    quantized = Network(daemon.download(job["name"], tmp_path / "artifact"))
    runs = {
        side: [decode(network, prompt, policy == "joint_threshold") for prompt in prompts]
        for side, network in {
            "teacher": Network(tmp_path / "source"),
            "quantized": quantized,
        }.items()
    }

    flips, divergences = [], []
    for steps, prompt in zip(runs["teacher"], prompts, strict=True):
        p = torch.stack([steps[step][1][i] for step, i in commits_of(steps, prompt)])
        q = torch.stack(
            [quantized.predict(steps[step][0], BLOCK)[i] for step, i in commits_of(steps, prompt)]
        )
        flips.append((p.argmax(-1) != q.argmax(-1)).sum().item())
        divergences.append((p.exp() * (p - q)).sum(-1).mean().item())
    assert found["flips"]["per_sequence"] == flips
    assert found["flips"]["commit_kl_per_sequence"] == pytest.approx(divergences, rel=1e-3)

    for side, decodings in runs.items():
        pairs = list(zip(decodings, prompts, strict=True))
        paces = [(len(steps[-1][0]) - len(prompt)) / len(steps) for steps, prompt in pairs]
        assert found["tokens_per_step"][side] == pytest.approx(np.mean(paces))
        lags = np.array([lag for pair in pairs for lag in lags_of(*pair)])
        ccdf = [np.mean(lags >= lag) for lag in found["stability_lag"]["lag"]]
        assert found["stability_lag"][side] == pytest.approx(ccdf)
        assert lags.max() > 1

    distances = []
    for *pair, prompt in zip(*runs.values(), prompts, strict=True):
        starts = [
            {len(canvas): log_p.exp() for canvas, log_p, _ in reversed(steps)} for steps in pair
        ]
        gaps = {
            end: (starts[0][end] - starts[1][end]).square().sum(-1) for end in sorted(starts[0])
        }
        distances.append([gap[len(prompt) - end :].mean() for end, gap in gaps.items()][:4])
    assert relative_gap(found["mse_prob"]["mean"], np.mean(distances, 0)) < 1e-3


def test_perplexity_predicts_each_block_behind_clean_ones(daemon, tmp_path):
    ids, network, exact = torch.arange(300, 307), Network(block_model("sdar", tmp_path)), []
    for count in range(1, 7):
        losses = []
        for masked in map(torch.tensor, combinations(range(1, 7), count)):
            for own in (masked[masked < BLOCK], masked[masked >= BLOCK]):
                losses += (
                    -network.predict(ids.index_fill(0, own, MASK), 7)[own, ids[own]]
                ).tolist()
        exact.append(np.mean(losses))
    daemon.upload_checkpoint("sdar", tmp_path)
    daemon.upload_corpus("seven", rows_of_ids([ids] * 8))
    evaluation = {"corpus": "seven", "length": 7, "draws": 500, "window": 1, "domain_tokens": 0}
    found = daemon.diagnostics(daemon.run(checkpoint="sdar", method="rtn", evaluation=evaluation))
    assert np.log(found["perplexity"]["teacher"]) == pytest.approx(np.mean(exact), rel=0.005)
