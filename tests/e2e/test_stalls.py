"""Another server or program that hangs holds up only the job that waits for it."""

import os

from support import MODELS, Daemon, expect, wait_until
from support.sources import Site, stall

TEXT = b"Some text for a corpus.\n" * 1000

# The first submission hangs until the test reads from the pipe. The others run at once.
SBATCH = """#!/bin/sh
[ "$1" = --version ] && exit
mkdir "$0.first" 2>/dev/null && echo >"$0.pipe"
until [ "${1##*/}" = slurm.sh ]; do shift; done
sh "$@" >/dev/null 2>&1
"""


def importing(url, **more):
    return {"type": "import", "kind": "corpus", "source": url, **more}


def hang(request):
    request.rfile.read(1)


def test_receivers_that_never_answer_delay_no_other(tmp_path):
    with Site() as site, Daemon(tmp_path / "data", QUANTD_ALLOW_HOST=site.host) as daemon:
        site.pages |= {"/t": TEXT, "/good": b""} | {f"/dead{i}": hang for i in range(4)}
        hooks = [f"{site.url}/dead{i % 4}?job={i}" for i in range(8)]
        dead = [daemon.run(**importing(f"{site.url}/t", webhook=hook)) for hook in hooks]
        good = daemon.run(**importing(f"{site.url}/t", webhook=f"{site.url}/good"))
        assert wait_until(lambda: daemon.job(good)["webhook_delivery"])["state"] == "delivered"
        assert [daemon.job(job)["webhook_delivery"] for job in dead] == [None] * 8
        assert [each.query["job"] for each in site.seen if "dead" in each.path] == list("0123")


def test_stalled_imports_give_up_their_places(tmp_path):
    with Site() as site, Daemon(tmp_path / "data", QUANTD_ALLOW_HOST=site.host) as daemon:
        site.pages |= {"/t": TEXT, "/stalled": stall(TEXT, 100)}
        stalled = [daemon.submit(**importing(f"{site.url}/stalled")) for _ in range(4)]
        daemon.run(**importing(f"{site.url}/t"))
        wait_until(lambda: len(site.ranges("/stalled")) >= 4)
        assert site.ranges("/stalled") == [None] * 4  # none has timed out
        assert {daemon.job(job)["state"] for job in stalled} == {"running"}
        for job in stalled:
            assert expect(daemon.post(f"/v1/jobs/{job['id']}/cancel"), 200)["state"] == "cancelled"


def test_an_sbatch_that_hangs_delays_no_other_job(tmp_path):
    for name, script in {"sbatch": SBATCH, "squeue": "#!/bin/sh\n"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o700)
    os.mkfifo(tmp_path / "sbatch.pipe")
    path = f"{tmp_path}:{os.environ['PATH']}"
    with Daemon(tmp_path / "data", QUANTD_EXECUTOR="slurm", PATH=path) as daemon:
        daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
        first = daemon.submit(checkpoint="llada", method="rtn", evaluation=False)
        wait_until((tmp_path / "sbatch.first").exists)
        daemon.run(checkpoint="llada", method="rtn", evaluation=False, scheme="w8a8")
        assert daemon.job(first)["state"] == "running"
        (tmp_path / "sbatch.pipe").read_text()
        assert daemon.wait(first)["state"] == "succeeded"
