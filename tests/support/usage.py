"""What the daemon and its workers really take."""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.daemon import Daemon


def peak_bytes(pid: int) -> int:
    """The most memory that a process has had resident, or 0 once it has ended."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) << 10 if found else 0


@dataclass(frozen=True)
class Usage:
    job: dict[str, Any]  # once it has succeeded
    seconds: float
    host_bytes: int


def run_watched(daemon: Daemon, **request: Any) -> Usage:
    """Runs a job on an idle daemon, from the answer to its submission until its worker ends."""
    job = daemon.submit(**request)
    start, peak = time.monotonic(), 0
    while not (workers := daemon.workers()) and not daemon.job(job)["finished_at"]:
        pass
    while workers and (now := peak_bytes(workers[0])):
        peak = now
        time.sleep(0.005)
    job = daemon.wait(job)
    assert job["state"] == "succeeded", job["error"]
    return Usage(job, time.monotonic() - start, peak)
