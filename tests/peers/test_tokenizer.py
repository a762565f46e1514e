"""quantd's token ids against the `tokenizers` library's. Run with -s to see the speeds."""

import json
import os
import random
import shutil
import subprocess
import sysconfig
import time
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
MARKERS = ["<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|mask|>", "<l>", "<r>", "word", "é x"]
PHRASES = [
    "Größenwahn, déjà vu, İstanbul'da, Tiếng Việt, ſ'ſ, ﬁ ½ ² Å",
    "Съешь же ещё этих мягких булок. Γαζέες καὶ μυρτιὲς",
    "量化模型需要校准数据。日本語のテキストです、한국어 문장입니다",
    "مرحبا بالعالم ١٢٣ שלום עולם नमस्ते दुनिया สวัสดีชาวโลก",
    "👩‍👩‍👧 🇯🇵 ❤️ 👍🏽 ▁▁x▁ 1234567 3.14 I'LL we've",
]
SPACES = [*" \t\n\r\v\f\0\x1c\x85\xa0\u180e\u2003\u2028\u200b\u3000\ufeff", "\r\n", "   ", "\n\n"]
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture(scope="module")
def texts():
    """About 3 MB: prose, Python, C, and seeded mixtures of scripts, blanks and added tokens."""
    chance = random.Random(0)
    # The libraries carry different Unicode versions, and agree on characters as old as these.
    old = unicodedata.ucd_3_2_0.category
    characters = [chr(c) for c in range(0x20000) if old(chr(c)) not in ("Cn", "Cs", "Co")]
    words = " ".join(PHRASES).split()
    words += [unicodedata.normalize("NFD", word) for word in words]
    pools = [words, words, SPACES, [" "], MARKERS, characters, characters[:700]]
    mixtures = [
        "".join(chance.choice(chance.choice(pools)) for _ in range(chance.randrange(60)))
        for _ in range(8000)
    ]
    files = [
        *sorted(DATA.glob("corpora/*-test.*")),
        *sorted(ROOT.glob("core/*/*.c")),
        *sorted(Path(sysconfig.get_path("stdlib")).glob("[a-d]*.py")),
    ]
    whole = "".join(path.read_text(encoding="utf-8") for path in files)
    chunks = [whole[start : start + 4000] for start in range(0, len(whole), 4000)]
    return [*mixtures, *chunks, "e" * 50_000, " " * 50_000 + "x"]


def compare(folder, reference, texts, *, decoding=True):
    lines = "".join(json.dumps(text) + "\n" for text in texts)
    driver = [ROOT / os.environ.get("QUANTD_BUILD", "build") / "tests/tokenize", folder]
    output = subprocess.run(driver, input=lines.encode(), stdout=subprocess.PIPE, check=True).stdout
    ours = [json.loads(line) for line in output.splitlines()]
    start = time.process_time()
    theirs = reference.encode_batch_fast(texts)
    seconds = time.process_time() - start
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    speed = megabytes / sum(row["seconds"] for row in ours)
    print(f"\n{megabytes:.1f} MB: quantd {speed:.1f} MB/s, tokenizers {megabytes / seconds:.1f}")
    first = reference.encode("").ids
    for text, row, encoding in zip(texts, ours, theirs, strict=True):
        ids = encoding.ids
        if first and ids[:2] == first * 2:  # quantd never doubles the leading token
            ids = ids[1:]
        assert row["ids"] == ids, repr(text)
        if decoding:
            assert row["text"] == reference.decode(ids), repr(text)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@pytest.mark.parametrize("files", [["tokenizer.json"], ["vocab.json", "merges.txt"]], ids="+".join)
def test_published_tokenizer(name, files, texts, tmp_path):
    for file in [*files, "tokenizer_config.json", "config.json"]:
        shutil.copy(hf_hub_download(name, file), tmp_path)
    reference = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    if "merges.txt" in files:  # the GPT-2 class has no other rule
        reference.pre_tokenizer = pre.ByteLevel(add_prefix_space=False)
    compare(tmp_path, reference, texts)


