"""Cuts one agent's positions into trips.

An agent is either on a trip or at rest. A trip ends when the sender says so, when the agent stays in one spot for
a while, or after a long silence. Passing a place ends nothing. A new trip begins when the agent leaves the spot.

Everything here is decided by the events and their own times, never by the clock, so a replay gives the same trips.
"""

import math
from bisect import bisect_left
from operator import attrgetter
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct, field

from tomd.inference.site.frame import METRES_PER_DEGREE
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track

MAX_STEPS = 2_000
PLAUSIBLE_SPEED = 4.0  # metres a second that anyone may suddenly do
SPARSE_INTERVAL = 45.0  # seconds; a fix this long in coming is believed without waiting for the next

Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class TripRules(Struct, frozen=True, forbid_unknown_fields=True):
    """What decides when a trip ends: the `[trips]` section of the settings. Times are in seconds."""

    dwell: Seconds = 90.0
    lost_after: Seconds = 120.0
    silence: Seconds = 600.0
    expire_after: Annotated[float, Meta(gt=0)] = 86_400.0
    anonymous: bool = False  # ids are a tracker's and not people's, so each track is one trip and the times are unused


class Stay(Struct, array_like=True, gc=False):
    """The spot that an agent's latest positions share. A stay that lasts long enough ends the trip."""

    centre: Step  # its time is when the stay began
    count: int = 1
    stray: Step | None = None  # the last position, if it fell outside
    idle: float = 0.0  # the seconds for which the agent has made no progress
    doubt: float = 0.0  # at rest, the probability that the agent has just set out


class TripState(Struct, omit_defaults=True, gc=False):
    """One agent's open trip, or the place where it rests. `steps` only grows, and a new trip gets a new track."""

    steps: Track = field(default_factory=Track)  # empty at rest
    label: str | None = None  # the sender's name for the trip
    place: str | None = None  # where the agent rests, if that is listed
    last: Step | None = None  # the newest position that was believed
    stay: Stay | None = None
    speed: float = 0.0
    doubted: bool = False  # whether the newest fix was taken for an outlier


class Arrival(NamedTuple):
    """A finished trip: its steps, and the id of the place where it ended, or None if that is unlisted."""

    steps: list[Step]
    place: str | None
    named: bool = False  # whether a sender or a file named the goal, so that the last position does not decide it


