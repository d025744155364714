"""`tomd map`, which makes a site."""

from argparse import Namespace
from contextlib import suppress

from tomd.clients.errors import TomdError
from tomd.inference.site.frame import Frame
from tomd.inference.site.graph import MODEL_FILE, Site, time_zone


def make_site(arguments: Namespace) -> None:
    from tzlocal import get_localzone_name

    from tomd.export.maps.build import build_site, read_source
    from tomd.export.maps.picture import draw

    out, zone = arguments.out, time_zone(arguments.timezone or get_localzone_name() or "UTC")
    previous = Frame()
    with suppress(TomdError, OSError):  # a new folder, or a damaged site that this replaces
        previous = Site.load(out).frame
    survey = read_source(arguments.source, arguments.edges, arguments.origin, arguments.tracks, previous)
    site, report = build_site(survey, arguments.name or out.resolve().name, zone.key, arguments.places)
    site.save(out)
    draw(site, out / "map.png", survey.grid)
    print(*report, f"time zone {zone.key}", f"see {out / 'map.png'}, then run: tomd train {out}", sep="\n")
    if (out / MODEL_FILE).exists() and site.frame != previous:
        print("the site's coordinate frame has changed: its model needs that training, and stored routes no longer fit")
    elif (out / MODEL_FILE).exists():
        print("the folder's model serves edited places as it is, but other paths need that training")
