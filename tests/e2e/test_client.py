"""`quantd quantize`, with its own server and with a named one."""

import contextlib
import hashlib
import json
import os
import pty
import shutil
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import requests

from support import CORPORA, MODELS, QUANTD, Daemon, expect, parent_of, run_quantd, wait_until
from support.bucket import Bucket
from support.daemon import environment_with
from support.tensors import edited_copy, read_config, read_folder, write_file

MODEL = MODELS / "tiny-llada"
DREAM = MODELS / "tiny-dream"
CORPUS = CORPORA / "math-calibration.jsonl"
PLAIN = ["--method", "rtn", "--set=evaluation=false"]
BRIEF = [f"--set=evaluation.{part}" for part in ["samples=2", "window=8", "steps=4"]]
BRIEF += ["--set=evaluation.domain_tokens=12"]
EVALUATED = [*PLAIN, *BRIEF]
CALIBRATED = ["--method=gptq", "--set=calibration.samples=4", "--set=calibration.length=32"]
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


def outcome(status, *arguments, **variables):
    return json.loads(quantize(status, *arguments, "--json", **variables).stdout)


def weights(folder):
    found = {name: data for name, data in contents(folder).items() if name.endswith(".safetensors")}
    assert found
    return found


def own_copy(source, folder):
    """A copy that the shared daemon has never seen."""
    shutil.copytree(source, folder)
    (folder / "NOTICE").write_text(str(folder))
    return folder


def test_a_model_in_a_cache_is_sent_once_and_comes_back_whole(link, tmp_path, out):
    model = tmp_path / "snapshot"
    (model / ".git").mkdir(parents=True)
    for file in MODEL.iterdir():
        (model / file.name).symlink_to(file)
    (model / "runs").mkdir()
    private = [".env", "runs/events", "pytorch_model.bin", "consolidated.safetensors"]
    for name in [".git/HEAD", *private, "LICENSE #1?.txt"]:
        (model / name).write_text("x")
    arguments = [model, CORPUS, *EVALUATED, "--set", "labels.run=7", "--json"]
    ended = quantize(0, *arguments, "-o", out, **link.named)
    for name in [".env", "runs/", "pytorch_model.bin", "consolidated.safetensors"]:
        assert name in ended.stderr
        assert not [path for _, path, _ in link.seen if name in path]
    first = json.loads(ended.stdout)
    job = first["job"]
    stored = expect(link.daemon.get(f"/v1/checkpoints/{job['checkpoint']}/files"), 200)["data"]
    assert {file["path"] for file in stored} == {*os.listdir(MODEL), "LICENSE #1?.txt"}
    assert job["labels"] == {"run": "7"}

    made = contents(out)
    figures = json.loads(made.pop("quantd-diagnostics.json"))
    whole = link.daemon.diagnostics(job)
    assert first["diagnostics"] == whole
    assert first["full_diagnostics"] == f"{link.url}/v1/jobs/{job['id']}/diagnostics"
    assert figures == {
        part: whole[part] for part in whole.keys() - {"trajectories", "flip_details"}
    }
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


