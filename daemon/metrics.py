"""What the daemon counts. No label names an agent."""

import time
from collections import defaultdict
from typing import get_args

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from tomd.inference.messages import Reason, Refusal

LOG_EVERY = 10.0  # seconds between lines for one reason

log = structlog.get_logger()


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.accepted = Counter("tomd_events_accepted", "Events committed", registry=registry)
        self.batches = Counter("tomd_batches", "Batches of messages handled", registry=registry)
        self.published = Counter("tomd_posteriors_published", "Posteriors sent to the broker", registry=registry)
        self.agents = Gauge("tomd_agents", "Agents in memory", registry=registry)
        self._llm_errors = Counter("tomd_llm_errors", "Steps that the LLM failed", registry=registry)
        refused = Counter("tomd_events_refused", "Events refused", ["reason"], registry=registry)
        self._refused = {reason: refused.labels(reason) for reason in get_args(Reason)}
        self._totals, self._quiet_until = defaultdict[str, int](int), defaultdict[str, float](float)

    def refuse(self, refusal: Refusal) -> None:
        self._refused[refusal.reason].inc()
        self._warn("event refused", refusal.reason, refusal.detail)

    def llm_failed(self, error: BaseException) -> None:
        self._llm_errors.inc()
        self._warn("llm failed", "llm", str(error))

    def _warn(self, what: str, reason: str, detail: str) -> None:
        self._totals[reason] += 1
        if time.monotonic() >= self._quiet_until[reason]:
            self._quiet_until[reason] = time.monotonic() + LOG_EVERY
            log.warning(what, reason=reason, detail=detail, total=self._totals[reason])
