"""Imports from servers on loopback, which misbehave on demand."""

import json
import os
import shutil
import signal
import time
from urllib.parse import quote_plus

import pytest

from support import CORPORA, MODELS, Daemon, expect, problem, run_quantd, tar_of, wait_until
from support.sources import (
    NO_ACCOUNTS,
    Hub,
    Site,
    drop,
    files_of,
    hashes_of,
    redirect,
    refuse,
    sha256,
    stall,
)

LLADA = files_of(MODELS / "tiny-llada")
LLADA_HASHES = {path: sha256(content) for path, content in LLADA.items()}
SHARD = "model-00001-of-00002.safetensors"
TEXT = (CORPORA / "prose-calibration.txt").read_bytes()
RTN = {"method": "rtn", "scheme": "w8a8", "evaluation": False}
# Every secret has this word in it.
SECRET = "hush"
ACCOUNTS = {"HF_TOKEN": "hf_hush", "AWS_ACCESS_KEY_ID": "hush1", "AWS_SECRET_ACCESS_KEY": "hush2"}


@pytest.fixture
def site():
    """Named by --allow-host."""
    with Site() as running:
        yield running


@pytest.fixture
def stranger():
    """Not named by --allow-host."""
    with Site() as running:
        yield running


@pytest.fixture
def hub(site):
    """The endpoint of both the Hub and S3."""
    with Hub(cdn=site) as running:
        yield running


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def settings(site, hub, root):
    places = {"HF_ENDPOINT": hub.url, "AWS_ENDPOINT_URL": hub.url, "no_proxy": "*"}
    rules = {"QUANTD_ALLOW_HOST": site.host, "QUANTD_IMPORT_ROOT": str(root)}
    return NO_ACCOUNTS | ACCOUNTS | places | rules


@pytest.fixture
def daemon(tmp_path, settings):
    """Checks at the end that no secret is in the log or in what the API shows."""
    with Daemon(tmp_path / "data", **settings) as running:
        yield running
        for kind in ["jobs", "checkpoints", "corpora", "artifacts"]:
            assert SECRET not in json.dumps(expect(running.get(f"/v1/{kind}"), 200))
    assert SECRET not in running.log.read_text()


def importing(source, kind="checkpoint", **more):
    return {"type": "import", "kind": kind, "source": source, "name": "it", **more}


def failure(daemon, request, code="remote"):
    error = daemon.wait(daemon.submit(**request))["error"]
    assert error
    assert error["code"] == code, error
    return error["detail"]


def corpus_hash(daemon):
    return expect(daemon.get("/v1/corpora/it"), 200)["sha256"]


def test_a_hub_model_comes_without_second_copies_and_the_token_stays_home(daemon, hub, site):
    spare = [
        "original/params.json",
        "pytorch_model.bin",
        "consolidated.safetensors",
        ".gitattributes",
    ]
    side = {"My LICENSE+.md": b"words", "NOTICE": b""}
    hub.add("org/llada", dict.fromkeys(spare, b"spare") | LLADA | side, revision="refs/pr/1")
    daemon.run(**importing("hf://org/llada@refs/pr/1"))
    assert hashes_of(daemon, "it") == LLADA_HASHES | {k: sha256(v) for k, v in side.items()}
    assert expect(daemon.get("/v1/checkpoints/it"), 200)["revision"] == hub.COMMIT
    assert {request.headers["Authorization"] for request in hub.seen} == {"Bearer hf_hush"}
    assert [request.headers["Authorization"] for request in site.seen] == [None, None]


def test_one_request_quantizes_a_hub_model_and_the_next_fetches_no_weights(daemon, hub, site):
    hub.add("llada", LLADA)
    job = daemon.run(checkpoint="hf://llada", **RTN)
    assert SECRET not in daemon.get(f"/v1/artifacts/{job['artifact']}/files/quantd.json").text
    assert len(site.seen) == 2
    daemon.run(checkpoint="hf://llada", **RTN)
    assert len(site.seen) == 2


def test_a_damaged_copy_is_fetched_again(daemon, hub, site):
    hub.add("llada", LLADA)
    daemon.run(**importing("hf://llada"))
    stored = daemon.data / "files" / LLADA_HASHES[SHARD]
    stored.chmod(0o600)
    stored.write_bytes(LLADA[SHARD][:-1] + b"?")
    daemon.run(**importing("hf://llada"))
    assert [request.path for request in site.seen[2:]] == [f"/{SHARD}"]
    assert stored.read_bytes() == LLADA[SHARD]


