"""What a published GGUF file needs: its credits, its splits, and Ollama."""

import json
import re
from functools import partial

import gguf
import numpy as np
import pytest
import torch
from checkpoints import random_model
from test_gguf import (
    ALL_TYPES,
    EXACT,
    PROMPT,
    WIDE,
    artifact_of,
    gap_to_llama_cpp,
    keys_of,
    stored_types,
)
from tokenizers import Tokenizer

from support.folders import add_files, plain_llama
from support.llama_cpp import run
from support.ollama import Ollama
from support.tensors import logits

CARD = """\ufeff---
license: other # see below
license_name: 'fair: use'
license_link: >-
  https://example.org/licence#text
language: [en, "de"]
base_model:
- some-org/Base-1.5B
- /home/someone/private
- other/second
model-index:
- name: not this
  tags: [nor, these]
pipeline_tag: text-generation
tags:
  - chat
  - "%s {{ é }}"
---

# Model Card for Pebble-2.5-30B-A3B-Instruct-v2
""".replace("\n", "\r\n")


@pytest.fixture
def quantize(daemon, tmp_path):
    return partial(artifact_of, daemon, tmp_path / "out")


def credits_of(folder):
    found = {k[8:]: value for k, value in keys_of(folder).items() if k.startswith("general.")}
    return {key: found[key] for key in found.keys() - {"architecture", "quantization_version"}}


def test_credits_come_from_the_card_and_the_generation_config(quantize, tmp_path):
    sampling = {"do_sample": True, "temperature": 0.25, "top_p": 0.5, "top_k": 7, "min_p": None}
    files = {"README.md": CARD, "generation_config.json": json.dumps(sampling)}
    folder = quantize(add_files(plain_llama(tmp_path / "source"), files))
    assert credits_of(folder) == {
        "type": "model",
        "file_type": gguf.LlamaFileType.MOSTLY_Q8_0,
        "name": "Pebble-2.5-30B-A3B-Instruct-v2",
        "basename": "Pebble-2.5",
        "size_label": "30B-A3B",
        "finetune": "Instruct-v2",
        "quantized_by": "quantd",
        "license": "other",
        "license.name": "fair: use",
        "license.link": "https://example.org/licence#text",
        "base_model.count": 2,
        "base_model.0.name": "Base-1.5B",
        "base_model.0.organization": "some-org",
        "base_model.0.repo_url": "https://huggingface.co/some-org/Base-1.5B",
        "base_model.1.name": "second",
        "base_model.1.organization": "other",
        "base_model.1.repo_url": "https://huggingface.co/other/second",
        "tags": ["chat", "%s {{ é }}", "text-generation"],
        "languages": ["en", "de"],
        "sampling.temp": 0.25,
        "sampling.top_p": 0.5,
        "sampling.top_k": 7,
    }
    printed = run("completion", "-m", folder / "model.gguf", "-p", "a", "-n", 1, "-no-cnv", "-t", 1)
    assert "top_k = 7, top_p = 0.500" in printed
    assert "temp = 0.250" in printed


@pytest.mark.parametrize(
    ("card", "options", "name"),
    [
        (b"---\nmodel_name: mine\n---\n# Title\n", {}, "mine"),
        (b"# Title\n", {"model_name": "%s <given>"}, "%s <given>"),
        (b"```sh\n# a comment\n```\n", {}, "llama-161K"),
        (b"# Model Card for Model ID\n", {}, "llama-161K"),
        (b"---\nmodel_name: a\xffb\nlicense: [\ntags: '", {}, "a\ufffdb"),
        # llama.cpp would fail to load these, looking for the tokens of Phi-3.
        (b"# Like PHI-3 and phi3\n", {}, "Like PHI 3 and phi 3"),
    ],
)
def test_the_name(quantize, tmp_path, card, options, name):
    (plain_llama(tmp_path / "source") / "README.md").write_bytes(card)
    folder = quantize(tmp_path / "source", **options)
    printed = run("tokenize", "-m", folder / "model.gguf", "-p", "a")
    assert re.search(r"general\.name +str += (.*)", printed)[1] == name


def test_the_size_label_of_experts_is_the_gguf_packages(quantize, tmp_path):
    model = random_model(tmp_path / "source", "mixtral", **WIDE, sliding_window=None)
    experts = sum(p.numel() for name, p in model.named_parameters() if ".experts." in name)
    total = model.num_parameters()
    wanted = gguf.size_label(total, total - experts, experts // 8, 8)
    assert credits_of(quantize(tmp_path / "source"))["size_label"] == wanted == "8x1.7M"


def tensors_of(path):
    return {t.name: (t.tensor_type, t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("limit", [200_000, 1_000_000])
def test_llama_cpp_loads_and_merges_splits(quantize, tmp_path, limit):
    """Under the lower limit, the first split has only keys."""
    random_model(tmp_path / "source", "llama", torch.bfloat16, **WIDE)
    whole = quantize(tmp_path / "source").rename(tmp_path / "whole") / "model.gguf"
    folder = quantize(tmp_path / "source", split_bytes=limit)
    first, *rest = sorted(folder.glob("*.gguf"))
    assert first.name == f"model-00001-of-{len(rest) + 1:05}.gguf"
    assert bool(tensors_of(first)) == (limit > 200_000)
    for path in (first, *rest):
        assert path.stat().st_size <= limit or len(tensors_of(path)) == 1
    assert gap_to_llama_cpp(folder) < EXACT
    run("gguf-split", "--merge", first, tmp_path / "merged.gguf")
    assert tensors_of(tmp_path / "merged.gguf") == tensors_of(whole)


def test_ollama_runs_every_type(quantize, tmp_path):
    source = tmp_path / "source"
    model = random_model(source, "qwen3", **WIDE | {"num_hidden_layers": 3}, head_dim=64)
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    texts = [tokenizer.decode([token]) for token in range(1024)]
    words = {text: token for token, text in enumerate(texts) if text.isascii() and text.isalpha()}
    model.lm_head.weight[sorted({*range(1024)} - {*words.values()})] = 0  # so that it writes text
    model.save_pretrained(source)
    modules = [name for name, _ in model.named_modules() if name.endswith("_proj")]
    overrides = [{"match": m, "scheme": kind} for m, kind in zip(modules, ALL_TYPES, strict=False)]
    folder = quantize(source, scheme="Q4_K_M", overrides=overrides)
    assert set(stored_types(folder).values()) >= set(ALL_TYPES)

    with Ollama(tmp_path) as ollama:
        ollama.create("mixed", folder / "model.gguf")
        assert ollama.call("show", model="mixed")["details"]["quantization_level"] == "Q4_K_M"
        steps = ollama.complete("mixed", PROMPT, 12)
    prompt, written = tokenizer.encode(PROMPT).ids, [words[step["token"]] for step in steps]
    scores = logits(folder, [prompt + written])[len(prompt) - 1 : -1]
    ours = torch.tensor(scores).log_softmax(-1).numpy()
    chosen = ours[range(12), written]
    # It rounds inputs to 8 bits, so a near tie may fall either way.
    assert np.all(ours.max(-1) - chosen < 0.15)
    assert chosen == pytest.approx([step["logprob"] for step in steps], abs=0.15)
