"""Hugging Face's own clients, downloading from the daemon."""

import subprocess
import sys
from pathlib import Path

import huggingface_hub as hub
import pytest
import transformers
from checkpoints import random_model
from huggingface_hub import errors

from support.hub import hub_at

REPO = "quantd/small"


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def wanted(daemon, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    random_model(source, "llama")
    (source / "LICENSES").mkdir()
    (source / "LICENSES/a b+é.md").write_text("A side file.")
    (source / "LICENSES/empty.md").touch()
    daemon.upload_checkpoint("source", source)
    daemon.run(checkpoint="source", method="rtn", evaluation=False, format="quantd", name="small")
    return contents(daemon.download("small", tmp_path_factory.mktemp("artifact")))


@pytest.fixture(autouse=True)
def _pointed_at_the_daemon(daemon, wanted, tmp_path):
    with hub_at(daemon, tmp_path):
        yield


def test_the_command_line(wanted, tmp_path):
    program = Path(sys.executable).with_name("hf")
    subprocess.run([program, "download", REPO], check=True)
    subprocess.run([program, "cache", "verify", REPO, "--fail-on-missing-files"], check=True)
    (snapshot,) = tmp_path.glob("hub/models--quantd--small/snapshots/*")
    assert contents(snapshot) == wanted


def test_snapshots(wanted, tmp_path):
    assert contents(hub.snapshot_download(REPO)) == wanted
    hub.snapshot_download(REPO, local_dir=tmp_path / "local", allow_patterns="LICENSES/*")
    assert contents(tmp_path / "local/LICENSES") == {"a b+é.md": b"A side file.", "empty.md": b""}


def test_the_file_system(wanted):
    files = hub.HfFileSystem(skip_instance_cache=True)
    assert files.read_bytes(f"{REPO}/LICENSES/a b+é.md") == b"A side file."
    assert not files.exists(f"{REPO}/absent")
    top = {f"{REPO}/{path.split('/')[0]}" for path in wanted}
    assert set(files.ls(REPO, detail=False)) == top
    assert set(files.glob(f"{REPO}/*.safetensors")) == {p for p in top if p.endswith("tensors")}
    assert sorted(hub.list_repo_files(REPO)) == sorted(wanted)


def test_the_config_and_the_tokenizer():
    assert transformers.AutoConfig.from_pretrained(REPO).num_hidden_layers == 3
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPO)
    assert tokenizer.decode(tokenizer.encode("It was 12."), True) == "It was 12."


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"repo_id": "quantd/absent"}, errors.RepositoryNotFoundError, "no artifact named"),
        ({"repo_id": "other/small"}, errors.RepositoryNotFoundError, "Unset HF_ENDPOINT"),
        ({"revision": "v2"}, errors.RevisionNotFoundError, "Use main"),
        ({"filename": "absent"}, errors.RemoteEntryNotFoundError, "no file 'absent'"),
        ({"token": "hf_wrong"}, errors.HfHubHTTPError, "token is wrong"),
        ({"token": False}, errors.HfHubHTTPError, "needs a token"),
    ],
)
def test_errors_arrive_with_their_class_and_their_cure(changes, error, words):
    with pytest.raises(error, match=words):
        hub.hf_hub_download(**{"repo_id": REPO, "filename": "config.json"} | changes)
