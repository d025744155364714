"""What the daemon counts, for the log, the page and Prometheus. Nothing here names an agent or quotes an event."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

import structlog
from msgspec import Struct
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tomd.clients.messages import Event, Reason, Refusal
from tomd.daemon.sources.items import Cleared, Decoded, Ignored

LOG_EVERY = 10.0  # seconds between lines for one source and reason
QUIET_EVERY = 600.0  # the same, for what is no error

_OLD = "past ingest.max_age, so it may teach habits but is not published; if it is live, check its clock and time unit"
_TOTALS = {
    "batches": "Batches of events handled",
    "posteriors_published": "Posteriors sent to the broker",
    "questions_answered": "Questions answered",
    "llm_errors": "Steps that the LLM failed",
    "texts_set_aside": "Texts that the LLM refused for good",
    "engine_errors": "Times that an engine threw",
    "disk_errors": "Writes that the state folder refused",
    "broker_errors": "Clients that the embedded broker dropped, and messages that a broker had no room for",
    "sessions_lost": "Times that an external broker had lost the session, with the events that it had queued",
    "nats_errors": "Requests to NATS that failed, and were made again",
    "reloads": "Sites swapped in",
    "reload_errors": "Sites refused",
}
_OUTCOMES = {
    "accepted": ("events_accepted", "Events committed"),
    "old": ("events_old", "Events committed too late to be published"),
    "partial": ("events_partial", "Events committed without a part that could not be used"),
    "ignored": ("messages_ignored", "Pings, status messages and the like"),
}

log = structlog.get_logger()


class Tally(Struct):
    """How often one source has had one outcome."""

    count: int = 0
    hint: str = ""  # the latest
    last: float = 0.0


Tallies = dict[str, dict[str, Tally]]  # by source and outcome


def _tallies() -> dict[str, Tally]:
    return {outcome: Tally() for outcome in (*_OUTCOMES, *get_args(Reason))}


class Metrics(Collector):
    """The daemon's counters and gauges. It also logs refusals and faults, each kind at most every few seconds."""

    def __init__(self, sources: Iterable[str]) -> None:
        self.totals = Counter[str]()
        self.sources = defaultdict(_tallies, {source: _tallies() for source in sources})
        self._gauges: list[tuple[str, str, Callable[[], float]]] = []
        self.provider = ""
        self.reload_error: str | None = None  # why the latest reload was refused
        self._quiet_until: dict[tuple[str, ...], float] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def add_gauge(self, name: str, about: str, value: Callable[[], float]) -> None:
        self._gauges.append((name, about, value))

    def count(self, messages: list[Decoded], max_age: float) -> None:
        self.totals["batches"] += any(message.items for message in messages)
        for message in messages:
            now = message.arrived
            for item in message.items:
                if isinstance(item, Event):
                    self._accept(message.source, now)
                    if isinstance(item.t, float) and now - item.t > max_age:
                        self._note(message.source, "old", _OLD, now)
                else:
                    self.count_other(message.source, item, now)

    def count_other(self, source: str, item: Refusal | Ignored | Cleared, now: float) -> None:
        if isinstance(item, Refusal) and item.partial:
            self._accept(source, now)
            self._note(source, "partial", f"{item.reason}: {item.detail}", now)
        elif isinstance(item, Refusal):
            self._note(source, item.reason, item.detail, now)
        else:
            self._note(source, "ignored", item.why if isinstance(item, Ignored) else "cleared", now)

    def tallies(self) -> Tallies:
        """The tallies that are not zero."""
        return {
            source: {outcome: tally for outcome, tally in tallies.items() if tally.count}
            for source, tallies in self.sources.items()
        }

    def failed(self, total: str, what: str, detail: object) -> None:
        self.totals[total] += 1
        if self._is_due(LOG_EVERY, total, what):
            log.warning(what, detail=str(detail), total=self.totals[total])

    def collect(self) -> Iterator[Metric]:
        for name, about in _TOTALS.items():
            yield CounterMetricFamily(f"tomd_{name}", about, self.totals[name])
        for name, about, value in self._gauges:
            yield GaugeMetricFamily(f"tomd_{name}", about, value())
        outcomes = {
            outcome: CounterMetricFamily(f"tomd_{name}", about, labels=["source"])
            for outcome, (name, about) in _OUTCOMES.items()
        }
        refused = CounterMetricFamily("tomd_events_refused", "Events refused", labels=["source", "reason"])
        hints = GaugeMetricFamily("tomd_hint", "The latest hint for each outcome", labels=["source", "outcome", "hint"])
        for source, tallies in self.sources.items():
            for outcome, tally in tallies.items():
                outcomes.get(outcome, refused).add_metric([source, outcome], tally.count)
                if tally.hint:
                    hints.add_metric([source, outcome, tally.hint], 1)
        device = GaugeMetricFamily("tomd_provider", "Where the model runs", labels=["provider"])
        if self.provider:
            device.add_metric([self.provider], 1)
        yield from (*outcomes.values(), refused, hints, device)

    def _accept(self, source: str, now: float) -> None:
        accepted = self.sources[source]["accepted"]
        accepted.count, accepted.last = accepted.count + 1, now

    def _note(self, source: str, outcome: str, hint: str, now: float) -> None:
        tally = self.sources[source][outcome]
        tally.count, tally.hint, tally.last = tally.count + 1, hint, now
        if outcome not in _OUTCOMES:
            if self._is_due(LOG_EVERY, source, outcome):
                log.warning("event refused", source=source, reason=outcome, hint=hint, total=tally.count)
        elif self._is_due(QUIET_EVERY, source, outcome):
            log.info(f"message {outcome}", source=source, hint=hint, total=tally.count)

    def _is_due(self, every: float, *key: str) -> bool:
        if is_due := time.monotonic() >= self._quiet_until.get(key, 0):
            self._quiet_until[key] = time.monotonic() + every
        return is_due
