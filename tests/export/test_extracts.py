"""The forms in which a map comes: from editors, from Overpass, from a GIS program, and by name."""

import bz2
import gzip
import json
import lzma
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import osmium
import osmnx
import pytest

from tests.export.osm_files import Drawing, as_json, as_xml, box, build, metres_to, names, zipped
from tests.support import latlon
from tomd.clients.errors import TomdError

TIMED_OUT = 'runtime error: Query timed out in "query" at line 1 after 9 seconds.'


def campus(sign=1):
    """From node 1, a private path leads over a square, in two halves and round a pond, to a cycleway."""
    drawing = Drawing(sign)
    drawing.way([(0, 0), (0, 100)], highway="footway", access="private")
    halves = [[(0, 100), (40, 100), (40, 160), (0, 160)], [(0, 100), (-40, 100), (-40, 160), (0, 160)]]
    drawing.multipolygon(halves, [box(20, 120, 30, 130)], highway="pedestrian")
    drawing.way([(0, 160), (0, 300)], highway="cycleway")
    drawing.way(box(-10, 305, 10, 330), building="yes", name="Refectory")
    drawing.node((3, 50), amenity="cafe", name="Café Ö")
    return drawing


def skeletons(drawing):
    """`out body; >; out skel;` gives objects a second time, without their tags."""
    return [*(each for each in drawing.elements if each["tags"]), *(each | {"tags": {}} for each in drawing.elements)]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("josm.osm", lambda: as_xml(campus(-1).elements)),
        ("padded.osm", lambda: b"\xef\xbb\xbf\r\n " + as_xml(campus().elements)),
        ("map", lambda: as_xml(campus().elements[::-1])),
        ("skeletons.osm", lambda: as_xml(skeletons(campus()))),
        ("geom.osm", lambda: as_xml(campus().with_geometry(), "<remark>runtime remark: all is well</remark>")),
        ("export.json", lambda: as_json(campus().with_geometry())),
        ("map.osm.gz", lambda: gzip.compress(as_xml(campus().elements))),
        ("MAP.OSM.BZ2", lambda: bz2.compress(as_xml(campus().elements))),
        ("map.zip", lambda: zipped({"readme.txt": b"", "__MACOSX/._a.osm": b"?", "a.osm": as_xml(campus().elements)})),
        ("map.osm.xz", lambda: lzma.compress(as_xml(campus().elements))),
    ],
)
def test_every_form_of_an_extract_gives_the_same_site(tmp_path, name, write):
    (tmp_path / name).write_bytes(write())
    matcher, report = build(tmp_path / name)
    assert metres_to(matcher, -1 if "josm" in name else 1) == pytest.approx({"Refectory": 300, "Café Ö": 50}, abs=6)
    assert "island" not in report
    assert "left out" not in report


def test_a_binary_file_may_have_negative_ids(tmp_path):
    with osmium.SimpleWriter(tmp_path / "map.osm.pbf") as writer:
        osmium.apply(osmium.io.Reader(osmium.io.FileBuffer(as_xml(campus(-1).elements), "osm")), writer)
    assert metres_to(build(tmp_path / "map.osm.pbf")[0], -1)["Refectory"] == pytest.approx(300, abs=6)


@pytest.mark.parametrize("mark", [{"action": "delete"}, {"visible": "false"}])
def test_what_was_deleted_is_left_out_and_counted(tmp_path, mark):
    elements = [each | (mark if each["tags"].get("name") == "Refectory" else {}) for each in campus().elements]
    (tmp_path / "map.osm").write_bytes(as_xml(elements))
    matcher, report = build(tmp_path / "map.osm")
    assert names(matcher) == ["Café Ö"]
    assert "left out 1 objects that are marked as deleted, such as 'Refectory'" in report


