"""A real model through quantd and through llm-compressor, on the same tokens and grid.

One PyTorch function scores every result, in fp32.
"""

import torch
from llmcompressor import __version__
from transformers import AutoTokenizer

from markdown import header, row
from speed.contenders.llm_compressor import compress
from speed.contenders.quality import load, perplexity, with_weights_of
from speed.inputs import spaced
from support import CORPORA, real_model
from support.gptq import rows_of_ids

SAMPLES, TEST_SAMPLES, LENGTH, GROUP = 32, 16, 512, 64


def samples_of(folder, corpus, count):
    ids = AutoTokenizer.from_pretrained(folder)((CORPORA / corpus).read_text()).input_ids
    return torch.tensor(spaced(ids, count, LENGTH))


def show(daemon, scratch):
    folder = real_model()
    calibration = samples_of(folder, "prose-calibration.txt", SAMPLES)
    test = samples_of(folder, "prose-test.txt", TEST_SAMPLES)
    daemon.upload_checkpoint("real", folder)
    daemon.upload_corpus("ids", rows_of_ids(calibration))
    rows = [("none", "the model itself", f"{perplexity(load(folder), test):.2f}")]
    for bits, symmetric in [(4, True), (3, False)]:
        grid = f"W{bits}A16, {'symmetric' if symmetric else 'asymmetric'}"
        model = compress(load(folder), calibration, bits, symmetric, GROUP)
        rows.append((grid, f"llm-compressor {__version__}", f"{perplexity(model, test):.2f}"))
        request = {"scheme": f"w{bits}a16", "symmetric": symmetric, "group_size": GROUP}
        request |= {"calibration": {"samples": SAMPLES, "length": LENGTH}, "evaluation": False}
        job = daemon.run(checkpoint="real", corpus="ids", method="gptq", **request)
        saved = daemon.download(job["name"], scratch / job["name"])
        model = with_weights_of(load(folder), saved, bits)
        rows.append((grid, "quantd `gptq`", f"{perplexity(model, test):.2f}"))
    header("Grid", "Made by", "Perplexity")
    for cells in rows:
        row(*cells)
