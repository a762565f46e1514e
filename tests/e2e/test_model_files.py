"""The list of a model's files that matter, as POST /v1/model-files gives it."""

import json

import pytest

from support import expect, problem

URL = "/v1/model-files"
INDEX = "model.safetensors.index.json"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEXED = {INDEX: json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))})}
NEEDED = """config.json generation_config.json model.safetensors mtp.safetensors adapter_config.json
adapter_model.safetensors tokenizer.json tokenizer_config.json tokenizer.model tokenizer.model.v3
special_tokens_map.json added_tokens.json vocab.json merges.txt qwen.tiktoken chat_template.jinja
additional_chat_templates/tool_use.jinja preprocessor_config.json README.md README_zh.md LICENSE
license.txt LICENSE-2.0.txt MODEL_LICENSE.pdf Notice USE_POLICY.md LICENSES/MIT.txt""".split()
STRAY = """.env .gitattributes .DS_Store ._model.safetensors ._LICENSE Thumbs.db desktop.ini
train.py run.sh train.jsonl notes.md license_key.txt LICENSE.py trainer_state.json training_args.bin
all_results.json wandb_config.json optimizer.safetensors consolidated.safetensors pytorch_model.bin
model.gguf model-00001-of-00009.safetensors config.json.bak quantd.json
additional_chat_templates/notes.txt""".split()


def choose(daemon, files):
    """Sends a text only when it is asked for. Gives the last answer, and those texts' paths."""
    texts = {}
    while True:
        answer = expect(daemon.post(URL, json={"paths": list(files), "texts": texts}), 200)
        if not answer["unread"]:
            return set(answer["kept"]), answer["left_out"], set(texts)
        assert not texts.keys() & answer["unread"]
        texts |= {path: files[path] for path in answer["unread"]}


def test_only_what_is_listed_is_kept_or_read(daemon):
    nested = ["checkpoint-500/config.json", "checkpoint-500/LICENSE", "runs/a/events", ".git/HEAD"]
    kept, left_out, read = choose(daemon, dict.fromkeys(NEEDED + STRAY + nested, "{}"))
    assert kept == set(NEEDED)
    assert left_out == sorted([*STRAY, "checkpoint-500/", "runs/", ".git/"])
    assert read <= kept


def test_code_is_kept_as_far_as_auto_map_and_its_imports_reach(daemon):
    auto_map = {"AutoConfig": "org/repo--configuration.Config", "AutoModel": "modeling.Model"}
    reached = {
        "config.json": json.dumps({"auto_map": auto_map, "script": "train.py", "x": float("inf")}),
        "tokenizer_config.json": json.dumps({"auto_map": {"AutoTokenizer": ["words.Slow", None]}}),
        "configuration.py": "\ufefffrom .first import A\r\n",
        "modeling.py": "import train\n# from .train import x\ntry:\n    from .ops.fast import f\n"
        "except ImportError:\n    from . import (\n        slow,  # not train\n    slower)\n",
        "ops/__init__.py": "",
        "ops/fast.py": "from ..common import \\\n  g; from .fast import f\nfrom ...train import y",
    } | dict.fromkeys(["first.py", "words.py", "slow.py", "slower.py", "common.py"], "")
    others = {"train.py": "from .data import rows", "data.py": "", "ops/bench.py": ""}
    kept, left_out, _ = choose(daemon, reached | others)
    assert (kept, left_out) == (reached.keys(), sorted(others))


@pytest.mark.parametrize(
    ("present", "left_out"),
    [
        (SHARDS, []),
        ([*SHARDS, "model-00001-of-00003.safetensors"], ["model-00001-of-00003.safetensors"]),
        ([*SHARDS, "model.safetensors"], []),  # so that the upload's refusal can name both
        (["model.safetensors"], [INDEX]),
    ],
)
def test_the_index_decides_among_shards(daemon, present, left_out):
    assert choose(daemon, dict.fromkeys(present, "") | INDEXED)[1] == left_out


def test_a_missing_shard_is_named(daemon):
    answer = daemon.post(URL, json={"paths": [INDEX, SHARDS[0]], "texts": INDEXED})
    assert SHARDS[1] in problem(answer, 422)


@pytest.mark.parametrize(
    "body", [{}, {"paths": [1]}, {"paths": [], "texts": {"a": 1}}, {"paths": [], "other": 1}]
)
def test_a_wrong_body(daemon, body):
    assert '"paths"' in problem(daemon.post(URL, json=body), 422)