def test_a_building_that_has_only_a_centre_is_a_point(tmp_path):
    centre = dict(zip(("lat", "lon"), latlon(5, 200)))
    gym = {"type": "way", "id": 99, "center": centre, "nodes": [97, 98], "tags": {"building": "yes", "name": "Gym"}}
    (tmp_path / "map.osm").write_bytes(as_xml([*campus().elements, gym]))
    assert metres_to(build(tmp_path / "map.osm")[0], 1)["Gym"] == pytest.approx(200, abs=6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("map.osm", as_xml(campus().elements, f"<remark> {TIMED_OUT} </remark>"), f"incomplete.*{TIMED_OUT}"),
        ("map.json", as_json(campus().elements, remark=TIMED_OUT), f"incomplete.*{TIMED_OUT}"),
        ("map.osm", as_xml(campus().elements)[:-40], "cannot be read as OpenStreetMap"),
        ("map.osm.gz", gzip.compress(as_xml(campus().elements))[:-40], "cannot be read"),
        ("map.osm.bz2", b"text", "cannot be read"),
        ("map.osm", as_xml(each for each in campus().elements if each["type"] == "way"), "none of their nodes"),
        ("map.osm", as_xml([{"type": "node", "id": 1}]), "object 1 is incomplete"),
        ("map.osm", as_xml([{"type": "node", "id": 1, "lat": "nan", "lon": 3}]), "not a latitude"),
        ("map.osm", b"<osmChange/>", "not <osm>"),
        ("map.json", as_json([{"type": "node", "id": 1, "lat": 1, "lon": 1, "tags": {"name": 5}}]), "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_incomplete_extract_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TomdError, match=message):
        build(tmp_path / name)


def test_an_extract_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tomd.export.maps.extract.MAX_OBJECTS", 5)
    with pytest.raises(TomdError, match="cut your area out"):
        campus().build(tmp_path)


def geojson(path, *features):
    def degrees(points):
        return latlon(*points)[::-1] if isinstance(points, tuple) else [degrees(each) for each in points]

    listed = [
        {"type": "Feature", "properties": fields, "geometry": {"type": kind, "coordinates": degrees(points)}}
        for kind, points, fields in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": listed}))
    return path


def between_the_first_two(matcher):
    return matcher.distances[matcher.site.places[0].doors, 1].min()


def test_lines_drawn_in_a_gis_meet_where_they_cross_or_nearly_touch(tmp_path):
    path = geojson(
        tmp_path / "estate.geojson",
        ("LineString", [(0, 0), (0, 200), (-300, 200), (-300, 300), (100, 300)], {}),
        ("LineString", [(-20, 100), (100, 100)], {}),
        ("LineString", [(100, 300), (80, 300), (80, 100.2)], {}),
        ("Point", (0, 0), {"NAME": "Lodge"}),
        ("Polygon", [box(70, 302, 90, 330)], {"NAME": "Works"}),
        ("Point", (0, 50), {}),
    )
    matcher, report = build(path)
    assert (names(matcher), matcher.site.about.credit) == (["Lodge", "Works"], "")
    assert between_the_first_two(matcher) == pytest.approx(380, abs=6)
    assert "left out 1 features with no name" in report


def test_a_gis_file_with_openstreetmap_tags_is_read_by_them(tmp_path):
    path = geojson(
        tmp_path / "export.geojson",
        ("Point", (0, 0), {"amenity": "cafe", "name": "Kiosk"}),
        ("Point", (0, 9), {"amenity": "bench", "name": "Memorial bench"}),
        ("LineString", [(0, 0), (100, 0), (100, 100)], {"highway": "footway"}),
        ("LineString", [(0, 0), (100, 100)], {"highway": "motorway"}),
        ("Polygon", [box(102, 100, 120, 120)], {"building": "yes", "name": "Hall"}),
    )
    matcher, _ = build(path)
    assert names(matcher) == ["Hall", "Kiosk"]
    assert between_the_first_two(matcher) == pytest.approx(200, abs=6)


class OpenStreetMap(BaseHTTPRequestHandler):
    """Answers as Nominatim does, and as Overpass does to a union of keys."""

    def do_GET(self):
        ring = [latlon(*corner)[::-1] for corner in box(-50, -50, 300, 700)]
        found = {"geojson": {"type": "Polygon", "coordinates": [ring]}, "boundingbox": ["48", "49", "11", "12"]}
        self.reply(json.dumps([found | {"display_name": "Campus", "importance": 1, "lat": "48", "lon": "11"}]).encode())

    def do_POST(self):
        (query,) = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["data"]
        wanted = set(re.findall(r'(node|way|relation)(?:\["type"="multipolygon"\])?\["([\w:]+)"\]\(poly:', query))
        elements = campus().elements
        ids = {each["id"] for each in elements if any((each["type"], key) in wanted for key in each["tags"])}
        ids |= {member["ref"] for each in elements if each["id"] in ids for member in each.get("members", ())}
        ids |= {node for each in elements if each["id"] in ids for node in each.get("nodes", ())}
        self.reply(as_json((each for each in elements if each["id"] in ids), **self.server.more))

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


def test_a_place_name_gives_the_site_that_a_file_gives_with_its_private_paths(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), OpenStreetMap) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("nominatim_url", "overpass_url"):
            monkeypatch.setattr(osmnx.settings, name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(osmnx._nominatim.time, "sleep", lambda _: None)  # it waits a second, to be polite
        server.more = {}
        matcher, report = build("Some Campus, Somewhere")
        server.more = {"remark": TIMED_OUT}
        with pytest.raises(TomdError, match=TIMED_OUT):
            build("Some Campus, Somewhere")
        server.shutdown()
    assert matcher.site.fingerprint == campus().build(tmp_path)[0].site.fingerprint
    assert metres_to(matcher, 1)["Refectory"] == pytest.approx(300, abs=6)
    assert "taken to mean 'Campus'" in report
