"""The settings of the CUDA image, as its Dockerfile gives them."""

import re
from pathlib import PurePath

from support import Daemon
from support.paths import ROOT

SETTINGS = dict(re.findall(r'(\w+)="?([^\s"]+)', (ROOT / "docker/Dockerfile").read_text()))


def test_it_finds_a_mounted_driver_and_refuses_an_old_one():
    assert "/usr/local/nvidia/lib64" in SETTINGS["LD_LIBRARY_PATH"].split(":")
    assert SETTINGS["NVIDIA_REQUIRE_CUDA"].replace("${CUDA}", SETTINGS["CUDA"]) == "cuda>=13.0"


def test_a_new_data_folder_may_already_have_the_drivers_cache(tmp_path):
    cache = PurePath(SETTINGS["CUDA_CACHE_PATH"]).relative_to(SETTINGS["QUANTD_DATA"])
    (tmp_path / "data" / cache).mkdir(parents=True)
    (tmp_path / "data" / cache / "index").touch()
    with Daemon(tmp_path / "data"):
        assert (tmp_path / "data" / cache / "index").exists()
