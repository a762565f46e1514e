"""Measures the small diffusion and shared-expert models, by quantd's own evaluation."""

from support import CORPORA, MODELS, Daemon

DIFFUSION = ("tiny-llada", "tiny-dream")
DECODING = {"window": 64, "steps": 16, "prompt_length": 40}
BRIEF = {"own_text": False, "reference": False, "draws": 0, "domain_tokens": 0}
KINDS = ("prose", "math")  # of the corpora; math is word problems
SAMPLES = 64
EXPERTS = {"scheme": "w2a16", "targets": "experts", "group_size": 64, "symmetric": False}
REQUESTS = {model: {"scheme": "w3a16"} for model in DIFFUSION} | {"tiny-megrez": EXPERTS}


def evaluate(daemon, artifact, corpus, **options):
    job = daemon.run(type="evaluate", artifact=artifact, evaluation={"corpus": corpus} | options)
    return daemon.diagnostics(job)


def divergence(daemon, model, artifact, corpus):
    """For a diffusion model, at the positions that it commits."""
    options = BRIEF | {"samples": SAMPLES}
    if model in DIFFUSION:
        return evaluate(daemon, artifact, corpus, **options, **DECODING)["flips"]["commit_kl"]
    return evaluate(daemon, artifact, corpus, **options, length=256)["perplexity"]["kl"]


def by_quantd(cell, scratch):
    """The cell's row is the kind of text that it calibrates on."""
    request = REQUESTS[cell.model] | ({"method": "gptq"} if cell.variant == "gptq" else {})
    with Daemon(scratch / "data") as daemon:
        daemon.upload_checkpoint(cell.model, MODELS / cell.model)
        for name in (f"{cell.row}-calibration", *(f"{kind}-test" for kind in KINDS)):
            daemon.upload_corpus(name, next(CORPORA.glob(f"{name}.*")))
        corpus = f"{cell.row}-calibration"
        job = daemon.run(checkpoint=cell.model, corpus=corpus, evaluation=False, **request)
        seconds = daemon.workers_seconds()
        found = {
            kind: divergence(daemon, cell.model, job["name"], f"{kind}-test") for kind in KINDS
        }
    return {"seconds": seconds, "kl": found}
