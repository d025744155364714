"""Scores texts with a model whose prefixes cannot be shared, such as one with state-space layers."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tomd.inference.llm.completer import Lines
from tomd.inference.llm.prefix_cache import (
    FULL,
    SLIDING,
    TEMPERATURE,
    TOP_K,
    PrefixNode,
    PrefixTree,
    first_lines,
    layer_types,
)

_TRUNK = ("A cook is in a kitchen.\n", "- takes a pan\n")
_TRIAL = [(*_TRUNK, "So they sleep.\n"), ("Elsewhere.\n", "So they fry.\n"), (*_TRUNK, "So they fry an egg.\n")]


class PlainPasses(PrefixTree):
    """A prefix tree that keeps no state, and gives each text a forward pass of its own. It suits any causal model."""

    method = "token scoring with no shared prefixes"

    @torch.inference_mode()
    def read(self, paths: Iterable[list[PrefixNode]]) -> None:
        for path in paths:
            tokens, size = self._tokens(path), len(path[-1])
            logits = self._model(tokens[None, :-1], use_cache=False).logits[0, -size:]
            path[-1].log_p = -float(torch.nn.functional.cross_entropy(logits.float(), tokens[-size:], reduction="sum"))
            self.tokens_read += len(tokens) - 1

    @torch.inference_mode()
    def sample(self, text: Lines, count: int, max_tokens: int) -> list[str]:
        model: Any = self._model
        prompt = self._tokens(self.path(text)).expand(count, -1)
        options = {"top_k": TOP_K if count > 1 else 1, "top_p": 1.0, "temperature": TEMPERATURE, "do_sample": True}
        with torch.random.fork_rng():
            torch.manual_seed(0)
            tokens = model.generate(
                prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=max_tokens, use_cache=True, **options
            )
        self.tokens_read += tokens.numel()
        return first_lines(self._decode(tokens[:, prompt.shape[1] :]))

    def trim(self) -> None:
        self._lines.clear()

    def _tokens(self, path: list[PrefixNode]) -> Tensor:
        tokens = [token for line in path for token in line.tokens[:-1]]
        return torch.tensor([*tokens, path[-1].tokens[-1]], device=self.device)


def shares_prefixes(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether a `PrefixTree` gives this model's true scores. Its layers must allow it, and a trial must confirm it."""
    # A model outside the common attention interface may have a mask of its own, such as GPT-Neo's local window.
    if layer_types(model) - {FULL, SLIDING} or not model._supports_attention_backend:
        return False
    tree, plain = PrefixTree(model, tokenizer, math.inf), PlainPasses(model, tokenizer, 0)
    try:
        ours, theirs = ([each.path(text) for text in _TRIAL] for each in (tree, plain))
        tree.read(ours[:1])
        tree.read(ours[1:])
    except Exception:  # a model that cannot take the mask or the cache may fail in any way
        return False
    plain.read(theirs[-1:])
    tolerance = 1e-4 if model.dtype == torch.float32 else 0.05
    return math.isclose(ours[-1][-1].log_p, theirs[-1][-1].log_p, rel_tol=tolerance)
