"""Divides an agent's positions into trips. Only the positions and their own times decide, so a replay agrees.

A trip ends when its sender says so, or when the agent has been idle for `dwell` seconds. A shorter stop is a pause: the
trip stays open, and takes no steps until the agent moves on. `ArrivalEstimator` says how likely such a stop is to last.
"""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Step, Track
from tomd.inference.tracking.senders import GLITCH_FADE, SenderProfile
from tomd.inference.tracking.stays import Stay, StayDetector, noise_radius, spot_radius

MAX_STEPS, MAX_EXCURSION = 2_000, 24
PLAUSIBLE_SPEED = 4.0  # metres a second that anyone may suddenly do
SPARSE_INTERVAL = 20.0  # seconds; a fix this long in coming is not made to wait for the next
GLITCH = 8.0  # seconds for which fixes may fall outside a spot without the agent having left
FIRST_FIX = 150.0  # metres that someone may walk before a phone that has woken finds where it is

Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class TripRules(Struct, frozen=True, forbid_unknown_fields=True):
    """What decides when a trip ends: the `[trips]` section of the settings. Times are in seconds."""

    dwell: Seconds = 300.0
    lost_after: Seconds = 120.0
    silence: Seconds = 600.0
    expire_after: Annotated[float, Meta(gt=0)] = 86_400.0
    anonymous: bool = False  # ids are a tracker's and not people's, so each track is one trip and the times are unused


