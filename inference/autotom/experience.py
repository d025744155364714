"""Experience: what past episodes say about the goal of the present one.

The past episodes are the site's examples and the agent's own. Two actions match by the cosine of their embeddings,

    match = exp((cosine - 1) / SHARPNESS)

so the same action is 1, and a rewording counts for a little. Every feature is the log of a ratio of counts, shrunk
toward 1. A goal that no past episode had therefore gets 0, as `other` does.

`HABIT_FEATURES` are known before any action:

    popularity   how many episodes had the goal
    own_share    how much likelier it is for this agent
    hour         how much likelier it is at this time of day
    last_goal    how much likelier it is after the agent's last goal

`ACTION_FEATURES` are for the actions so far:

    includes     how much likelier each action is to occur in an episode with this goal
    consists     how much of such an episode is made of that action
    own_way      how much likelier it is, at this point, in this agent's episodes with the goal
    neighbours   the votes of the episodes that had all these actions
    order        how those votes change if each action must follow the same one, and come at the same point
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.llm.embeddings import Embedder
from tomd.inference.tracking.episode_state import KEPT_ACTIONS, PastEpisode, goal_key

HABIT_FEATURES = ("popularity", "own_share", "hour", "last_goal")
ACTION_FEATURES = ("includes", "consists", "own_way", "neighbours", "order")

SHARPNESS = 0.07
OTHERS = 0.2  # the weight of someone else's episode, beside 1 for the agent's own
VOTE = 0.15  # the weight of an episode that matches one action, beside a pseudo-count of 1
SHIFTED = 0.1  # the weight of a match that is one action earlier or later
EACH_GOAL = 4.0  # pseudo-counts of its popularity
HALF_FAMILIAR = 3.0  # episodes with a goal
UNSEEN = 0.05  # the likelihood of a match that no past episode has


class EpisodeTable:
    """Past episodes as arrays, with the embedding of each distinct action."""

    def __init__(self, episodes: Sequence[PastEpisode], embedder: Embedder) -> None:
        texts = list(dict.fromkeys(action for episode in episodes for action in episode.actions))
        rows, self._vectors = {text: row for row, text in enumerate(texts)}, embedder.embed(texts)
        self._actions = np.full((len(episodes), KEPT_ACTIONS), -1)
        for own, episode in zip(self._actions, episodes):
            own[: len(episode.actions)] = [rows[action] for action in episode.actions]
        self.lengths = (self._actions >= 0).sum(1)
        self.hours = np.array([episode.hour for episode in episodes], float)
        self.goals = np.array([goal_key(episode.goal) for episode in episodes], object)
        self.afters = np.array([goal_key(episode.after or "") for episode in episodes], object)
        self.wordings = {goal_key(episode.goal): episode.goal for episode in episodes}

    def matches(self, actions: Array) -> Array:
        """[action, episode, position]: how well each embedded action matches each past one."""
        matches = np.exp((actions @ self._vectors.T - 1) / SHARPNESS)
        return np.pad(matches, ((0, 0), (0, 1)))[:, self._actions]


class Experience:
    """The past episodes that bear on one agent. `is_own` says which of them, table after table, are the agent's."""

    def __init__(self, tables: Sequence[EpisodeTable], is_own: Array) -> None:
        self._tables, self._is_own, self._weights = tables, is_own, np.where(is_own, 1, OTHERS)
        self._goals, self._afters, self._hours, self._lengths = (
            np.concatenate([getattr(table, name) for table in tables])
            for name in ("goals", "afters", "hours", "lengths")
        )

    @cached_property
    def known_goals(self) -> list[str]:
        """Every goal that a past episode had."""
        return list({key: goal for table in self._tables for key, goal in table.wordings.items()}.values())

    def novelty(self, goals: Sequence[str]) -> Array:
        """[goal]: 1 if no past episode had the goal, and near 0 if many did."""
        return np.asarray(HALF_FAMILIAR / (HALF_FAMILIAR + self._led_to(goals).sum(0)))

    def habits(self, goals: Sequence[str], hour: float | None, after: str | None) -> Array:
        """[goal, HABIT_FEATURES], for an episode that begins at this local `hour`, and comes `after` that goal."""
        led_to, count = self._led_to(goals), max(len(self.known_goals), len(goals))
        popularity = 1 + led_to.sum(0) / EACH_GOAL
        share = popularity * EACH_GOAL / (len(led_to) + EACH_GOAL * count)
        own_share = 1 + self._is_own @ led_to / (count * share)
        share = own_share * share * count / (self._is_own.sum() + count)
        at_this_hour = np.nan_to_num(np.exp(-0.5 * np.square((self._hours - np.array(hour, float) + 12) % 24 - 12)))
        after_that = (self._afters == goal_key(after or "")) & bool(after)
        situations = [1 + (self._weights * alike) @ led_to / (3 * share) for alike in (at_this_hour, after_that)]
        return np.asarray(np.log(np.column_stack([popularity, own_share, *situations])))

    def evidence(self, goals: Sequence[str], actions: Array, first: int) -> Array:
        """[action, goal, ACTION_FEATURES], after each of the embedded `actions`, which begin at position `first`."""
        matches, led_to = np.concatenate([table.matches(actions) for table in self._tables], 1), self._led_to(goals)
        counts, positions = np.arange(1, len(actions) + 1)[:, None], first + np.arange(len(actions))
        shifts = np.abs(np.minimum(positions, KEPT_ACTIONS - 1)[:, None] - np.arange(KEPT_ACTIONS))
        anywhere, in_place = matches.max(2), (matches * SHIFTED ** shifts[:, None]).max(2)
        follows = np.vstack([in_place[:1], (matches[1:, :, 1:] * matches[:-1, :, :-1]).max(2)])
        includes, consists = (self._ratios(each, led_to) for each in (anywhere, matches.sum(2) / self._lengths))
        usual = self._ratios(in_place, led_to)
        own = self._ratios(in_place, led_to * self._is_own[:, None], usual)
        neighbours = self._votes(anywhere, led_to)
        # An episode's actions are far from independent, so their sum grows only as the root of their number.
        features = [
            _log_ratio(includes, 1).cumsum(0) / np.sqrt(counts),
            _log_ratio(consists, 1).cumsum(0) / counts,
            _log_ratio(own, usual).cumsum(0) / np.sqrt(counts),
            neighbours,
            self._votes((follows + in_place) / 2, led_to) - neighbours,
        ]
        return np.stack(features, 2)

    def _led_to(self, goals: Sequence[str]) -> Array:
        """[episode, goal]: 1 where the episode had the goal."""
        columns = {goal_key(goal): column for column, goal in enumerate(goals)}
        found = np.array([columns.get(goal, -1) for goal in self._goals.tolist()], int)
        return np.asarray(found[:, None] == [columns[goal_key(goal)] for goal in goals], np.float32)

    def _ratios(self, matches: Array, led_to: Array, broader: Array | float = 1.0) -> Array:
        """[action, goal]: the mean match in the goal's episodes over that in all, shrunk toward `broader`."""
        overall = (matches.sum(1, keepdims=True) + UNSEEN) / (len(led_to) + 1)
        return np.asarray((matches @ led_to / overall + broader) / (led_to.sum(0) + 1))

    def _votes(self, matches: Array, led_to: Array) -> Array:
        """[action, goal]: each past episode votes for its goal, by how well it matches all the actions so far."""
        roots = np.sqrt(np.arange(1, len(matches) + 1))[:, None]
        likeness = np.exp(_log_ratio(matches, 1).cumsum(0) / roots - roots * math.log(UNSEEN) / 2)
        votes = (likeness * self._weights / self._lengths) @ led_to
        return np.asarray(np.log1p(VOTE * votes * (len(led_to) + 1) / (led_to.sum(0) + 1)))


def _log_ratio(numerator: Array, denominator: Array | float) -> Array:
    return np.asarray(np.log((numerator + UNSEEN) / (denominator + UNSEEN)))
