"""Lays a walking graph over an occupancy grid.

The grid is cut into square blocks. Each connected piece of walkable floor in a block gets one node, so a thin wall
through a block leaves a node on each side. A node is joined to the nodes nearby that it can see, in 16 directions,
which keeps distances on an open floor within 3% of straight lines. Pieces that touch are always joined, if need be by
a path with bends, so that no door is lost between two nodes.
"""

import networkx as nx
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from tomd.clients.errors import TomdError
from tomd.export.maps.grid import OccupancyGrid, in_sight
from tomd.inference.arrays import Array
from tomd.inference.site.frame import Frame

BLOCK = 16.0  # site metres across
HALF_WIDTH = 0.15  # metres; nobody passes through a gap that is narrower than twice this
_REACH = 2.3  # blocks; just past a knight's move


def lay_lattice(grid: OccupancyGrid, frame: Frame) -> nx.Graph:
    """The graph of all the walkable floor, as `SourceMap.paths` holds one. It may have several components."""
    side = max(round(BLOCK / frame.zoom / grid.resolution), 1)
    clearance = _clearance(grid.free, side)
    walkable = clearance > HALF_WIDTH / grid.resolution + 0.25
    if not walkable.any():
        raise TomdError("the map has no free space that is wide enough to walk in; check its resolution and negate")
    pieces = _pieces(walkable, side)
    boxes = ndimage.find_objects(pieces)
    nodes = np.array([_middle(pieces[box] == n, clearance[box], box, side) for n, box in enumerate(boxes, 1)])

    near = cKDTree(nodes).query_pairs(_REACH * side, output_type="ndarray")
    offsets = nodes[near[:, 0]] // side - nodes[near[:, 1]] // side
    near = near[np.gcd(*offsets.T) <= 1]  # a longer step in the same direction adds nothing
    cells = nx.Graph()
    cells.add_edges_from(
        (tuple(a), tuple(b)) for a, b in nodes[near[in_sight(walkable, nodes[near[:, 0]], nodes[near[:, 1]])]].tolist()
    )
    for a, b in _touching(pieces, side).tolist():
        if not cells.has_edge(tuple(nodes[a]), tuple(nodes[b])):
            low = np.minimum(nodes[a], nodes[b]) // side * side
            window = tuple(slice(first, first + 2 * side) for first in low)
            bends = _way_round(walkable[window], nodes[a] - low, nodes[b] - low)
            nx.add_path(cells, map(tuple, (bends + low).tolist()))

    graph, numbers = nx.Graph(), {cell: n for n, cell in enumerate(sorted(cells))}
    for n, (x, y) in enumerate(grid.to_metres(np.reshape(list(numbers), (-1, 2))).tolist()):
        lat, lon = frame.to_latlon(x, y)
        graph.add_node(n, lat=lat, lon=lon, junction=True)
    graph.add_edges_from(sorted((numbers[a], numbers[b]) for a, b in cells.edges), bare=True)
    return graph


def _clearance(free: Array, side: int) -> Array:
    """Cells to the nearest blocked one, on a grid that is padded to whole blocks. The grid's edge is no wall."""
    clearance = np.full(free.shape, np.inf) if free.all() else ndimage.distance_transform_edt(free)
    return np.pad(clearance.astype(np.float32), [(0, -length % side) for length in free.shape])


def _pieces(walkable: Array, side: int) -> Array:
    """Numbers the connected pieces of each block, from 1."""
    within_block = np.zeros((3, 3, 3, 3), bool)
    within_block[1, :, 1, 1] = within_block[1, 1, 1, :] = True
    blocks = walkable.reshape(len(walkable) // side, side, -1, side)
    return np.asarray(ndimage.label(blocks, within_block)[0].reshape(walkable.shape))


def _middle(piece: Array, clearance: Array, box: tuple[slice, ...], side: int) -> Array:
    """The cell of a piece that is nearest to its block's centre, while keeping away from walls."""
    cells = np.argwhere(piece) + [axis.start for axis in box]
    off_centre = np.hypot(*(cells % side - (side - 1) / 2).T)
    return np.asarray(cells[np.argmax(2 * np.minimum(clearance[piece], side / 2) - off_centre)])


def _touching(pieces: Array, side: int) -> Array:
    """[pair, 2]: the pieces, counted from 0, that meet at the border of two blocks."""
    borders = [np.c_[each[side - 1 : -1 : side].ravel(), each[side::side].ravel()] for each in (pieces, pieces.T)]
    pairs = np.vstack(borders)
    return np.asarray(np.unique(pairs[pairs.all(1)], axis=0) - 1)


def _way_round(walkable: Array, start: Array, end: Array) -> Array:
    """[bend, 2]: the cells at which a short path between two cells starts, turns and ends."""
    index = np.arange(walkable.size).reshape(walkable.shape)
    down, across = index[:-1][walkable[:-1] & walkable[1:]], index[:, :-1][walkable[:, :-1] & walkable[:, 1:]]
    sources, targets = np.r_[down, across], np.r_[down + index.shape[1], across + 1]
    steps = sparse.csr_matrix((np.ones(len(sources)), (sources, targets)), (index.size, index.size))
    toward = dijkstra(steps, directed=False, indices=index[*end], return_predecessors=True)[1]
    route = [index[*start]]
    while toward[route[-1]] >= 0:
        route.append(toward[route[-1]])
    ahead, bends = np.column_stack(np.unravel_index(route, index.shape)), [start]
    while len(ahead) > 1:
        ahead = ahead[np.flatnonzero(in_sight(walkable, np.broadcast_to(ahead[0], ahead.shape), ahead))[-1] :]
        bends.append(ahead[0])
    return np.array(bends)
