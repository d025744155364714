"""Makes the source map of one floor, from an occupancy grid, from tracks, or from both."""

import math
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from tomd.clients.errors import TomdError
from tomd.export.maps.floor_tracks import FloorTrack, extent, read_floor_tracks
from tomd.export.maps.grid import OccupancyGrid, in_sight
from tomd.export.maps.lattice import BLOCK, HALF_WIDTH, lay_lattice
from tomd.export.maps.report import Report
from tomd.export.maps.source_map import SourceMap
from tomd.inference.arrays import Array
from tomd.inference.files.reading import Reading
from tomd.inference.site.frame import Frame

MAX_SIZE = 2_500.0  # metres across an open floor
MIN_CROSSINGS, MIN_SHARE = 3, 0.001  # of the tracks must cross a wall at one spot to open it
_SPOT = 0.5  # metres across
_APPROACH = 1.0  # metres of track on each side of a wall, which tell crossing it from brushing it


def read_open_floor(path: Path, previous: Frame) -> SourceMap:
    """The floor that a tracks file stands for: the box around its tracks, with nothing in the way."""
    tracks = read_floor_tracks(path, reading := Reading())
    box = extent(tracks)
    if not 1 <= (size := math.dist(*box)) <= MAX_SIZE:
        raise TomdError(
            f"{path}: the tracks span {size:.3g}, and a floor is 1 to {MAX_SIZE:.0f} m; are they in metres?"
        )
    frame = previous.kept_for(box)
    # The cells line up with the frame, so that more tracks of the same floor seldom change the graph.
    cell = BLOCK / frame.zoom
    low, high = np.floor((box - frame.origin) / cell).astype(int)
    x, y = (low * cell + frame.origin).tolist()
    grid = OccupancyGrid(np.ones(high - low + 1, bool), cell, (x, y))
    width, height = np.ptp(box, axis=0)
    notes = [f"{len(tracks)} tracks cover {width:.1f} by {height:.1f} m", *reading.lines()]
    if strays := sum(np.count_nonzero((track.xy != track.xy.clip(*box)).any(1)) for track in tracks):
        notes.append(f"{strays} stray fixes lie far outside that, and are not part of the floor")
    return SourceMap(lay_lattice(grid, frame), frame=frame, tracks=tracks, report=Report(*notes))


def mapped_floor(grid: OccupancyGrid, tracks_file: Path | None, previous: Frame) -> SourceMap:
    """The floor that an occupancy grid shows, corrected by the tracks if there are any."""
    reading = Reading()
    tracks, notes = read_floor_tracks(tracks_file, reading) if tracks_file else [], reading.lines()
    if tracks:
        cells = grid.to_cells(np.vstack([track.xy[:: len(track.xy) // 20 + 1] for track in tracks]))
        inside = cells[grid.contains(cells)]
        if (on_floor := grid.free[*np.rint(inside).astype(int).T].sum() / len(cells)) < 0.5:
            raise TomdError(
                f"{tracks_file}: only {on_floor:.0%} of the fixes are on free space; are they in the map's frame?"
            )
        drawn, grid = grid, _overrule(grid, tracks)
        opened = (grid.free.sum() - drawn.free.sum()) * grid.resolution**2
        notes.append(f"{len(tracks)} tracks, {on_floor:.0%} on free space, opened {opened:.1f} m² that the map blocks")
    else:
        notes.append("add --tracks FILE to find the exits, and to open stairs or doors that the map shows as walls")
    frame = previous.kept_for(grid.corners())
    paths = lay_lattice(grid, frame)
    if left_out := _drop_enclosures(paths, frame, tracks):
        notes.append(f"{left_out} enclosed areas were left out, since no door or track leads into them")
    width, height = np.multiply(grid.free.shape, grid.resolution)
    report = Report(f"read a grid of {width:.1f} by {height:.1f} m, of which {grid.free.mean():.0%} is free", *notes)
    return SourceMap(paths, frame=frame, tracks=tracks, grid=grid, report=report)


def _overrule(grid: OccupancyGrid, tracks: list[FloorTrack]) -> OccupancyGrid:
    """Frees the blocked cells that several tracks walk through."""
    spot = max(round(_SPOT / grid.resolution), 1)
    votes, crossed = np.zeros(np.array(grid.free.shape) // spot + 1, int), np.zeros_like(grid.free)
    for track in tracks:
        cells = _crossings(grid, track)
        crossed[*cells.T] = True
        votes[*(cells // spot).T] += 1  # once for a track, however often an index repeats
    cells = np.argwhere(crossed)
    crossed[*cells.T] = votes[*(cells // spot).T] >= max(MIN_CROSSINGS, MIN_SHARE * len(tracks))
    width = 2 * math.ceil(2 * HALF_WIDTH / grid.resolution) + 1
    return replace(grid, free=grid.free | ndimage.maximum_filter(crossed, width))


def _crossings(grid: OccupancyGrid, track: FloorTrack) -> Array:
    """[cell, 2]: the blocked cells on a track, less those of walls that it only brushes."""
    line = grid.to_cells(track.smoothed())
    line = line[grid.contains(line)]
    if len(line) < 2:
        return np.zeros((0, 2), int)
    along = np.r_[0, np.hypot(*np.diff(line, axis=0).T).cumsum()]
    at = np.arange(0, along[-1], 0.5)
    cells = np.rint([np.interp(at, along, axis) for axis in line.T]).astype(int).T
    blocked, approach = np.flatnonzero(~grid.free[*cells.T]), round(2 * _APPROACH / grid.resolution)
    blocked = blocked[(blocked >= approach) & (blocked < len(cells) - approach)]
    return np.asarray(cells[blocked[~in_sight(grid.free, cells[blocked - approach], cells[blocked + approach])]])


def _drop_enclosures(paths: nx.Graph, frame: Frame, tracks: list[FloorTrack]) -> int:
    """Removes the components that cannot be reached, and counts them. The largest stays, unless tracks show better."""
    parts = sorted(nx.connected_components(paths), key=len, reverse=True)
    kept = {0}
    if tracks and parts:
        owners, nodes = np.array([(n, node) for n, part in enumerate(parts) for node in part]).T
        tree = cKDTree([(paths.nodes[node]["lat"], paths.nodes[node]["lon"]) for node in nodes])
        middles = [frame.to_latlon(*track.xy[len(track.xy) // 2]) for track in tracks]
        visits = np.bincount(owners[tree.query(middles)[1]])
        kept = set(np.flatnonzero(visits >= visits.max() / 10).tolist())
    paths.remove_nodes_from([node for n, part in enumerate(parts) if n not in kept for node in part])
    return max(len(parts) - len(kept), 0)