def test_a_corpus_is_one_file_of_a_dataset(daemon, hub):
    files = {f"data/{i}.txt": b"other" for i in range(4)} | {"data/train.txt": TEXT}
    hub.add("datasets/org/text", files, revision="refs/convert/x", folder="/data")
    source = "hf://datasets/org/text@refs/convert/x/data/"
    assert "no file data/absent" in failure(daemon, importing(source + "absent", "corpus"))
    daemon.run(**importing(source + "train.txt", "corpus"))
    assert corpus_hash(daemon) == sha256(TEXT)


def test_the_hubs_refusals_are_explained(daemon, hub):
    for status, code, words in [
        (403, "GatedRepo", "Accept its terms"),
        (404, "RevisionNotFound", "no such revision"),
        (401, "", "does not exist, or is private"),
    ]:
        hub.pages["/api/models/org/m/revision/main"] = refuse(status, {"X-Error-Code": code})
        assert words in failure(daemon, importing("hf://org/m"))


@pytest.mark.parametrize("path", [SHARD, "tokenizer.json"])
def test_wrong_bytes_are_caught_and_a_retry_fetches_only_that_file(daemon, hub, site, path):
    hub.add("org/llada", LLADA)
    server, page = (site, f"/{path}") if path == SHARD else (hub, f"/cache/{path}")
    server.once[page] = [LLADA[path][:-1] + b"?"]
    job = daemon.wait(daemon.submit(**importing("hf://org/llada")))
    assert f"{path}: Its content does not have the hash" in job["error"]["detail"]
    expect(daemon.post(f"/v1/jobs/{job['id']}/retry"), 202)
    assert daemon.wait(job)["state"] == "succeeded"
    assert hashes_of(daemon, "it") == LLADA_HASHES
    assert len(site.seen) == 2 + (path == SHARD)


def test_a_listing_is_not_trusted(daemon, hub, site):
    hub.add("org/lacking", {path: LLADA[path] for path in LLADA if path != SHARD})
    assert f"{SHARD} is missing" in failure(daemon, importing("hf://org/lacking"), "invalid")
    index = {"model.safetensors.index.json": b'{"weight_map": {"w": "../../out.safetensors"}}'}
    hub.add("org/escaping", LLADA | index | {"../../out.safetensors": b"x"})
    assert "plain file name" in failure(daemon, importing("hf://org/escaping"), "invalid")

    shards = {f"{i}.safetensors": b"x" for i in range(256)}
    index = json.dumps({"weight_map": {path: path for path in shards}}).encode()
    for entry in hub.add("org/huge", shards | LLADA | {"model.safetensors.index.json": index}):
        entry["size"] = 4 << 40 if "lfs" in entry else entry["size"]
    assert "Free some space" in failure(daemon, importing("hf://org/huge"), "no-space")
    assert not site.seen

    for entry in hub.add("org/longer", LLADA):
        entry["size"] -= entry["path"] == SHARD
    assert "longer than" in failure(daemon, importing("hf://org/longer"))


def test_an_archive_survives_more_drops_than_there_are_retries(daemon, site):
    archive = tar_of(MODELS / "tiny-llada")
    site.pages["/m.tar"] = archive
    site.once["/m.tar"] = [drop(archive, 1000)] * 8
    daemon.run(**importing(f"http://me:hush@{site.host}/m.tar?key=hush"))
    assert hashes_of(daemon, "it") == LLADA_HASHES
    assert site.ranges("/m.tar") == [None] + [f"bytes={n}000-" for n in range(1, 9)]
    assert site.seen[-1].query == {"key": "hush"}
    assert site.seen[-1].headers["Authorization"].startswith("Basic ")


@pytest.mark.parametrize("honour", [(), ("Range",), ("Range", "If-Range")])
def test_two_versions_of_a_file_are_never_joined(daemon, site, honour):
    site.once["/t"] = [drop(TEXT.upper(), 5000)]
    site.pages["/t"] = lambda request: request.send_file(TEXT, honour=honour)
    daemon.run(**importing(f"{site.url}/t", "corpus"))
    assert corpus_hash(daemon) == sha256(TEXT)


