"""Which GPUs get jobs, and what is said of the others, on made-up hosts with emulated GPUs."""

import json
import subprocess

import pytest

from support import CORPORA, MODELS, Daemon, expect, wait_until
from support.daemon import environment_with
from support.emulation import installed
from support.small import first_layers

RTN = {"checkpoint": "llada", "method": "rtn", "evaluation": False}
NO_DRIVER = {"QD_EMULATED_DRIVER": "0"}
NO_GPU = {"QD_EMULATED_DEVICES": "0"}


class Host:
    """A folder with the program, the emulation's faults, and a /dev and /sys of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.program = installed(folder)
        self.variables = {
            "QUANTD_DEVICE": "auto",
            "QUANTD_SYSTEM_ROOT": str(folder),
            "QD_EMULATED_FAULTS": str(folder),
        }

    def add(self, path, text=""):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def plug(self, vendor="0x10de", kind="0x030200", driver=None):
        card = "sys/bus/pci/devices/0000:17:00.0"
        self.add(f"{card}/vendor", f"{vendor}\n")
        self.add(f"{card}/class", f"{kind}\n")
        if driver:
            self.add(f"sys/bus/pci/drivers/{driver}/bind")
            (self.folder / card / "driver").symlink_to(f"../../drivers/{driver}")

    def run(self, *arguments, **variables):
        return subprocess.run(
            [self.program, *arguments],
            env=environment_with(self.variables | variables),
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def reasons(self, *arguments, **variables):
        devices = json.loads(self.run("devices", *arguments, **variables).stdout)
        return {device["id"]: device.get("reason") for device in devices}

    def serve(self, **variables):
        return Daemon(self.folder / "data", program=self.program, **self.variables | variables)


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return Host(tmp_path)


@pytest.fixture(scope="module")
def llada(tmp_path_factory):
    return first_layers("llada", tmp_path_factory.mktemp("model"), 1)


def unavailable(daemon):
    system = expect(daemon.get("/v1/system"), 200)
    return {device["id"]: device["reason"] for device in system["unavailable_devices"]}


def reason_of(daemon, job):
    return (daemon.job(job)["progress"] or {}).get("reason", "")


def assert_refused(ended, cause):
    assert ended.returncode == 1
    assert cause in ended.stderr
    assert "--device cpu" in ended.stderr


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("taken", "other programs have filled its memory"),
        ("held", "exclusive mode"),
        ("old", "compute capability is 7.5, and quantd needs 8.0"),
        ("poolless", "memory pools"),
        ("prohibited", "Prohibited"),
    ],
)
def test_a_gpu_that_cannot_be_used_says_why_and_leaves_the_job_to_another(host, fault, cause):
    host.add(f"{fault}-0")
    host.variables["QD_EMULATED_DEVICES"] = "2"
    reasons = host.reasons()
    assert cause in reasons["cuda:0"]
    assert reasons["cuda:1"] is None
    assert "free_bytes" in host.run("free").stdout
    with host.serve() as daemon:
        assert unavailable(daemon) == {"cuda:0": reasons["cuda:0"]}
        assert daemon.log.read_text().count(reasons["cuda:0"]) == 1


def test_jobs_pass_over_an_old_gpu_and_a_full_one(host, llada):
    host.add("old-0")
    with host.serve(QD_EMULATED_DEVICES="3") as daemon:
        daemon.upload_checkpoint("llada", llada)
        host.add("taken-1")
        job = daemon.run(**RTN, devices=3)
        assert job["device"] == "cuda:2"
        assert job["estimate"]["least_device_bytes"] > 0
        assert list(unavailable(daemon)) == ["cuda:0", "cuda:1"]


def test_a_job_waits_for_full_gpus_and_says_why(host, llada):
    host.add("taken-0")
    host.add("held-1")
    with host.serve(QD_EMULATED_DEVICES="2") as daemon:
        daemon.upload_checkpoint("llada", llada)
        job = daemon.submit(**RTN, devices=2)
        reason = wait_until(lambda: reason_of(daemon, job))
        assert "cuda:0 (CUDA failed while opening the GPU: other programs" in reason
        assert "exclusive mode" in reason
        assert daemon.job(job)["state"] == "queued"
        for fault in ("taken-0", "held-1"):
            (host.folder / fault).unlink()
        job = daemon.wait(job)
        assert (job["state"], job["device"]) == ("succeeded", "cuda:0,1")
        assert daemon.get(f"/v1/jobs/{job['id']}/log").text == ""
        assert unavailable(daemon) == {}
        assert daemon.log.read_text().count("can be used again") == 2


def test_a_job_waits_for_room_for_its_workspace_and_then_fits(host, llada):
    request = RTN | {"method": "gptq", "corpus": "mixed"}
    request["calibration"] = {"samples": 2, "length": 16}
    with host.serve() as daemon:
        daemon.upload_checkpoint("llada", llada)
        daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
        estimate = expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)["estimate"]
        needed = estimate["least_device_bytes"] + estimate["workspace_bytes"]
        host.add("free-0", str(needed - 1))
        waiting = daemon.submit(**request)
        assert f"{needed >> 20} MiB" in wait_until(lambda: reason_of(daemon, waiting))
        expect(daemon.post(f"/v1/jobs/{waiting['id']}/cancel"), 200)
        host.add("free-0", str(needed))
        assert daemon.run(**request)["device"] == "cuda:0"

        # GPTQ holds an fp32 copy of its largest linear, which is the gate and up together.
        config = json.loads((llada / "config.json").read_text())
        plain = expect(daemon.post("/v1/jobs?dry_run=true", json=RTN), 200)["estimate"]
        largest = 2 * config["mlp_hidden_size"] * config["d_model"]
        assert estimate["workspace_bytes"] >= plain["workspace_bytes"] + 4 * largest


@pytest.mark.parametrize(
    ("variables", "fault", "cause"),
    [
        ({"QD_EMULATED_DRIVER": "12040"}, "none", "for CUDA 12.4, and this build has 13.0"),
        (NO_DRIVER, "none", "libcuda.so.1 cannot be loaded"),
        (NO_GPU | {"CUDA_VISIBLE_DEVICES": "3"}, "none", "CUDA_VISIBLE_DEVICES is set"),
        ({}, "old-0", "compute capability is 7.5"),
        ({}, "quantd-cuda.so", "back end cannot be loaded (quantd-cuda.so"),
    ],
)
def test_auto_refuses_the_cpu_on_a_host_with_a_gpu(host, llada, variables, fault, cause):
    host.add("dev/nvidia0")
    host.add(fault)
    host.add("job/job.json", "{}")
    host.variables |= variables
    assert_refused(host.run("serve", "--data", host.folder / "data", "--port", "0"), cause)
    assert_refused(host.run("run", host.folder / "job"), cause)
    assert_refused(host.run("quantize", llada, "--method", "rtn", "-o", host.folder / "out"), cause)
    assert not (host.folder / "job/result.json").exists()
    with host.serve(QUANTD_DEVICE="cpu") as daemon:
        (reason,) = unavailable(daemon).values()
        assert cause in reason
        assert reason in host.reasons().values()


def test_a_worker_started_by_hand_refuses_a_full_gpu(host):
    host.add("taken-0")
    host.add("job/job.json", "{}")
    assert_refused(host.run("run", host.folder / "job"), "filled its memory")


def test_naming_an_unfit_gpu_is_refused_though_another_is_fit(host):
    host.add("old-1")
    arguments = ["serve", "--data", host.folder / "data", "--device", "cuda:0,1"]
    assert_refused(host.run(*arguments, QD_EMULATED_DEVICES="2"), "cuda:1 (emulated GPU)")


def test_only_the_gpus_that_are_named_are_opened(host):
    host.add("taken-1")
    host.variables["QD_EMULATED_DEVICES"] = "2"
    assert not any(host.reasons("--device", "cuda:0").values())
    with host.serve(QUANTD_DEVICE="cuda:0") as daemon:
        assert unavailable(daemon) == {}


@pytest.mark.parametrize(
    ("card", "variables", "cause"),
    [
        ({}, {}, "kernel module does not drive"),
        ({"driver": "nouveau", "kind": "0x030000"}, {}, "kernel module does not drive"),
        ({"driver": "nvidia"}, {"NVIDIA_VISIBLE_DEVICES": "all"}, "without --gpus"),
        ({}, {"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, "kernel module does not drive"),
        ({"driver": "nvidia"}, {"NVIDIA_VISIBLE_DEVICES": "void"}, None),
        ({"driver": "vfio-pci"}, {}, None),
        ({"vendor": "0x1002"}, {}, None),
        ({"kind": "0x040300"}, {}, None),  # a sound chip
    ],
)
def test_the_bus_shows_a_gpu_that_has_no_driver(host, card, variables, cause):
    host.plug(**card)
    reasons = host.reasons(**NO_DRIVER, **variables)
    assert cause in reasons["cuda"] if cause else reasons == {"cpu": None}


@pytest.mark.parametrize("sign", ["dev/nvidia3", "usr/lib/wsl/lib/libcuda.so.1"])
def test_a_gpu_counts_until_it_is_hidden_on_purpose(host, sign):
    host.add(sign)
    assert host.reasons(**NO_DRIVER)["cuda"]
    for value in ("", "-1", "NoDevFiles"):
        assert host.reasons(**NO_DRIVER, CUDA_VISIBLE_DEVICES=value) == {"cpu": None}


@pytest.mark.parametrize("variables", [NO_DRIVER, NO_GPU])
def test_a_host_with_no_gpu_takes_the_cpu_without_a_word(host, variables):
    host.add("dev/nvidiactl")
    with host.serve(**variables) as daemon:
        daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
        job = daemon.run(**RTN)
        assert (job["device"], job["estimate"]["workspace_bytes"]) == ("cpu", 0)
        assert unavailable(daemon) == {}
        assert "cannot be used" not in daemon.log.read_text()
    assert "free_bytes" in host.run("free", **variables).stdout
    assert "CUDA" in host.run("selftest", "--device", "cuda", **variables).stderr


def test_the_client_says_why_it_waits(host, llada):
    host.add("taken-0")
    command = [host.program, "quantize", llada, "--method", "rtn", "-o", host.folder / "out"]
    environment = environment_with(host.variables)
    log = host.folder / "client.log"
    with log.open("w") as errors, subprocess.Popen(command, env=environment, stderr=errors) as run:
        try:
            wait_until(lambda: "other programs have filled its memory" in log.read_text())
        finally:
            run.terminate()
