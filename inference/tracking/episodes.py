"""Divides an agent's text events into episodes. As with trips, only the events and their own times decide."""

from typing import cast

import numpy as np

from tomd.clients.messages import MAX_GOALS, Event
from tomd.inference.site.graph import Place, Site
from tomd.inference.site.steps import Step
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.episode_state import Episode, one_line

MAX_PENDING = 10_000  # observations of one agent


def going_to(place: Place) -> str:
    """A place, worded as a goal."""
    return f"go to the {one_line(place.name)}"


class EpisodeSegmenter:
    """Adds each text event to its agent's episode, and starts a new episode when the last one is over.

    An episode is over after an `end`, at a new `trip` label, or after `silence` seconds with no text.
    """

    def __init__(self, silence: float, site: Site | None = None) -> None:
        self._silence, self._site = silence, site

    def observe(self, agent: Agent, event: Event, t: float) -> None:
        """Applies an accepted event of any kind. Its position, if it has one, must have been applied already."""
        if agent.episode and self._is_over(agent, agent.episode, event, t):
            agent.episode = None
        if event.has_text:
            agent.episode = agent.episode or Episode(t, cast(str | None, event.trip))
            _extend(agent.episode, event, t)
        if episode := agent.episode:
            episode.ended = bool(event.end)
            if self._site and agent.journey.last and t - agent.moved <= self._silence and not episode.places:
                episode.places = _nearest(self._site, agent.journey.last)

    def _is_over(self, agent: Agent, episode: Episode, event: Event, t: float) -> bool:
        if episode.ended:
            return True
        if event.has_text and event.trip is not None:
            return event.trip != episode.label
        # What was said on the way holds for as long as the agent is seen to be on the way.
        on_the_way = episode.is_fused and agent.journey.steps and agent.journey.steps[0].t - episode.t <= self._silence
        return t - episode.t > self._silence and not (on_the_way and t - agent.moved <= self._silence)


def _extend(episode: Episode, event: Event, t: float) -> None:
    episode.t = max(episode.t, t)
    episode.context = one_line(event.context) or episode.context
    episode.state = one_line(event.state) or episode.state
    episode.goals = list(dict.fromkeys(goal for goal in event.goals or () if goal.strip())) or episode.goals
    parts = [one_line(event.action), one_line(event.utterance) and f'says "{one_line(event.utterance)}"']
    if observation := " and ".join(filter(None, parts)):
        episode.observations.append(f"({episode.state}) {observation}" if episode.state else observation)
        episode.state = ""


def _nearest(site: Site, step: Step) -> list[str]:
    offsets = (
        np.array([(place.lat, place.lon) for place in site.places]) - (step.lat, step.lon)
    ) * site.projection.scale
    return list(dict.fromkeys(going_to(site.places[n]) for n in np.sort(np.hypot(*offsets.T).argsort()[:MAX_GOALS])))
