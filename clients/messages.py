"""The messages that go over MQTT: events in, posteriors out, their topics, and how to decode them."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

import msgpack
import msgspec
from msgspec import Meta, Struct

EVENTS = "tomd/events"
GOALS = "tomd/goals"
COMBINED = "tomd/posteriors"
STATUS = "tomd/status"

MAX_MESSAGE_BYTES = 8 * 2**20
MAX_BATCH = 50_000
MAX_NAME = 200
MAX_TEXT, MAX_CONTEXT, MAX_GOALS = 1_000, 4_000, 256
DIGITS = 6  # of a probability

Format = Literal["json", "msgpack"]
Status = Literal["tracking", "arrived", "lost"]
Engine = Literal["hivae", "autotom", "fused"]
Reason = Literal[
    "malformed",
    "limit",
    "future",
    "retained",
    "off_map",
    "coarse",
    "late",
    "duplicate",
    "unsupported",
    "not_allowed",
    "forgotten",
    "failed",
]
Name = Annotated[str, Meta(max_length=MAX_NAME)] | int
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Metres = Annotated[float, Meta(ge=-1e8, le=1e8)]


class Event(Struct, omit_defaults=True, gc=False):
    """One sighting of an agent: a position, some text, or both."""

    # Once decoded, `t` is a number and every name is text.
    agent: Name | None = None
    t: float | str | None = None
    id: Name | None = None
    node: Name | None = None
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=180)] | None = None
    accuracy: float | None = None
    trip: Name | None = None
    end: bool | None = None
    action: Text | None = None
    utterance: Text | None = None
    state: Text | None = None
    context: Annotated[str, Meta(max_length=MAX_CONTEXT)] | None = None
    goals: Annotated[list[Annotated[str, Meta(max_length=MAX_NAME)]], Meta(max_length=MAX_GOALS)] | None = None
    # On a site in metres, in its frame:
    x: Metres | None = None
    y: Metres | None = None
    floor: Name | None = None
    vx: Metres | None = None  # a second
    vy: Metres | None = None
    goal: Name | None = None  # with `end`: what the goal turned out to be

    @property
    def has_position(self) -> bool:
        return self.lat is not None or self.x is not None or self.node is not None

    @property
    def has_text(self) -> bool:
        return bool(self.action or self.utterance or self.state or self.context or self.goals)


class LocalTimeEvent(Event):
    """A decoded event whose `t` may be a local time that occurs twice, on the night that the clocks go back."""

    fold: float = 0.0  # seconds from `t`, which is the first occurrence, to the second


class Refusal(Struct, frozen=True, omit_defaults=True):
    """The reason that an event, or a part of it, was not accepted. `detail` never quotes it, so it is safe to log."""

    reason: Reason
    detail: str
    partial: bool = False  # whether the rest of the event counted


class Position(Struct, frozen=True, omit_defaults=True, gc=False):
    """A point: `lat` and `lon` in WGS84 degrees, or on a site in metres `x`, `y` and perhaps a `floor`."""

    lat: float | None = None
    lon: float | None = None
    x: float | None = None
    y: float | None = None
    floor: str | None = None


class Waypoint(Struct, frozen=True, omit_defaults=True, gc=False):
    """The best guess of where the agent will be at time `t`. It is within `radius` metres 90% of the time."""

    t: float
    lat: float | None = None
    lon: float | None = None
    x: float | None = None
    y: float | None = None
    floor: str | None = None
    radius: float | None = None


class Goal(Struct, frozen=True, omit_defaults=True, gc=False):
    """A place, with the seconds that it would take to get there; or a goal in words, which has neither."""

    id: str
    name: str
    p: float
    lat: float | None = None
    lon: float | None = None
    eta: float | None = None
    x: float | None = None
    y: float | None = None
    floor: str | None = None
    path: list[Waypoint] | None = None  # where the agent will be, given this goal


class Belief(Struct, frozen=True, gc=False):
    """What the agent may think, rightly or not."""

    text: str
    p: float


class NextTrip(Struct, frozen=True, gc=False):
    """Where an agent that is at rest will go next. `leaves` is the median time of departure."""

    goals: list[Goal]
    other: float
    leaves: float


class Posterior(Struct, frozen=True, omit_defaults=True, gc=False):
    """What an agent is trying to do, as of its newest event. Times are Unix seconds."""

    v: int
    agent: str
    seq: int
    t: float
    expires: float
    status: Status
    engine: Engine
    goals: list[Goal]
    other: float
    position: Position | None = None
    waypoints: list[Waypoint] | None = None
    pending: int = 0
    beliefs: list[Belief] | None = None
    next: NextTrip | None = None


ENCODERS: dict[Format, Callable[[Any], bytes]] = {
    "json": msgspec.json.Encoder().encode,
    "msgpack": msgspec.msgpack.Encoder().encode,
}

Each = TypeVar("Each")
_OF_A_FRAME = ("t", "floor", "accuracy")  # the fields that its tracks share

Body = Event | Annotated[list[Event], Meta(max_length=MAX_BATCH)]
_json_events, _msgpack_events = msgspec.json.Decoder(Body, strict=False), msgspec.msgpack.Decoder(Body, strict=False)
# With `float`, a number out of range becomes infinite and fails alone, instead of failing the whole array.
_json = msgspec.json.Decoder(float_hook=float).decode
# Wildcards cannot be published to, and brokers drop a client whose topic holds a control code or a non-character.
_unfit_for_topic = re.compile(
    "[+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)
AGENT_RULE = f"an agent id has 1 to {MAX_NAME} characters in at most 16 levels, and no +, # or control code"


@lru_cache(maxsize=2**17)
def is_agent_id(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.count("/") < 16 and not _unfit_for_topic.search(name)


def decode_posterior(payload: bytes) -> Posterior:
    decode = msgspec.msgpack.decode if _is_msgpack(payload) else msgspec.json.decode
    return decode(payload, type=Posterior)


def decode_events(topic: str, payload: bytes, zone: tzinfo | None) -> list[Event | Refusal]:
    """A message's events in order, each with its agent. A bad one does not spoil its neighbours."""
    agent = topic[len(EVENTS) + 1 :]
    if len(payload) <= MAX_MESSAGE_BYTES and b"tracks" not in payload:
        try:
            body = (_msgpack_events if _is_msgpack(payload) else _json_events).decode(payload)
        except (ValueError, RecursionError):
            pass  # the slower way finds what is wrong, and with which event
        else:
            return [_complete(event, agent, zone) for event in (body if isinstance(body, list) else [body])]
    items = decode_items(payload)
    if isinstance(items, Refusal):
        return [items]
    events = bounded(event for item in items for event in _unpack(item, agent, zone))
    return [events] if isinstance(events, Refusal) else events


