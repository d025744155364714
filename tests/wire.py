"""An MQTT client that writes whatever bytes a test gives it. It shares no code with the broker."""

import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager, suppress

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers


def packet(header, *parts):
    body = b"".join(parts)
    return bytes([header]) + VariableByteIntegers.encode(len(body)) + body


def text(value):
    data = value.encode() if isinstance(value, str) else value
    return len(data).to_bytes(2) + data


def properties(version, kind, **values):
    made = Properties(kind)
    for name, value in values.items():
        setattr(made, name, value)
    return bytes(made.pack()) if version == 5 else b""


def connect(version, name="", clean=True, keep_alive=0, will=None, **values):
    """`will` is a topic, a payload and its properties."""
    flags, ending = 2 * clean, b""
    if will:
        flags, ending = (
            flags | 4,
            properties(version, PacketTypes.WILLMESSAGE, **will[2]) + text(will[0]) + text(will[1]),
        )
    head = text("MQTT") + bytes([version, flags]) + keep_alive.to_bytes(2)
    return packet(0x10, head, properties(version, PacketTypes.CONNECT, **values), text(name), ending)


def publish(version, topic, payload=b"", qos=0, number=1, retain=False, **values):
    extra = properties(version, PacketTypes.PUBLISH, **values) if values else b"\0" * (version == 5)
    return packet(0x30 | qos << 1 | retain, text(topic), number.to_bytes(2) * bool(qos), extra, payload)


def subscribe(version, *filters, options=0):
    return packet(0x82, b"\0\7", b"\0" * (version == 5), *(text(each) + bytes([options]) for each in filters))


class Wire:
    def __init__(self, reader, writer, version):
        self.reader, self.writer, self.version = reader, writer, version

    def send(self, *packets):
        self.writer.write(b"".join(packets))

    async def receive(self):
        """The next packet's first byte and body, or None once the broker has hung up."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            head = await self.reader.readexactly(2)
            while head[-1] & 0x80:
                head += await self.reader.readexactly(1)
            return head[0], await self.reader.readexactly(VariableByteIntegers.decode(head[1:])[0])
        return None

    async def ask(self, *packets):
        self.send(*packets)
        return await asyncio.wait_for(self.receive(), 10)

    async def message(self):
        """The next PUBLISH: its topic, payload, retain flag and properties."""
        header, body = await self.ask()
        assert header & 0xFE == 0x30, hex(header)
        end = 2 + int.from_bytes(body[:2])
        values, size = Properties(PacketTypes.PUBLISH).unpack(body[end:]) if self.version == 5 else (None, 0)
        return body[2:end].decode(), body[end + size :], bool(header & 1), values.json() if values else {}

    async def is_quiet(self):
        """Whether a ping's answer is the next thing to come."""
        return await self.ask(packet(0xC0)) == (0xD0, b"")


@asynccontextmanager
async def wire(port, version=4, greeting=None, filters=(), small_buffer=False, **options):
    """Connects, and keeps the CONNACK's body in `greeted`."""
    raw = socket.socket()
    if small_buffer:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    with ExitStack() as on_failure:
        on_failure.enter_context(raw).connect(("127.0.0.1", port))
        on_failure.pop_all()
    client = Wire(*await asyncio.open_connection(sock=raw), version)
    try:
        answer = await client.ask(connect(version, **options) if greeting is None else greeting)
        client.greeted = answer and answer[1]
        if filters:
            assert (await client.ask(subscribe(version, *filters)))[0] == 0x90
        yield client
    finally:
        client.writer.transport.abort()
