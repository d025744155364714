"""Fits the weights of the text engine's sources of evidence, and reports what each source is worth.

    python -m benchmarks.text_weights FILE... [--model NAME] [--cache FILE] [--write]

Each FILE is JSON Lines of episodes, as for `benchmarks.episodes`. The weights are fitted through the filter itself, on
the earlier 70% of each file and on simulated households and routines. Each such episode is seen with no examples, with
a few, and with all the episodes before it. The ablation is scored on the later 30%, with the weights fitted again
without each source.
"""

import argparse
import asyncio
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from benchmarks.episodes import MOST, as_examples, moments, read_cases, split
from benchmarks.helping import household_cases
from benchmarks.score_cache import open_cached
from tomd.inference.autotom import evidence
from tomd.inference.autotom.evidence import MEANING_FEATURES, Weights, meaning_features
from tomd.inference.autotom.experience import ACTION_FEATURES, HABIT_FEATURES, EpisodeTable, Experience
from tomd.inference.autotom.likelihood import ActionHistory
from tomd.inference.autotom.particle_filter import SWITCH, UNLISTED
from tomd.inference.llm.embeddings import SentenceEmbedder, SpellingEmbedder
from tomd.inference.llm.settings import DEFAULT_EMBEDDINGS, DEFAULT_MODEL, LlmSettings

FITTED = 640  # actions, from the end of each file's earlier part; the language model's time goes by this
FEW = 30  # examples, at the most
HOUSEHOLD, ROUTINE = 0.3, 0.15  # the weights of the simulated sets, beside a file's
LEFT_OFF, FOREIGN = 0.04, 0.04  # the weights of copies whose list lacks the true goal, or is another file's
FEATURES = ("llm", *MEANING_FEATURES, *ACTION_FEATURES, *HABIT_FEATURES)
SOURCES = {
    "nothing": (),
    "the language model": ("llm",),
    "embeddings of the goals": ("meaning", "meaning_by_count"),
    "what past episodes did": ACTION_FEATURES,
    "the hour and the last goal": ("hour", "last_goal"),
}


class Batch(NamedTuple):
    """Episodes with the same list of goals, as the filter sees them."""

    steps: torch.Tensor  # [episode, step, goal, feature]: the habits, and then each action's increase
    listed: torch.Tensor  # [episode, goal]
    truth: torch.Tensor  # [episode]: a goal, or the one after the last for `other`
    moments: torch.Tensor  # [episode, 4]: how many actions have been seen
    weight: float = 1.0


async def batch(cases, rows, known, goals, llm, embedder):
    """The episodes in `rows`. `known` gives, for each, how many of the first episodes are its examples."""
    examples, steps = as_examples(cases), np.zeros((len(rows), 1 + MOST, len(goals), 2, len(FEATURES)), np.float32)
    for own, row, count in zip(steps, rows, known):
        (agent, episode), actions, past = examples[row], cases[row]["actions"][:MOST], examples[:count]
        is_own = np.array([agent is not None and each.agent == agent for each in past], bool)
        experience = Experience([EpisodeTable([each.episode for each in past], embedder)], is_own)
        ratios = await llm.log_ratios(ActionHistory("", cases[row]["context"], actions), dict.fromkeys(goals, 0))
        by_llm, novelty = np.array(list(ratios.values())).T.cumsum(0), experience.novelty(goals)
        learned = experience.evidence(goals, embedder.embed(actions), 0)
        totals, shares = (
            np.dstack([by_llm, meaning_features(embedder, goals, actions), learned]),
            np.column_stack([novelty, 1 - novelty])[..., None],
        )
        own[1 : 1 + len(actions), ..., : totals.shape[2]] = np.diff(totals, axis=0, prepend=0)[:, :, None] * shares
        own[0, ..., totals.shape[2] :] = experience.habits(goals, episode.hour, episode.after)[:, None] * shares
    truth = [goals.index(goal) if (goal := cases[row]["true_goal"]) in goals else len(goals) for row in rows]
    seen = torch.tensor([moments(cases[row]) for row in rows])
    return Batch(torch.from_numpy(steps).flatten(3), torch.ones(len(rows), len(goals)), torch.tensor(truth), seen)


def left_off(whole):
    listed = whole.listed.scatter(1, whole.truth[:, None], 0)
    return whole._replace(listed=listed, truth=torch.full_like(whole.truth, listed.shape[1]))


def posteriors(episodes, weights):
    """[episode, moment, goal]: the filter of particle_filter.py, in a form that has a gradient."""
    prior = (1 - UNLISTED) * episodes.listed / episodes.listed.sum(1, keepdim=True) + 1e-20
    prior = torch.nn.functional.pad(prior, (0, 1), value=UNLISTED)
    habits, *scores = torch.nn.functional.pad(episodes.steps @ weights, (0, 1)).unbind(1)
    listed = (prior.log() + habits)[:, :-1].softmax(1)
    p = [torch.nn.functional.pad((1 - UNLISTED) * listed, (0, 1), value=UNLISTED)]
    for score in scores:
        p.append((((1 - SWITCH) * p[-1] + SWITCH * prior).log() + score).softmax(1))
    return torch.stack(p, 1)[torch.arange(len(prior))[:, None], episodes.moments]


