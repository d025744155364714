"""gmqtt's client, fitted to the daemon. Every use of gmqtt's private names is here."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import gmqtt
from gmqtt.mqtt.constants import MQTTCommands
from gmqtt.mqtt.package import PublishPacket
from msgspec import Struct

from tomd.daemon.inbox import Message


class _Outgoing(Struct, gc=False):
    """What gmqtt's packet builder reads of a message at QoS 0. Its own class is slow to make."""

    topic: bytes
    payload: bytes
    payload_size: int
    retain: bool
    properties: dict[str, Any]
    qos: int = 0
    dup: bool = False


class Client(gmqtt.Client):  # type: ignore[misc]
    """A gmqtt client that lets its user acknowledge later, and gathers its writes."""

    async def reconnect(self, delay: bool = False) -> None:
        """Each connection gets a new client, so an acknowledgement can never go out on the wrong one."""

    def deliver_to(self, receive: Callable[[Message], None]) -> None:
        """gmqtt's own way to acknowledge later is a task for each message, which costs more than parsing it."""
        self._packets: list[bytes] = []

        def at_least_once(mid: int, payload: bytes, topic: str, properties: dict[str, Any]) -> None:
            receive(Message(topic, payload, bool(properties["retain"]), partial(self._acknowledge, mid)))

        self._package_handler._handle_qos_1_publish_packet = at_least_once
        self.on_message = lambda _, topic, payload, qos, flags: receive(Message(topic, payload, bool(flags["retain"])))

    def take_over(self, wait: Callable[[], Awaitable[object]], may_speak: Callable[[], bool]) -> None:
        """Changes how a connected client reads and writes.

        Writes are gathered into one, which is held back until it `may_speak`. Each read first waits for `wait`, so the
        socket fills up and the broker keeps what it has.
        """
        self._protocol = protocol = self._connection._protocol
        self._may_speak = may_speak
        read, self._write_now = protocol.read, protocol.write_data

        async def patient_read(size: int) -> Any:
            await wait()
            return await read(size)

        protocol.read, protocol.write_data = patient_read, self._write

    def send(self, topic: str, payload: bytes, retain: bool) -> None:
        message = _Outgoing(topic.encode(), payload, len(payload), retain, {})
        self._write(PublishPacket.build_package(message, self._protocol)[1])

    @property
    def unsent(self) -> int:
        return int(self._connection._transport.get_write_buffer_size())

    async def close(self) -> None:
        if self._connection:
            if self._packets:
                self._flush()
                self._packets = []
            vars(self._connection._protocol).pop("write_data", None)
            try:
                await self.disconnect()
            finally:
                self._connection._transport.abort()

    def _acknowledge(self, mid: int) -> None:
        self._connection._protocol.send_command_with_mid(MQTTCommands.PUBACK, mid, False)

    def _write(self, packet: bytes) -> None:
        if not self._packets:
            asyncio.get_running_loop().call_soon(self._flush)
        self._packets.append(packet)

    def _flush(self) -> None:
        if not self._packets:
            return
        if self._may_speak():
            packets, self._packets = self._packets, []
            self._write_now(b"".join(packets))
        else:
            asyncio.get_running_loop().call_later(0.05, self._flush)
