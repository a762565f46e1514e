"""GGUF without quantization, and in splits. tests/peers runs both in llama.cpp."""

import subprocess

import numpy as np
import pytest
from test_gguf import IDS, MOE, random_checkpoint

from support.llama import as_bf16, random_tensors, save, upload
from support.tensors import inspect, logits, read_folder, write_file

DOWN = "model.layers.1.mlp.down_proj.weight"


def matrices_of(folder):
    return inspect(folder, [], "weights") | inspect(folder, [], "tables")


def convert(daemon, source, scheme, **options):
    checkpoint = upload(daemon, source)
    job = daemon.run(checkpoint=checkpoint, scheme=scheme, evaluation=False, **options)
    return job, daemon.download(job["name"], source.with_name(job["name"]))


def test_bf16_keeps_every_value_of_routed_experts_too(daemon, tmp_path):
    source = random_checkpoint(tmp_path / "source", biases=False, **MOE)
    job, folder = convert(daemon, source, "bf16")
    tensors, found = read_folder(source), matrices_of(folder)
    assert len(found) >= 4 + 3 * 3 + 1
    assert all(np.array_equal(weight, tensors[name]) for name, weight in found.items())
    assert np.array_equal(logits(folder, IDS), logits(source, IDS))
    assert job["warnings"] == []


def test_f16_says_that_it_rounds_and_keeps_what_would_overflow(daemon, tmp_path):
    tensors = random_tensors()
    for name in (DOWN, DOWN.replace("1", "0")):
        tensors[name][0, 0] = as_bf16(1e-7)
    tensors[DOWN][-1, -1] = -(2.0**16)
    job, folder = convert(daemon, save(tmp_path / "source", tensors), "F16")
    for name, weight in matrices_of(folder).items():
        assert np.array_equal(weight, tensors[name].astype("f4" if name == DOWN else "f2")), name
    assert ["The scheme BF16 keeps them exactly" in line for line in job["warnings"]] == [True]


@pytest.mark.parametrize(("scheme", "rounded"), [("F32", np.asarray), ("BF16", as_bf16)])
def test_an_fp32_source(daemon, tmp_path, scheme, rounded):
    tensors = {name: tensor * np.float32(1.1) for name, tensor in random_tensors().items()}
    source = save(tmp_path / "source", tensors)
    write_file(source / "model.safetensors", tensors, "F32")
    job, folder = convert(daemon, source, scheme)
    for name, weight in matrices_of(folder).items():
        assert np.array_equal(weight, rounded(tensors[name])), name
    assert any("The scheme F32 keeps" in line for line in job["warnings"]) == (scheme == "BF16")


def test_splits_hold_the_same_model(daemon, tmp_path, capfd):
    source = save(tmp_path / "source", random_tensors())
    _, whole = convert(daemon, source, "BF16")
    size = (whole / "model.gguf").stat().st_size
    assert (convert(daemon, source, "BF16", split_bytes=size)[1] / "model.gguf").exists()

    _, folder = convert(daemon, source, "BF16", split_bytes=size - 1)
    first, second = sorted(folder.glob("*.gguf"))
    assert (first.name, second.name) == tuple(f"model-0000{n}-of-00002.gguf" for n in (1, 2))
    assert first.stat().st_size < size
    assert f"llama-cli -m {first.name}\n" in (folder / "README.md").read_text()
    assert np.array_equal(logits(folder, IDS), logits(whole, IDS))

    data = second.read_bytes()
    for damaged, words in ((data[:-1], "is damaged: output.weight"), (None, second.name)):
        second.unlink()
        if damaged:
            second.write_bytes(damaged)
        with pytest.raises(subprocess.CalledProcessError):
            logits(folder, IDS)
        assert words in capfd.readouterr().err


@pytest.mark.parametrize("options", [{}, {"split_bytes": 70_000}], ids=str)
def test_the_files_fill_a_target_with_a_long_card(daemon, tmp_path, options):
    """The header counts, whatever is in it."""
    source = random_checkpoint(tmp_path / "source", num_hidden_layers=2)
    (source / "README.md").write_text("---\ntags:\n" + "- a long tag\n" * 2000 + "---\n")
    target = 1_200_000
    request = {"method": "rtn", "format": "gguf", "evaluation": False, "target_bytes": target}
    job = daemon.run(checkpoint=upload(daemon, source), **request, **options)
    files = daemon.download(job["name"], tmp_path / "out").glob("*.gguf")
    assert 0.99 * target <= sum(path.stat().st_size for path in files) <= target
