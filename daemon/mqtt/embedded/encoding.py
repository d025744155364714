"""Writes the packets that the server sends. Every subscription is granted QoS 0, so none needs an answer."""

import math
import time

from tomd.daemon.mqtt.framing import encode_property, packet, sized
from tomd.daemon.mqtt.packets import (
    CONNACK,
    DISCONNECT,
    PINGRESP,
    PUBLISH,
    SUBACK,
    UNSUBACK,
    V5,
    V311_CONNACK_REASONS,
    Property,
    Publish,
    Reason,
)


def connack(version: int, reason: Reason, session_present: bool = False, properties: bytes = b"") -> bytes:
    """Empty if MQTT 3.1.1 has no code for the reason, since the connection is then just closed."""
    if version == V5:
        return packet(CONNACK, bytes([session_present, reason]) + sized(properties))
    if reason not in V311_CONNACK_REASONS:
        return b""
    return packet(CONNACK, bytes([session_present, V311_CONNACK_REASONS.index(reason)]))


def publish(version: int, message: Publish, retain: bool) -> bytes:
    """The message at QoS 0. Empty if it has expired."""
    topic, properties = message.topic.encode(), message.properties
    if message.lifetime != math.inf:
        if (left := message.lifetime - int(time.monotonic() - message.received)) <= 0:
            return b""
        properties += encode_property(Property.MESSAGE_EXPIRY, int(left).to_bytes(4))
    parts = (len(topic).to_bytes(2), topic, sized(properties) if version == V5 else b"", message.payload)
    return packet(PUBLISH | retain, b"".join(parts))


def suback(version: int, packet_id: int, reasons: list[Reason]) -> bytes:
    codes = [0, *reasons] if version == V5 else [min(reason, Reason.UNSPECIFIED_ERROR) for reason in reasons]
    return packet(SUBACK, packet_id.to_bytes(2) + bytes(codes))


def unsuback(version: int, packet_id: int, reasons: list[Reason]) -> bytes:
    return packet(UNSUBACK, packet_id.to_bytes(2) + bytes([0, *reasons] if version == V5 else []))


def pingresp() -> bytes:
    return packet(PINGRESP, b"")


def disconnect(version: int, reason: Reason) -> bytes:
    """Empty in MQTT 3.1.1, where a server has no such packet."""
    return packet(DISCONNECT, bytes([reason, 0])) if version == V5 else b""
