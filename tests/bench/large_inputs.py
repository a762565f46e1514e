"""The table of docs/input-limits.md: time and memory at ten times the usual sizes.

Each input is also measured at a tenth of its size, to show how the cost grows.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import cycle
from pathlib import Path

from markdown import header, row
from speed import random_checkpoint
from speed.shapes import Shape
from support import CORPORA, MODELS, Daemon, expect, tar_of
from support.usage import peak_bytes

GPTQ = {"checkpoint": "tiny", "method": "gptq", "calibration": {"samples": 16, "length": 128}}
GPTQ["evaluation"] = False


def measure(daemon, subject, step, work):
    """Prints a row. A child's memory is sampled, so one that lives a few ms may be missed."""
    process = Path(f"/proc/{daemon.process.pid}")
    (process / "clear_refs").write_text("5")  # resets the peak

    def seconds():
        ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / 100 + daemon.workers_seconds()

    start, used, peak = time.monotonic(), seconds(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not wait([running], timeout=0.005).done:
            peak = max([peak, *map(peak_bytes, daemon.workers())])
    running.result()
    times = (f"{value:.1f}" for value in (time.monotonic() - start, seconds() - used))
    row(subject, step, *times, peak_bytes(daemon.process.pid) // 10**6, peak // 10**6)


def measure_corpus(daemon, subject, pieces):
    path = "/v1/corpora/large"
    measure(daemon, subject, "upload", lambda: expect(daemon.put(path, data=pieces), 201))
    measure(daemon, subject, "`gptq` job", lambda: daemon.run(corpus="large", **GPTQ))
    expect(daemon.delete(path), 204)


def corpus(daemon, _, tenths):
    lines = (CORPORA / "prose-calibration.txt").read_text().splitlines()
    rows = "".join(json.dumps({"text": line}) + "\n" for line in lines if line).encode()
    count = -(-tenths * 10**8 // len(rows))
    measure_corpus(daemon, f"{tenths * 100:,} MB of JSONL", (rows for _ in range(count)))


def word(daemon, _, tenths):
    letters = filter(str.isalpha, (CORPORA / "prose-calibration.txt").read_text().lower())
    text = "".join(letter for letter, _ in zip(cycle(letters), range(tenths * 10**5), strict=False))
    measure_corpus(daemon, f"a word of {len(text):,} letters", text.encode())


def tensors(daemon, scratch, tenths):
    shape = Shape("", "qwen3-moe", 13 * tenths, 32, 2, 2, 32, 1024, 128, 2, 32)
    subject = f"{len(dict(random_checkpoint.tensors_of(shape))):,} tensors"
    name = f"wide-{tenths}"
    body = tar_of(random_checkpoint.write(shape, scratch / name))
    request = {"checkpoint": name, "method": "rtn", "evaluation": False}
    steps = {
        "upload": lambda: expect(daemon.put(f"/v1/checkpoints/{name}", data=body), 201),
        "dry run": lambda: expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200),
        "`rtn` job": lambda: daemon.run(**request),
    }
    for step, work in steps.items():
        measure(daemon, subject, step, work)


def show(daemon: Daemon, scratch: Path, *parts: str) -> None:
    daemon.upload_checkpoint("tiny", MODELS / "tiny-llada")
    daemon.run(checkpoint="tiny", method="rtn", evaluation=False)  # this times the device, once
    header("Input", "Step", "Seconds", "Processor seconds", "Daemon, MB", "Child, MB")
    for part in corpus, tensors, word:
        if not parts or part.__name__ in parts:
            part(daemon, scratch, 1)
            part(daemon, scratch, 10)
