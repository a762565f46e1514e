"""The daemon with 100,000 jobs in its database, a tenth of them queued, and 10,000 artifacts."""

import os
import signal
import sqlite3
import statistics
import time
from contextlib import closing
from functools import partial

from markdown import header, row
from support import CORPORA, MODELS, expect, wait_until
from support.seeding import copy_job, copy_row
from support.usage import peak_bytes

ENDED, QUEUED, ARTIFACTS = 90_000, 9_990, 10_000
QUICK = {"checkpoint": "model", "method": "rtn", "evaluation": False}
EVALUATED = QUICK | {"corpus": "text", "evaluation": {"samples": 2, "window": 8, "steps": 2}}
ENDLESS = {"checkpoint": "model", "corpus": "text", "method": "flatquant", "priority": 1}
ENDLESS |= {"calibration": {"samples": 1, "length": 8, "epochs": 10000}, "evaluation": False}


def milliseconds(action, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return f"{1000 * statistics.median(times):.1f}"


def seed(daemon, job):
    """Each ended job has its folder, as real ones do."""
    labels = "json_object('team', 'nlp', 'run', CAST(n AS TEXT))"
    copy_job(daemon, job, ENDED, labels=labels)
    copy_job(daemon, job, QUEUED, ENDED, state="'queued'", finished_at="NULL")
    for number in range(ENDED):
        (daemon.data / f"jobs/{number + 1:013x}").mkdir()
    name = f"name = '{job['name']}'"
    record = "json_set(record, '$.name', 'copy' || n)"
    copy_row(daemon, "objects", name, ARTIFACTS, name="'copy' || n", record=record)
    with closing(sqlite3.connect(daemon.data / "quantd.db")) as database, database:
        database.execute(
            "INSERT INTO files SELECT space, objects.name, path, bytes, sha256, added_at "
            "FROM files JOIN objects USING (space) "
            f"WHERE files.{name} AND objects.name LIKE 'copy%'"
        )


def reading(daemon, job, other):
    def get(url):
        answer = daemon.get(url)
        assert answer.status_code == 200, answer.text

    urls = {
        "The first page of 100 jobs": "/v1/jobs",
        "A page of 1,000": "/v1/jobs?limit=1000",
        "The last page": f"/v1/jobs?after={101:013x}",
        "By a state that none has": "/v1/jobs?state=failed",
        "By a type that none has": "/v1/jobs?type=probe",
        "By a label that one has": "/v1/jobs?labels=run=7",
        "By a label that most have": "/v1/jobs?labels=team=nlp",
        "One job": f"/v1/jobs/{job['id']}",
        "`/metrics`": "/metrics",
        "The first page of 100 artifacts": "/v1/artifacts",
        "Their last page": "/v1/artifacts?after=copy99",
        "Artifacts by a label that none has": "/v1/artifacts?labels=run=7",
        "Comparing two artifacts": f"/v1/compare?artifacts={job['name']},{other['name']}",
    }
    return {name: milliseconds(partial(get, url)) for name, url in urls.items()}


def pause_worker(daemon):
    """Keeps the device taken, and the processor free."""
    os.kill(wait_until(daemon.workers)[0], signal.SIGSTOP)


def take_next(daemon, jobs):
    """Cancels the running job, and waits until the next in the list has been taken."""
    expect(daemon.post(f"/v1/jobs/{jobs.pop(0)['id']}/cancel"), 200)
    while daemon.job(jobs[0])["state"] == "queued":
        pass


def measure(daemon, job, other, urgent):
    daemon.stop()
    found = {"Starting": milliseconds(daemon.start, 1)}
    pause_worker(daemon)
    found |= reading(daemon, job, other)
    found["Submitting"] = milliseconds(lambda: urgent.append(daemon.submit(**ENDLESS)), 3)
    found["Cancelling, until the next job is taken"] = milliseconds(
        partial(take_next, daemon, urgent), 3
    )
    found["The daemon's peak memory, MB"] = f"{peak_bytes(daemon.process.pid) / 1e6:.0f}"
    return found


def show(daemon, _):
    daemon.upload_checkpoint("model", MODELS / "tiny-llada")
    daemon.upload_corpus("text", CORPORA / "prose-test.txt")
    job, other = daemon.run(**EVALUATED), daemon.run(**EVALUATED, scheme="w8a16")
    urgent = [daemon.submit(**ENDLESS)]
    pause_worker(daemon)
    few = measure(daemon, job, other, urgent)
    pause_worker(daemon)
    seed(daemon, job)
    many = measure(daemon, job, other, urgent)
    header("Median, ms", "A few jobs", "100,000 jobs")
    for name in few:
        row(name, few[name], many[name])
