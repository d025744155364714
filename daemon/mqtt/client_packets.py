"""Writes the packets that a client sends, and reads those that a broker answers with."""

from collections.abc import Callable
from typing import Any

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from tomd.daemon.mqtt.framing import Fields, encode_property, packet, sized, string, variable_integer
from tomd.daemon.mqtt.packets import (
    CONNECT,
    PUBLISH,
    SUBSCRIBE,
    UNSUBSCRIBE,
    V5,
    V311_CONNACK_REASONS,
    Connack,
    Connect,
    Property,
    ProtocolError,
)

UNACKNOWLEDGED = 10_000  # messages that an MQTT 5 broker may send ahead

# How each property of a CONNACK is read, and the field that it fills. The unnamed ones are of no use to tomd.
_IN_CONNACK: dict[int, tuple[str, Callable[[Fields], Any]]] = {
    Property.SESSION_EXPIRY: ("session_expiry", lambda fields: fields.integer(4)),
    Property.SERVER_KEEP_ALIVE: ("keep_alive", lambda fields: fields.integer(2)),
    Property.RECEIVE_MAXIMUM: ("receive_maximum", lambda fields: fields.positive(2)),
    Property.MAXIMUM_QOS: ("max_qos", lambda fields: fields.integer(1)),
    Property.MAXIMUM_PACKET_SIZE: ("max_packet_size", lambda fields: fields.positive(4)),
    Property.RETAIN_AVAILABLE: ("has_retain", lambda fields: bool(fields.flag())),
    Property.WILDCARD_SUBSCRIPTIONS_AVAILABLE: ("has_wildcards", lambda fields: bool(fields.flag())),
    Property.REASON_STRING: ("explanation", Fields.text),
    Property.SERVER_REFERENCE: ("other_server", Fields.text),
    Property.ASSIGNED_CLIENT_IDENTIFIER: ("", Fields.binary),
    Property.AUTHENTICATION_METHOD: ("", Fields.binary),
    Property.AUTHENTICATION_DATA: ("", Fields.binary),
    Property.RESPONSE_INFORMATION: ("", Fields.binary),
    Property.TOPIC_ALIAS_MAXIMUM: ("", lambda fields: fields.integer(2)),
    Property.SUBSCRIPTION_IDENTIFIERS_AVAILABLE: ("", Fields.flag),
    Property.SHARED_SUBSCRIPTIONS_AVAILABLE: ("", Fields.flag),
    Property.USER_PROPERTY: ("", lambda fields: (fields.binary(), fields.binary())),
}
_REASON_NAMES = ReasonCode(PacketTypes.CONNACK).names


def connect(version: int, request: Connect) -> bytes:
    """Its will is at QoS 0, which every broker takes."""
    properties = (
        encode_property(Property.SESSION_EXPIRY, int(request.session_expiry).to_bytes(4))
        + encode_property(Property.RECEIVE_MAXIMUM, UNACKNOWLEDGED.to_bytes(2))
        + encode_property(Property.MAXIMUM_PACKET_SIZE, int(request.max_packet_size).to_bytes(4))
    )
    flags, payload = 2 * request.clean_start, string(request.client_id)
    if will := request.will:
        flags |= 4 | 32 * will.retain
        payload += _properties(version) + string(will.topic) + string(will.payload)
    for flag, value in ((128, request.username), (64, request.password)):
        if value is not None:
            flags, payload = flags | flag, payload + string(value)
    header = string("MQTT") + bytes((version, flags)) + request.keep_alive.to_bytes(2)
    return packet(CONNECT, header + _properties(version, properties) + payload)


def publish(version: int, topic: str, payload: bytes, retain: bool, packet_id: int = 0) -> bytes:
    """At QoS 1 if it has a `packet_id`."""
    header = string(topic) + packet_id.to_bytes(2) if packet_id else string(topic)
    return packet(PUBLISH | (2 if packet_id else 0) | retain, header + _properties(version) + payload)


def subscribe(version: int, packet_id: int, topic_filter: str, qos: int) -> bytes:
    return packet(SUBSCRIBE, packet_id.to_bytes(2) + _properties(version) + string(topic_filter) + bytes((qos,)))


def unsubscribe(version: int, packet_id: int, topic_filter: str) -> bytes:
    return packet(UNSUBSCRIBE, packet_id.to_bytes(2) + _properties(version) + string(topic_filter))


def read_connack(body: bytes) -> Connack:
    """In either version, since a broker that lacks MQTT 5 says so in MQTT 3.1.1."""
    fields, offers = Fields(body), dict[str, Any]()
    has_session, code = bool(fields.integer(1) & 1), fields.integer(1)
    properties = Fields(fields.take(fields.variable()) if fields.has_more else b"")
    while properties.has_more:
        if (identifier := properties.integer(1)) not in _IN_CONNACK:
            raise ProtocolError("a CONNACK has a property that does not belong in it")
        name, read = _IN_CONNACK[identifier]
        offers[name] = read(properties)
    offers.pop("", None)
    return Connack(V311_CONNACK_REASONS[code] if code < len(V311_CONNACK_REASONS) else code, has_session, **offers)


def read_publish(version: int, header: int, body: bytes) -> tuple[str, int, bytes]:
    """The topic, the packet identifier or 0, and the payload.

    Any topic is taken, because a broker would send a refused message again at every connection.
    """
    topic_end = 2 + int.from_bytes(body[:2])
    id_end = topic_end + 2 if header & 6 else topic_end
    properties, start = (version == V5 and variable_integer(body, id_end)) or (0, id_end)
    return (
        body[2:topic_end].decode(errors="replace"),
        int.from_bytes(body[topic_end:id_end]),
        body[start + properties :],
    )


def reason_name(code: int) -> str:
    return str(next(iter(_REASON_NAMES.get(code, ())), f"code {code}")).lower()


def _properties(version: int, encoded: bytes = b"") -> bytes:
    return sized(encoded) if version == V5 else b""
