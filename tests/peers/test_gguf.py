"""GGUF artifacts against the `gguf` package, and in llama.cpp itself. -s shows the gaps."""

import json
import re
from functools import partial

import gguf
import numpy as np
import pytest
import torch
from checkpoints import UNLIKE_LLAMA, long_rope, random_model, unlike_llama
from test_families import EXPERTS, LLAMA3, SHORT, TWO_ROPES, YARN, rewrite_config
from test_tokenizer import LLAMA2, PHRASES, then_bytes
from test_tokenizer import LLAMA3 as LLAMA3_PATTERN
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import CORPORA, MODELS, real_model
from support.folders import plain_llama, update_json
from support.llama import upload
from support.llama_cpp import THREADS, run
from support.tensors import inspect, largest_gap, logits, read_config, relative_gap

PROSE = (CORPORA / "prose-test.txt").read_text()
PROMPT = " ".join(PROSE[5000:5250].split())
TEXT = "\n".join([PROSE[:3000], *PHRASES, "def f(x):\n\treturn  x/2 + 12345 # it's <s>ok\n\n\nend"])
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
MOE = EXPERTS | {"moe_intermediate_size": 256}
TYPES = {
    "Q8_0": {"scheme": "w8a16"},
    "Q4_0": {"scheme": "w4a16", "group_size": 64},
    "Q4_K": {"scheme": "w4a16", "symmetric": False},
    "Q3_K": {"scheme": "w3a16"},
    "Q2_K": {"scheme": "w2a16"},
}
ALL_TYPES = [*TYPES, "Q4_1", "Q5_0", "Q5_1", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS"]
ALL_TYPES += ["IQ2_S", "IQ2_XS", "IQ2_XXS"]


def artifact_of(daemon, folder, source, **options):
    request = {"method": "rtn", "scheme": "w8a16", "format": "gguf", "evaluation": False} | options
    return daemon.download(daemon.run(checkpoint=upload(daemon, source), **request)["name"], folder)


@pytest.fixture
def quantize(daemon, tmp_path):
    return partial(artifact_of, daemon, tmp_path / "out")


def keys_of(folder):
    fields = gguf.GGUFReader(folder / "model.gguf").fields
    return {key: field.contents() for key, field in fields.items()}


def gap_to_llama_cpp(folder, *options, reference=logits):
    """The median over tokens, since a near tie between experts may fall either way."""
    out = folder.with_name("results.gguf")
    exact = ["--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "-c", 256, *options]
    run("results", "-m", min(folder.glob("*.gguf")), "-o", out, "-p", PROMPT, "-t", THREADS, *exact)
    results = {tensor.name: tensor.data for tensor in gguf.GGUFReader(out).tensors}
    ids = results["tokens"]
    assert len(ids) > 40
    ours = reference(folder, [ids])
    theirs = results["logits"].reshape(ours.shape)
    gap = np.median([relative_gap(*rows) for rows in zip(theirs, ours, strict=True)])
    print(f"gap {gap:.1e}")
    return gap


def ids_of_llama_cpp(folder, text):
    path = folder.with_name("text.txt")
    path.write_text(text)
    printed = run("tokenize", "-m", folder / "model.gguf", "-f", path, "--ids", "--no-escape")
    return json.loads(printed.splitlines()[-1])


def text_of_diffusion_cli(*arguments):
    """The text is the last entry of a log that it does not flush, so a busy machine can lose it."""
    for _ in range(20):
        printed = run("diffusion-cli", *arguments)
        if found := re.search(r"total time.*? I \n(.*)\n\Z", printed, re.DOTALL):
            return found[1]
    raise AssertionError(printed)


# From 32 tokens up, llama.cpp multiplies dequantized weights with BLAS. For fewer, and for routed
# experts, its own kernels round each input to 8 bits, for K-quants in runs of 256.
EXACT, ROUNDING = 1e-4, 0.05
GELU = 2e-3  # which it looks up in fp16


def stored_types(folder):
    """The type of each matrix of a dense model, which must dequantize to quantd's own weights."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(folder / "model.gguf").tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 4)
    types = {}
    for module, weight in (inspect(folder, [], "weights") | inspect(folder, [], "tables")).items():
        tensor = stored[names.get_name(module, [".weight"])]
        name = types[tensor.name] = tensor.tensor_type.name
        # These have offsets: quantd takes scale * (code - zero), which rounds once more.
        allowed = 2**-22 * np.abs(weight).max() * (name in ("Q2_K", "Q4_K", "Q5_K", "Q4_1", "Q5_1"))
        assert largest_gap(gguf.dequantize(tensor.data, tensor.tensor_type), weight) <= allowed, (
            name
        )
    return types


@pytest.fixture(scope="module")
def one_layer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-layer")
    random_model(folder, "qwen3", torch.bfloat16, **WIDE | {"num_hidden_layers": 1}, head_dim=64)
    return folder


@pytest.mark.parametrize("name", ALL_TYPES)
def test_block_type(quantize, one_layer, name):
    folder = quantize(one_layer, overrides=[{"match": "*", "scheme": name}])
    assert list(stored_types(folder).values()) == [name] * 9
    assert gap_to_llama_cpp(folder) < EXACT
    assert EXACT < gap_to_llama_cpp(folder, "-ub", 8) < ROUNDING


@pytest.mark.parametrize("name", TYPES)
def test_the_type_for_a_width(quantize, one_layer, name):
    folder = quantize(one_layer, **TYPES[name])
    assert {kind for key, kind in stored_types(folder).items() if "blk" in key} == {name}
    assert gguf.LlamaFileType(keys_of(folder)["general.file_type"]).name.startswith(
        f"MOSTLY_{name}"
    )


@pytest.mark.parametrize("tied", [True, False])
def test_a_mixed_file(quantize, tmp_path, tied):
    random_model(tmp_path / "source", "qwen3", torch.bfloat16, **WIDE, tie_word_embeddings=tied)
    alone = [{"match": "*.0.mlp.down_proj", "scheme": "none"}]
    folder = quantize(tmp_path / "source", scheme="Q4_K_M", overrides=alone)
    types = stored_types(folder)
    assert ("output.weight" not in types) == tied
    assert [name for name, kind in types.items() if kind == "BF16"] == ["blk.0.ffn_down.weight"]
    assert len(set(types.values())) > 2
    assert gap_to_llama_cpp(folder) < EXACT


BIASES = {"attention_bias": True, "mlp_bias": True}
FAMILIES = {
    "llama-biases": ("llama", BIASES),
    "llama-3": ("llama", {"rope_parameters": LLAMA3 | SHORT | {"rope_theta": 500.0}}),
    "llama-linear": ("llama", {"rope_parameters": YARN | {"rope_type": "linear"}}),
    "llama-own-yarn": ("llama", {"rope_parameters": YARN | SHORT | {"beta_fast": 4.0}}),
    "mistral": ("mistral", {"sliding_window": 256, "head_dim": 32, "tie_word_embeddings": True}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": None}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN | SHORT}),
    "qwen2-gain": ("qwen2", {"rope_parameters": YARN | SHORT | {"attention_factor": 0.8}}),
    "qwen3-moe": ("qwen3_moe", MOE | {"norm_topk_prob": True, "head_dim": 32}),
    **UNLIKE_LLAMA,
    "granite4": unlike_llama("granite4", layer_types=["attention"] * 2),
    "qwen3.5-moe": unlike_llama("qwen3.5-moe", linear_num_value_heads=2),
    "deepseek-direct": unlike_llama("deepseek-v3", q_lora_rank=None),
    "glm4-moe-lite": unlike_llama("glm4-moe-lite", v_head_dim=32),
    "granite-3": unlike_llama("granite", rope_parameters=LLAMA3 | SHORT | {"rope_theta": 500.0}),
    "gemma3-scaled": unlike_llama("gemma3", rope_parameters=TWO_ROPES),
    "A2DQwen2LMHeadModel": ("qwen2", {"tie_word_embeddings": True}),
    "LLaDAMoEModelLM": ("qwen3_moe", MOE | {"tie_word_embeddings": True}),
}


@pytest.mark.parametrize("case", FAMILIES)
def test_family(quantize, tmp_path, case):
    source = tmp_path / "source"
    random_model(source, FAMILIES[case][0], **WIDE | FAMILIES[case][1])
    if "Model" in case:
        rewrite_config(source, architectures=[case], expert_intermediate_size=256)
    folder = quantize(source, **{"targets": "experts"} if case == "mixtral" else {})
    keys = keys_of(folder)
    routed = any(key.endswith(".expert_count") for key in keys)
    assert gap_to_llama_cpp(folder) < (ROUNDING if routed else GELU if "gemma" in case else EXACT)
    assert keys.get("diffusion.shift_logits") is (False if "Model" in case else None)


RESHAPED = [case for case in FAMILIES if case.startswith(("qwen3.5", "gemma4", "deepseek", "glm"))]


@pytest.mark.parametrize("case", RESHAPED)
def test_a_file_of_floats_is_the_source(quantize, tmp_path, case):
    """Nothing is rounded, so routed experts are as exact as the rest."""
    random_model(source := tmp_path / "source", FAMILIES[case][0], **FAMILIES[case][1])
    folder, ids = quantize(source, scheme="F32"), [range(50)]
    assert largest_gap(logits(folder, ids), logits(source, ids)) < 1e-4
    assert gap_to_llama_cpp(folder) < (GELU if "gemma" in case else EXACT)


@pytest.mark.parametrize("case", ["qwen3.5", "gemma4-small", "deepseek-v3"])
def test_a_default_job_by_name(daemon, tmp_path, case):
    """Qwen3.5's heads are reordered before blocks of two heads each are rounded."""
    heads = {"linear_num_value_heads": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    sizes = WIDE | FAMILIES[case][1] | (heads if case == "qwen3.5" else {})
    random_model(tmp_path / "source", FAMILIES[case][0], torch.bfloat16, **sizes)
    job = daemon.run(
        checkpoint=upload(daemon, tmp_path / "source"),
        scheme="Q4_K_M",
        calibration={"samples": 32, "length": 64},
        evaluation={"samples": 1, "window": 4, "domain_tokens": 96},
    )
    found, folder = daemon.diagnostics(job), daemon.download(job["name"], tmp_path / "out")
    assert found["tensors"]["error_from"] == "prices"
    assert found["perplexity"]["kl"] < found["reference"]["perplexity"]["kl"]
    assert gap_to_llama_cpp(folder) < (ROUNDING if "deepseek" in case else GELU)
    theirs = tmp_path / "theirs.gguf"
    floats = artifact_of(daemon, tmp_path / "floats", tmp_path / "source", scheme="BF16")
    run("quantize", floats / "model.gguf", theirs, "Q4_K_M")
    ours, most = (
        sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors)
        for path in (folder / "model.gguf", theirs)
    )
    assert 0.95 * most < ours <= most


@pytest.mark.parametrize(
    ("case", "scheme", "dtype"),
    [
        ("llama-biases", "F16", torch.float16),
        ("granite4", "BF16", torch.bfloat16),  # which has gate and up in one module
        ("granite-moe", "BF16", torch.bfloat16),
        ("phi3", "F16", torch.float16),
        ("qwen3-moe", "F32", torch.float32),
    ],
)
def test_a_conversion_is_the_source(quantize, tmp_path, case, scheme, dtype):
    source = tmp_path / "source"
    random_model(source, FAMILIES[case][0], dtype, **WIDE | FAMILIES[case][1])
    folder = quantize(source, scheme=scheme)
    tensors = gguf.GGUFReader(folder / "model.gguf").tensors
    matrices = [t for t in tensors if len(t.shape) > 1 and "ffn_gate_inp" not in t.name]
    assert {t.tensor_type.name for t in matrices} == {scheme}
    ids = [range(1, 40)]
    assert np.array_equal(logits(folder, ids), logits(source, ids))
    # For routed experts, llama.cpp rounds the inputs to the weights' type.
    assert gap_to_llama_cpp(folder) < (0.01 if case == "granite-moe" else EXACT)


def test_long_rope_has_both_lists_of_factors(quantize, tmp_path):
    """llama.cpp chooses by the context that it is given, and transformers by the length."""
    model_type, config = unlike_llama("phi3", max_position_embeddings=1024, **long_rope(24, 256))
    random_model(tmp_path / "source", model_type, **WIDE | config)
    folder = quantize(tmp_path / "source")
    assert keys_of(folder)["phi3.context_length"] == 1024
    assert gap_to_llama_cpp(folder) < EXACT
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "source").requires_grad_(False)
    for name, weight in inspect(folder, [], "weights").items():
        model.get_parameter(name).copy_(torch.tensor(weight))

    def in_a_long_text(_, sequences):
        (ids,) = sequences
        return model(torch.tensor([[*ids, *[0] * 256]])).logits[0, : len(ids)].numpy()

    assert gap_to_llama_cpp(folder, "-c", 512, reference=in_a_long_text) < EXACT


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("gemma3", {"query_pre_attn_scalar": 20}, "query_pre_attn_scalar"),
        ("gemma3", {"layer_types": ["full_attention", *["sliding_attention"] * 2]}, "layer_types"),
        ("phi3", {"sliding_window": 128, **long_rope(6, 128)}, "sliding window"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise(quantize, tmp_path, name, changes, words):
    model_type, config = unlike_llama(name, **changes)
    random_model(tmp_path / "source", model_type, **config)
    with pytest.raises(AssertionError, match=words):
        quantize(tmp_path / "source")


def test_a_rotated_model(quantize, daemon, tmp_path):
    random_model(tmp_path / "source", "llama", torch.float16, **WIDE, tie_word_embeddings=True)
    daemon.upload_corpus("prose", PROSE.encode())
    text = {"corpus": "prose", "calibration": {"samples": 4, "length": 256}}
    folder = quantize(tmp_path / "source", method="quarot", scheme="w3a16", **text)
    assert gap_to_llama_cpp(folder) < EXACT


@pytest.mark.parametrize(("model", "scheme"), [("tiny-llada", "Q5_K_M"), ("tiny-dream", "w8a16")])
def test_diffusion_model(quantize, model, scheme):
    folder = quantize(MODELS / model, scheme=scheme)
    assert gap_to_llama_cpp(folder) < EXACT
    reference = Tokenizer.from_file(str(MODELS / "tiny-llada/tokenizer.json"))
    assert ids_of_llama_cpp(folder, TEXT) == reference.encode(TEXT).ids

    # One step commits the likeliest token everywhere, after the chat template and the shift.
    ids = reference.encode("Question: What is 12 + 30?\nAnswer:").ids
    masks, shift = 4, model == "tiny-dream"
    scores = logits(folder, [ids + [read_config(folder)["mask_token_id"]] * masks])
    wanted = reference.decode(scores[len(ids) - shift :][:masks].argmax(-1).tolist())
    options = ["-ub", len(ids) + masks, "--diffusion-steps", 1, "--diffusion-eps", 0.001]
    options += ["--top-k", 1, "-t", THREADS, "-p", "What is 12 + 30?"]
    assert len(wanted) >= masks
    assert text_of_diffusion_cli("-m", folder / "model.gguf", *options) == wanted


def test_a_real_model(quantize):
    source = real_model()
    folder = quantize(source, scheme="w4a16")
    assert gap_to_llama_cpp(folder) < EXACT
    text = f"<|im_start|>user\n{TEXT}<|im_end|>"
    reference = Tokenizer.from_file(f"{source}/tokenizer.json")
    assert ids_of_llama_cpp(folder, text) == reference.encode(text).ids


def split_by(pattern):
    return then_bytes(pre.Split(Regex(pattern), "isolated"))


LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|"
TEKKEN += r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN35 = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}|"
QWEN35 += r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
    " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
BYTES = {
    "gpt-2": (pre.ByteLevel(add_prefix_space=False), False),
    "llama-bpe": (split_by(LLAMA3_PATTERN), True),
    "dbrx": (split_by(LLAMA3_PATTERN), False),
    "dbrx/inverted": (then_bytes(pre.Split(Regex(LLAMA3_PATTERN), "removed", True)), False),
    "tekken": (split_by(TEKKEN), True),
    "qwen35": (split_by(QWEN35), False),
    "deepseek-v3": (then_bytes(*(pre.Split(Regex(each), "isolated") for each in DEEPSEEK)), False),
}


def trained(pre_tokenizer, size, alphabet):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    specials = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=specials, **alphabet)
    tokenizer.train_from_iterator([PROSE[:30_000], TEXT], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return json.loads(tokenizer.to_str())


def model_with(folder, tokenizer, model_type="llama"):
    random_model(folder, model_type, num_hidden_layers=1, pad_token_id=None)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"eos_token": {"content": "</s>"}, "chat_template": "older"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    return folder


@pytest.mark.parametrize("name", BYTES)
def test_byte_level_tokenizer(quantize, tmp_path, name):
    spec = trained(BYTES[name][0], 1000, {"initial_alphabet": pre.ByteLevel.alphabet()})
    spec["model"]["ignore_merges"] = BYTES[name][1]
    del spec["model"]["merges"][-100:]  # only ignore_merges reaches their tokens
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    folder = quantize(model_with(tmp_path / "source", tokenizer))
    assert ids_of_llama_cpp(folder, TEXT) == tokenizer.encode(TEXT).ids
    keys = keys_of(folder)
    assert keys["tokenizer.ggml.pre"] == name.partition("/")[0]
    assert [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("eos", "eot")] == [2, 1016]
    assert keys["tokenizer.chat_template"] == "{{ messages[0].content }}"


def metaspace_tokenizer(*, converted):
    """A converted SentencePiece model has a merge for every way to cut a token in two."""
    spec = trained(pre.Metaspace(), 760, {"limit_alphabet": 70})
    vocab = spec["model"]["vocab"]
    if converted:
        cuts = ([token[:i], token[i:]] for token in vocab for i in range(1, len(token)))
        spec["model"]["merges"] = [pair for pair in cuts if set(pair) <= vocab.keys()]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    spec["model"]["byte_fallback"] = True
    spec["pre_tokenizer"] = None
    return Tokenizer.from_str(json.dumps(spec))


@pytest.mark.parametrize("style", ["llama2", "mistral", "gemma", "phi3"])
def test_metaspace_tokenizer(quantize, tmp_path, style):
    tokenizer, text = metaspace_tokenizer(converted=True), TEXT
    if style == "llama2":
        tokenizer.normalizer = LLAMA2
    elif style == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
        tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ("\n\n", "\n\n\n")])
    elif style == "phi3":
        tokenizer.normalizer = LLAMA2
        stripping = [AddedToken(name, rstrip=True) for name in ("</s>", "<|user|>")]
        tokenizer.add_special_tokens(["<|endoftext|>", *stripping])
        text = f"<|user|>\n{TEXT}</s> a<|endoftext|> b"
    else:  # llama.cpp, like SentencePiece, also puts a space after a special token
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
        text = TEXT.replace("<s>", "").lstrip()
    model_type = "phi3" if style == "phi3" else "llama"
    folder = quantize(model_with(tmp_path / "source", tokenizer, model_type))
    assert ids_of_llama_cpp(folder, text) == tokenizer.encode(text).ids


