"""The pipeline's last stage: sending posteriors to the broker and to HTTP."""

from collections.abc import Callable, Iterable

from tomd.clients.messages import COMBINED, ENCODERS, GOALS, Posterior
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.mqtt.broker import Broker
from tomd.daemon.settings.sections import PublishSettings
from tomd.daemon.web.cache import PosteriorCache


class Publisher:
    """Publishes and clears posteriors, and keeps a copy of each for HTTP."""

    def __init__(self, broker: Broker, settings: PublishSettings, metrics: Metrics) -> None:
        self._broker, self._settings, self._metrics = broker, settings, metrics
        self.cache = PosteriorCache(settings.format)
        self._withheld, self._pending_clearings = set[str](), set[str]()

    def publish(self, posteriors: list[Posterior]) -> None:
        encode, send, put = ENCODERS[self._settings.format], self._broker.publish, self.cache.put
        for posterior in posteriors:
            send(f"{GOALS}/{posterior.agent}", payload := encode(posterior))
            put(posterior.agent, payload)
            if self._settings.combined:
                send(COMBINED, ENCODERS["json"](posterior), retain=False)
        self._metrics.totals["posteriors_published"] += len(posteriors)

    def clear(self, name: str) -> None:
        """Clears the agent's retained posterior, now or as soon as that can be done."""
        self.cache.put(name, b"")
        if self._broker.online and name not in self._withheld:
            self._broker.publish(f"{GOALS}/{name}", b"")
        else:
            self._pending_clearings.add(name)

    def send_pending_clearings(self, is_shown: Callable[[str], bool]) -> None:
        """Tries them again, except for the agents that have been shown since."""
        pending, self._pending_clearings = self._pending_clearings, set()
        for name in pending:
            if not is_shown(name):
                self.clear(name)
            elif name in self._withheld:
                self._pending_clearings.add(name)

    def withhold(self, names: Iterable[str]) -> None:
        """Marks agents whose log is being replayed. They pass through states that robots have seen superseded."""
        self._withheld.update(names)

    def stop_withholding(self, names: Iterable[str]) -> None:
        self._withheld.difference_update(names)

    def is_withheld(self, name: str) -> bool:
        return name in self._withheld

    def drop(self, name: str) -> None:
        """Forgets the agent here, and leaves the broker as it is."""
        self.cache.put(name, b"")
        self._withheld.discard(name)
        self._pending_clearings.discard(name)
