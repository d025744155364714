"""`RecordedTrip`, a finished trip as `state.record_days` keeps it."""

import hashlib
import math
import time
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tomd.clients.messages import Event
from tomd.daemon.privacy.policy import Identity
from tomd.inference.hivae.features.habits import DAY
from tomd.inference.site.frame import Frame
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import PER_DEGREE, Step, Track
from tomd.inference.tracking.trips import Arrival

ANONYMOUS = ""  # the name under which every anonymous track is recorded; no agent can have it


class RecordedTrip(Struct, array_like=True, gc=False):
    """One finished trip. It holds no name: a store keeps it under its agent's, and deletes it with that agent."""

    recorded: float  # by the daemon's clock; the trip expires counting from then
    frame: Frame  # that the steps are in
    steps: Track
    goal: str | None  # only if the sender named it, so that places which are added later count; "" is unlisted

    @classmethod
    def of(cls, arrival: Arrival, frame: Frame) -> "RecordedTrip":
        return cls(time.time(), frame, Track.of(arrival.steps), (arrival.place or "") if arrival.named else None)

    @property
    def id(self) -> str:
        """A digest of the first step. A trip that is replayed, or goes on after all, has the same one."""
        return hashlib.blake2b(Track.joined([(self.steps, 0, 1)]).packed, digest_size=8).hexdigest()

    def on(self, matcher: MapMatcher, max_off_map: float) -> "RecordedTrip | None":
        """The trip on a site that may have been edited or replaced since. None if it does not lie there."""
        frame, steps = matcher.site.frame, self.steps
        if frame.metric != self.frame.metric or set(frame.floors) != set(self.frame.floors):
            return None
        if frame != self.frame or steps.nodes:
            steps = Track.of(matcher.visit(step.t, step.node or "") or self._as_fix(step, frame) for step in steps)
        if matcher.off_map(steps.rows["latlon"] / PER_DEGREE, max_off_map).any():
            return None
        is_known = not self.goal or self.goal in matcher.columns
        return replace(self, frame=frame, steps=steps, goal=self.goal if is_known else None)

    def _as_fix(self, step: Step, frame: Frame) -> Step:
        at = self.frame.position(step.lat, step.lon)
        lat, lon = frame.locate(Event(lat=at.lat, lon=at.lon, x=at.x, y=at.y, floor=at.floor)) or (step.lat, step.lon)
        return Step(step.t, lat, lon, step.accuracy * frame.zoom / self.frame.zoom)


class Recording(NamedTuple):
    """All the trips that a store has recorded, each with its agent, and the store's salt."""

    trips: list[tuple[Identity, RecordedTrip]]
    salt: bytes


def kept_since(record_days: float) -> float:
    """The time before which a trip must not have been recorded, if it is still to be kept."""
    return time.time() - record_days * DAY if record_days else math.inf
