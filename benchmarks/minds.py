"""Questions about minds and the two human studies, on any back end, beside asking the same model directly.

    python -m benchmarks.minds FILE... [--config FILE | --model NAME] [--sample N] [--seed 0] [--results FOLDER]

A file is JSON Lines of `id`, `story`, `question`, `choices` and `answer`, or one of the studies' JSON files.
Each result is appended to FOLDER as it comes, so a run that is stopped goes on where it was.
"""

import argparse
import asyncio
import json
import random
import re
from pathlib import Path

import msgspec
import numpy as np
from scipy.stats import pearsonr

from tomd.clients.questions import Question, Search
from tomd.daemon.settings.file import load_settings
from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.questions.call_cache import CallCache
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.english import sentences
from tomd.inference.autotom.questions.factors import normalised
from tomd.inference.autotom.questions.inverse_planning import score_choices
from tomd.inference.autotom.questions.scorers import scorer_for
from tomd.inference.llm.settings import DEFAULT_MODEL


def question_set(path, sample, seed):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    random.Random(seed).shuffle(rows)
    # A caption stands in for the video that some sets come with.
    return [row | {"story": f"{row['story']}\n{row.get('video_caption', '')}"} for row in rows[:sample]]


def study(path):
    """People judged after seeing every step, so every step is in the model."""
    data, rows = json.loads(path.read_text()), []
    for scenario in data["scenarios"]:
        if "goals" in data:
            for n, human in enumerate(scenario["human"]):
                story = "\n".join(scenario["captions"][: n + 1])
                rows.append(("goal", f"{scenario['id']}-{n}", story, "What is Andy's goal?", data["goals"], human))
        else:
            desires = [f"Andy's favourite food is {food}." for food in data["desires"]]
            trucks = [each if " " in each else f"the {each} truck" for each in data["initial_beliefs_spot_b"]]
            beliefs = [f"At first Andy thinks that {truck} is in spot B." for truck in trucks]
            for part, question, choices, human in [
                ("desire", "Which food does Andy like best?", desires, scenario["human_desire_1to7"]),
                ("belief", "What did Andy think at first?", beliefs, scenario["human_belief"]),
            ]:
                rows.append((part, f"{scenario['id']}-{part}", scenario["caption"], question, choices, human))
    keys = ("type", "id", "story", "question", "choices", "human")
    return [dict(zip(keys, row), search={"timesteps": "all"}) for row in rows]


async def directly(question, scorer):
    """The same back end, prompt and choices, with the whole story and no model of anyone."""
    cache = CallCache(scorer)
    with cache.counting():
        (scores,) = await score_choices(
            cache, sentences(question.story), [()], question.question, tuple(question.choices)
        )
    return {"p": normalised(scores).tolist(), "cost": msgspec.to_builtins(cache.cost)}


def report(name, rows, results):
    print(f"{name}: {len(rows)} questions")
    for method in ("tomd", "direct"):
        own = [results[str(row["id"])][method] for row in rows]
        scores = []
        for kind in [*sorted({row.get("type", "") for row in rows}), None][-1 if len(rows) < 10 else 0 :]:
            pairs = [(row, each["p"]) for row, each in zip(rows, own) if kind in (None, row.get("type", ""))]
            if "human" not in rows[0]:
                scores.append(f"{kind or 'all'} {sum(np.argmax(p) == row['answer'] for row, p in pairs)}/{len(pairs)}")
            elif kind:
                r = pearsonr(np.ravel([row["human"] for row, _ in pairs]), np.ravel([p for _, p in pairs]))[0]
                scores.append(f"{kind} r = {r:.2f}")
        tokens, calls, depth, seconds = (
            [each["cost"][key] for each in own] for key in ("tokens", "calls", "depth", "seconds")
        )
        print(f"  {method:7}{'; '.join(scores)}")
        print(
            f"{'':9}mean {np.mean(tokens):.0f} tokens, {np.mean(calls):.1f} calls, {np.mean(seconds):.1f} s;", end=" "
        )
        print(f"median depth {np.median(depth):g}", flush=True)


async def main(arguments):
    llm = load_settings(arguments.config).llm
    llm.model = arguments.model or llm.model or DEFAULT_MODEL
    search = msgspec.json.decode(arguments.search, type=Search)
    arguments.results.mkdir(parents=True, exist_ok=True)
    async with open_likelihood_model(llm) as likelihood:
        scorer = scorer_for(likelihood)
        for path in arguments.files:
            rows = study(path) if path.suffix == ".json" else question_set(path, arguments.sample, arguments.seed)
            kept = arguments.results / (
                re.sub(r"\W+", "-", f"{path.stem} {llm.model} {arguments.search}") + "results.jsonl"
            )
            kept.touch()
            results = {each["id"]: each for each in map(json.loads, kept.read_text().splitlines())}
            for row in (row for row in rows if str(row["id"]) not in results):
                question = msgspec.convert({"search": search} | row, Question)
                ours = msgspec.to_builtins(await answer(question, scorer))
                key = str(row["id"])
                results[key] = {"id": key, "tomd": ours, "direct": await directly(question, scorer)}
                with kept.open("a") as file:
                    file.write(json.dumps(results[key]) + "\n")
            report(path.stem, rows, results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--config", type=Path, help="settings with an [llm]")
    parser.add_argument("--model")
    parser.add_argument("--sample", type=int, help="questions of each set (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--search", default="{}", help='an ablation, such as {"timesteps": "last"}')
    parser.add_argument("--results", type=Path, default=Path("build/minds"))
    asyncio.run(main(parser.parse_args()))