@pytest.mark.parametrize("made_before", [False, True])
def test_a_missed_gate_shows_in_the_artifact_and_the_status(link, tmp_path, out, made_before):
    arguments = [own_copy(MODEL, tmp_path / "model"), CORPUS, *EVALUATED]
    arguments += [f"--set=evaluation.corpus={CORPORA / 'math-test.jsonl'}"]
    arguments += ["--set=evaluation.length=64", "--set=evaluation.samples=8"]
    if made_before:
        quantize(0, *arguments, "-o", tmp_path / "before", **link.named)
    gates = ["--set=gates.kl=0", "--set=gates.flips=1e6"]
    ended = quantize(3, *arguments, *gates, "-o", out, **link.named)
    assert ("An earlier job has made these weights" in ended.stderr) == made_before
    kl = json.loads((out / "quantd-diagnostics.json").read_text())["perplexity"]["kl"]
    assert f"Gate kl MISSED: {kl:.4g}" in ended.stdout
    assert "Gate flips passed" in ended.stdout
    assert "download" in ended.stderr
    assert "\x1b" not in ended.stderr

    manifest = json.loads((out / "quantd.json").read_text())
    assert {gate["gate"]: gate["passed"] for gate in manifest["gates"]} == {
        "kl": False,
        "flips": True,
    }
    assert "missed" in (out / "README.md").read_text().lower()
    for file in manifest["files"]:
        assert hashlib.sha256((out / file["path"]).read_bytes()).hexdigest() == file["sha256"]
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1

    quantize(0, *arguments, "--set=gates.kl=100", "-o", tmp_path / "met", **link.named)
    assert "gates" not in json.loads((tmp_path / "met/quantd.json").read_text())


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
        ([MODEL, CORPUS, "-o", MODEL], "model's folder"),
        ([MODEL, CORPUS, "-o", f"{MODELS}/absent/../{MODEL.name}/out"], "model's folder"),
        ([MODEL, CORPUS, "--adapter", DREAM], "adapter_config.json"),
        ([MODEL, CORPUS, "--set", "evaluation.corpus=absent/held.txt"], "absent/held.txt"),
        ([MODEL, CORPUS, CORPUS], "MODEL_DIR [CORPUS]"),
        ([MODEL, "--effort", "most"], "balanced"),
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
    (model / "LICENSE").write_bytes(big)
    whole = link.cut, link.meddle
    link.cut = lambda method, body: body[: 5 << 20] if method == "PATCH" else body
    link.meddle = stop_halfway
    client = start(model, *PLAIN, "-o", out, **link.named)
    assert client.wait(60) == -signal.SIGKILL
    link.cut, link.meddle = whole
    quantize(0, model, *PLAIN, "-o", out, **link.named)
    assert [int(headers["Upload-Offset"]) for _, headers in sent(link, "PATCH")] == [0, 5 << 20]
    assert len(sent(link, "PUT")) == len(os.listdir(MODEL))
    assert (out / "LICENSE").read_bytes() == big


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
    command = [QUANTD, "quantize", *sources, *PLAIN, "-o", out]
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


def config_with(**values):
    return lambda model: (model / "config.json").write_text(json.dumps(read_config(model) | values))


def to_pickle(model):
    (model / "model.safetensors").rename(model / "pytorch_model.bin")


def with_nan(model):
    tensors = read_folder(model)
    tensors["model.norm.weight"][0] = np.nan
    write_file(model / "model.safetensors", tensors)


def with_dead_link(model):
    (model / "chat_template.jinja").symlink_to("../../blobs/gone")


@pytest.mark.parametrize(
    ("edit", "options", "cause"),
    [
        (config_with(model_type="mamba", architectures=["MambaForCausalLM"]), [], "amba"),
        (config_with(intermediate_size=64), [], "shape"),
        (to_pickle, [], "Pickles"),
        (with_nan, [], "non-finite"),
        (with_dead_link, [], "chat_template.jinja is a link"),
        (lambda model: (model / "merges.txt").unlink(), [], "merges.txt"),
        (config_with(), ["--set=group_size=100"], "group_size"),
        (config_with(), ["--set=evaluation.corpus=absent"], "neither a path"),
        (config_with(), ["--adapter=absent"], "neither a path"),
        (
            config_with(),
            [f"--set=evaluation.corpus={CORPORA / 'prose-test.txt'}", "--set=gates.accuracy=0.5"],
            "answer",
        ),
    ],
)
def test_what_the_server_would_refuse_is_not_sent(link, tmp_path, out, edit, options, cause):
    model = own_copy(DREAM, tmp_path / "model")
    edit(model)
    assert cause in quantize(1, model, CORPUS, *EVALUATED, *options, "-o", out, **link.named).stderr
    assert not [path for path, _ in sent(link, "PUT", "POST") if "/v1/corpora/" not in path]
    assert not out.exists()


