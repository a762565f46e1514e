"""SIGKILL at random moments, in every stage of every method. QUANTD_KILLS says how many."""

import itertools
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

from support import CORPORA, Daemon, expect, parent_of, wait_until
from support.small import first_layers

DECODING = {"samples": 24, "window": 24, "steps": 4, "prompt_length": 60}
SIZES = {"corpus": "mixed", "calibration": {"samples": 12, "length": 96}}
SIZES |= {"evaluation": DECODING | {"samples": 6, "length": 32, "domain_tokens": 24}}
LEARNED = {"scheme": "w4a4", "calibration": SIZES["calibration"] | {"epochs": 3}}
REQUESTS = [
    {"checkpoint": "llada", "method": "fair-calib", "probe": DECODING} | LEARNED,
    {"checkpoint": "megrez", "method": "clha", "scheme": "w3a16"},
    {"checkpoint": "dream", "method": "frontier", "probe": DECODING} | LEARNED,
    {"checkpoint": "llada", "method": "gptq", "format": "gguf"},
    {"checkpoint": "dream", "method": "quarot", "scheme": "w4a4"},
    {"checkpoint": "megrez", "method": "flatquant"} | LEARNED,
    {"checkpoint": "megrez", "method": "clha-mp"},
    {"checkpoint": "llada", "method": "rtn"},
]


def finished_work(daemon, job):
    """Each batch of probes and each block that is on disk, by inode: one made again has another."""
    folder, found = daemon.data / "jobs" / job["id"], {}
    for file in [*folder.glob("work/*/*"), *folder.glob("*/model-*.safetensors")]:
        if ".partial" not in file.name and not file.name.startswith("model-00001"):
            with suppress(FileNotFoundError):
                found[file] = file.stat().st_ino
    return found


def kill(daemon, whom):
    """Returns whether anything was there to kill."""
    workers = daemon.workers()
    for worker in workers if whom != "daemon" else []:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)
    if whom != "worker":
        daemon.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(parent_of, workers)))
    if whom != "worker":
        daemon.start()
    return bool(workers) or whom != "worker"


def run_under_fire(daemon, request, seconds, chance, tally):
    job, kept, blows = daemon.submit(**request), {}, 0
    while True:
        time.sleep(chance.uniform(0, seconds))
        job = daemon.job(job)
        if job["finished_at"]:
            return job
        now = finished_work(daemon, job)
        assert all(now.get(file, inode) == inode for file, inode in kept.items())
        # A third worker killed with no progress would fail the job, as it should.
        blows *= len(now) == len(kept)
        whom = chance.choice(["worker", "daemon", "both"] if blows < 2 else ["daemon"])
        blows += whom != "daemon"
        kept |= now
        if kill(daemon, whom):
            tally[whom, (job["progress"] or {}).get("stage", "start")] += 1
        seconds *= 1.1  # so that the longest step gets done in the end


def test_kills_lose_nothing_and_change_no_byte(daemon, tmp_path):
    chance, tally = random.Random(0), Counter()
    with Daemon(tmp_path / "data") as victim:
        for each in (daemon, victim):
            each.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
        for family, layers in {"llada": 3, "dream": 3, "megrez": 4}.items():
            folder = first_layers(family, tmp_path, layers)
            for each in (daemon, victim):
                each.upload_checkpoint(family, folder)
        for seed, options in enumerate(itertools.cycle(REQUESTS)):
            if tally.total() >= int(os.environ.get("QUANTD_KILLS", "12")):
                break
            request = SIZES | options | {"seed": seed, "name": f"job{seed}"}
            began = time.monotonic()
            whole = daemon.run(**request)
            job = run_under_fire(victim, request, (time.monotonic() - began) / 3, chance, tally)
            assert job["error"] is None
            assert victim.artifact(job["name"])["files"] == daemon.artifact(job["name"])["files"]
            assert victim.diagnostics(job) == daemon.diagnostics(whole)
            expect(victim.delete(f"/v1/artifacts/{job['name']}"), 204)
    print(f"{tally.total()} kills in {seed} jobs: {dict(sorted(tally.items()))}")
