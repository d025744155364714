"""Downloads the map of a named place: its outline from Nominatim, and the objects inside it from Overpass."""

from collections.abc import Sequence
from http.client import HTTPException
from urllib.parse import urlencode
from urllib.request import Request, urlopen
from xml.etree.ElementTree import ParseError

import numpy as np
import osmnx
import shapely
from osmnx import settings

from tomd.clients.errors import TomdError
from tomd.export.maps.extract import Extract, text_elements
from tomd.export.maps.osm import from_extract
from tomd.export.maps.source_map import SourceMap
from tomd.export.maps.tags import OTHER_KEYS, PATH_KEYS
from tomd.inference.site.graph import MAX_SPAN, Projection

_AROUND_A_POINT, _AROUND_AN_AREA = 0.005, 0.0003  # degrees


def download(name: str) -> SourceMap:
    """The same source map as a file of that area gives."""
    settings.use_cache = False  # its cache is a folder wherever the command is run
    extract = Extract()
    try:
        found = osmnx.geocode_to_gdf(name, which_result=1).iloc[0]
        area = found.geometry.buffer(_AROUND_AN_AREA if found.geometry.area else _AROUND_A_POINT)
        corners = np.reshape(area.bounds, (2, 2))[:, ::-1]
        if np.ptp(Projection(corners).to_metres(corners), axis=0).max() > MAX_SPAN:
            raise TomdError(f"{name!r} is more than {MAX_SPAN // 1000} km across; name a campus or a district")
        for keys in (PATH_KEYS, OTHER_KEYS):
            body = urlencode({"data": _query(area, keys)}).encode()
            request = Request(f"{settings.overpass_url}/interpreter", body, {"User-Agent": settings.http_user_agent})
            with urlopen(request, timeout=settings.requests_timeout + 30) as response:
                extract.add(text_elements(response))
    except (HTTPException, OSError, ParseError, ValueError) as error:
        raise TomdError(f"{name!r} is not a file, and could not be downloaded as a place: {error}") from error
    source_map = from_extract(extract)
    source_map.report.note(f"the name was taken to mean {found.display_name!r}")
    return source_map


def _query(area: shapely.Geometry, keys: Sequence[str]) -> str:
    """Asks for the objects in the area that have one of the keys, with their nodes. Boundaries and routes, which may be
    vast, are not asked for."""
    parts = shapely.get_parts(area.simplify(_AROUND_AN_AREA / 3))
    outlines = [" ".join(f"{lat:.5f} {lon:.5f}" for lon, lat in part.exterior.coords[:-1]) for part in parts]
    wanted = "".join(
        f'{kind}["{key}"](poly:"{outline}");'
        for outline in outlines
        for key in keys
        for kind in ("node", "way", 'relation["type"="multipolygon"]')
    )
    return f"[out:json][timeout:{settings.requests_timeout:.0f}];({wanted});(._;>;);out;"
