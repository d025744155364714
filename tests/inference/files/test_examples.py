"""A file of labelled episodes, however it is saved."""

import gzip
import json

import pytest

from tomd.inference.files.examples import read_examples

EPISODES = [{"agent": "A\u030ake", "actions": ["takes a mug"], "true_goal": goal} for goal in ("make tea", "wash up")]
LINES = list(map(json.dumps, EPISODES))
SAVED = {
    "carriage-returns.jsonl": "\r".join(LINES).encode(),
    "array.json": json.dumps(EPISODES, indent=2).encode(),
    "lines.json": "\n".join(LINES).encode(),
    "headings.jsonl.gz": gzip.compress("\n".join(LINES).replace("true_goal", "True Goal").encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_examples_read_alike(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    read = [(agent, each.goal, each.actions, each.after) for agent, each in read_examples(tmp_path / name, None)]
    assert read == [("\xc5ke", "make tea", ["takes a mug"], None), ("\xc5ke", "wash up", ["takes a mug"], "make tea")]