def test_merges_that_sentencepiece_cannot_follow_are_refused(quantize, tmp_path):
    tokenizer = metaspace_tokenizer(converted=False)
    tokenizer.normalizer = LLAMA2
    with pytest.raises(AssertionError, match="merges for"):
        quantize(model_with(tmp_path / "source", tokenizer))


def with_stop_tokens(folder, count):
    """<|endoftext|>, which llama.cpp knows by name, comes first, and is not the tokenizer's EOS."""
    tokenizer = Tokenizer.from_file(str(plain_llama(folder) / "tokenizer.json"))
    names = [f"<stop{i}>" for i in range(count)]
    tokenizer.add_special_tokens(names)
    tokenizer.save(str(folder / "tokenizer.json"))
    update_json(folder / "tokenizer_config.json", eos_token=names[0])
    stops = {tokenizer.token_to_id(name) for name in names} | {1016}
    update_json(folder / "generation_config.json", eos_token_id=sorted(stops))
    return stops


def stops_of_llama_cpp(folder):
    printed = run("tokenize", "-m", folder / "model.gguf", "-p", "a", "--ids")
    return {int(token) for token in re.findall(r"EOG token += (\d+)", printed)}


@pytest.mark.parametrize("count", [3, 6])
def test_llama_cpp_stops_where_the_model_does(quantize, tmp_path, count):
    stops = with_stop_tokens(tmp_path / "source", count)
    assert stops_of_llama_cpp(quantize(tmp_path / "source")) == stops


