"""Keeps the agents in memory and the agents in the store in step."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple, cast

import structlog
from more_itertools import chunked
from msgspec.structs import replace

from tomd.clients.errors import fault
from tomd.clients.messages import Event, Refusal
from tomd.daemon.privacy.policy import Identity
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.items import Cleared, Decoded, events_in, with_refusals
from tomd.daemon.storage.store import Logged, Store
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracker import GoalTracker
from tomd.inference.tracking.agent import Agent, StoredEvent, amended
from tomd.inference.tracking.episodes import EpisodeDefaults
from tomd.inference.tracking.trips import Arrival, TripState

AT_ONCE = 50  # agents written between two turns of the event loop

log = structlog.get_logger()


class Admitted(NamedTuple):
    """What became of a batch of messages."""

    outcomes: list[Decoded]  # the messages, with a refusal in the place of each event that did not wholly count
    agents: list[Agent]  # those that have news to publish
    withdrawn: list[str]  # those whose posterior their sender has cleared


class AgentRepository:
    """The daemon's `GoalTracker`, backed by a store.

    An admitted event changes its agent in memory at once, and `commit` appends it to the store's log. A checkpoint
    later saves the agents that changed, and trims the log. An agent is *shown* while the broker may be retaining its
    posterior.
    """

    _is_anonymous = False  # what a store holds is always people, whatever the settings now say

    def __init__(self, store: Store, model: SiteModel | None, settings: Settings) -> None:
        """Recovers whatever was logged and not yet saved."""
        self.store, self._settings = store, settings
        self.tracker = GoalTracker(
            model,
            top=settings.publish.top,
            waypoints=settings.publish.waypoints,
            own_places=settings.privacy.own_places,
            ingest=settings.ingest,
            trips=replace(settings.trips, anonymous=self._is_anonymous),
            text=EpisodeDefaults(list(settings.llm.goals), settings.llm.context) if settings.llm.model else False,
        )
        self._agents = self.tracker.agents
        self._agents.load = self._load
        self._agents.corrects_clocks = math.isfinite(settings.ingest.max_age) and not self._is_anonymous
        self.logged = 0  # events since the last checkpoint
        self._shown, self._unsaved = set(store.shown()), set[str]()
        self._withdrawn = set[str]()  # no event in the log says so, and so the next commit saves them
        self._uncommitted: list[tuple[float, Logged]] = []
        for arrived, seq, event in self._log():
            agent = self.agent(cast(str, event.agent))
            if self._replay(agent, seq, event, arrived):
                self._note(agent)
            self.logged += 1

    @property
    def agents(self) -> Mapping[str, Agent]:
        """The agents in memory."""
        return self._agents

    @property
    def is_stalled(self) -> bool:
        """Whether the disk is refusing a commit."""
        return bool(self._uncommitted or self._withdrawn)

    def agent(self, name: str) -> Agent:
        """The agent, brought into memory if need be."""
        return self._agents.get(name) or self._agents.setdefault(name, self._agents.find(name))

    def is_shown(self, name: str) -> bool:
        return name in self._shown

    def shown_names(self) -> list[str]:
        return list(self._shown)

    def show(self, names: list[str]) -> None:
        """Brings agents into memory that another daemon was showing."""
        self._shown.update(self.agent(name).name for name in names)

    def admit(self, batch: list[Decoded]) -> Admitted:
        """Applies the acceptable events. Each is judged as of its arrival, so that a replay judges it alike."""
        outcomes, fresh = list[Decoded](), dict[str, None]()
        for arrived, messages in groupby(batch, attrgetter("arrived")):
            given, retained = events_in(together := list(messages))
            events = self._agents.unfold(given, arrived)
            accepted, refusals, changed = self._agents.admit(events, retained, arrived)
            if accepted:
                self._uncommitted.append((arrived, accepted))
                self.logged += len(accepted)
            fresh |= dict.fromkeys(name for name, agent in changed.items() if self._note(agent))
            if refusals or events is not given or any(agent.clock for agent in changed.values()):
                together = with_refusals(together, _verdicts(events, refusals, changed))
            outcomes += together
        return Admitted(outcomes, [self.agent(name) for name in fresh], self._withdraw(outcomes))

    def commit(self) -> None:
        """Appends the admitted events to the log. If the disk refuses, it may be called again."""
        while self._uncommitted:
            self.store.append(*self._uncommitted[0])
            del self._uncommitted[0]
        if self._withdrawn:
            self.save(list(self._withdrawn))

    def save(self, names: list[str]) -> None:
        self.store.save([(self.agent(name), name in self._shown) for name in names])
        self._unsaved.difference_update(names)
        self._withdrawn.difference_update(names)

    def save_changed(self, names: list[str]) -> None:
        self.save([name for name in names if name in self._unsaved])

    def checkpoint(self) -> Iterator[None]:
        """Saves the agents that changed, then drops the log that led to them. Events may be recorded between steps."""
        trim, self.logged = self.store.plan_trim(), 0
        changed = [name for name in self._agents if name in self._unsaved]  # in this order, neighbours share pages
        for names in chunked(changed, AT_ONCE):
            self.save_changed(names)
            yield
        yield from trim

    def evict(self, names: list[str]) -> None:
        """Lets agents leave memory, once their posteriors are cleared. What they said goes, if it is over."""
        self._unsaved |= self._shown.intersection(names)
        self._shown.difference_update(names)
        for name in names:
            if (episode := (agent := self.agent(name)).episode) and not episode.pending:
                is_over = episode.label is None and time.time() - episode.t > self._settings.trips.silence
                if episode.ended or is_over:
                    agent.drop_episode()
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
        live = [name for name, agent in self._agents.items() if agent.heard < since and agent.has_open_trip]
        return list(dict.fromkeys([*live, *self.store.silent(since)]))

    def expire_trips(self, names: list[str], since: float) -> list[str]:
        """Ends the trips of those who have not been heard since then. Returns whose they were."""
        agents = [agent for agent in map(self._agents.find, names) if agent.heard < since and agent.has_open_trip]
        for agent in agents:
            was_under_way = bool(agent.journey.steps)
            self._agents.expire(agent)
            if was_under_way:  # with no site to judge the trip by, it is just dropped
                agent.journey = TripState(sender=agent.journey.sender)
        self._unsaved.update(agent.name for agent in agents if agent.name in self._agents)
        self.store.save((agent, agent.name in self._shown) for agent in agents)
        return [agent.name for agent in agents]

    def erase(self, names: set[str], now: float) -> None:
        self.commit()
        self.store.erase(names, now)
        self.drop(list(names))

    def teach(self, identity: Identity, arrivals: list[Arrival], now: float) -> None:
        """Adds past trips to an agent's habits. Doing so again after a crash changes nothing.

        With no trips it only saves the agent, so that `tomd history` can read what is known of it.
        """
        agent = self._agents.find(identity.name)
        if arrivals := [each for each in arrivals if not agent.erased or each.steps[0].t > agent.erased.t]:
            self._agents.teach(agent, arrivals)
            agent.heard, agent.sealed_name = now, identity.sealed
        if arrivals or agent.name in self._unsaved:
            self.store.save([(agent, agent.name in self._shown)])

    def adopt(self, agent: Agent, shown: bool) -> None:
        """Stores an agent that had another name, together with whatever is stored under this one."""
        merged = agent.merged(self._agents.find(agent.name))
        shown = (shown or agent.name in self._shown) and merged.heard_before_exclusion is None
        self.drop([agent.name])
        self.store.save([(merged, shown)])
        if shown:
            self._shown.add(self.agent(agent.name).name)

    def drop(self, names: list[str]) -> None:
        """Removes the agents from memory alone, without saving them."""
        for name in names:
            self._agents.discard(name)
        for members in (self._shown, self._unsaved, self._withdrawn):
            members.difference_update(names)

    def _withdraw(self, outcomes: list[Decoded]) -> list[str]:
        """Stops showing the agents whose last word in the batch, after any accepted event, is a clearing."""
        if not any(isinstance(item, Cleared) for message in outcomes for item in message.items):
            return []
        last = {item.agent: item for each in outcomes for item in each.items if isinstance(item, Event | Cleared)}
        names = [item.agent for item in last.values() if isinstance(item, Cleared) and item.agent in self._shown]
        self._shown.difference_update(names)
        self._withdrawn.update(names)
        return names

    def _note(self, agent: Agent) -> bool:
        """Marks the agent as changed. Returns whether its newest event came soon enough to be published."""
        self._unsaved.add(agent.name)
        if fresh := agent.heard - agent.t - agent.offset <= self._settings.ingest.max_age:
            self._shown.add(agent.name)
        return fresh

    def _load(self, name: str) -> Agent | None:
        """The stored agent. An unsaved one is asked for only after an event failed on it, and the log has the rest."""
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
        if is_new := seq > agent.seq or (seq == agent.seq and isinstance(event, StoredEvent) and event.keeps_seq):
            try:
                self._agents.apply(agent, event, arrived)
            except Exception as error:  # it was accepted once, but by another site or version
                log.warning("logged event set aside", detail=fault(error))
            agent.seq = seq
        return is_new


def _verdicts(
    events: Sequence[Event], refusals: Mapping[int, Refusal], agents: Mapping[str, Agent]
) -> Iterator[Refusal | Event]:
    """Each event's refusal, or else the event with its time on this machine's clock."""
    for index, event in enumerate(events):
        if index in refusals:
            yield refusals[index]
        elif event.t is not None and (offset := agents[cast(str, event.agent)].offset):
            yield amended(event, t=float(event.t) + offset)
        else:
            yield event
