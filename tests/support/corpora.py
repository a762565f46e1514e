"""Rows for corpus tests, and a way to tell whether two corpora give a job the same tokens."""

import json
import shutil
import subprocess
import uuid

from support.client import expect
from support.paths import MODELS, QUANTD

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


def with_template(folder, template):
    """Makes a folder with tiny-megrez's tokenizer, and this chat template or none."""
    folder.mkdir()
    shutil.copy(MODELS / "tiny-megrez/tokenizer.json", folder)
    config = json.loads((MODELS / "tiny-megrez/tokenizer_config.json").read_text())
    config |= {"chat_template": template, "bos_token": "<|startoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def read_corpus(folder, path, *field):
    """The tokens, prompts, parts and warnings that a job gets from a corpus, or its error."""
    tool = QUANTD.parent / "tests/tools/read-corpus"
    done = subprocess.run([tool, folder, path, *field], stdout=subprocess.PIPE, check=False)
    found = json.loads(done.stdout)
    assert done.returncode == ("error" in found)
    return found


def said(role, content, **more):
    return {"role": role, "content": content} | more


ASKED = said("user", "Will it rain in Oslo today?")
TOLD = said("assistant", "It is cold and wet, so take a coat.")
SYSTEM = said("system", "Answer in a few words.")
EARLIER = [said("user", "Where is Oslo, then?"), said("assistant", "It is in Norway.")]
WORSE = said("assistant", "Nobody can know such things.")
THOUGHT = "The sky there is grey."
FUNCTION = {"name": "weather", "arguments": {"town": "Oslo", "days": 2}}
WIRED = FUNCTION | {"arguments": json.dumps(FUNCTION["arguments"])}
SCHEMA = {"name": "weather", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": SCHEMA}]
CALLED = said("assistant", "", tool_calls=[{"type": "function", "function": FUNCTION}])
RESULT = said("tool", '{"sky": "wet"}')
Q, A = ASKED["content"], TOLD["content"]


def sharegpt(*turns):
    return [{"from": role, "value": value} for role, value in turns]


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


PLAIN = {"messages": [ASKED, TOLD]}
GUIDED = {"messages": [SYSTEM, ASKED, TOLD]}
REASONED = {"messages": [ASKED, TOLD | {"reasoning_content": THOUGHT}]}
CALLING = {"messages": [ASKED, CALLED, RESULT, TOLD], "tools": TOOLS}
# Rows as people have them, each with the row that transformers' apply_chat_template would be given.
SPELLINGS = {
    "parts": ({"messages": [m | {"content": parts(m["content"])} for m in (ASKED, TOLD)]}, PLAIN),
    "several parts": (
        {"messages": [said("user", parts("Will it ", "rain?", "Say."))]},
        {"messages": [said("user", "Will it rain?\nSay.")]},
    ),
    "gemini": (
        {"messages": [{"role": "user", "parts": [{"text": Q}]}, {"role": "model", "parts": [A]}]},
        PLAIN,
    ),
    "speakers": (
        {"Conversation": [{"speaker": "Human", "text": Q}, {"speaker": "BOT", "text": A}]},
        PLAIN,
    ),
    "developer": ({"messages": [SYSTEM | {"role": "developer"}, ASKED, TOLD]}, GUIDED),
    "system column": (PLAIN | {"system_prompt": SYSTEM["content"]}, GUIDED),
    "orca": ({"system_prompt": SYSTEM["content"], "question": Q, "response": A}, GUIDED),
    "history": (
        {"instruction": Q, "input": "", "output": A, "history": [[m["content"] for m in EARLIER]]},
        {"messages": [*EARLIER, ASKED, TOLD]},
    ),
    "reasoning": ({"messages": [ASKED, TOLD | {"reasoning": THOUGHT}]}, REASONED),
    "reasoning column": ({"prompt": [ASKED], "reasoning": THOUGHT, "response": A}, REASONED),
    "thinking part": (
        {"messages": [ASKED, said("assistant", [{"type": "thinking", "thinking": THOUGHT}, A])]},
        REASONED,
    ),
    "openai": (
        {
            "messages": [
                ASKED | {"tool_calls": []},
                said("assistant", None, tool_calls=[{"type": "function", "function": WIRED}]),
                RESULT,
                TOLD | {"tool_calls": None},
            ],
            "tools": json.dumps(TOOLS),
        },
        CALLING,
    ),
    "older openai": (
        {
            "messages": [
                ASKED,
                said("assistant", None, function_call=WIRED),
                said("function", {"sky": "wet"}),
                TOLD,
            ],
            "functions": [SCHEMA],
        },
        CALLING,
    ),
    "sharegpt": (
        {
            "conversations": sharegpt(
                ("human", Q),
                ("function_call", json.dumps(FUNCTION)),
                ("observation", RESULT["content"]),
                ("gpt", A),
            ),
            "tools": json.dumps([SCHEMA]),
        },
        CALLING,
    ),
    "anthropic": (
        {
            "messages": [
                ASKED,
                said(
                    "assistant",
                    [{"type": "tool_use", "name": "weather", "input": FUNCTION["arguments"]}],
                ),
                said("user", [{"type": "tool_result", "content": parts(RESULT["content"])}]),
                TOLD,
            ],
            "tools": [SCHEMA],
        },
        CALLING,
    ),
    "completion": ({"prompt": [ASKED], "completion": [TOLD], "label": True}, PLAIN),
    "preference": ({"prompt": [ASKED], "chosen": [TOLD], "rejected": [WORSE]}, PLAIN),
    "implicit prompt": ({"chosen": [ASKED, TOLD], "rejected": [ASKED, WORSE]}, PLAIN),
    "prompt as text": ({"prompt": Q, "chosen": [ASKED, TOLD], "rejected": [ASKED, WORSE]}, PLAIN),
    "prompt twice": ({"prompt": [ASKED], "chosen": [ASKED, TOLD], "rejected": [WORSE]}, PLAIN),
    "sharegpt preference": (
        {"conversations": sharegpt(("human", Q)), "chosen": {"from": "gpt", "value": A}},
        PLAIN,
    ),
    "cells": ({"prompt": json.dumps([ASKED]), "chosen": json.dumps([TOLD])}, PLAIN),
    "beside a prompt": (PLAIN | {"prompt": Q, "chosen": PLAIN["messages"]}, PLAIN),
    "beside a title": (PLAIN | {"text": "Weather"}, PLAIN),
    "reply in a column": ({"messages": [ASKED], "response": A}, PLAIN),
}
