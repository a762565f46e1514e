"""Neither a full disk, a child that hangs nor a crowd of stalled clients holds up the server."""

import os
import resource
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support import SANITIZED, Client, Daemon, expect, parent_of, problem, wait_until
from support.connections import ENDLESS
from support.faults import FaultyDaemon
from support.small import first_layers

QUICK = {"checkpoint": "model", "method": "rtn", "evaluation": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return first_layers("llada", tmp_path_factory.mktemp("model"), 1)


@pytest.fixture
def faulty(tmp_path):
    with FaultyDaemon(tmp_path / "data") as daemon:
        yield daemon


def start_paused_job(daemon, model):
    daemon.upload_checkpoint("model", model)
    daemon.upload_corpus("text", b"Some text. " * 50)
    job = daemon.submit(**ENDLESS)
    wait_until(lambda: daemon.job(job)["progress"])
    (worker,) = daemon.workers()
    os.kill(worker, signal.SIGSTOP)
    return job, worker


def check_freeable(daemon, model, fill):
    """`fill` takes whatever room there is, as another program on the disk would."""
    running, _ = start_paused_job(daemon, model)
    waiting = daemon.submit(**QUICK)
    for number in range(60):
        daemon.upload_corpus(str(number), b"Text %d." % number)
    fill()
    assert expect(daemon.get("/v1/system"), 200)["free_bytes"] == 0
    problem(daemon.put("/v1/corpora/more", data=b"More text."), 507)
    for job in (waiting, running):
        assert expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)["state"] == "cancelled"
        fill()
    for how in (signal.SIGKILL, signal.SIGTERM):
        daemon.stop(how)
        fill()
        daemon.start()
    paths = [f"jobs/{running['id']}", f"jobs/{waiting['id']}", "checkpoints/model", "corpora/text"]
    for path in paths + [f"corpora/{number}" for number in range(60)]:
        fill()
        expect(daemon.delete(f"/v1/{path}"), 204)


def test_a_disk_that_stays_full_can_be_freed(faulty, model):
    check_freeable(faulty, model, faulty.fill_disk)
    assert faulty.stored() == []
    faulty.heal()
    faulty.upload_corpus("more", b"More text.")


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs in a name space of its own, and the command that runs a program there."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=48m tmpfs "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-Urm", "sh", "-c", script, disk], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs in a name space")
        yield disk, holder.pid


def test_a_really_full_disk_can_be_freed(small_disk, model, tmp_path):
    disk, holder = small_disk
    filler = Path(f"/proc/{holder}/root{disk}/filler")

    def fill():
        with filler.open("ab", buffering=0) as file, suppress(OSError):
            while file.write(bytes(1 << 20)):
                pass

    daemon = Daemon(disk / "data")
    enter = f"nsenter -t {holder} -U -m --preserve-credentials"
    (program := tmp_path / "quantd").write_text(
        f'#!/bin/sh\nexec {enter} "{daemon.program}" "$@"\n'
    )
    program.chmod(0o700)
    daemon.program = program
    with daemon:
        check_freeable(daemon, model, fill)
        filler.unlink()
        daemon.upload_corpus("more", b"More text.")


def stall(daemon, pool, method, path, **options):
    """Starts a request whose child hangs, and returns its future and that child."""
    daemon.faults.stalls = 1
    future = pool.submit(Client(daemon.url, daemon.token).request, method, path, **options)
    wait_until(lambda: not daemon.faults.stalls)
    (child,) = daemon.workers()
    return future, child


def run_clock_until(daemon, condition):
    def look():
        daemon.faults.seconds += 300
        return condition()

    wait_until(look)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [("POST", "/v1/jobs?dry_run=true", {"json": QUICK}), ("PUT", "/v1/corpora/a", {"data": "A."})],
)
def test_a_child_that_hangs_is_passed_and_then_stopped(faulty, model, method, path, body):
    faulty.upload_checkpoint("model", model)
    with ThreadPoolExecutor() as pool:
        stuck, child = stall(faulty, pool, method, path, **body)
        faulty.faults.seconds = -10  # so that the next one's patience is over as it begins
        expect(faulty.request(method, path, **body), 200, 201)
        assert not stuck.done()
        run_clock_until(faulty, stuck.done)
    assert "was stopped at its limit" in problem(stuck.result(), 500)
    assert parent_of(child) is None


def test_a_child_that_hangs_does_not_keep_the_server_from_stopping(faulty):
    with ThreadPoolExecutor() as pool:
        _, child = stall(faulty, pool, "PUT", "/v1/corpora/a", data="Some text.")
        assert faulty.stop() == 0
    assert parent_of(child) is None


def test_a_worker_that_hangs_is_replaced(faulty, model):
    job, worker = start_paused_job(faulty, model)
    run_clock_until(faulty, lambda: parent_of(worker) is None)
    wait_until(faulty.workers)
    assert "seconds with no progress" in faulty.log.read_text()
    expect(faulty.post(f"/v1/jobs/{job['id']}/cancel"), 200)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory cannot be capped")
@pytest.mark.parametrize("threads", ["1", "2"])
def test_too_little_memory_for_openblas_is_an_error(model, tmp_path, threads):
    with Daemon(tmp_path / "data", OMP_NUM_THREADS=threads) as daemon:
        daemon.upload_checkpoint("model", model)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (150_000 << 10,) * 2)
        assert "ulimit -d" in expect(daemon.post("/v1/jobs", json=QUICK), 500, 503)["detail"]


def test_stalled_clients_without_a_token_keep_nobody_out(own_daemon):
    starts = [b"", b"GET /v1/jobs HTTP/1.1\r\nX:"]
    starts += [b"GET /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\na"]
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    port = urlsplit(own_daemon.url).port
    with ExitStack() as crowd:
        early = crowd.enter_context(socket.create_connection(("127.0.0.1", port), 60))
        ask = (
            f"HEAD /v1/jobs HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {own_daemon.token}\r\n\r\n"
        )
        early.sendall(ask.encode())
        assert early.recv(4096).startswith(b"HTTP/1.1 200")
        links = []
        for number in range(1500):
            links.append(crowd.enter_context(socket.create_connection(("127.0.0.1", port), 60)))
            links[-1].sendall(starts[number % 3])
            if number % 100 == 99:
                expect(own_daemon.get("/v1/jobs", headers={"Connection": "close"}), 200)
        with suppress(ConnectionResetError):
            assert links[0].recv(1) == b""
        early.sendall(ask.encode())
        assert early.recv(4096).startswith(b"HTTP/1.1 200")
