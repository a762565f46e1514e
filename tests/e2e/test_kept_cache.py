"""Whether one build of quantd reuses what another has cached."""

import shutil

import pytest

from support import MODELS, QUANTD, Daemon


@pytest.mark.parametrize("variables", [{}, {"QUANTD_DATA_KEPT": "1"}])
def test_another_build_reuses_the_cache_only_if_told_to(tmp_path, variables):
    for file in (QUANTD, *QUANTD.parent.glob("quantd-cpu*.so")):
        shutil.copy(file, tmp_path)
    other = tmp_path / "quantd"
    other.write_bytes(other.read_bytes() + b"another build")
    calibration = {"samples": 2, "length": 32, "generated": 0.5}
    reused = []
    for program in (QUANTD, other):
        with Daemon(tmp_path / "data", program=program, **variables) as daemon:
            daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
            job = daemon.run(
                checkpoint="megrez", method="gptq", calibration=calibration, evaluation=False
            )
            reused.append("samples_reused" in job["result"])
    assert reused == [False, bool(variables)]
