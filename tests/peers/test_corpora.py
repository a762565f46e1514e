"""Parquet as pyarrow writes it, and chat rows as transformers tokenizes them."""

import gzip
import io
import os
from datetime import datetime
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from support import MODELS, ROOT, Daemon, expect, problem
from support.corpora import (
    CALLING,
    CHATS,
    PAIRS,
    SPELLINGS,
    jsonl,
    outcome,
    read_corpus,
    said,
    upload,
    with_template,
)

MODEL = MODELS / "tiny-megrez"
DUCKDB = os.environ.get("QUANTD_DUCKDB", str(ROOT / ".tools/duckdb/lib/libduckdb.so"))


@pytest.fixture(autouse=True)
def duckdb(monkeypatch):
    monkeypatch.setenv("QUANTD_DUCKDB", DUCKDB)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon") / "data", QUANTD_DUCKDB=DUCKDB) as running:
        running.upload_checkpoint("model", MODEL)
        yield running


def parquet(rows, **options):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), out, row_group_size=25, **options)
    return out.getvalue()


@pytest.mark.parametrize(
    "rows",
    [PAIRS, [{"messages": chat} for chat in CHATS], [{"input_ids": [i] * 20} for i in range(60)]],
    ids=["pairs", "messages", "ids"],
)
def test_parquet_gives_the_tokens_of_jsonl(daemon, rows):
    wider = [{'a "score"': float("nan"), "image": b"\xff", **row} for row in rows]
    expected = outcome(daemon, jsonl(rows))
    assert outcome(daemon, parquet(wider)) == expected
    assert outcome(daemon, gzip.compress(parquet(rows, compression="zstd"))) == expected


def test_bad_parquet_is_refused_with_its_cause(daemon):
    rows = [{"input_ids": [1]}] * 30 + [{"input_ids": [-100]}]
    assert "Row 31 " in problem(upload(daemon, parquet(rows)), 422)
    assert "cannot be read" in problem(upload(daemon, parquet(PAIRS)[:-20]), 422)
    assert '"body"' in problem(upload(daemon, parquet([{"body": "a"}])), 422)
    assert expect(upload(daemon, parquet([{"Body": "a"}]), field="body"), 201)["rows"] == 1


def test_chat_rows_give_the_tokens_of_apply_chat_template(daemon):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    rendered = [tokenizer.apply_chat_template(chat, return_dict=False) for chat in CHATS]
    daemon.upload_corpus("chats", jsonl({"messages": chat} for chat in CHATS))
    daemon.upload_corpus("ids", jsonl({"input_ids": ids} for ids in rendered))
    daemon.run(checkpoint="model", method="rtn", evaluation=False, name="rounded")

    def perplexity(corpus):
        evaluation = {"corpus": corpus, "samples": 8, "length": 64, "domain_tokens": 0}
        job = daemon.run(type="evaluate", artifact="rounded", evaluation=evaluation)
        return daemon.diagnostics(job)["perplexity"]

    assert perplexity("chats") == perplexity("ids")


@pytest.mark.parametrize("style", ["dream", "llama3.2", "qwen3"])
def test_every_spelling_gives_the_tokens_of_apply_chat_template(style, tmp_path):
    template = (ROOT / f"tests/data/templates/{style}.jinja").read_text()
    folder = with_template(tmp_path / "model", template)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)

    def ids(messages, **options):
        with mock.patch.object(chat_template_utils, "datetime") as clock:
            clock.now.return_value = datetime(2024, 7, 26)
            return tokenizer.apply_chat_template(messages, return_dict=False, **options)

    for name, (row, meant) in SPELLINGS.items():
        switches = {"enable_thinking": False}
        (tmp_path / "rows").write_bytes(jsonl([row | {"chat_template_kwargs": switches}]))
        found = read_corpus(folder, tmp_path / "rows")
        messages, options = meant["messages"], {"tools": meant.get("tools"), **switches}
        assert found.get("tokens") == ids(messages, **options), (name, found.get("error"))
        asked = messages[: max(1, len(messages) - 1)]
        assert found["prompts"] == [ids(asked, add_generation_prompt=True, **options)], name


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_by_transformers_is_left_out(side, tmp_path):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL, pad_token="<|mask|>")
    texts = [pair["prompt"] for pair in PAIRS]
    padded = tokenizer(texts, padding="max_length", max_length=64, padding_side=side)
    pq.write_table(pa.table(dict(padded)), tmp_path / "rows")
    wanted = [token for ids in tokenizer(texts)["input_ids"] for token in ids]
    assert read_corpus(MODEL, tmp_path / "rows")["tokens"] == wanted


def test_parquet_adds_no_nulls_to_tools_and_names_unread_text(tmp_path):
    folder = with_template(tmp_path / "model", "{{ tools | tojson }}{{ messages | tojson }}")
    call = {"type": "function", "function": {"name": "clock", "arguments": {"zone": "CET"}}}
    tool = {"type": "function", "function": {"name": "clock", "parameters": {"title": "Time"}}}
    other = {"messages": [said("assistant", "", tool_calls=[call])], "tools": [tool]}
    rows = [row | {"notes": ["Not for the model."]} for row in (CALLING, other)]
    (tmp_path / "parquet").write_bytes(parquet(rows))
    (tmp_path / "jsonl").write_bytes(jsonl(rows))
    found = read_corpus(folder, tmp_path / "parquet")
    assert found == read_corpus(folder, tmp_path / "jsonl")
    assert '"notes"' in found["warnings"][0]
