"""A tree of the texts that a causal language model has read, so that what they share is computed only once.

A pass lays the tokens that are new end to end, with a mask that lets each see only its own ancestors. So there is no
padding, and a prefix is neither computed nor stored twice.

The lines of prompts stay in the tree. Whatever continues a prompt is a branch of single tokens, which lasts only as
long as its job. The prompt's own last token is the first of them, since its logits are needed. For that reason a
line's node holds the last token of the line before it, and then all of its own but the last.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count

import numpy as np
import torch
from torch import Tensor

from tomd.inference.llm.completer import Lines
from tomd.inference.llm.kv_cache import Batch, Decoder, KvCache
from tomd.inference.llm.line_tokenizer import LineTokenizer

_ids = count()


class PrefixNode:
    """A run of tokens in the tree. Once it has been read, it has slots in the KV cache for as long as it exists."""

    __slots__ = ("end", "free", "id", "parent", "slots", "tokens")

    def __init__(self, parent: "PrefixNode | None", tokens: list[int]) -> None:
        self.parent, self.tokens, self.id = parent, tokens, next(_ids)
        self.end: int = (parent.end if parent else 0) + len(tokens)  # the position after its last token
        self.slots, self.free = list[int](), list[int]()

    def __del__(self) -> None:
        self.free += self.slots

    def lineage(self) -> Iterator["PrefixNode"]:
        """The node, and then its ancestors."""
        node: PrefixNode | None = self
        while node:
            yield node
            node = node.parent


def with_ancestors(nodes: Iterable[PrefixNode]) -> dict[PrefixNode, None]:
    """The nodes and all that they depend on, each after its parent."""
    found = dict[PrefixNode, None]()
    for node in nodes:
        missing = []
        for each in node.lineage():
            if each in found:
                break
            missing.append(each)
        found.update(dict.fromkeys(reversed(missing)))
    return found


class PrefixTree:
    """The lines of recent prompts, with their keys and values. The least recently used are evicted first."""

    def __init__(self, decoder: Decoder, tokenizer: LineTokenizer, max_bytes: float) -> None:
        self.decoder, self.tokenizer, self.cache = decoder, tokenizer, KvCache(max_bytes)
        # Each with its last token. They are in order of use, and so every line is before its parent.
        self._lines = OrderedDict[Lines, tuple[PrefixNode, int]]()

    def branch(self, prompt: Lines) -> PrefixNode:
        """A new node for the prompt's last token. The prompt's lines are added to the tree if they are new."""
        node, last = None, list[int]()
        try:
            for n, line in enumerate(prompt, 1):
                if prompt[:n] not in self._lines:
                    *tokens, own = *last, *self.tokenizer.encode(line, node.end + 1 if node else 0)
                    self._lines[prompt[:n]] = PrefixNode(node, tokens), own
                node, *last = self._lines[prompt[:n]]
        finally:
            for known in filter(self._lines.__contains__, (prompt[:n] for n in range(len(prompt), 0, -1))):
                self._lines.move_to_end(known)
        return PrefixNode(node, last)

    @torch.inference_mode()
    def read(self, wanted: Sequence[PrefixNode]) -> Tensor:
        """Reads new nodes and all that they depend on, in one pass. Returns the logits of what follows each."""
        nodes = with_ancestors(wanted)
        old, new = [node for node in nodes if node.slots], [node for node in nodes if not node.slots]
        try:
            for node in new:
                node.slots, node.free = self.cache.take(len(node.tokens)), self.cache.free
            return self.decoder(_batch(old, new, wanted), self.cache)
        except BaseException:
            for node in new:
                self.cache.free += node.slots
                node.slots = []
            raise

    def trim(self) -> None:
        while self._lines and self.cache.is_over_limit:
            self._lines.popitem(last=False)


def _batch(old: list[PrefixNode], new: list[PrefixNode], wanted: Sequence[PrefixNode]) -> Batch:
    index, sizes = {node: n for n, node in enumerate(old + new)}, [len(node.tokens) for node in old + new]
    ancestry, ends, first = np.eye(len(index), dtype=bool), list(accumulate(sizes)), sum(sizes[: len(old)])
    for node, n in index.items():
        if node.parent and node.parent in index:
            ancestry[n] |= ancestry[index[node.parent]]
    owner = np.repeat(np.arange(len(index)), sizes)
    return Batch(
        torch.tensor([token for node in new for token in node.tokens]),
        torch.tensor([position for node in index for position in range(node.end - len(node.tokens), node.end)]),
        torch.tensor([slot for node in index for slot in node.slots]),
        torch.from_numpy(np.tril(ancestry[owner[first:]][:, owner], first)),
        torch.tensor([ends[index[node]] - 1 - first for node in wanted]),
    )
