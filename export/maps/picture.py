"""Draws a site, so that a wrong import can be seen at a glance."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

from tomd.inference.site.graph import Site

_MAX_LABELS = 300


def draw(site: Site, path: Path) -> None:
    xy = site.xy[:, ::-1]
    width, height = np.ptp(xy, axis=0) + 1
    figure = Figure(figsize=(10, 10 * np.clip(height / width, 0.4, 1.5)), dpi=110)
    axes = figure.add_axes((0.02, 0.03, 0.96, 0.93), aspect="equal")
    axes.set_axis_off()
    axes.add_collection(LineCollection([xy[site.shape(edge)] for edge in range(len(site.edges))], lw=0.6, color="0.7"))
    north, east = site.projection.to_metres(site.footprints).T
    axes.scatter(east, north, s=14, c=site.footprint_of % 10, cmap="tab10", alpha=0.3, linewidths=0, zorder=2)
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
            north, east = site.projection.to_metres(np.array([place.lat, place.lon]))
            label = axes.text(east, north, place.name[:32], size=7, ha="center", path_effects=halo, parse_math=False)
            if (box := label.get_window_extent()).count_overlaps(taken):
                label.remove()
            else:
                taken.append(box)
        figure.savefig(path, metadata={"Software": None})
