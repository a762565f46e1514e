"""The checkpoints and tokens that quantd and its peers are given."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from speed import random_checkpoint
from speed.contenders import Unavailable
from speed.setting import Setting
from speed.shapes import SMOLLM2, TINY_CAUSAL, TINY_LLADA, Shape
from support import CORPORA, MODELS, expect, real_model
from support.gptq import rows_of_ids
from support.tensors import read_folder, write_file

CHECKPOINT, CORPUS = "model", "tokens"  # their names on the daemon

Tokens = list[list[int]]


@cache
def pretrained() -> Path:
    try:
        return Path(real_model())
    except (ImportError, OSError) as error:
        raise Unavailable("the model could not be downloaded") from error


def causal_copy(place: Path) -> Path:
    """tiny-llada's weights as a Llama's, since the peers load none of the bundled models."""
    weights = read_folder(MODELS / "tiny-llada")
    old, new = (dict(random_checkpoint.tensors_of(shape)) for shape in (TINY_LLADA, TINY_CAUSAL))
    renamed = {name: weights[source] for source, name in zip(old, new, strict=True)}
    write_file(random_checkpoint.write(TINY_CAUSAL, place) / "model.safetensors", renamed)
    return place


def folder_of(shape: Shape, place: Path) -> Path:
    """A trained model where the shape is one's, and otherwise a random one written at `place`."""
    if shape == SMOLLM2:
        return pretrained()
    if shape == TINY_LLADA:
        return MODELS / "tiny-llada"
    if shape == TINY_CAUSAL:
        return causal_copy(place)
    return random_checkpoint.write(shape, place)


@contextmanager
def checkpoint(setting: Setting, shape: Shape) -> Iterator[Path]:
    """Inside, the daemon has it as CHECKPOINT. It is streamed, as it may be many gigabytes."""
    place, route = setting.scratch / "checkpoint", f"/v1/checkpoints/{CHECKPOINT}"
    folder = folder_of(shape, place)
    with subprocess.Popen(["tar", "-C", folder, "-ch", "."], stdout=subprocess.PIPE) as tar:
        assert tar.stdout
        chunks = iter(partial(tar.stdout.read, 1 << 20), b"")
        expect(setting.daemon.put(route, data=chunks), 200, 201)
    try:
        yield folder
    finally:
        expect(setting.daemon.delete(route), 204)
        shutil.rmtree(place, ignore_errors=True)


def spaced(ids: list[int], samples: int, length: int) -> Tokens:
    return [ids[i * (len(ids) // samples) :][:length] for i in range(samples)]


def text_tokens(folder: Path, corpus: str, samples: int, length: int) -> Tokens:
    """Evenly spaced pieces of one of the bundled corpora."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    return spaced(tokenizer.encode((CORPORA / corpus).read_text()).ids, samples, length)


@contextmanager
def corpus(setting: Setting, shape: Shape, samples: int, length: int) -> Iterator[Tokens]:
    """Inside, the daemon has it as CORPUS: text for the pretrained model, else random tokens."""
    if shape == SMOLLM2:
        tokens = text_tokens(pretrained(), "prose-calibration.txt", samples, length)
    else:
        tokens = (
            np.random.default_rng(0).integers(shape.vocabulary, size=(samples, length)).tolist()
        )
    setting.daemon.upload_corpus(CORPUS, rows_of_ids(tokens))
    try:
        yield tokens
    finally:
        expect(setting.daemon.delete(f"/v1/corpora/{CORPUS}"), 204)


def prompts(count: int, length: int) -> tuple[list[str], Tokens]:
    """Texts of random words that are one token each to tiny-llada's tokenizer, and their ids."""
    vocabulary = json.loads((MODELS / "tiny-llada/tokenizer.json").read_text())["model"]["vocab"]
    words = [token for token in vocabulary if re.fullmatch("Ġ[a-z]{3,}", token)]
    rows = np.random.default_rng(0).choice(words, (count, length)).tolist()
    texts = ["".join(row).replace("Ġ", " ") for row in rows]
    return texts, [[vocabulary[word] for word in row] for row in rows]
