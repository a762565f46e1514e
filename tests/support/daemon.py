"""Starts and stops the real daemon."""

import atexit
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from support.client import Client
from support.paths import QUANTD

TOKEN = "a-token-for-tests"
OWN = ("QUANTD_", "AWS_", "HF_TOKEN")

# A port that is held and refuses every connection, so that no test's s3:// reaches AWS.
NOWHERE = socket.socket()
NOWHERE.bind(("127.0.0.1", 0))
atexit.register(NOWHERE.close)
NO_S3 = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{NOWHERE.getsockname()[1]}"}


def environment_with(variables):
    """This environment without the developer's own quantd settings, but for the device and path."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(OWN)}
    chosen = {key: os.environ[key] for key in ("QUANTD_DEVICE", "QUANTD_CPU") if key in os.environ}
    return {**kept, "QUANTD_DEVICE": "cpu", **NO_S3, **chosen, **variables}


def run_quantd(*arguments, **variables):
    """Runs a command that should end by itself."""
    return subprocess.run(
        [QUANTD, *arguments],
        env=environment_with(variables),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def wait_until(condition, seconds=60):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def parent_of(pid):
    """The id of a process's parent, or None if the process has ended."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
    except OSError:
        return None
    return None if state == b"Z" else int(parent)


def children_of(parent):
    pids = (int(entry) for entry in os.listdir("/proc") if entry.isdigit())
    return [pid for pid in pids if parent_of(pid) == parent]


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return None


class Daemon(Client):
    """A context manager that runs `quantd serve` on a free port, with `variables` set for it.

    With `token=None` the daemon makes its own.
    """

    def __init__(self, data, token=TOKEN, program=QUANTD, port=0, **variables):
        super().__init__(None, token)
        self.program = program
        self.port = port
        self.data = Path(data)
        self.log = self.data.with_suffix(".log")
        self.environment = environment_with({"QUANTD_TOKEN": token or "", **variables})
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [self.program, "serve", "--data", self.data, "--port", str(self.port)],
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with self.process.stdout as output:
            line = output.readline()
        assert line.startswith("Listening on "), self.log.read_text()
        self.url = line.split()[-1]
        self.token = self.token or (self.data / "token").read_text().strip()

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.session.close()
        self.process.send_signal(how)
        try:
            return self.process.wait(timeout=30)
        finally:
            self.process.kill()

    def workers(self):
        """Not a child before its exec: stopping that would stop the thread that spawns it."""
        own = command_of(self.process.pid)
        return [pid for pid in children_of(self.process.pid) if command_of(pid) != own]

    def workers_seconds(self):
        """The processor time of all the daemon's finished children. Other load hardly moves it."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def stored(self):
        """Everything in the data folder that uploads put there."""
        return sorted([*self.data.glob("files/*"), *self.data.glob("staging/*")])

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        assert self.stop() == 0, self.log.read_text()
