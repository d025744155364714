"""Reads the packets that a client sends. Numbers in brackets are sections of the MQTT 5.0 standard."""

import math
import re
from collections.abc import Callable

from tomd.daemon.mqtt.embedded.packets import (
    CONNECT,
    DISCONNECT,
    PINGREQ,
    PUBLISH,
    PUBREL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    V5,
    V311,
    Connect,
    Disconnect,
    Packet,
    PingReq,
    Property,
    ProtocolError,
    Publish,
    PubRel,
    Reason,
    Subscribe,
    Subscription,
    Unsubscribe,
)

MAX_PROPERTIES = 2**16  # bytes

# Strings may not hold these [1.5.4], and some clients hang up on a topic that does.
_FORBIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)


class _Fields:
    """A cursor over a packet's body, with a method for each of MQTT's data types [1.5]."""

    __slots__ = ("at", "data")

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    @property
    def has_more(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise ProtocolError("a packet ends in the middle of a field")
        return self.data[start : self.at]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def positive(self, size: int) -> int:
        if not (value := self.integer(size)):
            raise ProtocolError("a packet identifier or a maximum is 0", Reason.PROTOCOL_ERROR)
        return value

    def flag(self) -> int:
        if (value := self.integer(1)) > 1:
            raise ProtocolError("a property is neither 0 nor 1", Reason.PROTOCOL_ERROR)
        return value

    def variable(self) -> int:
        if not (found := _variable_integer(self.data, self.at)):
            raise ProtocolError("a packet ends in the middle of a length")
        value, self.at = found
        return value

    def binary(self) -> bytes:
        return self.take(self.integer(2))

    def text(self) -> str:
        try:
            text = self.binary().decode()
        except UnicodeDecodeError:
            raise ProtocolError("a string is not UTF-8") from None
        if "\0" in text:
            raise ProtocolError("a string holds a null character")
        return text

    def topic(self) -> str:
        topic = self.text()
        if not topic or "+" in topic or "#" in topic or (not topic.isprintable() and _FORBIDDEN.search(topic)):
            raise ProtocolError("a topic is empty, or holds a wildcard or a control code", Reason.TOPIC_NAME_INVALID)
        return topic


_Readers = dict[int, Callable[[_Fields], object]]

# The properties that a client may send in each kind of packet, and how each is read.
_ANYWHERE: _Readers = {Property.USER_PROPERTY: lambda fields: (fields.text(), fields.text())}
_FORWARDED: _Readers = _ANYWHERE | {
    Property.PAYLOAD_FORMAT: _Fields.flag,
    Property.CONTENT_TYPE: _Fields.text,
    Property.RESPONSE_TOPIC: _Fields.topic,
    Property.CORRELATION_DATA: _Fields.binary,
}
_IN_PUBLISH: _Readers = _FORWARDED | {Property.MESSAGE_EXPIRY: lambda fields: fields.integer(4)}
_IN_WILL: _Readers = _IN_PUBLISH | {Property.WILL_DELAY: lambda fields: fields.integer(4)}
_IN_PUBREL: _Readers = _ANYWHERE | {Property.REASON_STRING: _Fields.text}
_IN_DISCONNECT: _Readers = _IN_PUBREL | {
    Property.SESSION_EXPIRY: lambda fields: fields.integer(4),
    Property.SERVER_REFERENCE: _Fields.text,
}
_IN_CONNECT: _Readers = _ANYWHERE | {
    Property.SESSION_EXPIRY: lambda fields: fields.integer(4),
    Property.RECEIVE_MAXIMUM: lambda fields: fields.positive(2),
    Property.MAXIMUM_PACKET_SIZE: lambda fields: fields.positive(4),
    Property.TOPIC_ALIAS_MAXIMUM: lambda fields: fields.integer(2),
    Property.REQUEST_RESPONSE_INFORMATION: _Fields.flag,
    Property.REQUEST_PROBLEM_INFORMATION: _Fields.flag,
}
_UNSUPPORTED: dict[int, Reason] = {
    Property.TOPIC_ALIAS: Reason.TOPIC_ALIAS_INVALID,
    Property.SUBSCRIPTION_IDENTIFIER: Reason.SUBSCRIPTION_IDENTIFIERS_NOT_SUPPORTED,
    Property.AUTHENTICATION_METHOD: Reason.BAD_AUTHENTICATION_METHOD,
    Property.AUTHENTICATION_DATA: Reason.BAD_AUTHENTICATION_METHOD,
}


def frame(buffer: bytes | bytearray, start: int, max_size: int) -> tuple[int, int] | None:
    """Where the body of the packet at `start` begins and ends, or None until all of it has arrived."""
    if not (found := _variable_integer(buffer, start + 1)):
        return None
    length, body = found
    if body + length - start > max_size:
        raise ProtocolError(f"a packet is larger than {max_size} bytes", Reason.PACKET_TOO_LARGE)
    return (body, body + length) if body + length <= len(buffer) else None


def version_of(connect: bytes) -> int:
    """The protocol version that a CONNECT packet's body asks for."""
    if connect[:6] != b"\0\4MQTT" or connect[6:7] not in (b"\4", b"\5"):
        raise ProtocolError("it speaks neither MQTT 3.1.1 nor MQTT 5", Reason.UNSUPPORTED_PROTOCOL_VERSION)
    return connect[6]


def decode(header: int, body: bytes, version: int) -> Packet:
    """The packet with this first byte and body."""
    fields = _Fields(body)
    if header & 0xF0 == PUBLISH:
        return _publish(header, fields, version)
    if header not in _DECODERS:
        raise ProtocolError("a packet has a type or flags that a client may not send here")
    packet = _DECODERS[header](fields, version)
    if fields.has_more:
        raise ProtocolError("a packet goes on past its last field")
    return packet


def _publish(header: int, fields: _Fields, version: int) -> Publish:
    qos, is_duplicate = header >> 1 & 3, header & 8
    if qos == 3 or (is_duplicate and not qos):
        raise ProtocolError("a PUBLISH has QoS 3, or is marked as a duplicate at QoS 0")
    message = Publish(fields.topic(), b"", bool(header & 1), qos, fields.positive(2) if qos else 0)
    if version == V5:
        numbers, message.properties = _properties(fields, version, _IN_PUBLISH)
        message.lifetime = numbers.get(Property.MESSAGE_EXPIRY, math.inf)
    message.payload = fields.data[fields.at :]
    return message


def _connect(fields: _Fields, version: int) -> Connect:
    flags, keep_alive = fields.take(8)[-1], fields.integer(2)
    is_clean, has_will, will_qos, will_retain = bool(flags & 2), flags & 4, flags >> 3 & 3, bool(flags & 32)
    has_password, has_username = flags & 64, flags & 128
    if flags & 1 or will_qos == 3 or (not has_will and (will_qos or will_retain)):
        raise ProtocolError("a CONNECT has flags that contradict each other")
    if version == V311 and has_password and not has_username:
        raise ProtocolError("a CONNECT has a password and no user name")
    numbers, client_id = _properties(fields, version, _IN_CONNECT)[0], fields.text()
    will, will_delay = None, 0
    if has_will:
        about, properties = _properties(fields, version, _IN_WILL)
        will_delay, lifetime = about.get(Property.WILL_DELAY, 0), about.get(Property.MESSAGE_EXPIRY, math.inf)
        will = Publish(fields.topic(), fields.binary(), will_retain, properties=properties, lifetime=lifetime)
    return Connect(
        client_id,
        is_clean,
        keep_alive,
        numbers.get(Property.SESSION_EXPIRY, 0 if is_clean or version == V5 else math.inf),
        numbers.get(Property.MAXIMUM_PACKET_SIZE, math.inf),
        will,
        will_delay,
        fields.text() if has_username else None,
        fields.binary() if has_password else None,
    )


def _subscribe(fields: _Fields, version: int) -> Subscribe:
    packet, reserved = Subscribe(fields.positive(2), []), 0xC0 if version == V5 else 0xFC
    _properties(fields, version, _ANYWHERE)
    while fields.has_more or not packet.subscriptions:
        name, options = fields.text(), fields.integer(1)
        if options & reserved or options & 3 == 3 or options >> 4 == 3:
            raise ProtocolError("a subscription has options that do not exist")
        packet.subscriptions.append(Subscription(name, bool(options & 4), bool(options & 8), options >> 4))
    return packet


def _unsubscribe(fields: _Fields, version: int) -> Unsubscribe:
    packet = Unsubscribe(fields.positive(2), [])
    _properties(fields, version, _ANYWHERE)
    while fields.has_more or not packet.filters:
        packet.filters.append(fields.text())
    return packet


def _pubrel(fields: _Fields, version: int) -> PubRel:
    packet = PubRel(fields.positive(2))
    _optional_ending(fields, version, _IN_PUBREL)
    return packet


def _disconnect(fields: _Fields, version: int) -> Disconnect:
    reason, numbers = _optional_ending(fields, version, _IN_DISCONNECT)
    return Disconnect(reason != Reason.SUCCESS, numbers.get(Property.SESSION_EXPIRY))


_DECODERS: dict[int, Callable[[_Fields, int], Packet]] = {
    CONNECT: _connect,
    PUBREL: _pubrel,
    SUBSCRIBE: _subscribe,
    UNSUBSCRIBE: _unsubscribe,
    PINGREQ: lambda fields, version: PingReq(),
    DISCONNECT: _disconnect,
}


def _optional_ending(fields: _Fields, version: int, readers: _Readers) -> tuple[int, dict[int, int]]:
    """The reason code and the properties that an MQTT 5 packet may leave out."""
    reason = fields.integer(1) if version == V5 and fields.has_more else Reason.SUCCESS
    return reason, _properties(fields, version, readers)[0] if fields.has_more else {}


def _properties(outer: _Fields, version: int, readers: _Readers) -> tuple[dict[int, int], bytes]:
    """The properties that are numbers, and the encoding of those that subscribers are to get."""
    if version != V5 or not (size := outer.variable()):
        return {}, b""
    if size > MAX_PROPERTIES:
        raise ProtocolError(f"a packet's properties are larger than {MAX_PROPERTIES} bytes", Reason.PACKET_TOO_LARGE)
    fields, values, forwarded = _Fields(outer.take(size)), dict[int, object](), list[bytes]()
    while fields.has_more:
        start, name = fields.at, fields.integer(1)
        if name in _UNSUPPORTED:
            raise ProtocolError(f"the property {Property(name).name} is not supported", _UNSUPPORTED[name])
        if name not in readers:
            raise ProtocolError("a packet has a property that does not belong in it")
        if name in values and name != Property.USER_PROPERTY:
            raise ProtocolError("a packet has the same property twice", Reason.PROTOCOL_ERROR)
        values[name] = readers[name](fields)
        if name in _FORWARDED:
            forwarded.append(fields.data[start : fields.at])
    return {name: value for name, value in values.items() if isinstance(value, int)}, b"".join(forwarded)


def _variable_integer(data: bytes | bytearray, start: int) -> tuple[int, int] | None:
    """A variable byte integer [1.5.5] and where it ends, or None if the data ends first."""
    value = 0
    for count, byte in enumerate(data[start : start + 4]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    if len(data) >= start + 4:
        raise ProtocolError("a length has more than four bytes")
    return None