def test_a_download_goes_on_after_a_kill(daemon, hub, site):
    hub.add("org/llada", LLADA)
    site.once[f"/{SHARD}"] = [stall(LLADA[SHARD], 50_000)]
    job = daemon.submit(**importing("hf://org/llada"))
    partial = "jobs/*/imports/*/partial/*"
    wait_until(
        lambda: site.seen and 50_000 in [p.stat().st_size for p in daemon.data.glob(partial)]
    )
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert daemon.wait(job)["state"] == "succeeded"
    assert site.ranges(f"/{SHARD}") == [None, "bytes=50000-"]
    assert hashes_of(daemon, "it") == LLADA_HASHES


@pytest.mark.parametrize("page", [stall(TEXT, 5000), refuse(503, {"Retry-After": 300})])
def test_a_cancel_ends_a_stall_or_a_wait(daemon, site, page):
    site.once["/t"], site.pages["/t"] = [page], TEXT
    job = daemon.submit(**importing(f"{site.url}/t", "corpus"))
    wait_until(lambda: site.seen)
    start = time.monotonic()
    assert expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)["state"] == "cancelled"
    expect(daemon.post(f"/v1/jobs/{job['id']}/retry"), 202)
    assert daemon.wait(job)["state"] == "succeeded"
    assert time.monotonic() - start < 20
    assert corpus_hash(daemon) == sha256(TEXT)


@pytest.mark.parametrize("header", [{"Retry-After": 1}, {"RateLimit": '"api";r=0;t=1'}])
def test_a_rate_limit_is_waited_out(daemon, site, header):
    site.once["/t"], site.pages["/t"] = [refuse(429, header)], TEXT
    daemon.run(**importing(f"{site.url}/t", "corpus"))
    assert site.seen[1].time - site.seen[0].time >= 1


def test_lasting_faults_fail_at_once(daemon, site):
    site.pages["/busy"] = refuse(429, {"Retry-After": 86400})
    site.pages["/loop"] = redirect("/loop")
    site.pages["/t"] = TEXT
    for path, words in [("absent", "404"), ("busy", "86400 seconds"), ("loop", "redirects more")]:
        assert words in failure(daemon, importing(f"{site.url}/{path}?key=hush", "corpus"))
    assert len(site.ranges("/absent")) == 1
    wrong = importing(f"{site.url}/t", "corpus", sha256="0" * 64)
    assert sha256(TEXT) in failure(daemon, wrong, "invalid")


def test_no_url_or_redirect_reaches_a_host_that_is_not_allowed(daemon, site, stranger, hub, root):
    for url in [stranger.url, hub.url]:
        response = daemon.post("/v1/jobs", json=importing(f"{url}/t", "corpus"))
        assert "--allow-host" in problem(response, 422)
    for url in [stranger.url, f"http://localhost:{stranger.server_port}", hub.url]:
        site.pages["/t"] = redirect(f"{url}/t")
        assert "--allow-host" in failure(daemon, importing(f"{site.url}/t", "corpus"), "invalid")
    assert not hub.seen

    hub.pages["/api/models/m/revision/main"] = redirect(stranger.url)
    assert "--allow-host" in failure(daemon, importing("hf://m"), "invalid")
    (root / "t").write_bytes(TEXT)
    site.pages["/t"] = redirect((root / "t").as_uri())
    assert "other than http" in failure(daemon, importing(f"{site.url}/t", "corpus"))
    assert not stranger.seen


