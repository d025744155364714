"""Data association: decides which reports of a people tracker are of the same person.

Both decisions are made by gating, on the reports' own times and positions. A report continues the track of its id if
it comes soon enough, and near enough for someone to have got there. A track that begins continues one that has just
vanished if it begins where that one was predicted to be, at constant velocity.

The limits are in real metres and seconds. Points are complex numbers, north + i · east.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product

from tomd.inference.site.frame import CAMPUS_SIZE, METRES_PER_DEGREE
from tomd.inference.site.steps import Step
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.trips import TripSegmenter, TripState

MISSED_FRAMES, SHORTEST_GAP, LONGEST_GAP = 5, 1.0, 15.0  # a longer gap ends a track
TOP_SPEED = 12.0  # metres a second, of a fast cyclist
GLITCH_SPEED = 35.0  # what a tracker may seem to show for one frame
SWERVE = 4.0  # metres a second by which someone's velocity may change
SLACK = 1.0  # metres
OCCLUSION = 2.0  # seconds within which a new id may continue a vanished track
DRIFT = 0.75  # metres a second by which a hidden person strays from the prediction
VELOCITY_WINDOW = 0.8  # seconds
CELL = 20.0  # metres, which is about as far as anyone gets while hidden

Cell = tuple[int, int, int]  # north, east and time


class TrackAssociator:
    """Gates reports against tracks. It keeps each track's newest position in a grid, so that a search is local."""

    def __init__(self, trips: TripSegmenter) -> None:
        site = trips.matcher.site
        self._place_at, self._zoom = trips.place_at, site.frame.zoom
        self._north, self._east = METRES_PER_DEGREE / self._zoom, float(site.projection.scale[1]) / self._zoom
        # A tracker's glitches are small beside the area that it watches.
        self._longest_glitch = CAMPUS_SIZE / 4 / self._zoom
        self._grid, self._cells = dict[Cell, dict[str, Agent]](), dict[str, Cell]()

    def continues(self, track: Agent, step: Step) -> bool:
        """Whether a report under the track's id is of the same person."""
        journey, last = track.journey, track.journey.last
        if last is None or not journey.steps:
            return False
        # Until its second report, a track's interval is only a guess.
        frame = track.interval if track.seq > 1 else max(track.interval, SHORTEST_GAP)
        if not 0 < (gap := step.t - last.t) <= min(max(MISSED_FRAMES * frame, SHORTEST_GAP), LONGEST_GAP):
            return False
        point, slack, seconds = self._point(step), self._slack(step), max(gap, track.interval)
        metres, was_hidden = abs(point - self._point(last)), gap > 1.5 * frame
        if step.node is not None or (metres <= slack + SWERVE * seconds and not was_hidden):
            return True
        glitch = min(GLITCH_SPEED * frame, self._longest_glitch)
        if track.seq == 1:  # it may have any velocity
            return metres <= slack + max(TOP_SPEED * seconds, glitch)
        miss = abs(point - self._predict(journey, last, step.t))
        if self._place_at(last):  # ids are freed at exits, so a jump from one is a reused id and not a glitch
            return miss <= (self._hidden_gate(step, gap) if was_hidden else slack + SWERVE * seconds)
        return min(miss, metres) <= slack + max(SWERVE * seconds, glitch)

    def predecessor(self, step: Step, is_free: Callable[[str], bool]) -> Agent | None:
        """The vanished track that a new one, beginning at `step`, continues. `is_free` says which ids may be it."""
        point, best, least = self._point(step), None, math.inf
        for track in self._near(step):
            if (last := track.journey.last) and 0 < (gap := step.t - last.t) <= OCCLUSION and track.journey.steps:
                gate = self._hidden_gate(step, gap)
                if not is_free(track.name) or abs(point - self._point(last)) > gate + TOP_SPEED * gap:
                    continue
                miss = abs(point - self._predict(track.journey, last, step.t))
                # Whoever appears at an exit, or where another has left by one, is coming in.
                if miss <= gate and miss < least and not (self._place_at(last) or self._place_at(step)):
                    best, least = track, miss
        return best

    def moved(self, step: Step, velocity: complex, seconds: float) -> Step:
        """Where and when someone at `step` is after so many seconds at this velocity."""
        way = velocity * seconds
        lat, lon = step.lat + way.real / self._north, step.lon + way.imag / self._east
        return Step(step.t + seconds, lat, lon, step.accuracy)

    def file(self, track: Agent, step: Step) -> None:
        """Notes the track's newest position."""
        if (cell := self._cell(step)) != self._cells.get(track.name):
            self.remove(track.name)
            self._cells[track.name] = cell
            self._grid.setdefault(cell, {})[track.name] = track

    def remove(self, name: str) -> None:
        if cell := self._cells.pop(name, None):
            del self._grid[cell][name]
            if not self._grid[cell]:
                del self._grid[cell]

    def _slack(self, step: Step) -> float:
        return SLACK + step.accuracy / self._zoom

    def _hidden_gate(self, step: Step, seconds: float) -> float:
        """How far from the prediction someone may reappear, at `step`, after being hidden for so long."""
        return self._slack(step) / 2 + DRIFT * seconds

    def _near(self, step: Step) -> Iterator[Agent]:
        north, east, time = self._cell(step)
        for cell in product(range(north - 1, north + 2), range(east - 1, east + 2), (time - 1, time)):
            yield from self._grid.get(cell, {}).values()

    def _predict(self, journey: TripState, last: Step, t: float) -> complex:
        steps, point = journey.steps, self._point(last)
        backwards = (steps[n] for n in reversed(range(len(steps))))
        before = next((step for step in backwards if last.t - step.t >= VELOCITY_WINDOW), steps[0])
        return point + (point - self._point(before)) * (t - last.t) / (last.t - before.t or math.inf)

    def _cell(self, step: Step) -> Cell:
        return int(step.lat * self._north // CELL), int(step.lon * self._east // CELL), int(step.t // OCCLUSION)

    def _point(self, step: Step) -> complex:
        return complex(step.lat * self._north, step.lon * self._east)