def test_a_name_that_is_taken_is_refused_before_the_model_is_sent(link, tmp_path, out):
    quantize(0, MODEL, *PLAIN, "--set=name=taken", "-o", tmp_path / "first", **link.named)
    link.seen.clear()
    model = own_copy(DREAM, tmp_path / "model")
    assert (
        "'taken'" in quantize(1, model, *PLAIN, "--set=name=taken", "-o", out, **link.named).stderr
    )
    assert not sent(link, "PUT")


def test_corpus_text_stays_out_of_the_shared_folder(tmp_path, out):
    corpus = tmp_path / "private.jsonl"
    rows = [{"prompt": f"Zanzibar owes {i} coins. How many?", "answer": str(i)} for i in range(99)]
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    out.mkdir(parents=True, mode=0o700)
    result = outcome(0, MODEL, corpus, *EVALUATED, "-o", out)
    assert not [name for name, data in contents(out).items() if b"Zanzibar" in data]
    assert out.stat().st_mode & 0o777 == 0o700
    (kept,) = set(out.parent.iterdir()) - {out}
    assert result["full_diagnostics"] == str(kept)
    assert json.loads(kept.read_text()) == result["diagnostics"]
    assert "Zanzibar" in result["diagnostics"]["trajectories"][0]["prompt"]
    assert kept.stat().st_mode & 0o777 == 0o600


def test_a_failed_evaluation_delivers_the_artifact_and_only_it_is_redone(tmp_path, out):
    """One token overflows the model, and only the first evaluation corpus has it."""

    def spoil_tilde(tensors):
        tensors["model.embed_tokens.weight"][:, 0] = 0
        tensors["model.embed_tokens.weight"][tilde, 0] = 1
        tensors["model.layers.0.input_layernorm.weight"][0] = 1e30

    tilde = json.loads((DREAM / "vocab.json").read_text())["~"]
    model = edited_copy(DREAM, tmp_path / "model", spoil_tilde)
    held_out = tmp_path / "held-out.txt"
    held_out.write_text("one~two~three~four\n" * 50)
    command = [model, CORPUS, *CALIBRATED, *BRIEF, f"--set=evaluation.corpus={held_out}"]
    command += ["--set=name=mine", "-o", out]
    first = outcome(1, *command)
    assert "not finite" in first["job"]["error"]["detail"]
    made = weights(out)

    gated = [*command, "--set=name=gated", "--set=gates.flips=1e6", "-o", tmp_path / "gated"]
    assert "Gate flips NOT CHECKED" in quantize(1, *gated).stdout
    assert weights(tmp_path / "gated") == made

    shutil.copy(CORPORA / "prose-test.txt", held_out)
    assert "Gate flips passed" in quantize(0, *gated).stdout
    assert "other inputs or options" in quantize(1, *command, "--scheme=w8a16").stderr
    card = (out / "README.md").read_bytes()
    (out / "README.md").write_text("my own card")
    (out / "notes.txt").write_text("mine")
    (out.parent / "out.quantd-work/notes.txt").write_text("mine too")
    assert "has been changed" in quantize(1, *command).stderr
    assert (out / "README.md").read_text() == "my own card"

    (out / "README.md").unlink()
    second = outcome(0, *command)
    assert second["job"]["id"] == first["job"]["id"]
    assert (out / "README.md").read_bytes() == card
    assert (out / "notes.txt").read_text() == "mine"
    assert contents(out.parent / "out.quantd-work") == {"notes.txt": b"mine too"}

    quantize(0, *command, "-o", tmp_path / "clean")
    assert weights(out) == made == weights(tmp_path / "clean")
    assert (
        contents(out)["quantd-diagnostics.json"]
        == contents(tmp_path / "clean")["quantd-diagnostics.json"]
    )


