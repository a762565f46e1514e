"""quantd's chat templates against transformers', and so against Jinja."""

import itertools
import random
import shutil
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from support.chat import HELLO, render_all, write_config
from support.paths import MODELS, ROOT, real_model

STYLES = ["llada", "dream", "llama3", "llama3.2", "qwen3"]


def said(role, content, **more):
    return {"role": role, "content": content} | more


ARGUMENTS = {"city": 'Zü"rich\n<&>', "days": [1, 2.0, 1e-7], "exact": True, "unit": None, "o": {}}
CALL = {"type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"required": []}}}]
CONVERSATIONS = [
    HELLO,
    [said("system", " Be brief.\n"), *HELLO],
    [*HELLO, said("assistant", "Hi"), said("user", ""), said("assistant", "Yes?")],
    [said("user", "\u3000\x1c\t a\r\n\n b \xa0\x85"), said("assistant", "\u200b\n\n")],
    [said("user", "量化 👩‍👩‍👧 e\u0301 \0 {{ 1 }} {% if %} \\n"), said("assistant", "שלום")],
    [*HELLO, said("assistant", "<think>\nHm.\n</think>\n\nHi")] * 2,
    *(
        [*HELLO, said("assistant", "Hi", **{k: "\nHm.\n"})]
        for k in ("reasoning_content", "thinking")
    ),
    [*HELLO, said("assistant", "", tool_calls=[CALL]), said("tool", "20 °C"), said("tool", "dry")],
    [*HELLO, said("assistant", "Both:", tool_calls=[CALL, CALL]), said("tool", {"sky": "clear"})],
    [*HELLO, said("assistant", None, tool_calls=[CALL])],
]


@pytest.fixture(autouse=True)
def fixed_date():
    with mock.patch.object(chat_template_utils, "datetime") as clock:
        clock.now.return_value = datetime(2024, 7, 26)
        yield


def or_none(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception:
        return None


def check_conversations(folder):
    apply = AutoTokenizer.from_pretrained(folder).apply_chat_template
    cases = list(itertools.product(CONVERSATIONS, [None, TOOLS], [False, True]))
    wanted = [or_none(apply, m, t, add_generation_prompt=g, tokenize=False) for m, t, g in cases]
    found = render_all(
        {"folder": folder, "messages": m, "tools": t, "generation_prompt": g} for m, t, g in cases
    )
    assert [answer.get("text") for answer in found] == wanted
    assert wanted.count(None) <= 8


def tokenizer_in(folder, **config):
    shutil.copy(MODELS / "tiny-llada/tokenizer.json", folder)
    return write_config(folder, **config)


@pytest.mark.parametrize("style", STYLES)
def test_a_style_renders_as_in_transformers(style, tmp_path):
    shutil.copy(ROOT / f"tests/data/templates/{style}.jinja", tmp_path / "chat_template.jinja")
    check_conversations(tokenizer_in(tmp_path, bos_token="<s>", chat_template="overruled"))


def test_smollm2_renders_as_in_transformers():
    check_conversations(Path(real_model()))


@pytest.mark.parametrize("decoder", [{}, {"added_tokens_decoder": {}}])
def test_named_templates_and_special_tokens_are_chosen_as_in_transformers(decoder, tmp_path):
    tokens = "{{ [bos_token, eos_token, pad_token, mask_token, image_token, tool] }}"
    named = [{"name": name, "template": name + tokens} for name in ("rag", "default", "tool_use")]
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": {"content": "<old>"}}')
    tokenizer_in(
        tmp_path,
        chat_template=named,
        bos_token={"__type": "AddedToken", "content": "<s>"},
        eos_token="</s>",
        pad_token=None,
        image_token="<image>",
        extra_special_tokens={"tool": "<tool>"},
        **decoder,
    )
    check_conversations(tmp_path)


def compare_with_jinja(sources, folder):
    """No text may differ from Jinja's. Gives how many agree, and those that only Jinja renders."""
    agreed, refused = 0, []
    folders = [write_config(folder / str(i), chat_template=s) for i, s in enumerate(sources)]
    answers = render_all({"folder": path, "messages": HELLO} for path in folders)
    for source, found in zip(sources, answers, strict=True):
        template = or_none(chat_template_utils._compile_jinja_template, source)
        # A copy, because Jinja's `indent` changes a list that it is given.
        wanted = template and or_none(template.render, messages=deepcopy(HELLO))
        if "text" in found:
            assert found["text"] == wanted, source
            agreed += 1
        elif wanted is not None:
            refused.append((source, found["error"]))
    return agreed, refused


VALUES = r"""
    nothing; none; true; false; 0; 1; 2; (-3); 2.5; 1e16; 0.00001; ''; 'a'; ' Añb a\n';
    "it's\x07"; '12'; 'a,b\r\n\n,'; []; [2, 1, 2]; ['b', 'A', 'a']; (1,); ('a', ' '); [[1], none];
    {}; range(3); messages; {'b': 1, 'a': [2]}; {'items': 1, 1: 'x'}; {'a': 1}.items();
    ([1, 0] | select)
"""
FORMS = r"""
    A + B; A - B; A * B; A / B; A // B; A % B; A ~ B; -A; not A; A and B; A or B; A if B; A == B;
    A != B; A < B; A <= B; A > B >= 1; A in B; A not in B; A[B]; A[B:]; A[:B]; A[::B]; A[-2:B:-1];
    A.a; A.0; A.items is defined; A['items'] is defined; A.append is defined; [A, B]; {A: B};
    A|length; A|trim; A|trim(B); A|string; A|safe; A|lower; A|upper; A|capitalize;
    A|safe + B; B + A|safe + '<&"';
    A|replace(B, '-'); A|replace('', B, 2); A|indent; A|indent(B, true, true); A|int; A|float;
    A|abs; A|default(B); A|d(B, true); A|list; A|first; A|last; A|reverse|list; A|items|list;
    A|join; A|join(B); A|sum; A|sort; A|sort(reverse=B); A|dictsort; A|min; A|max; A|unique|list;
    A|map('string')|list; A|map(attribute='role', default=B)|list; A|select|list;
    A|reject('eq', B)|list; A|selectattr('role', 'in', B)|list; A|rejectattr('role')|list;
    A|tojson; A|tojson(indent=B); A|tojson(true, separators=(',', ':'), sort_keys=true);
    A is defined; A is none; A is string; A is mapping; A is iterable; A is sequence;
    A is callable; A is number; A is integer; A is float; A is boolean; A is true; A is not false;
    A is odd; A is even; A is divisibleby B; A is sameas B; A is lt B; A.strip(); A.lstrip(B);
    A.rstrip(B); A.split(); A.split(B); A.split(none, B); A.split(',', B); A.splitlines();
    A.startswith(B); A.endswith(B); A.removeprefix(B); A.removesuffix(B); A.find(B); A.count(B);
    A.join(B); A.replace(B, '-'); A.upper(); '{{{}}}'.format(A); A.get(B); A.get('a', B);
    A.keys()|list; A.values()|list; range(A, B)|list; dict(A, z=B); namespace(a=A).a
"""


def test_expressions_equal_jinjas_or_are_refused(tmp_path):
    chance = random.Random(0)
    values, forms = ([part.strip() for part in text.split(";")] for text in (VALUES, FORMS))
    sources = []
    for form, a in itertools.product(forms, values):
        for b in chance.sample(values, 3 if "B" in form else 1):
            expression = form.replace("A", "a").replace("B", "b")
            sources.append(f"{{% set a, b = {a}, {b} %}}{{{{ {expression} }}}}")
    agreed, _ = compare_with_jinja(sources, tmp_path)
    assert agreed > 2700  # of the rest, Jinja fails on nine in ten


STATEMENTS = [
    "{{ 1 + 2 * 3 ~ '' if 0 else -2|abs ~ 7 // 2 }}{{ 1, 'a' 'b' }}{{ {'a': {'b': 1}} }}",
    r"{{ '\101\x41\u00e9\U0001F600\q\'' | tojson(ensure_ascii=true) }}{{ '}}' }}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{{ b }}{{ a }}{% endfor %}{{ a }}",
    "{% for i in 'abcd' if i != 'b' %}{{ [loop.index, loop.revindex, loop.revindex0, loop.length,"
    " loop.first, loop.last, loop.previtem, loop.nextitem] }}{% endfor %}",
    "{% set n = namespace(go=1) %}{% for i in 'abc' if n.go %}{{ i }}"
    "{% set n.go = 0 %}{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}"
    "{{ i }}{% else %}none{% endfor %}{% for i in [] %}{% else %}empty{% endfor %}",
    "{% for i in [1] %}{% break %}{% else %}else{% endfor %}",
    """{{ '[<a>]' + messages | tojson | safe + "'&\\"" }}{{ ('<' | safe ~ '<') + '<' }}""",
    "{% set x | upper %}a{% set y = 1 %}{{ y }}{% endset %}{{ x }}{{ y }}",
    "{% generation %}{% set y = 1 %}{{ y }}{% endgeneration %}{{ y }}",
    "{% macro f(n, s=n ~ '!', u=none) %}{{ s }}{{ x }}{{ i }}{{ f(n - 1) if n }}{% endmacro %}"
    "{% set x = 'x' %}{% for i in [1] %}{{ f(2) }}{{ f(s='?', n=0) }}{% endfor %}",
    "{{ strftime_now('%Y %y %m %-m %B %b %d %-d %e %A %a %H %I %M %S %p %j %% %T %F é') }}",
]


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_statements_equal_jinjas(tmp_path):
    assert compare_with_jinja(STATEMENTS, tmp_path) == (len(STATEMENTS), [])


def test_white_space_around_tags_equals_jinjas(tmp_path):
    chance = random.Random(0)
    signs = ["", "-", "+"]
    tags = [f"{{%{a} set x = 1 {b}%}}" for a in signs for b in signs]
    tags += [f"{{#{a} x {b}#}}" for a in signs for b in signs]
    tags += [f"{{{{{a} 1 {b}}}}}" for a in signs for b in signs[:2]]
    gaps = ["\n", "\r\n", "\r", " ", "\t", "\xa0", "\x0c", "x", "\n  "] * 4
    sources = ["".join(chance.choices(tags + gaps, k=10)) for _ in range(500)]
    assert compare_with_jinja(sources, tmp_path) == (len(sources), [])
