"""A small client. `request` and its short forms return the response; the rest assert success."""

import io
import subprocess
import tarfile
from functools import partialmethod
from pathlib import Path

import requests


def expect(response, *statuses):
    """The JSON body, if any, of a response that must have one of these statuses."""
    assert response.status_code in statuses, f"{response.status_code}: {response.text}"
    return response.json() if response.content else None


def problem(response, status):
    """The detail of a response that must be an RFC 9457 problem with this status."""
    body = expect(response, status)
    assert response.headers["Content-Type"] == "application/problem+json"
    assert body["status"] == status
    return body["detail"]


def tar_of(folder, *arguments):
    """What `tar -C folder -c` makes with these arguments, by default the documented `-h .`."""
    command = ["tar", "-C", folder, "-c", *(arguments or ["-h", "."])]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


class Client:
    def __init__(self, url, token):
        self.url = url
        self.token = token
        self.session = requests.Session()
        self.session.trust_env = False  # a proxy has no business with loopback

    def request(self, method, path, headers=None, **options):
        """A header given as None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return self.session.request(
            method, self.url + path, headers=headers, timeout=120, **options
        )

    get = partialmethod(request, "GET")
    put = partialmethod(request, "PUT")
    post = partialmethod(request, "POST")
    delete = partialmethod(request, "DELETE")

    def upload_checkpoint(self, name, folder):
        return expect(self.put(f"/v1/checkpoints/{name}", data=tar_of(folder)), 200, 201)

    def upload_corpus(self, name, source):
        """`source` is a path or bytes."""
        body = source if isinstance(source, bytes) else Path(source).read_bytes()
        return expect(self.put(f"/v1/corpora/{name}", data=body), 200, 201)

    def submit(self, **request):
        return expect(self.post("/v1/jobs", json=request), 202)

    def job(self, job, **query):
        return expect(self.get(f"/v1/jobs/{job['id']}", params=query), 200)

    def wait(self, job, minutes=30):
        """The job once it has ended, in whatever state."""
        for _ in range(minutes):
            job = self.job(job, wait=60)
            if job["finished_at"]:
                return job
        raise TimeoutError(job)

    def run(self, **request):
        """Submits a job, and returns it once it has succeeded."""
        job = self.wait(self.submit(**request))
        assert job["state"] == "succeeded", job["error"]
        return job

    def diagnostics(self, job):
        return expect(self.get(f"/v1/jobs/{job['id']}/diagnostics"), 200)

    def artifact(self, name):
        return expect(self.get(f"/v1/artifacts/{name}"), 200)

    def download(self, name, folder):
        """Unpacks an artifact into a folder, which it returns."""
        response = self.get(f"/v1/artifacts/{name}/archive")
        assert response.status_code == 200, response.text
        with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
        return Path(folder)
