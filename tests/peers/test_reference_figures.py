"""Full calibrations of the small models against the figures of a PyTorch trial of the methods."""

import pytest

from support import CORPORA, MODELS

BRIEF = {"own_text": False, "reference": False, "draws": 0}
PROSE_KL = {
    ("tiny-llada", "flatquant"): 0.0273,
    ("tiny-llada", "fair-calib"): 0.0292,
    ("tiny-dream", "flatquant"): 0.0288,
    ("tiny-dream", "fair-calib"): 0.0276,
}


@pytest.mark.parametrize(("model", "method"), PROSE_KL)
def test_w4a4_commit_kl(daemon, model, method):
    daemon.upload_checkpoint(model, MODELS / model)
    daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
    daemon.upload_corpus("prose", CORPORA / "prose-test.txt")
    decoding = {"window": 64, "steps": 16, "prompt_length": 40}
    job = daemon.run(
        checkpoint=model,
        corpus="mixed",
        method=method,
        scheme="w4a4",
        calibration={"samples": 128, "length": 104},
        probe={"samples": 128, **decoding},
        evaluation={"corpus": "prose", "samples": 256, **decoding} | BRIEF,
    )
    flips = daemon.diagnostics(job)["flips"]
    print(model, method, flips["mean"], flips["commit_kl"])
    assert flips["commit_kl"] < 1.25 * PROSE_KL[model, method]
