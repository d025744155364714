"""MQTT's data types and packet frames, for the embedded broker and the client alike.

Numbers in brackets are sections of the MQTT 5.0 standard.
"""

from tomd.daemon.mqtt.packets import Property, ProtocolError, Reason
from tomd.daemon.mqtt.topics import FORBIDDEN


class Fields:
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
        if not (found := variable_integer(self.data, self.at)):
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
        if not topic or "+" in topic or "#" in topic or (not topic.isprintable() and FORBIDDEN.search(topic)):
            raise ProtocolError("a topic is empty, or holds a wildcard or a control code", Reason.TOPIC_NAME_INVALID)
        return topic


def frame(buffer: bytes | bytearray, start: int, max_size: int) -> tuple[int, int] | None:
    """Where the body of the packet at `start` begins and ends, or None until all of it has arrived."""
    if not (found := variable_integer(buffer, start + 1)):
        return None
    length, body = found
    if body + length - start > max_size:
        raise ProtocolError(f"a packet is larger than {max_size} bytes", Reason.PACKET_TOO_LARGE)
    return (body, body + length) if body + length <= len(buffer) else None


def variable_integer(data: bytes | bytearray, start: int) -> tuple[int, int] | None:
    """A variable byte integer [1.5.5] and where it ends, or None if the data ends first."""
    value = 0
    for count, byte in enumerate(data[start : start + 4]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    if len(data) >= start + 4:
        raise ProtocolError("a length has more than four bytes")
    return None


def acknowledgement(kind: int, packet_id: int) -> bytes:
    """A PUBACK, PUBREC or PUBCOMP. Success is written alike in both versions."""
    return bytes((kind, 2, packet_id >> 8, packet_id & 0xFF))


def encode_property(name: Property, value: bytes | str) -> bytes:
    return bytes([name]) + (string(value) if isinstance(value, str) else value)


def packet(header: int, body: bytes) -> bytes:
    return bytes((header,)) + sized(body)


def sized(data: bytes) -> bytes:
    """The data, after its length as a variable byte integer."""
    length, digits = len(data), []
    while length > 0x7F:
        digits.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes((*digits, length)) + data


def string(text: str | bytes) -> bytes:
    """The text in UTF-8, after its length in bytes [1.5.4]."""
    data = text.encode() if isinstance(text, str) else text
    return len(data).to_bytes(2) + data
