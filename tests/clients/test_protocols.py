"""The API, as other people's implementations of its protocols see it."""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from tusclient.client import TusClient

from support import CORPORA, MODELS, ROOT, Daemon, expect, tar_of, wait_until
from support.receiver import Receiver
from support.services import free_ports

LLADA = MODELS / "tiny-llada"


def test_a_tus_client_finishes_across_a_restart(tmp_path):
    archive = tmp_path / "llada.tar"
    archive.write_bytes(tar_of(LLADA))
    with Daemon(tmp_path / "data", port=free_ports(1)[0]) as daemon:
        headers = {"Authorization": f"Bearer {daemon.token}"}
        metadata = {"checkpoint": "a", "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
        client = TusClient(f"{daemon.url}/v1/uploads", headers=headers)
        first = client.uploader(
            str(archive), chunk_size=300_000, metadata=metadata, upload_checksum=True
        )
        first.upload(stop_at=900_000)
        daemon.stop(signal.SIGKILL)
        daemon.start()
        second = client.uploader(str(archive), chunk_size=500_000, url=first.url)
        assert second.offset == 900_000
        second.upload()
        stored = expect(daemon.get("/v1/checkpoints/a"), 200)
        assert stored["sha256"] == daemon.upload_checkpoint("b", LLADA)["sha256"]


def test_the_standard_library_verifies_a_webhook(tmp_path):
    with Receiver() as receiver, Daemon(tmp_path / "d", QUANTD_ALLOW_HOST="127.0.0.1") as daemon:
        daemon.upload_checkpoint("a", LLADA)
        job = daemon.run(
            checkpoint="a", method="rtn", evaluation=False, webhook=receiver.url, labels={"by": "é"}
        )
        ((_, headers, body),) = wait_until(lambda: receiver.requests)
        verifier = Webhook((daemon.data / "webhook-secret").read_text().strip())
    assert verifier.verify(body, dict(headers))["data"]["id"] == job["id"]
    with pytest.raises(WebhookVerificationError):
        verifier.verify(body + b" ", dict(headers))


def test_promtool_accepts_the_metrics(own_daemon):
    own_daemon.upload_checkpoint("a", LLADA)
    own_daemon.run(checkpoint="a", method="rtn", evaluation=False)
    own_daemon.get("/nothing")
    command = [ROOT / ".tools/prometheus/usr/bin/promtool", "check", "metrics"]
    done = subprocess.run(
        command, input=own_daemon.get("/metrics").text, text=True, capture_output=True, check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_schemathesis_finds_nothing(own_daemon, tmp_path):
    daemon = own_daemon
    daemon.upload_checkpoint("llada", LLADA)
    daemon.upload_corpus("math", CORPORA / "math-test.jsonl")
    evaluation = {"samples": 2, "window": 8, "steps": 2}
    job = daemon.run(
        checkpoint="llada", corpus="math", method="rtn", name="made", evaluation=evaluation
    )
    (tmp_path / "tus.py").write_text(
        "from schemathesis import serializer\n"
        'serializer.alias("application/offset+octet-stream", "application/octet-stream")'
    )
    # tus prescribes 412 for a wrong version. What only reads gets real names, so that full answers
    # are checked too.
    (tmp_path / "schemathesis.toml").write_text(f"""
        hooks = "tus"
        [[operations]]
        include-path-regex = "/uploads"
        checks.negative_data_rejection.expected-statuses = [400, 401, 404, 412, 415, 422]
        checks.missing_required_header.expected-statuses = [400, 401, 404, 412, 422]
        # A length that is more than the disk's free space is refused with 507.
        checks.not_a_server_error.expected-statuses = ["2xx", "4xx", 507]
        [[operations]]
        include-method = "GET"
        include-path-regex = "artifacts|quantd/"
        parameters = {{ "path.name" = "made", "path.revision" = "main" }}
        [[operations]]
        include-method = "GET"
        include-path-regex = "/jobs/"
        parameters = {{ "path.id" = "{job["id"]}" }}
        [[operations]]
        include-method = "GET"
        include-path-regex = "/checkpoints/"
        parameters = {{ "path.name" = "llada" }}
        """)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{daemon.url}/openapi.json"]
    command += [
        "-H",
        f"Authorization: Bearer {daemon.token}",
        "--seed",
        "1",
        "--max-examples",
        "10",
    ]
    # A request that fits the schema may still name nothing, or carry bytes that are no model.
    command += ["--exclude-checks", "positive_data_acceptance", "--no-color"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1", "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout.partition("WARNINGS")[0]
