"""Past each of the server's limits the refusal is quick and names it, under a cap on memory."""

import json
import os
import resource
from contextlib import ExitStack

import pytest

from support import SANITIZED, Daemon, expect, problem, wait_until
from support.connections import connect, paused_job, send
from support.seeding import copy_job, copy_row
from support.usage import peak_bytes

QUICK = {"checkpoint": "model", "method": "rtn", "evaluation": False}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its device is taken by a paused job, `server.paused`."""
    with Daemon(tmp_path_factory.mktemp("limits") / "data") as daemon:
        daemon.paused = paused_job(daemon)
        if not SANITIZED:  # which reserves terabytes
            resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        yield daemon


def quick(response, status):
    assert response.elapsed.total_seconds() < 5
    return problem(response, status)


def ask(server, path, method="GET", **headers):
    with send(server, method, path, **headers) as link:
        answer = link.getresponse()
        return answer.status, answer.read().decode()


def test_the_limits_are_reported(server):
    wanted = {"json_bytes": 1 << 20, "json_depth": 128, "upload_bytes": 4 << 40, "page_items": 1000}
    wanted |= {"active_jobs": 10000, "unfinished_uploads": 10000, "wait_seconds": 3600}
    wanted |= {"connections": 512, "idle_seconds": 120}
    assert expect(server.get("/v1/system"), 200)["limits"].items() >= wanted.items()


@pytest.mark.parametrize(
    ("method", "path", "headers", "words"),
    [
        ("POST", "/v1/jobs", {"Content-Length": (1 << 20) + 1}, "1 MiB"),
        ("POST", "/api/models/quantd/a/paths-info/main", {"Content-Length": 1 << 40}, "1 MiB"),
        ("PUT", "/v1/corpora/a", {"Content-Length": (4 << 40) + 1}, "4194304 MiB"),
        ("PUT", "/v1/checkpoints/a", {"Content-Length": 1 << 63}, "4194304 MiB"),
        ("POST", "/v1/uploads", {"Upload-Length": 1 << 70, "Tus-Resumable": "1.0.0"}, "4194304"),
    ],
)
def test_a_body_that_is_too_large_is_refused_before_it_comes(server, method, path, headers, words):
    status, text = ask(server, path, method, **headers)
    assert status == 413
    assert words in text


def test_an_endless_body_is_refused_as_it_passes_the_limit(server):
    with send(server, "POST", "/v1/jobs", **{"Transfer-Encoding": "chunked"}) as link:
        link.send(b"40000000\r\n" + b" " * (2 << 20))
        answer = link.getresponse()
        assert answer.status == 413
        assert "1 MiB" in json.load(answer)["detail"]


def test_a_body_at_the_limit_is_read(server):
    body = b'{"colour": [' + b"{}," * 349_000 + b"0]}"
    assert '"colour"' in quick(server.post("/v1/jobs", data=body.ljust(1 << 20)), 422)


def test_headers_that_are_too_large_are_refused(server):
    assert ask(server, "/v1/jobs", Padding="x" * (128 << 10))[0] == 431


def nested(depth):
    """A request of that depth, with brackets in a string that must not count."""
    inner = "[" * (depth - 3) + '"\\"[[[{{{"' + "]" * (depth - 3)
    message = f'{{"role": "user", "content": "a", "more": {inner}}}'
    return f'{{"type": "generate", "model": "model", "messages": [{message}]}}'


@pytest.mark.parametrize("depth", [129, 2047, 400_000])
def test_json_that_is_nested_too_deeply(server, depth):
    assert "128 levels" in quick(server.post("/v1/jobs", data=nested(depth)), 413)


def test_json_at_the_deepest_is_kept_whole(server):
    job = expect(server.post("/v1/jobs", data=nested(128)), 202)
    assert server.job(job)["messages"] == json.loads(nested(128))["messages"]
    expect(server.post(f"/v1/jobs/{job['id']}/cancel"), 200)


@pytest.mark.parametrize("path", ["jobs", "checkpoints", "corpora", "artifacts"])
def test_a_page_that_is_too_long(server, path):
    assert "from 1 to 1000" in quick(server.get(f"/v1/{path}?limit=1001"), 422)


def test_a_wait_that_is_too_long(server):
    assert "to 3600" in quick(server.get(f"/v1/jobs/{server.paused['id']}?wait=3601"), 422)


def test_a_wait_lasts_as_long_as_was_asked(server):
    assert server.get(f"/v1/jobs/{server.paused['id']}?wait=1.2").elapsed.total_seconds() >= 1.2


def test_waiters_never_starve_the_health_check_and_leave_with_their_clients(server):
    server.session.close()
    job = f"/v1/jobs/{server.paused['id']}"
    wait_until(lambda: threads_of(server) < 10)
    with ExitStack() as crowd:
        for path in [f"{job}/events"] * 32 + [f"{job}?wait=3600"] * 479:
            crowd.enter_context(send(server, "GET", path))
        last = crowd.enter_context(send(server, "GET", job))
        assert last.getresponse().status == 200
        for _ in range(300):  # more than there are spare connections
            assert ask(server, "/healthz")[0] == 200
        refused = server.get("/v1/jobs")
        assert "limit of 512 connections" in quick(refused, 503)
        assert (refused.json()["code"], refused.headers["Retry-After"]) == ("busy", "1")
        assert refused.headers["Connection"] == "close"
        with connect(server, 10) as silent:
            assert silent.recv(1) == b""
    wait_until(lambda: threads_of(server) < 10, 20)
    expect(server.get("/v1/jobs"), 200)


def threads_of(server):
    return len(os.listdir(f"/proc/{server.process.pid}/task"))


def test_too_many_unfinished_uploads(server):
    def create():
        headers = {"Tus-Resumable": "1.0.0", "Upload-Length": "9", "Upload-Metadata": "corpus YQ=="}
        return server.post("/v1/uploads", headers=headers)

    first = create().headers["Location"]
    copy_row(server, "partials", "1", 9998, id="printf('%x', n)")
    expect(create(), 201)
    assert "10000 unfinished uploads" in quick(create(), 409)
    expect(server.delete(first), 204)
    expect(create(), 201)


def test_a_full_queue_takes_no_job_and_no_retry(server):
    cancelled = server.submit(**QUICK)
    url = f"/v1/jobs/{cancelled['id']}"
    copy_job(server, cancelled, 9998, plan="json_object('request', json_object())")
    expect(server.post(f"{url}/cancel"), 200)
    last = server.submit(**QUICK)
    for refused in server.post("/v1/jobs", json=QUICK), server.post(f"{url}/retry"):
        assert "limit of 10000 jobs" in quick(refused, 409)
    page = expect(server.get("/v1/jobs?limit=1000"), 200)
    assert (len(page["data"]), page["has_more"]) == (1000, True)
    expect(server.post(f"/v1/jobs/{last['id']}/cancel"), 200)
    expect(server.post(f"{url}/retry"), 202)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory cannot be capped")
def test_none_of_that_took_much_memory(server):
    assert 0 < peak_bytes(server.process.pid) < 256 << 20
