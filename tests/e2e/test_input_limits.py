"""Input past a limit is refused by name, by a daemon with little memory and processor time.

test_uploads.py has an archive's expansion and its number of files, and test_server_limits.py the
limits on requests.
"""

import bz2
import json
import os
import resource
import shutil
import struct
import uuid

import pytest

from support import MODELS, SANITIZED, Daemon, expect, problem, tar_of
from support.corpora import jsonl, upload
from support.tensors import read_config

MIB = 1 << 20
MEMORY, SECONDS = 640 * MIB, 10  # for each process, of which OpenBLAS maps 256 MiB
MODEL = MODELS / "tiny-megrez"
DEEP = b"[" * 100_000


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Its children inherit the caps. Each thread has a stack, so their number is fixed."""
    with Daemon(
        tmp_path_factory.mktemp("daemon") / "data", QUANTD_DEVICE="cpu", OMP_NUM_THREADS="1"
    ) as running:
        if not SANITIZED:  # which reserves terabytes
            resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
            resource.prlimit(running.process.pid, resource.RLIMIT_CPU, (SECONDS, SECONDS))
        yield running


def send(daemon, tmp_path, files):
    """Uploads the model with these files in place of its own. None removes one."""
    folder = shutil.copytree(MODEL, tmp_path / "model")
    for name, content in files.items():
        (folder / name).unlink(missing_ok=True)
        if content is not None:
            is_json = isinstance(content, dict)
            (folder / name).write_bytes(json.dumps(content).encode() if is_json else content)
    return daemon.put(f"/v1/checkpoints/{uuid.uuid4()}", data=tar_of(folder))


def objects(count):
    """The dearest JSON for its size: 200 bytes of memory for every three."""
    return b'{"a":[' + b"{}," * count + b"{}]}"


def safetensors(header):
    return struct.pack("<Q", len(header)) + header


def tokenizer(**changes):
    return json.loads((MODEL / "tokenizer.json").read_text()) | changes


def splitting(pattern):
    return tokenizer(
        pre_tokenizer={"type": "Split", "behavior": "Isolated", "pattern": {"Regex": pattern}}
    )


def added(contents):
    return tokenizer(added_tokens=[{"id": 1020, "content": content} for content in contents])


CORPORA = {
    "text": (413, "8 MiB for a row", lambda: b"a" * (8 * MIB + 1)),
    "jsonl": (413, "8 MiB for a row", lambda: jsonl([{"text": "a" * 8 * MIB}])),
    "json": (413, "8 MiB for a row", lambda: b'[\n{"text": "' + b"a" * 9 * MIB + b'"}]'),
    "cell": (413, "8 MiB for a row", lambda: b'text,n\n"' + (b"a" * 1023 + b"\n") * 8200),
    "columns": (413, "65536 columns", lambda: b"text,n\na" + b"," * 8_000_000),
    "nested jsonl": (422, "maximum parsing depth", lambda: b'{"text": "a", "b": ' + DEEP),
    "nested json": (422, "maximum parsing depth", lambda: b"[\n" + DEEP),
    "expansion": (413, "expands to over", lambda: bz2.compress(b"a" * 8 * MIB) * 400),
}


@pytest.mark.parametrize("case", CORPORA)
def test_a_corpus_past_a_limit(daemon, case):
    status, limit, make = CORPORA[case]
    assert limit in problem(upload(daemon, make()), status)


def test_a_row_at_the_limit_is_taken(daemon):
    assert expect(upload(daemon, b"a" * 8 * MIB), 201)["rows"] == 1


def test_short_records_do_not_pay_for_a_wide_header(daemon):
    body = b"text" + b",x" * 65535 + b"\n" + b"a\n" * 20_000
    assert expect(upload(daemon, body), 201)["rows"] == 20_000


@pytest.mark.parametrize(
    ("name", "count", "limit"),
    [
        ("config.json", 500_000, 1_000_000),
        ("generation_config.json", 500_000, 1_000_000),
        ("tokenizer_config.json", 500_000, 1_000_000),
        ("tokenizer.json", 4_000_000, 8_000_000),
        ("model.safetensors", 4_000_000, 8_000_000),
    ],
)
def test_json_of_too_many_values(daemon, tmp_path, name, count, limit):
    content = safetensors(objects(count)) if name == "model.safetensors" else objects(count)
    detail = problem(send(daemon, tmp_path, {name: content}), 413)
    assert name in detail
    assert f" {limit} JSON values" in detail


def test_commas_in_a_string_are_not_values(daemon, tmp_path):
    config = read_config(MODEL) | {"note": '\\"' + "," * 2_000_000}
    expect(send(daemon, tmp_path, {"config.json": config}), 201)


def test_the_headers_of_all_shards_count_together(daemon, tmp_path):
    counts = {"first": 2000, "second": 7_999_000}
    files = {
        name: safetensors(b'{"__metadata__":[' + b"0," * count + b"0]}")
        for name, count in counts.items()
    }
    files["model.safetensors.index.json"] = {"weight_map": {name: name for name in files}}
    detail = problem(send(daemon, tmp_path, files | {"model.safetensors": None}), 413)
    assert detail.startswith("second: the model's headers are over the limit")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_json_of_too_many_bytes(daemon, tmp_path, name):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    (folder / name).write_bytes(struct.pack("<Q", 128 * MIB + 1))
    os.truncate(folder / name, 129 * MIB)
    response = daemon.put("/v1/checkpoints/large", data=tar_of(folder, "--sparse", "."))
    assert "limit of 128 MiB" in problem(response, 413)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_checkpoint_nested_too_deeply(daemon, tmp_path, name):
    content = safetensors(DEEP) if name == "model.safetensors" else DEEP
    assert "maximum parsing depth" in problem(send(daemon, tmp_path, {name: content}), 422)


QWEN_MOE = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_experts": 16}


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        ({"num_hidden_layers": 513}, "num_hidden_layers, from 1 to 512"),
        ({"hidden_size": 2**62}, "hidden_size, from 1 to 131072"),
        ({"moe_intermediate_size": 1e300}, "moe_intermediate_size, from 1 to 131072"),
        ({"num_attention_heads": 257}, "num_attention_heads, from 1 to 256"),
        ({"head_dim": 514}, "head_dim, from 1 to 512"),
        ({"vocab_size": 2**21 + 1}, "vocab_size, from 1 to 2097152"),
        ({"max_position_embeddings": 2**31}, "max_position_embeddings, from 1 to 1073741824"),
        ({"n_routed_experts": 1025}, "n_routed_experts, from 1 to 1024"),
        ({"n_routed_experts": 1024, "num_hidden_layers": 65}, "limit of 65536 experts"),
        (QWEN_MOE | {"mlp_only_layers": [999] * 513}, "limit of 512 layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_past_a_limit(daemon, tmp_path, change, limit):
    config = read_config(MODEL) | change
    assert limit in problem(send(daemon, tmp_path, {"config.json": config}), 422)


def test_the_largest_config_is_compared_with_its_weights(daemon, tmp_path):
    sizes = {"num_hidden_layers": 512, "n_routed_experts": 128, "experts_shared_frequency": 1}
    config = read_config(MODEL) | sizes | {"moe_intermediate_size": 131072, "vocab_size": 2**21}
    assert "is missing" in problem(send(daemon, tmp_path, {"config.json": config}), 422)


@pytest.mark.parametrize("shard", ["", ".", "..", "../model.safetensors"])
def test_a_shard_is_a_plain_file(daemon, tmp_path, shard):
    files = {
        "model.safetensors": None,
        "model.safetensors.index.json": {"weight_map": {"w": shard}},
    }
    assert "plain file name" in problem(send(daemon, tmp_path, files), 422)


@pytest.mark.parametrize(("count", "size"), [(1, 257), (32769, 256)])
def test_added_tokens_past_a_limit(daemon, tmp_path, count, size):
    spec = added(f"{i:a>{size}}" for i in range(count))
    detail = problem(send(daemon, tmp_path, {"tokenizer.json": spec}), 413)
    assert "256 bytes each and 8 MiB in all" in detail


def test_a_split_pattern_cannot_cut_a_character(daemon, tmp_path):
    files = {"tokenizer.json": splitting(r"\C")}
    assert "split pattern" in problem(send(daemon, tmp_path, files), 422)


def test_a_shape_is_whole_numbers(daemon, tmp_path):
    header = b'{"w": {"dtype": "F32", "shape": ["1"], "data_offsets": [0, 0]}}'
    files = {"model.safetensors": safetensors(header)}
    assert "do not match its shape" in problem(send(daemon, tmp_path, files), 422)


def test_too_many_merges(daemon, tmp_path):
    files = {"tokenizer.json": None, "vocab.json": {"a": 0}, "merges.txt": b"a\n" * 5 * MIB}
    files["tokenizer_config.json"] = {"tokenizer_class": "GPT2Tokenizer"}
    assert "4194304 lines" in problem(send(daemon, tmp_path, files), 422)


def failure(daemon, tmp_path, files, **given):
    """The error of a job that puts text through the model's tokenizer or template."""
    model = expect(send(daemon, tmp_path, files), 201)["name"]
    return problem(daemon.post("/v1/jobs", json={"type": "generate", "model": model, **given}), 422)


