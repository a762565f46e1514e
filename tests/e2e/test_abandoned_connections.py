"""This sleeps for two minutes. Files start in the order of their names, so others run beside it."""

import time

from support.connections import connect, paused_job, send


def test_an_idle_connection_is_closed_and_a_waiting_one_is_not(own_daemon):
    job, start = paused_job(own_daemon), time.monotonic()
    with (
        connect(own_daemon, 140) as silent,
        connect(own_daemon, 140) as stalled,
        send(own_daemon, "GET", f"/v1/jobs/{job['id']}?wait=125") as waiting,
    ):
        stalled.sendall(b"GET /healthz HTTP/1.1\r\n")
        assert silent.recv(1) == stalled.recv(1) == b""
        assert time.monotonic() - start > 119
        assert waiting.getresponse().status == 200
