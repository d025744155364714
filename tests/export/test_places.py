"""`tomd places`."""

import csv
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import DAY, HOUR, MONDAY, PLACES, ROOT, fixes, latlon, shares, walk, write_town
from tomd.daemon.cli import main
from tomd.daemon.storage.sqlite_store import SqliteStore
from tomd.export.maps.editing import with_places
from tomd.export.maps.suggestions import suggest_places
from tomd.inference import GoalTracker
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import TripHistory
from tomd.inference.tracking.trips import Arrival


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command in this process, and gives what it printed. Pictures are slow, and are left out."""
    monkeypatch.setattr("tomd.export.maps.picture.draw", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tomd", *map(str, arguments)])
        main()
        output, run.errors = capsys.readouterr()
        return output

    return run


@pytest.fixture
def site(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "town")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_place_between_two_junctions_is_added_served_and_removed(run, site, matcher):
    assert "SIGHUP" in run("places", site, "add", "kiosk", "--name", "The kiosk", "--at", *latlon(122, 150))
    assert "The kiosk" in run("places", site).splitlines()[-1]
    edited, steps = MapMatcher(Site.load(site)), walk("2-0 2-3")[:21]
    assert (edited.site.about.name, edited.site.about.timezone) == ("town", "Europe/Berlin")
    assert edited.distances[:-1, :6] == pytest.approx(matcher.distances[:, :6], abs=0.01)
    assert edited.distances[edited.points["2-0"], 6] == pytest.approx(150, abs=5)
    events = fixes(steps, agent="ada")
    assert shares(GoalTracker(site).update([*events[:-1], events[-1] | {"end": True}])[0]) == {"kiosk": 1}
    run("places", site, "remove", "kiosk", "station")
    left = GoalTracker(site)
    assert [place.id for place in left.site.places] == [place for place in PLACES if place != "station"]
    assert left.model.matcher.nearest_places(left.site.centres)[1].tolist() == list(range(5))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "park", "--node", "1-1"], "there is a place 'park' already"),
        (["add", "far", "--at", 48.12, 11.3], "is over 500 m from every path"),
        (["add", "odd", "--at", 11.3, 48.1], "swapped"),
        (["add", "odd", "--at", "nan", 11.3], "nan"),
        (["add", "odd", "--node", "9-9"], "not on the map"),
        (["add", "odd", "--node", "1-1", "--radius", 3], "for a site in metres"),
        (["add", "odd"], "--at or --node"),
        (["remove", "park", "pub"], "no place with the id 'pub'"),
        (["remove", *PLACES], "at least one place"),
    ],
)
def test_a_bad_edit_is_explained_and_changes_nothing(run, site, arguments, cause):
    before = contents(site)
    with pytest.raises(SystemExit, match=cause):
        run("places", site, *arguments)
    assert contents(site) == before


@pytest.mark.parametrize(("renamings", "count"), [(0, 6), (1, 7)])
def test_a_save_that_is_cut_short_leaves_the_old_site_or_the_new(site, monkeypatch, renamings, count):
    edited, rename = with_places(Site.load(site), [{"id": "kiosk", "node": "1-1"}]), Path.replace
    allowed = [True] * renamings

    def crashing(path, target):
        if path != target and not (allowed and allowed.pop()):
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", crashing)
        edited.save(site)
    found = Site.load(site)
    assert len(found.places) == found.footprint_of.max() + 1 == count
    found.without_places(["park"]).save(site)
    assert len(Site.load(site).places) == count - 1
    assert not list(site.glob("*.new"))


def test_exported_places_make_the_same_site_again(run, site, tmp_path):
    run("places", site, "add", "=A1", "--name", '+Café, "Ö"', "--at", *latlon(125, 150))
    run("places", site, "export", exported := tmp_path / "exported.csv")
    assert "\n'=A1,\"'+Café" in exported.read_text()
    run("map", write_town(tmp_path / "plan"), "--out", tmp_path / "again", "--places", exported)
    sites = [Site.load(folder) for folder in (site, tmp_path / "again")]
    first, second = (
        [(p.id, p.name, p.lat, p.lon, each.latlon[p.doors].tolist()) for p in each.places] for each in sites
    )
    assert first == second


def test_a_disc_is_added_to_a_site_in_metres_and_exported_in_metres(run, tmp_path):
    hall = shutil.copytree(ROOT / "deploy/hall", tmp_path / "hall")
    run("places", hall, "add", "lockers", "--at", 16, 7, "--radius", 1.25)
    run("places", hall, "export", tmp_path / "places.csv")
    assert (tmp_path / "places.csv").read_text().splitlines()[-1] == "lockers,lockers,16.0,7.0,1.25,"
    events = [{"agent": "ada", "t": MONDAY + n, "x": 10.0 + n, "y": 7.0, "end": n == 6} for n in range(7)]
    tracker = GoalTracker(hall, waypoints=True)
    assert "lockers" in shares(tracker.update(events[:-1])[0])
    assert [(goal.id, goal.x, goal.y) for goal in tracker.update(events[-1:])[0].goals] == [("lockers", 16, 7)]


def visits(seed, spot="3-6", sleeps=False):
    """Three days of walks to a spot and back. Someone who sleeps there leaves the next morning."""
    for day in MONDAY + DAY * np.arange(3):
        yield walk(f"0-0 {spot}", day + 17 * HOUR, every=100, noise=5, seed=seed)
        yield walk(f"{spot} 0-0", day + (31 if sleeps else 18) * HOUR, every=100, noise=5, seed=seed)


def history(matcher, trips):
    history = TripHistory()
    for steps in trips:
        history = history.learn(Arrival(steps, None), matcher.site.projection)
    return history


@pytest.mark.parametrize(
    ("names", "habit", "expected"),
    [
        ("abcde", {}, [(5, 15)]),
        ("abcd", {}, []),
        ("abcde", {"spot": "4-4"}, []),
        (["a/phone", "a/watch", "b/phone", "b/watch", "c/phone", "c/watch"], {}, []),
        ([f"badge/{n}" for n in range(6)], {}, [(6, 18)]),
        ("abcdefgh", {"sleeps": True}, []),
        ("abcdefghijklmnopqrst", {"sleeps": True}, [(20, 60)]),
    ],
)
def test_a_spot_is_suggested_only_if_it_is_unlisted_and_cannot_be_a_home(matcher, names, habit, expected):
    histories = [(name, history(matcher, visits(seed, **habit))) for seed, name in enumerate(names)]
    assert [each[2:] for each in suggest_places(histories, matcher, 50)] == expected


def test_suggestions_come_from_a_file_or_the_state_folder_and_can_be_added(run, site, matcher, tmp_path):
    people = {f"p{n}": list(visits(n, "3-6" if n else "6-2")) for n in range(7)}
    rows = [
        f"{name},{n},{s.t},{s.lat},{s.lon}" for name, own in people.items() for n, trip in enumerate(own) for s in trip
    ]
    (tmp_path / "trips.csv").write_text("\n".join(["agent,trip,time,lat,lon", *rows]))
    with SqliteStore.open(tmp_path / "state") as store:
        store.save((Agent(name, memory=history(matcher, own)), False) for name, own in people.items())
    (config := tmp_path / "tomd.toml").write_text('state.dir = "state"\nsite.path = "town"')
    stored = (tmp_path / "state/state.db").read_bytes()
    found = run("places", site, "suggest", "--trips", tmp_path / "trips.csv")
    assert "read 42 trips of 7 agents" in run.errors
    assert run("places", site, "suggest", "--config", config) == found
    assert (tmp_path / "state/state.db").read_bytes() == stored
    (row,) = csv.DictReader(io.StringIO(found))
    assert (float(row["lat"]), float(row["lon"])) == pytest.approx(latlon(180, 360), abs=1e-4)
    assert row["people"] == "6"

    config.write_text(f'{config.read_text()}\nprivacy.allow = ["p[0-4]"]')
    assert run("places", site, "suggest", "--config", config) == ""
    (tmp_path / "found.csv").write_text(found)
    assert "read 1 places from" in run("places", site, "add", "--file", tmp_path / "found.csv")
    assert run("places", site, "suggest", "--trips", tmp_path / "trips.csv") == ""
