"""A real MinIO, which checks every signature, as the source and the destination."""

import os
import random
import re
import secrets
import subprocess

import boto3
import pytest
import requests
from botocore.config import Config

from support import CORPORA, MODELS, ROOT, Daemon, expect, problem, tar_of, wait_until
from support.services import free_ports
from support.sources import NO_ACCOUNTS, files_of, hashes_of, sha256

MINIO = ROOT / ".tools/minio/bin/minio"
KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
BIG = "é & a+b=c LICENSE.txt"  # large enough to be published in parts
FILES = files_of(MODELS / "tiny-dream") | {BIG: random.Random(0).randbytes(17 << 20)}
# Short, since the recipe calibrates on all of it, but enough for a gate to measure.
TEXT = (CORPORA / "prose-calibration.txt").read_text()[:15000].encode()
RTN = {"method": "rtn", "scheme": "w8a8", "evaluation": False}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    address = f"127.0.0.1:{free_ports(1)[0]}"
    user, password = KEYS.values()
    variables = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(folder)}
    variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_DOMAIN": "localhost"}
    command = [MINIO, "server", "data", "--quiet", "--address", address, "--certs-dir", "certs"]

    def ready():
        assert process.poll() is None
        try:
            url = f"http://{address}/minio/health/cluster"
            return requests.get(url, timeout=5, proxies={"http": ""}).ok
        except requests.ConnectionError:
            return False

    with subprocess.Popen(command, cwd=folder, env=variables) as process:
        try:
            wait_until(ready)
            yield f"http://{address}"
        finally:
            process.kill()


def connect(service, endpoint):
    user, password = KEYS.values()
    session = boto3.Session(user, password, region_name="us-east-1")
    return session.client(service, endpoint_url=endpoint, config=Config(proxies={}))


@pytest.fixture(scope="module")
def s3(endpoint):
    client = connect("s3", endpoint)
    client.create_bucket(Bucket="store")
    objects = {f"my models/dream/{path}": content for path, content in FILES.items()}
    objects |= {"my models/dream-2/config.json": b"another", "text.txt": TEXT}
    objects |= {"dream.tar": tar_of(MODELS / "tiny-dream")}
    for key, content in objects.items():
        client.put_object(Bucket="store", Key=key, Body=content)
    return client


def daemon_with(folder, endpoint, keys):
    return Daemon(folder / "data", **NO_ACCOUNTS | keys, AWS_ENDPOINT_URL=endpoint, no_proxy="*")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, endpoint, s3):
    with daemon_with(tmp_path_factory.mktemp("daemon"), endpoint, KEYS) as running:
        yield running


def published(s3, prefix, bucket="store"):
    listed = s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
    bodies = {item["Key"]: s3.get_object(Bucket=bucket, Key=item["Key"])["Body"] for item in listed}
    return {key.removeprefix(prefix): sha256(body.read()) for key, body in bodies.items()}


def artifact_hashes(daemon, name):
    return {file["path"]: file["sha256"] for file in daemon.artifact(name)["files"]}


def import_text(daemon, key="text.txt"):
    return daemon.wait(daemon.submit(type="import", kind="corpus", source=f"s3://store/{key}"))


def test_a_prefix_is_imported_quantized_and_published(daemon, s3):
    job = daemon.run(checkpoint="s3://store/my models/dream", destination="s3://store/a b/", **RTN)
    assert hashes_of(daemon, job["checkpoint"]) == {k: sha256(v) for k, v in FILES.items()}
    assert published(s3, "a b/") == artifact_hashes(daemon, job["artifact"])
    assert s3.head_object(Bucket="store", Key=f"a b/{BIG}")["ETag"].endswith('-2"')

    daemon.run(type="publish", artifact=job["artifact"], destination="s3://store/again")
    assert published(s3, "again/") == published(s3, "a b/")


@pytest.fixture(scope="module")
def artifact(daemon):
    return daemon.run(checkpoint="s3://store/my models/dream", **RTN)["artifact"]


def test_the_source_and_other_artifacts_are_never_replaced(daemon, s3, artifact):
    source = "s3://store/my models/dream"
    daemon.run(type="publish", artifact=artifact, destination="s3://store/taken")
    for destination in (source, "s3://store/taken"):
        request = {
            "checkpoint": source,
            "destination": destination,
            "method": "rtn",
            "evaluation": False,
        }
        assert "replaces nothing" in problem(daemon.post("/v1/jobs", json=request), 409)
    request = {"type": "publish", "artifact": artifact, "destination": source}
    problem(daemon.post("/v1/jobs", json=request), 409)
    assert published(s3, "my models/dream/") == {k: sha256(v) for k, v in FILES.items()}