def scores(episodes, weights):
    """The mean Brier score and log loss."""
    p = posteriors(episodes, weights)
    right = p[torch.arange(len(p)), :, episodes.truth]
    return (p.square().sum(2) - 2 * right + 1).mean(), -(right + 1e-6).log().mean()


def fit(batches, without=()):
    """The weights with the least loss. No source but the level of `other` may count against a goal."""
    mask, is_free = (torch.tensor(each) for each in zip(*((n not in without, "listed" in n) for n in 2 * FEATURES)))
    raw = torch.where(is_free, 0.0, 0.5).requires_grad_()
    optimiser = torch.optim.LBFGS([raw], max_iter=150, line_search_fn="strong_wolfe")

    def weights():
        return mask * torch.where(is_free, raw, raw.square())

    def loss():
        optimiser.zero_grad()
        total = sum(each.weight * torch.stack(scores(each, weights())) @ torch.tensor([1, 0.2]) for each in batches)
        (total := total + 0.01 * weights()[~is_free].square().sum()).backward()
        return total

    optimiser.step(loss)
    return weights().detach()


def routine_cases(cue, rng):
    """Episodes of three people whose goals have no telling names, and can be told apart only by the `cue`.

    The real sets have few such goals, so alone they would leave these cues with too little weight.
    """
    goals, cases, last = [f"do task {n}" for n in range(1, 4)], [], [0, 0, 0]
    pool = ["the side door opens", "the lamp turns on", "the drawer opens"]
    for day in range(120):
        person, hour = rng.integers(3, size=2)
        goal = {"person": person, "hour": hour, "last goal": (last[person] + 1) % 3}.get(cue, rng.integers(3))
        actions = np.roll(pool, goal * (cue == "order")).tolist()
        last[person] = goal = goal if rng.random() < 0.9 else rng.integers(3)
        times = [86_400 * day + 3_600 * float(8 + 5 * hour + rng.normal(0, 0.5))]
        case = {"agent": str(person), "times": times, "context": "", "actions": actions}
        cases.append(case | {"true_goal": goals[goal], "candidate_goals": goals})
    return cases


async def fitting_batches(files, llm, embedder):
    batches, rng = [], np.random.default_rng(0)
    routines = [routine_cases(cue, rng) for cue in ("order", "person", "hour", "last goal")]
    sets, shares = [*files, household_cases(50, seed=1), *routines], [1] * len(files) + [HOUSEHOLD] + [ROUTINE] * 4
    for cases, other, share in zip(sets, [*files[1:], sets[len(files)], files[0], *[None] * 4], shares):
        goals, lengths = cases[0]["candidate_goals"], [moments(case)[-1] for case in split(cases)[0]]
        rows = range(len(lengths))[-int((np.cumsum(lengths[::-1]) <= FITTED).sum()) :]
        if not other:  # a routine says nothing of strangers
            batches.append((await batch(cases, rows[FEW:], rows[FEW:], goals, llm, embedder))._replace(weight=share))
            continue
        for known in (repeat(0), rows, [row % FEW for row in rows]):
            whole = await batch(cases, rows, known, goals, llm, embedder)
            batches += [whole._replace(weight=share), left_off(whole)._replace(weight=share * LEFT_OFF)]
        foreign = await batch(cases, rows[::8], repeat(0), other[0]["candidate_goals"], llm, embedder)
        batches.append(foreign._replace(weight=share * FOREIGN))
    return batches


async def report_ablation(files, batches, llm, embedder):
    later = []
    for has_examples in (False, True):
        for cases in files:
            rows, goals = range(len(split(cases)[0]), len(cases)), cases[0]["candidate_goals"]
            later.append(await batch(cases, rows, repeat(has_examples * rows[0]), goals, llm, embedder))
    print(f"mean Brier by {embedder.kind}, with no examples and then with examples")
    for name, features in SOURCES.items():
        weights = fit(batches, features)
        briers = np.array([scores(each, weights)[0] for each in later]).reshape(2, -1)
        print(f"without {name:28}", *(f"{row.round(3)} {row.mean():.3f}" for row in briers), flush=True)


async def main(arguments):
    files, fitted = [read_cases(path) for path in arguments.files], {}
    async with open_cached(LlmSettings(arguments.model), arguments.cache) as llm:
        for embedder in (SentenceEmbedder(DEFAULT_EMBEDDINGS), SpellingEmbedder()):
            batches = await fitting_batches(files, llm, embedder)
            rows = fit(batches).double().round(decimals=3).reshape(2, -1).tolist()
            fitted[embedder.kind] = Weights(*(dict(zip(FEATURES, row)) for row in rows))
            print(fitted[embedder.kind], flush=True)
            if arguments.ablation:
                await report_ablation(files, batches, llm, embedder)
    if arguments.write:
        Path(evidence.__file__).with_name("weights.json").write_bytes(
            msgspec.json.format(msgspec.json.encode(fitted)) + b"\n"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cache", type=Path, help="keeps this model's scores for the next run")
    parser.add_argument("--ablation", action="store_true", help="also score the later 30%% without each source")
    parser.add_argument("--write", action="store_true", help="replace the weights that tomd uses")
    asyncio.run(main(parser.parse_args()))
