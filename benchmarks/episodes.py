"""Goal inference from actions: accuracy, and time for an action, beside the same model used in simpler ways.

    python -m benchmarks.episodes FILE [--model NAME] [--url URL] [--half 1] [--actions 8] [--open N] [--plain N]

FILE is JSON Lines with `context`, `actions`, `true_goal` and `candidate_goals`. Actions are given one at a time.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path

import numpy as np
from scipy.special import softmax

from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.paraphrases import content_words
from tomd.inference.autotom.particle_filter import advance, goal_probabilities
from tomd.inference.autotom.token_likelihood import TokenLikelihood, ending, prompt
from tomd.inference.llm.settings import DEFAULT_MODEL, LlmSettings
from tomd.inference.scores import outcomes
from tomd.inference.tracking.episode_state import Episode


async def follow(likelihood, case, goals):
    episode = Episode(0, context=case["context"], goals=goals)
    for action in case["actions"]:
        episode.observations.append(action)
        await advance(episode, "agent", likelihood)
    return goal_probabilities(episode)


async def ask_directly(likelihood, context, actions, goals):
    """The model's own probability of each goal, once it has read the actions."""
    return softmax(
        await likelihood.completer.score("agent", prompt(context, actions), [ending(goal) for goal in goals])
    )


def report(name, cases, rows):
    truth = np.array([case["candidate_goals"].index(case["true_goal"]) for case in cases])
    results = outcomes(np.array([[[*row, 1 - sum(row)]] for row in rows]), truth)
    print(f"{name:28} top-1 {(results['rank'] == 0).mean():.3f}, Brier {results['brier'].mean():.3f}")


def seconds_with_no_cache(name, cases):
    """For an action, when each goal is a pass of its own over a short prompt: the goal, and the actions so far."""
    import torch

    from tomd.inference.llm.local import load_model

    (model, tokenizer), began = load_model(name), time.perf_counter()
    for case in cases:
        for count in range(1, len(case["actions"]) + 1):
            for goal in case["candidate_goals"]:
                text = "\n".join([case["context"], f"They want to {goal}.", *case["actions"][:count]])
                tokens = tokenizer(text, return_tensors="pt").input_ids.to(model.device)
                with torch.inference_mode():
                    model(tokens, labels=tokens, use_cache=False).loss.item()
    return (time.perf_counter() - began) / sum(len(case["actions"]) for case in cases)


async def main(arguments):
    cases = [json.loads(line) for line in arguments.file.read_text().splitlines()]
    cases = cases if arguments.half is None else cases[arguments.half :: 2]
    cases = [case | {"actions": case["actions"][: arguments.actions]} for case in cases[: arguments.episodes]]
    async with open_likelihood_model(LlmSettings(arguments.model, url=arguments.url)) as likelihood:
        print(f"{len(cases)} episodes; {arguments.model}, by {likelihood.method}")
        ours, direct, seconds = [], [], []
        for case in cases:
            began = time.perf_counter()
            ours.append(list((await follow(likelihood, case, case["candidate_goals"])).values()))
            seconds.append((time.perf_counter() - began) / len(case["actions"]))
            if isinstance(likelihood, TokenLikelihood):
                direct.append(await ask_directly(likelihood, case["context"], case["actions"], case["candidate_goals"]))
        report("tomd", cases, ours)
        if direct:
            report("asking the model directly", cases, direct)
        print(f"{np.mean(seconds):.3f} s an action")
        if arguments.plain:
            plain = seconds_with_no_cache(arguments.model, cases[: arguments.plain])
            print(f"{plain:.3f} s with a pass for each goal and no cache: {plain / np.mean(seconds):.1f} times as long")
        if some := cases[:: max(len(cases) // max(arguments.open, 1), 1)][: arguments.open]:
            began, found = time.perf_counter(), [await follow(likelihood, case, []) for case in some]
            pace = (time.perf_counter() - began) / sum(len(case["actions"]) for case in some)
            shared = [
                [bool(content_words(goal) & content_words(case["true_goal"])) for goal in own]
                for case, own in zip(some, found)
            ]
            first, any_of_five = (np.mean([any(own[:count]) for own in shared]) for count in (1, 5))
            print(f"with no list, on {len(some)} episodes: {pace:.2f} s an action")
            print(f"the first goal shares a word with the truth in {first:.2f}, and one of five in {any_of_five:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--url", help="of a server (default: the model runs locally)")
    parser.add_argument("--half", type=int, choices=[0, 1], help="only every other episode, from this one")
    parser.add_argument("--episodes", type=int, help="only so many")
    parser.add_argument("--actions", type=int, default=8, help="from the start of each episode")
    parser.add_argument("--open", type=int, default=0, metavar="N", help="also follow N episodes with no list of goals")
    parser.add_argument("--plain", type=int, default=0, metavar="N", help="also time N episodes with no batch or cache")
    asyncio.run(main(parser.parse_args()))