def test_options_that_change_no_result_keep_the_work(link, start, tmp_path, out):
    model = own_copy(MODEL, tmp_path / "model")
    command = [model, CORPUS, *TRAINED, "--set=calibration.epochs=20"]
    client = start(*command, "-o", out, **link.named)
    job = {"id": read_until(client, b"Job ").split()[1]}
    wait_until(lambda: link.daemon.get(f"/v1/jobs/{job['id']}/diagnostics/layers").ok)
    (worker,) = link.daemon.workers()
    os.kill(worker, signal.SIGSTOP)
    client.send_signal(signal.SIGINT)
    assert client.wait(30) == 130

    limited = outcome(0, *command, "--set=memory_limit=1000000000", "-o", out, **link.named)["job"]
    assert limited["memory_limit"] == 1000000000
    assert limited["result"]["blocks_reused"] >= 1
    again = outcome(0, *command, "--set=priority=5", "-o", tmp_path / "again", **link.named)
    assert again["job"]["id"] == limited["id"]


@pytest.mark.parametrize("first_to_leave", [0, 1])
def test_a_shared_job_goes_on_until_its_last_client_leaves(link, start, tmp_path, first_to_leave):
    command = [own_copy(MODEL, tmp_path / "model"), CORPUS, *ENDLESS]
    clients = [start(*command, "-o", tmp_path / name, **link.named) for name in "ab"]
    (job_id,) = {read_until(client, b"Job ").split()[1] for client in clients}

    def followers():
        paths = [path for path, _ in sent(link, "GET") if "wait=0.5&follower=" in path]
        return len(set(paths))

    wait_until(lambda: followers() == 2)
    link.seen.clear()
    wait_until(lambda: len(link.seen) > 2)
    for states in [{"queued", "running"}, {"cancelled"}]:
        client = clients.pop(first_to_leave % len(clients))
        assert client.poll() is None
        client.send_signal(signal.SIGINT)
        assert client.wait(30) == 130
        assert link.daemon.job({"id": job_id})["state"] in states


@pytest.mark.parametrize("victim", ["model.safetensors", "config.json", "vocab.json", "corpus"])
def test_a_damaged_copy_on_the_server_is_mended(link, tmp_path, victim):
    command = [DREAM, CORPUS, *CALIBRATED, "--set=evaluation=false"]
    job = outcome(0, *command, "-o", tmp_path / "sound", **link.named)["job"]
    expect(link.daemon.delete(f"/v1/artifacts/{job['artifact']}"), 204)
    good = (CORPUS if victim == "corpus" else DREAM / victim).read_bytes()
    blob = link.daemon.data / "files" / hashlib.sha256(good).hexdigest()
    middle = len(good) // 2
    blob.write_bytes(good[:middle] + bytes(64) + good[middle + 64 :])
    assert victim in quantize(0, *command, "-o", tmp_path / "mended", **link.named).stderr
    assert blob.read_bytes() == good
    assert weights(tmp_path / "mended") == weights(tmp_path / "sound")


def test_a_damaged_artifact_is_made_again(link, tmp_path, out):
    command = [own_copy(DREAM, tmp_path / "model"), *PLAIN, "--scheme=w8a16"]
    quantize(0, *command, "-o", tmp_path / "sound", **link.named)
    good = min(weights(tmp_path / "sound").items())[1]
    blob = link.daemon.data / "files" / hashlib.sha256(good).hexdigest()
    blob.write_bytes(good[:-64] + bytes(64))
    assert "wrong SHA-256" in quantize(1, *command, "-o", out, **link.named).stderr
    quantize(0, *command, "-o", out, **link.named)
    assert blob.read_bytes() == good
    assert contents(out) == contents(tmp_path / "sound")


