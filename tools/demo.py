"""quantd's main job from end to end, through the HTTP API: upload, quantize, read the diagnostics,
download and generate. Everything it stores is removed at the end.

It takes only Python's own library, so that it runs on a host where nothing can be installed.
"""

import argparse
import hashlib
import io
import json
import os
import secrets
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
QUANTD = ROOT / os.environ.get("QUANTD_BUILD", "build") / "quantd"
DATA = ROOT / "tests/data"
DECODING = {"window": 64, "prompt_length": 40}
METHODS = {"rtn": "plain rounding", "fair-calib": "FAIR-Calib", "auto": "the default"}
PAPER_SIZES = {  # the paper's samples are longer than this model's context
    "calibration": {"samples": 128, "length": 104},
    "probe": {"samples": 128, "steps": 16, **DECODING},
}
EVALUATION = {"corpus": "math-test", "samples": 32, "steps": 64, "tasks": ["math-test"], **DECODING}
SMOKE_SIZES = {
    "calibration": {"samples": 2, "length": 104, "epochs": 1},
    "probe": {"samples": 2, "steps": 2, **DECODING},
    "evaluation": EVALUATION | {"samples": 2, "steps": 2, "task_rows": 2},
}


@dataclass
class Server:
    address: str
    token: str

    def send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        connection = HTTPConnection(self.address)
        connection.request(method, f"/v1/{path}", body, {"Authorization": f"Bearer {self.token}"})
        reply = connection.getresponse()
        content = reply.read()
        connection.close()
        if reply.status >= 400:
            sys.exit(json.loads(content)["detail"])
        return content

    def get(self, path: str) -> Any:
        return json.loads(self.send("GET", path))

    def put(self, path: str, body: bytes) -> Any:
        return json.loads(self.send("PUT", path, body))

    def run(self, **request: object) -> Any:
        """Posts a job, and returns it once it has succeeded."""
        job = json.loads(self.send("POST", "jobs", json.dumps(request).encode()))
        job = self.follow(job["id"])
        for warning in job["warnings"]:
            print(f"warning: {warning}", file=sys.stderr)
        if job["state"] != "succeeded":
            log = self.send("GET", f"jobs/{job['id']}/log").decode(errors="replace")
            sys.exit(f"{log}The job {job['state']}: {job['error']['detail']}")
        return job

    def follow(self, job_id: str) -> Any:
        """A terminal gets one line, redrawn. A log gets one for each stage and ten seconds."""
        shown = None
        while not (job := self.get(f"jobs/{job_id}?wait=1"))["finished_at"]:
            progress = job["progress"] or {}
            stage = progress.get("stage") or job["state"]
            part = (progress.get("done") or 0) / (progress.get("total") or 1)
            line = f"{stage:12} [{'#' * int(part * 30):.<30}] {int(part * 100)}%"
            if left := progress.get("seconds_left"):
                line += f", {left:.0f} s left"
            if sys.stderr.isatty():
                print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            elif shown != (now := (stage, time.monotonic() // 10)):
                print(line, file=sys.stderr)
                shown = now
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        return job


@contextmanager
def temporary_server() -> Iterator[Server]:
    token = secrets.token_hex(16)
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [QUANTD, "serve", "--data", f"{scratch}/data", "--host", "127.0.0.1", "--port", "0"],
            env=os.environ | {"QUANTD_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as daemon,
    ):
        try:
            assert daemon.stdout
            if not (announcement := daemon.stdout.readline()):
                log.seek(0)
                sys.exit(log.read())
            yield Server(announcement.split("//")[-1].strip(), token)
        finally:
            daemon.terminate()


def heading(text: str) -> None:
    print(f"\n== {text}")


def upload(server: Server) -> None:
    heading(f"Upload tiny-llada and two corpora to http://{server.address}")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(DATA / "models/tiny-llada", ".")
    model = server.put("checkpoints/tiny-llada", packed.getvalue())
    print("{name}: {family}, {parameters} parameters".format_map(model))
    for name in ("mixed-calibration", "math-test"):
        corpus = server.put(f"corpora/{name}", (DATA / f"corpora/{name}.jsonl").read_bytes())
        print("{name}: {rows} rows of {format}".format_map(corpus))


def quantize(server: Server, method: str, smoke: bool) -> Any:
    """Returns the diagnostics."""
    heading(f"Quantize to W4A4 with {METHODS[method]}")
    sizes = {"evaluation": EVALUATION, **({"probe": DECODING} if method == "auto" else PAPER_SIZES)}
    started = time.monotonic()
    job = server.run(
        checkpoint="tiny-llada",
        corpus="mixed-calibration",
        name=method,
        scheme="w4a4",
        method=method,
        **(SMOKE_SIZES if smoke else sizes),
    )
    print(f"Done in {time.monotonic() - started:.0f} s on {job['device']}.")
    return server.get(f"jobs/{job['id']}/diagnostics")


def show_flips(diagnostics: Any) -> None:
    heading("Flips, and the share of positions whose stability lag is at least k")
    flips = diagnostics["flips"]
    print(json.dumps({key: flips[key] for key in flips if not key.endswith("per_sequence")}))
    print("   k   teacher   quantized")
    lags = diagnostics["stability_lag"]
    for row in list(zip(lags["lag"], lags["teacher"], lags["quantized"], strict=True))[:6]:
        print("{:4} {:9.4f} {:11.4f}".format(*row))


def download(server: Server) -> None:
    heading("Download the artifact")
    packed = io.BytesIO(server.send("GET", "artifacts/auto/archive"))
    with tarfile.open(fileobj=packed) as archive:
        for listed in server.get("artifacts/auto")["files"]:
            file = archive.extractfile(listed["path"])
            if not file or hashlib.sha256(file.read()).hexdigest() != listed["sha256"]:
                sys.exit(f"{listed['path']} does not have its SHA-256.")
            print(f"{listed['path']}: OK")


def generate(server: Server, smoke: bool) -> None:
    heading("Generate with it")
    prompt = json.loads((DATA / "corpora/math-test.jsonl").read_bytes().splitlines()[0])["prompt"]
    job = server.run(
        type="generate", model="auto", prompts=[prompt], window=64, steps=2 if smoke else 64
    )
    print(prompt + job["result"]["outputs"][0]["text"])


def compare(results: dict[str, Any]) -> None:
    tasks = results["rtn"]["tasks"]
    heading(f"W4A4 on {tasks['answers']} word problems, with a model of 1.5M parameters")
    print("method           flips  commit KL  accuracy  points lost (95%)")
    print(f"teacher              -          - {tasks['teacher']:9.1%}")
    for method, found in results.items():
        flips, (task,) = found["flips"], found["tasks"]["corpora"]
        low, high = (100 * drop for drop in task["drop_interval"])
        print(
            f"{METHODS[method]:14} {flips['mean']:7.2f} {flips['commit_kl']:10.4f} "
            f"{task['quantized']:9.1%} {low:10.1f} to {high:4.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="only check that the demo runs")
    smoke = parser.parse_args().smoke
    with temporary_server() as server:
        upload(server)
        results = {method: quantize(server, method, smoke) for method in METHODS}
        show_flips(results["auto"])
        download(server)
        generate(server, smoke)
    compare(results)


if __name__ == "__main__":
    main()
