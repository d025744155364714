"""Questions about minds and the two human studies, on any back end, beside asking the same model directly.

    python -m benchmarks.minds FILE... [--config FILE | --model NAME] [--sample N] [--seed 0] [--results FOLDER]

A file is JSON Lines of `id`, `story`, `question`, `choices` and `answer`, or one of the studies' JSON files. Questions
whose id ends in a number that is 0 or 1 modulo 4 are for tuning, and are asked only with `--tuning`. Each result is
appended to FOLDER as it comes, so a run that is stopped goes on where it was.

Asked directly, the model reads the whole story and picks a letter, averaged over rotations of the choices.
"""

import argparse
import asyncio
import json
import random
import re
from pathlib import Path

import msgspec
import numpy as np
from huggingface_hub import hf_hub_download
from scipy.stats import binomtest, bootstrap, pearsonr
from tokenizers import Tokenizer

from tomd.clients.questions import Question, Search
from tomd.daemon.settings.file import load_settings
from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.call_cache import TOKENS_A_CALL, CallCache
from tomd.inference.autotom.questions.chat_scorer import choice_request, form_request, text_request
from tomd.inference.autotom.questions.discovery import answer
from tomd.inference.autotom.questions.factors import normalised
from tomd.inference.autotom.questions.scorers import scorer_for
from tomd.inference.autotom.questions.templates import PromptInput
from tomd.inference.autotom.questions.words import sentences
from tomd.inference.llm.settings import DEFAULT_QUESTION_MODEL


class HostedCost:
    """A scorer that counts the tokens that its calls would take on a hosted model: messages, schema and replies."""

    def __init__(self, scorer, tokenizer):
        self._scorer, self._tokenizer, self.tokens = scorer, tokenizer, 0

    async def choose(self, caller, *arguments):
        rows = await self._scorer.choose(caller, *arguments)
        self._count(choice_request(*arguments), [normalised(np.array(row)).round(2).tolist() for row in rows])
        return rows

    async def write(self, caller, *arguments):
        return self._count(text_request(*arguments), await self._scorer.write(caller, *arguments))

    async def fill(self, caller, fields):
        return self._count(form_request(fields), await self._scorer.fill(caller, fields))

    def _count(self, request, reply):
        self.tokens += len(self._tokenizer.encode(f"{request}{json.dumps({'answers': reply})}").ids) + TOKENS_A_CALL
        return reply


def question_set(path, arguments):
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    if not str(rows[0]["id"]).startswith("tuning"):
        rows = [row for row in rows if (int(re.findall(r"\d+", f"0 {row['id']}")[-1]) % 4 < 2) == arguments.tuning]
    random.Random(arguments.seed).shuffle(rows)
    # A caption stands in for the video that some sets come with.
    return [row | {"story": f"{row['story']}\n{row.get('video_caption', '')}"} for row in rows[: arguments.sample]]


def study(path):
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
    return [dict(zip(("type", "id", "story", "question", "choices", "human"), row)) for row in rows]


async def directly(question, scorer):
    cache, item = CallCache(scorer), PromptInput((), question.question, tuple(question.choices))
    with cache.counting():
        (scores,) = await cache.choose(prompts.ANSWER, sentences(question.story), [item])
    return {"p": normalised(scores).tolist(), "cost": msgspec.to_builtins(cache.cost)}


def interval(statistic, *samples):
    """The 95% bootstrap interval, over questions."""
    indices = np.arange(len(samples[0]))
    low, high = bootstrap(
        (indices,),
        lambda some: statistic(*(each[some] for each in samples)),
        method="percentile",
        rng=0,
        n_resamples=2_000,
    ).confidence_interval
    return f"{statistic(*samples):.2f} ({low:.2f} to {high:.2f})"


def report(name, rows):
    print(f"{name}: {len(rows)} questions")
    p = {method: [row[method]["p"] for row in rows] for method in ("tomd", "direct")}
    if "human" in rows[0]:
        for kind in sorted({row["type"] for row in rows}):
            own = [n for n, row in enumerate(rows) if row["type"] == kind]
            human = np.array([rows[n]["human"] for n in own])
            for method, each in p.items():
                r = interval(lambda a, b: pearsonr(a.ravel(), b.ravel())[0], human, np.array(each)[own])
                print(f"  {method:7}{kind}: r = {r}")
    else:
        right = {method: np.array([np.argmax(q) == row["answer"] for q, row in zip(p[method], rows)]) for method in p}
        for method, each in right.items():
            low, high = binomtest(int(each.sum()), len(each)).proportion_ci(method="wilson")
            brier = np.mean([np.sum((q - np.eye(len(q))[row["answer"]]) ** 2) for q, row in zip(p[method], rows)])
            print(f"  {method:7}{each.sum()} right, {each.mean():.2f} ({low:.2f} to {high:.2f}); Brier {brier:.2f}")
        print(f"  lead   {interval(np.mean, right['tomd'] * 1.0 - right['direct'])}")
    hosted = [row["hosted"] for row in rows]
    seconds = [np.mean([row[method]["cost"]["seconds"] for row in rows]) for method in p]
    print(
        f"  hosted tokens: mean {np.mean(hosted):.0f}, most {max(hosted)}; seconds: {np.round(seconds, 1)}",
        flush=True,
    )


async def main(arguments):
    llm = load_settings(arguments.config).llm.with_models()
    llm.model = arguments.model or llm.question_model
    search, pooled = msgspec.json.decode(arguments.search, type=Search), []
    tokenizer = Tokenizer.from_file(hf_hub_download(DEFAULT_QUESTION_MODEL, "tokenizer.json"))
    arguments.results.mkdir(parents=True, exist_ok=True)
    async with open_likelihood_model(llm) as likelihood:
        scorer = scorer_for(likelihood)
        for path in arguments.files:
            rows = study(path) if path.suffix == ".json" else question_set(path, arguments)
            kept = arguments.results / (
                re.sub(r"\W+", "-", f"{path.stem} {llm.model} {arguments.search}") + "results.jsonl"
            )
            kept.touch()
            results = {each["id"]: each for each in map(json.loads, kept.read_text().splitlines())}
            for row in (row for row in rows if row["id"] not in results):
                question, counted = msgspec.convert({"search": search} | row, Question), HostedCost(scorer, tokenizer)
                ours, theirs = msgspec.to_builtins(await answer(question, counted)), await directly(question, scorer)
                results[row["id"]] = {"id": row["id"], "tomd": ours, "direct": theirs, "hosted": counted.tokens}
                with kept.open("a") as file:
                    file.write(json.dumps(results[row["id"]]) + "\n")
            report(path.stem, rows := [row | results[row["id"]] for row in rows])
            pooled += [row for row in rows if "answer" in row]
    if pooled:
        report("All sets", pooled)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--config", type=Path, help="settings with an [llm]")
    parser.add_argument("--model")
    parser.add_argument("--sample", type=int, help="questions of each set (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tuning", action="store_true", help="ask the questions that are for tuning")
    parser.add_argument("--search", default="{}", help='an ablation, such as {"timesteps": "last"}')
    parser.add_argument("--results", type=Path, default=Path("build/minds"))
    asyncio.run(main(parser.parse_args()))
