"""Listens for HTTP, and decides who may ask.

Loopback is not enough by itself: any page that the user opens can send requests there, and one whose name is made to
resolve to 127.0.0.1 can read the answers. So the browser's account of where a request comes from is checked too.
"""

import hmac
import os
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import anyio
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from tomd.clients.errors import TomdError, Unavailable, fault
from tomd.clients.messages import MAX_MESSAGE_BYTES
from tomd.daemon.settings.sections import HttpSettings, is_loopback, joined

_OPEN = ("/healthz", "/readyz")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

log = structlog.get_logger()


@asynccontextmanager
async def http_server(settings: HttpSettings, routes: list[web.AbstractRouteDef]) -> AsyncIterator[None]:
    password, (host, port), tls = settings.password(), settings.address(), settings.tls()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _OPEN:
            _check(request, password)
        try:
            return await handler(request)
        except (web.HTTPException, ConnectionError):
            raise
        except Unavailable as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n", headers={"Retry-After": "1"}) from error
        except Exception as error:
            log.error("request failed", detail=fault(error))
            raise web.HTTPInternalServerError from error

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[guard], client_max_size=MAX_MESSAGE_BYTES + 1)
    app.add_routes(routes)
    app.on_response_prepare.append(add_headers)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise TomdError(f"HTTP cannot listen on {host}:{port}: {cause}; change [http] listen") from error
        log.info("live page", url=f"{'https' if tls else 'http'}://{joined(host, port)}")
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def _check(request: web.Request, password: str | None) -> None:
    if _is_foreign(request):
        raise web.HTTPForbidden(text="a page from another origin may not use tomd\n")
    if password is None:
        if not _is_local(request.host):
            raise web.HTTPForbidden(text="tomd answers only to localhost, unless http.password_file is set\n")
    elif not hmac.compare_digest(_given_password(request), password.encode()):
        # A browser meets a Basic challenge with a dialog. Meanwhile the page could not learn that it must clear itself.
        challenge = 'Bearer realm="tomd"' if "Tomd-Page" in request.headers else 'Basic realm="tomd", charset="UTF-8"'
        raise web.HTTPUnauthorized(headers={"WWW-Authenticate": challenge})


def _is_foreign(request: web.Request) -> bool:
    headers = request.headers
    if "Sec-Fetch-Site" in headers:
        is_link = request.path == "/" and headers.get("Sec-Fetch-Mode") == "navigate"
        return headers["Sec-Fetch-Site"] not in ("same-origin", "none") and not is_link
    return "Origin" in headers and headers["Origin"].partition("://")[2] != request.host


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    return False


def _given_password(request: web.Request) -> bytes:
    """As a bearer token, or by basic authentication under any name."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    with suppress(ValueError):
        return b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.encode()
    return b""
