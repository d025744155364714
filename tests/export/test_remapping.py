"""`tomd map` into a folder that already holds a site."""

import json
from argparse import Namespace

import pytest

from tomd.daemon.cli.sites import make_site
from tomd.inference.site.graph import Site


def test_mapping_again_keeps_what_the_options_do_not_give_again(tmp_path, monkeypatch):
    monkeypatch.setattr("tomd.export.maps.picture.draw", lambda *_: None)
    (tmp_path / "nodes.csv").write_text("id,x,y,name\na,0,0,Gate\nb,200,0,\nc,200,300,Hall")
    (tmp_path / "edges.csv").write_text("from,to\na,b\nb,c")
    (tmp_path / "places.csv").write_text("id,node\ncorner,b\nhall,c")

    def make(**given):
        options = dict.fromkeys(["places", "tracks", "timezone", "name", "edges", "origin"]) | given
        make_site(Namespace(source=str(tmp_path), out=tmp_path / "site", **options))
        return Site.load(tmp_path / "site")

    first, about = make(timezone="Asia/Tokyo", name="Hongo", origin=(35.71, 139.76)), tmp_path / "site/site.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"credit": "The estates office"}))
    again = make(places=tmp_path / "places.csv")
    assert (again.about.name, again.about.timezone, again.about.credit) == ("Hongo", "Asia/Tokyo", "The estates office")
    assert [place.id for place in again.places] == ["corner", "hall"]
    assert again.projection.centre == pytest.approx(first.projection.centre, abs=1e-6)
    renamed = make(name="Komaba", timezone="UTC").about
    assert (renamed.name, renamed.timezone) == ("Komaba", "UTC")
