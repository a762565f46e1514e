"""seeds.py FOLDER TARGET: writes a target's first inputs, and a dictionary for mutating them."""

import base64
import bz2
import gzip
import io
import json
import lzma
import math
import re
import struct
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
SEPARATOR = b"\n=====\n"  # as in support.c
MESSAGES = [{"role": "user", "content": "Café <b>?"}, {"role": "assistant", "content": " A\nb "}]


def encode(part):
    if isinstance(part, dict | list):
        part = json.dumps(part, ensure_ascii=False, separators=(",", ":"))
    return part.encode() if isinstance(part, str) else part


def safetensors():
    shapes = {"model.embed_tokens": [2, 2], "model.norm": [2]}
    for name in "input_layernorm", "post_attention_layernorm":
        shapes[f"model.layers.0.{name}"] = [2]
    for name in [f"self_attn.{x}" for x in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]:
        shapes[f"model.layers.0.{name}_proj"] = [2, 2]
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    llama = {"architectures": ["LlamaForCausalLM"], "tie_word_embeddings": True}
    llama |= dict.fromkeys(["hidden_size", "intermediate_size", "vocab_size"], 2)
    llama |= dict.fromkeys(["num_hidden_layers", "num_attention_heads"], 1)
    llama["max_position_embeddings"] = 64
    index = {"weight_map": {"w": "shard"}}
    whole = struct.pack("<Q", len(encode(header))) + encode(header) + bytes(end)
    yield llama, {"eos_token_id": [0, 1]}, "", whole
    module = "base_model.model.model.layers.0.mlp.up_proj"
    parts = {"lora_A.weight": [1, 2], "lora_B.weight": [2, 1], "lora_magnitude_vector": [2]}
    factors = {
        f"{module}.{part}": {"dtype": "F16", "shape": shape, "data_offsets": [4 * i, 4 * i + 4]}
        for i, (part, shape) in enumerate(parts.items())
    }
    lora = {"peft_type": "LORA", "use_dora": True, "rank_pattern": {"up_.*": 1}}
    yield llama, "", "", whole, lora, factors, bytes(12)
    rope = {"factor": 4, "low_freq_factor": 1, "high_freq_factor": 4, "beta_fast": 8, "mscale": 1}
    rope["original_max_position_embeddings"] = 16
    for kind in "linear", "llama3", "yarn":
        yield llama | {"rope_scaling": rope | {"type": kind}}, "", index, "", "", header, bytes(end)
    window = {"use_sliding_window": True, "sliding_window": 4, "layer_types": ["sliding_attention"]}
    experts = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 2}
    qwen = llama | window | experts | {"architectures": ["Qwen3MoeForCausalLM"]}
    one = {"w": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}}
    others = [json.loads(path.read_text()) for path in sorted(DATA.glob("models/*/config.json"))]
    for config in qwen | {"mlp_only_layers": [1]}, *others:
        yield config, "", index, "", "", one, bytes(8)


