"""Scores many texts with a causal language model, computing what they share only once.

A text is a sequence of lines, and texts that begin alike form a tree. Each line keeps its keys and values. A pass lays
the lines that are new end to end, after the known lines that they depend on, with a mask that lets a line see only its
own ancestors. So there is no padding, and a prefix is neither computed nor stored twice.

A line is fed as the last token of the line before it and then all but its own last, which yields the probability of
exactly its own tokens. In a layer with a sliding window, the mask also hides the ancestors' tokens outside the window.
"""

import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel, PreTrainedTokenizerBase

from tomd.inference.llm.completer import ControlText, Lines
from tomd.inference.llm.errors import UnsupportedCall
from tomd.inference.llm.tokens import ANCHOR, without_anchor

TOP_K, TEMPERATURE = 20, 0.8  # of sampling
DRAFT_TOKENS = 3  # for each token that matches
FULL, SLIDING = "full_attention", "sliding_attention"
MAX_LINE = 1_500  # tokens; only text in a script that the model cannot read comes to more


@dataclass(eq=False)
class PrefixNode:
    """One line of text in the prefix tree, with its log-probability and its part of the KV cache."""

    parent: "PrefixNode | None"
    tokens: list[int]  # as fed, and then its own last
    start: int  # its position in the text
    log_p: float = 0.0
    state: Tensor | None = None  # [layer, key or value, head, token, size]

    def __len__(self) -> int:
        return len(self.tokens) - 1


