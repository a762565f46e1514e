"""Parquet as pyarrow writes it, and chat rows as transformers tokenizes them."""

import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import PreTrainedTokenizerFast

from support import MODELS, ROOT, Daemon, expect, problem
from support.corpora import CHATS, PAIRS, jsonl, outcome, upload

MODEL = MODELS / "tiny-megrez"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    library = str(ROOT / ".tools/duckdb/lib/libduckdb.so")
    with Daemon(tmp_path_factory.mktemp("daemon") / "data", QUANTD_DUCKDB=library) as running:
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
    daemon.run(checkpoint="model", method="rtn", name="rounded")

    def perplexity(corpus):
        evaluation = {"corpus": corpus, "samples": 8, "length": 64}
        job = daemon.run(type="evaluate", artifact="rounded", evaluation=evaluation)
        return daemon.diagnostics(job)["perplexity"]

    assert perplexity("chats") == perplexity("ids")
