"""The shapes that the page is given to draw."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.support import ROOT
from tomd.daemon.cli import main
from tomd.daemon.web.sketch import sketch
from tomd.export.maps.build import build_site, read_source
from tomd.export.maps.grid import OccupancyGrid
from tomd.export.maps.outline import trace_outline
from tomd.export.maps.ros_map import read_ros_map
from tomd.inference.site.graph import Site
from tomd.inference.site.outline import load_outline


def sketch_of(site, outline=()):
    return sketch(SimpleNamespace(site=site, outline=outline, digest=""))


@pytest.mark.parametrize("seed", range(5))
def test_an_outline_holds_exactly_the_free_cells(seed):
    rng = np.random.default_rng(seed)
    grid = OccupancyGrid(rng.random((23, 14)) < rng.uniform(0.3, 0.9), 0.05, (3, -7), rng.uniform(-3, 3))
    centres = grid.to_metres(np.argwhere(np.ones_like(grid.free)))
    inside = sum(shapely.contains_xy(shapely.Polygon(ring), centres) for ring in trace_outline(grid))
    assert (inside % 2 == grid.free.ravel()).all()


def test_the_bundled_hall_has_the_outline_of_its_map():
    traced = trace_outline(read_ros_map(ROOT / "deploy/hall-map/map.yaml"))
    assert [list(map(list, ring)) for ring in load_outline(ROOT / "deploy/hall")] == traced


def test_a_ros_map_keeps_its_walls_until_the_site_is_made_from_something_else(tmp_path, monkeypatch):
    def mapped(source):
        arguments = ["map", tmp_path / source, "--out", site, "--places", tmp_path / "places.csv"]
        monkeypatch.setattr(sys, "argv", ["tomd", *map(str, arguments)])
        main()
        return sketch_of(Site.load(site), load_outline(site))

    pixels, site = np.full((40, 60), 254, np.uint8), tmp_path / "site"
    pixels[10:20, 10:20] = 0
    Image.fromarray(pixels).save(tmp_path / "map.png")
    (tmp_path / "map.yaml").write_text("image: map.png\nresolution: 0.1\norigin: [0, 0, 0]")
    (tmp_path / "places.csv").write_text("id,x,y,radius\ndoor,5,1,0.5")
    (tmp_path / "tracks.csv").write_text("agent,time,x,y\n" + "".join(f"a,{n},{n / 5},{n / 9}\n" for n in range(30)))
    drawn = mapped("map.yaml")
    boxes = [shapely.LineString(np.reshape(ring, (-1, 2))).bounds for ring in drawn["outline"]]
    assert (boxes, drawn["paths"]) == ([(0, 0, 6, 4), (1, 2, 2, 3)], [])
    assert (drawn["places"][0]["at"], drawn["places"][0]["radius"]) == ([5, 1], 0.5)
    assert [len(ring) for ring in mapped("tracks.csv")["outline"]] == [8]


def test_floors_lie_side_by_side_with_their_stairs_apart(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,x,y,floor,name\na,0,5,G,Door\nb,20,5,G,\nc,20,5,1,\nd,0,5,1,Office\n")
    (tmp_path / "edges.csv").write_text("from,to\na,b\nb,c\nc,d\n")
    drawn = sketch_of(build_site(read_source(str(tmp_path)), "test", "UTC")[0])
    shifts = {floor["name"]: floor["shift"] for floor in drawn["floors"]}
    assert sorted(shifts.values()) == [0, 24]
    assert [place["at"] for place in drawn["places"]] == [[shifts["G"], 5], [shifts["1"], 5]]
    assert (len(drawn["paths"]), [sorted(ends[::2]) for ends in drawn["stairs"]]) == (2, [[20, 44]])
