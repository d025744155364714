"""Scores goals from actions, with no examples and with some, beside the same language model asked directly.

    python -m benchmarks.episodes FILE... [--model NAME] [--url URL] [--embeddings NAME] [--cache FILE] [--open N]

Each FILE is JSON Lines with `context`, `actions`, `true_goal` and `candidate_goals`, and perhaps `agent` and `times`.
Its earlier 70% are the examples. The rest are scored after 25, 50, 75 and 100% of their first 8 actions, and tomd is
never told their goals.
"""

import argparse
import asyncio
import json
import math
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
from scipy.special import softmax

from benchmarks.score_cache import open_cached
from tomd.inference import GoalTracker
from tomd.inference.autotom.goal_filter import GoalFilter
from tomd.inference.autotom.token_likelihood import TokenLikelihood, ending, prompt
from tomd.inference.files.examples import read_examples
from tomd.inference.llm.settings import DEFAULT_EMBEDDINGS, DEFAULT_MODEL, LlmSettings
from tomd.inference.scores import outcomes, summarise

MOST = 8
NEAR = 0.65  # the cosine from which a proposed goal counts as the true one


def read_cases(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def split(cases):
    return cases[: len(cases) * 7 // 10], cases[len(cases) * 7 // 10 :]


def moments(case):
    """How many actions have been seen at each scored moment."""
    return [math.ceil(share * min(len(case["actions"]), MOST)) for share in (0.25, 0.5, 0.75, 1)]


def as_examples(cases):
    with NamedTemporaryFile("w") as file:
        print(*map(json.dumps, cases), sep="\n", file=file, flush=True)
        return read_examples(Path(file.name), None)


async def follow(goal_filter, llm, cases, is_listed=True):
    """Each episode's goals at each of its moments, from the tracker and the filter that the daemon runs."""
    tracker, found = GoalTracker(None, top=256, text=True), []
    for number, case in enumerate(cases):
        shared = {"agent": case.get("agent", number), "trip": number, "context": case["context"]}
        shared["goals"], posteriors = case["candidate_goals"] if is_listed else None, []
        for n, action in enumerate(case["actions"][:MOST]):
            t = case["times"][n] + (number % 10 * MOST + n) / 1_000 if "times" in case else None
            (agent,) = tracker.admit([shared | {"t": t, "action": action}])
            await goal_filter.advance(agent, llm)
            posteriors += tracker.estimate([agent])
        found.append([{goal.id: goal.p for goal in posteriors[count - 1].goals} for count in moments(case)])
    return found


async def ask_directly(llm, context, actions, goals):
    """The model's own probability of each goal, once it has read the actions."""
    return softmax(
        await llm.completer.score("agent", prompt(context, actions), [f"{ending(goal)}.\n" for goal in goals])
    )


def scored(cases, rows):
    """The outcomes of [episode, moment, goal]."""
    p = np.dstack([rows, np.maximum(1 - np.sum(rows, 2), 0)])
    return outcomes(p, np.array([case["candidate_goals"].index(case["true_goal"]) for case in cases]))


async def with_lists(goal_filter, llm, cases):
    found = zip(cases, await follow(goal_filter, llm, cases))
    return scored(cases, [[[each[goal] for goal in case["candidate_goals"]] for each in own] for case, own in found])


async def directly(llm, cases):
    rows = []
    for case in cases:
        seen = [case["actions"][:count] for count in moments(case)]
        rows.append([await ask_directly(llm, case["context"], each, case["candidate_goals"]) for each in seen])
    return scored(cases, rows)


async def report_with_no_list(goal_filter, llm, cases):
    """A proposed goal is right if its embedding is near that of the true goal."""
    embed, rows = goal_filter.embedder.embed, []
    for case, (*_, last) in zip(cases, await follow(goal_filter, llm, cases, is_listed=False)):
        is_right = embed(list(last)) @ embed([case["true_goal"]])[0] > NEAR
        rows.append([is_right[0], is_right[:5].any(), max(last.values()), 1 - sum(last.values())])
    print(
        "  with no list: first right {:.2f}, one of five {:.2f}; first's p {:.2f}, other {:.2f}".format(
            *np.mean(rows, 0)
        )
    )


async def main(arguments):
    settings, pooled = LlmSettings(arguments.model, url=arguments.url, embeddings=arguments.embeddings), {}
    stranger = GoalFilter.load(settings, None)
    async with open_cached(settings, arguments.cache) as llm:
        for path in arguments.files:
            (earlier, later), began = split(read_cases(path)), time.process_time()
            results = {"no examples": await with_lists(stranger, llm, later)}
            seconds = (time.process_time() - began) / sum(moments(case)[-1] for case in later)
            results["with examples"] = await with_lists(GoalFilter(stranger.embedder, as_examples(earlier)), llm, later)
            if isinstance(llm, TokenLikelihood):
                results["asked directly"] = await directly(llm, later)
            print(f"{path.name}: {len(later)} episodes after {len(earlier)}; {seconds:.3f} s of CPU an action")
            for name, own in results.items():
                pooled.setdefault(name, []).append(own)
                scores = summarise(own)
                figures = scores.mean_brier, np.mean(scores.top1), scores.overall_ece
                print("  {:15} Brier {:.3f}, top-1 {:.3f}, ECE {:.3f}".format(name, *figures))
            if arguments.open:
                await report_with_no_list(
                    stranger, llm, later[:: max(len(later) // arguments.open, 1)][: arguments.open]
                )
    for name, parts in pooled.items():
        brier = np.mean([part["brier"].mean() for part in parts])
        print(f"{name:17} mean Brier {brier:.3f}, pooled ECE {summarise(np.concatenate(parts)).overall_ece:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--url", help="of a server (default: the model runs locally)")
    parser.add_argument("--embeddings", default=DEFAULT_EMBEDDINGS)
    parser.add_argument("--cache", type=Path, help="keeps the model's scores for the next run")
    parser.add_argument("--open", type=int, default=0, metavar="N", help="also follow N episodes with no list of goals")
    asyncio.run(main(parser.parse_args()))