class TripState(Struct, omit_defaults=True, gc=False):
    """One agent's open trip, or the spot where it rests. `steps` only grows, and a new trip gets a new track."""

    steps: Track = field(default_factory=Track)  # empty at rest
    label: str | None = None  # the sender's name for the trip
    place: str | None = None  # where the agent rests, if its sender has said so
    last: Step | None = None  # the newest position that was believed
    stay: Stay | None = None
    speed: float = 0.0
    doubted: bool = False  # whether the newest fix was taken for an outlier
    sender: SenderProfile = field(default_factory=SenderProfile)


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
        self._plausible_speed, self._stays = PLAUSIBLE_SPEED * matcher.site.frame.zoom, StayDetector(matcher.site)

    def observe(self, state: TripState, step: Step, label: str | None = None, timed: bool = True) -> Arrival | None:
        """Takes the next position, and returns the trip that it ended, if there is one to learn from."""
        last, stay = state.last, state.stay
        if last is None or stay is None or (label is not None and label != state.label):
            arrival = self.finish(state)
            self._begin(state, [step], label)
            state.sender.woke = step.t if label is None else None
            return arrival
        if self._is_outlier(state, last, step, timed):
            return None
        state.last = step
        if label is None:
            return self._observe_unlabelled(state, stay, last, step)
        if state.steps:
            self._extend(state, step)
        elif step.t - last.t > self._rules.silence:  # the name of a trip that has ended is being used again
            self._begin(state, [step], label)
        else:
            self._observe_unlabelled(state, stay, last, step)
            state.label = label
        return None

    def finish(self, state: TripState, at: Step | None = None, goal: str | None = None) -> Arrival | None:
        """Ends the open trip, at the last position unless told where. `goal` is the place that its sender names."""
        if not state.steps or (at := at or state.last) is None:
            return None
        arrival = self._close(state, at, goal)
        state.stay = Stay.at(at)
        is_away = (self._stays.are_apart(arrival.steps[0], step, noise_radius(at)) for step in reversed(arrival.steps))
        return arrival if any(is_away) else None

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

    def _observe_unlabelled(self, state: TripState, stay: Stay, last: Step, step: Step) -> Arrival | None:
        """Takes a position whose sender does not name its trips, so that stays and silences must mark their ends."""
        if (gap := step.t - last.t) > min(self._rules.dwell, self._rules.silence):
            state.sender.wake(step.t)
            if state.steps:  # the way to where it fell silent is no part of a stay, nor is it drift
                stay = state.stay = Stay.at(stay.centre if stay.has_stopped and not stay.stray else last)
        if (reach := self._stays.reach(stay, step, state.sender.drift)) <= 1:
            return self._stay_on(state, stay, step, gap, reach)
        if gap > self._rules.silence or (state.steps and gap > self._rules.dwell and self._was_idle(last, step)):
            return self._resume_elsewhere(state, stay, step)
        if state.steps and not stay.has_stopped:
            self._move_on(state, stay, last, step)
        else:
            self._stray(state, stay, last, step, reach)
        return None

    def _stay_on(self, state: TripState, stay: Stay, step: Step, gap: float, reach: float) -> Arrival | None:
        """Takes a fix that is inside the agent's spot."""
        sender = state.sender
        if stay.stray:
            sender.glitch = max(sender.glitch, self._stays.distance(stay.centre, stay.stray))
        if state.steps and not stay.has_stopped:
            self._extend(state, step)
        else:
            self._note_excursion(stay, step)
        self._stays.absorb(stay, step, gap, sender.drift)
        stay.doubt = _doubt(reach)
        if stay.idle >= self._rules.dwell:  # a winding walk can look like drift for a shorter time
            sender.drift = stay.drift or sender.drift
        arrival = self._settle(state, stay) if state.steps and stay.idle >= self._rules.dwell else None
        if sender.woke == step.t and sender.is_logger:
            self._begin(state, [step], None)
        return arrival

    def _stray(self, state: TripState, stay: Stay, last: Step, step: Step, reach: float) -> None:
        """Takes a fix that is outside the spot where the agent had stopped. It takes more than a glitch to leave."""
        is_first, is_far = stay.stray is None, reach > 2
        stay.stray, stay.doubt = stay.stray or step, _doubt(1)
        if step.node or step.t - stay.stray.t >= GLITCH or (is_far and not is_first):
            self._move_on(state, stay, last, step)
            return
        self._note_excursion(stay, step)
        is_glitch = self._stays.distance(stay.centre, step) < 1.5 * state.sender.glitch
        if is_far and step.t - last.t >= SPARSE_INTERVAL and not (state.steps or is_glitch):
            # The next fix is long in coming, so a trip opens now. The stay is kept, in case that fix is back inside.
            state.steps, stay.idle = Track.of([replace(stay.centre, t=last.t), step]), max(stay.idle, self._rules.dwell)

    def _move_on(self, state: TripState, stay: Stay, last: Step, step: Step) -> None:
        """Leaves a spot. A trip that had only paused there goes on, and otherwise one begins."""
        way = [*stay.excursion, step]
        if state.steps:
            for each in way:
                self._extend(state, each)
            state.stay, state.place = Stay.at(step), None
        else:
            earliest = step.t - self._stays.distance(stay.centre, step) / self._stays.slow_walk
            way = [each for each in way if each.t >= earliest]  # the rest was drift
            began = way[0].t - self._stays.distance(stay.centre, way[0]) / (2 * self._stays.slow_walk)
            began = last.t if way[0] is step else max(began, stay.centre.t)
            self._begin(state, [replace(stay.centre, t=began), *way], None)
        state.sender.move(step.t, soon=2 * self._rules.dwell)

    def _was_idle(self, last: Step, step: Step) -> bool:
        """Whether the silence between two fixes leaves time for a whole stay, even at a slow walk."""
        return step.t - last.t - self._stays.distance(last, step) / self._stays.slow_walk > self._rules.dwell

    def _resume_elsewhere(self, state: TripState, stay: Stay, step: Step) -> Arrival | None:
        """Takes the first fix after a silence. If it is close by, the agent had stayed where it fell silent."""
        end = replace(stay.centre)
        has_stayed = self._stays.distance(end, step) < FIRST_FIX and not step.node
        arrival = self.finish(state, end) if has_stayed else self.fall_silent(state, end)
        self._begin(state, [step], None)
        return arrival

    def _settle(self, state: TripState, stay: Stay) -> Arrival | None:
        """Ends a trip at a stay. One that never got clear of the spot was only drift."""
        arrival = self._close(state, replace(stay.centre))
        first, radius = arrival.steps[0], spot_radius(stay.centre, state.sender.drift)
        is_away = (self._stays.are_apart(first, step, 2 * radius) for step in arrival.steps)
        return arrival if self._stays.are_apart(first, stay.centre, radius) or any(is_away) else None

    def _begin(self, state: TripState, steps: list[Step], label: str | None) -> None:
        state.steps, state.label, state.place = Track.of(steps), label, None
        state.last, state.stay = steps[-1], Stay.at(steps[-1])
        state.speed, state.doubted = self._plausible_speed, False
        state.sender.glitch *= GLITCH_FADE

    def _close(self, state: TripState, at: Step, goal: str | None = None) -> Arrival:
        steps = [step for step in state.steps if step.t < at.t] + [at]
        state.steps, state.place = Track(), goal
        return Arrival(steps, goal or self.place_at(at), goal is not None)

    def _extend(self, state: TripState, step: Step) -> None:
        if step.t > (newest := state.steps[-1]).t and self._stays.are_apart(newest, step, min(step.accuracy, 20) / 2):
            if len(state.steps) == MAX_STEPS:
                state.steps = Track.joined([(state.steps, MAX_STEPS - MAX_STEPS // 10, MAX_STEPS)])
            state.steps.append(step)

    def _note_excursion(self, stay: Stay, step: Step) -> None:
        """Keeps a fix that will be a step of the trip, if the agent turns out to be leaving."""
        if not stay.excursion or self._stays.are_apart(stay.excursion[-1], step, min(step.accuracy, 20) / 2):
            stay.excursion = [*stay.excursion[1 - MAX_EXCURSION :], step]

    def _is_outlier(self, state: TripState, last: Step, step: Step, timed: bool) -> bool:
        """A jump that the agent's speed cannot explain is ignored once. If the next fix stays away too, it was real.

        Untimed fixes may come in a burst, so they may also be as far apart as they usually are.
        """
        metres, seconds = self._stays.distance(last, step), step.t - last.t
        allowed = max(self._plausible_speed, 2 * state.speed) * seconds + 1.5 * (last.accuracy + step.accuracy)
        allowed += 0 if timed else 2 * state.sender.stride
        state.doubted = step.node is None and metres > allowed and not state.doubted
        if not state.doubted and timed:
            state.speed += (metres - state.speed * seconds) / (seconds + 15)
        elif not state.doubted:
            state.sender.stride += (metres - state.sender.stride) / 2
        return state.doubted


def _doubt(reach: float) -> float:
    """The probability that the agent is leaving, when its fix is this share of the way to the edge of the spot."""
    return max(reach - 0.6, 0.0) * 1.25
