"""Draws a site, so that a wrong import can be seen at a glance."""

import warnings
from pathlib import Path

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

_MAX_LABELS = 300


def draw(site: Site, path: Path, grid: OccupancyGrid | None = None) -> None:
    """A site in metres is drawn in real metres, over the `grid` that it was made from."""
    xy = _on_paper(site, site.latlon)
    centres = _on_paper(site, np.array([(place.lat, place.lon) for place in site.places]))
    width, height = np.ptp(xy, axis=0) + 1
    figure = Figure(figsize=(10, 10 * np.clip(height / width, 0.4, 1.5)), dpi=110)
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
        axes.set_axis_off()
    shown = site.radii[site.footprint_of] == 0
    east, north = _on_paper(site, site.footprints[shown]).T
    axes.scatter(east, north, s=14, c=site.footprint_of[shown] % 10, cmap="tab10", alpha=0.3, linewidths=0, zorder=2)
    east, north = xy[[door for place in site.places for door in place.doors]].T
    axes.scatter(east, north, s=7, color="black", zorder=3)
    axes.set_title(f"{site.about.name}: {len(site.places)} places; black dots are doors", parse_math=False)
    figure.text(0.99, 0.005, site.about.credit, ha="right", size=8, color="0.35")
    axes.apply_aspect()

    taken: list[Bbox] = []
    halo = [withStroke(linewidth=2.5, foreground="white")]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # scripts that the font lacks
        for n in np.argsort(-np.bincount(site.footprint_of), kind="stable")[:_MAX_LABELS]:
            place = site.places[n]
            east, north = centres[n]
            label = axes.text(east, north, place.name[:32], size=7, ha="center", path_effects=halo, parse_math=False)
            if (box := label.get_window_extent()).count_overlaps(taken):
                label.remove()
            else:
                taken.append(box)
        figure.savefig(path, metadata={"Software": None})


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
