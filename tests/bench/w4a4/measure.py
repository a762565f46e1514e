"""Measures one method with one seed. Each seed also has test prompts of its own."""

import json
import shutil
from contextlib import contextmanager

from tokenizers import Tokenizer

from data.models.make.problems import problems
from default import results
from default.small import BRIEF, DECODING, DIFFUSION, evaluate
from peers.network import Network
from support import CORPORA, MODELS, Daemon
from support.paths import real_model
from support.tensors import read_config
from w4a4.breakdown import breakdown

ADAPTED = "smollm2-diffusion"
SEEDS = ("seed0", "seed1", "seed2")
KINDS = ("prose", "math")
PROBLEMS = 340  # for each seed
METHODS = {method: {"method": method} for method in ("flatquant", "fair-calib", "frontier")}
ABLATIONS = {
    "uniform-weights": {"weighting": "uniform"},
    "flat-window": {"weighting": "window"},
    "commit-term": {"probe": {"terms": "frontier"}},
    "reliability-term": {"probe": {"terms": "reliability"}},
    "late-schedule": {"probe": {"schedule": "late"}},
    "uniform-schedule": {"probe": {"schedule": "uniform"}},
}
ROWS = METHODS | {name: METHODS["fair-calib"] | change for name, change in ABLATIONS.items()}


def request_for(cell):
    """The papers' methods have samples as long as a prompt and its window."""
    request = ROWS[cell.row]
    if request["method"] == "frontier":
        calibration, probe = (
            ({}, {}) if cell.model in DIFFUSION else ({"samples": 96}, {"samples": 32})
        )
    elif cell.model in DIFFUSION:
        calibration, probe = {"samples": 128, "length": 104}, {"samples": 128}
    else:
        calibration, probe = {"samples": 32, "length": 104, "epochs": 9}, {"samples": 32}
    probe |= DECODING | request.get("probe", {})
    return request | {"calibration": calibration, "probe": probe}


def adapted(folder):
    """SmolLM2 under Dream's name, with the adapter that makes it one beside its weights."""
    shutil.copytree(real_model(), folder)
    shutil.copytree(MODELS / ADAPTED, folder, dirs_exist_ok=True)
    names = {"architectures": ["DreamModel"], "model_type": "Dream", "mask_token_id": 16}
    (folder / "config.json").write_text(json.dumps(read_config(folder) | names))
    return folder


def held_back(seed):
    """No model was trained, and nothing was tuned, on problems of these seeds."""
    return problems(PROBLEMS, 100 + seed)


@contextmanager
def quantized(cell, scratch):
    """Gives a daemon that has the test corpora, the artifact's name, and the job's seconds."""
    seed = SEEDS.index(cell.variant)
    paragraphs = (CORPORA / "prose-test.txt").read_text().split("\n\n")[seed :: len(SEEDS)]
    with results.data_folder(f"{cell.model}-{seed}") as data, Daemon(data) as daemon:
        folder = adapted(scratch / "model") if cell.model == ADAPTED else MODELS / cell.model
        daemon.upload_checkpoint("model", folder)
        daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
        daemon.upload_corpus("prose", "\n\n".join(paragraphs).encode())
        daemon.upload_corpus("math", "\n".join(map(json.dumps, held_back(seed))).encode())
        request = {"checkpoint": "model", "corpus": "mixed", "scheme": "w4a4", "evaluation": False}
        job = daemon.run(**request | request_for(cell), seed=seed)
        yield daemon, job["name"], daemon.workers_seconds()
        daemon.delete(f"/v1/artifacts/{job['name']}")


def scores(cell, scratch):
    """Flips, commit KL and marks are lists with a value for each prompt."""
    prompts = 128 if cell.model in DIFFUSION else 24
    with quantized(cell, scratch) as (daemon, name, seconds):
        found = {"seconds": seconds, "bits": daemon.artifact(name)["bits_per_weight"]}
        for kind in KINDS:
            flips = evaluate(daemon, name, kind, samples=prompts, **DECODING, **BRIEF)["flips"]
            found[f"{kind} flips"] = flips["per_sequence"]
            found[f"{kind} KL"] = flips["commit_kl_per_sequence"]
        if cell.model in DIFFUSION:
            answering = {"tasks": ["math"], "samples": 1, "window": 64, "steps": 64}
            (task,) = evaluate(daemon, name, "math", **answering, **BRIEF)["tasks"]["corpora"]
            found |= {"marks": task["per_sequence"], "teacher": task["teacher_per_sequence"]}
    return found


def parts(cell, scratch):
    """The commit KL of `frontier` on word problems, at each commit, with one part rounded."""
    with quantized(cell._replace(row="frontier"), scratch) as (daemon, name, _):
        artifact = daemon.download(name, scratch / "artifact")
    encode = Tokenizer.from_file(str(MODELS / cell.model / "tokenizer.json")).encode
    prompts = [encode(row["prompt"]).ids for row in held_back(0)[:64]]
    teacher = Network(MODELS / cell.model)
    found = breakdown(teacher, artifact, prompts, DECODING["window"], DECODING["steps"])
    return {part: values.tolist() for part, values in found.items()}
