"""A small random Llama, and ways to compare what jobs make of its copies."""

import json
import shutil
import uuid

import numpy as np

from support.paths import MODELS
from support.tensors import read_config, tensor_shapes, write_file

CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 1024}
CONFIG |= {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
CONFIG |= {"num_attention_heads": 2, "max_position_embeddings": 2048, "eos_token_id": 1016}
CONFIG |= {"tie_word_embeddings": False}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
RTN = {"method": "rtn", "scheme": "w8a16", "group_size": 32, "evaluation": False}


def as_bf16(values):
    """To the nearest, with ties to even."""
    bits = np.asarray(values, "<f4").view("<u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("<f4")


def random_tensors():
    chance = np.random.default_rng(0)
    return {
        name: as_bf16(chance.normal("norm" in name, 0.125, shape))
        for name, shape in tensor_shapes(CONFIG).items()
    }


def save(folder, tensors, **changes):
    """A config key given as None is left out."""
    folder.mkdir()
    write_file(folder / "model.safetensors", tensors)
    config = {key: value for key, value in (CONFIG | changes).items() if value is not None}
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(MODELS / "tiny-megrez" / name, folder)
    return folder


def upload(daemon, folder):
    """Gives the new name that it is stored under."""
    name = uuid.uuid4().hex
    daemon.upload_checkpoint(name, folder)
    return name


def quantize(daemon, folder, **options):
    """The job, and the folder of its artifact."""
    job = daemon.run(checkpoint=upload(daemon, folder), **RTN | options)
    return job, daemon.download(job["name"], folder.with_name(job["name"]))


def model_of(artifact):
    """All that decides what a loader computes."""
    files = [*artifact.glob("model*.safetensors*"), *artifact.glob("*.gguf")]
    assert files
    return read_config(artifact), {path.name: path.read_bytes() for path in files}
