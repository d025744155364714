"""One browser serves all these tests, so they share an event loop too."""

import asyncio
from functools import partial

import pytest
import pytest_asyncio

from tests.browser import chromium, open_page
from tests.scripted import Scripted
from tests.support import Daemon


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def visit():
    async with chromium() as browser:
        yield partial(open_page, browser)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def text_daemon(tmp_path_factory):
    """A daemon with no site. Its `llm` is scripted."""
    async with Scripted("openai").serving() as server:
        with Daemon(tmp_path_factory.mktemp("text"), None, llm={"url": server.url, "model": "sage-1"}) as service:
            service.llm = server
            yield await asyncio.to_thread(service.start)


@pytest.fixture
def llm(text_daemon):
    """The scripted server, whose faults last for one test."""
    fault, gate = text_daemon.llm.fault, text_daemon.llm.gate
    yield text_daemon.llm
    text_daemon.llm.fault, text_daemon.llm.gate = fault, gate
