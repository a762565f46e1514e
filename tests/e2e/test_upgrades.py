"""Data folders that earlier releases wrote open whole."""

import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support import MODELS, ROOT, Daemon, expect, run_quantd

FOLDERS = sorted((ROOT / "tests/data/folders").glob("*.tar.xz"))


def unpack(archive, folder):
    (data := folder / "data").mkdir()
    subprocess.run(["tar", "-C", data, "-xf", archive], check=True)
    return data


@pytest.mark.parametrize("archive", FOLDERS, ids=lambda path: path.name)
def test_everything_is_there_and_works(tmp_path, archive):
    data = unpack(archive, tmp_path)
    assert "No faults" in run_quantd("check", "--data", data).stdout
    with closing(sqlite3.connect(data / "quantd.db")) as database, database:
        database.execute("UPDATE files SET added_at = strftime('%s')")  # or the draft has expired
    with Daemon(data) as daemon:
        unfinished, _, first = expect(daemon.get("/v1/jobs?type=quantize"), 200)["data"]
        for name in ("w4a4", "gguf"):
            folder = daemon.download(name, tmp_path / name)
            for file in daemon.artifact(name)["files"]:
                assert (
                    hashlib.sha256((folder / file["path"]).read_bytes()).hexdigest()
                    == file["sha256"]
                )
        assert len(expect(daemon.get("/v1/checkpoints/draft/files"), 200)["data"]) == 1

        evaluation = {key: first["evaluation"][key] for key in ("samples", "window", "steps")}
        again = daemon.run(type="evaluate", artifact="w4a4", evaluation=evaluation, exact=True)
        then, now = (daemon.diagnostics(job)["perplexity"] for job in (first, again))
        assert now["teacher"] == pytest.approx(then["teacher"], rel=1e-4)
        assert now["quantized"] == pytest.approx(then["quantized"], rel=0.01)

        expect(daemon.post(f"/v1/jobs/{unfinished['id']}/retry"), 202)
        assert daemon.wait(unfinished)["artifact"] == "unfinished"


@pytest.mark.parametrize("archive", FOLDERS[:2], ids=lambda path: path.name)
def test_a_gate_that_was_missed_moves_to_the_artifact(tmp_path, archive):
    data = unpack(archive, tmp_path)
    error = {"code": "gate-missed", "detail": "A gate was missed."}
    with closing(sqlite3.connect(data / "quantd.db")) as database, database:
        query = "UPDATE jobs SET state = 'failed', error = ? WHERE name = 'w4a4' RETURNING id"
        ((job,),) = database.execute(query, (json.dumps(error),))
    with Daemon(data) as daemon:
        (verdict,) = daemon.artifact("w4a4")["gates"]
        assert verdict["passed"] is False
        assert (verdict["job"], verdict["detail"]) == (job, error["detail"])
        assert "gates" not in daemon.artifact("gguf")


@pytest.mark.parametrize("archive", FOLDERS[:2], ids=lambda path: path.name)
def test_a_folder_that_its_database_does_not_know_is_not_migrated(tmp_path, archive):
    data = unpack(archive, tmp_path)
    before = (data / "quantd.db").read_bytes()
    (unknown := data / "files" / ("0" * 64)).write_text("stored later")
    assert "does not know 1 of" in run_quantd("serve", "--data", data, "--port", "0").stderr
    assert (unknown.exists(), (data / "quantd.db").read_bytes()) == (True, before)


def test_an_artifact_of_a_later_format_is_refused_untouched(own_daemon, tmp_path):
    own_daemon.upload_checkpoint("model", MODELS / "tiny-llada")
    own_daemon.run(checkpoint="model", method="rtn", evaluation=False, name="later")
    job = own_daemon.run(type="generate", model="later", prompts=["A"], window=1)
    folder = tmp_path / "job"
    manifest = own_daemon.download("later", folder / "inputs/model") / "quantd.json"
    (folder / "job.json").write_text(
        (own_daemon.data / "jobs" / job["id"] / "job.json").read_text()
    )
    later = json.dumps(json.loads(manifest.read_text()) | {"format_version": 99})
    manifest.write_text(later)
    assert "Upgrade quantd" in run_quantd("run", folder).stderr
    assert manifest.read_text() == later
