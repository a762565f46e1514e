"""Q4_0 files of a real model from quantd and from llama-quantize, scored by llama-perplexity.

Both quantize just the linears of the blocks, and calibrate on the same tokens.
"""

import re

import gguf
from tokenizers import Tokenizer

from markdown import header, row
from support import CORPORA, real_model
from support.gptq import rows_of_ids
from support.llama_cpp import THREADS, run
from support.tensors import read_config, read_folder

SAMPLES, TEST_SAMPLES, LENGTH = 16, 8, 512
CALIBRATION, TEST = CORPORA / "prose-calibration.txt", CORPORA / "prose-test.txt"
SIZES = ["--ctx-size", LENGTH, "--batch-size", LENGTH, "--threads", THREADS]
TEXT = {"corpus": "calibration", "calibration": {"samples": SAMPLES, "length": LENGTH}}
RECIPES = {"`rtn`": {"method": "rtn"}, "`gptq`": {"method": "gptq"} | TEXT}
RECIPES['`gptq`, `correction: "auto"`'] = RECIPES["`gptq`"] | {"correction": "auto"}


def write_unquantized(path, quantized, folder):
    """The quantized file's keys and other tensors, with the source's own linears."""
    config, reader = read_config(folder), gguf.GGUFReader(quantized)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    source = {names.get_name(n, [".weight"]): t for n, t in read_folder(folder).items()}
    head = config["hidden_size"] // config["num_attention_heads"]
    writer, bf16 = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType.BF16
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), *field.types)
    for name in (tensor.name for tensor in reader.tensors):
        values = source[name]
        if "attn_q" in name or "attn_k" in name:
            pairs = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2)
            values = pairs.reshape(values.shape)
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, bf16), raw_dtype=bf16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def show(daemon, scratch):
    folder = real_model()
    daemon.upload_checkpoint("real", folder)
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(CALIBRATION.read_text()).ids
    chunks = [ids[i * LENGTH :][:LENGTH] for i in range(SAMPLES)]  # as llama-imatrix cuts them
    daemon.upload_corpus("calibration", rows_of_ids(chunks))
    files = {}
    for name, recipe in RECIPES.items():
        job = daemon.run(checkpoint="real", scheme="w4a16", format="gguf", **recipe)
        files[f"quantd {name}"] = daemon.download(job["name"], scratch / job["name"]) / "model.gguf"

    whole, matrix, base = scratch / "bf16.gguf", scratch / "imatrix.gguf", scratch / "logits"
    write_unquantized(whole, files["quantd `rtn`"], folder)
    run("imatrix", "-m", whole, "-f", CALIBRATION, "-o", matrix, "--chunks", SAMPLES, *SIZES)
    for name, options in {"": [], ", importance matrix": ["--imatrix", matrix]}.items():
        path = files[f"llama-quantize{name}"] = scratch / f"theirs{len(options)}.gguf"
        kept = ["--token-embedding-type", "bf16", "--leave-output-tensor"]
        run("quantize", "--pure", *kept, *options, whole, path, "Q4_0", THREADS)

    scoring = ["--chunks", TEST_SAMPLES, "--kl-divergence-base", base, *SIZES]
    run("perplexity", "-m", whole, "-f", TEST, *scoring)
    header("Q4_0 by", "MB", "KL", "Perplexity", "bf16's perplexity", "Same top token, %")
    for name, path in files.items():
        report = run("perplexity", "-m", path, "--kl-divergence", *scoring)
        labels = [r"Mean +KLD", r"Mean PPL\(Q\)", r"Mean PPL\(base\)", "Same top p"]
        kl, *others = (re.search(rf"{x} *: *(\S+) ± *(\S+)", report).groups() for x in labels)
        row(
            name,
            f"{path.stat().st_size / 1e6:.1f}",
            " ± ".join(f"{float(figure):.4f}" for figure in kl),
            *(f"{float(mean):.2f}" for mean, _ in others),
        )
