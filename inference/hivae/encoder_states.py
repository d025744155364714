"""The trajectory encoder's state for each open trip, and the calls of the ONNX step that advance it."""

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.features.extractor import make_room
from tomd.inference.hivae.network import OnnxNetwork, StepOutput
from tomd.inference.kernels import kernel


class EncoderStates:
    """Each trip's latest visits, and the sum of the encoder's outputs so far. Its slot is its row in each table."""

    def __init__(self, network: OnnxNetwork) -> None:
        self._network, shapes = network, network.cpu.shapes
        self._recent = np.zeros((0, shapes["recent"][1]), np.int32)
        self._count = np.zeros(0, np.int64)
        self._cache, self._total = (np.zeros((0, *shapes[name][1:]), np.float32) for name in ("cache", "total"))
        self._tables = self._recent, self._count, self._cache, self._total
        self._nothing_asked = network.example(0)

    def begin(self, slots: Array) -> None:
        make_room(self._tables, slots)
        for table in self._tables:
            table[slots] = -1 if table is self._recent else 0

    def step(
        self, slots: Array, nodes: Array, ends: Array, evidence: Array, context: Array, top: int, whole: Array
    ) -> StepOutput:
        """Feeds each trip its `nodes`, which lie end to end, and then predicts for all.

        A call takes one visit of each trip. Counting back from the newest lets the last call serve every trip.
        """
        visits, spans, most = _new_visits(self._recent, slots, self._network.nodes[nodes], ends)
        asked = self._nothing_asked
        for age in reversed(range(max(most, 1))):
            movers, recent, count, latest, seen, node = _visit(self._recent, self._count, slots, visits, spans, age)
            if not age:
                asked = {"total": self._total.take(slots, 0), "latest": latest, "visits": seen, "node": node}
                asked |= {"evidence": evidence, "context": context, "top": np.zeros(top, np.float32), "whole": whole}
            output = self._network.run(
                {**asked, "recent": recent, "count": count, "cache": self._cache.take(movers, 0)}
            )
            self._cache[movers], self._total[movers] = output.cache, self._total.take(movers, 0) + output.seen
        return output


@kernel
def _new_visits(recent: Array, slots: Array, nodes: Array, ends: Array) -> tuple[Array, Array, int]:
    """The nodes at which a trip was not already, each trip's span of them, and the length of the longest span."""
    visits, spans, kept, most = np.empty(len(nodes), np.int64), np.empty((len(slots), 2), np.intp), 0, 0
    for trip, slot in enumerate(slots):
        spans[trip, 0], before = kept, recent[slot, -1]
        for step in range(ends[trip - 1] if trip else 0, ends[trip]):
            if nodes[step] != before:
                visits[kept] = before = nodes[step]
                kept += 1
        spans[trip, 1], most = kept, max(most, kept - spans[trip, 0])
    return visits, spans, most


@kernel
def _visit(
    recent: Array, counts: Array, slots: Array, visits: Array, spans: Array, age: int
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Moves each trip that has one to the visit which is `age` before its newest.

    Returns their slots, and the step's inputs `recent`, `count`, `latest`, `visits` and `node`.
    """
    size, window, moved = len(slots), recent.shape[1], 0
    movers, windows, before = np.empty(size, np.int64), np.empty((size, window), np.int64), np.empty(size, np.int64)
    latest, seen, node = np.empty(size, np.int64), np.empty(size, np.float32), np.empty(size, np.int64)
    for trip, slot in enumerate(slots):
        latest[trip], at = 0, spans[trip, 1] - 1 - age
        if at >= spans[trip, 0]:
            for n in range(window):
                windows[moved, n] = recent[slot, n] = recent[slot, n + 1] if n + 1 < window else visits[at]
            movers[moved], before[moved], latest[trip] = slot, counts[slot], moved + 1
            counts[slot] += 1
            moved += 1
        seen[trip], node[trip] = counts[slot], recent[slot, -1]
    return movers[:moved], windows[:moved], before[:moved], latest, seen, node
