"""`GoalTracker`, the core of tomd: events in, posteriors out."""

import math
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import msgspec
from msgspec import Struct

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event, Posterior, Refusal
from tomd.inference.estimator import PosteriorEstimator
from tomd.inference.files.imports import KNOWN, arrivals_of, count_stored, load_past_trips
from tomd.inference.files.reading import LeftOut, Reading, describe
from tomd.inference.files.tracks import Trip
from tomd.inference.hivae.devices import PROVIDERS
from tomd.inference.hivae.site_model import SiteModel, UntrainedSite
from tomd.inference.inputs import RefusedEventsWarning, read_event, warn_of_refusals
from tomd.inference.tracking.admission import IngestRules
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.agents import AgentTable
from tomd.inference.tracking.anonymous import LINGER, TrackTable
from tomd.inference.tracking.clock import on_local_clock
from tomd.inference.tracking.episodes import EpisodeDefaults, EpisodeSegmenter
from tomd.inference.tracking.trips import TripRules

if TYPE_CHECKING:
    from pandas import DataFrame

CAMPUS = Path(str(files("tomd.deploy")), "campus")
STATE_FORMAT = 1
LATEST_TIME = 1e11  # Unix seconds in the year 5138; a larger time is in some other unit
NO_HABITS = "with trips.anonymous, an id is no particular person, so no habits are kept under it"


class _State(Struct):
    format: int
    agents: msgspec.Raw


