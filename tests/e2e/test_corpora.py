"""However a corpus was saved, a job gets the same tokens."""

import bz2
import csv
import gzip
import hashlib
import io
import json
import lzma
import shutil
import uuid
import zipfile

import pytest

from support import MODELS, Daemon, expect, problem
from support.corpora import CHATS, PAIRS, jsonl, outcome, upload


def table(rows, header=str, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **dialect)
    writer.writerow(["id", *map(header, rows[0])])
    writer.writerows([i, *row.values()] for i, row in enumerate(rows))
    return out.getvalue()


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return out.getvalue()


def zstd(body):
    """A frame of one uncompressed block, since Python has no zstd."""
    return b"\x28\xb5\x2f\xfd\x00\x50" + (len(body) << 3 | 1).to_bytes(3, "little") + body


ROWS = jsonl(PAIRS)
EXCEL = table(PAIRS, str.title, delimiter=";").replace(";\nwhat", ";\r\nwhat") + ";;\r\n\r\n"
VARIANTS = {
    "array in gzip": ("json", gzip.compress(json.dumps(PAIRS, indent=2).encode())),
    "csv in bzip2": ("csv", bz2.compress(table(PAIRS).encode())),
    "european excel in xz": ("csv", lzma.compress(EXCEL.encode("utf-8-sig"))),
    "unicode text in zstd": ("tsv", zstd(table(PAIRS, delimiter="\t").encode("utf-16"))),
    "zip from a mac": ("jsonl", zipped({"d/": "", "d/rows": ROWS, "__MACOSX/d/._rows": "x"})),
}


@pytest.fixture(scope="module")
def expected(daemon):
    daemon.upload_checkpoint("model", MODELS / "tiny-megrez")
    return outcome(daemon, ROWS)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_tokens(daemon, expected, name):
    kind, body = VARIANTS[name]
    record = expect(upload(daemon, body), 201)
    assert (record["format"], record["rows"]) == (kind, len(PAIRS))
    assert record["sha256"] == hashlib.sha256(body).hexdigest()
    assert outcome(daemon, body) == expected


def test_a_field_names_the_text(daemon, expected):
    texts = [pair["prompt"] + pair["completion"] for pair in PAIRS]
    body = table([{"Body": text} for text in texts]).encode()
    assert "?field=" in problem(upload(daemon, body), 422)
    assert outcome(daemon, body, field="body") == outcome(daemon, jsonl({"text": t} for t in texts))


def test_conversations_are_the_same_in_every_spelling(daemon, expected):
    names = {"user": "human", "assistant": "gpt"}
    shared = [[{"from": names[m["role"]], "value": m["content"]} for m in chat] for chat in CHATS]
    cells = table([{"conversations": json.dumps(chat)} for chat in shared]).encode()
    assert outcome(daemon, cells) == outcome(daemon, jsonl({"messages": c} for c in CHATS))
    assert outcome(daemon, cells) != expected


def test_a_job_accounts_for_every_token(daemon, expected):
    daemon.upload_corpus("ids", jsonl([{"input_ids": [7] * 40}, {"text": ""}]))
    request = {"checkpoint": "model", "corpus": "ids", "method": "gptq", "evaluation": False}
    usage = daemon.run(**request, calibration={"samples": 4, "length": 16})["result"]["calibration"]
    assert (usage["rows_used"], usage["rows_cut"], usage["rows_dropped"]) == (1, 1, 1)
    assert (usage["tokens"], usage["tokens_cut"], usage["tokens_dropped"]) == (32, 8, 0)


@pytest.mark.parametrize(
    "body",
    [
        b"Well, yes.\nNo, never.\nOh, well.\n",
        b"Question, answer, and so on.\nOne, two, three.\n",
        b"Dear Sir,\nThanks,\n",
        b"1,000 men\n2,000 horses\n",
    ],
)
def test_prose_with_commas_is_text(daemon, body):
    assert expect(upload(daemon, body), 201)["format"] == "text"


def test_a_bad_archive_is_refused(daemon):
    assert "several files" in problem(upload(daemon, zipped({"a": ROWS, "b": ROWS})), 422)
    assert "cannot be unpacked" in problem(upload(daemon, gzip.compress(ROWS)[:-40]), 422)
    assert "expands" in problem(upload(daemon, bz2.compress(b"a" * 2**23) * 40), 413)


def test_parquet_without_the_library_is_refused_with_the_cure(tmp_path):
    with Daemon(tmp_path / "data", QUANTD_DUCKDB=str(tmp_path / "absent.so")) as daemon:
        assert "QUANTD_DUCKDB" in problem(upload(daemon, b"PAR1\x15\x04PAR1"), 422)


def weights_of(daemon, checkpoint, rows):
    """The hashes of the shards that GPTQ makes from these rows, and the job."""
    job = daemon.run(
        checkpoint=checkpoint,
        corpus=expect(upload(daemon, jsonl(rows)), 201)["name"],
        name=str(uuid.uuid4()),
        method="gptq",
        calibration={"samples": 2, "length": 32},
        evaluation=False,
    )
    files = daemon.artifact(job["artifact"])["files"]
    shards = [file["sha256"] for file in files if file["path"].endswith(".safetensors")]
    assert shards
    return shards, job


def test_padding_changes_no_weight(daemon, expected):
    rows = [[(i * 31 + j * 7) % 900 for j in range(12)] for i in range(16)]
    padded = [{"input_ids": [3] * 20 + r, "attention_mask": [0] * 20 + [1] * 12} for r in rows]
    plain = [{"input_ids": r} for r in rows]
    assert weights_of(daemon, "model", padded)[0] == weights_of(daemon, "model", plain)[0]


def test_a_tokenizer_saved_after_training_changes_no_weight(daemon, expected, tmp_path):
    folder = shutil.copytree(MODELS / "tiny-megrez", tmp_path / "model")
    spec = json.loads((folder / "tokenizer.json").read_text())
    end = spec["added_tokens"][0]
    last = json.loads((folder / "config.json").read_text())["vocab_size"]
    extra = range(spec["added_tokens"][-1]["id"] + 1, last + 1)
    spec["added_tokens"] += [end | {"id": i, "content": f"[PAD{last - i}]"} for i in extra]
    spec["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "end"}}],
        "special_tokens": {"end": {"ids": [end["id"]]}},
    }
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    daemon.upload_checkpoint("trained", folder)
    assert weights_of(daemon, "trained", PAIRS)[0] == weights_of(daemon, "model", PAIRS)[0]

    daemon.upload_corpus("padded", jsonl([{"text": "A [PAD0]"}]))
    request = {"checkpoint": "trained", "corpus": "padded", "method": "gptq"}
    detail = problem(daemon.post("/v1/jobs", json=request), 422)
    assert "Line 1" in detail
    assert '"[PAD0]"' in detail


def test_a_job_names_the_text_that_it_left_out(daemon, expected):
    rows = [
        {"prompt": p["prompt"], "chosen": p["completion"], "rejected": " I do not know."}
        for p in PAIRS
    ]
    shards, job = weights_of(daemon, "model", rows)
    assert shards == weights_of(daemon, "model", PAIRS)[0]
    assert any('"rejected"' in warning for warning in job["warnings"])