class PrefixTree:
    """A KV cache for a causal language model, kept as a tree of lines. The least recently used are evicted first."""

    method = "token scoring"

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, max_bytes: float) -> None:
        self._model, self._tokenizer, self._max_bytes = model, tokenizer, max_bytes
        self._lines = OrderedDict[Lines, PrefixNode]()  # least recently used first, and so every line before its parent
        self.device, self.bytes, self.tokens_read = model.device, 0, 0
        self._config, self._anchor = model.config.get_text_config(), tokenizer.encode(ANCHOR, add_special_tokens=False)

    def path(self, text: Lines) -> list[PrefixNode]:
        """The text's lines, added to the tree if they are new."""
        path = list[PrefixNode]()
        for n in range(1, len(text) + 1):
            if (line := self._lines.get(text[:n])) is None:
                line = self._lines[text[:n]] = self._new_line(path[-1] if path else None, text[n - 1])
            path.append(line)
        for n in range(len(text), 0, -1):
            self._lines.move_to_end(text[:n])
        return path

    @torch.inference_mode()
    def read(self, paths: Iterable[list[PrefixNode]]) -> None:
        """Gives every new line of the paths its probability and its state, in one pass."""
        lines = dict.fromkeys(line for path in paths if path[-1].state is None for line in path)
        old, new = ([line for line in lines if (line.state is None) == is_new] for is_new in (False, True))
        if not new:
            return
        sizes, device = [len(line) for line in new], self.device
        output = self._model(
            torch.tensor([[token for line in new for token in line.tokens[:-1]]], device=device),
            position_ids=torch.tensor([[line.start + n for line in new for n in range(len(line))]], device=device),
            attention_mask=self._masks(old, new),
            cache=self._cache(old),
            use_cache=True,  # some models' configurations turn it off
        )
        wanted = torch.tensor([token for line in new for token in line.tokens[1:]], device=device)
        log_p = -torch.nn.functional.cross_entropy(output.logits[0].float(), wanted, reduction="none").cpu()
        layers = output.cache.layers
        states = torch.stack([part[0, :, -sum(sizes) :] for layer in layers for part in (layer.keys, layer.values)])
        for line, own, state in zip(new, log_p.split(sizes), states.unflatten(0, (-1, 2)).split(sizes, 3)):
            line.log_p, line.state = float(own.sum()), state.clone()
            self.bytes += state.nbytes
        self.tokens_read += sum(sizes)

    @torch.inference_mode()
    def sample(self, text: Lines, count: int, max_tokens: int) -> list[str]:
        """Ways in which the text might go on, each up to the end of its line."""
        self.read([path := self.path(text)])
        cache = self._cache(path)
        if count == 1:
            return first_lines([self._decode_greedily(path, cache, max_tokens)])
        cache.batch_repeat_interleave(count)
        token = torch.full((count, 1), path[-1].tokens[-1], device=self.device)
        generator, drawn, endings = torch.Generator(token.device).manual_seed(0), list[Tensor](), [""]
        while len(drawn) < max_tokens and not all("\n" in ending for ending in endings):
            top = self._model(token, cache=cache, use_cache=True).logits[:, -1].float().topk(TOP_K)
            token = top.indices.gather(
                1, torch.multinomial((top.values / TEMPERATURE).softmax(1), 1, generator=generator)
            )
            drawn.append(token)
            endings = self._decode(torch.cat(drawn, 1))
        self.tokens_read += count * len(drawn)
        return first_lines(endings)

    def trim(self) -> None:
        while self.bytes > self._max_bytes:
            state = self._lines.popitem(last=False)[1].state
            self.bytes -= 0 if state is None else state.nbytes

    def _decode_greedily(self, path: list[PrefixNode], cache: DynamicCache, max_tokens: int) -> str:
        """Prompt lookup decoding: each pass also checks a draft that is copied from the prompt.

        The result is that of a pass for each token, but text that quotes the prompt needs far fewer.
        """
        tokens = [path[0].tokens[0], *(token for line in path for token in line.tokens[1:])]
        size, text = len(tokens), ""
        while len(tokens) < size + max_tokens and "\n" not in text:
            fed = torch.tensor([[tokens[-1], *(draft := _draft(tokens))]], device=self.device)
            best = self._model(fed, cache=cache, use_cache=True).logits[0].argmax(1).tolist()
            agreed = next((n for n, token in enumerate(draft) if token != best[n]), len(draft))
            tokens += best[: agreed + 1]
            cache.crop(agreed - len(draft))
            self.tokens_read += agreed + 1
            text = self._decode(torch.tensor([tokens[size:]]))[0]
        return text

    def _new_line(self, parent: PrefixNode | None, text: str) -> PrefixNode:
        # What a user wrote stays text, even if it spells one of the model's control tokens.
        is_text = not isinstance(text, ControlText)
        encode = partial(
            self._tokenizer.encode, add_special_tokens=is_text and not parent, split_special_tokens=is_text
        )
        if parent:
            tokens = without_anchor(self._anchor, encode(ANCHOR + text)) or encode(text)
            line = PrefixNode(parent, [parent.tokens[-1], *tokens[-MAX_LINE:]], parent.start + len(parent))
        else:
            line = PrefixNode(None, encode(text)[-MAX_LINE:], 0)
        if line.start + len(line) > (getattr(self._config, "max_position_embeddings", None) or math.inf):
            raise UnsupportedCall("the prompt is longer than the model's context")
        return line

    def _decode(self, tokens: Tensor) -> list[str]:
        return self._tokenizer.batch_decode(tokens, skip_special_tokens=True)

    def _masks(self, old: list[PrefixNode], new: list[PrefixNode]) -> Tensor | dict[str, Tensor]:
        """The attention mask, or one for each kind of layer if the model has both."""
        masks, kinds = {FULL: _mask(old, new)}, layer_types(self._model)
        if SLIDING in kinds:
            positions = torch.cat([line.start + torch.arange(len(line)) for line in old + new])
            distances = positions[-len(masks[FULL]) :, None] - positions
            masks[SLIDING] = masks[FULL] & (distances < self._config.sliding_window)
        masks = {kind: masks[kind].to(self.device)[None, None] for kind in kinds}
        if self._config._attn_implementation == "eager":  # which adds its mask to the scores
            dtype = self._model.dtype
            masks = {kind: (~mask).to(dtype) * torch.finfo(dtype).min for kind, mask in masks.items()}
        return masks if len(kinds) > 1 else masks[kinds.pop()]

    def _cache(self, lines: Sequence[PrefixNode]) -> DynamicCache:
        states = [line.state for line in lines if line.state is not None]
        return DynamicCache([tuple(layer) for layer in torch.cat(states, 3).unsqueeze(2)] if states else None)


def layer_types(model: PreTrainedModel) -> set[str]:
    """The kinds of layer that a model has. One that does not list them has one kind."""
    config = model.config.get_text_config()
    window = getattr(config, "sliding_window", None)
    return set(getattr(config, "layer_types", None) or [SLIDING if window else FULL])


def first_lines(texts: list[str]) -> list[str]:
    """The first line of each text that has a whole one."""
    return [text.partition("\n")[0] for text in texts if "\n" in text]


def _draft(tokens: list[int]) -> list[int]:
    """What followed the last few tokens when they last occurred."""
    for size in (3, 2, 1):
        for end in range(len(tokens) - 1, size, -1):
            if tokens[end - size : end] == tokens[-size:]:
                return tokens[end : end + DRAFT_TOKENS * size]
    return []


def _mask(old: list[PrefixNode], new: list[PrefixNode]) -> Tensor:
    """[new token, every token]: whether the one may attend to the other."""
    index = {line: n for n, line in enumerate(old + new)}
    ancestry = torch.eye(len(index), dtype=torch.bool)
    for line, n in index.items():
        if line.parent:
            ancestry[n] |= ancestry[index[line.parent]]
    owner = torch.repeat_interleave(torch.tensor([len(line) for line in index]))
    first = sum(map(len, old))
    return ancestry[owner[first:]][:, owner].tril(first)
