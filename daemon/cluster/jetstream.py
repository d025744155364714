"""The few things that tomd asks of JetStream. Each request is made again until it is answered."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime
from functools import partial
from ssl import SSLCertVerificationError
from typing import Any, NamedTuple, TypeVar

import anyio
import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import Header, StreamConfig, StreamInfo
from nats.js.errors import APIError

from tomd.clients.errors import TomdError
from tomd.daemon.settings.sections import ClusterSettings

# Each has a stream, named TOMD_LOG and so on.
LOG, STATE, SHARED, LEASES = "tomd.log", "tomd.state", "tomd.shared", "tomd.leases"
REPLICAS = 3
OLDEST_SERVER = (2, 10)  # an older one can come back from a crash with records missing
MAX_BYTES = 2**19  # of a message; NATS takes 1 MiB unless it is told otherwise
TIMEOUT, RETRY = 2.0, 0.1  # seconds

FAILURES = (nats.errors.Error, OSError)
LOG_IS_FULL = "the event log is full"

_STREAMS = {
    LOG: StreamConfig(),
    STATE: StreamConfig(max_msgs_per_subject=1),
    SHARED: StreamConfig(max_msgs_per_subject=1),
    LEASES: StreamConfig(max_msgs_per_subject=1, max_age=3_600),
}
_NO_MESSAGE, _NAME_IN_USE, _NO_STREAM, _WRONG_REVISION, _LONE_SERVER = 10037, 10058, 10059, 10071, 10074
_ALREADY_DELETED = (_NO_MESSAGE, 10043, 10057)

Result = TypeVar("Result")
Guard = Callable[[], Awaitable[object]]  # awaited before each attempt at a write; it may wait, or raise


class Record(NamedTuple):
    """A stored message, with its position in the stream as its revision."""

    revision: int
    data: bytes
    headers: Mapping[str, str]
    written: float  # by the server's clock


def stream_of(subject: str) -> str:
    return f"TOMD_{subject.split('.')[1].upper()}"


class _OldServer(nats.errors.Error):
    """The server is older than `OLDEST_SERVER`."""


class _Client(Client):
    """nats-py's client, which does not log in to an old server."""

    def _connect_command(self) -> bytes:
        # The public callback for a reconnect comes too late: waiting writes have gone out by then.
        version = self.connected_server_version
        if (version.major, version.minor) < OLDEST_SERVER:
            found, wanted = f"{version.major}.{version.minor}.{version.patch}", ".".join(map(str, OLDEST_SERVER))
            raise _OldServer(f"NATS {found} can lose records in a crash; upgrade every server to {wanted} or later")
        return super()._connect_command()


