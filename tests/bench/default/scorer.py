"""Every tool's result is scored here: its weights in one PyTorch model, in fp32, on every token."""

import os

import numpy as np
import torch

from default import gguf_files
from speed.contenders.quality import load, unpacked
from support.tensors import read_config, read_folder

PACKING = ("weight_packed", "weight_scale", "weight_shape", "weight_zero_point")
PACKING += ("qweight", "qzeros", "scales", "g_idx")


def weights_of(saved, folder, bits):
    """All of them, since a method may move scales into the norms."""
    if saved.suffix == ".gguf":
        return gguf_files.fill(read_folder(folder), saved, read_config(folder))
    tensors = read_folder(saved)
    plain = {name: each for name, each in tensors.items() if not name.endswith(PACKING)}
    return plain | {f"{module}.weight": each for module, each in unpacked(tensors, bits)}


def check_quantized(weights, bits, group):
    """A tool that passed over a linear would score far too well."""
    for name, weight in weights.items():
        if ".layers." in name and weight.ndim == 2:
            steps = np.diff(np.sort(weight[:64].reshape(-1, group))) != 0
            assert steps.sum(1).max() < 2**bits, f"{name} is not on a grid of {bits} bits"


def final_states(model, samples):
    ids = torch.tensor(samples)
    return model.model(ids, use_cache=False).last_hidden_state


@torch.no_grad()
def score(folder, saved, bits, group, test, kept):
    """KL from the model in `folder`, by kind. The file `kept` holds that model's final states."""
    model = load(folder)
    if not kept.exists():
        draft = kept.with_suffix(f".{os.getpid()}")
        torch.save({kind: final_states(model, samples) for kind, samples in test.items()}, draft)
        draft.rename(kept)
    teacher, head = torch.load(kept), model.lm_head.weight
    weights = weights_of(saved, folder, bits)
    check_quantized(weights, bits, group)
    weights.setdefault("lm_head.weight", weights["model.embed_tokens.weight"])
    model.load_state_dict(
        {name: torch.tensor(w).float() for name, w in weights.items()}, assign=True
    )
    scaling = getattr(model.config, "logits_scaling", 1)

    def divergence(theirs, ours):
        log_p = (theirs / scaling @ head.T).log_softmax(-1)
        log_q = model.lm_head(ours / scaling).log_softmax(-1)
        return float((log_p.exp() * (log_p - log_q)).sum(-1).mean())

    return {
        kind: float(np.mean(list(map(divergence, teacher[kind], final_states(model, samples)))))
        for kind, samples in test.items()
    }