def tokenizer():
    text = "<s>ab aab  é\u0301 12 <x> b's\r\n中 ﷺ"
    names = ["<s>", "a", "b", "ab", "aab", "▁", "▁a", "Ġ", "Ġa", "Ã", "©", "1", "<0xC3>", "<0xA9>"]
    vocab = {name: i for i, name in enumerate(names)}
    model = {"vocab": vocab, "merges": ["a b", ["a", "ab"], "▁ a", "Ġ a"], "unk_token": "<s>"}
    added = {"id": 20, "content": "<x>", "lstrip": True, "rstrip": True, "single_word": True}
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    steps = [{"type": "NFKC"}, {"type": "Prepend", "prepend": "▁"}, replace]
    leading = {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [0]}}}
    leading["single"] = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]
    llama = {"normalizer": {"type": "Sequence", "normalizers": steps}, "post_processor": leading}
    llama["model"] = model | {"byte_fallback": True, "fuse_unk": True}
    yield text, llama | {"added_tokens": [added | {"normalized": True}]}
    yield text, {"model": model, "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}}
    pattern = {"Regex": r"(?i:'s)|[^\r\n\p{L}]?\p{Han}+|\s+(?!\S)|.{1,3}?"}
    for behavior in "Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous":
        split = {"type": "Split", "behavior": behavior, "pattern": pattern}
        steps = [split, {"type": "Digits"}, {"type": "ByteLevel", "add_prefix_space": True}]
        spec = {"model": model | {"ignore_merges": True}, "added_tokens": [added]}
        yield text, spec | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    for name in "GPT2Tokenizer", "Qwen2Tokenizer":
        config = {"tokenizer_class": name, "add_bos_token": True, "bos_token": "<s>"}
        config["added_tokens_decoder"] = {"20": added}
        yield text, "", config, vocab, "#version\na b\na ab\n", {"<y>": 21}, {"eos_token": "<y>"}


EXPRESSIONS = r"""
messages[0].content[::-1][1:-1:2] ~ (7 // 2 % 3 * 1.5 - -1 / 4) ~ 'ab' * 2 ~ [1] * 2
messages | selectattr('role', 'eq', 'user') | map(attribute='content') | join(', ') | trim
messages | tojson(indent=2, sort_keys=true) | indent(3, true) | replace('a', 'bc', 1) | upper
range(9, 0, -2) | reject('odd') | list | sort(reverse=true) | unique | sum + '12' | int | abs
dict(a=1, b=(2, none)) | dictsort | reverse | first | string | capitalize | length | float
'{} é'.format(1).split(' ', 1)[-1].strip('x').replace('', '-').splitlines() | max | default(1)
'a' in 'ab'.lower() and 1 < 2 <= 3 or not {'k': 1}.get('k') is divisibleby 2 if tools else x
'é\x41\u00e9\n'.find('A') + 'aa'.count('a') ~ 'a'.startswith(('a', 'b')) ~ strftime_now('%d %b')
'é a'.removeprefix('é').removesuffix('a').upper() ~ '-'.join(['a', 'b']) ~ ' a\u00a0b '.split()
{'a': 1}.get('b', 2) ~ {'a': 1}.keys() | list ~ {'a': 1}.values() | last ~ ' é '.rstrip()
(none is sameas none) ~ ([1, 'a'] < [1, 'b']) ~ ({'a': [1]} == {'a': [1.0]}) ~ (1 in [2, 1])
"""
STATEMENTS = """{% macro m(a, b=2) %}{{ m(a - 1) if a else b }}{% endmacro %}{# c #}
{%- set n = namespace(i=0) %}{% set t %}{{ m(2) }}{% endset -%}
{% for k, v in messages[0].items() if v %}{% set n.i = n.i + loop.index %}
{% if loop.first %}{% continue %}{% elif loop.previtem %}{% break %}{% endif %}
{% else %}{{ raise_exception(t) }}{% endfor %}{% generation %}{{ n.i }}{% endgeneration %}"""


def template():
    call = {"role": "assistant", "content": "", "reasoning": "r"}
    call["tool_calls"] = [{"function": {"name": "f", "arguments": {"x": [1.5, None]}}}]
    row = {"messages": [*MESSAGES, call], "tools": [{"name": "f"}]}
    config = {"bos_token": "<s>", "eos_token": {"content": "</s>"}}
    for path in sorted(DATA.glob("templates/*.jinja")):
        yield path.read_text(), row, config
    for expression in EXPRESSIONS.strip().splitlines():
        yield ("{{ " + expression + " }}",)
    yield (STATEMENTS,)
    yield "", row, config | {"chat_template": [{"name": "tool_use", "template": "{{ tools }}"}]}


def corpus():
    rows = [
        {"text": "é\n", "answer": 4},
        {"input_ids": [1, 2]},
        {"prompt": "p", "completion": "c"},
        {"Question": "q", "Answer": "a #### 1"},
        {"instruction": "i", "context": "c", "output": "o"},
        {"system": "s", "tools": [{}], "messages": MESSAGES},
        {"conversations": [{"from": "human", "value": "h"}, {"from": "gpt", "value": "g"}]},
        {"prompt": MESSAGES[:1], "completion": MESSAGES[1:]},
    ]
    table = 'Title\nid,Text,answer\r\n1,"a, ""b""\nc",2\r\n2,d\r\n'
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.csv"), table, zipfile.ZIP_DEFLATED)
    zstd = b"\x28\xb5\x2f\xfd\x20\x02\x11\x00\x00a\n"  # one raw block
    packed = [gzip.compress(b"a\n", mtime=0), bz2.compress(b"a\n"), lzma.compress(b"a\n", preset=0)]
    texts = ["\ufeffOne, two.\r\n\r\nThree\r", 'text\tid\n"a\t1\n', "prompt; response\na; b\n"]
    texts += ['input_ids|x\n"[1, 2]"|y\n', '[[1,2],"a"]', json.dumps(rows[:2], indent=1), table]
    wide = [table.encode("utf-16"), table.encode("utf-32")]
    for content in *rows, rows, *texts, *wide, *packed, zstd, zipped.getvalue(), b"PAR1\x15":
        yield "", "", content
    yield "jsonl", "a,b", '{"a":"x","b":"y"}\n{"a":null,"b":"z"}\n'
    yield "tsv", "body", "body\tn\nx\t1\n"


def ranges():
    return [(f"bytes={text}",) for text in ("0-499", "500-", "-500", "0-0,-1", f"1-{2**63}")]


def tus():
    pairs = {b"corpus": b"math", b"labels": b"a=1,b=2", b"field": b"x", b"filename": b""}
    yield (b",".join(key + b" " + base64.b64encode(value) for key, value in pairs.items()),)
    yield "checkpoint bQ==, path YS9i", "math", "", "a=1,b=é", "", "csv"
    yield "", "", "model", "a=", "a/b", "", "00"


TARGETS = {
    "corpus": (
        corpus,
        "core/text/row*.c core/text/conversation.c core/text/tool_calls.c core/text/formats/*.c",
    ),
    "range": (ranges, "api/range.c"),
    "safetensors": (safetensors, "core/model/arch.c core/model/family.c core/model/safe*.c"),
    "template": (template, "core/text/template/*.c"),
    "tokenizer": (tokenizer, "core/text/tokenizer/*.c"),
    "tus": (tus, "api/tus_metadata.c"),
}


def dictionary(patterns):
    """The short strings in the parser's source, and values that lie on edges."""
    paths = [path for pattern in patterns.split() for path in ROOT.glob(pattern)]
    words = {word for path in paths for word in re.findall(r'"([^"\\\s]{2,32})"', path.read_text())}
    words |= {str(sign * (2**bits - 1)) for sign in (1, -1) for bits in (16, 31, 32, 63, 64)}
    words |= {"1e308", "0.5", "null", "true", "[]", "{}", '""', "\\u0000", "\ufeff", "\U0001f600"}
    for word in SEPARATOR, *sorted(map(str.encode, words)):
        yield '"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n'


def main(folder, target):
    make, patterns = TARGETS[target]
    Path(folder, "inputs").mkdir(parents=True, exist_ok=True)
    for i, parts in enumerate(make()):
        Path(folder, f"inputs/seed-{i}").write_bytes(SEPARATOR.join(map(encode, parts)))
    Path(folder, "dictionary").write_text("".join(dictionary(patterns)))


if __name__ == "__main__":
    main(*sys.argv[1:])