class TripSegmenter:
    """Splits positions into trips by stay detection, and drops outliers.

    It keeps nothing of any agent: each method changes the `TripState` that it is given. A trip that ends within `reach`
    metres of a place has arrived there.
    """

    def __init__(self, matcher: MapMatcher, reach: float, rules: TripRules) -> None:
        self.matcher, self._reach, self._rules = matcher, reach, rules
        self._plausible_speed = PLAUSIBLE_SPEED * matcher.site.frame.zoom
        self._metres_east = float(matcher.site.projection.scale[1])

    def observe(self, state: TripState, step: Step, label: str | None = None, timed: bool = True) -> Arrival | None:
        """Takes the next position, and returns the trip that it ended, if there is one to learn from."""
        last, stay = state.last, state.stay
        if last is None or stay is None or (label is not None and label != state.label):
            arrival = self.finish(state)
            self._begin(state, [step], label)
            return arrival
        if timed and self._is_outlier(state, last, step):
            return None
        state.last = step
        if label is None:
            return self._observe_unlabelled(state, stay, last, step)
        state.stay = Stay(step)
        if state.steps:
            self._extend(state, step)
        return None

    def finish(self, state: TripState, at: Step | None = None, goal: str | None = None) -> Arrival | None:
        """Ends the open trip, at the last position unless told where. `goal` is the place that its sender names."""
        if not state.steps or (at := at or state.last) is None:
            return None
        steps = [step for step in state.steps if step.t < at.t] + [at]
        state.steps, state.place = Track(), goal or self.place_at(at)
        went_somewhere = any(self._apart(steps[0], step, _radius(at)) for step in reversed(steps))
        return Arrival(steps, state.place, goal is not None) if went_somewhere else None

    def fall_silent(self, state: TripState, at: Step | None = None) -> Arrival | None:
        """Ends a trip whose sender has gone silent, and returns it only if it ended at a place.

        A phone often falls silent indoors. Silence anywhere else says nothing about where the trip led.
        """
        arrival = self.finish(state, at)
        return arrival if arrival and arrival.place else None

    def expire(self, state: TripState, t: float) -> Arrival | None:
        """Ends a trip that has been silent for too long by time `t`, and drops all of its positions."""
        if not (state.steps and state.last and t - state.last.t > self._rules.expire_after):
            return None
        arrival = self.fall_silent(state) if state.label is None else self.finish(state)
        state.label = state.last = state.stay = state.place = None
        state.speed, state.doubted = 0.0, False
        return arrival

    def place_at(self, step: Step) -> str | None:
        place = self.matcher.place_at(step, self._reach)
        return None if place == self.matcher.unlisted else self.matcher.site.places[place].id

    def _begin(self, state: TripState, steps: list[Step], label: str | None) -> None:
        state.steps, state.label, state.place = Track.of(steps), label, None
        state.last, state.stay = steps[-1], Stay(steps[-1])
        state.speed, state.doubted = self._plausible_speed, False

    def _extend(self, state: TripState, step: Step) -> None:
        if self._apart(state.steps[-1], step, min(step.accuracy, 20) / 2):
            if len(state.steps) == MAX_STEPS:
                state.steps = Track.joined([(state.steps, MAX_STEPS - MAX_STEPS // 10, MAX_STEPS)])
            state.steps.append(step)

    def _observe_unlabelled(self, state: TripState, stay: Stay, last: Step, step: Step) -> Arrival | None:
        """Takes a position whose sender does not name its trips, so that stays and silences must mark their ends."""
        radius, gap = _radius(step), step.t - last.t
        # It takes more to leave a spot than to settle in it, so that jitter starts no trip.
        if not self._apart(stay.centre, step, radius if state.steps else 1.5 * radius):
            return self._update_stay(state, stay, step)
        if gap > self._rules.silence:
            arrival = self.fall_silent(state, last)
            self._begin(state, [step], None)
            return arrival
        if state.steps:
            self._extend(state, step)
        if stay.stray is None and step.node is None and gap < SPARSE_INTERVAL:
            stay.stray = step
        elif state.steps:
            state.stay = Stay(step)
        else:
            centre, strays = stay.centre, [stay.stray] if stay.stray else []
            start = Step(last.t, centre.lat, centre.lon, centre.accuracy, centre.node)
            self._begin(state, [start, *strays, step], None)
        return None

    def _update_stay(self, state: TripState, stay: Stay, step: Step) -> Arrival | None:
        centre = stay.centre
        stay.count, stay.stray = stay.count + 1, None
        lat, lon = centre.lat + (step.lat - centre.lat) / stay.count, centre.lon + (step.lon - centre.lon) / stay.count
        stay.centre = Step(centre.t, lat, lon, step.accuracy, step.node)
        if not state.steps:
            return None
        # Coarse fixes make the spot wide, and a slow walker needs longer to cross it.
        dwell = self._rules.dwell * max(1, _radius(step) / 30)
        if step.t - centre.t >= dwell and self._drift(state.steps, step, dwell) < _radius(step) / 2:
            return self.finish(state, stay.centre)
        self._extend(state, step)
        return None

    def _drift(self, steps: Track, step: Step, seconds: float) -> float:
        """Metres between the mean positions in the first and last thirds of the past `seconds`. Noise averages out,
        and slow progress does not."""
        first = bisect_left(steps, step.t - seconds, key=attrgetter("t"))
        recent = [*(steps[n] for n in range(max(first - 1, 0), len(steps))), step]
        times, then = [each.t for each in recent], step.t - np.linspace(0, seconds, 18)
        thirds = [np.interp(then, times, axis).reshape(3, -1).mean(1) for axis in self.matcher.metres(recent).T]
        return math.hypot(*(means[0] - means[2] for means in thirds))

    def _is_outlier(self, state: TripState, last: Step, step: Step) -> bool:
        """A jump that the agent's speed cannot explain is ignored once. If the next fix stays away too, it was real."""
        metres, seconds = self._distance(last, step), step.t - last.t
        allowed = max(self._plausible_speed, 2 * state.speed) * seconds + 1.5 * (last.accuracy + step.accuracy)
        state.doubted = step.node is None and metres > allowed and not state.doubted
        if not state.doubted:
            state.speed += (metres - state.speed * seconds) / (seconds + 15)
        return state.doubted

    def _apart(self, a: Step, b: Step, metres: float) -> bool:
        return a.node != b.node if a.node and b.node else self._distance(a, b) > metres

    def _distance(self, a: Step, b: Step) -> float:
        return math.hypot((a.lat - b.lat) * METRES_PER_DEGREE, (a.lon - b.lon) * self._metres_east)


def _radius(step: Step) -> float:
    """How far apart two fixes of someone sitting still may fall. Phones overstate their accuracy, hence the floor."""
    return max(min(20.0, 10 * step.accuracy), min(3 * step.accuracy, 30.0), 1.5 * step.accuracy, 2.0)
