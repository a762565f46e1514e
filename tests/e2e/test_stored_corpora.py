"""A corpus that an earlier release stored is still read from the same column."""

import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support import ROOT, Daemon, expect
from support.corpora import jsonl

FOLDERS = [ROOT / f"tests/data/folders/schema-{n}.tar.xz" for n in (1, 2)]


def widen_corpus(data):
    """Rewrites the folder as if its corpus had had each row's whole text in `text`, beside a
    conversation that today's usual names would prefer."""
    with closing(sqlite3.connect(data / "quantd.db")) as database, database:
        old, size = database.execute(
            "SELECT sha256, bytes FROM files WHERE name = 'math'"
        ).fetchone()
        rows = map(json.loads, (data / "files" / old).read_text().splitlines())
        chat = [{"role": "user", "content": "Another text altogether."}]
        body = jsonl({"text": row["prompt"] + row["completion"], "messages": chat} for row in rows)
        new = hashlib.sha256(body).hexdigest()
        (data / "files" / old).unlink()
        (data / "files" / new).write_bytes(body)
        database.execute(
            "UPDATE files SET sha256 = ?, bytes = ? WHERE name = 'math'", (new, len(body))
        )
        for table, column in ("objects", "record"), ("jobs", "plan"), ("jobs", "inputs"):
            change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(change, (old, new))
            database.execute(change, (f'"bytes":{size}', f'"bytes":{len(body)}'))


@pytest.mark.parametrize("archive", FOLDERS, ids=lambda path: path.name)
def test_the_upgrade_names_the_column_and_keeps_the_held_out_rows(tmp_path, archive):
    (data := tmp_path / "data").mkdir()
    subprocess.run(["tar", "-C", data, "-xf", archive], check=True)
    widen_corpus(data)
    with Daemon(data) as daemon:
        assert expect(daemon.get("/v1/corpora/math"), 200)["field"] == "text"
        first = expect(daemon.get("/v1/jobs?type=quantize"), 200)["data"][-1]
        evaluation = {key: first["evaluation"][key] for key in ("samples", "window", "steps")}
        again = daemon.run(type="evaluate", artifact="w4a4", evaluation=evaluation, exact=True)
        then, now = (daemon.diagnostics(job)["perplexity"]["teacher"] for job in (first, again))
        assert now == pytest.approx(then, rel=1e-4)
        unfinished = expect(daemon.get("/v1/jobs?state=cancelled"), 200)["data"][0]
        plan = json.loads((data / "jobs" / unfinished["id"] / "job.json").read_text())
        assert plan["inputs"]["corpus"]["field"] == "text"
