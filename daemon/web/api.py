"""The HTTP API: health, metrics, posteriors, events and questions."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
from aiohttp import web
from more_itertools import chunked
from msgspec import Raw
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tomd.clients.errors import Unavailable
from tomd.clients.messages import ENCODERS, EVENTS, Refusal
from tomd.clients.schemas import SCHEMAS
from tomd.daemon.monitoring.metrics import Metrics
from tomd.daemon.text.questions import QuestionService
from tomd.daemon.web.cache import PosteriorCache, Watcher
from tomd.daemon.web.queries import QueryService, Subject
from tomd.daemon.web.sketch import sketch
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracker import GoalTracker

PAGE = Path(__file__).with_name("page")
MAX_STREAMS, MAX_POSTS = 100, 256  # at once
STUCK = 60.0  # seconds for which a stream's reader may take nothing
HEARTBEAT, PAUSE = 15.0, 0.02  # seconds: between signs of life on a quiet stream, and between writes on a busy one


class Api:
    """The handlers of HTTP's routes."""

    def __init__(
        self,
        queries: QueryService,
        tracker: GoalTracker,
        metrics: Metrics,
        questions: QuestionService,
        trouble: Callable[[], str | None],
    ) -> None:
        self._queries, self._tracker, self._metrics, self._questions = queries, tracker, metrics, questions
        self._trouble, self._posts = trouble, 0
        self._sketch: tuple[SiteModel, bytes] | None = None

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
            web.get("/v1/changes", self._changes),
            web.get("/v1/site", self._site),
            *(web.get(f"/v1/schemas/{name}.json", _always(partial(_json, each))) for name, each in SCHEMAS.items()),
        ]

    async def _readiness(self, _: web.Request) -> web.Response:
        trouble = self._trouble()
        return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ready'}\n")

    async def _prometheus(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _everyone(self, _: web.Request) -> web.Response:
        async with self._queries.everyone() as cache:
            return web.Response(body=await _array(cache, cache.agents()), content_type="application/json")

    async def _changes(self, request: web.Request) -> web.Response:
        """What the page polls. It answers at once, so a tab holds none of the six connections that a browser allows."""
        async with self._queries.everyone() as cache:
            model, now = self._tracker.model, time.time()
            cursor, changed, remaining = cache.since(request.query.get("since", ""))
            news = {"posteriors": Raw(await _array(cache, changed)), "remaining": remaining}
        return _json({"cursor": cursor, "now": now, "site": model.digest if model else None, **news})

    async def _posterior(self, request: web.Request) -> web.Response:
        return await self._look_up("posterior", request)

    async def _agent(self, request: web.Request) -> web.Response:
        query = request.query
        return await self._look_up("past" if "past" in query else "paths" if "paths" in query else "detail", request)

    async def _look_up(self, about: Subject, request: web.Request) -> web.Response:
        if not (body := await self._queries.look_up(about, request.match_info["agent"])):
            raise web.HTTPNotFound(text="no such agent is being followed\n")
        return web.Response(body=body, content_type="application/json")

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        """Server-sent events: everyone's latest, then each change."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        async with self._queries.everyone() as cache:
            if cache.watcher_count >= MAX_STREAMS:
                raise Unavailable(f"{MAX_STREAMS} streams are open already")
            with cache.watch() as watcher:
                await response.prepare(request)
                await response.write(b"retry: 1000\n\n")
                while True:
                    await _send_news(response, cache, watcher, request.query.get("agent"))

    async def _post(self, request: web.Request) -> web.Response:
        """Answers once the events are stored."""
        if self._posts >= MAX_POSTS:
            raise Unavailable(f"{MAX_POSTS} posts are waiting already")
        self._posts += 1
        try:
            topic = f"{EVENTS}/{request.match_info.get('agent', '')}"
            items, is_judged = await self._queries.post(topic, await request.read() or b" ")
        finally:
            self._posts -= 1
        refused, in_part = list[dict[str, object]](), list[dict[str, object]]()
        for index, item in enumerate(items):
            if isinstance(item, Refusal):
                (in_part if item.partial else refused).append(
                    {"index": index, "reason": item.reason, "hint": item.detail}
                )
        accepted = len(items) - len(refused)
        body = {"accepted": accepted, "refused": refused} | ({"partial": in_part} if in_part else {})
        return _json(body, 400 if refused and not accepted else 200 if is_judged else 202)

    async def _ask(self, request: web.Request) -> web.Response:
        status, body = await self._questions.ask(await request.read())
        return _json(body, status)

    async def _status(self, _: web.Request) -> web.Response:
        reloads = {"reloads": self._metrics.totals["reloads"], "reload_error": self._metrics.reload_error}
        llm = {"llm": self._questions.has_llm, "llm_status": self._questions.llm_status()}
        return _json({"trouble": self._trouble(), **reloads, **llm, **await self._queries.status(), "now": time.time()})

    async def _site(self, _: web.Request) -> web.Response:
        if not (model := self._tracker.model):
            return _json(None)
        if not self._sketch or self._sketch[0] is not model:
            self._sketch = model, ENCODERS["json"](await anyio.to_thread.run_sync(sketch, model))
        return web.Response(body=self._sketch[1], content_type="application/json")


async def _array(cache: PosteriorCache, agents: list[str]) -> bytes:
    """The agents' posteriors as a JSON array."""
    posteriors = list[bytes]()
    for names in chunked(agents, 2_000):
        posteriors += filter(None, map(cache.json, names))
        await asyncio.sleep(0)
    return b"[%b]" % b",".join(posteriors)


async def _send_news(response: web.StreamResponse, cache: PosteriorCache, watcher: Watcher, only: str | None) -> None:
    changed = None
    with anyio.move_on_after(HEARTBEAT):
        changed = await watcher.changes()
    if changed is None:
        await response.write(b":\n\n")
    for names in chunked((name for name in changed or () if only in (None, name)), 2_000):
        with anyio.move_on_after(STUCK) as writing:
            await response.write(b"".join(_server_event(cache, name) for name in names))
        if writing.cancelled_caught:
            raise ConnectionAbortedError
        await asyncio.sleep(0)
    await anyio.sleep(PAUSE)


def _server_event(cache: PosteriorCache, name: str) -> bytes:
    if posterior := cache.json(name):
        return b"data: %b\n\n" % posterior
    return b"event: cleared\ndata: %b\n\n" % ENCODERS["json"]({"agent": name})


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=ENCODERS["json"](body), status=status, content_type="application/json")


def _always(respond: Callable[[], web.Response]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handler(_: web.Request) -> web.Response:
        return respond()

    return handler


async def _file(path: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(path)
