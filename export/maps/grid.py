"""`OccupancyGrid`, a floor as square cells that are free or blocked."""

import math
from dataclasses import dataclass

import numpy as np

from tomd.inference.arrays import Array


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """Where people can walk, in real metres. Cell (0, 0) has its outer corner at `origin`, and turns about it."""

    free: Array  # [along x, along y]
    resolution: float  # metres across a cell
    origin: tuple[float, float]
    yaw: float = 0.0  # radians, anticlockwise

    @property
    def axes(self) -> Array:
        """[2, (x, y)]: the step in metres from one cell to the next, along each of the grid's axes."""
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return self.resolution * np.array([[cos, sin], [-sin, cos]])

    def to_metres(self, cells: Array) -> Array:
        """The centres of cells."""
        return np.asarray((cells + 0.5) @ self.axes + self.origin)

    def to_cells(self, xy: Array) -> Array:
        """The inverse of `to_metres`. It keeps fractions of a cell."""
        return np.asarray((xy - self.origin) @ self.axes.T / self.resolution**2 - 0.5)

    def contains(self, cells: Array) -> Array:
        return np.asarray(((cells > -0.5) & (cells < np.array(self.free.shape) - 0.5)).all(-1))

    def corners(self) -> Array:
        """[4, (x, y)]: the corners of the smallest box of cells that holds all the free ones."""
        along_x, along_y = (np.flatnonzero(self.free.any(axis))[[0, -1]] for axis in (1, 0))
        return self.to_metres(np.array([(i, j) for i in along_x for j in along_y]))


def in_sight(free: Array, starts: Array, ends: Array) -> Array:
    """Whether the straight line from each start to its end, both [line, 2] in cells, passes only free cells."""
    clear, before = np.ones(len(starts), bool), np.rint(starts).astype(int).T
    for share in np.linspace(0, 1, int(np.abs(ends - starts).max(initial=0)) + 2):
        i, j = np.rint(starts + share * (ends - starts)).astype(int).T
        # The two cells beside a diagonal step count too, or a line could slip through a slanting wall.
        clear &= free[i, j] & free[before[0], j] & free[i, before[1]]
        before = np.array([i, j])
    return clear
