"""The interface of a language model that scores and samples continuations of a prompt."""

from typing import Any, Protocol

Lines = tuple[str, ...]

PLACEHOLDER_CHAT = [{"role": "user", "content": "@@@"}]
NO_THINKING: dict[str, Any] = {"enable_thinking": False}  # for chat templates; or a reply opens with a thought
PLAIN_FRAME = "User: ", "\nAssistant:\n"


class ControlText(str):
    """A piece of the model's chat template. Its special tokens count as such, while those in other text do not."""


def split_frame(rendered: str) -> tuple[str, str]:
    """The text before and after the user's turn, given the chat template's rendering of PLACEHOLDER_CHAT."""
    opening, _, closing = rendered.partition(PLACEHOLDER_CHAT[0]["content"])
    if closing.rstrip().endswith("<think>"):  # a template with no switch for it, such as DeepSeek-R1's
        closing += "\n</think>\n\n"
    return (ControlText(opening), ControlText(closing)) if opening and closing else PLAIN_FRAME


class Completer(Protocol):
    """A language model that continues a prompt.

    A prompt is a tuple of lines, so that prompts which begin with the same lines can share a cache. `agent` is used
    only for fair scheduling, and never reaches the model.
    """

    method: str

    async def frame(self) -> tuple[str, str]:
        """The lines that go before and after a user's turn."""

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        """The log-probability of each ending."""

    async def sample(self, agent: str, prompt: Lines, count: int, max_tokens: int) -> list[str]:
        """Samples up to `count` endings, each as far as the end of its line. A count of one decodes greedily."""
