"""Records of any size in the state stream. One too large for a message is written in parts, and then a head."""

import secrets
from collections.abc import Mapping

from tomd.daemon.cluster.jetstream import MAX_BYTES, STATE, Guard, JetStream, Record
from tomd.daemon.cluster.reader import listing

PARTS = "Tomd-Parts"


class ChunkedRecord:
    """One record, and the revision that it was last known to have."""

    __slots__ = ("_has_parts", "_jetstream", "_revision", "_subject")

    def __init__(self, jetstream: JetStream, subject: str) -> None:
        self._jetstream, self._subject, self._revision, self._has_parts = jetstream, subject, 0, False

    async def read(self) -> bytes | None:
        while (head := await self._head()) and self._has_parts:
            parts = [
                await self._jetstream.get(self._part(f"{head.data.decode()}.{n}"))
                for n in range(int(head.headers[PARTS]))
            ]
            if all(parts):  # or else it was replaced meanwhile
                return b"".join(part.data for part in parts if part)
        return head.data if head else None

    async def write(self, data: bytes, guard: Guard, headers: Mapping[str, str] = {}, sweep: bool = False) -> None:
        """Replaces the record by compare and swap.

        The revision is always learned before `guard` is passed. So a daemon that is frozen just after it cannot
        overwrite its successor's record.
        """
        first, sweep = 0, sweep or self._has_parts
        if has_parts := len(data) > MAX_BYTES:
            token, starts = secrets.token_hex(8), range(0, len(data), MAX_BYTES)
            for number, start in enumerate(starts):
                place = await self._jetstream.append(
                    self._part(f"{token}.{number}"), data[start : start + MAX_BYTES], guard
                )
                first = first or place
            data, headers = token.encode(), {**headers, PARTS: str(len(starts))}
        await guard()
        while not (revision := await self._jetstream.swap(self._subject, data, self._revision, headers)):
            await self._head()
            await guard()
        self._revision, self._has_parts = revision, has_parts
        if sweep or has_parts:
            await self._sweep(first or revision)

    async def delete(self, guard: Guard) -> None:
        if await self._head():
            await guard()
            await self._jetstream.delete(self._subject, [self._revision])
            if self._has_parts:
                await self._sweep(self._revision)

    async def _sweep(self, before: int) -> None:
        """Deletes older parts, those of a write that was cut short among them."""
        parts = [position async for position, _ in listing(self._jetstream, self._part(">")) if position < before]
        await self._jetstream.delete(self._subject, parts)

    async def _head(self) -> Record | None:
        head = await self._jetstream.get(self._subject)
        self._revision, self._has_parts = (head.revision, PARTS in head.headers) if head else (0, False)
        return head

    def _part(self, name: str) -> str:
        return f"{STATE}.part{self._subject.removeprefix(STATE)}.{name}"
