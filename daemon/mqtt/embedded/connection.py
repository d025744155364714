"""The MQTT protocol with one client."""

import asyncio
import math
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol, cast

from tomd.daemon.inbox import OVERHEAD, Inbox
from tomd.daemon.mqtt import packets
from tomd.daemon.mqtt.broker import MAX_PACKET_BYTES, new_client_id
from tomd.daemon.mqtt.embedded import decoding, encoding
from tomd.daemon.mqtt.embedded.outbox import Outbox
from tomd.daemon.mqtt.embedded.router import Router
from tomd.daemon.mqtt.embedded.sessions import MAX_EXPIRY, ClientSession, Sessions
from tomd.daemon.mqtt.framing import acknowledgement, encode_property, frame
from tomd.daemon.mqtt.packets import Property, ProtocolError, Reason

MAX_CONNECT_BYTES = 2**14
MAX_FILTER_BYTES = 2**18  # of a SUBSCRIBE or an UNSUBSCRIBE
WINDOW = 2**20  # bytes of one client's messages that may wait for the commit, so that it cannot crowd out the others
CONNECT_TIMEOUT, CLOSE_TIMEOUT = 10.0, 2.0  # seconds

_CAPABILITIES = (
    encode_property(Property.MAXIMUM_PACKET_SIZE, MAX_PACKET_BYTES.to_bytes(4))
    + encode_property(Property.SUBSCRIPTION_IDENTIFIERS_AVAILABLE, b"\0")
    + encode_property(Property.SHARED_SUBSCRIPTIONS_AVAILABLE, b"\0")
)


class Server(Protocol):
    """What a connection needs of the broker."""

    inbox: Inbox
    router: Router
    sessions: Sessions

    def opened(self, connection: "Connection") -> None: ...

    def closed(self, connection: "Connection", error: ProtocolError | None) -> None: ...

    def authorize(self, request: packets.Connect) -> None:
        """Raises ProtocolError unless the client may connect."""

    def submit(self, message: packets.Publish | None, sender: ClientSession, then: Callable[[], None]) -> None:
        """Calls `then` once the message, and every message before it, has been committed and routed."""

    def note_size(self, connection: "Connection", size: int) -> None:
        """Takes the bytes of memory that the connection holds, and may close it for that."""

    def hold_back(self, connection: "Connection") -> None:
        """Resumes the connection once the inbox has room."""


