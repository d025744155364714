"""Writes the packets that the server sends. Every subscription is granted QoS 0, so none needs an answer."""

import math
import time

from tomd.daemon.mqtt.embedded.packets import (
    CONNACK,
    DISCONNECT,
    PINGRESP,
    PUBLISH,
    SUBACK,
    UNSUBACK,
    V5,
    Property,
    Publish,
    Reason,
)

_V311_CONNACK_CODES = {
    Reason.SUCCESS: 0,
    Reason.UNSUPPORTED_PROTOCOL_VERSION: 1,
    Reason.CLIENT_IDENTIFIER_NOT_VALID: 2,
    Reason.SERVER_BUSY: 3,
    Reason.BAD_USER_NAME_OR_PASSWORD: 4,
}


def connack(version: int, reason: Reason, session_present: bool = False, properties: bytes = b"") -> bytes:
    """Empty if MQTT 3.1.1 has no code for the reason, since the connection is then just closed."""
    if version == V5:
        return _packet(CONNACK, bytes([session_present, reason]) + _sized(properties))
    code = _V311_CONNACK_CODES.get(reason)
    return b"" if code is None else _packet(CONNACK, bytes([session_present, code]))


def publish(version: int, message: Publish, retain: bool) -> bytes:
    """The message at QoS 0. Empty if it has expired."""
    topic, properties = message.topic.encode(), message.properties
    if message.lifetime != math.inf:
        if (left := message.lifetime - int(time.monotonic() - message.received)) <= 0:
            return b""
        properties += encode_property(Property.MESSAGE_EXPIRY, int(left).to_bytes(4))
    parts = (len(topic).to_bytes(2), topic, _sized(properties) if version == V5 else b"", message.payload)
    return _packet(PUBLISH | retain, b"".join(parts))


def acknowledgement(kind: int, packet_id: int) -> bytes:
    """A PUBACK, PUBREC or PUBCOMP. Success is written alike in both versions."""
    return bytes((kind, 2, packet_id >> 8, packet_id & 0xFF))


def suback(version: int, packet_id: int, reasons: list[Reason]) -> bytes:
    codes = [0, *reasons] if version == V5 else [min(reason, Reason.UNSPECIFIED_ERROR) for reason in reasons]
    return _packet(SUBACK, packet_id.to_bytes(2) + bytes(codes))


def unsuback(version: int, packet_id: int, reasons: list[Reason]) -> bytes:
    return _packet(UNSUBACK, packet_id.to_bytes(2) + bytes([0, *reasons] if version == V5 else []))


def pingresp() -> bytes:
    return _packet(PINGRESP, b"")


def disconnect(version: int, reason: Reason) -> bytes:
    """Empty in MQTT 3.1.1, where a server has no such packet."""
    return _packet(DISCONNECT, bytes([reason, 0])) if version == V5 else b""


def encode_property(name: Property, value: bytes | str) -> bytes:
    return bytes([name]) + (len(text := value.encode()).to_bytes(2) + text if isinstance(value, str) else value)


def _packet(header: int, body: bytes) -> bytes:
    return bytes((header,)) + _sized(body)


def _sized(data: bytes) -> bytes:
    """The data, after its length as a variable byte integer."""
    length, digits = len(data), []
    while length > 0x7F:
        digits.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes((*digits, length)) + data
