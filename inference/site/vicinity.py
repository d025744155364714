"""A quick test of whether fixes are near a site's paths."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tomd.inference.site.matching import MapMatcher

Fix = tuple[float, float]  # a latitude and a longitude


class Vicinity:
    """The ground within so many metres of a path.

    It is covered by a grid whose cells are that wide across their diagonal. A fix that shares its cell with a point of
    a path must be near, so only the rare one that does not costs a search.
    """

    def __init__(self, matcher: MapMatcher, metres: float) -> None:
        self._matcher, self._metres = matcher, metres
        self._north, self._east = (matcher.site.projection.scale * 2**0.5 / metres).tolist()  # cells in a degree

    def excludes(self, fixes: Sequence[Fix | None]) -> list[bool | None]:
        """Whether each fix is outside. It is None where there is no fix."""
        north, east, cells = self._north, self._east, self._cells
        found = [fix and (fix[0] * north // 1, fix[1] * east // 1) not in cells for fix in fixes]
        if doubtful := [row for row, is_doubtful in enumerate(found) if is_doubtful]:
            searched = self._matcher.off_map(np.array([fixes[row] for row in doubtful]), self._metres)
            for row, is_outside in zip(doubtful, searched.tolist()):
                found[row] = is_outside
        return found

    @cached_property
    def _cells(self) -> set[Fix]:
        cells = np.unique(self._matcher.site.latlon * (self._north, self._east) // 1 @ (1, 1j))
        return set(zip(cells.real.tolist(), cells.imag.tolist()))
