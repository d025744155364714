import json

import networkx as nx
import osmium
import osmnx
import pytest

from tests.export.osm_files import build, metres_to
from tests.support import failure, latlon, tomd, write_town
from tomd.clients.errors import TomdError
from tomd.inference.site.graph import Site

# Metres north and east. A street runs east from node 1, with a side path at node 2.
NODES = {
    1: (0, 0),
    2: (0, 200),
    3: (0, 400),
    4: (200, 200),
    5: (0, 430),
    6: (0, 600),
    7: (3000, 0),
    8: (3000, 30),
    10: (10, 40),
    11: (10, 100),
    12: (60, 100),
    13: (60, 40),
    14: (10, 90),
    15: (30, 70),
    16: (12, 120),
    20: (100, 210),
    21: (100, 260),
    22: (150, 260),
    23: (150, 210),
    30: (-10, 590),
    31: (-5, 300),
    40: (-200, 0),
}
NODES |= {17: (11, 90), 41: (200, 0)}
NODE_TAGS = {
    14: {"entrance": "main"},
    15: {"amenity": "cafe", "name": "Reading Room Café"},
    16: {"amenity": "library", "name": "The Library"},
    30: {"amenity": "restaurant", "name": "Canteen"},
    31: {"amenity": "bench", "name": "A Bench"},
}
WAYS = {
    1: ([1, 2, 3], {"highway": "residential", "oneway": "yes"}),
    2: ([2, 4, 99], {"highway": "footway"}),  # clipped
    3: ([5, 6], {"highway": "path"}),  # a nearby island
    4: ([7, 8], {"highway": "path"}),  # a distant fragment
    5: ([1, 40], {"highway": "motorway"}),
    6: ([4, 17], {"highway": "footway", "tunnel": "yes", "layer": "-1"}),  # it ends under the library's entrance
    7: ([1, 41, 4], {"highway": "service", "tunnel": "yes", "layer": "-3"}),
    10: ([10, 14, 11, 12, 13, 10], {"building": "yes", "name": "Library"}),
    20: ([20, 21, 22, 23, 20], {"building": "yes", "name": "Gym"}),
}


def write_osm(path):
    with osmium.SimpleWriter(path) as writer:
        for way, (nodes, tags) in WAYS.items():  # before their nodes, as Overpass may write them
            writer.add_way(osmium.osm.mutable.Way(id=way, nodes=nodes, tags=tags))
        for node, metres in NODES.items():
            writer.add_node(
                osmium.osm.mutable.Node(id=node, location=latlon(*metres)[::-1], tags=NODE_TAGS.get(node, {}))
            )
    return str(path)


@pytest.mark.parametrize("name", ["map.osm", "map.osm.pbf"])
def test_an_extract_gives_one_graph_and_one_place_for_each_destination(tmp_path, name):
    matcher, report = build(write_osm(tmp_path / name))
    assert metres_to(matcher, "1") == pytest.approx({"Library": 90, "Gym": 300, "Canteen": 590}, abs=11)
    assert metres_to(matcher, "3")["Library"] == pytest.approx(310, abs=11)
    assert not {"7", "40", "41"} & set(matcher.points)
    for finding in (
        "1 ways run off",
        "1 islands were joined",
        "1 small or distant",
        "2 entries were merged",
        "1 by entr",
    ):
        assert finding in report


def test_a_listed_place_inside_a_building_takes_its_entrance(tmp_path):
    (tmp_path / "places.csv").write_text("ID;Name;Latitude;Longitude\nbooks;Books;{};{}".format(*latlon(50, 50)))
    matcher, _ = build(write_osm(tmp_path / "map.osm"), tmp_path / "places.csv")
    assert metres_to(matcher, "1") == pytest.approx({"Books": 90}, abs=6)


def test_places_may_be_geojson_points_and_polygons_or_gpx_waypoints(tmp_path):
    ring = [latlon(*corner)[::-1] for corner in [(470, 470), (470, 500), (500, 500), (500, 470), (470, 470)]]
    features = [
        {"id": 7, "properties": {"Name": "Hall"}, "geometry": {"type": "Polygon", "coordinates": [ring]}},
        {"properties": {"title": "Gate"}, "geometry": {"type": "Point", "coordinates": latlon(0, 120)[::-1]}},
    ]
    collection = {"type": "FeatureCollection", "features": [each | {"type": "Feature"} for each in features]}
    (write_town(tmp_path) / "places.geojson").write_text(json.dumps(collection))
    matcher, _ = build(tmp_path, tmp_path / "places.geojson")
    assert [place.id for place in matcher.site.places] == ["7", "Gate"]
    assert metres_to(matcher, "0-0") == pytest.approx({"Hall": 950, "Gate": 120}, abs=6)
    (tmp_path / "places.gpx").write_text(
        '<gpx><wpt lat="{}" lon="{}"><name>Gate</name></wpt></gpx>'.format(*latlon(0, 120))
    )
    assert metres_to(build(tmp_path, tmp_path / "places.gpx")[0], "0-0") == pytest.approx({"Gate": 120}, abs=1)
    collection["features"][1]["geometry"]["coordinates"].reverse()
    (tmp_path / "places.geojson").write_text(json.dumps(collection))
    with pytest.raises(TomdError, match=r"item 2: .* swapped"):
        build(tmp_path, tmp_path / "places.geojson")


