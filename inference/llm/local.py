"""A language model that runs in this process, on Hugging Face transformers."""

import asyncio
import math
from typing import Any, NamedTuple

import anyio.to_thread
import torch
import transformers
from more_itertools import chunked
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tomd.inference.llm import int8
from tomd.inference.llm.completer import NO_THINKING, PLACEHOLDER_CHAT, Lines, split_frame
from tomd.inference.llm.errors import LlmError, UnsupportedCall
from tomd.inference.llm.fair_queue import FairQueue, resolve
from tomd.inference.llm.plain_passes import PlainPasses, shares_prefixes
from tomd.inference.llm.prefix_cache import PrefixNode, PrefixTree
from tomd.inference.llm.progress import Progress
from tomd.inference.llm.usage import USAGE, Usage, record_usage

ENDINGS_A_JOB = 32
# Every new token of a pass looks at every token of it, so a pass that is too wide costs more than it saves.
NEW_TOKENS, ALL_TOKENS = 512, 2_048


class _Job(NamedTuple):
    prompt: Lines
    endings: list[str]
    usage: Usage | None
    samples: int = 0
    max_tokens: int = 0


_Turn = tuple[_Job, asyncio.Future[list[Any]]]


def load_model(name: str, progress: Progress | None = None) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Loads a model and its tokenizer. `name` is a model on the Hugging Face hub, or a folder."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    device, can = "cuda" if torch.cuda.is_available() else "cpu", torch.cpu.get_capabilities()
    dtype = torch.bfloat16 if device == "cuda" or can.get("avx512_bf16") or can.get("amx_bf16") else torch.float32
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        name,
        dtype=dtype,
        use_safetensors=True,
        trust_remote_code=False,
        tqdm_class=(progress or Progress()).bar("downloading"),
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return model.to(device).eval(), tokenizer


class LocalModel:
    """A completer that batches the requests of all waiting agents into one forward pass, which runs in a thread."""

    def __init__(self, name: str, cache_bytes: float, progress: Progress | None = None) -> None:
        try:
            model, tokenizer = load_model(name, progress := progress or Progress())
            chat = tokenizer.chat_template and tokenizer.apply_chat_template(
                PLACEHOLDER_CHAT, tokenize=False, add_generation_prompt=True, **NO_THINKING
            )
            if is_quantised := int8.suits(model):
                int8.quantise(model, progress.bar("loading"))
            kind = PrefixTree if shares_prefixes(model, tokenizer) else PlainPasses
            self.tree, self._frame = kind(model, tokenizer, cache_bytes), split_frame(str(chat))
        except Exception as error:  # each architecture, file format and device has errors of its own
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise LlmError(f"llm.model {name!r} cannot be loaded: {cause}") from error
        self.method = f"{self.tree.method} on {self.tree.device}{' in 8 bits' * is_quantised}"
        self._queue = FairQueue[_Job, list[Any]]()

    async def frame(self) -> tuple[str, str]:
        return self._frame

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        parts = chunked(endings, ENDINGS_A_JOB)
        answers = [self._queue.ask(agent, _Job(prompt, part, USAGE.get())) for part in parts]
        return [score for part in await asyncio.gather(*answers) for score in part]

    async def sample(self, agent: str, prompt: Lines, count: int, max_tokens: int) -> list[str]:
        return await self._queue.ask(agent, _Job(prompt, [], USAGE.get(), count, max_tokens))

    async def run(self) -> None:
        """Serves requests until cancelled."""
        while True:
            await self._serve([await self._queue.next()], takes_more=True)
            self.tree.trim()

    async def _serve(self, turns: list[_Turn], takes_more: bool) -> None:
        """Answers the turn in one pass, together with any that it `takes_more` from the queue."""
        lines = set[PrefixNode]()
        try:
            paths = [self._add(lines, turns[0][0])]
            while takes_more and _has_room(lines, turns[-1][0]) and (turn := self._queue.next_now()):
                turns.append(turn)
                paths.append(self._add(lines, turn[0]))
            results = await anyio.to_thread.run_sync(self._answer, [job for job, _ in turns], paths)
        except Exception as error:
            if len(turns) == 1:
                failure = UnsupportedCall(f"the model failed with {type(error).__name__}")
                resolve(turns[0][1], error if isinstance(error, LlmError) else failure)
            else:
                for each in turns:  # so that one agent's text fails nobody else's
                    await self._serve([each], takes_more=False)
        else:
            for (_, answer), result in zip(turns, results):
                resolve(answer, result)

    def _add(self, lines: set[PrefixNode], job: _Job) -> list[list[PrefixNode]]:
        """Adds the job's lines to those of the pass, and returns its paths. A pass counts as one call."""
        paths = [self.tree.path((*job.prompt, ending)) for ending in job.endings]
        added = {line for path in paths for line in path} - lines
        record_usage(job.usage, sum(len(line) for line in added if line.state is None), calls=not lines)
        lines |= added
        return paths

    def _answer(self, jobs: list[_Job], paths: list[list[list[PrefixNode]]]) -> list[list[Any]]:
        self.tree.read(path for own in paths for path in own)
        if not all(math.isfinite(path[-1].log_p) for own in paths for path in own):
            raise UnsupportedCall("the model's probabilities are not finite")
        return [self._sample(job) if job.samples else [path[-1].log_p for path in own] for job, own in zip(jobs, paths)]

    def _sample(self, job: _Job) -> list[str]:
        before, endings = self.tree.tokens_read, self.tree.sample(job.prompt, job.samples, job.max_tokens)
        record_usage(job.usage, self.tree.tokens_read - before, calls=0)
        return endings


def _has_room(lines: set[PrefixNode], last: _Job) -> bool:
    new = sum(len(line) for line in lines if line.state is None)
    return not last.samples and new < NEW_TOKENS and sum(map(len, lines)) < ALL_TOKENS
