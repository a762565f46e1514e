"""A real model through quantd and through llm-compressor, on the same tokens and grid.

One PyTorch function scores every result, in fp32.
"""

import torch
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from datasets import Dataset
from llmcompressor import __version__, oneshot
from llmcompressor.modifiers.quantization import GPTQModifier
from markdown import header, row
from transformers import AutoModelForCausalLM, AutoTokenizer

from peers.checkpoints import real_model
from support import CORPORA
from support.gptq import rows_of_ids
from support.tensors import dequantize, packed_linears, read_folder

SAMPLES, TEST_SAMPLES, LENGTH, GROUP = 32, 16, 512, 64


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def samples_of(folder, corpus, count):
    ids = AutoTokenizer.from_pretrained(folder)((CORPORA / corpus).read_text()).input_ids
    stride = len(ids) // count
    return torch.tensor([ids[i * stride :][:LENGTH] for i in range(count)])


@torch.no_grad()
def perplexity(model, samples):
    return torch.stack([model(ids[None], labels=ids[None]).loss for ids in samples]).mean().exp()


def compress(model, samples, bits, symmetric, group=GROUP):
    weights = QuantizationArgs(
        num_bits=bits, symmetric=symmetric, strategy="group", group_size=group
    )
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    rows = {"input_ids": samples.tolist(), "attention_mask": torch.ones_like(samples).tolist()}
    oneshot(
        model=model,
        dataset=Dataset.from_dict(rows),
        recipe=GPTQModifier(config_groups={"group_0": scheme}, ignore=["lm_head"]),
        max_seq_length=samples.shape[1],
        num_calibration_samples=len(samples),
    )
    return model


@torch.no_grad()
def with_weights_of(model, artifact):
    written = read_folder(artifact)
    for entry in packed_linears(artifact):
        for module in entry["modules"]:
            weight = dequantize(written, module, entry["bits"])
            model.get_submodule(module).weight.copy_(torch.tensor(weight))
    return model


def show(daemon, scratch):
    folder = real_model()
    calibration = samples_of(folder, "prose-calibration.txt", SAMPLES)
    test = samples_of(folder, "prose-test.txt", TEST_SAMPLES)
    daemon.upload_checkpoint("real", folder)
    daemon.upload_corpus("ids", rows_of_ids(calibration))
    rows = [("none", "the model itself", f"{perplexity(load(folder), test):.2f}")]
    for bits, symmetric in [(4, True), (3, False)]:
        grid = f"W{bits}A16, {'symmetric' if symmetric else 'asymmetric'}"
        model = compress(load(folder), calibration, bits, symmetric)
        rows.append((grid, f"llm-compressor {__version__}", f"{perplexity(model, test):.2f}"))
        request = {"scheme": f"w{bits}a16", "symmetric": symmetric, "group_size": GROUP}
        request |= {"calibration": {"samples": SAMPLES, "length": LENGTH}, "evaluation": False}
        job = daemon.run(checkpoint="real", corpus="ids", method="gptq", **request)
        model = with_weights_of(load(folder), daemon.download(job["name"], scratch / job["name"]))
        rows.append((grid, "quantd `gptq`", f"{perplexity(model, test):.2f}"))
    header("Grid", "Made by", "Perplexity")
    for cells in rows:
        row(*cells)
