"""The two default local models on tomd's own prompts: tomd beside llama.cpp, and beside transformers in bfloat16.

    python -m benchmarks.local_llm [actions] [questions] [--formats Q8_0 BF16 Q4_0]

It records the calls that simulated households and model-written stories make, and gives each engine the same ones. The
first half fills the caches, and the second is timed. The error is that of the log-probabilities, against transformers'.
"""

import argparse
import asyncio
import json
import time
from unittest.mock import patch

import msgspec
import numpy as np

from benchmarks.helping import household_cases
from benchmarks.peers.in_llama_cpp import LlamaCpp, quantise
from tests.llama_cpp import write_gguf
from tests.support import ROOT
from tomd.clients.questions import Question
from tomd.inference import GoalTracker
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.token_scorer import TokenScorer
from tomd.inference.autotom.token_likelihood import TokenLikelihood
from tomd.inference.llm.backends import open_local_model
from tomd.inference.llm.int8_decoder import Int8Decoder
from tomd.inference.llm.local import load_model
from tomd.inference.llm.settings import DEFAULT_MODEL, DEFAULT_QUESTION_MODEL, LlmSettings

AGENTS, ACTIONS, QUESTIONS = 12, 8, 6


class Recorder:
    """A completer that notes what it is asked to score and has not scored before, in waves of concurrent calls."""

    def __init__(self, inner):
        self._inner, self._known, self._waves = inner, set(), [[]]
        self.method, self.frame, self.sample = inner.method, inner.frame, inner.sample

    @property
    def waves(self):
        return [wave for wave in self._waves if wave]

    async def score(self, agent, prompt, endings):
        if new := [each for each in endings if (prompt, each) not in self._known]:
            self._known.update((prompt, each) for each in new)
            self._waves[-1].append((prompt, new))
        scores = await self._inner.score(agent, prompt, endings)
        self._waves.append([])
        return scores


async def actions(completer):
    tracker, cases = GoalTracker(None, text=True), household_cases(AGENTS, seed=7)[:AGENTS]
    goal_filter, llm = GoalFilter.load(LlmSettings(), None), TokenLikelihood(completer)
    for step in range(ACTIONS):
        agents = tracker.admit(
            {"agent": n, "context": case["context"], "goals": case["candidate_goals"], "action": case["actions"][step]}
            for n, case in enumerate(cases)
            if step < len(case["actions"])
        )
        await asyncio.gather(*(goal_filter.advance(agent, llm) for agent in agents))


async def questions(completer):
    rows = (ROOT / "benchmarks/tuning_stories.jsonl").read_text().splitlines()
    for row in rows[:: len(rows) // QUESTIONS][:QUESTIONS]:
        await answer(msgspec.convert(json.loads(row), Question), TokenScorer(completer))


async def timed(score, waves):
    """The seconds for the second half of the waves, and its scores."""
    for wave in waves[: len(waves) // 2]:
        await score(wave)
    began = time.perf_counter()
    scores = [each for wave in waves[len(waves) // 2 :] for call in await score(wave) for each in call]
    return time.perf_counter() - began, np.array(scores)


async def in_tomd(name, waves):
    async with open_local_model(LlmSettings(name)) as model:
        return await timed(lambda wave: asyncio.gather(*(model.score("", *call) for call in wave)), waves)


async def in_llama_cpp(path, waves):
    model = LlamaCpp(path)
    result = await timed(lambda wave: asyncio.sleep(0, model.score(wave)), waves)
    model.close()
    return result


def converted(name, kind):
    """The model's file for llama.cpp."""
    path = ROOT / "build/gguf" / f"{name.partition('/')[2]}-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_gguf(*load_model(name), path) if kind == "BF16" else quantise(converted(name, "BF16"), path, kind)
    return path


def tokenised(tokenizer, prompt, endings):
    tokens = []
    for line in prompt:
        tokens += tokenizer.encode(line, len(tokens))
    return tuple(tokens), [tuple(tokenizer.encode(each, len(tokens))) for each in endings]


async def compare(name, work, formats):
    async with open_local_model(LlmSettings(name)) as model:
        await work(recorder := Recorder(model))
        waves = recorder.waves
        as_tokens = [[tokenised(model.tree.tokenizer, *call) for call in wave] for wave in waves]
    del model, recorder
    with patch.object(Int8Decoder, "suits", return_value=False):
        results = {"transformers, bfloat16": await in_tomd(name, waves)}
    results["tomd"] = await in_tomd(name, waves)
    for kind in formats:
        results[f"llama.cpp, {kind}"] = await in_llama_cpp(converted(name, kind), as_tokens)
    print(f"{name}: {len(results['tomd'][1])} endings")
    for label, (seconds, scores) in results.items():
        error = np.sqrt(np.mean(np.square(scores - results["transformers, bfloat16"][1])))
        print(f"  {label:36}{seconds:6.1f} s{seconds / results['tomd'][0]:6.2f} times tomd's; error {error:.2f}")


if __name__ == "__main__":
    parts = {"actions": (DEFAULT_MODEL, actions), "questions": (DEFAULT_QUESTION_MODEL, questions)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--formats", nargs="+", default=["Q8_0", "BF16"], help="of llama.cpp's weights")
    arguments = parser.parse_args()
    for part in arguments.parts:
        asyncio.run(compare(*parts[part], arguments.formats))
