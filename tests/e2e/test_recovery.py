"""Nothing is deleted on a guess: lost and older databases, kills, and other people's folders."""

import itertools
import shutil
import signal
import sqlite3
from contextlib import closing, suppress

import pytest
import requests

from support import Daemon, expect, problem, run_quantd, tus
from support.faults import KILL, FaultyDaemon
from support.small import first_layers


def contents(data):
    """Every file in the subfolders."""
    files = (path for path in data.glob("*/**/*") if path.is_file())
    return {str(path.relative_to(data)): path.read_bytes() for path in files}


def refusal_of(data):
    """Both `serve` and `check` refuse the folder, and change nothing in it."""
    before = contents(data)
    served, checked = (
        run_quantd(command, "--data", data, QUANTD_PORT="0") for command in ("serve", "check")
    )
    assert (served.returncode, checked.returncode) == (1, 1)
    assert served.stderr == checked.stderr
    assert "Restore" in served.stderr
    assert "quantd recover" in served.stderr
    assert contents(data) == before
    return served.stderr


def names(daemon, collection):
    return [item["name"] for item in expect(daemon.get(f"/v1/{collection}"), 200)["data"]]


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A data folder after a kill. Its database has the corpus `old`, and its log all the rest."""
    folder = tmp_path_factory.mktemp("killed")
    daemon = Daemon(folder / "data")
    with daemon:
        daemon.upload_corpus("old", b"Old text.")
    shutil.copy(daemon.data / "quantd.db", folder / "backup.db")
    daemon.start()
    daemon.upload_checkpoint("model", first_layers("llada", folder, 1))
    daemon.run(checkpoint="model", method="rtn", evaluation=False, name="made")
    expect(tus.send_chunk(daemon, tus.start_upload(daemon, 9, corpus="half"), 0, b"half"), 204)
    daemon.stop(signal.SIGKILL)
    return folder


@pytest.fixture
def data(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "copy", symlinks=True) / "data"


def restore_backup(data):
    for path in data.glob("quantd.db*"):
        path.unlink()
    shutil.copy(data.parent / "backup.db", data / "quantd.db")


def restore_backup_and_revision(data):
    restore_backup(data)
    (data / "quantd.revision").unlink()


LOSSES = {
    "empty": (lambda data: (data / "quantd.db").write_bytes(b""), "an empty quantd.db"),
    "missing": (lambda data: (data / "quantd.db").unlink(), "no quantd.db"),
    "no log": (lambda data: (data / "quantd.db-wal").unlink(), "older than the folder"),
    "a backup": (restore_backup, "older than the folder"),
    "a backup, by the files alone": (restore_backup_and_revision, "does not know"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_database_that_is_not_the_folders_is_refused_until_it_is_restored(killed, data, loss):
    lose, cause = LOSSES[loss]
    lose(data)
    assert cause in refusal_of(data)
    if loss in ("empty", "missing"):
        shutil.copy(killed / "data/quantd.db", data)  # the log must have been left alone
    elif loss == "no log":
        shutil.copy(killed / "data/quantd.db-wal", data)  # and here the database
    else:
        for name in ("quantd.db", "quantd.db-wal"):
            shutil.copy(killed / "data" / name, data)
    with Daemon(data) as daemon:
        assert (names(daemon, "corpora"), names(daemon, "artifacts")) == (["old"], ["made"])
    assert "No faults" in run_quantd("check", "--data", data).stdout


@pytest.mark.parametrize(("loss", "known"), [("empty", []), ("a backup", ["old"])])
def test_with_nothing_to_restore_the_rest_is_set_aside(data, loss, known):
    LOSSES[loss][0](data)
    before = contents(data)
    done = run_quantd("recover", "--data", data)
    (aside,) = data.glob("set-aside-*")
    assert (done.returncode, str(aside) in done.stdout) == (0, True)
    with Daemon(data) as daemon:
        assert (names(daemon, "corpora"), names(daemon, "artifacts")) == (known, [])
    after = {path.removeprefix(f"{aside.name}/"): text for path, text in contents(data).items()}
    assert after == before


def test_a_database_that_is_no_database(data):
    (data / "quantd.db").write_bytes(b"not a database" * 1000)
    (data / "quantd.db-wal").unlink()
    assert "not a database" in refusal_of(data)


def test_an_older_database_cannot_expire_a_draft_that_was_sealed_since(tmp_path):
    """It knows every file, so only the revision shows its age."""
    daemon, model = Daemon(tmp_path / "data"), first_layers("llada", tmp_path, 1)
    with daemon:
        for path in model.iterdir():
            expect(daemon.put(f"/v1/checkpoints/a/files/{path.name}", data=path.read_bytes()), 201)
    shutil.copy(daemon.data / "quantd.db", tmp_path / "backup.db")
    with closing(sqlite3.connect(tmp_path / "backup.db")) as database, database:
        database.execute("UPDATE files SET added_at = 0")
    with daemon:
        record = expect(daemon.post("/v1/checkpoints/a/seal"), 201)
    restore_backup(daemon.data)
    assert "lacks changes" in refusal_of(daemon.data)
    assert run_quantd("recover", "--data", daemon.data).returncode == 0
    with daemon:
        assert expect(daemon.post("/v1/checkpoints/a/seal"), 201)["sha256"] == record["sha256"]


@pytest.mark.parametrize("database", [False, True], ids=["no database", "an empty one"])
@pytest.mark.parametrize("path", ["staging/notes.txt", "files/2024", "jobs/1/cv.pdf", "cache/a"])
def test_somebodys_own_folder(tmp_path, path, database):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text("mine")
    if database:
        (tmp_path / "quantd.db").touch()
    assert "another folder" in refusal_of(tmp_path)


def test_a_link_out_of_the_folder_is_not_emptied(own_daemon, tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch/mine").write_text("mine")
    own_daemon.stop()
    (own_daemon.data / "staging").rmdir()
    (own_daemon.data / "staging").symlink_to(tmp_path / "scratch")
    own_daemon.start()
    assert (tmp_path / "scratch/mine").read_text() == "mine"


def test_an_upload_whose_bytes_are_gone_is_not_made_up_with_zeros(own_daemon):
    url = tus.start_upload(own_daemon, 8, checkpoint="a", path="LICENSE")
    expect(tus.send_chunk(own_daemon, url, 0, b"half"), 204)
    (own_daemon.data / url.removeprefix("/v1/")).unlink()
    assert "anew" in problem(tus.send_chunk(own_daemon, url, 4, b"rest"), 404)
    problem(own_daemon.get("/v1/checkpoints/a/files"), 404)


@pytest.mark.parametrize("shared", [False, True], ids=["local", "shared"])
def test_a_kill_at_any_point_needs_no_operator_and_leaves_nothing(tmp_path, shared):
    def work():
        expect(tus.upload(daemon, b"Some text.", corpus="a"), 204)
        expect(daemon.delete("/v1/corpora/a"), 204)

    daemon = FaultyDaemon(tmp_path / "data")
    daemon.faults.shared = shared
    with daemon:
        for point in itertools.count(0, 7 if shared else 2):
            daemon.fail_at(point, KILL)
            with suppress(requests.ConnectionError):
                work()
            if daemon.heal() <= point:
                break
            daemon.stop(signal.SIGKILL)
            daemon.start()
            assert [path.read_bytes() for path in daemon.stored()] == [
                b"Some text." for _ in names(daemon, "corpora")
            ]
            daemon.delete("/v1/corpora/a")
        assert point > 30


def test_a_kill_while_a_job_is_deleted(data):
    with FaultyDaemon(data) as daemon:
        (job,) = expect(daemon.get("/v1/jobs"), 200)["data"]
        for point in itertools.count():
            daemon.fail_at(point, KILL)
            with pytest.raises(requests.ConnectionError):
                daemon.delete(f"/v1/jobs/{job['id']}")
            daemon.heal()
            daemon.stop(signal.SIGKILL)
            was_there = (data / "jobs" / job["id"]).exists()
            daemon.start()
            if daemon.get(f"/v1/jobs/{job['id']}").status_code == 404:
                break
        assert was_there
        assert not list(data.glob("jobs/*"))


def test_a_folder_can_move_to_a_file_system_that_shares_no_memory(data):
    (data / "quantd.db-shm").unlink()
    daemon = FaultyDaemon(data)
    daemon.faults.shared = True
    with daemon:
        assert names(daemon, "artifacts") == ["made"]
        daemon.run(checkpoint="model", method="rtn", evaluation=False, name="there")
        assert "No faults" in run_quantd("check", "--data", data, **daemon.preloaded).stdout
        assert not (data / "quantd.db-shm").exists()
    with Daemon(data) as daemon:
        assert names(daemon, "artifacts") == ["made", "there"]