def test_a_proxy_carries_requests_for_allowed_hosts_only(tmp_path, settings, site, stranger):
    with Site() as proxy:
        proxy.pages[f"{site.url}/t"] = redirect(f"{stranger.url}/t")
        settings |= {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        with Daemon(tmp_path / "data", **settings) as daemon:
            assert "--allow-host" in failure(
                daemon, importing(f"{site.url}/t", "corpus"), "invalid"
            )
    assert [request.path for request in proxy.seen] == [f"{site.url}/t"]
    assert not stranger.seen


@pytest.fixture
def proxy(tmp_path, settings, hub):
    """Only it knows the host cdn.invalid. The daemon behind it asks no name server."""
    with Site() as running:
        settings |= {
            "http_proxy": running.url,
            "no_proxy": "127.0.0.1",
            "RES_OPTIONS": "attempts:0",
        }
        hub.add("org/llada", LLADA)
        for path in LLADA.keys() & {page[1:] for page in hub.cdn.pages}:
            url = f"http://cdn.invalid/{path}"
            hub.pages[f"/org/llada/resolve/{hub.COMMIT}/{path}"] = redirect(url)
            running.pages[url] = LLADA[path]
        with Daemon(tmp_path / "data", **settings) as running.daemon:
            yield running


def test_the_hubs_large_files_come_through_a_proxy_without_its_token(proxy):
    proxy.daemon.run(**importing("hf://org/llada"))
    assert hashes_of(proxy.daemon, "it") == LLADA_HASHES
    assert [request.headers["Authorization"] for request in proxy.seen] == [None, None]


def test_a_proxy_is_no_way_round_the_address_rule(proxy, hub, stranger):
    daemon = proxy.daemon
    for url in [stranger.url, f"http://localhost:{stranger.server_port}", proxy.url]:
        hub.pages[f"/org/llada/resolve/{hub.COMMIT}/{SHARD}"] = redirect(f"{url}/{SHARD}")
        assert "private address" in failure(daemon, importing("hf://org/llada"), "invalid")
    job = daemon.wait(daemon.submit(**importing("hf://absent", webhook="http://cdn.invalid/hook")))
    delivery = wait_until(lambda: daemon.job(job)["webhook_delivery"])
    assert "did not go through the proxy" in delivery["detail"]
    assert "--allow-host cdn.invalid" in delivery["detail"]
    assert not proxy.seen
    assert not stranger.seen


def test_a_folder_of_links_is_copied(daemon, root):
    snapshot = root / "snapshots" / "a b"
    snapshot.mkdir(parents=True)
    for path, content in LLADA.items():
        (root / sha256(content)).write_bytes(content)
        (snapshot / path).symlink_to(f"../../{sha256(content)}")
    daemon.run(**importing(snapshot.as_uri()))
    assert hashes_of(daemon, "it") == LLADA_HASHES
    (snapshot / SHARD).write_bytes(b"changed later")
    assert daemon.get(f"/v1/checkpoints/it/files/{SHARD}").content == LLADA[SHARD]

    (root / "t.txt").write_bytes(TEXT)
    daemon.run(**importing("file://t.txt", "corpus"))
    assert corpus_hash(daemon) == sha256(TEXT)


def test_nothing_outside_the_root_is_read(daemon, root):
    outside = root.with_name("root-beside")
    outside.write_bytes(TEXT)
    (root / "link").symlink_to(outside)
    sources = [outside.as_uri(), "file://../root-beside", "file://link", "file://../absent"]
    (message,) = {
        problem(daemon.post("/v1/jobs", json=importing(source, "corpus")), 422)
        for source in sources
    }
    assert "--import-root" in message

    model = shutil.copytree(MODELS / "tiny-llada", root / "model")
    (model / "LICENSE").symlink_to(outside)
    assert "leads outside" in failure(daemon, importing("file://model"), "invalid")
    (model / "LICENSE").unlink()
    os.mkfifo(model / "LICENSE")
    assert "LICENSE: This is neither" in failure(daemon, importing("file://model"), "invalid")


@pytest.mark.parametrize(
    ("spell", "note"),
    [
        (lambda key: "".join(f"&#{ord(letter)};" for letter in key), ""),
        (quote_plus, "<EncodingType>url</EncodingType>"),
    ],
)
def test_an_s3_listing_is_paged_and_its_keys_decoded(daemon, hub, spell, note):
    files = LLADA | {"é & a+b LICENSE.md": b"words"}
    items = [
        f"<Contents><Key>{spell(f'm/{path}')}</Key><Size>{len(content)}</Size></Contents>"
        for path, content in files.items()
    ]
    more = "<NextContinuationToken>a/b+=</NextContinuationToken>"
    pages = {None: "".join(items[:4]) + more, "a/b+=": "".join(items[4:])}

    def page(request):
        inside = pages[request.query.get("continuation-token")] + note
        request.answer(200, f"<ListBucketResult>{inside}</ListBucketResult>".encode())

    hub.pages |= {"/b/": page} | {f"/b/m/{path}": content for path, content in files.items()}
    daemon.run(**importing("s3://b/m"))
    assert hashes_of(daemon, "it") == {path: sha256(content) for path, content in files.items()}


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("QUANTD_IMPORT_ROOT", __file__, "--import-root"),
        ("QUANTD_ALLOW_HOST", "http://store", "--allow-host"),
        ("QUANTD_S3_ADDRESSING", "host", "--s3-addressing"),
        ("HF_ENDPOINT", "store", "--hub-endpoint"),
        ("AWS_ACCESS_KEY_ID", "hush", "AWS_SECRET_ACCESS_KEY"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(tmp_path, variable, value, words):
    result = run_quantd(
        "serve", "--data", tmp_path, "--port", "0", **NO_ACCOUNTS | {variable: value}
    )
    assert result.returncode
    assert words in result.stderr
