"""`quantd quantize`, with its own server and with a named one."""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from support import CORPORA, MODELS, QUANTD, expect, parent_of, run_quantd, wait_until
from support.daemon import environment_with

MODEL = MODELS / "tiny-llada"
CORPUS = CORPORA / "math-calibration.jsonl"
PLAIN = ["--method", "rtn"]
EVALUATED = [*PLAIN, *(f"--set=evaluation.{part}" for part in ["samples=2", "window=8", "steps=4"])]
TRAINED = ["--method=flatquant", "--scheme=w4a4", "--set=evaluation=false"]
TRAINED += ["--set=calibration.samples=8", "--set=calibration.length=32"]
ENDLESS = [*TRAINED, "--set=calibration.epochs=10000"]


class Relay(BaseHTTPRequestHandler):
    """Passes requests to the daemon and notes them. `meddle` may change an answer, or drop it."""

    def relay(self):
        link = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        link.seen.append((self.command, self.path, self.headers))
        with contextlib.suppress(OSError):
            answer = requests.request(
                self.command,
                link.daemon.url + self.path,
                headers=dict(self.headers),
                data=link.cut(self.command, body),
                timeout=60,
            )
            content = link.meddle(self, answer)
            if content is not None:
                self.send_response(answer.status_code)
                for header in answer.headers.items():
                    self.send_header(*header)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def link(daemon):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as link:
        link.daemon, link.seen = daemon, []
        link.cut, link.meddle = lambda _, body: body, lambda _, answer: answer.content
        link.url = f"http://127.0.0.1:{link.server_port}"
        link.named = {"QUANTD_SERVER": link.url, "QUANTD_TOKEN": daemon.token}
        threading.Thread(target=link.serve_forever, args=[0.01]).start()
        yield link
        link.shutdown()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results/out"


@pytest.fixture
def start():
    started = []

    def start(*arguments, **variables):
        command = [QUANTD, "quantize", *arguments]
        environment = environment_with(variables)
        started.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE))
        return started[-1]

    yield start
    for client in started:
        client.kill()
        client.communicate()


def quantize(status, *arguments, **variables):
    ended = run_quantd("quantize", *arguments, **variables)
    assert ended.returncode == status, ended.stderr
    return ended


def read_until(client, start):
    return next(line for line in client.stderr if line.startswith(start)).decode()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def sent(link, *methods):
    return [(path, headers) for method, path, headers in link.seen if method in methods]


def test_a_model_in_a_cache_is_sent_once_and_comes_back_whole(link, tmp_path, out):
    model = tmp_path / "snapshot"
    (model / ".git").mkdir(parents=True)
    for file in MODEL.iterdir():
        (model / file.name).symlink_to(file)
    for name in [".git/HEAD", "pytorch_model.bin", "consolidated.safetensors", "a note #1?.txt"]:
        (model / name).write_text("x")
    arguments = [model, CORPUS, *EVALUATED, "--set", "labels.run=7", "--json"]
    first = json.loads(quantize(0, *arguments, "-o", out, **link.named).stdout)
    job = first["job"]
    stored = expect(link.daemon.get(f"/v1/checkpoints/{job['checkpoint']}/files"), 200)["data"]
    assert {file["path"] for file in stored} == {*os.listdir(MODEL), "a note #1?.txt"}
    assert job["labels"] == {"run": "7"}

    made = contents(out)
    diagnostics = json.loads(made.pop("quantd-diagnostics.json"))
    assert diagnostics == first["diagnostics"] == link.daemon.diagnostics(job)
    link.daemon.download(job["artifact"], tmp_path / "archive")
    assert made == contents(tmp_path / "archive")
    assert os.listdir(out.parent) == ["out"]

    link.seen.clear()
    (tmp_path / "empty").mkdir()
    again = quantize(0, *arguments, "-o", f"{tmp_path}/empty/", **link.named)
    assert json.loads(again.stdout)["job"]["id"] == job["id"]
    expect(link.daemon.delete(f"/v1/artifacts/{job['artifact']}"), 204)
    anew = quantize(0, *arguments, "-o", tmp_path / "anew", **link.named)
    assert json.loads(anew.stdout)["job"]["id"] != job["id"]
    assert not sent(link, "PUT", "PATCH")


