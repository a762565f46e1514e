"""Rows for corpus tests, and a way to tell whether two corpora give a job the same tokens."""

import json
import uuid

from support.client import expect

PAIRS = [
    {"prompt": f'Café {i}, "the one";\nwhat is {i} + {i}?', "completion": f" It is {2 * i}."}
    for i in range(60)
]
CHATS = [
    [
        {"role": "user", "content": pair["prompt"]},
        {"role": "assistant", "content": pair["completion"]},
    ]
    for pair in PAIRS
]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def upload(daemon, body, **query):
    return daemon.put(f"/v1/corpora/{uuid.uuid4()}", data=body, params=query)


def outcome(daemon, body, **query):
    """What the checkpoint `model` makes of a corpus. Other tokens in either part change it."""
    job = daemon.run(
        checkpoint="model",
        corpus=expect(upload(daemon, body, **query), 201)["name"],
        name=str(uuid.uuid4()),
        method="gptq",
        calibration={"samples": 2, "length": 64},
        evaluation={"samples": 2, "length": 32},
    )
    return daemon.diagnostics(job)["perplexity"]
