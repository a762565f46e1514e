"""The same jobs on this machine, on Slurm and through Kubernetes."""

import json
import os
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from kubernetes import Kubernetes
from slurm import Slurm

from support import CORPORA, Daemon, expect, run_quantd, wait_until
from support.small import first_layers

DECODING = {"samples": 8, "window": 16, "steps": 4, "prompt_length": 40}
SIZES = {"corpus": "mixed", "calibration": {"samples": 12, "length": 96}}
SIZES |= {"evaluation": DECODING | {"length": 32, "domain_tokens": 24}}
FAIR_CALIB = SIZES | {"checkpoint": "llada", "method": "fair-calib", "scheme": "w4a4"}
FAIR_CALIB |= {"probe": DECODING, "calibration": SIZES["calibration"] | {"epochs": 12}}
CLHA = SIZES | {"checkpoint": "megrez", "method": "clha", "scheme": "w3a16"}
ENDLESS = FAIR_CALIB | {"calibration": {"samples": 64, "length": 96, "epochs": 1000}}
QUICK = {"checkpoint": "llada", "method": "rtn", "evaluation": False}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"llada": first_layers("llada", folder, 3), "megrez": first_layers("megrez", folder, 4)}


def stock(daemon, models):
    daemon.upload_corpus("mixed", CORPORA / "mixed-calibration.jsonl")
    for name, folder in models.items():
        daemon.upload_checkpoint(name, folder)
    return daemon


def outcome(daemon, job):
    job = daemon.wait(job)
    assert job["error"] is None
    return daemon.artifact(job["name"])["files"], daemon.diagnostics(job)


@pytest.fixture(scope="module")
def local(daemon, models):
    stock(daemon, models)
    requests = {"fair-calib": FAIR_CALIB, "clha": CLHA}
    return {key: outcome(daemon, daemon.submit(**each, name=key)) for key, each in requests.items()}


def running(kind):
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder, kind(Path(folder)) as engine:
        engine.set_up()
        yield engine


@pytest.fixture(scope="module")
def slurm():
    yield from running(Slurm)


@pytest.fixture(scope="module")
def kubernetes():
    yield from running(Kubernetes)


