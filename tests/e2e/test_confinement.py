"""No name from a client leads out of its folder. test_uploads.py has the entries of archives."""

import http.client
import json
import shutil
from base64 import b64encode
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from support import MODELS, problem, tar_of
from support.routes import ROUTES

MODEL = MODELS / "tiny-llada"
SHARD = "model-00002-of-00002.safetensors"
SECRET = b"not for clients"


@pytest.fixture(scope="module")
def job(daemon):
    daemon.upload_checkpoint("model", MODEL)
    return daemon.run(checkpoint="model", method="rtn", evaluation=False, name="small")


def test_no_parameter_of_any_route_leads_out(daemon, job):
    """Each in turn climbs towards files of this test's, while the others name what exists."""
    bait = daemon.data.with_name("bait")
    bait.mkdir()
    baited = dict.fromkeys(["file", "worker.log", "diagnostics.json"], SECRET)
    for name, content in baited.items():
        (bait / name).write_bytes(content)
    stored = daemon.stored()
    climbs = [
        slash.join([dots] * depth + tail)
        for dots, slash in [("..", "/"), ("..", "%2F"), ("%2e%2e", "%2f")]
        for depth in (1, 2, 3)
        for tail in (["bait"], ["bait", "file"])
    ] + [str(bait / "file"), str(bait).replace("/", "%2F")]
    real = {
        "id": job["id"],
        "revision": "main",
        "path": "config.json",
        "part": "layers",
        "file": "a",
    }
    with closing(http.client.HTTPConnection(urlsplit(daemon.url).netloc)) as link:
        for method, pattern in ROUTES:
            real["name"] = "model" if "checkpoints" in pattern else "small"
            for key in (key for key in real if f"{{{key}}}" in pattern):
                for climb in climbs:
                    url = pattern.format(**real | {key: climb})
                    link.request(method, url, headers={"Authorization": f"Bearer {daemon.token}"})
                    answer = link.getresponse()
                    assert SECRET not in answer.read()
                    assert answer.status in (404, 405, 412, 422), (method, url)
    assert {file.name: file.read_bytes() for file in bait.iterdir()} == baited
    assert daemon.stored() == stored


@pytest.mark.parametrize("name", ["{}/" + SHARD, "../" * 12 + "{}/" + SHARD, "../" + SHARD, ".."])
def test_an_index_cannot_name_a_shard_outside_its_folder(daemon, tmp_path, name):
    shutil.copy(MODEL / SHARD, tmp_path)
    index = shutil.copytree(MODEL, tmp_path / "model") / "model.safetensors.index.json"
    index.write_text(index.read_text().replace(f'"{SHARD}"', json.dumps(name.format(tmp_path))))
    assert "plain file name" in problem(
        daemon.put("/v1/checkpoints/a", data=tar_of(index.parent)), 422
    )


def test_nor_can_a_resumable_upload_or_a_form(daemon):
    metadata = f"checkpoint YQ==,path {b64encode(b'../out').decode()}"
    headers = {"Tus-Resumable": "1.0.0", "Upload-Length": "1", "Upload-Metadata": metadata}
    assert "'../out'" in problem(daemon.post("/v1/uploads", headers=headers), 422)
    form = {"file": ("../out", b"x")}
    assert "'../out'" in problem(daemon.post("/v1/checkpoints/a", files=form), 422)
