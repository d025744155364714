"""Fits the `bias` of the prompts that have many labels, on the model-labelled lines of tuning_labels.jsonl.

python -m benchmarks.label_biases [--model NAME]
"""

import argparse
import asyncio
import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from tomd.inference.autotom.backends import open_likelihood_model
from tomd.inference.autotom.questions import prompts
from tomd.inference.autotom.questions.perception import role_input
from tomd.inference.autotom.questions.query import asked_input
from tomd.inference.autotom.questions.scorers import scorer_for
from tomd.inference.llm.settings import DEFAULT_QUESTION_MODEL, LlmSettings

PENALTY = 0.05


async def fit(scorer, template, items, labels):
    scores = np.array(await scorer.choose("", template._replace(bias=()), (), items))
    right = np.array([items[0].options.index(label) for label in labels])

    def loss(bias):
        return PENALTY * bias @ bias - log_softmax(scores + bias, 1)[np.arange(len(right)), right].sum()

    bias = minimize(loss, np.zeros(scores.shape[1])).x
    print(f"bias={tuple(bias.round(1).tolist())}; {((scores + bias).argmax(1) == right).sum()} of {len(right)} right")


async def main(model):
    rows = [json.loads(line) for line in Path(__file__).with_name("tuning_labels.jsonl").read_text().splitlines()]
    roles, asked = ([row for row in rows if key in row] for key in ("role", "asked"))
    async with open_likelihood_model(LlmSettings(model)) as likelihood:
        scorer = scorer_for(likelihood)
        items = [role_input(f'"{row["sentence"]}"', row["agent"]) for row in roles]
        await fit(scorer, prompts.ROLES, items, [row["role"] for row in roles])
        items = [asked_input(row["question"], row["choice"]) for row in asked]
        await fit(scorer, prompts.ASKED, items, [row["asked"] for row in asked])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_QUESTION_MODEL)
    asyncio.run(main(parser.parse_args().model))
