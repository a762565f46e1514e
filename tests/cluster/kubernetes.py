"""A real etcd, API server and Job controller on loopback, with the project's manifests applied.

There is no container engine, so a stand-in for the kubelet runs each Pod's command on this machine.
"""

import json
import secrets
import subprocess
import threading
from contextlib import suppress

import requests

from support import ROOT, wait_until
from support.services import Services, free_ports

PROGRAMS = ROOT / ".tools/kubernetes/bin"
PODS = "/api/v1/namespaces/work/pods"


class Kubernetes(Services):
    name = "kubernetes"
    controller = "kube-apiserver"

    def set_up(self):
        self.pods, self.ending = {}, threading.Event()
        self.start_control_plane()
        self.kubectl("create", "namespace", "work")
        # Admission then refuses any Pod that has more rights than it needs.
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.kubectl("label", "namespace", "work", *levels)
        manifests = ROOT / "docker/kubernetes"
        self.kubectl("apply", "--validate=strict", "--warnings-as-errors", "--filename", manifests)
        account = self.folder / "account"
        account.mkdir()
        (account / "token").write_text(self.kubectl("create", "token", "quantd"))
        (account / "namespace").write_text("work")
        (account / "ca.crt").symlink_to(self.certificate)
        data = json.loads(self.kubectl("get", "configmap", "quantd", "--output=json"))["data"]
        (self.folder / "worker.json").write_text(data["worker.json"])
        self.variables = {
            "QUANTD_EXECUTOR": "kubernetes",
            "QUANTD_KUBERNETES_URL": self.url,
            "QUANTD_KUBERNETES_ACCOUNT": str(account),
            "QUANTD_WORKER_TEMPLATE": str(self.folder / "worker.json"),
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=self.be_the_kubelet, daemon=True).start()

    def start_control_plane(self):
        etcd, peer, port = free_ports(3)
        etcd, self.url = f"http://127.0.0.1:{etcd}", f"https://127.0.0.1:{port}"
        self.token, self.certificate = secrets.token_hex(), self.folder / "certs/apiserver.crt"
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self.call("openssl", "genrsa", "-out", "accounts.key", "2048")
        self.start_program(
            "etcd",
            f"--data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        )
        self.start_program(
            "kube-apiserver",
            f"--etcd-servers={etcd} --secure-port={port} --cert-dir=certs",
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24",
            "--token-auth-file=tokens.csv --authorization-mode=RBAC",
            "--service-account-key-file=accounts.key --service-account-issuer=https://127.0.0.1",
            "--service-account-signing-key-file=accounts.key",
        )
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": "admin", "namespace": "work"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        wait_until(lambda: self.api("GET", "/readyz"), 180)
        self.start_program(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig --controllers=job,serviceaccount,garbagecollector",
            "--leader-elect=false --secure-port=0",
        )

    def start_program(self, name, *flags):
        self.start(name, PROGRAMS / name, *" ".join(flags).split())

    def kubectl(self, *arguments):
        flags = ["--kubeconfig=kubeconfig", "--cache-dir=cache"]
        return self.call(PROGRAMS / "kubectl", *flags, *arguments)

    def api(self, method, path, body=None):
        """False for a refusal, and while the server is away."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        with suppress(OSError), requests.Session() as session:
            session.trust_env, session.verify = False, str(self.certificate)
            return session.request(method, self.url + path, json=body, headers=headers, timeout=9)
        return False

    def be_the_kubelet(self):
        while not self.ending.wait(0.2):
            answer = self.api("GET", PODS)
            for pod in answer.json()["items"] if answer else []:
                self.tend(pod, pod["metadata"]["name"])

    def tend(self, pod, name):
        if name not in self.pods:
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "here"}}
            if not self.api("POST", f"{PODS}/{name}/binding", binding):
                return
            container = pod["spec"]["containers"][0]
            command = container["command"] + container["args"]
            self.pods[name] = pod, subprocess.Popen(command, cwd=container["workingDir"], env={})
        process, doomed = self.pods[name][1], "deletionTimestamp" in pod["metadata"]
        if doomed:
            process.terminate()
        phase = {None: "Running", 0: "Succeeded"}.get(process.poll(), "Failed")
        if phase != pod["status"]["phase"]:
            self.api("PATCH", f"{PODS}/{name}/status", {"status": {"phase": phase}})
        elif doomed and phase != "Running":
            self.api("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")

    def pods_of(self, job):
        return [pod for name, (pod, _) in list(self.pods.items()) if job["id"] in name]

    def starts(self, job):
        return len(self.pods_of(job))

    def is_clear_of(self, job):
        return job["id"] not in self.kubectl("get", "jobs,pods", "--output=name")

    def __exit__(self, *_):
        self.ending.set()
        for _, process in self.pods.values():
            process.kill()
        super().__exit__()
