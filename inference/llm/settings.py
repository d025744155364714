"""The `[llm]` section of the settings."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qs, urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from tomd.clients.messages import MAX_CONTEXT, MAX_GOALS, MAX_NAME

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_QUESTION_MODEL = "ibm-granite/granite-3.3-2b-instruct"
DEFAULT_EMBEDDINGS = "Xenova/all-MiniLM-L6-v2"

Positive = Annotated[float, Meta(gt=0, le=1e12)]
GoalText = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]


class LlmSettings(Struct):
    """The settings that say which language model to use, where it runs, and how much it may be asked."""

    model: str = ""  # empty when text is turned off
    cache_mb: Annotated[float, Meta(ge=0)] = 2_048.0
    discovery: bool = False
    url: str | None = None
    key_file: str | None = None
    concurrency: Annotated[int, Meta(ge=1, le=4_096)] = 32
    timeout: Annotated[float, Meta(gt=0, le=3_600)] = 60.0
    tokens_an_hour: Annotated[float, Meta(gt=0)] = 20e6
    embeddings: str = DEFAULT_EMBEDDINGS  # empty to compare texts by their spelling alone
    examples: str | None = None
    goals: (
        Annotated[list[GoalText], Meta(max_length=MAX_GOALS)]
        | Annotated[dict[GoalText, Positive], Meta(max_length=MAX_GOALS)]
    ) = []
    context: Annotated[str, Meta(max_length=MAX_CONTEXT)] = ""
    question_model: str = ""

    def __post_init__(self) -> None:
        url = urlsplit(self.url or "http://unused")
        # A URL is shown in many places, so its query may hold nothing but Azure's version.
        query = parse_qs(url.query, keep_blank_values=True).keys() - {"api-version"}
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc or query:
            raise ValueError("llm.url is like http://127.0.0.1:8000/v1, and holds no key; see llm.key_file")

    def with_models(self) -> "LlmSettings":
        """The settings with both models named. The default for actions is too small to answer questions."""
        model = self.model or DEFAULT_MODEL
        return replace(
            self,
            model=model,
            question_model=self.question_model or (model if self.model or self.url else DEFAULT_QUESTION_MODEL),
        )

    def for_questions(self) -> "LlmSettings | None":
        """The settings of the model that answers questions, or None if that is the same one."""
        return replace(self, model=self.question_model) if self.question_model not in ("", self.model) else None

    def endpoint(self, path: str) -> str:
        """The URL of one of the server's calls. `url` may be that of its chat call, which is what Azure shows."""
        url = urlsplit(self.url or "")
        base = url.path.rstrip("/").removesuffix("/chat/completions") if url.path.strip("/") else "/v1"
        return url._replace(path=f"{base}/{path}").geturl()

    def key(self) -> str:
        return checked_key(Path(self.key_file).read_text() if self.key_file else os.environ.get("TOMD_LLM_KEY", ""))


def checked_key(key: str) -> str:
    """The key without the space around it. Raises ValueError if it cannot go in an HTTP header."""
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("the LLM's key must be one line of ASCII")
    return key
