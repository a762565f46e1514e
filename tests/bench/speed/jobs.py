"""Times quantd's jobs through the HTTP API, and watches their workers' memory."""

import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from speed.setting import Setting
from speed.timing import Cost, best_of
from support import Daemon, expect, parent_of

Job = dict[str, Any]
MOST_MINUTES = 24 * 60


def peak_bytes(daemon: Daemon, finished: threading.Event) -> int:
    """The most that a worker held beside mapped files. Pinned memory shows as shared."""
    peak = 0
    workers: list[int] = []
    while not finished.wait(0.02):
        # Finding them is slow, but the first may be only the one that makes the estimate.
        workers = list(filter(parent_of, workers)) or daemon.workers()
        for worker in workers:
            with suppress(OSError):  # it has just ended
                status = Path(f"/proc/{worker}/status").read_text()
                kilobytes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)
                peak = max(peak, 1024 * sum(map(int, kilobytes)))
    return peak


def run_once(daemon: Daemon, request: Job) -> tuple[Cost, Job]:
    """From submission until the job is seen to have succeeded, with no result cached."""
    for cached in set(daemon.data.glob("cache/*")) - set(daemon.data.glob("cache/rates-*")):
        shutil.rmtree(cached) if cached.is_dir() else cached.unlink()
    finished, cpu_start = threading.Event(), daemon.workers_seconds()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(peak_bytes, daemon, finished)
        try:
            start = time.perf_counter()
            job = daemon.wait(daemon.submit(**request), MOST_MINUTES)
            seconds = time.perf_counter() - start
        finally:
            finished.set()
    assert job["state"] == "succeeded", job["error"]
    return Cost(seconds, daemon.workers_seconds() - cpu_start, peak.result()), job


def run(setting: Setting, **request: object) -> tuple[Cost, Job]:
    """The best cost, and the last job, whose artifact is the only one that is kept."""
    daemon = setting.daemon
    expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)  # times the device, once
    jobs: list[Job] = []

    def again() -> Cost:
        if jobs:
            discard(daemon, jobs.pop())
        cost, job = run_once(daemon, request)
        jobs.append(job)
        return cost

    return again() if setting.smoke else best_of(again), jobs[0]


def outputs(job: Job) -> list[list[int]]:
    return [output["ids"] for output in job["result"]["outputs"]]


def perplexities(daemon: Daemon, job: Job) -> dict[str, float]:
    found = daemon.diagnostics(job)["perplexity"]
    names = {"teacher's perplexity": "teacher", "perplexity": "quantized", "KL": "kl"}
    return {name: found[key] for name, key in names.items()}


def discard(daemon: Daemon, job: Job) -> None:
    if job["type"] == "quantize":
        expect(daemon.delete(f"/v1/artifacts/{job['name']}"), 204)
