"""The pipeline's last stage: sending posteriors to the broker, to HTTP and to Home Assistant."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from tomd.clients.messages import COMBINED, DIGITS, ENCODERS, GOALS, Format, Posterior
from tomd.daemon.home_assistant import Announcer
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
        prefix = settings.discovery_prefix()
        self._announcer = Announcer(broker, prefix) if prefix else None

    def publish(self, posteriors: list[Posterior]) -> None:
        for posterior in posteriors:
            self.cache.put(posterior.agent, self._send(f"{GOALS}/{posterior.agent}", posterior, self._settings.format))
            if self._settings.combined:
                self._send(COMBINED, posterior, "json", retain=False)
            if self._announcer:
                self._announcer.publish(posterior)
        self._metrics.totals["posteriors_published"] += len(posteriors)

    def clear(self, name: str) -> None:
        """Clears the agent's retained posterior, now or as soon as that can be done."""
        self.cache.put(name, b"")
        if self._broker.online and name not in self._withheld:
            self._broker.publish(f"{GOALS}/{name}", b"")
            if self._announcer:
                self._announcer.clear(name)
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
        if self._announcer:
            self._announcer.drop(name)

    def announce_anew(self) -> None:
        """Makes each agent's next posterior announce it to Home Assistant again."""
        if self._announcer:
            self._announcer.drop_all()

    def _send(self, topic: str, posterior: Posterior, format: Format, retain: bool = True) -> bytes:
        """Sends as much of the posterior as the broker takes, and returns the encoding of all of it."""
        broker, encode = self._broker, ENCODERS[format]
        payload = whole = encode(posterior)
        if not broker.fits(topic, whole):
            # If no form fits, an empty message at least clears the posterior that this one supersedes.
            payload = next((each for each in map(encode, _shortened(posterior)) if broker.fits(topic, each)), b"")
            self._metrics.failed("broker_errors", "posterior shortened", "it is past the broker's limit on packets")
        broker.publish(topic, payload, retain)
        return whole


def _shortened(posterior: Posterior) -> Iterator[Posterior]:
    """Ever shorter forms of a posterior: without its goals' paths, without all that is optional, with fewer goals."""
    goals = [replace(goal, path=None) for goal in posterior.goals]
    yield replace(posterior, goals=goals)
    for count in range(len(goals), 0, -1):
        other = round(posterior.other + sum(goal.p for goal in goals[count:]), DIGITS)
        yield replace(posterior, goals=goals[:count], other=other, waypoints=None, beliefs=None, next=None)
