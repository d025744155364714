"""Clients' sessions, which may outlive their connections, and their wills. They are kept in memory alone."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from tomd.daemon.mqtt.embedded.router import Router, Subscriber
from tomd.daemon.mqtt.packets import Connect, Publish, Reason

MAX_OFFLINE = 20_000  # sessions; past it, the one that has been offline longest ends
MAX_EXPIRY = 7 * 86_400  # seconds


@dataclass(eq=False, slots=True)
class ClientSession(Subscriber):
    """What the broker knows of one client id."""

    client_id: str = ""
    expiry: float = 0  # seconds for which it outlives its connection
    will: Publish | None = None
    will_delay: float = 0
    unreleased: int = 0  # a bit for the identifier of each QoS 2 message that has been taken, until its PUBREL
    disconnect: Callable[[Reason], None] | None = None  # while it is connected
    timers: list[asyncio.TimerHandle] = field(default_factory=list)  # while it is not


class Sessions:
    """The sessions of all clients, by client id."""

    def __init__(self, router: Router, publish_will: Callable[[Publish], None]) -> None:
        self._router, self._publish_will = router, publish_will
        self._sessions, self._offline = dict[str, ClientSession](), dict[ClientSession, None]()

    def open(self, request: Connect) -> tuple[ClientSession, bool]:
        """The client's session, and whether it was there already. Another connection with its id is closed."""
        if (former := self._sessions.get(request.client_id)) and former.disconnect:
            former.disconnect(Reason.SESSION_TAKEN_OVER)
        if request.clean_start and request.client_id in self._sessions:
            self._end(self._sessions[request.client_id])
        is_present = request.client_id in self._sessions
        session = self._sessions.setdefault(request.client_id, ClientSession(client_id=request.client_id))
        self._stop_waiting(session)
        session.expiry, session.will, session.will_delay = request.session_expiry, request.will, request.will_delay
        return session, is_present

    def detach(self, session: ClientSession) -> None:
        """Notes that the session's connection has closed."""
        session.outbox = session.disconnect = None
        if not session.expiry:
            self._end(session)
            return
        call_later = asyncio.get_running_loop().call_later
        session.timers.append(call_later(min(session.expiry, MAX_EXPIRY), self._end, session))
        if session.will_delay:
            session.timers.append(call_later(min(session.will_delay, MAX_EXPIRY), self._send_will, session))
        else:
            self._send_will(session)
        self._offline[session] = None
        if len(self._offline) > MAX_OFFLINE:
            self._end(next(iter(self._offline)))

    def _end(self, session: ClientSession) -> None:
        self._stop_waiting(session)
        self._send_will(session)
        for name in list(session.subscriptions):
            self._router.unsubscribe(session, name)
        del self._sessions[session.client_id]

    def _stop_waiting(self, session: ClientSession) -> None:
        self._offline.pop(session, None)
        while session.timers:
            session.timers.pop().cancel()

    def _send_will(self, session: ClientSession) -> None:
        if will := session.will:
            session.will = None
            self._publish_will(will)
