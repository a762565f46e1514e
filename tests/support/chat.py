"""Renders conversations with quantd's template engine."""

import json
import subprocess

from support.paths import QUANTD

HELLO = [{"role": "user", "content": "Hello"}]


def write_config(folder, **config):
    """Makes a checkpoint's folder, as far as templates need one."""
    folder.mkdir(exist_ok=True)
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def render_all(requests):
    """Answers each request with {"text"} or with {"code", "error"}."""
    lines = "\n".join(json.dumps(request, default=str) for request in requests)
    tool = QUANTD.parent / "tests/tools/render-chat"
    done = subprocess.run(tool, input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def render(folder, messages=HELLO, **options):
    return render_all([{"folder": folder, "messages": messages} | options])[0]
