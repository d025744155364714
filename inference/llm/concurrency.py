"""Runs calls to a language model concurrently."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def gather_or_cancel(*calls: Coroutine[Any, Any, Any]) -> list[Any]:
    """Like `asyncio.gather`, except that the first call to fail cancels the rest."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return list(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