@pytest.mark.parametrize("projected", [False, True])
def test_graphml_keeps_its_node_ids_and_the_length_of_its_bends(tmp_path, projected):
    graph = nx.MultiDiGraph(crs="epsg:4326")
    for node, metres in {1: (0, 0), 2: (0, 100), 3: (100, 100), 4: (100, 200)}.items():
        graph.add_node(node, **dict(zip("yx", latlon(*metres))))
    for path in ([1, 2, 3, 4], [4, 3, 2, 1]):
        nx.add_path(graph, path, osmid=1, length=100.0)
    graph = osmnx.simplify_graph(graph)
    osmnx.save_graphml(osmnx.project_graph(graph) if projected else graph, tmp_path / "map.graphml")
    (tmp_path / "places.csv").write_text("id,node\nend,4")
    assert metres_to(build(tmp_path / "map.graphml", tmp_path / "places.csv")[0], "1") == pytest.approx({"end": 300})


def test_graphml_may_have_text_for_ids(tmp_path):
    graph = nx.Graph([("gate-1", "hall")])
    nx.set_node_attributes(graph, {"gate-1": dict(zip("yx", latlon(0, 0))), "hall": dict(zip("yx", latlon(0, 70)))})
    nx.write_graphml(graph, tmp_path / "map.graphml.gz")
    (tmp_path / "places.csv").write_text("node,name\nhall,Hall")
    matcher, _ = build(tmp_path / "map.graphml.gz", tmp_path / "places.csv")
    assert metres_to(matcher, "gate-1") == pytest.approx({"Hall": 70}, abs=0.1)


def test_a_floor_plan_keeps_floors_apart(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,x,y,name\nhall,0,0,Hall\nstairs,20,0,\nlanding,20,0,\nlab,0,0,Lab")
    (tmp_path / "edges.csv").write_text("from,to,length\nhall,stairs,\nstairs,landing,12\nlanding,lab,")
    matcher, _ = build(tmp_path / "nodes.csv")
    assert metres_to(matcher, "hall") == pytest.approx({"Hall": 0, "Lab": 52 * matcher.site.frame.zoom}, abs=0.1)
    assert matcher.place_at(matcher.visit(0, "lab"), matcher.usual_reach) == matcher.columns["lab"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("map.osm", "<html>", "cannot be read as OpenStreetMap"),
        ("map.osm", '<osm version="0.6"></osm>', "no paths"),
        ("map.osm.pbf", "text", "cannot be read as OpenStreetMap"),
        ("map.graphml", "text", "is not GraphML"),
        ("map.txt", "text", "is not a map"),
        ("edges.csv", "from,to\n0-0,9-9", "line 2: node '9-9' is not in nodes.csv"),
        ("nodes.csv", "X,Y,id\n11.3,48.1,a\n11.301,48.1,b", "if they are degrees"),
        ("places.csv", "id,lat,lon\na,11.3,48.1", "line 2: .* swapped"),
        ("places.csv", "id,node\na,0-0\na,0-1", "line 3: place 'a' needs an id of its own"),
        ("places.csv", "id,name,lat,lon\n", "no places"),
    ],
)
def test_a_bad_source_gets_a_message(tmp_path, name, content, message):
    (write_town(tmp_path) / name).write_text(content)
    with pytest.raises(TomdError, match=message):
        build(
            tmp_path / name if name.startswith("map") else tmp_path,
            tmp_path / "places.csv" if "places" in name else None,
        )


def test_the_command_reports_draws_and_gives_the_same_site_each_time(tmp_path):
    source = write_osm(tmp_path / "map.osm")
    report = tomd("map", source, "--out", tmp_path / "a", "--timezone", "Asia/Tokyo").stdout
    first, second = Site.load(tmp_path / "a"), build(source)[0].site
    assert "3 places" in report
    assert "left out 2 roads and paths that cannot be walked" in report
    assert (first.fingerprint, first.about.timezone) == (second.fingerprint, "Asia/Tokyo")
    assert "OpenStreetMap" in first.about.credit
    assert (tmp_path / "a/map.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_file_or_unknown_zone_is_one_line(tmp_path):
    assert "no such file" in failure("map", tmp_path / "none.osm", "--out", tmp_path / "site")
    assert "not a time zone" in failure("map", write_town(tmp_path), "--out", tmp_path / "site", "--timezone", "Mars")
    assert not (tmp_path / "site").exists()
