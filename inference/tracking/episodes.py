"""Divides an agent's text events into episodes. As with trips, only the events and their own times decide."""

from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple, cast

import numpy as np

from tomd.clients.messages import MAX_GOALS, Event
from tomd.inference.site.graph import Place, Site
from tomd.inference.site.steps import Step
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import SET_ASIDE, Episode, PastEpisode, goal_key, one_line

MAX_PENDING = 10_000  # observations of one agent
_GREGORIAN_CYCLE = 146_097 * 86_400  # seconds after which the calendar repeats; it keeps any time in range


def going_to(place: Place) -> str:
    """A place, worded as a goal."""
    return f"go to the {one_line(place.name)}"


def local_hour(t: float, zone: tzinfo | None) -> float:
    """The hour of the day on the site's clock, or on this machine's if there is no site."""
    moment = datetime.fromtimestamp(t % _GREGORIAN_CYCLE, zone)
    return round(moment.hour + moment.minute / 60, 2)


class EpisodeDefaults(NamedTuple):
    """The goals and the context of an episode whose events give none."""

    goals: Sequence[str] = ()
    context: str = ""


class EpisodeSegmenter:
    """Adds each text event to its agent's episode, and starts a new episode when the last one is over.

    An episode is over after an `end`, at a new `trip` label, or after `silence` seconds with no text. One whose `end`
    names its `goal` joins the agent's past episodes.
    """

    def __init__(self, silence: float, site: Site | None = None, defaults: EpisodeDefaults = EpisodeDefaults()) -> None:
        self._silence, self._site, self._defaults = silence, site, defaults

    def observe(self, agent: Agent, event: Event, t: float) -> None:
        """Applies an accepted event of any kind. Its position, if it has one, must have been applied already."""
        if (episode := agent.episode) and self._is_over(agent, episode, event, t):
            agent.drop_episode()
        if event.has_text:
            agent.episode = agent.episode or self._begin(agent, event, t)
            _extend(agent.episode, event, t)
        if episode := agent.episode:
            episode.ended = bool(event.end)
            if self._site and agent.journey.last and t - agent.moved <= self._silence and not episode.places:
                episode.places = _nearest(self._site, agent.journey.last)
            if not episode.candidates:
                episode.goals = _distinct(self._defaults.goals)
            if event.end and event.goal is not None and not episode.is_fused:
                _learn(agent, episode, str(event.goal))

    def _begin(self, agent: Agent, event: Event, t: float) -> Episode:
        hour = local_hour(t, self._site.zone if self._site else None)
        return Episode(
            t, cast(str | None, event.trip), one_line(self._defaults.context), hour=hour, after=agent.last_goal
        )

    def _is_over(self, agent: Agent, episode: Episode, event: Event, t: float) -> bool:
        if episode.ended:
            return True
        if event.end and event.goal is not None and not event.has_text:  # it may be told long after the last action
            return False
        if event.has_text and event.trip is not None:
            return event.trip != episode.label
        # What was said on the way holds for as long as the agent is seen to be on the way.
        on_the_way = episode.is_fused and agent.journey.steps and agent.journey.steps[0].t - episode.t <= self._silence
        return t - episode.t > self._silence and not (on_the_way and t - agent.moved <= self._silence)


def _extend(episode: Episode, event: Event, t: float) -> None:
    episode.t = max(episode.t, t)
    episode.context = one_line(event.context) or episode.context
    episode.state = one_line(event.state) or episode.state
    if (goals := _distinct(event.goals or ())) and set(goals) != set(episode.goals):
        episode.goals = goals
    parts = [one_line(event.action), one_line(event.utterance) and f'says "{one_line(event.utterance)}"']
    if observation := " and ".join(filter(None, parts)):
        episode.observations.append(f"({episode.state}) {observation}" if episode.state else observation)
        episode.state = ""


def _distinct(goals: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(goal for goal in goals if goal.strip()))


def _learn(agent: Agent, episode: Episode, goal: str) -> None:
    """Notes what the goal turned out to be, in the list's spelling if it is listed."""
    if key := goal_key(goal):
        episode.outcome = next((each for each in episode.goals if goal_key(each) == key), one_line(goal))
        if actions := [each for each in episode.earlier + episode.observations if each != SET_ASIDE]:
            agent.remember_episodes([PastEpisode.of(episode.outcome, actions, episode.hour, episode.after)])


def _nearest(site: Site, step: Step) -> list[str]:
    offsets = (
        np.array([(place.lat, place.lon) for place in site.places]) - (step.lat, step.lon)
    ) * site.projection.scale
    return list(dict.fromkeys(going_to(site.places[n]) for n in np.sort(np.hypot(*offsets.T).argsort()[:MAX_GOALS])))
