"""Measures the cells of the pretrained models."""

import json
import os
import subprocess
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from default import gguf_files, results, texts
from speed import contenders
from speed.timing import cost_of
from support import CORPORA, QUANTD, Daemon, expect, llama_cpp
from support.daemon import environment_with
from support.gptq import rows_of_ids

MODELS = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite-350m": "ibm-granite/granite-4.0-350m",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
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
    patterns = ["*.json", "*.jinja", "model.safetensors", "merges.txt"]
    return Path(snapshot_download(MODELS[model], allow_patterns=patterns))


def tokenizer_of(model):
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
    """Downloads the artifact to `out`, and gives the processor seconds that it took to make."""
    with Daemon(data) as daemon:
        if daemon.get(f"/v1/checkpoints/{model}").status_code == 404:
            daemon.upload_checkpoint(model, folder_of(model))
        if corpus:
            daemon.upload_corpus("corpus", corpus)
            request["corpus"] = "corpus"
        job = daemon.wait(daemon.submit(checkpoint=model, evaluation=False, **request), 24 * 60)
        assert job["state"] == "succeeded", job["error"]
        daemon.download(job["name"], out)
        expect(daemon.delete(f"/v1/artifacts/{job['name']}"), 204)
        return daemon.workers_seconds()


def llama_cpp_inputs(model, scratch):
    """The model in bf16, and the varied text, with some to spare as llama.cpp tokenizes it anew."""
    whole, text = scratch / "bf16.gguf", scratch / "varied.txt"
    run_job(scratch / "data", model, scratch / "keys", method="rtn", **Q4_0)
    gguf_files.write_unquantized(whole, scratch / "keys/model.gguf", folder_of(model))
    text.write_text("".join(tokenizer_of(model).decode_batch(varied(model, SAMPLES + 2))))
    return whole, text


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
    before = os.times()
    run_llama_cpp(*inputs, out, threads=1)
    after = os.times()
    seconds = sum(after[2:4]) - sum(before[2:4])  # the children's, in user and system mode
    return {"seconds": seconds} | scored(cell.model, out)


def q4_0_by_quantd(cell, scratch):
    """A model's jobs share a data folder, which keeps the text that the model has written."""
    data = results.FOLDER / "data" / results.version("quantd") / cell.model
    data.parent.mkdir(parents=True, exist_ok=True)
    corpus = CORPORA / "prose-calibration.txt" if cell.variant == "narrow" else None
    with results.lock(cell.model):
        seconds = run_job(data, cell.model, scratch / "out", corpus, **Q4_0)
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
    seconds = run_job(scratch / "data", cell.model, out, rows_of_ids(varied(cell.model)), **request)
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
