"""The site as the page draws it.

The page's plane is in real metres, to the right and up. A geographic site is projected about its `centre`. A site in
metres keeps its own x and y, and each floor is moved right by its entry in `floors`.
"""

from typing import Any

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.site.graph import Site

FLOOR_GAP = 0.2  # of the longer side of a floor


def sketch(model: SiteModel) -> dict[str, Any]:
    """Every shape is a flat list of x and y on the plane."""
    site = model.site
    shifts = _floor_shifts(site)
    (points, floors), (spots, _) = (_on_plane(site, each, shifts) for each in (site.latlon, site.footprints))
    centres, _ = _on_plane(site, np.array([(place.lat, place.lon) for place in site.places]), shifts)
    footprints = np.split(spots, np.searchsorted(site.footprint_of, np.arange(1, len(site.places))))
    is_stairs = floors[site.edges[:, 0]] != floors[site.edges[:, 1]]
    level_edges = np.flatnonzero(~is_stairs).tolist()
    # The graph of an open floor is a lattice that tomd laid over it, and means nothing to a reader.
    is_lattice = site.frame.metric and not any(site.ids)
    (left, bottom), (right, top) = points.min(0).tolist(), points.max(0).tolist()
    box = [[(left, bottom), (right, bottom), (right, top), (left, top)]]
    return {
        "digest": model.digest,
        "name": site.about.name,
        "credit": site.about.credit,
        "metric": site.frame.metric,
        "centre": site.projection.centre.tolist(),
        "scale": site.projection.scale.tolist(),
        "floors": [
            {"name": name, "shift": shift, "box": _box(points[floors == name])} for name, shift in shifts.items()
        ],
        "outline": [np.ravel(ring).tolist() for ring in model.outline or box] if is_lattice else [],
        "paths": [] if is_lattice else [points[site.shape(n)].ravel().tolist() for n in level_edges],
        "stairs": points[site.edges[is_stairs]].reshape(-1, 4).tolist(),
        "places": [
            {
                "id": place.id,
                "name": place.name,
                "at": centre,
                "radius": place.radius / site.frame.zoom,
                "spots": own.ravel().tolist(),
            }
            for place, centre, own in zip(site.places, centres.tolist(), footprints)
        ],
    }


def _floor_shifts(site: Site) -> dict[str, float]:
    if not site.frame.floors:
        return {}
    width, height = np.ptp(site.frame.columns(site.latlon[: site.node_count])[2:4], axis=1).tolist()
    return {name: n * (width + FLOOR_GAP * max(width, height)) for n, name in enumerate(site.frame.floors)}


def _on_plane(site: Site, latlon: Array, shifts: dict[str, float]) -> tuple[Array, Array]:
    """Inside positions as [point, (x, y)], and the floor of each."""
    _, _, x, y, floors = site.frame.columns(latlon)
    if not site.frame.metric:
        return site.projection.to_metres(latlon)[:, ::-1].round(1), np.array(floors)
    return np.column_stack([np.add(x, [shifts.get(floor, 0) for floor in floors]), y]).round(2), np.array(floors)


def _box(points: Array) -> list[float]:
    return [*points.min(0).tolist(), *points.max(0).tolist()]