@pytest.mark.parametrize(
    ("model", "mask"), [("tiny-llada", "<|mdm_mask|>"), ("tiny-dream", "<|mask|>")]
)
def test_bundled_tokenizer(model, mask, texts):
    spec = (DATA / "models/tiny-llada/tokenizer.json").read_text(encoding="utf-8")
    compare(DATA / "models" / model, Tokenizer.from_str(spec.replace("<|mdm_mask|>", mask)), texts)


def train(texts, normalizer, pre_tokenizer, *, byte_fallback=False, **options):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=3000, limit_alphabet=300, special_tokens=["<unk>", "<s>", "</s>"]
    )
    lines = [line.replace("\0", "") for text in texts[:-2:9] for line in text.split("\n")]
    tokenizer.train_from_iterator(lines, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    spec = json.loads(tokenizer.to_str())
    spec["model"].update(options, byte_fallback=byte_fallback)
    vocab = spec["model"]["vocab"]
    for byte in range(256 if byte_fallback else 0):
        vocab[f"<0x{byte:02X}>"] = len(vocab)
    return Tokenizer.from_str(json.dumps(spec))


def compare_saved(tokenizer, texts, folder, **options):
    tokenizer.save(str(folder / "tokenizer.json"))
    compare(folder, tokenizer, texts, **options)


LLAMA2 = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])


@pytest.mark.parametrize(
    ("normalizer", "trained_on", "pre_tokenizer"),
    [
        pytest.param(LLAMA2, pre.Split(Regex("▁*[^▁]+"), "isolated"), None, id="llama2"),
        pytest.param(LLAMA2, None, None, id="merges-across-spaces"),
        pytest.param(
            None, pre.Metaspace(), pre.Metaspace(prepend_scheme="first", split=False), id="mistral"
        ),
        pytest.param(None, pre.Metaspace(), pre.Metaspace(), id="split-at-spaces"),
    ],
)
def test_metaspace_with_byte_fallback(normalizer, trained_on, pre_tokenizer, texts, tmp_path):
    tokenizer = train(texts, normalizer, trained_on, byte_fallback=True, fuse_unk=True)
    tokenizer.pre_tokenizer = pre_tokenizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    compare_saved(tokenizer, texts, tmp_path)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("llama", {}),
        ("llama", {"legacy": True}),
        ("llama", {"add_prefix_space": False}),
        ("llama", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        ("mistral", {"legacy": False}),
    ],
    ids=str,
)
def test_an_older_file_follows_its_class_as_in_transformers(model_type, config, texts, tmp_path):
    few = texts[:600]
    tokenizer = train(few, LLAMA2, None, byte_fallback=True, fuse_unk=True)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"tokenizer_class": "LlamaTokenizer", "model_max_length": float("inf")} | config
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    reference = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    compare(tmp_path, reference, [*few, " x", "<s>[INST] a</s>b"], decoding=False)


def then_bytes(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
SETTINGS = {
    "llama3": (None, then_bytes(pre.Split(Regex(LLAMA3), "isolated")), {"ignore_merges": True}),
    "prefix-space": (norm.NFKC(), pre.Sequence([pre.Digits(), pre.ByteLevel()]), {}),
    "scripts": (norm.NFD(), then_bytes(pre.Split(Regex(r"\p{Han}+|^\s*|$"), "isolated")), {}),
    "literal": (norm.NFKD(), then_bytes(pre.Split(".", "merged_with_previous")), {}),
    "unknown": (LLAMA2, None, {}),
    "fused-unknown": (None, pre.Metaspace(prepend_scheme="never"), {"fuse_unk": True}),
    **{
        behavior + "-inverted" * invert: (
            norm.NFC(),
            then_bytes(pre.Split(Regex(r"\s|\p{P}"), behavior, invert=invert)),
            {},
        )
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_and_added_tokens(name, texts, tmp_path):
    normalizer, pre_tokenizer, options = SETTINGS[name]
    tokenizer = train(texts, normalizer, pre_tokenizer, **options)
    tokenizer.add_tokens(
        [
            AddedToken("<l>", lstrip=True, normalized=False),
            AddedToken("<r>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("é x", normalized=True),
        ]
    )
    compare_saved(tokenizer, texts[::3], tmp_path, decoding=False)
