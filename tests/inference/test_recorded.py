import pytest

from support import latlon
from tomd.inference.errors import TomdError
from tomd.inference.recorded import load_trips, read_trips, write_trips
from tomd.inference.tracker import IngestRules

ROWS = [["ada", "1", f"2025-03-14 09:0{n}:00", *map(str, latlon(0, 120 * n)), "station"] for n in range(5)]
HEADER = ["agent", "trip", "time", "lat", "lon", "goal"]


def text(header=HEADER, rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in [header, *rows])


def with_times(spell):
    return text(rows=[[*row[:2], spell(n), *row[3:]] for n, row in enumerate(ROWS)])


@pytest.fixture
def load(matcher, tmp_path):
    def load(content):
        (tmp_path / "trips.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_trips(tmp_path / "trips.csv", matcher, IngestRules())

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
        ("", "has no column agent"),
        (text(rows=[]), "has no trips"),
        (text().replace("lat", "north"), "needs a node column, or lat and lon"),
        (text(["agent", "trip", "time", "lon", "lat", "goal"]), "swapped"),
        (text().replace("station", "moon"), "trip 1 of ada: goal 'moon' is not a place"),
        (text().replace("48.1,", "north,", 1), "line 2: lat 'north' is not a number"),
        (with_times(lambda n: f"03/04/2025 09:0{n}"), "line 2: .* more than one date"),
        (with_times(lambda n: f"09:0{n}"), "line 2: .* more than one date"),
        (with_times(lambda n: str(45730.375 + n / 1440)), "a spreadsheet's days"),
        (text().replace("ada", "Åda").encode("latin-1"), "not UTF-8"),
        ("agent,trip,time,node\nada,1,5,9-9", "node '9-9' is not on this site's map"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(load, content, message):
    with pytest.raises(TomdError, match=message):
        load(content)


@pytest.mark.parametrize("row", ['48.1;11.3;"1,200"', "48,1;11,3;1.200", "48.1;11.3;1\xa0200", "48,1;11,3;1200,000"])
def test_a_thousands_separator_is_not_a_decimal_mark_and_accents_are_spelled_one_way(tmp_path, row):
    (tmp_path / "trips.csv").write_text(f"agent;trip;time;lat;lon;accuracy\nA\u030ake;1;5;{row}")
    (trip,) = read_trips(tmp_path / "trips.csv", None)
    assert (trip.agent, trip.steps[0].accuracy) == ("\xc5ke", 1200)


def test_trips_come_back_as_they_were_written(load, tmp_path):
    trips = load(text().replace("ada", '"a, b"')) + load("agent,trip,time,node\nbo,1,2000000000,0-0")
    write_trips(tmp_path / "again.csv", trips)
    assert load((tmp_path / "again.csv").read_bytes()) == trips
