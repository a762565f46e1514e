"""256 clients at once, for QUANTD_CROWD_SECONDS."""

import os
import random
import re
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import Client, expect, run_quantd, wait_until
from support.small import first_layers

CLIENTS = 256
TUS = {"Tus-Resumable": "1.0.0"}


class Visitor(Client):
    def __init__(self, daemon, number, jobs):
        super().__init__(daemon.url, daemon.token)
        self.chance, self.jobs, self.statuses = random.Random(number), jobs, Counter()

    def request(self, method, path, **options):
        answer = super().request(method, path, **options)
        self.statuses[answer.status_code] += 1
        return answer

    def name(self):
        """Few, so that clients clash."""
        return f"n{self.chance.randrange(40)}"

    def upload(self):
        data = self.chance.randbytes(self.chance.randrange(1, 200_000))
        self.request("PUT", f"/v1/checkpoints/{self.name()}/files/{self.name()}", data=data)

    def upload_corpus(self):
        self.request("PUT", f"/v1/corpora/{self.name()}", data=f"Text {self.name()}.".encode())

    def upload_in_part(self):
        headers = TUS | {"Upload-Length": "9", "Upload-Metadata": "corpus YQ=="}
        url = self.request("POST", "/v1/uploads", headers=headers).headers["Location"]
        headers = TUS | {"Upload-Offset": "0", "Content-Type": "application/offset+octet-stream"}
        self.request("PATCH", url, headers=headers, data=b"half")
        self.request("DELETE", url)

    def poll(self):
        job = f"/v1/jobs/{self.jobs[-1]}?wait=0.2"
        self.request(
            "GET", self.chance.choice([job, "/v1/jobs?limit=5", "/v1/corpora", "/metrics"])
        )

    def follow(self):
        """Sometimes it leaves before the end."""
        with self.request("GET", f"/v1/jobs/{self.jobs[-1]}/events", stream=True) as answer:
            next(answer.iter_lines(), None) if self.chance.random() < 0.3 else answer.content

    def remove(self):
        self.request(
            "DELETE", f"/v1/{self.chance.choice(['checkpoints', 'corpora'])}/{self.name()}"
        )

    def visit(self, ended):
        acts = [
            self.upload,
            self.upload_corpus,
            self.upload_in_part,
            self.poll,
            self.follow,
            self.remove,
        ]
        while not ended.wait(self.chance.uniform(0, 3)):
            self.chance.choices(acts, [10, 1, 3, 20, 8, 6])[0]()
        self.session.close()
        return self.statuses


def usage(daemon):
    """Resident megabytes, and open descriptors."""
    process = Path(f"/proc/{daemon.process.pid}")
    kilobytes = re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]
    return int(kilobytes) / 1000, len(os.listdir(process / "fd"))


def test_no_server_error_and_no_growth(own_daemon, tmp_path):
    daemon, seconds = own_daemon, float(os.environ.get("QUANTD_CROWD_SECONDS", "8"))
    daemon.upload_checkpoint("model", first_layers("llada", tmp_path, 1))
    request = {"checkpoint": "model", "method": "rtn", "evaluation": False}
    jobs, samples, ended = [daemon.run(**request)["id"]], [], threading.Event()
    idle = usage(daemon)[1]
    with ThreadPoolExecutor(CLIENTS) as pool:
        visits = [pool.submit(Visitor(daemon, i, jobs).visit, ended) for i in range(CLIENTS)]
        try:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline or len(samples) < 4:
                jobs.append(daemon.submit(**request)["id"])
                job = daemon.wait({"id": jobs[-1]})
                expect(daemon.delete(f"/v1/artifacts/{job['artifact']}"), 204)
                expect(daemon.delete(f"/v1/jobs/{jobs.pop(0)}"), 204)
                time.sleep(1)
                samples.append(usage(daemon))
        finally:
            ended.set()
    statuses = sum((visit.result() for visit in visits), Counter())
    quarter = len(samples) // 4
    second, last = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(f"{statuses.total()} requests: {dict(statuses)}.")
    print(f"MB and descriptors: {second} in the second quarter, and {last} in the last.")
    assert max(statuses) < 500
    # A short run is still opening its connections in the second quarter.
    assert last[0] < second[0] * (1.1 if seconds >= 120 else 3)
    wait_until(lambda: usage(daemon)[1] <= idle)
    assert run_quantd("check", "--data", daemon.data).returncode == 0
