"""Runs llama.cpp's programs, on one thread."""

import os
import re
from unittest.mock import patch

import numpy as np

from default import real, results, texts
from support import ROOT, llama_cpp

CHUNKS = ["--ctx-size", texts.LENGTH, "--batch-size", 1024, "--ubatch-size", 1024]
NATIVE = ROOT / ".tools/ggml/libggml-cpu.so"  # need_native_ggml in tools/setup.sh says why
NUMBER = r"\s+(-?[\d.]+)"
INTERVAL = rf"{NUMBER} ±{NUMBER}"


def run(model, program, path, *options):
    with patch.dict(os.environ, {"LD_PRELOAD": str(NATIVE)} if model == "granite-moe" else {}):
        return llama_cpp.run(program, "-m", path, "--threads", 1, *CHUNKS, *options)


def from_text(model, name, text, program, *options):
    """The file `name`, which a program makes by running the bf16 model on a text, and its seconds.

    The last option takes the file's path.
    """
    whole = real.bf16_file(model)

    def make(path):
        source = path.with_suffix(".txt")
        source.write_text(text)
        run(model, program, whole, "-f", source, "--no-escape", *options, path)
        source.unlink()

    return results.made_once(model, name, make)


def quantize(model, name, out):
    """With the default settings and an importance matrix. Gives the seconds, with the matrix's."""
    options = ["--chunks", real.SAMPLES, "--no-ppl", "-o"]
    matrix, seconds = from_text(model, "matrix.gguf", real.varied_text(model), "imatrix", *options)
    arguments = ["--imatrix", matrix, real.bf16_file(model), out, name, 1]
    return seconds + results.child_seconds(lambda: llama_cpp.run("quantize", *arguments))


def tensor_bytes(path):
    """These compare fairly between tools, each of which writes keys of its own before them."""
    start = re.search(r"data offset: (\d+)", llama_cpp.run("gguf", path, "r", "n"))[1]
    return path.stat().st_size - int(start)


def score(model, path, split, count):
    """KL from the bf16 file, on the second half of each of `count` samples of each kind."""
    text, chunks = texts.running(real.tokenizer_of(model), split, count), count * len(texts.KINDS)
    options = ["--chunks", chunks, "--kl-divergence-base"]
    base, _ = from_text(model, f"{split}.logits", text, "perplexity", *options)
    printed = run(model, "perplexity", path, "--kl-divergence", "--kl-divergence-base", base)
    # After each chunk come the means so far of the perplexity, its log ratio and the KL.
    means = [float(each[4]) for each in re.findall(rf"(?m)^ *\d+{INTERVAL * 3}", printed)]
    assert len(means) == chunks, printed[-3000:]
    sums = [kinds * mean for kinds, mean in enumerate(means[count - 1 :: count], 1)]
    kl, error = map(float, re.search(rf"Mean +KLD:{INTERVAL}", printed).groups())
    return {
        "kl": kl,
        "kl_error": error,
        "kinds": dict(zip(texts.KINDS, np.diff(sums, prepend=0).round(5).tolist(), strict=True)),
        "same_top": float(re.search(rf"Same top p:{NUMBER}", printed)[1]) / 100,
    }
