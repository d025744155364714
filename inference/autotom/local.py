"""A language model in this process, on transformers. It works in a thread, on all waiting agents' prompts at once."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import anyio.to_thread
import torch
import transformers
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tomd.inference.autotom.prefixes import Line, PrefixTree
from tomd.inference.autotom.reasoner import LlmError
from tomd.inference.autotom.tokens import MAX_GOAL_TOKENS, Lines
from tomd.inference.autotom.turns import Turns, settle
from tomd.inference.errors import TomdError

ENDINGS_A_TURN = 32
# Every new token of a pass looks at every token of it, so a pass that is too wide costs more than it saves.
NEW_TOKENS, ALL_TOKENS = 512, 2_048


class _Job(NamedTuple):
    prompt: Lines
    endings: list[str]
    samples: int = 0


def load_model(name: str) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """`name` is a model on the Hugging Face hub, or a folder."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    device, can = "cuda" if torch.cuda.is_available() else "cpu", torch.cpu.get_capabilities()
    dtype = torch.bfloat16 if device == "cuda" or can.get("avx512_bf16") or can.get("amx_bf16") else torch.float32
    try:
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, use_safetensors=True, trust_remote_code=False, attn_implementation="sdpa"
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise TomdError(f"llm.model {name!r} cannot be loaded: {str(error).splitlines()[0]}") from error
    if set(getattr(model.config, "layer_types", None) or ()) - {"full_attention"}:
        raise TomdError(
            f"llm.model {name!r} has layers other than full attention; put it behind a server and set llm.url"
        )
    return model.to(device).eval(), tokenizer


class LocalModel:
    def __init__(self, name: str, cache_bytes: float) -> None:
        self.tree = PrefixTree(*load_model(name), cache_bytes)
        self.method = f"token scoring on {self.tree.device}"
        self._turns = Turns[_Job, list[Any]]()

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        parts = (endings[first : first + ENDINGS_A_TURN] for first in range(0, len(endings), ENDINGS_A_TURN))
        answers = [self._turns.ask(agent, _Job(prompt, part)) for part in parts]
        return [score for part in await asyncio.gather(*answers) for score in part]

    async def sample(self, agent: str, prompt: Lines, count: int) -> list[str]:
        return await self._turns.ask(agent, _Job(prompt, [], count))

    async def run(self) -> None:
        """Answers until cancelled."""
        while True:
            turns, lines = [await self._turns.next()], set[Line]()
            while self._has_room(lines, turns[-1][0]) and (turn := self._turns.next_now()):
                turns.append(turn)
            results: Sequence[list[Any] | LlmError]
            try:
                results = await anyio.to_thread.run_sync(self._answer, [job for job, _ in turns])
            except (RuntimeError, IndexError) as error:  # out of memory, or past the model's last position
                results = [LlmError(f"the model failed with {type(error).__name__}")] * len(turns)
            for (_, answer), result in zip(turns, results):
                settle(answer, result)
            self.tree.trim()

    def _has_room(self, lines: set[Line], job: _Job) -> bool:
        """Adds the job's lines to those of the pass."""
        lines.update(line for path in self._paths(job) for line in path)
        new = sum(len(line) for line in lines if line.state is None)
        return not job.samples and new < NEW_TOKENS and sum(map(len, lines)) < ALL_TOKENS

    def _paths(self, job: _Job) -> list[list[Line]]:
        return [self.tree.path((*job.prompt, ending)) for ending in job.endings]

    def _answer(self, jobs: list[_Job]) -> list[list[Any]]:
        paths = [self._paths(job) for job in jobs]
        self.tree.read(path for own in paths for path in own)
        return [
            self.tree.sample(job.prompt, job.samples, MAX_GOAL_TOKENS) if job.samples else [p[-1].log_p for p in own]
            for job, own in zip(jobs, paths)
        ]
