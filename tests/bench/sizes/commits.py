"""A small diffusion model's commit KL, in PyTorch, with the weights that the gguf package reads."""

import json
from functools import cache

import torch

from default import gguf_files, real, small
from default.small import DECODING
from peers.network import Network
from support import CORPORA

WINDOW, STEPS, LENGTH = (DECODING[key] for key in ("window", "steps", "prompt_length"))


def prompts(model):
    """The openings of long paragraphs, and then as many word problems."""
    encode = real.tokenizer_of(model).encode
    paragraphs = [encode(x).ids for x in (CORPORA / "prose-test.txt").read_text().split("\n\n")]
    openings = [ids[:LENGTH] for ids in paragraphs if len(ids) >= LENGTH]
    problems = (CORPORA / "math-test.jsonl").read_text().splitlines()[: small.SAMPLES]
    return [
        *openings[:: len(openings) // small.SAMPLES][: small.SAMPLES],
        *(encode(json.loads(line)["prompt"]).ids for line in problems),
    ]


@cache
def decodings(model):
    """For each prompt and step: the canvas, the commits, and the log-probabilities at those."""
    decode = Network(real.folder_of(model)).decode
    return [
        [(canvas, commits, log_p[commits]) for canvas, log_p, commits in decode(ids, WINDOW, STEPS)]
        for ids in prompts(model)
    ]


@torch.no_grad()
def score(model, path):
    student = Network(real.folder_of(model))
    gguf_files.fill({name: each.numpy() for name, each in student.w.items()}, path, student.config)

    def compared(steps):
        log_p = torch.cat([log_p for _, _, log_p in steps])
        log_q = torch.cat([student.predict(canvas, WINDOW)[at] for canvas, at, _ in steps])
        same = log_p.argmax(-1) == log_q.argmax(-1)
        return (log_p.exp() * (log_p - log_q)).sum(-1).mean(), same.double().mean()

    kl, same = torch.tensor([compared(steps) for steps in decodings(model)]).T
    return {
        "kl": kl.mean().item(),
        "kl_error": kl.std().item() / len(kl) ** 0.5,
        "kinds": dict(zip(small.KINDS, kl.view(2, -1).mean(1).tolist(), strict=True)),
        "same_top": same.mean().item(),
    }
