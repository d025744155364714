"""The places of a map: those that tomd chooses, and those that a file lists."""

import json

import numpy as np
import pytest
import shapely
from pyogrio.raw import write
from pyproj import CRS, Transformer

from tests.export.osm_files import Drawing, box, metres_to, names, zipped
from tests.support import latlon
from tomd.clients.errors import TomdError
from tomd.export.maps import picture

UTM = "EPSG:32632"
SPOT, HALL = (5, 100), box(5, 180, 45, 220)


@pytest.fixture
def street():
    drawing = Drawing()
    drawing.way([(0, 0), (0, 300)], highway="residential", name="High Street")
    drawing.way(HALL, building="yes", name="Hall")
    return drawing


@pytest.mark.parametrize(
    ("points", "tags", "left_out_as"),
    [
        (SPOT, {"railway": "station"}, None),
        ((20, 200), {"railway": "station"}, None),
        (SPOT, {"tourism": "museum"}, None),
        (box(5, 60, 45, 100), {"building:levels": "3"}, None),
        (box(5, 60, 45, 100), {"amenity": "parking"}, None),
        (box(5, 60, 45, 100), {"amenity": "hospital"}, None),
        (box(5, 60, 9, 64), {"building": "kiosk", "amenity": "cafe"}, None),
        (box(2, 150, 60, 250), {"building": "parking", "location": "underground"}, None),
        (box(5, 60, 45, 100), {"building": "yes", "indoor": "room"}, "rooms"),
        (box(5, 60, 10, 80), {"amenity": "parking"}, "small car parks"),
        (box(5, 60, 9, 64), {"building": "yes"}, "huts"),
        (box(5, 60, 45, 100), {"building": "yes", "power": "substation"}, "sheds"),
        (box(2, 150, 60, 250), {"amenity": "university"}, "grounds"),
        (box(5, 60, 45, 100)[:3], {"building": "yes"}, "areas whose outline is cut off"),
        (SPOT, {"amenity": "toilets"}, "pieces of street furniture"),
        (SPOT, {"highway": "bus_stop"}, "bus stops"),
        ((900, 0), {"amenity": "cafe"}, "named things over 500 m"),
    ],
)
def test_a_named_thing_is_a_place_or_is_reported(street, tmp_path, points, tags, left_out_as):
    (street.node if isinstance(points, tuple) else street.way)(points, name="Thing", **tags)
    matcher, report = street.build(tmp_path)
    assert names(matcher) == (["Hall"] if left_out_as else ["Hall", "Thing"])
    assert (f"left out 1 {left_out_as}" in report and "'Thing'" in report) == bool(left_out_as)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("Block 1-2", "Block 12", 2),
        ("Lab 1.1", "Lab 11", 2),
        ("Wing A+", "Wing A", 2),
        ("कला", "किला", 2),
        ("🍕", "🍔", 2),
        ("Block 1-2", "block 1 – 2", 1),
        ("St. Mary's", "St Marys", 1),
        ("The Arts & Crafts", "Arts and Crafts", 1),
    ],
)
def test_neighbours_are_one_place_only_if_their_names_are_the_same(street, tmp_path, first, second, count):
    for east, name in ((0, first), (30, second)):
        street.way(box(5, east, 25, east + 20), building="yes", name=name, wikidata="Q1")
    assert len(names(street.build(tmp_path)[0])) == 1 + count


def test_what_is_in_a_building_is_part_of_it_and_a_station_is_listed_once(street, tmp_path):
    street.way(box(10, 190, 20, 200), amenity="library", name="Reading Room")
    street.way(box(5, 230, 45, 260), building="yes", name="Annex")
    for at in ((30, 215), (30, 235)):
        street.node(at, amenity="cafe", name="Beans")
    street.node((-5, 20), railway="station", name="Elm")
    street.way(box(-20, 30, -5, 50), building="train_station", name="Elm Station")
    assert names(street.build(tmp_path)[0]) == ["Annex", "Elm Station", "Hall"]