def test_a_locked_bucket_takes_each_file_once(daemon, s3, artifact):
    s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    s3.put_object_lock_configuration(Bucket="locked", ObjectLockConfiguration=lock)
    for _ in range(2):
        daemon.run(type="publish", artifact=artifact, destination="s3://locked")
    hashes = artifact_hashes(daemon, artifact)
    assert published(s3, "", "locked") == hashes
    versions = s3.list_object_versions(Bucket="locked")
    assert (len(versions["Versions"]), versions.get("DeleteMarkers")) == (len(hashes), None)
    big = s3.head_object(Bucket="locked", Key=BIG)
    assert (big["ObjectLockMode"], big["Metadata"]["sha256"]) == ("COMPLIANCE", hashes[BIG])


def test_a_bucket_may_be_in_the_hosts_name(tmp_path, endpoint, s3):
    """libcurl takes any name under localhost for loopback."""
    settings = KEYS | {"QUANTD_S3_ADDRESSING": "virtual"}
    with daemon_with(tmp_path, endpoint.replace("127.0.0.1", "localhost"), settings) as daemon:
        places = {"checkpoint": "s3://store/my models/dream", "destination": "s3://store/virtual"}
        job = daemon.run(**places, **RTN)
        assert published(s3, "virtual/") == artifact_hashes(daemon, job["artifact"])


def test_what_is_absent_is_named(daemon):
    assert "NoSuchKey" in import_text(daemon, "absent")["error"]["detail"]
    job = daemon.wait(daemon.submit(checkpoint="s3://store/absent", **RTN))
    assert "nothing at 'absent'" in job["error"]["detail"]


def test_a_temporary_key_works(tmp_path, endpoint, s3):
    role = {"RoleArn": "arn:minio:iam:::role/unused", "RoleSessionName": "test"}
    given = connect("sts", endpoint).assume_role(**role)["Credentials"]
    keys = dict(zip(KEYS, [given["AccessKeyId"], given["SecretAccessKey"]], strict=True))
    keys["AWS_SESSION_TOKEN"] = given["SessionToken"]
    with daemon_with(tmp_path, endpoint, keys) as daemon:
        assert import_text(daemon)["result"]["sha256"] == sha256(TEXT)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (KEYS | {"AWS_SECRET_ACCESS_KEY": "mistaken"}, "SignatureDoesNotMatch"),
        ({}, "AccessDenied. Start the server with AWS_ACCESS_KEY_ID"),
    ],
)
def test_wrong_or_missing_keys_are_explained(tmp_path, endpoint, s3, keys, words):
    with daemon_with(tmp_path, endpoint, keys) as daemon:
        assert words in import_text(daemon)["error"]["detail"]


def run_recipe(daemon, run, most_kl):
    recipe = re.search(r"```sh\n(#!.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.S)[1]
    variables = {"Q": daemon.url, "QUANTD_TOKEN": daemon.token, "RUN": run, "MOST_KL": most_kl}
    variables |= {"MODEL": "s3://store/dream.tar", "CORPUS": "s3://store/text.txt"}
    variables |= {"DESTINATION": f"s3://store/{run}", "PATH": os.environ["PATH"]}
    return subprocess.run(
        ["sh", "-c", recipe],
        env=variables,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


def job_of(daemon, run):
    jobs = expect(daemon.get("/v1/jobs"), 200)["data"]
    (job,) = [job for job in jobs if job.get("labels") == {"run": run}]
    return job


def test_the_documented_recipe_publishes_and_can_be_run_again(daemon, s3):
    for _ in range(2):
        result = run_recipe(daemon, "good", "10")
        assert result.returncode == 0, result
    assert published(s3, "good/") == artifact_hashes(daemon, job_of(daemon, "good")["artifact"])


def test_a_missed_gate_keeps_the_artifact_and_publishes_nothing(daemon, s3):
    result = run_recipe(daemon, "strict", "1e-12")
    assert result.returncode == 3, result
    assert artifact_hashes(daemon, job_of(daemon, "strict")["artifact"])
    assert not published(s3, "strict/")
