"""Measures the cells of the pretrained models."""

import json
import os
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import support
from default import results, texts
from speed import contenders
from speed.timing import cost_of
from support import CORPORA, QUANTD, Daemon, expect, llama_cpp
from support.daemon import environment_with
from support.gptq import rows_of_ids

REPOSITORIES = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite-350m": "ibm-granite/granite-4.0-350m",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "granite-moe": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}
MODELS = ("smollm2-135m", "granite-350m", "smollm2-360m")
SAMPLES, TEST_SAMPLES, GROUP, BATCH = 64, 6, 64, 8
GRIDS = {"w4a16": {"bits": 4, "symmetric": True}, "w3a16": {"bits": 3, "symmetric": False}}
Q4_0 = {"scheme": "w4a16", "format": "gguf"}
# By package: its module among the contenders, and what gives it its own default recipe.
PEERS = {
    "llmcompressor": ("llm_compressor", {"sequential": True}),
    "gptqmodel": ("gptq_model", {"sequential": True}),
    "auto-round": ("sign_round", {}),
}
TIMED = results.Cell("smollm2-135m", "time", "both")
EFFORTS = {"quick": ["--set", "effort=quick"], "balanced": []}


def peers_for(model):
    """GPTQModel cannot load a Granite 4 whose first layer is not Mamba."""
    return [tool for tool in PEERS if (model, tool) != ("granite-350m", "gptqmodel")]


@cache
def folder_of(model):
    if model not in REPOSITORIES:
        return support.MODELS / model
    patterns = ["*.json", "*.jinja", "model.safetensors", "merges.txt"]
    found = snapshot_download(REPOSITORIES[model], allow_patterns=patterns, ignore_patterns="*/*")
    return Path(found)


def tokenizer_of(model):
    model = "tiny-llada" if model == "tiny-dream" else model  # which has the same, in one file
    return Tokenizer.from_file(f"{folder_of(model)}/tokenizer.json")


def varied(model, count=SAMPLES):
    return texts.interleaved(tokenizer_of(model), "varied", count)


def scored(model, saved, bits=4, group=32):
    from default.scorer import score  # PyTorch takes seconds to load, and printing needs none

    test = texts.samples(tokenizer_of(model), "test", TEST_SAMPLES)
    states = results.FOLDER / f"{model}.{results.digest(json.dumps(test).encode())}.states"
    files = [saved] if saved.is_file() else saved.glob("*.safetensors")
    return {
        "kl": score(folder_of(model), saved, bits, group, test, states),
        "bytes": sum(path.stat().st_size for path in files),
    }


def run_job(data, model, out, corpus=None, **request):
    """Downloads the artifact to `out`. Gives its processor seconds, and the job's diagnostics."""
    with Daemon(data) as daemon:
        if daemon.get(f"/v1/checkpoints/{model}").status_code == 404:
            daemon.upload_checkpoint(model, folder_of(model))
        if corpus:
            daemon.upload_corpus("corpus", corpus)
            request["corpus"] = "corpus"
        job = daemon.wait(daemon.submit(checkpoint=model, evaluation=False, **request), 24 * 60)
        assert job["state"] == "succeeded", job["error"]
        daemon.download(job["name"], out)
        diagnostics = daemon.diagnostics(job)
        expect(daemon.delete(f"/v1/artifacts/{job['name']}"), 204)
        return daemon.workers_seconds(), diagnostics


def bf16_file(model):
    def make(path):
        with tempfile.TemporaryDirectory() as scratch:
            run_job(Path(scratch, "data"), model, Path(scratch, "out"), scheme="BF16")
            shutil.move(Path(scratch, "out/model.gguf"), path)

    return results.made_once(model, "bf16.gguf", make)[0]


def varied_text(model):
    """With some to spare, as llama.cpp tokenizes it anew."""
    return "".join(tokenizer_of(model).decode_batch(varied(model, SAMPLES + 2)))


def llama_cpp_inputs(model, scratch):
    """The model in bf16, and the varied text."""
    text = scratch / "varied.txt"
    text.write_text(varied_text(model))
    return bf16_file(model), text


def run_llama_cpp(whole, text, out, threads):
    """Only the blocks' linears are quantized, as by quantd."""
    matrix = out.with_suffix(".imatrix.gguf")
    sizes = ["--chunks", SAMPLES, "--ctx-size", texts.LENGTH, "--threads", threads]
    llama_cpp.run(
        "imatrix", "-m", whole, "-f", text, "-o", matrix, "--no-escape", "--no-ppl", *sizes
    )
    kept = ["--pure", "--token-embedding-type", "bf16", "--leave-output-tensor"]
    llama_cpp.run("quantize", *kept, "--imatrix", matrix, whole, out, "Q4_0", threads)


def by_llama_cpp(cell, scratch):
    inputs, out = llama_cpp_inputs(cell.model, scratch), scratch / "q4_0.gguf"
    seconds = results.child_seconds(partial(run_llama_cpp, *inputs, out, threads=1))
    return {"seconds": seconds} | scored(cell.model, out)


def q4_0_by_quantd(cell, scratch):
    corpus = CORPORA / "prose-calibration.txt" if cell.variant == "narrow" else None
    with results.data_folder(cell.model) as data:
        seconds, _ = run_job(data, cell.model, scratch / "out", corpus, **Q4_0)
    return {"seconds": seconds} | scored(cell.model, scratch / "out/model.gguf")


def by_peer(cell, scratch):
    (module, recipe), grid, out = PEERS[cell.tool], GRIDS[cell.row], scratch / "out"
    inputs = {"folder": folder_of(cell.model), "tokens": varied(cell.model), "out": out}
    cost, settings = contenders.call(
        cell.tool, module, group=GROUP, batch=BATCH, device="cpu", **inputs, **grid, **recipe
    )
    found = scored(cell.model, out, grid["bits"], GROUP)
    return {"seconds": cost.cpu_seconds, "settings": settings} | found


def by_quantd(cell, scratch):
    grid, out = GRIDS[cell.row], scratch / "out"
    request = {"scheme": cell.row, "symmetric": grid["symmetric"], "group_size": GROUP}
    request |= {"mix_in": 0, "calibration": {"samples": SAMPLES, "length": texts.LENGTH}}
    corpus = rows_of_ids(varied(cell.model))
    seconds, _ = run_job(scratch / "data", cell.model, out, corpus, **request)
    return {"seconds": seconds} | scored(cell.model, out, grid["bits"], GROUP)


def run_client(model, out, options):
    """It starts a server of its own, so nothing is cached."""
    command = [QUANTD, "quantize", folder_of(model), "-o", out, *options]
    command += [word for key, value in Q4_0.items() for word in ("--set", f"{key}={value}")]
    variables = environment_with({})
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def wall_times(cell, scratch):
    inputs, cores = llama_cpp_inputs(cell.model, scratch), len(os.sched_getaffinity(0))
    jobs = {"llama.cpp": partial(run_llama_cpp, *inputs, scratch / "q4_0.gguf", cores)}
    for effort, options in EFFORTS.items():
        jobs[effort] = partial(run_client, cell.model, scratch / effort, options)
    with patch.dict(os.environ, OMP_NUM_THREADS=str(cores)):
        found = {name: {"seconds": cost_of(job).seconds} for name, job in jobs.items()}
    for effort in EFFORTS:
        found[effort] |= scored(cell.model, scratch / effort / "model.gguf")
    return found | {"cores": cores}
