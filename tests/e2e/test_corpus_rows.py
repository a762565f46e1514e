"""Each kind of row gives the tokens of its plain twin, and no text is left out without a word."""

import csv
import gzip
import io
import json

import pytest

from support.corpora import (
    ASKED,
    CALLED,
    CALLING,
    PLAIN,
    REASONED,
    SPELLINGS,
    SYSTEM,
    TOLD,
    WIRED,
    A,
    Q,
    jsonl,
    read_corpus,
    said,
    with_template,
)

# Like many real templates, it prints only strings, and only the roles that it knows.
TEMPLATE = (
    "{{ tools | tojson if tools }}"
    "{% for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}[{{ m.role }}] "
    "{{ m.reasoning_content }}{{ m.content if m.content is string }}{% for c in m.tool_calls %}"
    "<call>{{ c.function.name }} {{ c.function.arguments | tojson }}</call>{% endfor %}{% endfor %}"
)
WORDS_ONLY = "{% for m in messages if m.role in ['user', 'assistant'] %}{{ m.content }}{% endfor %}"


@pytest.fixture
def read(tmp_path_factory):
    def read_rows(rows, *field, template=TEMPLATE):
        folder = with_template(tmp_path_factory.mktemp("rows") / "model", template)
        (folder / "rows").write_bytes(rows if isinstance(rows, bytes) else jsonl(rows))
        return read_corpus(folder, folder / "rows", *field)

    return read_rows


def table(rows, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **dialect)
    writer.writerow(rows[0])
    writer.writerows([v if isinstance(v, str) else json.dumps(v) for v in r.values()] for r in rows)
    return out.getvalue().encode()


def assert_same(found, wanted):
    assert "error" not in found
    assert wanted["tokens"]
    assert (found["tokens"], found["prompts"]) == (wanted["tokens"], wanted["prompts"])


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_conversation_in_any_spelling_gives_its_twins_tokens(read, name):
    row, meant = SPELLINGS[name]
    wanted = read([meant])
    found = read([row])
    assert_same(found, wanted)
    assert_same(read(table([row])), wanted)
    assert len(found["warnings"]) == ("rejected" in row)


