"""A language model that runs in this process, on Hugging Face transformers."""

import asyncio
from typing import Any, cast

import torch
import transformers
from more_itertools import chunked
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tomd.inference.llm.completer import NO_THINKING, PLACEHOLDER_CHAT, Lines, split_frame
from tomd.inference.llm.decoding import Jobs, TreeJobs
from tomd.inference.llm.errors import LlmError
from tomd.inference.llm.int8_decoder import Int8Decoder
from tomd.inference.llm.job_runner import JobRunner
from tomd.inference.llm.kv_cache import Decoder
from tomd.inference.llm.line_tokenizer import LineTokenizer
from tomd.inference.llm.plain_passes import PlainJobs
from tomd.inference.llm.prefix_tree import PrefixTree
from tomd.inference.llm.progress import Progress
from tomd.inference.llm.transformers_decoder import TransformersDecoder

ENDINGS_A_JOB = 32
EXACT, ROUNDED = 1e-4, 0.05  # the share by which a decoder may miss the trial's score, in float32 and in fewer bits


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
    """A completer on the fastest decoder that gives the model's true scores, or on plain passes if none does."""

    def __init__(self, name: str, cache_bytes: float, progress: Progress | None = None) -> None:
        try:
            model, tokenizer = load_model(name, progress := progress or Progress())
            chat = tokenizer.chat_template and tokenizer.apply_chat_template(
                PLACEHOLDER_CHAT, tokenize=False, add_generation_prompt=True, **NO_THINKING
            )
            plain = PlainJobs(model, lines := LineTokenizer(tokenizer, model))
            decoder = _best_decoder(model, plain, progress)
        except Exception as error:  # each architecture, file format and device has errors of its own
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise LlmError(f"llm.model {name!r} cannot be loaded: {cause}") from error
        self.tree = PrefixTree(decoder or TransformersDecoder(model), lines, cache_bytes)
        self._jobs: Jobs = TreeJobs(self.tree) if decoder else plain
        self._runner, self._frame = JobRunner(self.tree), split_frame(str(chat))
        sharing, bits = " with no shared prefixes" * (not decoder), " in 8 bits" * isinstance(decoder, Int8Decoder)
        self.method = f"token scoring{sharing} on {model.device}{bits}"

    async def frame(self) -> tuple[str, str]:
        return self._frame

    async def score(self, agent: str, prompt: Lines, endings: list[str]) -> list[float]:
        jobs = (self._jobs.score(prompt, part) for part in chunked(endings, ENDINGS_A_JOB))
        parts = await asyncio.gather(*(self._runner.submit(agent, job) for job in jobs))
        return [score for part in parts for score in part]

    async def sample(self, agent: str, prompt: Lines, count: int, max_tokens: int) -> list[str]:
        return cast(list[str], await self._runner.submit(agent, self._jobs.sample(prompt, count, max_tokens)))

    async def run(self) -> None:
        """Serves requests until cancelled."""
        await self._runner.run()


def _best_decoder(model: PreTrainedModel, plain: PlainJobs, progress: Progress) -> Decoder | None:
    if Int8Decoder.suits(model) and plain.agrees_with(int8 := Int8Decoder(model, progress.bar("loading")), ROUNDED):
        return int8
    own, tolerance = TransformersDecoder(model), EXACT if model.dtype == torch.float32 else ROUNDED
    return own if TransformersDecoder.suits(model) and plain.agrees_with(own, tolerance) else None