def test_a_missed_gate_still_gives_the_artifact(link, out):
    held_out = f"--set=evaluation.corpus={CORPORA / 'math-test.jsonl'}"
    gates = ["--set=gates.kl=0", "--set=gates.flips=1e6"]
    ended = quantize(3, MODEL, CORPUS, *EVALUATED, held_out, *gates, "-o", out, **link.named)
    kl = json.loads((out / "quantd-diagnostics.json").read_text())["perplexity"]["kl"]
    assert f"Gate kl MISSED: {kl:.4g}" in ended.stdout
    assert "Gate flips passed" in ended.stdout
    assert "download" in ended.stderr
    assert "\x1b" not in ended.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([MODEL, CORPUS, "--scheme", "w5a5"], "w4a16"),
        ([MODEL, CORPUS, "--set", "calibration.sample=3"], "samples"),
        ([MODEL, CORPUS, "--set", "calibration.samples=many"], "whole number"),
        ([MODEL, CORPUS, "--set", "seed"], "KEY=VALUE"),
        ([MODEL, CORPUS, "--set", "type=probe"], "cannot change type"),
        ([MODEL, CORPUS, "--server", "localhost:1"], "http://HOST:PORT"),
        ([MODEL, CORPUS, "-o", CORPORA], "not an empty folder"),
        ([MODEL, CORPUS, "-o", MODEL / "out"], "model's folder"),
        ([MODEL, CORPUS, CORPUS], "MODEL_DIR [CORPUS]"),
        ([MODEL], "Give a CORPUS"),
        ([MODEL, "absent.txt"], "absent.txt"),
        ([MODELS, CORPUS], "config.json"),
    ],
)
def test_a_mistake_is_refused_before_any_request(link, tmp_path, arguments, cause):
    assert cause in quantize(2, "-o", tmp_path / "out", *arguments, **link.named).stderr
    assert not link.seen
    assert not os.listdir(tmp_path)