def decode_items(payload: bytes) -> list[Any] | Refusal:
    """The items of a message's array, or its one item."""
    if len(payload) > MAX_MESSAGE_BYTES:
        return Refusal("limit", f"a message may hold {MAX_MESSAGE_BYTES} bytes")
    try:
        body = msgpack.unpackb(payload, timestamp=1) if _is_msgpack(payload) else _json(payload.removeprefix(BOM_UTF8))
    except (RecursionError, msgpack.StackError):
        return Refusal("limit", "the message is nested too deeply")
    except (ValueError, TypeError, OverflowError):
        return Refusal("malformed", "the message is neither JSON nor MessagePack")
    return bounded(body if isinstance(body, list) else [body])


def bounded(items: Iterable[Each]) -> list[Each] | Refusal:
    """The items of one message as a list, unless they are too many."""
    listed = list(islice(items, MAX_BATCH + 1))
    return listed if len(listed) <= MAX_BATCH else Refusal("limit", f"a message may hold {MAX_BATCH} events")


def to_event(item: object, agent: str, zone: tzinfo | None) -> Event | Refusal:
    try:
        return _complete(msgspec.convert(item, Event, strict=False), agent, zone)
    except msgspec.ValidationError as error:
        return Refusal("limit" if "of length <=" in str(error) else "malformed", str(error))


