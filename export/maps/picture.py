"""Draws a site, so that a wrong import can be seen at a glance."""

import warnings
from pathlib import Path
from textwrap import TextWrapper

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Affine2D, Bbox

from tomd.export.maps.grid import OccupancyGrid
from tomd.inference.arrays import Array
from tomd.inference.site.frame import METRES_PER_DEGREE
from tomd.inference.site.graph import Site

_MAX_LABELS = 400
_LABEL_SHIFTS = 0.6 * np.array([(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_MIN_VIEW = 400.0  # metres across, so that a few close places are seen in their surroundings


def draw(site: Site, path: Path, grid: OccupancyGrid | None = None) -> None:
    """A site in metres is drawn in real metres, over the `grid` that it was made from."""
    xy = _on_paper(site, site.latlon)
    centres = _on_paper(site, np.array([(place.lat, place.lon) for place in site.places]))
    low, high = _view(site, xy)
    width, height = high - low + 1
    inches = float(np.clip(len(site.places) ** 0.5, 10, 18))  # more places need more room for their names
    figure = Figure(figsize=(inches, inches * np.clip(height / width, 0.4, 1.5)), dpi=110)
    axes = figure.add_axes((0.07, 0.1, 0.91, 0.83) if site.frame.metric else (0.02, 0.03, 0.96, 0.93), aspect="equal")
    axes.add_collection(
        LineCollection(
            [xy[site.shape(edge)] for edge in range(len(site.edges))],
            lw=0.2 if grid or not any(site.ids) else 0.6,
            color="0.7",
        )
    )
    if site.frame.metric:
        _draw_floor(axes, site, centres, grid)
    else:
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        axes.set_axis_off()
    shown = site.radii[site.footprint_of] == 0
    east, north = _on_paper(site, site.footprints[shown]).T
    axes.scatter(east, north, s=14, c=site.footprint_of[shown] % 10, cmap="tab10", alpha=0.3, linewidths=0, zorder=2)
    east, north = xy[[door for place in site.places for door in place.doors]].T
    axes.scatter(east, north, s=7, color="black", zorder=3)
    axes.set_title(f"{site.about.name}: {len(site.places)} places; black dots are doors", parse_math=False)
    figure.text(0.99, 0.005, site.about.credit, ha="right", size=8, color="0.35")
    axes.apply_aspect()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # scripts that the font lacks
        _label(axes, site, centres)
        figure.savefig(path, metadata={"Software": None})


def _view(site: Site, xy: Array) -> tuple[Array, Array]:
    """The corners of what is shown. An extract's roads may run for miles, so a geographic site shows its places."""
    if site.frame.metric:
        return xy.min(0), xy.max(0)
    spots = _on_paper(site, site.footprints)
    size = np.ptp(spots, axis=0)
    margin = np.maximum(0.05 * size.max(), (_MIN_VIEW - size) / 2)
    return spots.min(0) - margin, spots.max(0) + margin


def _label(axes: Axes, site: Site, centres: Array) -> None:
    """Names the places, from the largest down. A name goes on its place or beside it, wherever there is room."""
    halo, taken = [withStroke(linewidth=2.5, foreground="white")], list[Bbox]()
    wrapper = TextWrapper(18, break_long_words=False)
    for n in np.argsort(-np.bincount(site.footprint_of), kind="stable")[:_MAX_LABELS]:
        (east, north), name = centres[n], wrapper.fill(site.places[n].name[:60])
        label = axes.text(east, north, name, size=7, ha="center", va="center", path_effects=halo, parse_math=False)
        box = label.get_window_extent()
        for right, up in _LABEL_SHIFTS * box.size:
            moved = box.translated(right, up)
            if not moved.count_overlaps(taken) and moved.x0 >= 0 and moved.x1 <= axes.figure.bbox.x1:
                label.set_transform(axes.transData + Affine2D().translate(right, up))
                taken.append(moved)
                break
        else:
            label.remove()


def _on_paper(site: Site, latlon: Array) -> Array:
    """[point, (right, up)] in real metres. Floors stay side by side."""
    if site.frame.metric:
        return np.asarray(latlon[:, ::-1] * METRES_PER_DEGREE / site.frame.zoom + site.frame.origin)
    return site.projection.to_metres(latlon)[:, ::-1]


def _draw_floor(axes: Axes, site: Site, centres: Array, grid: OccupancyGrid | None) -> None:
    frame = site.frame
    for n in np.flatnonzero(site.radii):
        axes.add_patch(Circle(centres[n], site.radii[n] / frame.zoom, color=f"C{n % 10}", alpha=0.3, lw=0, zorder=2))
    axes.set(xlabel="x (m)", ylabel="y (m)")
    if frame.floors:
        middles = frame.origin[0] + frame.floor_pitch * np.arange(len(frame.floors))
        axes.set_xticks(middles, frame.floors, parse_math=False)
        axes.set_xlabel("floor")
    axes.autoscale_view()
    if grid:
        axes.set_autoscale_on(False)
        placed = Affine2D().scale(grid.resolution).rotate(grid.yaw).translate(*grid.origin) + axes.transData
        box = (0, grid.free.shape[0], 0, grid.free.shape[1])
        axes.imshow(
            grid.free.T,
            "gray",
            vmin=-1,
            vmax=1,
            origin="lower",
            extent=box,
            transform=placed,
            interpolation_stage="data",
        )
