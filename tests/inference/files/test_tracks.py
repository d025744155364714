import csv
import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import DAY, MONDAY, fixes, latlon, sit, walk
from tomd.clients.errors import TomdError
from tomd.inference.files.events import read_events
from tomd.inference.files.tracks import Trip, load_trips, read_trips, write_trips
from tomd.inference.tracking.admission import IngestRules

ROWS = [["ada", "1", f"2025-03-14 09:0{n}:00", *map(str, latlon(0, 120 * n)), "station"] for n in range(5)]
HEADER = ["agent", "trip", "time", "lat", "lon", "goal"]


def text(header=HEADER, rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in [header, *rows])


def with_times(spell):
    return text(rows=[[*row[:2], spell(n), *row[3:]] for n, row in enumerate(ROWS)])


@pytest.fixture
def load(matcher, tmp_path):
    def load(content, name="trips.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_trips(tmp_path / name, matcher, IngestRules())

    return load


SAVED_OTHERWISE = {
    "semicolons and decimal commas": text(separator=";").replace(".", ","),
    "tabs": text(separator="\t"),
    "a byte order mark and CRLF": "\ufeff" + text(end="\r\n"),
    "spaces": text(separator=", "),
    "a title and empty rows": "My trips,,,\n\n" + text(end="\n,,,,,\n"),
    "other headings": text(["Agent", "Trip ID", "Timestamp", "Latitude", "LNG", "Destination"]),
    "other columns in another order": text([*HEADER[::-1], "note"], [[*row[::-1], "x"] for row in ROWS]),
    "unsorted and repeated rows": text(rows=ROWS[::-1] + ROWS[:2]),
    "the goal's name": text().replace("station", "STATION"),
    "Unix seconds": with_times(lambda n: str(1_741_939_200 + 60 * n)),
    "milliseconds": with_times(lambda n: f"{1_741_939_200 + 60 * n}000"),
    "UTC": with_times(lambda n: f"2025-03-14T08:0{n}:00Z"),
    "the date and the time apart": with_times(lambda n: f"2025-03-14,9:0{n}").replace("time", "Date,Time"),
    "a row without a fix": text() + "ada,1,2025-03-14 09:02:30,,,\n",
    "two files joined": text(rows=ROWS[:2]) + "\ufeff" + text(rows=ROWS[2:]),
    "notes of several lines": text(
        [*HEADER, "note"], [[*row, '"wet, cold,\nwindy, grey, 5"" of snow"'] for row in ROWS]
    ),
    "rows with cells missing": text() + "ada,1,,48.1,11.3,\nada,1,2025-03-14 09:02:30,NaN,NaN,\n",
    "German dates": with_times(lambda n: f"14.03.2025 09:0{n}"),
    "American dates": with_times(lambda n: f"3/14/2025 9:0{n}:00 AM"),
}


@pytest.mark.parametrize("content", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_a_file_reads_like_a_clean_one_with(load, content):
    (trip,) = load(content)
    assert [step.t for step in trip.steps] == [1_741_939_200 + 60 * n for n in range(5)]
    assert [trip] == load(text())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs the column time"),
        (text(rows=[]), "has no trips"),
        (text().replace("lat", "north"), "needs the column node, or lat and lon"),
        (text(["agent", "trip", "time", "lon", "lat", "goal"]), "line 2: .* swapped"),
        (text().replace("station", "moon"), "line 2: goal 'moon' is not a place"),
        (text().replace("48.1,", "north,", 1), "line 2: lat 'north' is not a number"),
        (with_times(lambda n: f"03/04/2025 09:0{n}"), "line 2: .* more than one date"),
        (with_times(lambda n: f"09:0{n}"), "line 2: .* more than one date"),
        (with_times(lambda n: str(45730.375 + n / 1440)), "a spreadsheet's days"),
        (text().replace("ada", "Åda").encode("latin-1"), "not UTF-8"),
        ("agent,trip,time,node\nada,1,5,9-9", "line 2: node '9-9' is not on this site's map"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(load, content, message):
    with pytest.raises(TomdError, match=message):
        load(content)


@pytest.mark.parametrize("quoted", [[1], [4], [1, 3], [0, 1]])
@pytest.mark.parametrize("copies", [1, 600])
@pytest.mark.parametrize("order", [1, -1])
def test_an_unclosed_quote_is_refused_at_its_line(load, quoted, copies, order):
    rows = [[*row, '"late' if n in quoted else "fine"][::order] for n, row in enumerate(ROWS * copies)]
    with pytest.raises(TomdError, match=f"line {quoted[0] + 2}: a quote is never closed"):
        load(text([*HEADER, "note"][::order], rows))


@pytest.mark.parametrize("row", ['48.1;11.3;"1,200"', "48,1;11,3;1.200", "48.1;11.3;1\xa0200", "48,1;11,3;1200,000"])
def test_a_thousands_separator_is_not_a_decimal_mark_and_accents_are_spelled_one_way(matcher, tmp_path, row):
    (tmp_path / "trips.csv").write_text(f"agent;trip;time;lat;lon;accuracy\nA\u030ake;1;5;{row}")
    (trip,) = read_trips(tmp_path / "trips.csv", matcher.site)
    assert (trip.agent, trip.steps[0].accuracy) == ("\xc5ke", 1200)


def test_trips_come_back_as_they_were_written(load, tmp_path):
    trips = load(text().replace("ada", '"a, b"')) + load("agent,trip,time,node\nbo,1,2000000000,0-0")
    write_trips(tmp_path / "again.csv", trips)
    assert load((tmp_path / "again.csv").read_bytes()) == trips


RECORDS = [dict(zip(["User", "trip", "timestamp", "Latitude", "lng", "goal"], row)) for row in ROWS]


def feature(row):
    point = {"type": "Point", "coordinates": [float(row[4]), float(row[3]), 512]}
    return {"type": "Feature", "geometry": point, "properties": dict(zip(HEADER[:3], row), goal=row[5])}


def gpx(steps, offset="Z"):
    times = [datetime.fromtimestamp(step.t, UTC).replace(tzinfo=None).isoformat() + offset for step in steps]
    points = "".join(f'<trkpt lat="{s.lat}" lon="{s.lon}"><time>{t}</time></trkpt>' for s, t in zip(steps, times))
    track = f'<wpt lat="1" lon="1"/><trk><name>Morning walk</name><trkseg>{points}</trkseg></trk>'
    return f'<gpx xmlns="http://www.topografix.com/GPX/1/1">{track}</gpx>'


JSON_FILES = {
    "trips.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS[::-1])),
    "trips.json": json.dumps(RECORDS, indent=2),
    "trips.GeoJSON": json.dumps({"type": "FeatureCollection", "features": [feature(row) for row in ROWS]}),
}


@pytest.mark.parametrize("name", JSON_FILES)
def test_json_reads_like_csv_as_trips_and_as_events(load, matcher, tmp_path, name):
    (trip,) = load(JSON_FILES[name], name)
    assert [trip] == load(text())
    events = sorted(
        (event.t, event.lat, event.lon, event.agent) for event in read_events(tmp_path / name, matcher.site)
    )
    assert events == [(step.t, step.lat, step.lon, "ada") for step in trip.steps]


@pytest.mark.parametrize("offset", ["Z", ""])
def test_a_gpx_track_belongs_to_its_files_name_and_is_in_utc(load, offset):
    (trip,) = load(gpx(steps := walk("0-0 0-8"), offset), "ada.gpx")
    assert (trip.agent, trip.steps[0], trip.steps[-1]) == ("ada", steps[0], steps[-1])


def test_in_a_folder_of_gpx_a_subfolder_names_the_agent(matcher, tmp_path):
    (tmp_path / "ada").mkdir()
    for day, name in enumerate(["ada/monday.gpx", "bo.GPX", "ada/wednesday.gpx"]):
        (tmp_path / name).write_text(gpx(walk("0-0 0-8", MONDAY + day * DAY)))
    assert [trip.agent for trip in load_trips(tmp_path, matcher, IngestRules())] == ["ada", "bo", "ada"]


def test_a_raw_track_is_cut_as_the_daemon_cuts_it(load, engine):
    there = walk("0-0 0-8", noise=3)
    stay = sit(there[-1], 400, noise=3)
    on = walk("0-8 8-8", stay[-1].t + 5, noise=3)
    nowhere, home = walk("8-8 8-6", MONDAY + DAY), walk("8-0 0-0", MONDAY + 2 * DAY)
    steps = there + stay + on + nowhere + home + sit(home[-1], 400)
    trips = load("agent,time,lat,lon\n" + "\n".join(f"ada,{s.t},{s.lat},{s.lon}" for s in steps[::-1]))
    (daemon := engine()).take(fixes(steps))
    learned = daemon.tracker.agents["ada"].memory
    assert (
        [trip.destination(daemon.tracker.agents.trips) for trip in trips]
        == learned.goals
        == ["station", "library", "bakery"]
    )
    assert [(trip.steps[0].t, trip.steps[-1].t) for trip in trips] == learned.trips[["began", "ended"]].tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", text() + "ada,1,2025-03-14 09:09:00,11.3,48.1,\n", "line 7: lat 11.3 and lon 48.1 are swapped"),
        ("a.jsonl", '\n{"agent": "ada", "t": 5, "lat": 11.3, "lon": 48.1}', "line 2: .* swapped"),
        ("a.jsonl", '{"agent": "ada", "node": "0-0"}', "has no trips.*left out 1 rows with no time"),
        ("a.jsonl", "[7]", "line 1: expected a JSON object"),
        ("a.jsonl", "[" * 100_000, "cannot be read"),
        ("a.json", '[{"t": 5, "node": "0-0"}, {"t": "noon", "node": "0-0"}]', "item 2: time 'noon'"),
        ("a.gpx", gpx(walk("0-0 0-8")).replace("Z<", "?<"), "point 2: time .* is not a date"),
        ("a.gpx", gpx(walk("0-0 0-8"))[:-9], "cannot be read"),
        ("a.gpx", gpx(walk("0-0 0-2")), "no track stops anywhere"),
    ],
    ids=range(9),
)
def test_a_message_names_the_row_in_any_format(load, name, content, message):
    with pytest.raises(TomdError, match=message):
        load(content, name)


@given(st.text("=+-@';\t 1a", min_size=1).filter(lambda text: text == text.strip()))
def test_no_written_cell_is_a_formula_and_every_name_reads_back(matcher, tmp_path_factory, text):
    path, agent = tmp_path_factory.getbasetemp() / "formulas.csv", "=HYPERLINK(1)"
    write_trips(path, [Trip(agent, text, walk("0-0 0-1"))])
    cells = [
        part for row in csv.reader(path.read_text().splitlines()) for cell in row for part in re.split("[;\t]", cell)
    ]
    assert [cell for cell in cells if re.match(r" *([=+@]|-(?!\d+$))", cell)] == []
    assert [(trip.agent, trip.name) for trip in read_trips(path, matcher.site)] == [(agent, text)]
