"""Writes this build's data folder as schema-N.tar.xz, from the inputs in the first one.

PYTHONPATH=tests .tools/light/bin/python tests/data/folders/make.py
"""

import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from support import Daemon, expect, wait_until

HERE = Path(__file__).resolve().parent
DECODING = {"samples": 2, "window": 8, "steps": 2}
TEXT = {"checkpoint": "small", "corpus": "math", "exact": True, "labels": {"made": "for tests"}}


def calibration(epochs):
    return {"calibration": {"samples": 4, "length": 32, "epochs": epochs}}


def copy_inputs(daemon, old):
    subprocess.run(["tar", "-C", old, "-xf", HERE / "schema-1.tar.xz"], check=True)
    with closing(sqlite3.connect(old / "quantd.db")) as database:
        query = "SELECT name, path, sha256 FROM files WHERE name IN ('small', 'math', 'draft')"
        for name, path, sha256 in database.execute(query):
            place = "corpora/math" if name == "math" else f"checkpoints/{name}/files/{path}"
            expect(daemon.put(f"/v1/{place}", data=(old / "files" / sha256).read_bytes()), 201)
    expect(daemon.post("/v1/checkpoints/small/seal"), 201)


def run_jobs(daemon):
    learned = {"method": "fair-calib", "scheme": "w4a4", "probe": DECODING} | calibration(1)
    daemon.run(**TEXT, **learned, name="w4a4", evaluation=DECODING | {"length": 8})
    daemon.run(checkpoint="small", method="rtn", format="gguf", name="gguf")
    slow = {"method": "flatquant", "evaluation": False} | calibration(300)
    job = daemon.submit(**TEXT, **slow, name="unfinished")
    wait_until(lambda: list(daemon.data.glob(f"jobs/{job['id']}/artifact/*.safetensors")))
    expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)


with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as old:
    with Daemon(Path(scratch) / "data") as daemon:
        copy_inputs(daemon, Path(old))
        run_jobs(daemon)
    with closing(sqlite3.connect(daemon.data / "quantd.db")) as database:
        (schema,) = database.execute("PRAGMA user_version").fetchone()
    left_out = ["--exclude=./cache/*", "--exclude=./webhook-secret", "--exclude=./lock"]
    left_out.append("--exclude=./quantd.reserve")
    archive = HERE / f"schema-{schema}.tar.xz"
    subprocess.run(["tar", "-C", daemon.data, *left_out, "-cJf", archive, "."], check=True)
