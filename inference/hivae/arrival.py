"""Weighs whether an agent that has stopped has arrived, or is only pausing."""

from tomd.inference.arrays import Array
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.trips import TripRules

SHORTEST_STOP = 20.0  # seconds


def has_stopped(agent: Agent) -> bool:
    """Whether an agent on a trip has made no progress for long enough that it may have arrived."""
    return agent.journey.stay is not None and agent.journey.stay.idle > SHORTEST_STOP


class ArrivalEstimator:
    """Updates a posterior over goals with the fact that the agent has stopped."""

    def __init__(self, model: SiteModel, rules: TripRules) -> None:
        self._model, self._rules = model, rules

    def weigh(self, agent: Agent, p: Array) -> tuple[Array, bool]:
        """Returns the posterior `p`, [goal], given the stop, and whether the agent has very likely arrived."""
        return p, False