def _unpack(item: Any, agent: str, zone: tzinfo | None) -> Iterator[Event | Refusal]:
    """The item's event. A frame, which is a map that has `tracks` and is not itself an event, has one for each."""
    event = to_event(item, agent, zone)
    if isinstance(event, Event) or not (isinstance(item, dict) and isinstance(tracks := item.get("tracks"), list)):
        yield event
        return
    shared = {name: item[name] for name in _OF_A_FRAME if name in item}
    for track in tracks:
        if isinstance(track, dict) and type(name := track.get("agent", track.get("id"))) in (str, int) and name != "":
            # Below the topic's agent, so that a broker's access rules still hold.
            yield to_event(shared | track | {"id": None}, f"{agent}/{name}" if agent else str(name), zone)
        else:
            yield Refusal("malformed", "each of a frame's `tracks` is a map with an `id` or an `agent`")


def _is_msgpack(payload: bytes) -> bool:
    """MessagePack's maps and arrays start with a byte that no JSON text starts with."""
    return b"\x80" <= payload[:1] <= b"\xdf"


def _complete(event: Event, agent: str, zone: tzinfo | None) -> Event | Refusal:
    # The topic wins over the field, because the topic is what a broker's access rules guard.
    event.agent = agent = agent or ("" if event.agent is None else str(event.agent))
    if not is_agent_id(agent):
        return Refusal("malformed", f"name the agent in the topic or an `agent` field: {AGENT_RULE}")
    if (event.lat is None) != (event.lon is None):
        return Refusal("malformed", "a fix needs both `lat` and `lon`")
    if event.lat is None and (event.x is None) != (event.y is None):
        return Refusal("malformed", "a fix needs both `x` and `y`")
    if not (event.has_position or event.has_text or event.end):
        return Refusal(
            "malformed", "an event needs `lat` and `lon`, `x` and `y`, `node`, `action`, `utterance` or `end`"
        )
    if isinstance(event.t, str):
        try:
            event.t, fold = read_time(event.t, zone)
        except (ValueError, OverflowError):
            return Refusal("malformed", "`t` is neither Unix seconds nor ISO 8601")
        if fold:
            event = LocalTimeEvent(**msgspec.structs.asdict(event), fold=fold)
    if event.t is not None and not float(event.t) >= 0:
        return Refusal("malformed", "`t` is not a time since 1970")
    if event.accuracy is not None and not event.accuracy > 0:
        event.accuracy = None  # trackers send 0 or -1 for "unknown"
    if event.floor is not None:
        event.floor = str(event.floor)[:MAX_NAME]
    if isinstance(event.node, int) or isinstance(event.trip, int) or isinstance(event.id, int):
        names = [None if name is None else str(name) for name in (event.node, event.trip, event.id)]
        if any(len(name or "") > MAX_NAME for name in names):
            return Refusal("limit", f"`node`, `trip` and `id` may have {MAX_NAME} digits")
        event.node, event.trip, event.id = names
    return event


def read_time(text: str, zone: tzinfo | None) -> tuple[float, float]:
    """Reads Unix seconds or ISO 8601, and returns what `instants` does."""
    try:
        return float(text), 0.0
    except ValueError:
        return instants(datetime.fromisoformat(text.upper()), zone)


def instants(moment: datetime, zone: tzinfo | None) -> tuple[float, float]:
    """The moment in Unix seconds, and the seconds until the clock shows it again, or 0 if it never does.

    A moment without an offset is on the clock of `zone`, or the machine's.
    """
    if moment.tzinfo:
        return moment.timestamp(), 0.0
    first, second = moment.replace(tzinfo=zone).timestamp(), moment.replace(tzinfo=zone, fold=1).timestamp()
    return first, max(round(second - first), 0.0)
