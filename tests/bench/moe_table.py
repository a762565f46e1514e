"""A real mixture of experts through quantd and llm-compressor, on the same tokens and grid.

Each part is one row. One PyTorch function scores every result, in fp32.
"""

from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from llmcompressor import __version__
from llmcompressor.modeling.moe.linearize import linearize_moe
from transformers import AutoTokenizer

from markdown import header, row
from speed.contenders.llm_compressor import compress
from speed.contenders.quality import load, with_weights_of
from speed.inputs import spaced
from support import CORPORA
from support.gptq import rows_of_ids

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
SAMPLES, TEST_SAMPLES, LENGTH, GROUP = 8, 4, 512, 128
PARTS = ("llm-compressor", "gptq", "default")


def samples_of(folder, corpus, count):
    ids = AutoTokenizer.from_pretrained(folder)((CORPORA / corpus).read_text()).input_ids
    return torch.tensor(spaced(ids, count, LENGTH))


@torch.no_grad()
def predictions(model, test):
    return model(test, use_cache=False).logits[:, :-1].log_softmax(-1)


def check_quantized(model):
    """A tool that passed over the experts would score far too well."""
    for name, weight in model.model.layers.named_parameters():
        if name.endswith("_proj.weight"):
            assert len(weight[0, :GROUP].unique()) <= 16, name
        else:
            assert weight.ndim < 3, name


def by_quantd(daemon, scratch, folder, calibration, method):
    daemon.upload_checkpoint(method, folder)
    daemon.upload_corpus(method, rows_of_ids(calibration))
    request = {"scheme": "w4a16", "symmetric": True, "group_size": GROUP, "evaluation": False}
    request |= {"mix_in": 0, "calibration": {"samples": SAMPLES, "length": LENGTH}}
    request |= {} if method == "default" else {"method": method}
    job = daemon.run(checkpoint=method, corpus=method, **request)
    return daemon.download(job["name"], scratch / job["name"])


def show(daemon, scratch, *parts):
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    calibration = samples_of(folder, "prose-calibration.txt", SAMPLES)
    test = samples_of(folder, "prose-test.txt", TEST_SAMPLES)
    header("Made by", "KL", "Same top token")
    teacher = None
    for part in parts or PARTS:
        model = linearize_moe(load(folder)).requires_grad_(False)
        teacher = predictions(model, test) if teacher is None else teacher
        if part == "llm-compressor":
            options = {"moe_calibrate_all_experts": False, "batch_size": SAMPLES}
            compress(model, calibration, 4, True, GROUP, block=32, **options)
        else:
            with_weights_of(model, by_quantd(daemon, scratch, folder, calibration, part), 4)
        check_quantized(model)
        log_p = predictions(model, test)
        divergence = (teacher.exp() * (teacher - log_p)).sum(-1).mean()
        same = (teacher.argmax(-1) == log_p.argmax(-1)).float().mean()
        maker = f"{part} {__version__}" if part == "llm-compressor" else f"quantd, {part}"
        row(maker, f"{divergence:.4f}", f"{same:.1%}")
