"""Multiple choice against lm-evaluation-harness, and a diffusion model's exact bound."""

import json
from itertools import combinations

import numpy as np
import torch
from checkpoints import random_model
from datasets import Dataset, DatasetDict
from lm_eval import evaluate
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from network import Network
from transformers import PreTrainedTokenizerFast

from support import CORPORA, MODELS

TOKENIZER = PreTrainedTokenizerFast(tokenizer_file=str(MODELS / "tiny-megrez/tokenizer.json"))
TOKENIZER.eos_token = TOKENIZER.convert_ids_to_tokens(1016)
WORDS = (CORPORA / "prose-test.txt").read_text().split()


def rows_of(count, most_words):
    random = np.random.default_rng(0)

    def span(length):
        first = random.integers(len(WORDS) - length)
        return " ".join(WORDS[first : first + length])

    def choices():
        return [span(random.integers(most_words) + 1) for _ in range(random.integers(2, 6))]

    return [{"prompt": span(8), "choices": choices(), "answer": i % 2} for i in range(count)]


def score(daemon, name, folder, rows, **options):
    daemon.upload_checkpoint(name, folder)
    daemon.upload_corpus(name, "\n".join(map(json.dumps, rows)).encode())
    evaluation = {"tasks": [name], "domain_tokens": 12, "samples": 1, "window": 8} | options
    job = daemon.run(checkpoint=name, method="rtn", evaluation=evaluation, exact=True)
    return daemon.diagnostics(job)["tasks"]["corpora"][0]


def test_a_causal_model_gets_lm_evals_marks(daemon, tmp_path):
    rows = rows_of(200, 4)
    rows[::10] = [row | {"choices": ["a", "I", "the"]} for row in rows[::10]]  # one token each
    rows[1::10] = [row | {"choices": ["café été", "naïve ones"]} for row in rows[1::10]]
    model = HFLM(random_model(tmp_path, "llama"), tokenizer=TOKENIZER, batch_size=32)
    config = {"task": "own", "output_type": "multiple_choice", "test_split": "test"}
    config |= {"doc_to_text": "prompt", "doc_to_choice": "choices", "doc_to_target": "answer"}
    config["custom_dataset"] = lambda **_: DatasetDict(test=Dataset.from_list(rows))
    config["num_fewshot"] = 0
    wanted = evaluate(model, {"own": ConfigurableTask(config=config)}, bootstrap_iters=0)
    wanted = sorted(wanted["samples"]["own"], key=lambda sample: sample["doc_id"])
    found = score(daemon, "causal", tmp_path, rows)
    assert found["teacher_per_sequence"] == [sample["acc"] for sample in wanted]
    assert found["normalized"]["teacher_per_sequence"] == [sample["acc_norm"] for sample in wanted]
    assert 0 < found["teacher"] != found["normalized"]["teacher"]


def exact_bound(network, prompt, choice):
    """What LLaDA's and Dream's evaluations estimate, over every masking of the choice."""
    ids = torch.tensor(TOKENIZER.encode(f"{prompt} {choice}"))
    length, total = len(ids) - len(TOKENIZER.encode(prompt)), 0
    for count in range(1, length + 1):
        means = []
        for masked in map(torch.tensor, combinations(range(-length, 0), count)):
            log_p = network.predict(ids.index_fill(0, masked, 1018), length)
            means.append(log_p[masked, ids[masked]].mean())
        total += np.mean(means)
    return total


def test_a_diffusion_model_chooses_by_its_bound(daemon):
    network, rows = Network(MODELS / "tiny-dream"), []
    for row in rows_of(40, 1):
        if max(len(TOKENIZER.encode(f" {choice}")) for choice in row["choices"]) <= 4:
            bounds = [exact_bound(network, row["prompt"], choice) for choice in row["choices"]]
            if np.diff(np.sort(bounds))[-1] > 0.5:  # a nearer call is left to the draws
                rows.append(row | {"answer": int(np.argmax(bounds))})
    assert len(rows) > 15
    assert score(daemon, "dream", MODELS / "tiny-dream", rows, choice_draws=256)["teacher"] == 1
