"""A `[[source]]` of the settings: where a sender publishes, and where in its messages things are."""

import re
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from itertools import combinations
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from tomd.clients.messages import EVENTS, GOALS
from tomd.daemon.mqtt.topics import is_filter, overlap

PRESETS = tomllib.loads(files(__package__).joinpath("presets.toml").read_text(encoding="utf-8"))

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_TEMPLATED = ("agent", "action", "utterance")
_OF_A_FIX = ("position", "lat", "lon", "x", "y", "floor", "vx", "vy", "accuracy", "precision_bits")
_PATHS = (*_OF_A_FIX, "t", "id", "node", "distance", "rssi")

Paths = str | list[str]  # the first that is present counts
Value = str | bool | int | float
Conditions = dict[str, Value | list[Value]]


class Hint(Struct, forbid_unknown_fields=True):
    """Advice to give when a message meets some conditions."""

    when: Conditions
    say: str


class Gather(Struct, forbid_unknown_fields=True):
    """The fields that a sender publishes one to a message, each on a topic whose last level is its name."""

    fields: list[str] = field(default_factory=list)  # the first begins an update, and the last ends it
    when: Conditions = field(default_factory=dict)  # on the topic's levels


class Source(Struct):
    """One sender's topics, and the paths to the fields in its messages."""

    topic: str | Annotated[list[str], Meta(min_length=1)]
    agent: str
    preset: str = ""
    name: str = ""
    only: Conditions = field(default_factory=dict)
    skip: Conditions = field(default_factory=dict)
    skip_reason: str = ""
    hints: list[Hint] = field(default_factory=list)
    gather: Gather = field(default_factory=Gather)
    secret_prefix: str = ""
    position: Paths = ""
    lat: Paths = field(default_factory=lambda: ["lat", "latitude", "Latitude"])
    lon: Paths = field(default_factory=lambda: ["lon", "longitude", "Longitude", "lng"])
    x: Paths = "x"
    y: Paths = "y"
    floor: Paths = "floor"
    vx: Paths = "vx"
    vy: Paths = "vy"
    accuracy: Paths = "accuracy"
    precision_bits: Paths = field(default_factory=lambda: ["precision_bits", "payload.precision_bits"])
    scale: Annotated[float, Meta(gt=0)] = 1.0
    t: Paths = field(default_factory=list)
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    id: Paths = field(default_factory=list)
    action: Paths = field(default_factory=list)
    utterance: Paths = field(default_factory=list)
    words: dict[str, str] = field(default_factory=dict)
    on_change: bool = False
    node: Paths = field(default_factory=list)
    nodes: dict[str, str | int] = field(default_factory=dict)
    distance: Paths = field(default_factory=list)
    rssi: Paths = "rssi"

    @property
    def topics(self) -> list[str]:
        return self.topic if isinstance(self.topic, list) else [self.topic]

    def __post_init__(self) -> None:
        self.name = self.name or self.preset or self.topics[0]
        for key in (*_TEMPLATED, *_PATHS):
            text = " ".join(value) if isinstance(value := getattr(self, key), list) else value
            if key in _PATHS and PLACEHOLDER.search(text):
                raise ValueError(f"`{key}` takes a path with no braces; only {', '.join(_TEMPLATED)} take a template")
            if key in _TEMPLATED and re.search("[{}]", PLACEHOLDER.sub("", text)):
                raise ValueError(f"`{key}` has a brace that does not enclose a path")
        for topic in self.topics:
            if not is_filter(topic):
                rule = "+ is a whole level, # is the last, and there is no control code"
                raise ValueError(f"{topic!r} is not an MQTT topic filter: {rule}")
            if topic.startswith("$share/"):
                raise ValueError(f"{topic!r} is a shared subscription, but tomd needs every one of an agent's events")
            if any(overlap(topic, f"{own}/#") for own in (EVENTS, GOALS)) or topic.split("/")[0] == "tomd":
                raise ValueError(f"{topic!r} takes in tomd's own topics; spell out its first level")


def with_preset(table: dict[str, Any]) -> dict[str, Any]:
    if "preset" in table and str(table["preset"]) not in PRESETS:
        raise ValueError(f"unknown preset {table['preset']!r}; use {', '.join(PRESETS)}")
    unexplained = {"skip_reason": ""} if "skip" in table else {}  # the preset's reason is for its own `skip`
    return {**PRESETS.get(table.get("preset", ""), {}), **unexplained, **table}


def check_topics(sources: Sequence[Source]) -> None:
    for a, b in combinations({topic: None for source in sources for topic in source.topics}, 2):
        if overlap(a, b):  # a broker may deliver a message once for each
            raise ValueError(f"one topic can match both {a!r} and {b!r}; make them the same, or distinct")
