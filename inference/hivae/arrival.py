"""Weighs whether an agent that has stopped has arrived, or is only pausing.

Under the hypothesis that the trip ends at this spot, the stop is certain. Under every other, it is a pause, and long
pauses are rare. So Bayes' rule gives

    odds(arrived) = prior odds(the trip ends here) / P(a pause lasts this long)

The prior is the network's probability for the goal that the spot belongs to, times the share of the agent's trips to
that goal that ended at this very spot. So a usual stop is recognised soonest, then a listed place, and a strange spot
last.
"""

import math
from typing import cast

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.stays import Stay, spot_radius
from tomd.inference.tracking.trips import TripRules

ARRIVED = 0.9  # the probability from which an agent is said to have arrived
SOONEST = 0.15  # of `dwell`; nobody has arrived before being idle for this long
PAUSE_CHANCE, MEAN_PAUSE = 0.4, 0.25  # at any one spot; and its length, as a share of `dwell`
AT_A_PLACE, ELSEWHERE = 0.6, 0.02  # the share of a goal's trips that end at one spot, before any is known
PSEUDO_TRIPS = 2.0  # the weight of that share
LEAST_GOAL = 0.02  # someone who stops may have changed their mind


def has_stopped(agent: Agent) -> bool:
    """Whether an agent on a trip has made no progress for long enough that it may have arrived."""
    return agent.journey.stay is not None and agent.journey.stay.has_stopped


class ArrivalEstimator:
    """Updates a posterior over goals with the fact that the agent has stopped."""

    def __init__(self, model: SiteModel, rules: TripRules) -> None:
        self._matcher, self._reach, self._dwell = model.matcher, model.prior.reach, rules.dwell

    def weigh(self, agent: Agent, p: Array) -> tuple[Array, bool]:
        """Returns the posterior `p`, [goal], given the stop, and whether the agent has very likely arrived."""
        journey, stay = agent.journey, cast(Stay, agent.journey.stay)
        if stay.idle >= self._dwell:  # it was at rest, and one fix says that it has left
            return p, False
        here, onward = self._matcher.place_at(stay.centre, self._reach), p.copy()
        if journey.sender.woke is not None:  # its sender has only just woken, and `p` takes it to be setting out
            ending, pausing = 1 - journey.sender.wakes_to_leave, 1.0
        else:
            share = self._share_of_spot(agent, stay, here)
            onward[here] *= 1 - share
            ending, pausing = max(float(p[here]), LEAST_GOAL) * share, PAUSE_CHANCE
        arrived = ending / (ending + (1 - ending) * pausing * math.exp(-stay.idle / (MEAN_PAUSE * self._dwell)))
        # Only the probabilities follow each fix, so that drift cannot make the status flicker.
        staying = arrived * (1 - stay.doubt)
        onward *= (1 - staying) / onward.sum()
        onward[here] += staying
        return onward, arrived >= ARRIVED and stay.idle >= SOONEST * self._dwell

    def _share_of_spot(self, agent: Agent, stay: Stay, goal: int) -> float:
        """The probability that one of the agent's trips to this goal ends at the very spot of the stay."""
        offsets = self._matcher.site.projection.to_metres(agent.memory.ends) - self._matcher.metres([stay.centre])
        to_goal = agent.memory.columns(self._matcher, self._reach) == goal
        to_spot = to_goal & (np.hypot(*offsets.T) < spot_radius(stay.centre, agent.journey.sender.drift))
        usual = ELSEWHERE if goal == self._matcher.unlisted else AT_A_PLACE
        return (int(to_spot.sum()) + PSEUDO_TRIPS * usual) / (int(to_goal.sum()) + PSEUDO_TRIPS)