PASSAGE = "Oslo lies at the end of a long fjord."
TEXTS = {
    "preference": ({"prompt": Q, "chosen": " Yes.", "rejected": " No."}, Q, " Yes."),
    "implicit prompt": ({"chosen": Q + " Yes.", "rejected": Q + " You bet."}, Q, " Yes."),
    "prompt twice": ({"prompt": Q, "chosen": Q + " Yes.", "rejected": Q + " No."}, Q, " Yes."),
    "question and chosen": ({"question": Q, "chosen": A, "rejected": "No."}, Q, "\n" + A),
    "steps": ({"prompt": Q, "completions": ["So.", "Yes."], "labels": [1, 1]}, Q, "\nSo.\nYes."),
    "output": ({"prompt": Q, "output": A}, Q, "\n" + A),
    "other case": ({"question": Q, "Answer": A}, Q, "\n" + A),
    "reasoning": ({"question": Q, "reasoning": "Hm.", "answer": A}, Q, "\nHm.\n" + A),
    "input and context": (
        {"instruction": Q, "context": PASSAGE, "input": "Today", "output": A},
        f"{Q}\n\n{PASSAGE}\n\nToday",
        "\n" + A,
    ),
    "context": ({"context": PASSAGE, "question": Q, "answer": A}, f"{PASSAGE}\n\n{Q}", "\n" + A),
    "text as passage": ({"text": PASSAGE, "question": Q, "answer": 1}, f"{PASSAGE}\n\n{Q}", "\n1"),
    "text written out": ({"instruction": Q, "output": A, "text": f"# {Q} # {A}"}, f"# {Q} # ", A),
    "empty text": ({"text": "", "prompt": Q, "response": A, "system": ""}, Q, "\n" + A),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_row_of_text_gives_all_its_text(read, name):
    row, prompt, rest = TEXTS[name]
    assert_same(read([row]), read([{"prompt": prompt, "completion": rest}]))


@pytest.mark.parametrize(
    ("row", "field"),
    [
        ({"input_ids": [5, 6, 7, 0, 0], "attention_mask": [1, 1, 1, 0, 0]}, ()),
        ({"input_ids": [-1, 9999, 5, 6, 7], "attention_mask": [False, 0, True, 1, 1]}, ()),
        ({"input_ids": [[5, 6, 7, 0]], "attention_mask": [[1, 1, 1, 0]]}, ()),
        ({"best_input_ids": [0, 5, 6, 7], "best_attention_mask": [0, 1, 1, 1]}, ["best_input_ids"]),
    ],
)
def test_masked_ids_are_left_out(read, row, field):
    assert read([row], *field)["tokens"] == read(table([row]), *field)["tokens"] == [5, 6, 7]


def test_whatever_python_writes_is_read(read):
    odd = {"score": float("nan"), "range": [-float("inf"), float("inf")], "id": 10**30}
    rows = [{"text": Q} | odd, {"text": float("nan")}, {"text": "Half a \ud83d"}]
    wanted = read([{"text": Q}, {"text": "Half a \ufffd"}])
    assert_same(read(rows), wanted)
    assert_same(read(json.dumps(rows, indent=1).encode()), wanted)
    assert_same(read([CALLING | odd]), read([CALLING]))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [ASKED, said("narrator", "Rain.")]}, 'turn 2, which has the role "narrator"'),
        ({"messages": [said("Anna", Q)]}, "prints nothing of turn 1"),
        (PLAIN | {"system": SYSTEM["content"]}, 'role "system"'),
        ({"messages": [ASKED, CALLED]}, 'text in "tool_calls"'),
        ({"messages": [ASKED, said("assistant", "", reply=A)]}, 'text in "reply"'),
        ({"messages": [said("user", [{"type": "image_url", "image_url": {}}])]}, '"image_url"'),
        ({"messages": [ASKED, said("function_call", "weather(Oslo)")]}, "must be JSON"),
        (PLAIN | {"tools": "[{'name': 'weather'}]"}, "json.dumps"),
        ({"prompt": str([ASKED]), "chosen": str([TOLD])}, "as Python prints it"),
        ({"input_ids": [1, 2], "attention_mask": [1]}, "each of the 2 ids"),
    ],
)
def test_text_that_cannot_be_used_is_refused_with_its_line(read, row, cause):
    error = read([PLAIN, row], template=WORDS_ONLY)["error"]
    assert error.startswith("Line 2 of the corpus")
    assert cause in error


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (REASONED, "reasoning_content"),
        (PLAIN | {"tools": CALLING["tools"]}, "tools"),
        ({"messages": [ASKED, CALLED | {"content": "Wait."}]}, "tool_calls"),
        ({"prompt": Q, "generation": A}, "generation"),
        ({"prompt": Q, "text": A}, "prompt"),
        ({"text": "Title", "body": {"first": [A]}, "id": "a1", "date": "2024-07-26 10:00"}, "body"),
        ({"text": None, "body": "量化模型需要校准"}, "body"),
    ],
)
def test_text_that_is_left_out_is_named(read, row, name):
    (warning,) = read([row, row, {"text": Q}], template=WORDS_ONLY)["warnings"]
    assert f'"{name}"' in warning


def test_naming_the_field_is_a_choice_and_needs_no_warning(read):
    assert read([{"prose": Q, "math": A}], "math") == read([{"text": A}])


def test_a_template_that_moves_and_escapes_text_leaves_nothing_out(read):
    template = "{% for m in messages[::-1] %}{{ m.content | upper | trim | tojson }}{% endfor %}"
    found = read(
        [{"messages": [said("user", ' "a"\n'), said("assistant", "b")]}], template=template
    )
    assert found["tokens"] == read([{"text": '"B""\\"A\\""'}])["tokens"]
    assert found["warnings"] == []


def test_a_template_for_openais_spelling_gets_that(read):
    template = (
        "{% for m in messages %}{% if m.content is none %}{% set f = m.tool_calls[0].function %}"
        "{{ f.name + f.arguments }}{% else %}{{ m.content }}{% endif %}{% endfor %}"
    )
    found = read([{"messages": [ASKED, CALLED]}], template=template)
    assert found["tokens"] == read([{"text": Q + "weather" + WIRED["arguments"]}])["tokens"]


