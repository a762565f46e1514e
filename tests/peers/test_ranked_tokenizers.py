"""tokenizer.model, tekken.json and tiktoken.model, each against a library that reads it."""

import base64
import json
import os
import random
import subprocess

import pytest
import sentencepiece
import tiktoken
from checkpoints import random_model
from test_gguf import PROSE, TEKKEN, TEXT, artifact_of, ids_of_llama_cpp, split_by, trained
from test_tokenizer import PHRASES
from tokenizers import pre_tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.integrations.mistral import MistralConverter

from support import CORPORA, ROOT

CODE = "".join(path.read_text() for path in sorted(ROOT.glob("core/text/*.c")))
TEXTS = [*PHRASES, " a  b\n", "e" * 999, "a<br>b"]
TEXTS += [whole[at : at + 900] for whole in (PROSE, CODE) for at in range(0, 50_000, 900)]
AS_LLAMA = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
AS_LLAMA |= {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True}


def tokenize(folder, texts):
    driver = [ROOT / os.environ.get("QUANTD_BUILD", "build") / "tests/tokenize", folder]
    lines = "".join(json.dumps(text) + "\n" for text in texts)
    return subprocess.run(
        driver, check=False, input=lines, capture_output=True, text=True, errors="replace"
    )


def ids_of(folder, texts):
    done = tokenize(folder, texts)
    assert done.returncode == 0, done.stderr
    return [json.loads(line)["ids"] for line in done.stdout.split("\n")[:-1]]


def write_sentencepiece(folder, **options):
    lines = [
        *(CORPORA / "prose-calibration.txt").read_text()[:60_000].split("\n"),
        *CODE.split("\n"),
    ]
    with open(folder / "tokenizer.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            vocab_size=1000,
            minloglevel=2,
            **AS_LLAMA | options,
        )
    return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))


def ranked_tokens():
    spec = trained(
        split_by(TEKKEN), 1000, {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    )
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    return [bytes(map(byte_of.get, name)) for name in list(spec["model"]["vocab"])[3:]]


def write_tekken(folder):
    vocab = [{"token_bytes": base64.b64encode(token).decode()} for token in ranked_tokens()]
    specials = [{"rank": i, "token_str": name} for i, name in enumerate(["<unk>", "<s>", "</s>"])]
    config = {"pattern": TEKKEN, "default_vocab_size": 950, "default_num_special_tokens": 8}
    file = {"config": config, "vocab": vocab, "special_tokens": specials}
    (folder / "tekken.json").write_text(json.dumps(file))
    return MistralConverter(folder / "tekken.json").converted()


@pytest.mark.parametrize(
    "options", [{}, {"add_dummy_prefix": False, "user_defined_symbols": ["<br>", "\n"]}]
)
def test_sentencepiece(tmp_path, options):
    reference = write_sentencepiece(tmp_path, **options)
    assert ids_of(tmp_path, TEXTS) == reference.encode(TEXTS)


def test_tekken(tmp_path):
    reference, texts = write_tekken(tmp_path), [*TEXTS, "a</s><SPECIAL_5>b"]
    assert ids_of(tmp_path, texts) == [[1, *each.ids] for each in reference.encode_batch(texts)]


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"model_type": "unigram"}, "model_type"),
        ({"normalization_rule_name": "nmt_nfkc"}, "precompiled_charsmap"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
        ({"treat_whitespace_as_suffix": True}, "treat_whitespace_as_suffix"),
    ],
)
def test_settings_that_change_the_ids_are_refused(tmp_path, options, word):
    write_sentencepiece(tmp_path, **options)
    assert word in tokenize(tmp_path, ["a"]).stderr


@pytest.mark.parametrize("write", [write_sentencepiece, write_tekken])
def test_a_damaged_file_never_crashes_its_reader(tmp_path, write):
    write(tmp_path)
    (path,) = tmp_path.iterdir()
    whole, chance = path.read_bytes(), random.Random(0)
    for _ in range(40):
        at = chance.randrange(len(whole))
        path.write_bytes(whole[:at])
        assert tokenize(tmp_path, ["a b"]).returncode == 1
        path.write_bytes(whole[:at] + chance.randbytes(1) + whole[at + 1 :])
        assert tokenize(tmp_path, ["a b"]).returncode in (0, 1)


@pytest.mark.parametrize("write", [write_sentencepiece, write_tekken])
def test_llama_cpp_gets_the_same_ids(daemon, tmp_path, write):
    source, text = tmp_path / "source", TEXT.replace("<s>", "").lstrip()
    random_model(source, "llama", num_hidden_layers=1, bos_token_id=1, eos_token_id=2)
    (source / "tokenizer.json").unlink()
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "bos_token": "<s>"}
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    found = write(source).encode(text)
    wanted = [1, *getattr(found, "ids", found)]
    assert ids_of(source, [text]) == [wanted]
    assert ids_of_llama_cpp(artifact_of(daemon, tmp_path / "out", source), text) == wanted


def test_kimis_tiktoken_file(daemon, tmp_path):
    upper, lower = (
        rf"[{case}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for case in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
    )
    words = [
        rf"[^\r\n\p{{L}}\p{{N}}]?{word}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        for word in (f"{upper}*{lower}+", f"{upper}+{lower}*")
    ]
    rest = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ranks = {token: rank for rank, token in enumerate(ranked_tokens())}
    reference = tiktoken.Encoding(
        "kimi",
        pat_str="|".join([r"[\p{Han}]+", *words, rest]),
        mergeable_ranks=ranks,
        special_tokens={"[EOS]": 1016},
    )
    random_model(source := tmp_path / "source", "llama", num_hidden_layers=1)
    (source / "tokenizer.json").unlink()
    lines = [f"{base64.b64encode(token).decode()} {rank}\r\n" for token, rank in ranks.items()]
    (source / "tiktoken.model").write_text("".join(lines))
    config = {"tokenizer_class": "TikTokenTokenizer", "eos_token": "[EOS]"}
    config["added_tokens_decoder"] = {"1016": {"content": "[EOS]", "special": True}}
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    texts = [*TEXTS, "the漢字。 they're HTTPServer[EOS]"]
    assert ids_of(source, texts) == reference.encode_batch(texts, allowed_special="all")
    folder = artifact_of(daemon, tmp_path / "out", source)
    assert ids_of_llama_cpp(folder, PROSE[:3000]) == reference.encode(PROSE[:3000])
    (source / "tiktoken.model").write_text("".join(lines[:9] + lines[10:]))
    assert "in order" in tokenize(source, ["a"]).stderr
