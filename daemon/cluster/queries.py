"""Lets any daemon answer HTTP and questions for the whole cluster."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import anyio
import msgspec
import numpy as np

from tomd.clients.errors import Unavailable
from tomd.clients.messages import Refusal
from tomd.daemon.cluster import peers
from tomd.daemon.cluster.event_log import EventLog, Events
from tomd.daemon.cluster.gateway import count_unforwarded
from tomd.daemon.cluster.jetstream import LOG_IS_FULL
from tomd.daemon.cluster.membership import Membership
from tomd.daemon.cluster.mirror import PosteriorMirror
from tomd.daemon.cluster.settings_digest import unlike
from tomd.daemon.inbox import Message
from tomd.daemon.monitoring.grader import accuracy
from tomd.daemon.monitoring.metrics import Metrics, Tallies, Tally
from tomd.daemon.pipeline import Pipeline
from tomd.daemon.sources.items import Item, events_in, with_refusals
from tomd.daemon.web.cache import PosteriorCache
from tomd.daemon.web.queries import Subject
from tomd.inference.grading import GRADE

STORING, JUDGING = 30.0, 10.0  # seconds that a post may wait for each


class ClusterQueryService:
    """Answers for the whole cluster, by way of the event log, the broker and the other daemons."""

    def __init__(
        self, membership: Membership, event_log: EventLog, mirror: PosteriorMirror, pipeline: Pipeline, metrics: Metrics
    ) -> None:
        self._membership, self._event_log, self._mirror = membership, event_log, mirror
        self._pipeline, self._metrics = pipeline, metrics

    async def post(self, topic: str, payload: bytes) -> tuple[Sequence[Item], bool]:
        if not self._membership.is_member:
            raise Unavailable("no events can be taken just now")
        if self._event_log.capacity.is_full:
            raise Unavailable(LOG_IS_FULL)
        message = Message(topic, payload, reply=asyncio.get_running_loop().create_future())
        batch = self._pipeline.screen(self._pipeline.decode([message]))
        count_unforwarded(batch, self._metrics)
        try:
            with anyio.fail_after(STORING + JUDGING):
                outcomes = await self._event_log.order(self._event_log.entries(batch), JUDGING)
        except TimeoutError:
            raise Unavailable(LOG_IS_FULL if self._event_log.capacity.is_full else "NATS does not answer") from None
        # The entries split the events among partitions, but keep each agent's in order.
        verdicts, is_judged = defaultdict[str, deque[Refusal | None]](deque), True
        for entry, outcome in outcomes:
            assert isinstance(entry, Events)
            refusals = msgspec.msgpack.decode(outcome, type=list[Refusal | None]) if outcome else []
            if len(refusals) != len(entry.items):
                refusals, is_judged = [None] * len(entry.items), False
            for item, refusal in zip(entry.items, refusals):
                verdicts[item.agent].append(refusal)
        (judged,) = with_refusals(batch, (verdicts[str(event.agent)].popleft() for event in events_in(batch)[0]))
        return judged.items, is_judged

    def everyone(self) -> AbstractAsyncContextManager[PosteriorCache]:
        return self._mirror.cache()

    async def look_up(self, about: Subject, name: str) -> bytes | None:
        owner = self._membership.assignment.owners[self._event_log.partition(name)]
        return await peers.ask(self._membership.jetstream, owner, about, name)

    async def status(self) -> dict[str, Any]:
        assignment, heartbeats, sources = self._membership.assignment, self._membership.heartbeats, Tallies()
        tallies, grades = await asyncio.gather(self._ask_all("status"), self._ask_all("grades"))
        for answer in tallies:
            for source, outcomes in msgspec.json.decode(answer, type=Tallies).items():
                for outcome, tally in outcomes.items():
                    known = sources.setdefault(source, {}).get(outcome, Tally())
                    latest = max(known, tally, key=lambda each: each.last)
                    sources[source][outcome] = Tally(known.count + tally.count, latest.hint, latest.last)
        own = self._membership.heartbeat().settings_digest
        daemons = [
            {
                "name": name,
                "host": heartbeat.host,
                "partitions": len(assignment.partitions(name)),
                "session": name == assignment.session,
                "unlike": sorted(unlike(own, heartbeat.settings_digest)),
            }
            for name, heartbeat in heartbeats.items()
        ]
        graded = accuracy(np.frombuffer(b"".join(grades), GRADE))
        return {"sources": sources, "accuracy": graded, "daemon": self._membership.name, "daemons": daemons}

    async def _ask_all(self, verb: peers.Verb) -> list[bytes]:
        """The answers of the daemons that have one in time."""

        async def ask(daemon: str) -> bytes:
            with suppress(Unavailable):
                return await peers.ask(self._membership.jetstream, daemon, verb, patience=1)
            return b""

        return list(filter(None, await asyncio.gather(*map(ask, self._membership.heartbeats))))