class GoalTracker:
    """Keeps a posterior over the goals of each agent on one site.

    It opens no socket or database, and starts no thread. The daemon, `tomd eval` and training all use it.

    An update has two stages, which the daemon runs apart so that it can commit between them. `agents` admits events and
    applies them to their agents, and `estimator` turns agents into posteriors.
    """

    def __init__(
        self,
        site: str | PathLike[str] | UntrainedSite | None = CAMPUS,
        *,
        top: int = 5,
        waypoints: bool | Sequence[float] = False,
        own_places: bool = False,
        device: str = "auto",
        ingest: IngestRules = IngestRules(),
        trips: TripRules = TripRules(),
        text: bool | EpisodeDefaults = False,
    ) -> None:
        """`site` is a trained site's folder, and by default the bundled campus. With None, only text is followed.

        The other arguments are the settings of the same names. With `text`, actions and utterances are cut into
        episodes, for a language model to weigh.
        """
        if top < 1:
            raise TomdError("top must be 1 or more")
        if device not in ("auto", *PROVIDERS):
            raise TomdError(f"device must be auto or one of {', '.join(PROVIDERS)}")
        self.refusals: dict[int, Refusal] = {}  # of the last update, by the event's index
        self.accepted: list[Event] = []  # what it applied to the agents, in order
        self.left_out = LeftOut()  # of the last `load_history`
        self._top, self._waypoints, self._ingest, self._trips, self._text = top, waypoints, ingest, trips, text
        self._own_places = own_places
        self.agents, self._next_sweep = self._new_table(), 0.0
        self.use(SiteModel(Path(site).expanduser(), device) if isinstance(site, str | PathLike) else site)

    def use(self, site: UntrainedSite | None) -> None:
        """Goes on with the same agents on another site, or with another model."""
        self._source = site
        self.site, self.model = site.site if site else None, site if isinstance(site, SiteModel) else None
        defaults = self._text if isinstance(self._text, EpisodeDefaults) else EpisodeDefaults()
        episodes = EpisodeSegmenter(self._trips.silence, self.site, defaults) if self._text else None
        self.estimator = PosteriorEstimator(self.model, self._trips, self._top, self._waypoints, self._own_places)
        self.agents.use(site.segmenter(self._trips) if site else None, episodes)

    def blank(self) -> Self:
        """A tracker with the same site, model and options, and no agents."""
        twin = copy(self)
        twin.agents, twin.refusals, twin.accepted, twin.left_out = self._new_table(), {}, [], LeftOut()
        twin.use(self._source)
        return twin

    def update(self, events: Iterable[Event | Mapping[str, Any]]) -> list[Posterior]:
        """Takes events of any age, in order, and returns the newest posterior of each agent among them.

        A malformed event raises TomdError, and then none is taken. One that is refused for another reason is left out
        with a `RefusedEventsWarning`, and `refusals` says why.
        """
        return self.estimate(self.admit(events))

    def admit(self, events: Iterable[Event | Mapping[str, Any]]) -> list[Agent]:
        """The first stage of `update`. Returns the agents that the events are about, except strangers left unknown."""
        checked = self.agents.unfold(self.check(events), math.inf)
        names = dict.fromkeys(cast(str, event.agent) for event in checked)
        latest = max((t for each in checked if (t := cast(float, each.t or 0)) < LATEST_TIME), default=0)
        # The caller keeps the time, so an event is never from the future, and the clock does not run back there.
        if latest > (now := time.time()):
            now = max([latest, *(self.agents[name].t for name in names if name in self.agents)])
        accepted, self.refusals, _ = self.agents.admit(checked, [False] * len(checked), now)
        self.accepted = [event for _, event in accepted]
        self._drop_finished_tracks(latest or now, now)
        if self.refusals:
            warn_of_refusals(self.refusals.values(), len(checked))
        return [self.agents[name] for name in names if name in self.agents and self.agents[name].seq]

    def estimate(self, agents: Sequence[Agent], now: float = -math.inf) -> list[Posterior]:
        """The second stage of `update`. Agents that have been silent for too long by `now` are `lost`."""
        if not any(agent.clock and agent.offset for agent in agents):
            return self.estimator.posteriors(agents, now)
        posteriors = self.estimator.posteriors(agents, -math.inf)
        return [on_local_clock(posterior, agent.offset, now) for agent, posterior in zip(agents, posteriors)]

    def track(self, fixes: "DataFrame") -> "DataFrame":
        """Takes a pandas frame of fixes, in any order, and returns a frame of the posterior after each one.

        The result has a row for each fix and listed goal, and one for `other`. Its index is that of the fix.
        """
        from tomd.inference.frames import track_frame

        return track_frame(self, fixes)

    def load_history(self, trips: str | PathLike[str] | Iterable[Trip], agent: str | None = None) -> int:
        """Teaches habits from a file of past trips or raw tracks. Returns how many trips it stored.

        `agent` says whose the file is, as `--agent` does.
        `left_out` then counts the rows and trips that taught nothing, by reason. A file that has any, other than trips
        that were already known, gives a `RefusedEventsWarning`.
        """
        if not (segmenter := self.agents.trips):
            raise TomdError("trips need a site")
        if self._trips.anonymous:
            raise TomdError(NO_HABITS)
        if hasattr(trips, "columns"):
            raise TomdError("load_history takes a file; for a frame of past fixes, use track, which teaches habits too")
        path = Path(trips).expanduser() if isinstance(trips, str | PathLike) else None
        reading = Reading(agent)
        self.left_out, stored = reading.left_out, 0
        past = load_past_trips(path, segmenter, self._ingest, reading) if path else cast(Iterable[Trip], trips)
        for name, arrivals in arrivals_of(past, segmenter, self.left_out).items():
            before = (taught := self.agents.setdefault(name, self.agents.find(name))).memory
            self.agents.teach(taught, arrivals)
            stored += count_stored(arrivals, before, taught, self.left_out)
        self.left_out = +self.left_out
        if path and self.left_out.keys() - {KNOWN}:
            warnings.warn(f"{path}: {'; '.join(describe(self.left_out))}", RefusedEventsWarning, 2)
        return stored

    def forget(self, agent: str) -> None:
        """Drops all that is known of an agent."""
        self.agents.discard(agent)
        self.accepted = []
        self.estimator.release(agent)

    def save(self) -> bytes:
        """Everyone's habits, open trips and episodes. These are people's movements, so keep them private.

        Anonymous tracks are never saved.
        """
        agents = msgspec.msgpack.encode([] if self._trips.anonymous else list(self.agents.values()))
        return msgspec.msgpack.encode(_State(STATE_FORMAT, msgspec.Raw(agents)))

    def restore(self, state: bytes) -> None:
        """Replaces every agent with those that `save` returned. The site's model and places may have changed since."""
        try:
            saved = msgspec.msgpack.decode(state, type=_State)
            if saved.format > STATE_FORMAT:
                raise TomdError(
                    f"the state has format {saved.format}, and this tomd reads {STATE_FORMAT}; upgrade tomd"
                )
            agents = msgspec.msgpack.decode(saved.agents, type=list[Agent])
        except msgspec.DecodeError as error:
            raise TomdError(f"that is not a state that GoalTracker.save returned: {error}") from error
        if agents and self._trips.anonymous:
            raise TomdError(NO_HABITS)
        for name in list(self.agents):
            self.forget(name)
        self.agents.update((agent.name, agent) for agent in agents)

    def check(self, events: Iterable[Event | Mapping[str, Any]]) -> list[Event]:
        """Copies of the events, read as the daemon reads a message. Raises TomdError at the first malformed one."""
        if isinstance(events, Event | Mapping):
            raise TomdError("update takes a list of events; put a single one in a list")
        if hasattr(events, "columns"):
            raise TomdError("update takes a list of events; for a frame, use track")
        zone, checked = self.site.zone if self.site else None, []
        for index, given in enumerate(events):
            if isinstance(event := read_event(given, zone), Refusal):
                raise TomdError(f"event {index}: {event.detail}")
            checked.append(event)
        return checked

    def _new_table(self) -> AgentTable:
        return TrackTable(self._ingest) if self._trips.anonymous else AgentTable(None, self._ingest)

    def _drop_finished_tracks(self, t: float, now: float) -> None:
        """Drops the anonymous tracks that are long over both by the clock and by `t`, the time of the latest events.

        The clock alone would end a track whenever the caller pauses, and `t` alone whenever it replays out of order.
        """
        if isinstance(self.agents, TrackTable) and time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + 1
            for track in self.agents.unheard(now):
                if abs(t - track.t) > LINGER:
                    self.forget(track.name)
