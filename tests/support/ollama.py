"""Ollama's server on loopback, with a home of its own. `./dev test peers` installs it."""

import contextlib
import os
import socket
import subprocess

import requests

from support.daemon import wait_until
from support.llama_cpp import THREADS
from support.paths import ROOT

PROGRAM = ROOT / ".tools/ollama/bin/ollama"


class Ollama:
    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.url = f"http://127.0.0.1:{free.getsockname()[1]}"
        self.home = home
        # Without the last, it asks its makers' servers for a list of models.
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
        self.environment |= {"OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1"}

    def __enter__(self):
        with open(self.home / "log", "w") as log:
            self.server = subprocess.Popen(
                [PROGRAM, "serve"], env=self.environment, stdout=log, stderr=log
            )
        try:
            wait_until(self.answers)
        except AssertionError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.server.terminate()
        self.server.wait()

    def answers(self):
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(self.url, timeout=60).ok

    def create(self, name, path):
        """Ollama would try to pull a model whose file is not there."""
        assert path.is_file()
        modelfile = self.home / "Modelfile"
        modelfile.write_text(f"FROM {path}\n")
        command = [PROGRAM, "create", name, "-f", modelfile]
        done = subprocess.run(command, env=self.environment, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr[-1000:]

    def call(self, route, **request):
        response = requests.post(f"{self.url}/api/{route}", json=request, timeout=120)
        assert response.ok, response.text + (self.home / "log").read_text()[-3000:]
        return response.json()

    def complete(self, name, prompt, tokens):
        """Greedily, and with no template. Gives each token's text and log-probability."""
        options = {"temperature": 0, "repeat_penalty": 1, "num_predict": tokens}
        options |= {"num_ctx": 256, "num_thread": int(THREADS)}
        request = {"prompt": prompt, "raw": True, "stream": False, "logprobs": True}
        return self.call("generate", model=name, options=options, **request)["logprobs"]
