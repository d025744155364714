"""`tomd map`, which makes a site."""

import math
from argparse import Namespace
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tomd.clients.errors import TomdError
from tomd.inference.site.frame import METRES_PER_DEGREE, Frame
from tomd.inference.site.graph import MODEL_FILE, Site, time_zone
from tomd.inference.site.outline import save_outline

if TYPE_CHECKING:
    from tomd.export.maps.source_map import SourceMap


def make_site(arguments: Namespace) -> None:
    """Makes the site. One that is already in the folder keeps whatever the options do not give again."""
    from tzlocal import get_localzone_name

    from tomd.export.maps.build import build_site, read_source
    from tomd.export.maps.outline import trace_outline
    from tomd.export.maps.picture import draw

    out, old = arguments.out, None
    with suppress(TomdError, OSError):  # a new folder, or a damaged site that this replaces
        old = Site.load(out)
    zone = time_zone(arguments.timezone or (old.about.timezone if old else get_localzone_name()) or "UTC")
    name, previous = arguments.name or (old.about.name if old else out.resolve().name), old.frame if old else Frame()
    survey = read_source(arguments.source, arguments.edges, arguments.origin, arguments.tracks, previous)
    if old and survey.frame.metric and not previous.metric and (origin := _origin_of(old, survey)):
        survey = read_source(arguments.source, arguments.edges, origin)
        survey.report.note("kept the origin {} {}; for a site in metres, use a new folder".format(*origin))
    if old and not survey.credit and survey.frame == previous and _has_paths_of(old, survey):
        survey.credit = old.about.credit
    site, report = build_site(survey, name, zone.key, arguments.places)
    site.save(out)
    save_outline(out, trace_outline(survey.grid) if survey.grid else [])
    draw(site, out / "map.png", survey.grid)
    print(*report, f"time zone {zone.key}", f"see {out / 'map.png'}, then run: tomd train {out}", sep="\n")
    if (out / MODEL_FILE).exists() and site.frame != previous:
        print("the site's coordinate frame has changed: its model needs that training, and stored routes no longer fit")
    elif (out / MODEL_FILE).exists():
        print("the folder's model serves edited places as it is, but other paths need that training")


def _has_paths_of(site: Site, survey: "SourceMap") -> bool:
    """Whether a map is the one that the site was made from, perhaps edited: most of their nodes' ids are the same."""
    ids = set(site.ids.tolist()) - {""}
    return 2 * sum(node in survey.paths for node in ids) >= len(ids)


def _origin_of(site: Site, plan: "SourceMap") -> tuple[float, float] | None:
    """The `--origin` with which a floor plan became this geographic site, if it did. A site does not record it."""
    origins = []
    for node, (lat, lon) in zip(site.ids.tolist(), site.latlon.tolist()):
        if node in plan.paths:
            at = plan.frame.position(plan.paths.nodes[node]["lat"], plan.paths.nodes[node]["lon"])
            north = lat - (at.y or 0) / METRES_PER_DEGREE
            origins.append((north, lon - (at.x or 0) / METRES_PER_DEGREE / math.cos(math.radians(north))))
    if not origins:
        return None
    lat, lon = middle = np.median(origins, axis=0).round(7)
    agree = np.abs(origins - middle).max(axis=1) * METRES_PER_DEGREE < 1
    return (float(lat), float(lon)) if agree.mean() > 0.5 else None
