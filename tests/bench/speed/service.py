"""The daemon itself: transfers, status calls under load, and tokenizing."""

import hashlib
import http.client
import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from speed.goals import of_limit, times, under
from speed.report import Measurement, Row
from speed.setting import Setting
from support import CORPORA, MODELS, QUANTD, Daemon, expect, real_model, wait_until
from support.usage import peak_bytes

PIECE = 1 << 20
REPEATS = 3


def curl(daemon: Daemon, path: str, *options: str | Path) -> float:
    """The seconds that a request takes, without curl's own start."""
    command = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", *options]
    command += ["--output", os.devnull, "--write-out", "%{time_total}"]
    command += ["--header", f"Authorization: Bearer {daemon.token}", daemon.url + path]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_noise(path: Path, pieces: int, header: bytes = b"") -> None:
    piece = os.urandom(PIECE)
    with path.open("wb") as file:
        file.write(header)
        for _ in range(pieces):
            file.write(piece)
        os.fsync(file.fileno())


def hash_noise(pieces: int) -> None:
    piece, hasher = os.urandom(PIECE), hashlib.sha256()
    for _ in range(pieces):
        hasher.update(piece)


def padded_model(folder: Path, pieces: int, files: int) -> Path:
    """A valid checkpoint whose bulk is unused tensors, which an artifact of it also gets."""
    shutil.copytree(MODELS / "tiny-llada", folder)
    size = pieces // files * PIECE
    for index in range(files):
        tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
        text = json.dumps({f"noise.{index}": tensor}).encode()
        header = len(text).to_bytes(8, "little") + text
        write_noise(folder / f"noise-{index}.safetensors", pieces // files, header)
    return folder


def transfers(setting: Setting, pieces: int, files: int) -> Iterator[Row]:
    """Takes the best of some rounds, in each of which the disk and the hash are timed too."""
    daemon, scratch = setting.daemon, setting.scratch
    folder, archive = padded_model(scratch / "model", pieces, files), scratch / "model.tar"
    subprocess.run(["tar", "-C", folder, "-cf", archive, "."], check=True)
    single = scratch / "single"
    write_noise(single, pieces)
    rates: dict[str, float] = {}

    def note(name: str, size: int, seconds: float) -> None:
        rates[name] = max(rates.get(name, 0), size / seconds / 1e6)

    for _ in range(1 if setting.smoke else REPEATS):
        os.sync()
        note("disk", pieces * PIECE, seconds_of(lambda: write_noise(scratch / "disk", pieces)))
        (scratch / "disk").unlink()
        note("SHA-256", pieces * PIECE, seconds_of(lambda: hash_noise(pieces)))
        for work, path, body in [("one file", "/files/single", single), ("a tar", "", archive)]:
            daemon.delete("/v1/checkpoints/model")
            os.sync()
            seconds = curl(daemon, f"/v1/checkpoints/model{path}", "-T", body)
            note(f"Upload {work}", body.stat().st_size, seconds)
    name = daemon.run(checkpoint="model", method="rtn", evaluation=False)["name"]
    for _ in range(REPEATS):
        seconds = curl(daemon, f"/v1/artifacts/{name}/files/noise-0.safetensors")
        note("Download one file", pieces // files * PIECE, seconds)
        seconds = curl(daemon, f"/v1/artifacts/{name}/archive")
        note("Download a tar", daemon.artifact(name)["bytes"], seconds)
    expect(daemon.delete(f"/v1/artifacts/{name}"), 204)
    expect(daemon.delete("/v1/checkpoints/model"), 204)
    shutil.rmtree(folder)

    limits = {limit: rates.pop(limit) for limit in ("disk", "SHA-256")}
    for work, rate in rates.items():
        yield Row(
            f"{work}, {pieces // (files if work == 'Download one file' else 1)} MiB",
            "MB/s",
            Measurement("quantd", rate, details=limits),
            higher_is_better=True,
            goals=(of_limit(0.8, "the slower of disk and SHA-256"),),
            limit=min(limits.values()),
        )


def status_calls(setting: Setting, pieces: int) -> Row:
    """One client asks every 5 ms, while a job trains and uploads follow each other."""
    daemon, body = setting.daemon, setting.scratch / "single"
    write_noise(body, pieces)
    daemon.upload_checkpoint("busy", MODELS / "tiny-llada")
    daemon.upload_corpus("math", CORPORA / "math-calibration.jsonl")
    endless = {"samples": 16, "length": 64, "epochs": 10000}
    job = daemon.submit(checkpoint="busy", corpus="math", method="flatquant", calibration=endless)
    wait_until(lambda: daemon.job(job)["progress"])

    def upload() -> None:
        for _ in range(1 if setting.smoke else 4):
            curl(daemon, "/v1/checkpoints/draft/files/single", "-T", body)
            curl(daemon, "/v1/checkpoints/draft", "-X", "DELETE")

    connection = http.client.HTTPConnection(daemon.url.removeprefix("http://"))

    def ask() -> None:
        headers = {"Authorization": f"Bearer {daemon.token}"}
        connection.request("GET", f"/v1/jobs/{job['id']}", headers=headers)
        assert json.load(connection.getresponse())["state"] == "running"

    def ping() -> None:
        """It reads nothing, so its waits are the operating system's."""
        connection.request("GET", "/healthz")
        connection.getresponse().read()

    waits: list[float] = []
    floors: list[float] = []
    with ThreadPoolExecutor() as pool:
        uploading = pool.submit(upload)
        while not (waits and uploading.done()):
            for call, taken in [(ask, waits), (ping, floors)]:
                taken.append(1e3 * seconds_of(call))
                time.sleep(0.005)
        uploading.result()
    connection.close()
    expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)
    details = {"calls": len(waits), "median": statistics.median(waits), "longest": max(waits)}
    details["p99 of /healthz"] = float(np.percentile(floors, 99))
    ours = Measurement("quantd", float(np.percentile(waits, 99)), details=details)
    return Row("Status call beside a job and uploads, p99", "ms", ours, goals=(under(10, "ms"),))


def tokenizing(setting: Setting, name: str, folder: Path) -> Row:
    """By CPU time, on text that neither side has seen, since both remember words."""
    texts = (CORPORA / "prose-calibration.txt").read_text().split("\n\n")
    texts += (CORPORA / "math-calibration.jsonl").read_text().splitlines()
    pages = ["\n\n".join(texts[first : first + 32]) for first in range(0, len(texts), 32)]
    megabytes = sum(len(page.encode()) for page in pages) / 1e6
    output = subprocess.run(
        [QUANTD.parent / "tests/tokenize", folder],
        input="\n".join(map(json.dumps, pages)).encode(),
        check=True,
        stdout=subprocess.PIPE,
    ).stdout
    answers = [json.loads(line) for line in output.splitlines()]
    ours = Measurement("quantd", megabytes / sum(answer["seconds"] for answer in answers))
    others = []
    if setting.peers:
        import tokenizers

        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        peer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        start = time.process_time()
        encodings = peer.encode_batch_fast(pages)
        rate = megabytes / (time.process_time() - start)
        assert [each.ids for each in encodings] == [answer["ids"] for answer in answers]
        others = [Measurement(f"tokenizers {tokenizers.__version__}", rate, "encode_batch_fast")]
    return Row(f"Tokenize, {name}, one core", "MB/s", ours, others, True, (times(2),))


def rows(setting: Setting) -> Iterator[Row]:
    large = 8 if setting.smoke else 1024
    for pieces, files in [(large, 4)] if setting.smoke else [(32, 16), (large, 4)]:
        yield from transfers(setting, pieces, files)
    yield status_calls(setting, large // 2)
    assert setting.daemon.process
    peak = Measurement("quantd", peak_bytes(setting.daemon.process.pid) / 1e6)
    yield Row("The daemon's peak memory over those", "MB", peak, goals=(under(64, "MB"),))
    yield tokenizing(setting, "tiny-llada", MODELS / "tiny-llada")
    if not setting.smoke:
        yield tokenizing(setting, "SmolLM2", Path(real_model()))
