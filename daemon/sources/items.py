"""What a message holds, once it has been decoded."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from tomd.clients.messages import Event, Refusal


class Ignored(Struct, frozen=True):
    """Something that is neither an event nor an error: a ping, a status message, or a tracker with no fix."""

    why: str


class Cleared(Struct, frozen=True):
    """A sender's word that it has withdrawn an agent's position."""

    agent: str


Item = Event | Refusal | Ignored | Cleared


class Decoded(Struct, frozen=True, gc=False):
    """The items of one message, and where and when it came from."""

    source: str
    retained: bool
    arrived: float
    items: Sequence[Item]


def events_in(batch: Iterable[Decoded]) -> tuple[list[Event], list[bool]]:
    """The events of the messages in order, and whether each was retained."""
    events, retained = list[Event](), list[bool]()
    for message in batch:
        for item in message.items:
            if isinstance(item, Event):
                events.append(item)
                retained.append(message.retained)
    return events, retained


def with_refusals(batch: list[Decoded], verdicts: Iterable[Refusal | Event | None]) -> list[Decoded]:
    """The messages, with each event replaced by its refusal or its amended form, if it has one.

    `verdicts` follows `events_in`.
    """
    remaining = iter(verdicts)

    def judged(item: Item) -> Item:
        return (isinstance(item, Event) and next(remaining)) or item

    return [Decoded(each.source, each.retained, each.arrived, list(map(judged, each.items))) for each in batch]
