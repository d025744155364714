"""The packets that an MQTT 3.1.1 or MQTT 5 server reads and writes. There is no I/O here.

Numbers in brackets are sections of the MQTT 5.0 standard. The server grants every subscription QoS 0, so it never
writes a packet that needs an answer.
"""

import math
import re
import time
from collections.abc import Callable
from enum import IntEnum

from msgspec import Struct

V311, V5 = 4, 5
CONNECT, PUBLISH, PUBREL, SUBSCRIBE, UNSUBSCRIBE, PINGREQ, DISCONNECT = 0x10, 0x30, 0x62, 0x82, 0xA2, 0xC0, 0xE0
CONNACK, PUBACK, PUBREC, PUBCOMP, SUBACK, UNSUBACK, PINGRESP = 0x20, 0x40, 0x50, 0x70, 0x90, 0xB0, 0xD0

MAX_PROPERTIES = 2**16  # bytes


class Reason(IntEnum):
    """MQTT 5's reason codes [2.4]."""

    SUCCESS = 0x00
    NO_SUBSCRIPTION_EXISTED = 0x11
    UNSPECIFIED_ERROR = 0x80
    MALFORMED_PACKET = 0x81
    PROTOCOL_ERROR = 0x82
    UNSUPPORTED_PROTOCOL_VERSION = 0x84
    CLIENT_IDENTIFIER_NOT_VALID = 0x85
    BAD_USER_NAME_OR_PASSWORD = 0x86
    SERVER_BUSY = 0x89
    SERVER_SHUTTING_DOWN = 0x8B
    BAD_AUTHENTICATION_METHOD = 0x8C
    KEEP_ALIVE_TIMEOUT = 0x8D
    SESSION_TAKEN_OVER = 0x8E
    TOPIC_FILTER_INVALID = 0x8F
    TOPIC_NAME_INVALID = 0x90
    TOPIC_ALIAS_INVALID = 0x94
    PACKET_TOO_LARGE = 0x95
    QUOTA_EXCEEDED = 0x97
    ADMINISTRATIVE_ACTION = 0x98
    SHARED_SUBSCRIPTIONS_NOT_SUPPORTED = 0x9E
    SUBSCRIPTION_IDENTIFIERS_NOT_SUPPORTED = 0xA1


class Property(IntEnum):
    """MQTT 5's property identifiers [2.2.2.2]."""

    PAYLOAD_FORMAT = 0x01
    MESSAGE_EXPIRY = 0x02
    CONTENT_TYPE = 0x03
    RESPONSE_TOPIC = 0x08
    CORRELATION_DATA = 0x09
    SUBSCRIPTION_IDENTIFIER = 0x0B
    SESSION_EXPIRY = 0x11
    ASSIGNED_CLIENT_IDENTIFIER = 0x12
    AUTHENTICATION_METHOD = 0x15
    AUTHENTICATION_DATA = 0x16
    REQUEST_PROBLEM_INFORMATION = 0x17
    WILL_DELAY = 0x18
    REQUEST_RESPONSE_INFORMATION = 0x19
    SERVER_REFERENCE = 0x1C
    REASON_STRING = 0x1F
    RECEIVE_MAXIMUM = 0x21
    TOPIC_ALIAS_MAXIMUM = 0x22
    TOPIC_ALIAS = 0x23
    USER_PROPERTY = 0x26
    MAXIMUM_PACKET_SIZE = 0x27
    SUBSCRIPTION_IDENTIFIERS_AVAILABLE = 0x29
    SHARED_SUBSCRIPTIONS_AVAILABLE = 0x2A


class ProtocolError(Exception):
    """A reason to close a connection. Its text quotes nothing that the client sent, so it is safe to log."""

    def __init__(self, detail: str, reason: Reason = Reason.MALFORMED_PACKET) -> None:
        super().__init__(detail)
        self.reason = reason


class Publish(Struct, gc=False):
    """An application message: a PUBLISH packet, or a will."""

    topic: str
    payload: bytes
    retain: bool = False
    qos: int = 0
    packet_id: int = 0
    properties: bytes = b""  # those that are passed on unchanged, still encoded
    lifetime: float = math.inf  # seconds from `received`
    received: float = 0.0  # by the monotonic clock

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload) + len(self.properties)


class Connect(Struct):
    """A client's first packet."""

    client_id: str
    clean_start: bool
    keep_alive: int  # seconds, or 0 for none
    session_expiry: float  # seconds
    max_packet_size: float
    will: Publish | None
    will_delay: int  # seconds
    username: str | None
    password: bytes | None


class Subscription(Struct, frozen=True, gc=False):
    """A topic filter and its options."""

    filter: str
    no_local: bool = False
    retain_as_published: bool = False
    retain_handling: int = 0  # send retained messages: 0 always, 1 if the subscription is new, 2 never


class Subscribe(Struct):
    """A request for subscriptions."""

    packet_id: int
    subscriptions: list[Subscription]


class Unsubscribe(Struct):
    """A request to end subscriptions."""

    packet_id: int
    filters: list[str]


class PubRel(Struct):
    """The release of a QoS 2 message's identifier."""

    packet_id: int


class PingReq(Struct):
    """A sign of life."""


class Disconnect(Struct):
    """A client's last packet."""

    keeps_will: bool
    session_expiry: int | None


Packet = Connect | Publish | PubRel | Subscribe | Unsubscribe | PingReq | Disconnect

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
_V311_CONNACK_CODES = {
    Reason.SUCCESS: 0,
    Reason.UNSUPPORTED_PROTOCOL_VERSION: 1,
    Reason.CLIENT_IDENTIFIER_NOT_VALID: 2,
    Reason.SERVER_BUSY: 3,
    Reason.BAD_USER_NAME_OR_PASSWORD: 4,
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
