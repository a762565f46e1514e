"""The Hub's download protocol, on the wire. tests/peers/test_hub.py has the real clients."""

import hashlib
import shutil

import pytest

from support import MODELS, expect, problem

API = "/api/models/quantd/small"
EXTRA = {"LICENSES/a b+é.md": b"one", "LICENSES.md": b""}
EXTRA |= {
    "custom_generate/generate.py": b"from .deep.b import c",
    "custom_generate/deep/b.py": b"two",
}
JOB = {"checkpoint": "org--model..1-", "method": "rtn", "evaluation": False, "format": "quantd"}


@pytest.fixture(scope="module", autouse=True)
def artifact(daemon, tmp_path_factory):
    source = shutil.copytree(MODELS / "tiny-llada", tmp_path_factory.mktemp("source") / "model")
    for path, data in EXTRA.items():
        (source / path).parent.mkdir(exist_ok=True)
        (source / path).write_bytes(data)
    daemon.upload_checkpoint(JOB["checkpoint"], source)
    daemon.run(**JOB, name="small")
    return daemon.artifact("small")


def kinds(response):
    return {entry["path"]: entry["type"] for entry in expect(response, 200)}


def test_every_listed_file_resolves_at_the_commit(daemon, artifact):
    model = expect(daemon.get(f"{API}?expand=sha&expand=siblings&blobs=True"), 200)
    commit = artifact["sha256"][:40]
    assert (model["id"], model["sha"]) == ("quantd/small", commit)
    assert expect(daemon.get(f"{API}/revision/{commit}"), 200) == model
    tree = expect(daemon.get(f"{API}/tree/{commit}?recursive=True&expand=False"), 200)
    files = [entry for entry in tree if entry["type"] == "file"]
    paths = [file["path"] for file in artifact["files"]]
    assert [f["path"] for f in files] == [s["rfilename"] for s in model["siblings"]] == paths
    for file in files:
        url = f"/quantd/small/resolve/main/{file['path']}"
        headers, content = daemon.request("HEAD", url).headers, daemon.get(url).content
        assert headers["X-Repo-Commit"] == commit
        assert headers["ETag"] == f'"{file["lfs"]["oid"]}"'
        assert file["lfs"]["oid"] == hashlib.sha256(content).hexdigest()
        assert int(headers["Content-Length"]) == file["size"] == len(content)


def test_a_download_resumes(daemon):
    url = "/quantd/small/resolve/main/custom_generate/deep/b.py"
    response = daemon.get(url, headers={"Range": "bytes=1-"})
    assert (response.status_code, response.content) == (206, b"wo")


def test_folders(daemon):
    root = kinds(daemon.get(f"{API}/tree/main?recursive=false"))
    assert [path for path in root if "LICENSES" in path] == ["LICENSES.md", "LICENSES"]
    code = {"custom_generate/generate.py": "file", "custom_generate/deep": "directory"}
    assert kinds(daemon.get(f"{API}/tree/main/custom_generate")) == code
    deep = kinds(daemon.get(f"{API}/tree/main/custom_generate%2Fdeep"))
    assert deep == {"custom_generate/deep/b.py": "file"}
    wanted = code | {"LICENSES/a b+é.md": "file"}
    form = {"paths": [*wanted, "absent"], "expand": False}
    assert kinds(daemon.post(f"{API}/paths-info/main", data=form)) == wanted


@pytest.mark.parametrize(
    ("url", "code", "word"),
    [
        ("/api/models/quantd/absent", "RepoNotFound", "'absent'"),
        (f"/api/models/quantd/{JOB['checkpoint']}", "RepoNotFound", "checkpoint"),
        ("/api/models/other/small", "RepoNotFound", "HF_ENDPOINT"),
        ("/gpt2/resolve/main/config.json", "RepoNotFound", "HF_ENDPOINT"),
        (f"{API}/revision/refs%2Fpr%2F1", "RevisionNotFound", "'refs/pr/1'"),
        (f"/quantd/small/resolve/{'0' * 40}/config.json", "RevisionNotFound", "main"),
        (f"{API}/tree/main/additional_chat_templates", "EntryNotFound", "folder"),
        (f"{API}/tree/main/LICENSES.", "EntryNotFound", "'LICENSES.'"),
        ("/quantd/small/resolve/main/a%0D%0Ab", "EntryNotFound", "'a??b'"),
    ],
)
def test_what_is_absent_has_the_hubs_code(daemon, artifact, url, code, word):
    problem(daemon.get(url), 404)
    headers = daemon.request("HEAD", url).headers
    assert headers["X-Error-Code"] == code
    assert word in headers["X-Error-Message"]
    if code == "EntryNotFound" and "resolve" in url:
        assert headers["X-Repo-Commit"] == artifact["sha256"][:40]


def test_a_users_hub_token_is_refused_and_not_logged(daemon):
    response = daemon.get(API, headers={"Authorization": "Bearer hf_private"})
    assert "token is wrong" in problem(response, 401)
    assert "hf_private" not in daemon.log.read_text() + response.text + str(response.headers)


def test_the_commit_follows_the_content(daemon):
    commits = []
    for scheme in ("w4a16", "w8a16", "w4a16"):
        daemon.run(**JOB, scheme=scheme, name="reused")
        commits.append(expect(daemon.get("/api/models/quantd/reused"), 200)["sha"])
        expect(daemon.delete("/v1/artifacts/reused"), 204)
    assert commits[0] == commits[2] != commits[1]


@pytest.mark.parametrize("name", ["a--b", "a..b", "a.", "a-", "a.git"])
def test_a_name_that_hub_clients_reject_is_refused(daemon, name):
    assert f"'{name}'" in problem(daemon.post("/v1/jobs", json=JOB | {"name": name}), 422)


def test_a_default_name_suits_the_hub(daemon):
    job = daemon.run(**JOB)
    assert job["name"].startswith("org-model.1-w4a16-")
