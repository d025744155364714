"""What HTTP answers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tomd.daemon.asker import Asker
from tomd.daemon.board import Board
from tomd.daemon.inbox import Inbox, Message
from tomd.daemon.ledger import Ledger, in_parts
from tomd.daemon.metrics import Metrics
from tomd.daemon.web import views
from tomd.inference.messages import ENCODERS, EVENTS, Refusal
from tomd.inference.model import Model
from tomd.inference.schemas import SCHEMAS

HTTP = "http"
PAGE = Path(__file__).with_name("page")
MAX_STREAMS, MAX_POSTS = 100, 256  # at once
STUCK = 60.0  # seconds for which a stream's reader may take nothing
HEARTBEAT, PAUSE = 15.0, 0.02  # seconds: between signs of life on a quiet stream, and between writes on a busy one


class Api:
    def __init__(
        self,
        inbox: Inbox,
        board: Board,
        ledger: Ledger,
        metrics: Metrics,
        model: Model | None,
        asker: Asker,
        trouble: Callable[[], str | None],
    ) -> None:
        self._inbox, self._board, self._ledger, self._metrics, self._trouble = inbox, board, ledger, metrics, trouble
        self._asker, self._posts = asker, 0
        self.use(model)

    def use(self, model: Model | None) -> None:
        self._model, self._sketch = model, b""

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.get("/", partial(_file, PAGE / "index.html")),
            web.static("/page", PAGE),
            web.get("/healthz", _always(lambda: web.Response(text="ok\n"))),
            web.get("/readyz", self._readiness),
            web.get("/metrics", self._prometheus),
            web.get("/v1/goals", self._everyone),
            web.get("/v1/goals/{agent:.+}", self._posterior),
            web.get("/v1/stream", self._stream),
            web.post("/v1/events", self._post),
            web.post("/v1/events/{agent:.+}", self._post),
            web.post("/v1/ask", self._ask),
            web.get("/v1/agents/{agent:.+}", self._agent),
            web.get("/v1/status", self._status),
            web.get("/v1/site", self._site),
            *(web.get(f"/v1/schemas/{name}.json", _always(partial(_json, each))) for name, each in SCHEMAS.items()),
        ]

    async def _readiness(self, _: web.Request) -> web.Response:
        trouble = self._trouble()
        return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ready'}\n")

    async def _prometheus(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _everyone(self, _: web.Request) -> web.Response:
        posteriors = list[bytes]()
        for names in in_parts(list(self._board.posteriors), 2_000):
            posteriors += filter(None, map(self._board.json, names))
            await asyncio.sleep(0)
        return web.Response(body=b"[%b]" % b",".join(posteriors), content_type="application/json")

    async def _posterior(self, request: web.Request) -> web.Response:
        return web.Response(body=self._board.json(self._shown(request)), content_type="application/json")

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        """Server-sent events: everyone's latest, then each change."""
        if len(self._board.watchers) >= MAX_STREAMS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_STREAMS} streams are open already\n")
        response, only = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), request.query.get("agent")
        with self._board.watch() as watcher:
            await response.prepare(request)
            await response.write(b"retry: 1000\n\n")
            while True:
                with anyio.move_on_after(HEARTBEAT):
                    await watcher.has_news.wait()
                if not watcher.has_news.is_set():
                    await response.write(b":\n\n")
                changed, watcher.changed = watcher.changed, {}
                watcher.has_news.clear()
                for names in in_parts(changed if only is None else changed.keys() & {only}, 2_000):
                    with anyio.move_on_after(STUCK) as writing:
                        await response.write(b"".join(map(self._server_event, names)))
                    if writing.cancelled_caught:
                        raise ConnectionAbortedError
                    await asyncio.sleep(0)
                await anyio.sleep(PAUSE)

    def _server_event(self, name: str) -> bytes:
        if posterior := self._board.json(name):
            return b"data: %b\n\n" % posterior
        return b"event: cleared\ndata: %b\n\n" % ENCODERS["json"]({"agent": name})

    async def _post(self, request: web.Request) -> web.Response:
        """Answers once the events are on disk."""
        if self._posts >= MAX_POSTS or not self._inbox.has_room.is_set() or self._ledger.is_stalled:
            raise web.HTTPServiceUnavailable(text="no events can be taken just now\n", headers={"Retry-After": "1"})
        topic, committed = f"{EVENTS}/{request.match_info.get('agent', '')}", asyncio.Event()
        self._posts += 1
        try:
            message = Message(topic, await request.read() or b" ", acknowledge=committed.set, source=HTTP)
            self._inbox.put(message)
            await committed.wait()
        finally:
            self._posts -= 1
        refused = [
            {"index": index, "reason": item.reason, "hint": item.detail}
            for index, item in enumerate(message.items)
            if isinstance(item, Refusal)
        ]
        accepted = len(message.items) - len(refused)
        return _json({"accepted": accepted, "refused": refused}, 400 if refused and not accepted else 200)

    async def _ask(self, request: web.Request) -> web.Response:
        status, body = await self._asker.ask(await request.read())
        return _json(body, status)

    async def _agent(self, request: web.Request) -> web.Response:
        agent = self._ledger.agent(self._shown(request))
        past = await views.past(agent, self._model) if "past" in request.query else None
        self._shown(request)  # it may have been forgotten meanwhile
        return _json(views.detail(agent) | {"past": past})

    async def _status(self, _: web.Request) -> web.Response:
        sources = {
            source: {outcome: tally for outcome, tally in tallies.items() if tally.count}
            for source, tallies in self._metrics.sources.items()
        }
        state = {"trouble": self._trouble(), "reloads": self._metrics.totals["reloads"], "llm": self._asker.has_llm}
        return _json({"now": time.time(), **state, "sources": sources})

    async def _site(self, _: web.Request) -> web.Response:
        if not (model := self._model):
            return _json(None)
        sketch = self._sketch or ENCODERS["json"](await anyio.to_thread.run_sync(views.sketch, model.site))
        self._sketch = sketch if model is self._model else b""
        return web.Response(body=sketch, content_type="application/json")

    def _shown(self, request: web.Request) -> str:
        if (name := request.match_info["agent"]) not in self._board.posteriors:
            raise web.HTTPNotFound(text="no such agent is being followed\n")
        return name


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=ENCODERS["json"](body), status=status, content_type="application/json")


def _always(respond: Callable[[], web.Response]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handler(_: web.Request) -> web.Response:
        return respond()

    return handler


async def _file(path: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(path)
