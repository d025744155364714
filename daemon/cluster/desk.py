"""Lets any daemon answer HTTP and questions for the whole cluster."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import anyio
import msgspec

from tomd.daemon.board import Board
from tomd.daemon.cluster import peers
from tomd.daemon.cluster.gateway import count_unforwarded
from tomd.daemon.cluster.jetstream import LOG_IS_FULL
from tomd.daemon.cluster.journal import Journal, Sightings
from tomd.daemon.cluster.membership import Membership
from tomd.daemon.cluster.mirror import Mirror
from tomd.daemon.cluster.terms import unlike
from tomd.daemon.desk import About
from tomd.daemon.inbox import Message, mark
from tomd.daemon.metrics import Metrics, Tallies, Tally
from tomd.daemon.pipeline import Pipeline
from tomd.inference.errors import Unavailable
from tomd.inference.messages import Refusal

STORING, JUDGING = 30.0, 10.0  # seconds that a post may wait for each


class ClusterDesk:
    def __init__(
        self, membership: Membership, journal: Journal, mirror: Mirror, pipeline: Pipeline, metrics: Metrics
    ) -> None:
        self._membership, self._journal, self._mirror = membership, journal, mirror
        self._pipeline, self._metrics = pipeline, metrics

    async def post(self, message: Message) -> bool:
        if not self._membership.is_member:
            raise Unavailable("no events can be taken just now")
        if self._journal.capacity.is_full:
            raise Unavailable(LOG_IS_FULL)
        self._pipeline.screen([message], time.time())
        count_unforwarded([message], self._metrics)
        try:
            with anyio.fail_after(STORING + JUDGING):
                outcomes = await self._journal.order(self._journal.entries([message]), JUDGING)
        except TimeoutError:
            raise Unavailable(LOG_IS_FULL if self._journal.capacity.is_full else "NATS does not answer") from None
        refusals, is_judged = dict[int, Refusal](), True
        for entry, outcome in outcomes:
            assert isinstance(entry, Sightings)
            verdicts = msgspec.msgpack.decode(outcome, type=list[Refusal | None]) if outcome else []
            if len(verdicts) == len(entry.items):
                refusals |= {id(each.event): refusal for each, refusal in zip(entry.items, verdicts) if refusal}
            else:
                is_judged = False
        mark([message], refusals)
        return is_judged

    def everyone(self) -> AbstractAsyncContextManager[Board]:
        return self._mirror.board()

    async def look_up(self, about: About, name: str) -> bytes | None:
        owner = self._membership.roster.owners[self._journal.partition(name)]
        return await peers.ask(self._membership.jetstream, owner, about, name)

    async def status(self) -> dict[str, Any]:
        roster, cards, sources = self._membership.roster, self._membership.cards, Tallies()
        for tallies in await asyncio.gather(*map(self._tallies, cards)):
            for source, outcomes in tallies.items():
                for outcome, tally in outcomes.items():
                    known = sources.setdefault(source, {}).get(outcome, Tally())
                    latest = max(known, tally, key=lambda each: each.last)
                    sources[source][outcome] = Tally(known.count + tally.count, latest.hint, latest.last)
        own = self._membership.card().terms
        daemons = [
            {
                "name": name,
                "host": card.host,
                "partitions": len(roster.partitions(name)),
                "session": name == roster.session,
                "unlike": sorted(unlike(own, card.terms)),
            }
            for name, card in cards.items()
        ]
        return {"sources": sources, "daemon": self._membership.name, "daemons": daemons}

    async def _tallies(self, daemon: str) -> Tallies:
        with suppress(Unavailable):
            return msgspec.json.decode(
                await peers.ask(self._membership.jetstream, daemon, "status", patience=1), type=Tallies
            )
        return {}
