"""What the daemon counts. No label names an agent."""

import time
from typing import get_args

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from tomd.inference.messages import Reason, Refusal

LOG_EVERY = 10.0  # seconds between lines for one kind of refusal

log = structlog.get_logger()


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.accepted = Counter("tomd_events_accepted", "Events committed", registry=registry)
        self.batches = Counter("tomd_batches", "Batches of messages handled", registry=registry)
        self.published = Counter("tomd_posteriors_published", "Posteriors sent to the broker", registry=registry)
        self.agents = Gauge("tomd_agents", "Agents in memory", registry=registry)
        refused = Counter("tomd_events_refused", "Events refused", ["reason"], registry=registry)
        self._refused = {reason: refused.labels(reason) for reason in get_args(Reason)}
        self._totals = dict.fromkeys(self._refused, 0)
        self._quiet_until = dict.fromkeys(self._refused, 0.0)

    def refuse(self, refusal: Refusal) -> None:
        reason = refusal.reason
        self._refused[reason].inc()
        self._totals[reason] += 1
        if time.monotonic() >= self._quiet_until[reason]:
            self._quiet_until[reason] = time.monotonic() + LOG_EVERY
            log.warning("event refused", reason=reason, detail=refusal.detail, total=self._totals[reason])
