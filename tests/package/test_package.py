"""The Debian package in QUANTD_PACKAGES, or else in dist/. It is unpacked and not installed, which
would add a user and start a service."""

import os
import re
import shutil
import subprocess

import pytest

from support import CORPORA, MODELS, QUANTD, ROOT, Daemon


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def package():
    packages = list((ROOT / os.environ.get("QUANTD_PACKAGES", "dist")).glob("quantd_*.deb"))
    assert packages, "run `./dev package` first"
    return max(packages, key=os.path.getmtime)


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    output_of("dpkg-deb", "--extract", package, folder)
    return folder


def test_the_services_program_runs_a_job(root, tmp_path):
    (service,) = root.glob("**/quantd.service")
    program = root / re.search(r"^ExecStart=/(\S+) serve$", service.read_text(), re.M)[1]
    assert program.resolve().is_relative_to(root)
    with Daemon(tmp_path / "data", program=program) as daemon:
        daemon.upload_checkpoint("model", MODELS / "tiny-llada")
        daemon.upload_corpus("text", CORPORA / "mixed-calibration.jsonl")
        request = {"checkpoint": "model", "corpus": "text", "method": "gptq", "name": "packaged"}
        daemon.run(**request, calibration={"samples": 4, "length": 32}, evaluation=False)
        assert list(daemon.download("packaged", tmp_path / "artifact").glob("*.safetensors"))


def test_it_has_every_cpu_module(root):
    def names(folder):
        return sorted(module.name for module in folder.glob("quantd-cpu*.so"))

    assert names(root / "usr/libexec/quantd") == names(QUANTD.parent) != []


def test_apt_can_meet_its_dependencies(package):
    assert re.search(
        r"^Inst quantd ", output_of("apt-get", "install", "-s", "--reinstall", package), re.M
    )


@pytest.mark.skipif(not shutil.which("nvcc"), reason="without nvcc there is no CUDA module")
def test_the_cuda_module_looks_only_in_nvidias_folder(root):
    module = root / "usr/libexec/quantd/quantd-cuda.so"
    paths = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", output_of("readelf", "--dynamic", module))
    assert paths == ["/usr/local/cuda/lib64"]
    assert "not found" not in output_of("ldd", module)
