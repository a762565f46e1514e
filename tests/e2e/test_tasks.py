"""Rows of multiple choice, several evaluation corpora in one job, and the gates on them."""

import json

import pytest

from support import CORPORA, MODELS, expect, problem, run_quantd

PROBLEMS = [json.loads(line) for line in (CORPORA / "math-test.jsonl").read_text().splitlines()]
BRIEF = {"samples": 2, "window": 64, "steps": 16, "domain_tokens": 12, "draws": 1}
BRIEF |= {"choice_draws": 4, "reference": False}


def choice_rows(count, shift=0):
    """The last number of a solved problem, among others. `shift` makes the answers wrong."""
    for i, row in enumerate(PROBLEMS[:count]):
        choices = [str(int(row["answer"]) + 11 * (j - i % 3)) for j in range(3)]
        prompt = row["prompt"] + row["completion"].removesuffix(f" {row['answer']}")
        yield {"prompt": prompt, "choices": choices, "answer": (i + shift) % 3}


def lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


@pytest.fixture(scope="module", autouse=True)
def stocked(daemon):
    daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    daemon.upload_corpus("right", lines(choice_rows(24)))
    daemon.upload_corpus("wrong", lines(choice_rows(12, shift=1)))
    daemon.upload_corpus("written", lines(PROBLEMS[:16]))
    for scheme in ("w8a16", "w2a4"):
        daemon.run(checkpoint="llada", method="rtn", scheme=scheme, name=scheme, evaluation=False)


def evaluate(daemon, artifact, *tasks, **request):
    evaluation = BRIEF | {"tasks": tasks}
    return daemon.wait(
        daemon.submit(type="evaluate", artifact=artifact, evaluation=evaluation, **request)
    )


def test_each_task_has_its_accuracy_and_they_have_a_mean(daemon):
    found = daemon.diagnostics(evaluate(daemon, "w8a16", "right", "wrong", "written"))["tasks"]
    right, wrong, written = found["corpora"]
    assert [(each["name"], each["answers"]) for each in found["corpora"]] == [
        ("right", 24),
        ("wrong", 12),
        ("written", 16),
    ]
    assert (right["teacher"], right["quantized"], wrong["teacher"]) == (1, 1, 0)
    assert right["normalized"]["teacher"] == 1
    assert 0 < written["teacher"] < 1
    assert found["teacher"] == pytest.approx((1 + written["teacher"]) / 3)

    alone = daemon.run(
        type="evaluate", artifact="w8a16", evaluation=BRIEF | {"corpus": "written", "samples": 16}
    )
    assert daemon.diagnostics(alone)["accuracy"]["per_sequence"] == written["per_sequence"]


def test_gates_judge_the_mean_and_the_worst_task(daemon):
    gates = {"mean_task_drop": 0.1, "worst_task_drop": 0.1}
    assert evaluate(daemon, "w8a16", "wrong", "right", gates=gates)["state"] == "succeeded"
    job = evaluate(daemon, "w2a4", "wrong", "right", gates=gates)
    mean, worst = daemon.diagnostics(job)["gates"]
    assert job["error"]["code"] == "gate-missed"
    assert (worst["task"], worst["passed"], worst["count"]) == ("right", False, 24)
    assert mean["value"] < worst["value"]

    compared = expect(daemon.get("/v1/compare", params={"artifacts": "w8a16,w2a4"}), 200)["data"]
    assert compared[1]["measures"]["tasks.right"]["difference"] == pytest.approx(-worst["value"])


def table(rows):
    quoted = (
        [
            str(cell).replace('"', '""')
            for cell in (r["prompt"], json.dumps(r["choices"]), r["answer"])
        ]
        for r in rows
    )
    return (
        "prompt,choices,answer\n" + "".join('"' + '","'.join(r) + '"\r\n' for r in quoted)
    ).encode()


SPELLINGS = {
    "letters": lambda rows: lines(row | {"answer": "ABC"[row["answer"]]} for row in rows),
    "strings": lambda rows: lines(row | {"answer": str(row["answer"])} for row in rows),
    "labelled": lambda rows: lines(row | {"choices": {"text": row["choices"]}} for row in rows),
    "spaced": lambda rows: lines(row | {"prompt": row["prompt"] + " "} for row in rows),
    "table": table,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_choices_as_people_write_them(daemon, spelling):
    daemon.upload_corpus(spelling, SPELLINGS[spelling](choice_rows(9)))
    found = daemon.diagnostics(evaluate(daemon, "w8a16", spelling))["tasks"]["corpora"][0]
    assert found["teacher_per_sequence"] == [1] * 9


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("beyond", {"answer": 3}, "from 0 to 2"),
        ("single", {"choices": ["1"], "answer": 0}, "2 to 256 strings"),
        ("empty", {"choices": ["1", "", "2"]}, "Choice 1 has 0 tokens"),
        ("unanswered", {"answer": None}, "in every row"),
        ("unprompted", {"prompt": ""}, "there is none in 1"),
        ("mixed", {"choices": None}, "Only 1 of the first 2"),
        ("ambiguous", {"choices": ["2", "1", "0"], "answer": "2"}, "could be either"),
    ],
)
def test_a_row_that_cannot_be_scored_is_named(daemon, name, change, words):
    first, second = choice_rows(2)
    daemon.upload_corpus(name, lines([first, second | change]))
    request = {"type": "evaluate", "artifact": "w8a16", "evaluation": BRIEF | {"tasks": [name]}}
    detail = problem(daemon.post("/v1/jobs", json=request), 422)
    assert words in detail
    assert name in detail


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"evaluation": {"tasks": ["right", "right"]}}, "twice"),
        ({"evaluation": {"tasks": ["absent"]}}, "absent"),
        ({"evaluation": {"tasks": ["right"]}, "corpus": "right"}, "flatter"),
        ({"gates": {"worst_task_drop": 0}}, "no evaluation.tasks"),
    ],
)
def test_tasks_that_mean_nothing_are_refused(daemon, changes, words):
    assert words in problem(daemon.post("/v1/jobs", json={"checkpoint": "llada"} | changes), 422)


def test_the_client_sends_task_files_and_shows_them_by_name(tmp_path):
    (tmp_path / "last number.jsonl").write_bytes(lines(choice_rows(6)))
    settings = BRIEF | {"tasks": [str(tmp_path / "last number.jsonl")]}
    options = [f"--set=evaluation.{key}={json.dumps(value)}" for key, value in settings.items()]
    done = run_quantd(
        "quantize", MODELS / "tiny-llada", "-o", tmp_path / "out", "--method=rtn", *options
    )
    assert done.returncode == 0, done.stderr
    assert "6 answers of last-number-" in done.stdout
