"""Publishing adds an artifact to a prefix, and never replaces or deletes what is there."""

import signal

import pytest

from support import CORPORA, MODELS, Daemon, expect, problem, wait_until
from support.bucket import Bucket, error
from support.small import first_layers
from support.sources import NO_ACCOUNTS, files_of, refuse
from support.tensors import edited_copy

RTN = {"method": "rtn", "scheme": "w8a8", "evaluation": False}
BIG = "LICENSE.pdf"  # large enough to go in parts


@pytest.fixture(scope="module")
def server():
    with Bucket() as running:
        yield running


@pytest.fixture
def bucket(server):
    for each in (server.objects, server.hashes, server.seen, server.once, server.pages):
        each.clear()
    server.takes_conditions = True
    return server


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, server):
    """The artifacts `one` and `two` differ in their weights, and `big` has a large file."""

    def negate(tensors):
        tensors |= {name: -tensor for name, tensor in tensors.items()}

    folder = tmp_path_factory.mktemp("publishing")
    models = {"one": first_layers("llada", folder, 1)}
    models["two"] = edited_copy(models["one"], folder / "two", negate)
    models["big"] = edited_copy(models["one"], folder / "big")
    (models["big"] / BIG).write_bytes(bytes(range(256)) * (17 << 12))
    settings = NO_ACCOUNTS | {"AWS_ENDPOINT_URL": server.url, "no_proxy": "*"}
    with Daemon(folder / "data", **settings) as running:
        for name, model in models.items():
            running.upload_checkpoint(f"source-{name}", model)
            running.run(checkpoint=f"source-{name}", name=name, **RTN)
        yield running


def publishing(name):
    return {"type": "publish", "artifact": name, "destination": "s3://b/p"}


def content_of(daemon, name):
    paths = [file["path"] for file in daemon.artifact(name)["files"]]
    return {path: daemon.get(f"/v1/artifacts/{name}/files/{path}").content for path in paths}


def refusal(daemon, request, status=409):
    """The dry run and the submission must agree."""
    paths = ["/v1/jobs?dry_run=true", "/v1/jobs"]
    (detail,) = {problem(daemon.post(path, json=request), status) for path in paths}
    return detail


def failure(daemon, request, code):
    fault = daemon.wait(daemon.submit(**request))["error"]
    assert fault["code"] == code, fault
    return fault["detail"]


def test_the_sources_own_prefix_is_refused_at_submission(daemon, bucket):
    bucket.objects |= {f"p/{k}": v for k, v in files_of(MODELS / "tiny-llada").items()}
    request = RTN | {"checkpoint": "s3://b/p", "destination": "s3://b/p/"}
    assert "name another prefix" in refusal(daemon, request)
    assert {request.path for request in bucket.seen} == {"/b/"}


@pytest.mark.parametrize(
    "path",
    ["config.json", "README.md", "model.safetensors", "m.gguf", "adapter_config.json"],
)
def test_part_of_another_model_is_neither_replaced_nor_joined(daemon, bucket, path):
    bucket.objects[f"p/{path}"] = b"theirs"
    assert path in refusal(daemon, publishing("one"))
    quantizing = RTN | {"checkpoint": "source-one", "destination": "s3://b/p"}
    assert path in refusal(daemon, quantizing)
    assert not bucket.writes()


def test_other_objects_stay(daemon, bucket):
    theirs = {"notes.txt": b"1", "fp16/config.json": b"2", "fp16/model.safetensors": b"3"}
    bucket.objects |= {f"p/{k}": v for k, v in theirs.items()} | {"p-old/config.json": b"4"}
    job = daemon.run(checkpoint="source-one", destination="s3://b/p", **RTN)
    assert bucket.under("p/") == theirs | content_of(daemon, job["artifact"])
    assert bucket.writes()[-1] == ("PUT", "/b/p/quantd.json")


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_an_artifact_is_told_from_another_of_the_same_sizes(daemon, bucket, keeps_metadata):
    one, two = content_of(daemon, "one"), content_of(daemon, "two")
    daemon.run(**publishing("one"))
    shards = {path for path in one if path.endswith(".safetensors")}
    assert all(len(one[path]) == len(two[path]) and one[path] != two[path] for path in shards)
    bucket.objects = {f"p/{path}": one[path] for path in shards}
    if not keeps_metadata:
        bucket.hashes.clear()
    bucket.seen.clear()
    assert ".safetensors, which is not this artifact's" in refusal(daemon, publishing("two"))
    daemon.run(**publishing("one"))
    assert bucket.under("p/") == one
    assert {path for _, path in bucket.writes()} == {f"/b/p/{path}" for path in one.keys() - shards}
    downloads = [each for each in bucket.seen if each.method == "GET" and each.path != "/b/"]
    assert bool(downloads) != keeps_metadata


def test_a_publish_goes_on_after_a_kill(daemon, bucket):
    bucket.once["/b/p/tokenizer.json"] = [lambda request: request.rfile.read(1)]
    job = daemon.submit(**publishing("big"))
    wait_until(lambda: ("PUT", "/b/p/tokenizer.json") in bucket.writes())
    daemon.stop(signal.SIGKILL)
    sent = bucket.under("p/")
    assert BIG in sent
    assert "quantd.json" not in sent
    bucket.seen.clear()
    daemon.start()
    assert daemon.wait(job)["state"] == "succeeded"
    assert bucket.under("p/") == content_of(daemon, "big")
    assert not {path for _, path in bucket.writes()} & {f"/b/p/{path}" for path in sent}