def test_a_bad_token_or_corpus_stops_it_before_the_model_is_sent(link, tmp_path, out):
    refused = quantize(1, MODEL, CORPUS, "-o", out, "--token", "wrong", **link.named)
    assert "refuses the token" in refused.stderr
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{"text"\n')
    bad = [tmp_path / "bad.jsonl", "--corpus-format=jsonl"]
    assert "line 2" in quantize(1, MODEL, *bad, "-o", out, **link.named).stderr.lower()
    assert not [path for _, path, _ in link.seen if "checkpoints" in path]
    assert not os.listdir(out.parent)


def test_a_folder_of_the_users_is_never_touched(link, tmp_path):
    def make_out(request, answer):
        if request.path.endswith("/diagnostics"):
            shutil.copytree(tmp_path / "taken.quantd-work", tmp_path / "out")
        return answer.content

    (tmp_path / "taken.quantd-work").mkdir()
    (tmp_path / "taken.quantd-work/config.json").write_text("mine")
    assert "in the way" in quantize(1, MODEL, *PLAIN, "-o", tmp_path / "taken", **link.named).stderr
    link.meddle = make_out
    assert "meanwhile" in quantize(1, MODEL, *PLAIN, "-o", tmp_path / "out", **link.named).stderr
    for name in ["taken.quantd-work", "out"]:
        assert contents(tmp_path / name) == {"config.json": b"mine"}


def test_a_big_upload_outlives_the_client_and_stays_on_its_origin(link, start, tmp_path, out):
    def stop_halfway(request, answer):
        answer.headers["Location"] = f"{link.daemon.url}{answer.headers.get('Location')}"
        if request.command == "PATCH":
            client.kill()
        return answer.content

    model = shutil.copytree(MODEL, tmp_path / "model")
    big = os.urandom(9 << 20)
    (model / "notes.txt").write_bytes(big)
    whole = link.cut, link.meddle
    link.cut = lambda method, body: body[: 5 << 20] if method == "PATCH" else body
    link.meddle = stop_halfway
    client = start(model, *PLAIN, "-o", out, **link.named)
    assert client.wait(60) == -signal.SIGKILL
    link.cut, link.meddle = whole
    quantize(0, model, *PLAIN, "-o", out, **link.named)
    assert [int(headers["Upload-Offset"]) for _, headers in sent(link, "PATCH")] == [0, 5 << 20]
    assert len(sent(link, "PUT")) == len(os.listdir(MODEL))
    assert (out / "notes.txt").read_bytes() == big


def test_a_download_is_resumed_and_verified(link, out):
    def spoil(request, answer):
        return answer.content[::-1] if request.path.endswith(".safetensors") else answer.content

    def cut_short(request, answer):
        first = request.path.endswith(".safetensors") and "Range" not in request.headers
        return answer.content[:1000] if first else answer.content

    quantize(0, MODEL, *PLAIN, "-o", out.with_name("sound"), **link.named)
    link.meddle = spoil
    assert "wrong SHA-256" in quantize(1, MODEL, *PLAIN, "-o", out, **link.named).stderr
    assert not out.exists()
    link.meddle = cut_short
    quantize(0, MODEL, *PLAIN, "-o", out, **link.named)
    assert "bytes=1000-" in [headers["Range"] for _, headers in sent(link, "GET")]
    assert contents(out) == contents(out.with_name("sound"))


def test_what_a_server_says_is_not_trusted(link, out):
    def meddle(request, answer):
        del answer.headers["Content-Length"]
        if request.path.startswith("/v1/jobs") and answer.ok:
            return json.dumps({**answer.json(), "warnings": ["a\x1b[2J\x9b\nb"]}).encode()
        return answer.content.replace(b'"config.json"', b'"../../\\u009bescaped"')

    def redirect(_, answer):
        answer.status_code, answer.headers["Location"] = 307, f"{link.url}/elsewhere"
        return answer.content

    quantize(0, MODEL, *PLAIN, "-o", out.with_name("sound"), **link.named)
    link.meddle = meddle
    ended = quantize(1, MODEL, *PLAIN, "-o", out, **link.named)
    assert "Warning: a?[2J???b\n" in ended.stderr
    assert "../../??escaped" in ended.stderr
    assert sorted(os.listdir(out.parent)) == ["out.quantd-work", "sound"]
    link.meddle = redirect
    assert "redirects" in quantize(1, MODEL, *PLAIN, "-o", out, **link.named).stderr
    assert link.seen[-1][1] == "/v1/system"


def test_it_outlasts_a_restart_and_goes_on_after_ctrl_c(link, start, out):
    client = start(MODEL, CORPUS, *ENDLESS, "-o", out, **link.named)
    job = {"id": read_until(client, b"Job ").split()[1]}
    assert "Another quantd" in quantize(1, MODEL, *PLAIN, "-o", out, **link.named).stderr
    link.daemon.stop(signal.SIGKILL)
    read_until(client, b"Lost ")
    link.daemon.start()
    link.seen.clear()
    wait_until(lambda: len(link.seen) > 1)
    client.send_signal(signal.SIGINT)
    assert client.wait(30) == 130
    assert link.daemon.job(job)["state"] == "cancelled"

    client = start(MODEL, CORPUS, *ENDLESS, "-o", out, **link.named)
    assert job["id"] in read_until(client, b"Job ")
    expect(link.daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)
    assert client.wait(30) == 1
    assert sent(link, "POST")[-1][0].endswith("/retry")


def test_its_own_server_dies_with_it_and_keeps_the_work(start, out):
    arguments = [MODEL, CORPUS, *TRAINED, "--set=calibration.epochs=20", "-o", out, "--json"]
    client = start(*arguments)
    job = read_until(client, b"Job ").split()[1]
    (server,) = (
        int(p.name) for p in Path("/proc").glob("[0-9]*") if parent_of(p.name) == client.pid
    )
    assert b"token" not in Path(f"/proc/{server}/cmdline").read_bytes()
    client.kill()
    wait_until(lambda: parent_of(server) is None)
    assert os.listdir(out.parent) == ["out.quantd-work"]
    assert json.loads(quantize(0, *arguments).stdout)["job"]["id"] == job
    assert os.listdir(out.parent) == ["out"]


def test_sources_and_a_bar_on_a_terminal(out):
    screen, terminal = pty.openpty()
    sources = [MODEL.as_uri(), (CORPORA / "prose-test.txt").as_uri(), "--corpus-format=text"]
    command = [QUANTD, "quantize", *sources, *PLAIN, "--set=evaluation=false", "-o", out]
    environment = environment_with({"QUANTD_IMPORT_ROOT": str(MODELS.parent), "TERM": "xterm"})
    shown = b""
    with subprocess.Popen(command, env=environment, stderr=terminal) as client:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    assert client.returncode == 0, shown
    assert b"\rdownload   [" in shown
    assert (out / "config.json").exists()
