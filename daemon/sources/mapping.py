"""Turns a sender's messages into events, as its source describes.

If the agent's path has a `*`, a message is a frame, with one event for each element that the `*` stands for.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from cachetools import LRUCache
from msgspec.structs import asdict

from tomd.clients.errors import TomdError
from tomd.clients.messages import MAX_TEXT, Event, Refusal, bounded, decode_items, to_event
from tomd.daemon.inbox import Message
from tomd.daemon.mqtt.topics import overlap
from tomd.daemon.sources.items import Cleared, Ignored, Item
from tomd.daemon.sources.receivers import Receivers
from tomd.daemon.sources.report import Report, listed
from tomd.daemon.sources.source import PLACEHOLDER, Conditions, Paths, Source
from tomd.daemon.sources.updates import UpdateAssembler
from tomd.inference.site.frame import METRES_PER_DEGREE
from tomd.inference.site.graph import Site

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_AT_ONCE = 1.0  # seconds within which an update's fields come, unless only the next update ends it
_AT_A_DOOR = 2.0  # site metres of accuracy
_LOOKS_STRUCTURED = re.compile(rb"\s*[{\[\x80-\xdf]")
MAX_SENSORS = 50_000


class SourceMapping:
    """Reads the messages of one source."""

    def __init__(self, source: Source, site: Site | None) -> None:
        self.source, self.receivers = source, Receivers()
        self._updates = UpdateAssembler(source)
        self._template = source.agent if PLACEHOLDER.search(source.agent) else f"{{{source.agent}}}"
        paths = [path.split(".") for path in PLACEHOLDER.findall(self._template)]
        self._collections = [keys[:n] for keys in paths for n, key in enumerate(keys) if key == "*"]
        # In a frame, a fix is looked for in its track first.
        self._position = source.position or [*(".".join([*keys, "*"]) for keys in self._collections[-1:]), ""]
        self._zone, self._is_metric = site.zone if site else None, bool(site and site.frame.metric)
        self._spots = _spots(source, site) if site and source.node else {}
        self._unwanted = Ignored(f"the source takes only messages in which {_spelled(source.only, 'and')}")
        rule = f"the source skips messages in which {_spelled(source.skip, 'or')}"
        self._skipped = Ignored(f"{source.skip_reason}; {rule}" if source.skip_reason else rule)
        self._is_sensor = any(map(_is_template, listed(source.action)))
        self._latest = LRUCache[object, object](MAX_SENSORS)  # the text that each topic last gave, for `on_change`

    def takes(self, topic: str) -> bool:
        return any(overlap(each, topic) for each in self.source.topics)

    def read(self, message: Message, now: float) -> list[Item]:
        levels = message.topic.split("/")
        if self._updates.is_field(levels):
            return [self._read_field(levels, message, now)]
        if not message.payload:
            agent = not self._is_sensor and self._agent(Report(levels, None))  # one sensor does not speak for the rest
            return [Cleared(agent) if agent else Ignored("an empty message")]
        bodies = decode_items(message.payload)
        if isinstance(bodies, Refusal):
            if _LOOKS_STRUCTURED.match(message.payload) or bodies.reason == "limit":
                return [bodies]
            if not self._is_sensor:
                return [Ignored("plain text, not JSON")]
            bodies = [message.payload.decode(errors="replace").strip()]
        if isinstance(reports := bounded(self._reports(levels, bodies)), Refusal):
            return [reports]
        if bodies and not reports:
            return [self._filter(Report(levels, bodies[0])) or Ignored("a frame with no tracks")]
        items = [self._read(report, message, now) for report in reports]
        return self._if_changed(message.topic, items) if self.source.on_change else items

    def empty_caches(self) -> None:
        """Drops what is remembered of earlier messages."""
        self.receivers.clear()
        self._updates.clear()
        self._latest.clear()

    def agents(self, topic: str, payload: bytes) -> set[str | None]:
        """Whom a message is about, whether or not it is an event."""
        if self._updates.is_field(levels := topic.split("/")):
            return {self._agent(Report(levels[:-1], None))}
        bodies = decode_items(payload)
        return set(map(self._agent, self._reports(levels, bodies if isinstance(bodies, list) else [0])))

    def _reports(self, levels: list[str], bodies: list[Any]) -> Iterator[Report]:
        return (report for body in bodies for report in Report(levels, body).split(self._collections))

    def _read_field(self, levels: list[str], message: Message, now: float) -> Item:
        """Reads an update, once it is whole, as one message on the topic above its fields."""
        *subject, name = levels
        if message.retained:
            return Ignored("a retained field, which may be of any earlier update")
        if not message.payload and name in listed(self.source.lat) and (agent := self._agent(Report(subject, None))):
            return Cleared(agent)
        if not (update := self._updates.add("/".join(subject), name, _field_value(message.payload), now)):
            return Ignored(f"one field of an update; a new fix takes {', '.join(self.source.gather.fields)}")
        item = self._read(Report(subject, update.fields), message, now)
        if isinstance(item, Event) and item.t is None and now - update.began > _AT_ONCE:
            item.t = update.began
        return item

    def _read(self, report: Report, message: Message, now: float) -> Item:
        source = self.source
        if verdict := self._filter(report):
            return verdict
        fields = self._fix(report) | {
            name: self._text(report, getattr(source, name)) for name in ("action", "utterance")
        }
        if (node := report.find(source.node)) is None and all(value is None for value in fields.values()):
            if self._is_sensor:
                return Ignored(f"no action: the message lacks a value for {' and for '.join(listed(source.action))}")
            return Ignored(f"no fix: {' or '.join(listed(source.position)) or 'the message'} has no coordinates")
        if (agent := self._agent(report)) is None:
            return Refusal("malformed", f"{source.agent} does not name an agent")
        if node is not None:
            if str(node) not in self._spots:
                return Refusal("off_map", "a receiver or node is not on the map; add it to the source's `nodes`")
            fields |= self._spots[str(node)]
        event = to_event(fields | {"t": self._time(report), "id": report.find(source.id)}, agent, self._zone)
        if isinstance(event, Event) and source.distance and not message.retained:
            if message.queued and event.t is None:
                return Ignored("a reading with no time, which waited at the broker while tomd was away")
            return self._nearest(event, str(node), report, now)
        return event

    def _text(self, report: Report, paths: Paths) -> Any:
        """The value of the first path that the message has, or the first template that it can fill."""
        for each in listed(paths):
            found = None if PLACEHOLDER.search(each) else report.find(each)
            if found is None and _is_template(each):
                found = report.fill(each, self._word)
            if found is not None:
                return found
        return None

    def _word(self, value: Any) -> str | None:
        """A value as it is written in an action."""
        if type(value) not in (str, bool, int, float):
            return None
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return self.source.words.get(text, text)

    def _if_changed(self, topic: str, items: list[Item]) -> list[Item]:
        """Ignores a message that says what the one before it on its topic did."""
        said = [
            (item.agent, item.action, item.utterance) for item in items if isinstance(item, Event) and item.has_text
        ]
        is_repeat, self._latest[topic] = bool(said) and self._latest.get(topic) == said, said
        return [Ignored("the sensor has not changed")] if is_repeat else items

    def _filter(self, report: Report) -> Item | None:
        for hint in self.source.hints:
            if all(report.meets(hint.when)):
                return Refusal("unsupported", hint.say)
        if not all(report.meets(self.source.only)):
            return self._unwanted
        return self._skipped if any(report.meets(self.source.skip)) else None

    def _fix(self, report: Report) -> dict[str, Any]:
        """The message's fix.

        Its fields all come from one map, so that a gateway's latitude is never paired with a tracker's longitude.
        """
        source = self.source
        for body in report.every(self._position):
            within = Report(report.levels, body, report.bound)
            if self._is_metric and (point := self._point(within, report)):
                return point
            lat, lon = _number(within.find(source.lat), source.scale), _number(within.find(source.lon), source.scale)
            if lat not in (None, 0) or lon not in (None, 0):  # trackers say 0, 0 when they have no fix
                accuracy, bits = (_number(within.find(paths)) for paths in (source.accuracy, source.precision_bits))
                if isinstance(lat, float) and abs(lat) <= 90 and isinstance(bits, float) and 0 < bits < 32:
                    accuracy = max(_blur(lat, bits), accuracy if isinstance(accuracy, float) else 0)
                return {"lat": lat, "lon": lon, "accuracy": accuracy}
        return {}

    def _point(self, within: Report, whole: Report) -> dict[str, Any]:
        """The fix on a site in metres, where 0, 0 is a real position. A velocity or a floor may lie outside its map."""
        source = self.source
        x, y = (_number(within.find(paths), source.scale) for paths in (source.x, source.y))
        if x is None and y is None:
            return {}
        vx, vy, floor = (
            next(chain(within.every(own), whole.every(own)), None) for own in (source.vx, source.vy, source.floor)
        )
        fields = {"x": x, "y": y, "vx": _number(vx, source.scale), "vy": _number(vy, source.scale)}
        return fields | {"floor": floor, "accuracy": _number(within.find(source.accuracy))}

    def _time(self, report: Report) -> Any:
        # A tracker whose clock is not set says 0.
        times = (_number(value) for value in report.every(self.source.t))
        t = next((t for t in times if t != 0), None)
        return t / _PER_SECOND[self.source.time_unit] if isinstance(t, float) else t

    def _agent(self, report: Report) -> str | None:
        agent = report.fill(self._template, lambda value: str(value) if type(value) in (str, int) else None)
        if agent and (prefix := self.source.secret_prefix) and agent.startswith(prefix):
            return prefix + hashlib.blake2b(agent.encode(), digest_size=6).hexdigest()
        return agent

    def _nearest(self, event: Event, receiver: str, report: Report, now: float) -> Item:
        metres, rssi = (_number(report.find(paths)) for paths in (self.source.distance, self.source.rssi))
        if not (isinstance(metres, float) and 0 <= metres < math.inf):
            return Refusal("malformed", f"{self.source.distance} is not a distance")
        t = now if event.t is None else float(event.t)
        why = self.receivers.why_no_visit(str(event.agent), receiver, metres, rssi if isinstance(rssi, float) else 0, t)
        return Ignored(why) if why else event


def _blur(lat: float, bits: float) -> float:
    """The metres from the centre of a grid cell to its corner, if so many of 32 bits of 1e-7 degrees were kept."""
    return math.pow(2, 31 - bits) * 1e-7 * METRES_PER_DEGREE * math.hypot(1, math.cos(math.radians(lat)))


def _field_value(payload: bytes) -> Any:
    """A message that holds one value, in JSON or as plain text."""
    try:
        return msgspec.json.decode(payload[:MAX_TEXT], type=int | float | str | bool | None)
    except ValueError:
        return payload[:MAX_TEXT].decode(errors="replace")


def _is_template(text: str) -> bool:
    """Whether an action is a template, or a fixed sentence, and not just a path."""
    return bool(PLACEHOLDER.search(text)) or " " in text or text.startswith("'")


def _number(value: Any, scale: float = 1.0) -> Any:
    """The value as a number, since those often come as text. Anything else is left for the event's own checks."""
    with suppress(TypeError, ValueError, OverflowError):
        return value if isinstance(value, bool) else float(value) * scale
    return value


def _spelled(conditions: Conditions, joint: str) -> str:
    values = ("present" if each == "*" else " or ".join(map(json.dumps, listed(each))) for each in conditions.values())
    return f" {joint} ".join(f"`{path}` is {value}" for path, value in zip(conditions, values))


def _spots(source: Source, site: Site) -> dict[str, dict[str, Any]]:
    """The fields of a visit, by each name that a sender may use: a node's, a place's, or one from `nodes`."""
    ids = site.ids.tolist()
    spots: dict[str, dict[str, Any]] = {}
    for place in site.places:
        node, (lat, lon) = ids[place.doors[0]], site.latlon[place.doors[0]].tolist()
        fix = asdict(site.frame.position(lat, lon)) | {"accuracy": _AT_A_DOOR / site.frame.zoom}
        spots[place.id] = {"node": node} if node else fix
    spots |= {node: {"node": node} for node in ids if node}
    if unknown := [target for target in source.nodes.values() if str(target) not in spots]:
        raise TomdError(f"source {source.name}: {unknown[0]!r} in `nodes` is neither a node nor a place of the site")
    return spots | {name: spots[str(target)] for name, target in source.nodes.items()}
