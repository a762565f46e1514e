"""What a job does and says when cuBLASLt, under the emulation, lets it down."""

import re
import shutil

from support import QUANTD, Daemon
from support.small import first_layers

PRODUCT = r"\(\w+ \d+x\d+, stride \d+, align \d+\) = \(.*\) \(.*\)\S* in cuBLASLt 130000"


def generate(folder, **variables):
    """The ended job, and its log."""
    folder.mkdir()
    for file in (QUANTD, *QUANTD.parent.glob("quantd-cpu*.so")):
        shutil.copy(file, folder)
    shutil.copy(QUANTD.parent / "tests/kernels/emulation/quantd-cuda.so", folder)
    variables = {"QUANTD_DEVICE": "cuda", **variables}
    with Daemon(folder / "data", program=folder / "quantd", **variables) as daemon:
        daemon.upload_checkpoint("megrez", first_layers("megrez", folder, 3))
        job = daemon.submit(type="generate", model="megrez", prompts=["It was"], window=2)
        return daemon.wait(job), daemon.get(f"/v1/jobs/{job['id']}/log").text


def test_a_job_runs_without_any_plan_and_says_so(tmp_path):
    job, log = generate(tmp_path / "gpu", QD_EMULATED_PLANS="missing")
    assert (job["error"], job["device"]) == (None, "cuda:0")
    assert job["result"] == generate(tmp_path / "cpu", QUANTD_DEVICE="cpu")[0]["result"]
    assert re.search(f"A slower kernel computes {PRODUCT}: not supported", log)
    assert len(log.splitlines()) < 6


def test_a_failed_product_is_described(tmp_path):
    job, _ = generate(tmp_path / "gpu", QD_EMULATED_PLANS="failing")
    assert re.search(f"multiplying {PRODUCT}: execution failed", job["error"]["detail"])


def test_the_log_names_the_checks_that_failed(tmp_path):
    job, log = generate(tmp_path / "gpu", QD_EMULATED_FLAW="1")
    assert job["error"]["code"] == "device"
    assert "Self-test of cuda:0: FAIL  matmul (dense): c[" in log
    assert "ok  " not in log