def test_a_stop_token_with_no_room_is_named(daemon, tmp_path):
    stops = with_stop_tokens(tmp_path / "source", 7)
    daemon.upload_checkpoint("stops", tmp_path / "source")
    job = daemon.run(checkpoint="stops", method="rtn", evaluation=False, format="gguf")
    assert stops - stops_of_llama_cpp(daemon.download(job["name"], tmp_path / "out")) == {1025}
    assert len([line for line in job["warnings"] if "<stop6> (id 1025)" in line]) == 1


@pytest.mark.parametrize("in_files", [True, False])
def test_named_chat_templates(quantize, tmp_path, in_files):
    source = plain_llama(tmp_path / "source")
    templates = {name: f"{name} {{{{ messages }}}}" for name in ("default", "tool_use", "rag-2")}
    tokenizer = AutoTokenizer.from_pretrained(source, chat_template=templates)
    if in_files:
        tokenizer.save_pretrained(source)
    else:
        listed = [{"name": name, "template": text} for name, text in templates.items()]
        update_json(source / "tokenizer_config.json", chat_template=listed)
    assert (source / "additional_chat_templates").exists() == in_files
    keys = keys_of(quantize(source))
    assert sorted(keys.pop("tokenizer.chat_templates")) == ["rag_2", "tool_use"]
    assert {key: text for key, text in keys.items() if "chat_template" in key} == {
        "tokenizer.chat_template": templates["default"],
        "tokenizer.chat_template.tool_use": templates["tool_use"],
        "tokenizer.chat_template.rag_2": templates["rag-2"],
    }
