"""The keys and values of the tokens that a local model has read, and the interface of whatever computes them."""

from typing import NamedTuple, Protocol

from torch import Tensor

SPARE_SLOTS = 2_048


class KvCache:
    """A table for each layer, [slot, key or value, head, size], in which each token has a slot.

    A pass reads its tokens' rows from wherever they lie, so a prefix is stored once however many texts share it.
    """

    def __init__(self, max_bytes: float) -> None:
        """It goes past `max_bytes` if it must, and then `is_over_limit` until slots are given back."""
        self.free, self._capacity, self._tables, self._max_bytes = list[int](), 0, dict[int, Tensor](), max_bytes
        self._slot_bytes = 0

    @property
    def is_over_limit(self) -> bool:
        return self.bytes > self._max_bytes

    @property
    def bytes(self) -> int:
        """The size of the slots that are in use."""
        return (self._capacity - len(self.free)) * self._slot_bytes

    @property
    def layers(self) -> range:
        return range(len(self._tables))

    def take(self, count: int) -> list[int]:
        """Slots for so many tokens. They are given back by adding them to `free`."""
        if count > len(self.free):
            # Growing copies the tables, while rows that have never been written cost a CPU no memory.
            room = self._max_bytes / (self._slot_bytes or 1) - self._capacity
            added = count + int(max(min(3 * self._capacity, room), 0)) + SPARE_SLOTS
            self.free[:0] = range(self._capacity, self._capacity + added)[::-1]
            self._capacity += added
        return [self.free.pop() for _ in range(count)]

    def write(self, layer: int, slots: Tensor, rows: Tensor) -> None:
        table = self._tables.get(layer, rows[:0])
        if len(table) < self._capacity:
            old, table = table, rows.new_empty(self._capacity, *rows.shape[1:])
            table[: len(old)] = old
        self._slot_bytes += rows[0].nbytes * (layer not in self._tables)
        self._tables[layer] = table.index_copy_(0, slots, rows)

    def read(self, layer: int, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and the values, each [head, token, size]."""
        keys, values = self._tables[layer].index_select(0, slots).permute(1, 2, 0, 3)
        return keys, values


class Batch(NamedTuple):
    """The tokens of one pass. An `all` axis has first the old tokens that the new ones depend on, and then the new."""

    tokens: Tensor  # [new]
    positions: Tensor  # [all]: in its text
    slots: Tensor  # [all]
    mask: Tensor  # [new, all]: whether the one attends to the other
    wanted: Tensor  # the new tokens whose logits are needed


class Decoder(Protocol):
    """A causal language model's forward pass."""

    def __call__(self, batch: Batch, cache: KvCache) -> Tensor:
        """Stores the new tokens' keys and values, and returns the logits of what follows, [wanted, vocabulary]."""