class JetStream:
    """A connection to NATS, and the requests that tomd makes on it."""

    def __init__(self, settings: ClusterSettings, on_error: Callable[[str], None] = lambda cause: None) -> None:
        self.nats, self._settings, self.on_error = _Client(), settings, on_error
        self.api = self.nats.jetstream(timeout=TIMEOUT)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Waits for a server, and mends a lost connection. A refused login or an old server is always an error."""
        settings, refusals, owner = self._settings, list[object](), asyncio.current_task()

        async def give_up(cause: object = None) -> None:
            refusals.append(cause or self.nats.last_error)
            scope.cancel()

        async def on_error(error: Exception) -> None:
            if scope.cancel_called and asyncio.current_task() is not owner:
                raise asyncio.CancelledError  # the client's own task can miss being cancelled, and would retry for ever
            if isinstance(error, SSLCertVerificationError | _OldServer) or "authorization" in str(error).lower():
                await give_up(error)
            else:
                self.on_error(f"{settings}: {str(error) or 'timed out'}")

        try:
            with anyio.CancelScope() as scope:
                await self.nats.connect(
                    settings.servers(),
                    on_error,
                    closed_cb=give_up,
                    user=settings.username,
                    password=settings.username and settings.password(),
                    tls=settings.tls(),
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=RETRY,  # type: ignore[arg-type]
                    connect_timeout=1,
                    ping_interval=2,
                    pending_size=0,  # a write that waited for a reconnect could outlive its lease
                )
                yield
            if scope.cancelled_caught:
                raise TomdError(f"cannot connect to {settings}: {refusals[0]}")
        finally:
            scope.cancel()
            with anyio.move_on_after(1, shield=True), suppress(*FAILURES):
                await self.nats.close()

    @asynccontextmanager
    async def listening(self, subject: str, receive: Callable[[Msg], Awaitable[None]]) -> AsyncIterator[None]:
        subscription = await self.persist(lambda: self.nats.subscribe(subject, cb=receive))
        try:
            yield
        finally:
            with anyio.move_on_after(1, shield=True), suppress(*FAILURES):
                await subscription.unsubscribe()

    async def persist(self, request: Callable[[], Awaitable[Result]]) -> Result:
        while True:
            try:
                return await request()
            except FAILURES as error:
                self.on_error(_cause(error))
                await asyncio.sleep(RETRY)

    async def has_stream(self, prefix: str) -> bool:
        async def request() -> bool:
            with _expecting(_NO_STREAM):
                return bool(await self.api.stream_info(stream_of(prefix)))
            return False

        return await self.persist(request)

    async def create_streams(self) -> None:
        """Creates the streams that are missing. Those that exist are left as their operator has set them."""

        async def create(config: StreamConfig) -> None:
            with _expecting(_NAME_IN_USE):  # another daemon came first, and has given the log its limit
                with _expecting(_LONE_SERVER):
                    await self.api.add_stream(config, num_replicas=REPLICAS)
                    return
                await self.api.add_stream(config)

        for prefix, limits in _STREAMS.items():
            if not await self.has_stream(prefix):
                await self.persist(partial(create, limits.evolve(name=stream_of(prefix), subjects=[f"{prefix}.>"])))

    async def describe(self, prefix: str) -> tuple[StreamInfo, float]:
        """A stream's settings and size, and the time by its leader's clock, which nats-py leaves out."""
        info = await self.persist(lambda: self._call(f"STREAM.INFO.{stream_of(prefix)}"))
        now = datetime.fromisoformat(info["ts"]).timestamp()
        return StreamInfo.from_response(info), now

    async def get(self, subject: str) -> Record | None:
        """The subject's last message. It comes from the stream's leader, since a replica may be behind."""

        async def request() -> Record | None:
            with _expecting(_NO_MESSAGE):
                last = await self.api.get_last_msg(stream_of(subject), subject)
                written = last.time.timestamp() if last.time else 0.0
                return Record(last.seq or 0, last.data or b"", last.headers or {}, written)
            return None

        return await self.persist(request)

    async def swap(self, subject: str, data: bytes, revision: int, headers: Mapping[str, str] = {}) -> int | None:
        """Compare and swap, tried once. Returns the new revision, or None if it failed or the outcome is unknown."""
        headers = {**headers, Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(revision)}
        try:
            with _expecting(_WRONG_REVISION):
                return (await self.api.publish(subject, data, headers=headers)).seq
        except FAILURES as error:
            self.on_error(_cause(error))
            await asyncio.sleep(RETRY)
        return None

    async def append(
        self, subject: str, data: bytes, guard: Guard | None = None, headers: dict[str, str] | None = None
    ) -> int:
        """Returns its place in the stream. If an answer is lost, it may be stored twice."""

        async def request() -> int:
            if guard:
                await guard()
            return (await self.api.publish(subject, data, headers=headers)).seq

        return await self.persist(request)

    async def purge(self, subject: str, last: int) -> None:
        """Deletes the subject's messages up to that position, which is included."""
        if last:  # NATS reads `seq=1` as no limit at all
            await self.persist(lambda: self.api.purge_stream(stream_of(subject), seq=last + 1, subject=subject))

    async def delete(self, subject: str, positions: Iterable[int]) -> None:
        """Deletes a few single messages. A purge would search every file of the stream for them."""

        async def request(position: int) -> None:
            with _expecting(*_ALREADY_DELETED):
                await self._call(f"STREAM.MSG.DELETE.{stream_of(subject)}", seq=position, no_erase=True)

        await asyncio.gather(*(self.persist(partial(request, position)) for position in positions))

    async def _call(self, verb: str, **arguments: object) -> dict[str, Any]:
        """A request to JetStream's API, for the fields that nats-py has no name for."""
        reply = await self.nats.request(f"$JS.API.{verb}", msgspec.json.encode(arguments), TIMEOUT)
        answer = msgspec.json.decode(reply.data, type=dict[str, Any])
        if "error" in answer:
            APIError.from_error(answer["error"])
        return answer


@contextmanager
def _expecting(*codes: int) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if error.err_code not in codes:
            raise


def _cause(error: Exception) -> str:
    if isinstance(error, APIError):
        if error.description == "maximum bytes exceeded":  # tomd limits no other stream
            return LOG_IS_FULL
        return error.description or "JetStream does not answer; is it turned on, and are most of its servers up?"
    return str(error)
