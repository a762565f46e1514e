"""The command line, the token and the data folder."""

import json
import signal
import sqlite3
import stat
from contextlib import closing

import pytest

from support import Daemon, expect, problem, run_quantd


def test_help_names_every_command_and_option():
    text = run_quantd("--help").stdout
    for word in ["serve", "run", "selftest", "devices", "inspect", "--data", "QUANTD_TOKEN"]:
        assert word in text
    assert run_quantd("serve", "--help").stdout == text


def test_system_agrees_with_the_command_line(daemon):
    system = expect(daemon.get("/v1/system"), 200)
    assert run_quantd("--version").stdout == f"quantd {system['version']}\n"
    present = {device["id"] for device in json.loads(run_quantd("devices").stdout)}
    assert "cpu" in present
    assert system["devices"][0]["id"] in present
    assert "rtn" in system["methods"]
    assert system["executors"] == ["local", "slurm", "kubernetes"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "command"),
        (["serve", "--prot=80"], 2, "--prot"),
        (["serve", "--port"], 2, "--port needs a value"),
        (["serve", "--token", ""], 2, "--token needs a value"),
        (["serve", "--port", "65536"], 2, "65535"),
        (["serve", "extra"], 2, "takes nothing"),
        (["serve", "--device", "cuda:99"], 1, "cuda:99"),
        (["serve", "--device", "tpu"], 1, "tpu"),
        (["serve", "--token", "two words"], 1, "space"),
        (["run"], 2, "JOB_DIR"),
        (["run", "absent"], 1, "job.json"),
    ],
)
def test_a_bad_command_line_names_its_fault(tmp_path, arguments, status, cause):
    ended = run_quantd(*arguments, QUANTD_DATA=str(tmp_path), QUANTD_PORT="0")
    assert ended.returncode == status
    assert cause in ended.stderr


def test_a_port_in_use_is_named(daemon, tmp_path):
    port = daemon.url.rpartition(":")[2]
    ended = run_quantd("serve", "--data", tmp_path, "--port", port)
    assert ended.returncode == 1
    assert f"--port {port}" in ended.stderr


def test_a_made_token_is_private_and_kept(tmp_path):
    with Daemon(tmp_path / "data", token=None) as daemon:
        path = daemon.data / "token"
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert len(daemon.token) == 64
        assert daemon.stop(signal.SIGINT) == 0
        daemon.start()
        expect(daemon.get("/v1/system"), 200)
    assert str(path) in daemon.log.read_text()
    assert daemon.token not in daemon.log.read_text()


@pytest.mark.parametrize("header", ["Bearer", "Bearer wrong", "Bearer {}x", "Basic {}", "{}"])
def test_a_wrong_token_is_refused(daemon, header):
    response = daemon.get("/v1/system", headers={"Authorization": header.format(daemon.token)})
    assert "token" in problem(response, 401)
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_the_scheme_may_be_in_any_case(daemon):
    expect(daemon.get("/v1/system", headers={"Authorization": f"bearer {daemon.token}"}), 200)


def refusal_of(data):
    ended = run_quantd("serve", "--data", data, "--port", "0")
    assert ended.returncode == 1
    return ended.stderr


def test_a_data_folder_has_one_daemon(daemon):
    assert "Another quantd" in refusal_of(daemon.data)
    expect(daemon.get("/v1/jobs"), 200)


def test_a_newer_database_is_refused_untouched(tmp_path):
    path = tmp_path / "quantd.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")
    before = path.read_bytes()
    assert "newer quantd" in refusal_of(tmp_path)
    assert path.read_bytes() == before


def test_a_folder_that_is_not_quantds_is_never_swept(tmp_path):
    mine = tmp_path / "staging/notes.txt"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert "no quantd.db" in refusal_of(tmp_path)
    assert mine.read_text() == "mine"
