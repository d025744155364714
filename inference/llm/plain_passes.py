"""Scoring and sampling with a model whose prefixes cannot be shared, such as one with state-space layers."""

import math
from typing import Any

import torch
from torch import Tensor

from tomd.inference.llm.completer import Lines
from tomd.inference.llm.decoding import TEMPERATURE, TOP_K, Job, TreeJobs, finite
from tomd.inference.llm.kv_cache import Decoder
from tomd.inference.llm.line_tokenizer import LineTokenizer, first_lines
from tomd.inference.llm.prefix_tree import PrefixTree

_TRUNK, _ENDING = ("A cook is in a kitchen.\n", "- takes a pan\n"), " fry an egg.\n"
_TRIAL = [(*_TRUNK, "So they sleep.\n"), ("Elsewhere.\n", "So they fry.\n"), (*_TRUNK, "So they")]


class PlainJobs:
    """Jobs that keep no state, and give each text a forward pass of its own. They suit any causal model.

    Each first yields no nodes, since what follows a yield is run off the event loop.
    """

    def __init__(self, model: Any, tokenizer: LineTokenizer) -> None:
        self._model, self._tokenizer = model, tokenizer

    def score(self, prompt: Lines, endings: list[str]) -> Job[list[float]]:
        yield []
        return [self.log_p(prompt, ending) for ending in endings]

    def sample(self, prompt: Lines, count: int, max_tokens: int) -> Job[list[str]]:
        yield []
        tokens = self._tokens(prompt).expand(count, -1)
        options = {"top_k": TOP_K if count > 1 else 1, "top_p": 1.0, "temperature": TEMPERATURE, "do_sample": True}
        with torch.random.fork_rng():
            torch.manual_seed(0)
            whole = self._model.generate(
                tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=max_tokens, use_cache=True, **options
            )
        return first_lines(list(map(self._tokenizer.decode, whole[:, tokens.shape[1] :].tolist())))

    @torch.inference_mode()
    def log_p(self, prompt: Lines, ending: str) -> float:
        start, tokens = len(self._tokens(prompt)), self._tokens((*prompt, ending))
        logits = self._model(tokens[None, :-1], use_cache=False).logits[0, start - 1 :]
        return finite(-float(torch.nn.functional.cross_entropy(logits.float(), tokens[start:], reduction="sum")))

    def agrees_with(self, decoder: Decoder, tolerance: float) -> bool:
        """Whether a prefix tree on this decoder gives the model's true score in a trial."""
        tree = PrefixTree(decoder, self._tokenizer, math.inf)
        try:
            tree.read([tree.branch(_TRIAL[0])])
            nodes = next(job := TreeJobs(tree).score(_TRIAL[2], [_ENDING]))
            job.send(tree.read([tree.branch(_TRIAL[1]), *nodes])[1:])
        except StopIteration as done:
            return math.isclose(done.value[0], self.log_p(_TRIAL[2], _ENDING), rel_tol=tolerance)
        except Exception:  # a model that cannot take the mask or the cache may fail in any way
            pass
        return False

    def _tokens(self, text: Lines) -> Tensor:
        tokens = list[int]()
        for line in text:
            tokens += self._tokenizer.encode(line, len(tokens))
        return torch.tensor(tokens, device=self._model.device)
