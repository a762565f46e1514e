"""Connections that a test holds open, and a job that keeps a server's device taken."""

import http.client
import os
import signal
import socket
from contextlib import closing
from urllib.parse import urlsplit

from support import CORPORA, MODELS, wait_until

ENDLESS = {"checkpoint": "model", "method": "flatquant", "corpus": "text", "evaluation": False}
ENDLESS |= {"calibration": {"samples": 1, "length": 8, "epochs": 10000}}


def paused_job(server):
    server.upload_checkpoint("model", MODELS / "tiny-llada")
    server.upload_corpus("text", CORPORA / "prose-test.txt")
    job = server.submit(**ENDLESS)
    os.kill(wait_until(server.workers)[0], signal.SIGSTOP)
    return job


def send(server, method, path, **headers):
    """A new connection, on which a request's headers have been sent."""
    link = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=20)
    link.request(method, path, headers={"Authorization": f"Bearer {server.token}"} | headers)
    return closing(link)


def connect(server, seconds):
    return socket.create_connection(("127.0.0.1", urlsplit(server.url).port), seconds)
