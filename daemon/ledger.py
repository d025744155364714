"""Keeps the agents in memory and the agents on disk in step."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import cast

from tomd.daemon.settings import Settings
from tomd.daemon.store import Store
from tomd.inference.agent import Agent
from tomd.inference.autotom.listener import Listener
from tomd.inference.messages import Event, Refusal
from tomd.inference.model import Model
from tomd.inference.tracker import Tracker

_SAVED_AT_ONCE = 200


class Ledger:
    def __init__(self, store: Store, model: Model | None, settings: Settings) -> None:
        """Recovers whatever was logged and not yet saved."""
        self._store = store
        listener = Listener(settings.trips.silence, model.site if model else None) if settings.llm.model else None
        self._tracker = Tracker(model.cutter(settings.trips) if model else None, settings.ingest, listener, store.load)
        self.agents = self._tracker.agents
        self.agents.update((agent.name, agent) for agent in store.shown())
        self.shown = set(self.agents)  # whose posterior the broker may be retaining
        self._unsaved: set[str] = set()
        self._max_age = settings.ingest.max_age
        for arrived, events in store.logged():
            for seq, event in events:
                agent = self._tracker.find(cast(str, event.agent))
                if seq > agent.seq:
                    self._note(self._tracker.apply(agent, event, arrived))

    def record(
        self, events: Sequence[Event], retained: Sequence[bool], now: float
    ) -> tuple[list[Agent], list[Refusal]]:
        """Applies and commits the acceptable events. Returns the agents with fresh news, and the refusals."""
        accepted, refusals, touched = self._tracker.admit(events, retained, now)
        if accepted:
            self._store.append(now, accepted)
        return [agent for agent in touched.values() if self._note(agent)], refusals

    def checkpoint(self) -> Iterator[None]:
        """Saves the agents that changed, then drops the log that led to them. Events may be recorded between steps."""
        end, names = self._store.log_end(), iter(list(self._unsaved))
        while some := list(islice(names, _SAVED_AT_ONCE)):
            self.save([name for name in some if name in self._unsaved])
            yield
        self._store.trim_log(end)

    def release(self, names: list[str]) -> None:
        """Lets agents leave memory, once their posteriors are cleared."""
        self.shown.difference_update(names)
        self.save(names)
        for name in names:
            del self.agents[name]

    def forget_unheard(self, since: float) -> list[str]:
        """Call it after a checkpoint, so that the log holds nothing of those forgotten."""
        names = []
        for name in self._store.forget_unheard(since):
            if name in self.agents and self.agents[name].heard >= since:
                self.save([name])  # heard again since it was saved
            else:
                self.agents.pop(name, None)
                self.shown.discard(name)
                self._unsaved.discard(name)
                names.append(name)
        return names

    def take_history(self) -> bool:
        """Learns the next entry of the inbox, if there is one. Learning it twice after a crash changes nothing."""
        if (entry := self._store.next_history()) is None:
            return False
        number, name, arrivals = entry
        agent = self._tracker.find(name)
        self._tracker.teach(agent, arrivals)
        agent.heard = time.time()
        self._store.save([(agent, name in self.shown)])
        self._store.drop_history(number)
        return True

    def _note(self, agent: Agent) -> bool:
        """Returns whether the agent's newest event came soon enough to be published."""
        self._unsaved.add(agent.name)
        if fresh := agent.heard - agent.t <= self._max_age:
            self.shown.add(agent.name)
        return fresh

    def save(self, names: list[str]) -> None:
        self._store.save((self.agents[name], name in self.shown) for name in names)
        self._unsaved.difference_update(names)
