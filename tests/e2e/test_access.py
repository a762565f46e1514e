"""Read-only tokens, CORS, TLS, the log and the metrics."""

import json
import os
import pty
import subprocess

import pytest
import requests

from support import QUANTD, Client, Daemon, expect, problem, run_quantd
from support.routes import ROUTES, url_for

PAGE = "https://tools.example"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    settings = {"QUANTD_READ_TOKEN": "just-looking", "QUANTD_CORS_ORIGIN": f"http://a, {PAGE}/"}
    with Daemon(tmp_path_factory.mktemp("guarded") / "data", **settings) as daemon:
        yield daemon


@pytest.mark.parametrize(("method", "pattern"), ROUTES)
def test_a_read_token_changes_nothing(guarded, method, pattern):
    reads = method in ("GET", "OPTIONS") or "paths-info" in pattern or pattern == "/v1/session"
    status = Client(guarded.url, "just-looking").request(method, url_for(pattern)).status_code
    assert status != 401
    assert (status == 403) != reads


def test_nothing_near_a_token_passes_for_it(guarded):
    for token in guarded.token, "just-looking":
        for near in token[:-1], token[1:], token + "x", token[:-1] + "X", token.upper():
            problem(Client(guarded.url, near).get("/v1/system"), 401)


def test_a_read_token_cannot_override_its_method(guarded):
    headers = {"X-HTTP-Method-Override": "DELETE"}
    problem(Client(guarded.url, "just-looking").post("/v1/uploads/a", headers=headers), 403)


def test_the_cookie_only_reads_links_and_only_from_the_own_page(guarded):
    answer = Client(guarded.url, guarded.token).post("/v1/session")
    cookie, *flags = answer.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} < set(flags)
    assert guarded.token not in cookie
    problem(Client(guarded.url, cookie.partition("=")[2]).get("/v1/system"), 401)

    def status(method, pattern, **headers):
        headers = {"Authorization": None, "Cookie": cookie} | headers
        return guarded.request(method, url_for(pattern), headers=headers).status_code

    opened = {route[1] for route in ROUTES if route[1].startswith("/v1") and status(*route) != 401}
    events, archive = "/v1/jobs/{id}/events", "/v1/artifacts/{name}/archive"
    assert opened == {events, archive, "/v1/artifacts/{name}/files/{path}"}
    assert status("GET", events, Origin=guarded.url) == 404
    assert status("GET", events, Origin=PAGE) == 401
    assert status("GET", archive, **{"Sec-Fetch-Site": "same-site"}) == 401
    assert status("GET", archive, Cookie=cookie[:-1]) == 401


def test_the_page_has_a_strict_policy(daemon):
    policy = daemon.get("/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy


def test_only_a_terminal_is_shown_the_link_with_the_token(tmp_path):
    command = [
        QUANTD,
        "serve",
        "--data",
        tmp_path,
        "--port",
        "0",
        "--device",
        "cpu",
        "--token",
        "a&b",
    ]
    for (ours, theirs), shown in (pty.openpty(), True), (os.pipe(), False):
        with subprocess.Popen(command, stdout=theirs) as daemon, open(ours) as output:
            os.close(theirs)
            url = output.readline().split()[-1]
            daemon.terminate()
            assert output.readline() == (f"Open {url}/#token=a%26b\n" if shown else "")


def test_only_named_origins_are_let_in(daemon, guarded):
    asking = {"Access-Control-Request-Method": "PATCH", "Authorization": None}
    asking["Access-Control-Request-Headers"] = "authorization, upload-offset"
    answer = guarded.request("OPTIONS", "/v1/uploads/a", headers=asking | {"Origin": PAGE})
    expect(answer, 204)
    assert answer.headers["Access-Control-Allow-Headers"] == "authorization, upload-offset"
    for server, origin in (guarded, PAGE), (guarded, f"{PAGE}.org"), (daemon, PAGE):
        allowed = PAGE if (server, origin) == (guarded, PAGE) else None
        for method, headers in ("OPTIONS", asking), ("GET", {}), ("GET", {"Authorization": None}):
            answer = server.request(method, "/v1/jobs", headers=headers | {"Origin": origin})
            assert answer.headers.get("Access-Control-Allow-Origin") == allowed


def test_the_log_is_json_with_request_ids_and_no_secrets(guarded):
    made = guarded.get("/v1/corpora/a%0Ab%1B?key=hush").headers["X-Request-Id"]
    assert (
        guarded.get("/healthz", headers={"X-Request-Id": "mine"}).headers["X-Request-Id"] == "mine"
    )
    assert guarded.get("/healthz", headers={"X-Request-Id": 'a"b'}).headers["X-Request-Id"] != 'a"b'
    text = guarded.log.read_text()
    lines = {line.get("request_id"): line for line in map(json.loads, text.splitlines())}
    assert (lines[made]["status"], lines["mine"]["message"]) == (422, "GET /healthz")
    secret = (guarded.data / "webhook-secret").read_text().strip()
    assert not [word for word in ("hush", guarded.token, "just-looking", secret) if word in text]


def test_metrics_count_requests_and_what_is_stored(own_daemon):
    own_daemon.upload_corpus("a", b"12345")
    own_daemon.upload_corpus("b", b"12345")
    own_daemon.get("/made-up")
    lines = own_daemon.get("/metrics").text.splitlines()
    labels = 'method="PUT",route="/v1/corpora/{name}"'
    assert set(lines) > {
        'quantd_objects{kind="corpus"} 2',
        "quantd_stored_bytes 5",
        'quantd_jobs{state="queued"} 0',
        f'quantd_http_requests_total{{{labels},status="201"}} 2',
        f'quantd_http_request_duration_seconds_bucket{{{labels},le="600"}} 2',
        'quantd_http_requests_total{method="none",route="none",status="404"} 1',
    }


def test_tls(tmp_path):
    certificate, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with Daemon(tmp_path / "data", QUANTD_TLS_CERT=certificate, QUANTD_TLS_KEY=key) as daemon:
        assert daemon.url.startswith("https://")
        with pytest.raises(requests.exceptions.SSLError):
            daemon.get("/healthz")
        daemon.session.verify = certificate
        assert daemon.upload_corpus("a", b"Some text.")["rows"] == 1
        # An answer in the middle of a body is encrypted too.
        assert "tar" in problem(daemon.put("/v1/checkpoints/a", data=b"x" * (20 << 20)), 422)
    wrong = ["--tls-cert", key, "--tls-key", key]
    assert (
        "matching pair"
        in run_quantd("serve", "--data", tmp_path / "data", "--port", "0", *wrong).stderr
    )
    assert "both" in run_quantd("serve", "--data", tmp_path / "data", *wrong[:2]).stderr
