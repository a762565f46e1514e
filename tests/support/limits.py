"""Jobs under a memory_limit, which a worker ends rather than pass."""

from support.client import expect


def least_for(daemon, request):
    plan = expect(daemon.post("/v1/jobs?dry_run=true", json=request), 200)
    return plan["estimate"]["least_device_bytes"]


def outcome(daemon, request):
    """With nothing reused from an earlier job, but for the device's rates."""
    for path in daemon.data.glob("cache/*"):
        if not path.name.startswith("rates-"):
            path.unlink()
    job = daemon.run(**request)
    return daemon.artifact(job["name"])["sha256"], daemon.diagnostics(job)


def assert_same_at_its_least(daemon, request):
    limited = request | {"memory_limit": least_for(daemon, request)}
    assert outcome(daemon, limited) == outcome(daemon, request)
