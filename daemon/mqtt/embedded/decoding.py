"""Reads the packets that a client sends. Numbers in brackets are sections of the MQTT 5.0 standard."""

import math
from collections.abc import Callable

from tomd.daemon.mqtt.framing import Fields
from tomd.daemon.mqtt.packets import (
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

_Readers = dict[int, Callable[[Fields], object]]

# The properties that a client may send in each kind of packet, and how each is read.
_ANYWHERE: _Readers = {Property.USER_PROPERTY: lambda fields: (fields.text(), fields.text())}
_FORWARDED: _Readers = _ANYWHERE | {
    Property.PAYLOAD_FORMAT: Fields.flag,
    Property.CONTENT_TYPE: Fields.text,
    Property.RESPONSE_TOPIC: Fields.topic,
    Property.CORRELATION_DATA: Fields.binary,
}
_IN_PUBLISH: _Readers = _FORWARDED | {Property.MESSAGE_EXPIRY: lambda fields: fields.integer(4)}
_IN_WILL: _Readers = _IN_PUBLISH | {Property.WILL_DELAY: lambda fields: fields.integer(4)}
_IN_PUBREL: _Readers = _ANYWHERE | {Property.REASON_STRING: Fields.text}
_IN_DISCONNECT: _Readers = _IN_PUBREL | {
    Property.SESSION_EXPIRY: lambda fields: fields.integer(4),
    Property.SERVER_REFERENCE: Fields.text,
}
_IN_CONNECT: _Readers = _ANYWHERE | {
    Property.SESSION_EXPIRY: lambda fields: fields.integer(4),
    Property.RECEIVE_MAXIMUM: lambda fields: fields.positive(2),
    Property.MAXIMUM_PACKET_SIZE: lambda fields: fields.positive(4),
    Property.TOPIC_ALIAS_MAXIMUM: lambda fields: fields.integer(2),
    Property.REQUEST_RESPONSE_INFORMATION: Fields.flag,
    Property.REQUEST_PROBLEM_INFORMATION: Fields.flag,
}
_UNSUPPORTED: dict[int, Reason] = {
    Property.TOPIC_ALIAS: Reason.TOPIC_ALIAS_INVALID,
    Property.SUBSCRIPTION_IDENTIFIER: Reason.SUBSCRIPTION_IDENTIFIERS_NOT_SUPPORTED,
    Property.AUTHENTICATION_METHOD: Reason.BAD_AUTHENTICATION_METHOD,
    Property.AUTHENTICATION_DATA: Reason.BAD_AUTHENTICATION_METHOD,
}


def version_of(connect: bytes) -> int:
    """The protocol version that a CONNECT packet's body asks for."""
    if connect[:6] != b"\0\4MQTT" or connect[6:7] not in (b"\4", b"\5"):
        raise ProtocolError("it speaks neither MQTT 3.1.1 nor MQTT 5", Reason.UNSUPPORTED_PROTOCOL_VERSION)
    return connect[6]


def decode(header: int, body: bytes, version: int) -> Packet:
    """The packet with this first byte and body."""
    fields = Fields(body)
    if header & 0xF0 == PUBLISH:
        return _publish(header, fields, version)
    if header not in _DECODERS:
        raise ProtocolError("a packet has a type or flags that a client may not send here")
    packet = _DECODERS[header](fields, version)
    if fields.has_more:
        raise ProtocolError("a packet goes on past its last field")
    return packet


def _publish(header: int, fields: Fields, version: int) -> Publish:
    qos, is_duplicate = header >> 1 & 3, header & 8
    if qos == 3 or (is_duplicate and not qos):
        raise ProtocolError("a PUBLISH has QoS 3, or is marked as a duplicate at QoS 0")
    message = Publish(fields.topic(), b"", bool(header & 1), qos, fields.positive(2) if qos else 0)
    if version == V5:
        numbers, message.properties = _properties(fields, version, _IN_PUBLISH)
        message.lifetime = numbers.get(Property.MESSAGE_EXPIRY, math.inf)
    message.payload = fields.data[fields.at :]
    return message


def _connect(fields: Fields, version: int) -> Connect:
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


def _subscribe(fields: Fields, version: int) -> Subscribe:
    packet, reserved = Subscribe(fields.positive(2), []), 0xC0 if version == V5 else 0xFC
    _properties(fields, version, _ANYWHERE)
    while fields.has_more or not packet.subscriptions:
        name, options = fields.text(), fields.integer(1)
        if options & reserved or options & 3 == 3 or options >> 4 == 3:
            raise ProtocolError("a subscription has options that do not exist")
        packet.subscriptions.append(Subscription(name, bool(options & 4), bool(options & 8), options >> 4))
    return packet


def _unsubscribe(fields: Fields, version: int) -> Unsubscribe:
    packet = Unsubscribe(fields.positive(2), [])
    _properties(fields, version, _ANYWHERE)
    while fields.has_more or not packet.filters:
        packet.filters.append(fields.text())
    return packet


def _pubrel(fields: Fields, version: int) -> PubRel:
    packet = PubRel(fields.positive(2))
    _optional_ending(fields, version, _IN_PUBREL)
    return packet


def _disconnect(fields: Fields, version: int) -> Disconnect:
    reason, numbers = _optional_ending(fields, version, _IN_DISCONNECT)
    return Disconnect(reason != Reason.SUCCESS, numbers.get(Property.SESSION_EXPIRY))


_DECODERS: dict[int, Callable[[Fields, int], Packet]] = {
    CONNECT: _connect,
    PUBREL: _pubrel,
    SUBSCRIBE: _subscribe,
    UNSUBSCRIBE: _unsubscribe,
    PINGREQ: lambda fields, version: PingReq(),
    DISCONNECT: _disconnect,
}


def _optional_ending(fields: Fields, version: int, readers: _Readers) -> tuple[int, dict[int, int]]:
    """The reason code and the properties that an MQTT 5 packet may leave out."""
    reason = fields.integer(1) if version == V5 and fields.has_more else Reason.SUCCESS
    return reason, _properties(fields, version, readers)[0] if fields.has_more else {}


def _properties(outer: Fields, version: int, readers: _Readers) -> tuple[dict[int, int], bytes]:
    """The properties that are numbers, and the encoding of those that subscribers are to get."""
    if version != V5 or not (size := outer.variable()):
        return {}, b""
    if size > MAX_PROPERTIES:
        raise ProtocolError(f"a packet's properties are larger than {MAX_PROPERTIES} bytes", Reason.PACKET_TOO_LARGE)
    fields, values, forwarded = Fields(outer.take(size)), dict[int, object](), list[bytes]()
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
