"""Keeps the agents in memory and the agents in the store in step."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import cast

import structlog
from more_itertools import chunked

from tomd.clients.errors import fault
from tomd.clients.messages import Event, Refusal
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.store import Logged, Store
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.agents import AgentTable
from tomd.inference.tracking.episodes import EpisodeSegmenter
from tomd.inference.tracking.trips import Arrival, TripState

AT_ONCE = 50  # agents written between two turns of the event loop

log = structlog.get_logger()


class AgentRepository:
    def __init__(self, store: Store, model: SiteModel | None, settings: Settings) -> None:
        """Recovers whatever was logged and not yet saved."""
        self.store, self._settings = store, settings
        self._tracker = AgentTable(None, settings.ingest)
        self._tracker.load = self._load
        self.use(model)
        self.agents = self._tracker
        self.shown = set(store.shown())  # whose posterior the broker may be retaining
        self.logged = 0  # events since the last checkpoint
        self._unsaved, self._hidden = set[str](), set[str]()
        self._uncommitted: list[tuple[float, Logged]] = []
        for arrived, seq, event in self._log():
            agent = self.agent(cast(str, event.agent))
            if self._replay(agent, seq, event, arrived):
                self._note(agent)

    @property
    def is_stalled(self) -> bool:
        """A batch is committed as soon as it is recorded, unless the disk refuses."""
        return bool(self._uncommitted or self._hidden)

    def use(self, model: SiteModel | None) -> None:
        self.model, settings, site = model, self._settings, model.site if model else None
        episodes = EpisodeSegmenter(settings.trips.silence, site) if settings.llm.model else None
        self._tracker.use(model.segmenter(settings.trips) if model else None, episodes)

    def agent(self, name: str) -> Agent:
        """Brings it into memory."""
        return self.agents.get(name) or self.agents.setdefault(name, self._tracker.find(name))

    def record(
        self, events: Sequence[Event], retained: Sequence[bool], now: float
    ) -> tuple[list[str], dict[int, Refusal]]:
        """Applies the acceptable events, which `commit` makes durable. Returns the agents with fresh news."""
        accepted, refusals, touched = self._tracker.admit(events, retained, now)
        if accepted:
            self._uncommitted.append((now, accepted))
            self.logged += len(accepted)
        return [name for name, agent in touched.items() if self._note(agent)], refusals

    def hide(self, name: str) -> None:
        if name in self.shown:
            self.shown.remove(name)
            self._hidden.add(name)

    def commit(self) -> None:
        """If the disk refuses, it may be called again."""
        while self._uncommitted:
            self.store.append(*self._uncommitted[0])
            del self._uncommitted[0]
        if self._hidden:
            self.save(list(self._hidden))

    def save(self, names: list[str]) -> None:
        self.store.save([(self.agent(name), name in self.shown) for name in names])
        self._unsaved.difference_update(names)
        self._hidden.difference_update(names)

    def save_changed(self, names: list[str]) -> None:
        self.save([name for name in names if name in self._unsaved])

    def checkpoint(self) -> Iterator[None]:
        """Saves the agents that changed, then drops the log that led to them. Events may be recorded between steps."""
        trim, self.logged = self.store.plan_trim(), 0
        changed = [name for name in self.agents if name in self._unsaved]  # in this order, neighbours share pages
        for names in chunked(changed, AT_ONCE):
            self.save_changed(names)
            yield
        yield from trim

    def release(self, names: list[str]) -> None:
        """Lets agents leave memory, once their posteriors are cleared. What they said goes, if it is over."""
        self._unsaved |= self.shown.intersection(names)
        self.shown.difference_update(names)
        for name in names:
            if (episode := (agent := self.agent(name)).episode) and not episode.pending:
                is_over = episode.label is None and time.time() - episode.t > self._settings.trips.silence
                agent.episode = None if episode.ended or is_over else episode
                self._unsaved.add(name)
        self.save_changed(names)
        self.drop(names)

    def unheard(self, since: float) -> list[str]:
        """Some of the agents last heard before then. One that is unsaved would come back from the log."""
        names = self.store.unheard(since, AT_ONCE)
        return [name for name in names if name not in self._unsaved]

    def expire(self, names: list[str], since: float, now: float) -> None:
        self.store.expire(names, since, now)
        self.drop(names)

    def silent(self, since: float) -> list[str]:
        """The agents that were last heard before then, and may still have an open trip."""
        live = [name for name, agent in self.agents.items() if agent.heard < since and agent.journey.steps]
        return list(dict.fromkeys([*live, *self.store.silent(since)]))

    def expire_trips(self, names: list[str], since: float) -> list[str]:
        """Ends the trips of those who have not been heard since then. Returns whose they were."""
        agents = [agent for agent in map(self._tracker.find, names) if agent.heard < since and agent.journey.steps]
        for agent in agents:
            self._tracker.expire(agent)
            agent.journey = TripState()  # with no site to judge the trip by, it is just dropped
        self._unsaved.update(agent.name for agent in agents if agent.name in self.agents)
        self.store.save((agent, agent.name in self.shown) for agent in agents)
        return [agent.name for agent in agents]

    def erase(self, names: set[str], now: float) -> None:
        self.commit()
        self.store.erase(names, now)
        self.drop(list(names))

    def teach(self, identity: Identity, arrivals: list[Arrival], now: float) -> None:
        """Learning the same trips again after a crash changes nothing."""
        agent = self._tracker.find(identity.name)
        if arrivals := [each for each in arrivals if not agent.erased or each.steps[0].t > agent.erased.t]:
            self._tracker.teach(agent, arrivals)
            agent.heard, agent.sealed_name = now, identity.sealed
            self.store.save([(agent, agent.name in self.shown)])

    def adopt(self, agent: Agent, shown: bool) -> None:
        """Stores an agent that had another name, together with whatever is stored under this one."""
        merged = agent.merged(self._tracker.find(agent.name))
        shown = (shown or agent.name in self.shown) and merged.heard_before_exclusion is None
        self.drop([agent.name])
        self.store.save([(merged, shown)])
        if shown:
            self.shown.add(self.agent(agent.name).name)

    def drop(self, names: list[str]) -> None:
        """From memory alone, and without saving."""
        for name in names:
            self.agents.pop(name, None)
        for members in (self.shown, self._unsaved, self._hidden):
            members.difference_update(names)

    def _note(self, agent: Agent) -> bool:
        """Returns whether the agent's newest event came soon enough to be published."""
        self._unsaved.add(agent.name)
        if fresh := agent.heard - agent.t <= self._settings.ingest.max_age:
            self.shown.add(agent.name)
        return fresh

    def _load(self, name: str) -> Agent | None:
        """An unsaved agent is missing from memory only when an event has failed on it. The log then has the rest."""
        agent = self.store.load(name)
        if name in self._unsaved:
            agent = agent or Agent(name)
            for arrived, seq, event in self._log():
                if event.agent == name:
                    self._replay(agent, seq, event, arrived)
        return agent

    def _log(self) -> Iterator[tuple[float, int, Event]]:
        batches = chain(self.store.logged(), self._uncommitted)
        return ((arrived, seq, event) for arrived, events in batches for seq, event in events)

    def _replay(self, agent: Agent, seq: int, event: Event, arrived: float) -> bool:
        if is_new := seq > agent.seq:
            try:
                self._tracker.apply(agent, event, arrived)
            except Exception as error:  # it was accepted once, but by another site or version
                log.warning("logged event set aside", detail=fault(error))
            agent.seq = seq
        return is_new
