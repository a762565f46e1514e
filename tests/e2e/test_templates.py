"""Chat templates: where they are found, what is refused, and `generate` from messages."""

import json
import shutil

import pytest

from support.chat import HELLO, render, write_config
from support.client import problem
from support.paths import MODELS, ROOT

STYLES = {
    "llama3.2": "<s><|start_header_id|>system<|end_header_id|>\n\nDate: 26 Jul 2024\n\n<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nHello<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    "qwen3": "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n",
}


@pytest.mark.parametrize("style", STYLES)
def test_a_style_gives_the_expected_prompt(style, tmp_path):
    shutil.copy(ROOT / f"tests/data/templates/{style}.jinja", tmp_path / "chat_template.jinja")
    write_config(tmp_path, bos_token="<s>")
    assert render(tmp_path, generation_prompt=True) == {"text": STYLES[style]}


def test_each_place_for_a_template_overrules_the_one_before(tmp_path):
    missing = render(write_config(tmp_path))
    assert missing["code"] == "not-found"
    assert "no chat template" in missing["error"]
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "legacy"}))
    assert render(tmp_path) == {"text": "legacy"}
    named = [{"name": name, "template": name} for name in ("tool_use", "default")]
    write_config(tmp_path, chat_template=named)
    assert render(tmp_path) == {"text": "default"}
    assert render(tmp_path, tools=[]) == {"text": "tool_use"}
    (tmp_path / "chat_template.jinja").write_text("file\n")
    assert render(tmp_path, tools=[]) == {"text": "file"}
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("extra")
    assert render(tmp_path, tools=[]) == {"text": "extra"}


def repeated(start, step, times):
    """A template that puts `n.x` through `step` so many times, and prints it."""
    loop = f"{{% for i in range({times}) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(x={start}) %}}{loop}{{{{ n.x }}}}"


REFUSALS = {
    "line 2: the tag `include`": "\n{% include 'other' %}",
    "the tag `raw`": "{% raw %}{{{% endraw %}",
    "the filter `wordwrap`": "{{ 'a' | wordwrap }}",
    "the method `zfill`": "{{ 'a'.zfill(3) }}",
    "the function `lipsum`": "{{ lipsum() }}",
    "the attribute `__class__`": "{{ ''.__class__ }}",
    "formatting with %": "{{ '%d' % 1 }}",
    "marked `safe`": "{{ 2 * 'a' | safe }}",
    "the case of U+00DF": "{{ 'ß' | upper }}",
    "beyond 64 bits": "{{ 9223372036854775807 + 1 }}",
    "a generator twice": "{% set g = [1] | select %}{{ g | list }}{{ g | list }}",
    "setting `messages`": "{% for i in [1] %}{{ messages }}{% endfor %}{% set messages = 1 %}",
    'raised "No user"': "{{ raise_exception('No ' + messages[0].role) }}",
    "`name` is undefined": "{{ 'a' + messages[0].name }}",
    "expected endif": "{% if true %}",
    "a string is not closed": "{{ 'a\\",
}
LIMITS = [
    ("levels of nesting", "{{" + "(" * 50000 + "1" + ")" * 50000 + "}}"),
    ("levels of nesting", "{{ 1" + "+1" * 50000 + "}}"),
    ("levels of nesting", "{% if 1 %}" * 10000),
    ("levels of nesting", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
    ("levels of nesting", repeated("[]", "[n.x]", 10000)),
    ("steps", "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}"),
    ("MiB of text", repeated("'a'", "n.x ~ n.x", 64)),
    ("MiB of memory", repeated("'a' * 99999", "n.x ~ ''", 99999)),
    ("KiB", "a" * 300000),
]


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause, tmp_path):
    answer = render(write_config(tmp_path, chat_template=REFUSALS[cause]))
    assert cause in answer["error"]


@pytest.mark.parametrize(("limit", "template"), LIMITS, ids=[limit for limit, _ in LIMITS])
def test_a_limit_is_named(limit, template, tmp_path):
    answer = render(write_config(tmp_path, chat_template=template))
    assert answer["code"] == "too-large"
    assert limit in answer["error"]


def test_a_token_that_only_a_python_class_knows_is_not_guessed(tmp_path):
    config = {"chat_template": "{{ bos_token }}.", "tokenizer_class": "LlamaTokenizer"}
    assert "`bos_token`" in render(write_config(tmp_path, **config))["error"]
    assert render(write_config(tmp_path, **config, bos_token=None)) == {"text": "."}


def test_generate_puts_messages_through_the_template(daemon, tmp_path):
    folder = shutil.copytree(MODELS / "tiny-llada", tmp_path / "chatty")
    template = "Question: {{ messages[0].content }}{{ '\nAnswer:' if add_generation_prompt }}"
    (folder / "chat_template.jinja").write_text(template)
    daemon.upload_checkpoint("chatty", folder)

    def outputs(**given):
        return daemon.run(type="generate", model="chatty", window=32, **given)["result"]["outputs"]

    question = "Question: What is 2 + 3?"
    answered = outputs(messages=[{"role": "user", "content": "What is 2 + 3?"}])
    assert answered == outputs(prompts=[question + "\nAnswer:"])
    assert answered != outputs(prompts=[question])

    long = [{"role": "user", "content": "1" * 300}]
    request = {"type": "generate", "model": "chatty", "messages": long}
    assert "Shorten the messages" in problem(daemon.post("/v1/jobs", json=request), 422)


@pytest.mark.parametrize(
    "given", [{}, {"messages": []}, {"messages": ["Hi"]}, {"messages": HELLO, "prompts": ["Hi"]}]
)
def test_generate_takes_one_conversation_or_prompts(daemon, given):
    daemon.upload_checkpoint("tiny-llada", MODELS / "tiny-llada")
    request = {"type": "generate", "model": "tiny-llada"} | given
    assert "messages" in str(problem(daemon.request("POST", "/v1/jobs", json=request), 422))