def test_a_normalizer_cannot_blow_a_text_up(daemon, tmp_path):
    step = {"type": "Replace", "pattern": {"String": "7"}, "content": "7777"}
    spec = tokenizer(normalizer={"type": "Sequence", "normalizers": [step] * 8})
    prompt = "7" * (500 if SANITIZED else 50_000)  # a sanitizer makes memmem quadratic
    detail = failure(daemon, tmp_path, {"tokenizer.json": spec}, prompts=[prompt])
    assert "limit of 16 times" in detail


def test_a_split_pattern_cannot_backtrack_for_ever(daemon, tmp_path):
    files = {"tokenizer.json": splitting("(7+)+$")}
    assert "match limit" in failure(daemon, tmp_path, files, prompts=["7" * 100 + "!"])


LOOP = "{% set n = namespace(x='a' * 99999) %}{% set r = range(99999) %}{% for i in r %}"
TEMPLATES = {
    "20000000 steps": LOOP + "{% for j in r %}{% endfor %}{% endfor %}",
    "16 MiB of text": LOOP + "{{ n.x }}{% endfor %}",
    "256 MiB of memory": LOOP + "{% set n.x = n.x ~ '' %}{% endfor %}",
    "200 levels of nesting": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "256 KiB": "a" * 300_000,
}


@pytest.mark.parametrize("limit", TEMPLATES)
def test_a_template_past_a_limit(daemon, tmp_path, limit):
    files = {"chat_template.jinja": TEMPLATES[limit].encode()}
    messages = [{"role": "user", "content": "Hello"}]
    assert f"limit of {limit}" in failure(daemon, tmp_path, files, messages=messages)