def test_a_store_that_was_away_at_submission_is_looked_at_before_any_write(daemon, bucket):
    bucket.once["/b/"] = [refuse(503)]
    bucket.objects["p/tokenizer.json"] = b"theirs"
    assert "holds tokenizer.json" in failure(daemon, publishing("one"), "conflict")
    assert not bucket.writes()


@pytest.mark.parametrize("path", ["config.json", BIG])
def test_an_object_that_appears_meanwhile_stays(daemon, bucket, path):
    def theirs_first(request):
        bucket.objects[f"p/{path}"] = b"theirs"
        bucket.otherwise(request)
        bucket.hashes.pop(f"p/{path}", None)

    bucket.once[f"/b/p/{path}"] = [theirs_first]
    assert f"holds {path}" in failure(daemon, publishing("big"), "conflict")
    assert bucket.objects[f"p/{path}"] == b"theirs"
    assert "p/quantd.json" not in bucket.objects


def test_a_write_whose_answer_was_lost_is_no_conflict(daemon, bucket):
    def keep_and_fail(request):
        bucket.objects["p/config.json"] = request.body
        request.answer(503)

    bucket.once["/b/p/config.json"] = [keep_and_fail]
    daemon.run(**publishing("one"))
    assert bucket.under("p/") == content_of(daemon, "one")


def test_a_store_without_conditional_writes_is_served(daemon, bucket):
    bucket.takes_conditions = False
    daemon.run(**publishing("one"))
    assert bucket.under("p/") == content_of(daemon, "one")


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (error(403, "AccessDenied"), "must be listed"),
        (error(404, "NoSuchBucket"), "NoSuchBucket"),
        (error(400, "PathStyleRequestNotAllowed"), "--s3-addressing virtual"),
        (b"<html>Sign in</html>", "not a whole"),
        (b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>", "not a whole"),
    ],
)
def test_a_prefix_that_cannot_be_seen_is_not_taken_for_empty(daemon, bucket, page, words):
    bucket.pages["/b/"] = page
    assert words in refusal(daemon, publishing("one"), 422)


def test_a_failed_upload_is_aborted_and_leaves_no_manifest(daemon, bucket):
    late = b"<Error><Code>InternalError</Code><AWSAccessKeyId>hush</AWSAccessKeyId></Error>"
    usual = bucket.otherwise
    bucket.once[f"/b/p/{BIG}"] = [usual, usual, refuse(500), usual, late]
    detail = failure(daemon, publishing("big"), "remote")
    assert f"{BIG}: S3 could not join the parts (InternalError). Retry the job." == detail
    numbers = [each.query["partNumber"] for each in bucket.seen if "partNumber" in each.query]
    assert numbers == ["1", "2", "2"]
    assert (bucket.seen[-1].method, bucket.seen[-1].query) == ("DELETE", {"uploadId": "7"})
    assert "p/quantd.json" not in bucket.objects


@pytest.mark.parametrize("path", ["config.json", BIG])
def test_a_damaged_file_is_not_published(daemon, bucket, path):
    (listed,) = [file for file in daemon.artifact("big")["files"] if file["path"] == path]
    stored = daemon.data / "files" / listed["sha256"]
    whole = stored.read_bytes()
    stored.chmod(0o600)
    stored.write_bytes(b"?" + whole[1:])
    try:
        assert path in failure(daemon, publishing("big"), "damaged")
    finally:
        stored.write_bytes(whole)
    assert not bucket.objects.keys() & {f"p/{path}", "p/quantd.json"}


def test_a_gate_that_is_missed_after_submission_stops_the_publish(daemon, bucket):
    daemon.run(checkpoint="source-one", name="judged", **RTN)
    bucket.once["/b/p/README.md"] = [error(403, "AccessDenied")]
    job = daemon.wait(daemon.submit(**publishing("judged")))
    assert "AccessDenied" in job["error"]["detail"]
    daemon.upload_corpus("math", CORPORA / "math-test.jsonl")
    evaluation = {"corpus": "math", "samples": 16, "window": 16, "steps": 2, "reference": False}
    judging = {"type": "evaluate", "artifact": "judged", "gates": {"kl": 1e-15}}
    failure(daemon, judging | {"evaluation": evaluation}, "gate-missed")
    expect(daemon.post(f"/v1/jobs/{job['id']}/retry"), 202)
    assert "publish_missed_gates" in daemon.wait(job)["error"]["detail"]
    assert "p/quantd.json" not in bucket.objects
    daemon.run(**publishing("judged"), publish_missed_gates=True)
    assert bucket.under("p/") == content_of(daemon, "judged")


@pytest.mark.parametrize(
    ("regions", "signed"),
    [
        ({"AWS_DEFAULT_REGION": "eu-west-1"}, "eu-west-1"),
        ({"AWS_DEFAULT_REGION": "eu-west-1", "AWS_REGION": "cn-north-1"}, "cn-north-1"),
    ],
)
def test_aws_variables_rank_as_in_its_own_tools(tmp_path, bucket, regions, signed):
    bucket.objects["t"] = b"Some text.\n"
    settings = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "no_proxy": "*"}
    settings |= {"AWS_ENDPOINT_URL": f"{bucket.url}/general", "AWS_ENDPOINT_URL_S3": bucket.url}
    with Daemon(tmp_path / "data", **settings, **regions) as daemon:
        daemon.run(type="import", kind="corpus", source="s3://b/t", name="t")
        assert expect(daemon.get("/v1/corpora/t"), 200)["bytes"] == 11
    assert f"/{signed}/s3/aws4_request" in bucket.seen[0].headers["Authorization"]
