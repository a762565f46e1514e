"""The checkpoints and tokens that quantd and its peers are given."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from speed import random_checkpoint
from speed.contenders import Unavailable
from speed.setting import Setting
from speed.shapes import SMOLLM2, TINY_CAUSAL, TINY_LLADA, Shape
from support import CORPORA, MODELS, expect, real_model
from support.gptq import rows_of_ids
from support.tensors import edited_copy, read_folder, write_file

CHECKPOINT, CORPUS = "model", "tokens"  # their names on the daemon
PROBED_ROWS = 512  # as many as FAIR-Calib probes by default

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


def first_layers(count: int, place: Path) -> Path:
    def drop_the_rest(tensors: dict[str, object]) -> None:
        for name in list(tensors):
            if name.startswith("model.layers.") and int(name.split(".")[2]) >= count:
                del tensors[name]

    return Path(edited_copy(pretrained(), place, drop_the_rest, num_hidden_layers=count))


def folder_of(shape: Shape, place: Path) -> Path:
    """A trained model where the shape is one's, and otherwise a random one written at `place`."""
    if shape.is_pretrained:
        return pretrained() if shape == SMOLLM2 else first_layers(shape.layers, place)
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


def tokenizer() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(f"{pretrained()}/tokenizer.json")


def samples_for(shape: Shape, samples: int, length: int, held_out: bool = False) -> Tokens:
    """Evenly spaced pieces of the bundled prose for the pretrained model, else random tokens."""
    if shape.is_pretrained:
        text = (CORPORA / f"prose-{'test' if held_out else 'calibration'}.txt").read_text()
        return spaced(tokenizer().encode(text).ids, samples, length)
    tokens = np.random.default_rng(int(held_out)).integers(shape.vocabulary, size=(samples, length))
    return list(tokens.tolist())


@contextmanager
def corpus(setting: Setting, shape: Shape, samples: int, length: int) -> Iterator[Tokens]:
    """Inside, the daemon has these samples as CORPUS."""
    tokens = samples_for(shape, samples, length)
    setting.daemon.upload_corpus(CORPUS, rows_of_ids(tokens))
    try:
        yield tokens
    finally:
        expect(setting.daemon.delete(f"/v1/corpora/{CORPUS}"), 204)


def prompts(shape: Shape, count: int, length: int) -> tuple[list[str], Tokens]:
    """Texts of exactly `length` tokens, and their ids: prose for the pretrained model, and else
    random words that are one token each to tiny-llada's tokenizer.
    """
    if shape.is_pretrained:
        coder, pieces = tokenizer(), samples_for(shape, 2 * count, length, held_out=True)
        whole = [ids for ids in pieces if coder.encode(coder.decode(ids)).ids == ids][:count]
        assert len(whole) == count, "too few pieces of prose keep their ids as text"
        return coder.decode_batch(whole), whole
    vocabulary = json.loads((MODELS / "tiny-llada/tokenizer.json").read_text())["model"]["vocab"]
    words = [token for token in vocabulary if re.fullmatch("Ġ[a-z]{3,}", token)]
    rows = np.random.default_rng(0).choice(words, (count, length)).tolist()
    texts = ["".join(row).replace("Ġ", " ") for row in rows]
    return texts, [[vocabulary[word] for word in row] for row in rows]