def test_the_picture_frames_the_places_and_not_a_long_road(street, tmp_path, monkeypatch):
    street.way([(0, 0), (3_000, 0)], highway="residential")
    street.node((5, -300), amenity="cafe", name="Café")
    site, figures = street.build(tmp_path)[0].site, []
    monkeypatch.setattr(picture.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    picture.draw(site, tmp_path / "map.png")
    (axes,) = figures[0].axes
    assert max(axes.viewLim.size) < 700
    assert all(axes.viewLim.contains(east, north) for north, east in site.centres)
    assert sorted(label.get_text() for label in axes.texts) == ["Café", "Hall"]


def located(shape, crs=UTM):
    to_crs = Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    return shapely.transform(shape, lambda metres: np.array([to_crs.transform(*latlon(*at)[::-1]) for at in metres]))


def write_layer(path, shapes, crs=UTM, options=None, **fields):
    wkb = shapely.to_wkb([located(shape, crs) for shape in shapes])
    columns = [np.array(column, object if isinstance(column[0], str) else float) for column in fields.values()]
    write(path, wkb, columns, list(fields), geometry_type=shapes[0].geom_type, crs=crs, **options or {})
    return path


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.shp.zip", "a.geojson", "a.fgb", "a.gml", "a.kml", "a.kmz"])
def test_places_may_be_any_file_that_qgis_writes(street, tmp_path, name):
    options = {"driver": "LIBKML"} if ".km" in name else {}
    path = write_layer(tmp_path / name, shapely.points([SPOT, (5, 40)]), options=options, Name=["Café Ö", "Gate"])
    before = {*tmp_path.iterdir(), tmp_path / "map.json"}
    assert metres_to(street.build(tmp_path, path)[0], 1) == pytest.approx({"Café Ö": 100, "Gate": 40}, abs=6)
    assert set(tmp_path.iterdir()) == before


def test_places_may_be_in_a_folder_of_an_archive(street, tmp_path):
    write_layer(tmp_path / "doors.shp", shapely.points([SPOT]), name=["Door"])
    files = {f"../estate/{path.name}": path.read_bytes() for path in tmp_path.glob("doors.*")}
    waypoint = '<wpt lat="{}" lon="{}"><name>Gate</name></wpt>'.format(*latlon(5, 40))
    files |= {"gates.gpx": f'\n <?xml version="1.0"?><gpx>{waypoint}</gpx>', "notes.json": "{}"}
    (path := tmp_path / "estate.zip").write_bytes(zipped(files))
    assert metres_to(street.build(tmp_path, path)[0], 1) == pytest.approx({"Door": 100, "Gate": 40}, abs=6)


def test_all_layers_are_read_and_what_is_no_place_is_reported(street, tmp_path):
    path, gates = tmp_path / "estate.gpkg", shapely.MultiPoint([(2, 20), (2, 280)])
    write_layer(path, [gates] * 3, options={"layer": "doors"}, id=[7, np.nan, 9], name=["Gates", "", ""])
    write_layer(path, [shapely.Polygon(box(5, 90, 20, 110))], "EPSG:3857", {"layer": "halls"}, name=["Gym"])
    write_layer(path, [shapely.LineString([(0, 0), (0, 9)])], options={"layer": "paths"}, name=["Lane"])
    matcher, report = street.build(tmp_path, path)
    assert [place.id for place in matcher.site.places] == ["7", "Gym"]
    assert [metres_to(matcher, node)["Gates"] for node in (1, 2)] == pytest.approx([20, 20], abs=6)
    for finding in ("read 2 places", "'halls' from EPSG:3857", "left out 2 features with no name", "1 lines"):
        assert finding in report


@pytest.mark.parametrize("crs", ["EPSG:4326", UTM])
@pytest.mark.parametrize("header", ["X,Y", "WKT"])
def test_a_csv_file_may_be_as_qgis_writes_it(street, tmp_path, header, crs):
    point = located(shapely.Point(SPOT), crs)
    cells = f'"MULTIPOINT (({point.x} {point.y}))"' if header == "WKT" else f"{point.x},{point.y}"
    (path := tmp_path / "places.csv").write_text(f'{header},fid,name\n{cells},"1",Gate')
    if crs == UTM:
        with pytest.raises(TomdError, match="line 2: its position is not in degrees"):
            street.build(tmp_path, path)
        path.with_suffix(".prj").write_text(CRS(crs).to_wkt("WKT1_ESRI"))
    assert metres_to(street.build(tmp_path, path)[0], 1) == pytest.approx({"Gate": 100}, abs=6)


def test_a_listed_point_takes_the_outline_of_a_building_that_has_no_name(street, tmp_path):
    street.way(box(5, 20, 45, 120), building="yes")
    (tmp_path / "places.csv").write_text("name,lat,lon\nWorks,{},{}".format(*latlon(30, 110)))
    assert metres_to(street.build(tmp_path, tmp_path / "places.csv")[0], 1) == pytest.approx({"Works": 20}, abs=11)


def feature(coordinates, **properties):
    point = {"type": "Point", "coordinates": coordinates}
    return json.dumps({"type": "Feature", "properties": properties, "geometry": point})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.geojson", feature([671_000, 5_330_000], name="A"), "item 1: its coordinates are not degrees"),
        ("a.geojson", feature([11.3, 48.1], id="node/3"), "lists no places; .*left out 1 features with no name"),
        ("a.geojson", feature([11.3, 48.1], nimi="Talo", name=np.nan), "no .* called name; the fields are 'nimi'"),
        ("a.geojson", '{"crs": {"properties": {"href": "crs.txt"}}, "features": []}', "system is a link"),
        ("a.geojson", "{", "cannot be read"),
        ("a.geojson", "5", "cannot be read"),
        ("a.gpkg", "text", "cannot be read"),
        ("a.zip", "text", "cannot be read"),
        ("a.csv", "name,X,Y\nA,48.1,11.3", "swapped"),
        ("a.csv", 'name,WKT\nA,"LINESTRING (11.3 48.1, 11.3 48.2)"', "a point or a polygon"),
    ],
)
def test_a_bad_places_file_gets_a_message(street, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(TomdError, match=message):
        street.build(tmp_path, tmp_path / name)
