"""Scoring and sampling on a prefix tree.

Each job is a generator. It yields the nodes whose logits it needs next, and is sent those. So the jobs of all agents
can share each pass, whatever they are doing.
"""

import math
from collections.abc import Generator
from typing import Protocol, TypeVar, cast

import torch
from cachetools import LRUCache
from torch import Tensor

from tomd.inference.llm.completer import Lines
from tomd.inference.llm.errors import UnsupportedCall
from tomd.inference.llm.line_tokenizer import first_lines
from tomd.inference.llm.prefix_tree import PrefixNode, PrefixTree

TOP_K, TEMPERATURE = 20, 0.8  # of sampling
DRAFT_TOKENS = 3  # for each token that matches
CACHED_SCORES = 100_000

Result = TypeVar("Result")
Job = Generator[list[PrefixNode], Tensor, Result]


class Jobs(Protocol):
    """The two kinds of job that a local model does, as `Completer` describes them."""

    def score(self, prompt: Lines, endings: list[str]) -> Job[list[float]]: ...

    def sample(self, prompt: Lines, count: int, max_tokens: int) -> Job[list[str]]: ...


class TreeJobs:
    """Jobs that continue the prompts of a prefix tree. A score is remembered for as long as the tree has its prompt."""

    def __init__(self, tree: PrefixTree) -> None:
        self._tree, self._scores = tree, LRUCache[tuple[int, str], float](CACHED_SCORES)

    def score(self, prompt: Lines, endings: list[str]) -> Job[list[float]]:
        """Endings that begin alike share those tokens, and the last token of an ending is not read at all."""
        root, encode = self._tree.branch(prompt), self._tree.tokenizer.encode
        line = cast(PrefixNode, root.parent).id
        scores = {each: self._scores[line, each] for each in endings if (line, each) in self._scores}
        if new := {each: encode(each, root.end) for each in endings if each not in scores}:
            nodes, children, rows = [root], dict[tuple[int, int], int](), list[int]()
            for tokens in new.values():
                rows += [row := 0] * bool(tokens)
                for token in tokens[:-1]:
                    if (row, token) not in children:
                        children[row, token] = len(nodes)
                        nodes.append(PrefixNode(nodes[row], [token]))
                    rows.append(row := children[row, token])
            logits = yield nodes
            log_p = iter(logits.log_softmax(1)[rows, [token for own in new.values() for token in own]].tolist())
            for ending, tokens in new.items():
                self._scores[line, ending] = scores[ending] = finite(sum(next(log_p) for _ in tokens))
        return [scores[each] for each in endings]

    def sample(self, prompt: Lines, count: int, max_tokens: int) -> Job[list[str]]:
        root = self._tree.branch(prompt)
        drawn = yield from self._draw(root, count, max_tokens) if count > 1 else self._greedily(root, max_tokens)
        return first_lines(list(map(self._tree.tokenizer.decode, drawn)))

    def _draw(self, root: PrefixNode, count: int, max_tokens: int) -> Job[list[list[int]]]:
        """Samples that have so far drawn the same tokens share them."""
        generator, drawn = torch.Generator().manual_seed(0), [tuple[int, ...]()] * count
        nodes, going = {drawn[0]: root}, list(range(count))
        while going:
            top = (yield list(nodes.values())).topk(TOP_K)
            rows = [list(nodes).index(drawn[n]) for n in going]
            ranks = torch.multinomial((top.values[rows].cpu() / TEMPERATURE).softmax(1), 1, generator=generator)
            for n, token in zip(going, top.indices[rows].cpu().gather(1, ranks).flatten().tolist()):
                drawn[n] += (token,)
            going = [n for n in going if self._is_open(list(drawn[n]), max_tokens)]
            nodes = {drawn[n]: PrefixNode(nodes[drawn[n][:-1]], [drawn[n][-1]]) for n in going}
        return list(map(list, drawn))

    def _greedily(self, node: PrefixNode, max_tokens: int) -> Job[list[list[int]]]:
        """Prompt lookup decoding: each pass also checks a draft that is copied from the prompt.

        The result is that of a pass for each token, but text that quotes the prompt needs far fewer.
        """
        prompt, written = [token for each in list(node.lineage())[::-1] for token in each.tokens], list[int]()
        while self._is_open(written, max_tokens):
            chain = [node]
            for token in (draft := _draft(prompt + written)):
                chain.append(PrefixNode(chain[-1], [token]))
            best = (yield chain).argmax(1).tolist()
            agreed = next((n for n, token in enumerate(draft) if token != best[n]), len(draft))
            written += best[: agreed + 1]
            node = PrefixNode(chain[agreed], written[-1:])
        return [written]

    def _is_open(self, tokens: list[int], max_tokens: int) -> bool:
        return len(tokens) < max_tokens and "\n" not in self._tree.tokenizer.decode(tokens)


def finite(log_p: float) -> float:
    if not math.isfinite(log_p):
        raise UnsupportedCall("the model's probabilities are not finite")
    return log_p


def _draft(tokens: list[int]) -> list[int]:
    """What followed the last few tokens when they last occurred."""
    for size in (3, 2, 1):
        for end in range(len(tokens) - 1, size, -1):
            if tokens[end - size : end] == tokens[-size:]:
                return tokens[end : end + DRAFT_TOKENS * size]
    return []