@pytest.fixture(params=["slurm", "kubernetes"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def serve(tmp_path, models):
    with ExitStack() as stack:

        def start(engine, **variables):
            data = tmp_path / "it's 100% $data"
            return stock(stack.enter_context(Daemon(data, **engine.variables | variables)), models)

        yield start


def workers_of(job):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_text().split("\0")
            if words[1:2] == ["run"] and job["id"] in words[2]:
                found.append(int(process.name))
    return found


def folder_of(daemon, job):
    return daemon.data / "jobs" / job["id"]


def worker_after_a_block(daemon, job):
    """Stopped, so that the job cannot end before the test has had its turn."""
    wait_until(lambda: list(folder_of(daemon, job).glob("work/model-00002*.safetensors")))
    (worker,) = workers_of(job)
    os.kill(worker, signal.SIGSTOP)
    return worker


def stage_of(daemon, job):
    return (daemon.job(job)["progress"] or {}).get("stage")


def cancel(daemon, job):
    expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)


def test_the_same_bytes_as_on_this_machine_even_across_a_kill(engine, serve, local):
    daemon = serve(engine)
    system = expect(daemon.get("/v1/system"), 200)
    assert system["executors"] == ["local", "slurm", "kubernetes"]
    assert system["executor"] == engine.name
    killed = daemon.submit(**FAIR_CALIB, name="fair-calib")
    whole = daemon.submit(**CLHA, name="clha")
    os.kill(worker_after_a_block(daemon, killed), signal.SIGKILL)
    assert outcome(daemon, killed) == local["fair-calib"]
    assert outcome(daemon, whole) == local["clha"]
    assert (engine.starts(killed), engine.starts(whole)) == (2, 1)
    assert daemon.job(whole)["executor"] == engine.name
    assert engine.is_clear_of(killed)


def test_a_restarted_daemon_finds_its_job_again(engine, serve, local):
    daemon = serve(engine)
    job = daemon.submit(**FAIR_CALIB, name="fair-calib")
    worker = worker_after_a_block(daemon, job)
    for how in (signal.SIGKILL, signal.SIGTERM):
        daemon.stop(how)
        refusal = run_quantd("serve", "--data", daemon.data, "--port", "0")
        assert f"may still be running on {engine.name}" in refusal.stderr
        daemon.start()
        assert daemon.job(job, wait=1)["state"] == "running"
        assert workers_of(job) == [worker]
    daemon.stop()
    os.kill(worker, signal.SIGCONT)
    wait_until(lambda: not workers_of(job))  # it ends while no daemon is there
    daemon.start()
    assert outcome(daemon, job) == local["fair-calib"]
    assert engine.starts(job) == 1


def test_progress_cancel_and_retry(engine, serve):
    daemon = serve(engine, QUANTD_SLOTS="1")
    job, behind = daemon.submit(**ENDLESS), daemon.submit(**QUICK)
    wait_until(lambda: stage_of(daemon, job) == "calibrate")
    assert daemon.job(behind)["state"] == "queued"
    cancel(daemon, job)
    assert daemon.wait(behind)["state"] == "succeeded"
    assert engine.is_clear_of(job)
    assert not workers_of(job)
    expect(daemon.post(f"/v1/jobs/{job['id']}/retry"), 202)
    wait_until(lambda: workers_of(job))
    cancel(daemon, job)
    daemon.stop(signal.SIGKILL)  # the next daemon ends the worker
    daemon.start()
    assert daemon.wait(job)["state"] == "cancelled"
    assert not workers_of(job)


def test_a_long_job_is_cut_to_the_partitions_time(slurm, serve):
    daemon = serve(slurm)
    calibration = {"samples": 512, "length": 256, "epochs": 10000}
    job = daemon.submit(**ENDLESS | {"calibration": calibration})
    assert job["estimate"]["seconds"] > 90 * 60
    wait_until(lambda: workers_of(job))
    assert "01:00:00" <= slurm.describe(job)["TimeLimit"] <= "01:30:00"
    cancel(daemon, job)


def test_a_gpu_is_asked_for_and_the_workers_log_comes_back(engine, serve):
    daemon = serve(engine, QUANTD_DEVICE="cuda")
    job = daemon.wait(daemon.submit(**QUICK))
    if engine.name == "slurm":
        asked = engine.describe(job)
        assert (asked["TresPerNode"], asked["NodeList"]) == ("gres:gpu:1", "n2")
        assert asked["TimeLimit"] in ("00:10:00", "00:11:00")
        megabytes = int(asked["MinMemoryNode"].rstrip("M"))
    else:
        asked = engine.pods_of(job)[0]["spec"]["containers"][0]["resources"]
        assert asked["limits"] == {"nvidia.com/gpu": "1"}
        megabytes = int(asked["requests"]["memory"].rstrip("Mi"))
    assert megabytes == (job["estimate"]["host_bytes"] * 3 // 2 >> 20) + 512
    if job["error"]:  # as on any machine with no GPU
        assert job["error"]["code"] == "device"
        assert job["error"]["detail"] in daemon.get(f"/v1/jobs/{job['id']}/log").text


def test_an_engine_that_is_away_costs_nothing(engine, serve, local):
    daemon = serve(engine)
    job = daemon.submit(**FAIR_CALIB, name="fair-calib")
    worker = worker_after_a_block(daemon, job)
    engine.stop(engine.controller)
    try:
        later = daemon.submit(**QUICK)
        wait_until(lambda: stage_of(daemon, later) == "pending")
        assert daemon.job(later)["progress"]["reason"]
    finally:
        engine.start(engine.controller)
        os.kill(worker, signal.SIGCONT)
    assert outcome(daemon, job) == local["fair-calib"]
    assert daemon.wait(later)["state"] == "succeeded"
    assert (engine.starts(job), engine.starts(later)) == (1, 1)


def test_a_job_that_slurm_preempts_goes_on(slurm, serve, local):
    daemon = serve(slurm)
    job = daemon.submit(**FAIR_CALIB, name="fair-calib")
    worker_after_a_block(daemon, job)
    urgent = ["--partition=urgent", "--nodes=2", "--mem=10", "--output=/dev/null", "--wrap=sleep 2"]
    slurm.call("sbatch", *urgent)
    wait_until(lambda: stage_of(daemon, job) == "pending")
    assert outcome(daemon, job) == local["fair-calib"]
    assert (slurm.starts(job), slurm.describe(job)["Restarts"]) == (1, "1")


def test_a_pod_that_is_deleted_goes_on(kubernetes, serve, local):
    daemon = serve(kubernetes)
    job = daemon.submit(**FAIR_CALIB, name="fair-calib")
    worker = worker_after_a_block(daemon, job)
    name = kubernetes.pods_of(job)[0]["metadata"]["name"]
    kubernetes.kubectl("delete", "pod", name, "--wait=false")
    pending = Path(f"/proc/{worker}/status")
    wait_until(lambda: "ShdPnd:\t0000000000004000" in pending.read_text())  # its SIGTERM
    os.kill(worker, signal.SIGCONT)
    assert outcome(daemon, job) == local["fair-calib"]
    assert kubernetes.starts(job) == 2


def test_a_batch_script_is_used_and_a_refusal_is_passed_on(slurm, serve, tmp_path):
    template = tmp_path / "template.sh"
    template.write_text("#!/bin/sh\n#SBATCH --partition=none\n")
    daemon = serve(slurm, QUANTD_WORKER_TEMPLATE=str(template))
    job = daemon.wait(daemon.submit(**QUICK))
    assert "invalid partition" in job["error"]["detail"].lower()
    daemon.stop()
    template.write_bytes(b'\xef\xbb\xbf#!/bin/sh\r\n# A note\recho "token: $QUANTD_TOKEN."')
    daemon.start()
    expect(daemon.post(f"/v1/jobs/{job['id']}/retry"), 202)
    assert daemon.wait(job)["state"] == "succeeded"
    assert "token: ." in daemon.get(f"/v1/jobs/{job['id']}/log").text


@pytest.mark.parametrize(
    ("directives", "wanted"),
    [
        ("--mem-per-cpu 900M", {"MinMemoryCPU": "900M", "TresPerNode": "gres:gpu:1"}),
        (
            "--mem-per-gpu=2G -G a100:1",
            {"MemPerTres": "gres:gpu:2048", "TresPerJob": "gres:gpu:a100:1"},
        ),
        (
            "--gres gpu:a100:1 --mem 3G --time 5",
            {"TresPerNode": "gres:gpu:a100:1", "MinMemoryNode": "3G", "TimeLimit": "00:05:00"},
        ),
        ("-t 80 --no-requeue -e /dev/null", {"TimeLimit": "01:20:00", "Requeue": "0"}),
    ],
)
def test_a_batch_scripts_own_resources_stand(slurm, serve, tmp_path, directives, wanted):
    template = tmp_path / "template.sh"
    template.write_text(f"#!/bin/sh\n#SBATCH {directives}\necho 'a warning' >&2\n")
    daemon = serve(slurm, QUANTD_WORKER_TEMPLATE=str(template), QUANTD_DEVICE="cuda")
    job = daemon.wait(daemon.submit(**QUICK))
    asked = slurm.describe(job)
    assert {key: asked.get(key) for key in wanted} == wanted
    assert asked["NodeList"] == "n2"
    assert "a warning" in daemon.get(f"/v1/jobs/{job['id']}/log").text


def test_a_pod_templates_own_kind_of_gpu_stands(kubernetes, serve, tmp_path):
    pod = json.loads(Path(kubernetes.variables["QUANTD_WORKER_TEMPLATE"]).read_text())
    limits = {"nvidia.com/mig-3g.40gb": "1"}
    pod["spec"]["containers"][0]["resources"] = {"limits": limits}
    template = tmp_path / "template.json"
    template.write_text(json.dumps(pod))
    daemon = serve(kubernetes, QUANTD_WORKER_TEMPLATE=str(template), QUANTD_DEVICE="cuda")
    job = daemon.wait(daemon.submit(**QUICK))
    assert kubernetes.pods_of(job)[0]["spec"]["containers"][0]["resources"]["limits"] == limits


def test_a_pod_template_that_is_refused_is_passed_on(kubernetes, serve, tmp_path):
    template = tmp_path / "template.json"
    template.write_text('{"spec": {"containers": [{"name": "No!", "image": "quantd"}]}}')
    daemon = serve(kubernetes, QUANTD_WORKER_TEMPLATE=str(template))
    assert "containers[0].name" in daemon.wait(daemon.submit(**QUICK))["error"]["detail"]


@pytest.mark.parametrize(
    ("executor", "template", "flags", "cause"),
    [
        ("lsf", "", [], "local, slurm or kubernetes"),
        ("slurm", "#SBATCH -p gpu", [], "starts with #!"),
        ("slurm", "#!/bin/sh\n#SBATCH --wait", [], "#SBATCH --wait"),
        ("slurm", "#!/bin/sh", ["--device", "cuda:0"], "must be cuda or cpu"),
        ("slurm", "#!/bin/sh", ["--slots", "0"], "--slots must be from 1"),
        ("kubernetes", "spec:\n  containers: []", [], "not YAML"),
        ("kubernetes", '{"spec": {}}', [], "containers[0].image"),
        ("kubernetes", '{"spec": {"containers": [{"image": "a"}]}}', [], "--kubernetes-account"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(
    tmp_path, slurm, executor, template, flags, cause
):
    (tmp_path / "template").write_text(template)
    flags = [*flags, "--executor", executor, "--worker-template", tmp_path / "template"]
    flags += ["--kubernetes-account", tmp_path, "--data", tmp_path / "data", "--port", "0"]
    done = run_quantd("serve", *flags, SLURM_CONF=slurm.variables["SLURM_CONF"])
    assert done.returncode in (1, 2)
    assert cause in done.stderr