class Connection(asyncio.Protocol):
    """Reads a client's packets and answers them.

    It stops reading while the daemon's inbox or this client's window is full. TCP then holds the sender back.
    """

    def __init__(self, server: Server) -> None:
        self._server, self._unread, self._uncommitted = server, bytearray(), 0
        self._session: ClientSession | None = None
        self._version, self._keep_alive, self._heard = packets.V311, 0.0, time.monotonic()
        self._is_open, self._is_paused, self._is_counted = True, False, False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        # A client that asks for no keep-alive would otherwise keep its place for ever after vanishing.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.outbox = Outbox(self._socket, self._note_size)
        late = ProtocolError(f"it sent no CONNECT in {CONNECT_TIMEOUT:.0f} s")
        self._timer = asyncio.get_running_loop().call_later(CONNECT_TIMEOUT, self.refuse, late)
        self._server.opened(self)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        self._heard = time.monotonic()
        self._read()

    def connection_lost(self, error: Exception | None) -> None:
        self.finish_reading()
        self.close()

    def pause_writing(self) -> None:
        self.outbox.pause()

    def resume_writing(self) -> None:
        self.outbox.resume()

    def finish_reading(self) -> None:
        """Takes the packets that have arrived, past the window too, since those at QoS 0 would not be sent again."""
        self._read(window=math.inf)
        self._pause()

    def resume(self) -> None:
        if self._is_paused and not self._socket.is_closing():
            self._is_paused, self._heard = False, time.monotonic()
            self._socket.resume_reading()
            self._read()

    def refuse(self, error: ProtocolError) -> None:
        self.close(error.reason, error)

    def close(self, reason: Reason | None = None, error: ProtocolError | None = None) -> None:
        """Ends the connection, and tells the client the reason if there is one."""
        if not self._is_open:
            return
        self._is_open = False
        self._timer.cancel()
        self._unread.clear()
        self.outbox.clear()
        if reason:
            self.outbox.send((encoding.disconnect if self._session else encoding.connack)(self._version, reason))
        self.outbox.flush()
        self._socket.close()
        if self._socket.get_write_buffer_size():
            asyncio.get_running_loop().call_later(CLOSE_TIMEOUT, self._socket.abort)
        self._server.closed(self, error)
        if self._session:
            self._server.sessions.detach(self._session)

    def _read(self, window: float = WINDOW) -> None:
        unread, at, has_room = self._unread, 0, self._server.inbox.has_room.is_set
        try:
            while self._is_open and (span := self._next_frame(at)):
                # A client that only listens is never held up.
                if unread[at] & 0xF0 == packets.PUBLISH and not (self._uncommitted < window and has_room()):
                    self._pause()
                    if not self._uncommitted:
                        self._server.hold_back(self)
                    break
                header, body, at = unread[at], bytes(unread[span[0] : span[1]]), span[1]
                self._version = self._version if self._session else decoding.version_of(body)
                self._handle(decoding.decode(header, body, self._version))
        except ProtocolError as error:
            self.refuse(error)
        del unread[:at]
        if unread or self._is_counted:
            self._note_size()

    def _next_frame(self, at: int) -> tuple[int, int] | None:
        if at == len(self._unread):
            return None
        header = self._unread[at]
        if self._session:
            is_publish = header & 0xF0 == packets.PUBLISH
            return frame(self._unread, at, MAX_PACKET_BYTES if is_publish else MAX_FILTER_BYTES)
        if header != packets.CONNECT:
            raise ProtocolError("it did not begin with a CONNECT; is it using TLS or WebSockets?")
        return frame(self._unread, at, MAX_CONNECT_BYTES)

    def _handle(self, packet: packets.Packet) -> None:
        if not (session := self._session):
            self._connect(cast(packets.Connect, packet))
            return
        match packet:
            case packets.Publish():
                self._publish(packet, session)
            case packets.PubRel(packet_id):
                session.unreleased &= ~(1 << packet_id)
                self.outbox.send(acknowledgement(packets.PUBCOMP, packet_id))
            case packets.PingReq():
                self.outbox.send(encoding.pingresp())
            case packets.Subscribe():
                self._subscribe(packet, session)
            case packets.Unsubscribe(packet_id, filters):
                reasons = [self._server.router.unsubscribe(session, name) for name in filters]
                self.outbox.send(encoding.unsuback(self._version, packet_id, reasons))
            case packets.Disconnect():
                self._disconnect(packet, session)
            case packets.Connect():
                raise ProtocolError("it sent a second CONNECT", Reason.PROTOCOL_ERROR)

    def _connect(self, request: packets.Connect) -> None:
        self._server.authorize(request)
        properties = _CAPABILITIES
        if not request.client_id:
            if self._version == packets.V311 and not request.clean_start:
                raise ProtocolError("a persistent session needs a client id", Reason.CLIENT_IDENTIFIER_NOT_VALID)
            request.client_id = new_client_id()
            properties += encode_property(Property.ASSIGNED_CLIENT_IDENTIFIER, request.client_id)
        if request.session_expiry > MAX_EXPIRY:
            properties += encode_property(Property.SESSION_EXPIRY, MAX_EXPIRY.to_bytes(4))
        session, is_present = self._server.sessions.open(request)
        self._session, session.outbox, session.disconnect = session, self.outbox, self.close
        self.outbox.version, self.outbox.max_packet_size = self._version, request.max_packet_size
        self.outbox.send(encoding.connack(self._version, Reason.SUCCESS, is_present, properties))
        self._timer.cancel()
        if request.keep_alive:
            self._keep_alive = 1.5 * request.keep_alive
            self._check_keep_alive()
        # Nothing was queued while it was away, so a client that resumes its session is told what holds now.
        self._send_retained([each for each in session.subscriptions.values() if each.retain_handling != 2])

    def _publish(self, message: packets.Publish, session: ClientSession) -> None:
        is_repeat = False
        if message.qos == 2:
            is_repeat = bool(session.unreleased >> message.packet_id & 1)
            session.unreleased |= 1 << message.packet_id
        self._uncommitted += (size := message.size + OVERHEAD)
        then = partial(self._acknowledge, message.qos, message.packet_id, size)
        self._server.submit(None if is_repeat else message, session, then)

    def _acknowledge(self, qos: int, packet_id: int, size: int) -> None:
        if qos and self._is_open:
            self.outbox.send(acknowledgement(packets.PUBACK if qos == 1 else packets.PUBREC, packet_id))
        self._uncommitted -= size
        if self._is_paused and self._is_open and not self._uncommitted:
            self._server.hold_back(self)

    def _subscribe(self, request: packets.Subscribe, session: ClientSession) -> None:
        reasons, wants_retained = [], {}
        for each in request.subscriptions:
            is_new = each.filter not in session.subscriptions
            reasons.append(self._server.router.subscribe(session, each))
            if reasons[-1] == Reason.SUCCESS and (each.retain_handling == 0 or (each.retain_handling == 1 and is_new)):
                wants_retained[each.filter] = each
        self.outbox.send(encoding.suback(self._version, request.packet_id, reasons))
        self._send_retained(list(wants_retained.values()))

    def _send_retained(self, subscriptions: list[packets.Subscription]) -> None:
        for subscription in subscriptions:
            for message in self._server.router.retained.matching(subscription.filter):
                if not self._is_open:
                    return
                self.outbox.deliver(message, True)

    def _disconnect(self, request: packets.Disconnect, session: ClientSession) -> None:
        if request.session_expiry is not None:
            if request.session_expiry and not session.expiry:
                raise ProtocolError("a session cannot be made persistent at its end", Reason.PROTOCOL_ERROR)
            session.expiry = request.session_expiry
        if not request.keeps_will:
            session.will = None
        self.close()

    def _check_keep_alive(self) -> None:
        """A client cannot be blamed for its silence while the broker is not reading."""
        left = self._keep_alive - (0 if self._is_paused else time.monotonic() - self._heard)
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left + 0.01, self._check_keep_alive)
        else:
            self.close(Reason.KEEP_ALIVE_TIMEOUT)

    def _pause(self) -> None:
        if not (self._is_paused or self._socket.is_closing()):
            self._is_paused = True
            self._socket.pause_reading()

    def _note_size(self) -> None:
        if self._is_open:
            size = len(self._unread) + self.outbox.size
            self._is_counted = size > 0
            self._server.note_size(self, size)