def test_a_destination_that_is_added_later_gets_the_same_artifact(tmp_path):
    with Bucket() as bucket, Daemon(tmp_path / "data", AWS_ENDPOINT_URL=bucket.url) as daemon:
        named = {"QUANTD_SERVER": daemon.url, "QUANTD_TOKEN": daemon.token}
        first = outcome(0, DREAM, *PLAIN, "-o", tmp_path / "first", **named)
        for name in ["second", "third"]:
            options = ["--set=destination=s3://b/model", "-o", tmp_path / name]
            assert outcome(0, DREAM, *PLAIN, *options, **named)["job"] == first["job"]
        assert len(expect(daemon.get("/v1/jobs"), 200)["data"]) == 2
    made = contents(tmp_path / "first")
    del made["quantd-diagnostics.json"]
    assert bucket.under("model/") == made


def test_a_name_never_stands_for_other_content(link, tmp_path):
    def run(name, *options):
        command = [DREAM, table, *EVALUATED, *options, "-o", tmp_path / name]
        return outcome(0, *command, **link.named)

    table = tmp_path / "table.jsonl"
    rows = [{"prose": f"The cat sat on mat {i}.", "math": f"{i} + 1 = {i + 1}"} for i in range(200)]
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))
    prose, math = (run(field, f"--field={field}") for field in ["prose", "math"])
    assert "cat" in prose["diagnostics"]["trajectories"][0]["prompt"]
    assert "+" in math["diagnostics"]["trajectories"][0]["prompt"]

    for word in ["Walrus", "Penguin"]:
        link.daemon.delete("/v1/corpora/held")
        link.daemon.upload_corpus("held", f"{word} is a long word here.\n".encode() * 50)
        result = run(word, "--field=prose", "--set=evaluation.corpus=held")
        assert word in result["diagnostics"]["trajectories"][0]["prompt"]

    name = math["job"]["corpus"]
    expect(link.daemon.delete(f"/v1/corpora/{name}"), 204)
    link.daemon.upload_corpus(name, CORPUS)
    command = [DREAM, table, *EVALUATED, "--field=math", "-o", tmp_path / "out"]
    assert "differs from" in quantize(1, *command, **link.named).stderr


def test_an_adapter_is_a_folder_a_name_or_a_source(link, tmp_path):
    """Its factors make one exact change, which the twin has in its weights."""
    module = "model.layers.0.mlp.down_proj"
    weight = read_folder(DREAM)[f"{module}.weight"]
    a, b = np.zeros((1, weight.shape[1])), np.zeros((weight.shape[0], 1))
    a[0], b[0] = weight[0], -2
    adapter = tmp_path / "lora"
    adapter.mkdir()
    factors = {f"base_model.model.{module}.lora_{n}.weight": m for n, m in [("A", a), ("B", b)]}
    write_file(adapter / "adapter_model.safetensors", factors, "F32")
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": [module]}
    config["base_model_name_or_path"] = "Org/Base-7B"
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    (adapter / "optimizer.pt").write_text("private")

    def negate_row(tensors):
        tensors[f"{module}.weight"][0] *= -1

    def run(model, name, *options, **variables):
        return outcome(0, model, *PLAIN, *options, "-o", tmp_path / name, **variables)["job"]

    run(edited_copy(DREAM, tmp_path / "merged", negate_row), "twin", **link.named)
    job = run(DREAM, "local", "--adapter", adapter, **link.named)
    run(DREAM, "stored", "--adapter", job["adapter"], **link.named)
    run(DREAM, "source", "--adapter", adapter.as_uri(), QUANTD_IMPORT_ROOT=str(tmp_path))
    for name in ["local", "stored", "source"]:
        assert weights(tmp_path / name) == weights(tmp_path / "twin")
    assert not [path for _, path, _ in link.seen if "optimizer" in path]

    refused = quantize(2, adapter, *PLAIN, "-o", tmp_path / "alone").stderr
    assert "Org/Base-7B" in refused
    assert f"--adapter {adapter}" in refused


def test_an_input_in_the_work_folder_is_refused(tmp_path):
    model = shutil.copytree(DREAM, tmp_path / "out.quantd-work/data")
    assert "work folder" in quantize(2, model, *PLAIN, "-o", tmp_path / "out").stderr
    assert contents(model) == contents(DREAM)