def test_without_a_template_a_row_falls_back_on_its_plain_text(read):
    rows = [PLAIN | {"text": Q}, {"instruction": Q, "output": A, "system": "Be brief."}]
    found = read(rows, template=None)
    assert_same(found, read([{"text": Q}, {"instruction": Q, "output": A}]))
    assert "no chat template" in found["warnings"][0]
    assert (
        "Line 3 of the corpus: The checkpoint has no"
        in read([*rows, PLAIN], template=None)["error"]
    )


# Each holds the question's number as <|mask|> and then that many <|startoftext|>.
MASK, COUNTED = 1018, 1017
ASKING = {
    "completion": lambda q, a: {"prompt": q, "completion": a},
    "alpaca": lambda q, a: {"instruction": q, "output": a, "text": f"Do this: {q} Done: {a}"},
    "preference": lambda q, a: {"chosen": f"{q} {a}", "rejected": f"{q} no"},
    "chat": lambda q, a: {"messages": [said("system", a), said("user", q), said("assistant", a)]},
    "later turns": lambda q, a: {"messages": [said("user", q), said("assistant", a), ASKED, TOLD]},
    "passage": lambda q, a: {"context": q + PASSAGE * 6, "question": a, "answer": "Yes"},
    "unicode forms": lambda q, a: {
        "prompt": q + ("e\u0301\xa0x" if len(a) % 2 else "\xe9 x"),
        "completion": a,
    },
    "document": lambda q, a: {"text": q + " " * len(a) + "\nThe end." + "\n" * len(a)},
}


def questions_in(tokens):
    runs = "".join({MASK: " ", COUNTED: "x"}.get(token, "") for token in tokens)
    return {len(run) for run in runs.split()}


@pytest.mark.parametrize("name", ASKING)
def test_no_question_is_on_both_sides(read, name):
    questions = ["<|mask|>" + "<|startoftext|>" * n for n in range(1, 41)]
    found = read([ASKING[name](q, "a" * k) for k in range(1, 21) for q in questions])
    calibrated, held_out = questions_in(found["calibration"]), questions_in(found["held_out"])
    assert 1 <= len(held_out) <= 12
    assert sorted([*calibrated, *held_out]) == list(range(1, 41))


def test_ids_are_held_out_by_the_prompt_that_their_labels_mark(read):
    rows = [
        {"input_ids": [1, q, a], "labels": [-100, -100, a]}
        for q in range(100, 140)
        for a in range(200, 220)
    ]
    found = read(rows)
    assert found["held_out"]
    assert not set(found["held_out"][1::3]) & set(found["calibration"][1::3])


def test_one_question_is_one_prompt_and_cannot_be_held_out(read):
    found = read([{"prompt": Q, "completion": f" {i}"} for i in range(20)])
    assert (len(found["prompts"]), found["held_out"]) == (1, [])


def test_conversations_that_open_alike_are_held_out_by_their_whole_prompt(read):
    found = read([{"messages": [ASKED, TOLD, said("user", str(i)), TOLD]} for i in range(20)])
    assert 0 < len(found["held_out"]) < len(found["calibration"])


LONG = 'A "long" row,\nof many words. ' * 4000


@pytest.mark.parametrize(
    "write",
    [
        table,
        lambda rows: gzip.compress(table(rows, delimiter="\t"), 1),
        lambda rows: gzip.compress(json.dumps(rows).encode(), 1),
        lambda rows: jsonl(rows).decode().encode("utf-16"),
    ],
    ids=["csv", "tsv in gzip", "json in gzip", "jsonl in utf-16"],
)
def test_a_preview_has_whole_rows_from_the_start_of_a_large_file(write, tmp_path):
    (tmp_path / "rows").write_bytes(write([{"id": i, "text": f"{LONG}{i}"} for i in range(320)]))
    found = read_corpus("preview", tmp_path / "rows")
    assert 100 < found["rows"] < 320
    assert (found["whole"], found["last"]) == (False, f"{LONG}{found['rows'] - 1}")
    (tmp_path / "rows").write_bytes(write([{"id": i, "text": f"{LONG}{i}"} for i in range(3)]))
    assert read_corpus("preview", tmp_path / "rows") == {
        "rows": 3,
        "whole": True,
        "last": LONG + "2",
    }
