"""The `[privacy]` section of the settings: who may be followed, and under what name."""

import fnmatch
import hmac
import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

SHORTEST_KEY = 16  # bytes


class Privacy(Struct):
    allow: list[str] | None = None
    pseudonym_key_file: str | None = None

    def allows(self) -> Callable[[str], object]:
        if self.allow is None:
            return lambda agent: True
        return re.compile("|".join(map(fnmatch.translate, self.allow)) or "(?!)").match

    def names(self) -> Callable[[str], str]:
        """Gives the name under which an agent is stored and published."""
        if not self.pseudonym_key_file:
            return str
        key = Path(self.pseudonym_key_file).read_bytes().rstrip(b"\r\n")
        if len(key) < SHORTEST_KEY:
            raise ValueError(f"privacy.pseudonym_key_file needs {SHORTEST_KEY} bytes; use `openssl rand -hex 32`")
        return lambda agent: hmac.digest(key, agent.encode(), "sha256")[:10].hex()
