"""The `[privacy]` section of the settings: who may be followed, and under what name.

With a key, an agent is stored and published under a pseudonym, which is an HMAC of its real name. The real name is
stored too, but sealed with that key. So whoever has the key can apply new settings to stored agents, and can find all
of one person's devices.
"""

import fnmatch
import hashlib
import hmac
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from msgspec import Struct

SHORTEST_KEY = 16  # bytes
PSEUDONYM_LENGTH = 20
_PSEUDONYM = re.compile(f"[0-9a-f]{{{PSEUDONYM_LENGTH}}}")
_PADDING = 32  # bytes; a sealed name's length tells little of the name's


class Privacy(Struct):
    """The `[privacy]` section, as it is written."""

    allow: list[str] | None = None
    pseudonym_key_file: str | None = None
    former_key_file: str | None = None
    own_places: bool = False


class Identity(NamedTuple):
    """The name under which an agent is stored, and its real name if that is another."""

    name: str
    sealed: bytes | None = None  # empty for a real name that only looks like a pseudonym


class Pseudonyms:
    """The pseudonyms that one key gives."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESSIV(hmac.digest(key, b"\0seal", "sha512"))  # no name has a null character

    @classmethod
    def read(cls, path: str) -> "Pseudonyms":
        key = Path(path).read_bytes().rstrip(b"\r\n")
        if len(key) < SHORTEST_KEY:
            raise ValueError(f"{path}: a pseudonym key needs {SHORTEST_KEY} bytes; use `openssl rand -hex 32`")
        return cls(key)

    def identity(self, real_name: str) -> Identity:
        text = real_name.encode()
        pseudonym = hmac.digest(self._key, text, "sha256").hex()[:PSEUDONYM_LENGTH]
        return Identity(pseudonym, self._cipher.encrypt(text + bytes(-len(text) % _PADDING), None))

    def unseal(self, sealed: bytes) -> str | None:
        """None if it was sealed with another key."""
        try:
            return self._cipher.decrypt(sealed, None).rstrip(b"\0").decode()
        except InvalidTag:
            return None


class PrivacyPolicy:
    """Applies the `[privacy]` settings to names."""

    def __init__(self, settings: Privacy) -> None:
        patterns = ["*"] if settings.allow is None else settings.allow
        self.allows = re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match
        self.is_open = settings.allow is None and not settings.pseudonym_key_file  # everyone keeps their own name
        files = (settings.pseudonym_key_file, settings.former_key_file)
        self._current, self._former = (Pseudonyms.read(file) if file else None for file in files)
        self.identity = lru_cache(maxsize=2**17)(self._identity)
        keys = [each and each.identity("tomd").name for each in (self._current, self._former)]
        self.fingerprint = hashlib.sha256(msgspec.json.encode([settings.allow, keys])).hexdigest()[:16]

    def name(self, real_name: str) -> str:
        """The name under which the agent is stored and published."""
        return self.identity(real_name).name

    def names(self, real_name: str) -> set[str]:
        """Every name under which the agent may have been stored, by these settings or the former key."""
        return {real_name, *(each.identity(real_name).name for each in (self._current, self._former) if each)}

    def excluded_identity(self, real_name: str, salt: bytes) -> Identity:
        """How an agent that is no longer allowed is stored until it expires. The store's salt can stand in as a key."""
        return (self._current or Pseudonyms(salt)).identity(real_name)

    def real_name(self, identity: Identity, salt: bytes) -> str | None:
        """None if the agent is stored under a pseudonym that no known key explains."""
        if not identity.sealed:
            return None if identity.sealed is None and _PSEUDONYM.fullmatch(identity.name) else identity.name
        keys = (self._current, self._former)
        names = (each.unseal(identity.sealed) for each in keys if each)
        return next(filter(None, names), None) or Pseudonyms(salt).unseal(identity.sealed)

    def _identity(self, real_name: str) -> Identity:
        if self._current:
            return self._current.identity(real_name)
        return Identity(real_name, b"" if _PSEUDONYM.fullmatch(real_name) else None)


def owners(real_name: str) -> list[str]:
    """The name and those above it. `ada/phone` belongs to `ada`."""
    levels = real_name.split("/")
    return ["/".join(levels[: depth + 1]) for depth in range(len(levels))]
