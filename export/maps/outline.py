"""Traces the edge of an occupancy grid's free space."""

import numpy as np
import shapely
from contourpy import contour_generator

from tomd.export.maps.grid import OccupancyGrid
from tomd.inference.site.outline import Outline

TOLERANCE = 0.3  # cells; under half of one, so that the two faces of the thinnest wall stay apart


def trace_outline(grid: OccupancyGrid) -> Outline:
    # The border of blocked cells closes every ring. A contour's x runs along the second axis of the array.
    rings = contour_generator(z=np.pad(grid.free, 1).T).lines(0.5)
    lines = shapely.simplify([shapely.linestrings(ring) for ring in rings], TOLERANCE, preserve_topology=False)
    return [grid.to_metres(shapely.get_coordinates(line) - 1).round(3).tolist() for line in lines]
