"""One walk, as each app exports it, alone and in folders and archives."""

import bz2
import gzip
import io
import json
import lzma
import operator
import struct
import tarfile
import zipfile
from datetime import UTC, datetime
from functools import reduce
from random import Random

import pandas as pd
import pytest

from tests.support import DAY, MONDAY, latlon, walk
from tomd.clients.errors import TomdError
from tomd.daemon.cli import main
from tomd.inference import GoalTracker
from tomd.inference.files.events import read_events
from tomd.inference.files.reading import Reading
from tomd.inference.files.tracks import load_trips, read_trips
from tomd.inference.site.steps import Step
from tomd.inference.tracking.admission import IngestRules


def stroll(day=0):
    steps = walk("0-0 0-8", MONDAY + day * DAY, pace=1, every=60)
    return [Step(steps[0].t + 60 * n, step.lat, step.lon, 7) for n, step in enumerate(steps)]


WALK = stroll()


def iso(step, form="%Y-%m-%dT%H:%M:%SZ", hours=0):
    return datetime.fromtimestamp(step.t + 3_600 * hours, UTC).strftime(form)


def local(step):
    return iso(step, "%Y-%m-%d %H:%M:%S", hours=1)


def each(spell, steps=WALK):
    return "".join(map(spell, steps))


def e7(step, lat="latE7", lon="lngE7"):
    return {lat: round(step.lat * 1e7), lon: round(step.lon * 1e7)}


def record(step, **fields):
    return e7(step, "latitudeE7", "longitudeE7") | {"accuracy": 7, "timestamp": iso(step)} | fields


def feature(step, **properties):
    return {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": [step.lon, step.lat]},
        "properties": properties,
    }


def location(step, **fields):
    return {
        "_type": "location",
        "tid": "ph",
        "t": "u",
        "lat": step.lat,
        "lon": step.lon,
        "acc": 7,
        "tst": int(step.t),
    } | fields


def overland(step):
    return feature(step, timestamp=iso(step), horizontal_accuracy=7, battery_state="full", device_id="", trip_id="x")


def dawarich(step):
    return {"tracker_id": "ph", "battery_status": "full", "track_id": step.t, "timestamp": int(step.t), "accuracy": 7}


def gpx(steps=WALK, inside="", creator="a logger"):
    points = each(lambda s: f'<trkpt lat="{s.lat}" lon="{s.lon}"><time>{iso(s)}</time>{inside}</trkpt>', steps)
    return f'<?xml version="1.0"?><gpx creator="{creator}"><trk><trkseg>{points}</trkseg></trk></gpx>'


def tcx(steps=WALK):
    place = (
        "<Position><LatitudeDegrees>{0.lat}</LatitudeDegrees><LongitudeDegrees>{0.lon}</LongitudeDegrees></Position>"
    )
    points = each(lambda s: f"<Trackpoint><Time>{iso(s)}</Time>{place.format(s)}</Trackpoint>", steps)
    return f'          <?xml version="1.0"?><TrainingCenterDatabase><Track>{points}</Track></TrainingCenterDatabase>'


def fit(steps=WALK):
    fields = bytes([253, 4, 0x86, 0, 4, 0x85, 1, 4, 0x85, 31, 1, 2])  # the time, the position and its accuracy
    rows = [(int(s.t) - 631_065_600, round(s.lat / 180 * 2**31), round(s.lon / 180 * 2**31), 7) for s in steps]
    rows.append((rows[-1][0] + 1, 2**31 - 1, 2**31 - 1, 255))  # indoors
    body = struct.pack("<BBBHB", 0x40, 0, 0, 20, 4) + fields + b"".join(struct.pack("<BIiiB", 0, *row) for row in rows)
    return struct.pack("<BBHI4s", 12, 32, 2100, len(body), b".FIT") + body + b"\0\0"


def rec(steps=WALK):
    return each(lambda s: f"{iso(s)}\t*      \t{json.dumps(location(s))}\n", steps)


def rmc(s):
    lat, lon = (f"{int(degrees):0{width}}{degrees % 1 * 60:09.6f}" for degrees, width in ((s.lat, 2), (s.lon, 3)))
    body = f"GNRMC,{iso(s, '%H%M%S.00')},A,{lat},N,{lon},E,1.9,0,{iso(s, '%d%m%y')},,,A"
    return f"$GPGSV,1,1,00*79\r\n${body}*{reduce(operator.xor, body.encode()):02X}\r\n"


def as_bytes(content):
    return (
        content
        if isinstance(content, bytes)
        else (content if isinstance(content, str) else json.dumps(content)).encode()
    )


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, as_bytes(content))
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return buffer.getvalue()


def workbook(rows):
    cells = "".join(
        "<row>"
        + "".join(
            f'<c t="inlineStr"><is><t>{c}</t></is></c>' if isinstance(c, str) else f"<c><v>{c}</v></c>" for c in row
        )
        + "</row>"
        for row in rows
    )
    link = '<Relationships><Relationship Id="a" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{}" Target="{}"/></Relationships>'  # noqa: E501
    return zipped(
        {
            "_rels/.rels": link.format("officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": '<workbook xmlns:r="r"><sheets><sheet name="one" r:id="a"/></sheets></workbook>',
            "xl/_rels/workbook.xml.rels": link.format("worksheet", "worksheets/sheet1.xml"),
            "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
        }
    )


SPAN = {"startTime": iso(WALK[0]), "endTime": iso(WALK[-1])}
DURATION = {"duration": {"startTimestamp": iso(WALK[0]), "endTimestamp": iso(WALK[-1])}}
TRACCAR = (
    "id,deviceId,protocol,serverTime,deviceTime,fixTime,valid,latitude,longitude,altitude,speed,course,address,accuracy"
)
KML = each(lambda s: f"<when>{iso(s)}</when>") + each(lambda s: f"<gx:coord>{s.lon} {s.lat} 500</gx:coord>")
LINE = {"type": "LineString", "coordinates": [[s.lon, s.lat, 500] for s in WALK]}

# The file's name and content, its agent, and the accuracy that it gives.
EXPORTS = {
    "Android Timeline": (
        "ada.json",
        {
            "semanticSegments": [
                SPAN | {"timelinePath": [{"point": f"{s.lat}°, {s.lon}°", "time": iso(s)} for s in WALK]}
            ]
        },
        "ada",
        10,
    ),
    "Android raw signals": (
        "ada.json",
        {
            "rawSignals": [{"wifiScan": {}}]
            + [{"position": {"LatLng": f"{s.lat}°, {s.lon}°", "accuracyMeters": 7, "timestamp": iso(s)}} for s in WALK],
            "userLocationProfile": {"frequentPlaces": []},
        },
        "ada",
        7,
    ),
    "iPhone Timeline": (
        "ada.json",
        [
            SPAN | {"timelinePath": [{"point": f"geo:{s.lat},{s.lon}", "durationMinutesOffsetFromStartTime": str(n)}]}
            for n, s in enumerate(WALK)
        ],
        "ada",
        10,
    ),
    "Takeout Records": ("ada.json", {"locations": [record(s) for s in WALK]}, "ada", 7),
    "older Takeout": (
        "ada.json",
        {"locations": [e7(s, "latitudeE7", "longitudeE7") | {"timestampMs": f"{s.t:.0f}000"} for s in WALK[::-1]]},
        "ada",
        10,
    ),
    "Semantic Location History": (
        "ada.json",
        {
            "timelineObjects": [
                {
                    "activitySegment": DURATION
                    | {
                        "startLocation": record(WALK[0]),
                        "endLocation": record(WALK[-1]),
                        "waypointPath": {"waypoints": [e7(Step(0, *latlon(90, 200)))]},
                        "simplifiedRawPath": {
                            "points": [e7(s) | {"timestamp": iso(s), "accuracyMeters": 7} for s in WALK]
                        },
                    }
                }
            ]
        },
        "ada",
        7,
    ),
    "Timeline Edits": (
        "ada.json",
        {
            "timelineEdits": [
                {
                    "deviceId": "5",
                    "rawSignal": {"signal": {"position": {"point": e7(s), "accuracyMm": 7000, "timestamp": iso(s)}}},
                }
                for s in WALK
            ]
        },
        "ada",
        7,
    ),
    "Recorder": ("rec/ada/phone/2024-12.rec", rec() + 'x\tlwt\t{"_type":"lwt","tst":5}\nx\t*\t{"_ty', "ada/phone", 7),
    "Recorder's API": (
        "a.json",
        {"count": 9, "data": [location(s, topic="owntracks/ada/tab") for s in WALK]},
        "ada/tab",
        7,
    ),
    "Recorder's front end": ("a.json", {"ada": {"phone": [location(s) for s in WALK]}}, "ada/phone", 7),
    "ocat's CSV": (
        "ada.csv",
        "t,tst,isotst,lat,lon,acc\n" + each(lambda s: f"u,{s.t},{iso(s)},{s.lat},{s.lon},7\n"),
        "ada",
        7,
    ),
    "Overland": ("ada.json", {"locations": [*map(overland, WALK), overland(WALK[0]) | {"geometry": None}]}, "ada", 7),
    "Overland's batches": ("ada.json", each(lambda s: json.dumps({"locations": [overland(s)]}) + "\n"), "ada", 7),
    "GPSLogger's CSV": (
        "ada.csv",
        "time,lat,lon,accuracy,hdop,timestamp_ms\n" + each(lambda s: f"{iso(s)},{s.lat},{s.lon},7,50,{s.t:.0f}000\n"),
        "ada",
        7,
    ),
    "GPSLogger's GeoJSON": ("ada.geojson", {"features": [feature(s, time=iso(s), accuracy=7) for s in WALK]}, "ada", 7),
    "GPSLogger's NMEA": ("ada.nmea", each(rmc), "ada", 10),
    "KML": ("ada.kml", f"<kml><Placemark><gx:Track>{KML}</gx:Track></Placemark></kml>", "ada", 10),
    "KMZ": ("ada.kmz", zipped({"doc.kml": f"<kml><Placemark><Track>{KML}</Track></Placemark></kml>"}), "ada", 10),
    "Traccar's CSV": (
        "a.csv",
        f"{TRACCAR},level\n1,4,osmand,,,{local(WALK[0])},false,1.0,1.0,0.0,0.0,0.0,,0.0,\n"
        + each(lambda s: f"2,4,x,{iso(WALK[0])},,{local(s)},true,{s.lat},{s.lon},0,0,0,1, Elm St,7.0,[1, 2]\n"),
        "4",
        7,
    ),
    "Traccar's API": (
        "a.json",
        [
            {"deviceId": 4, "fixTime": iso(s), "serverTime": iso(WALK[0]), "latitude": s.lat, "longitude": s.lon}
            for s in WALK
        ],
        "4",
        10,
    ),
    "Traccar's report": (
        "a.xlsx",
        workbook(
            [
                ["Device:", "Ada"],
                ["Valid", "Time", "Latitude", "Longitude"],
                *([1, local(s), s.lat, s.lon] for s in WALK),
            ]
        ),
        "Ada",
        10,
    ),
    "Dawarich's GeoJSON": ("ada.json", {"features": [feature(s, **dawarich(s)) for s in WALK]}, "ada", 7),
    "Dawarich's archive": (
        "ada.zip",
        zipped(
            {
                "places.jsonl": {"name": "Home", "latitude": 1.5, "longitude": 1.5},
                "points/2024/2024-12.jsonl": each(
                    lambda s: json.dumps(dawarich(s) | {"lonlat": f"POINT ({s.lon} {s.lat})"}) + "\n"
                ),
            }
        ),
        "ada",
        7,
    ),
    "a GeoJSON line": (
        "ada.geojson",
        {"type": "Feature", "geometry": LINE, "properties": {"coordTimes": list(map(iso, WALK))}},
        "ada",
        10,
    ),
    "TCX": ("ada.tcx.bz2", bz2.compress(tcx().encode()), "ada", 10),
    "FIT": ("ada.FIT.gz", gzip.compress(fit()), "ada", 7),
    "GPX with an accuracy": (
        "ada.gpx.xz",
        lzma.compress(gpx(inside="<extensions><x:hAcc>7</x:hAcc></extensions>").encode()),
        "ada",
        7,
    ),
    "GPX with an HDOP": ("ada.gpx", "\ufeff\n" + gpx(inside="<hdop>6</hdop>"), "ada", 30),
    "OsmAnd": ("ada.gpx", gpx(inside="<hdop>7</hdop>", creator="OsmAnd 5"), "ada", 7),
    "units and hemispheres": (
        "ada.csv",
        "Time (UTC),Time,Lat,Lon,Horizontal accuracy [cm]\n"
        + each(lambda s: f"{iso(s)[:-1]},,{s.lat}° N,E{s.lon},700\n"),
        "ada",
        7,
    ),
}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_bytes(content))
        return path

    return write


@pytest.fixture
def load(matcher):
    def load(path, agent=None):
        trips = load_trips(path, matcher, IngestRules(), reading=(reading := Reading(agent)))
        return [trip.agent for trip in trips], reading

    return load


@pytest.mark.parametrize(("name", "content", "agent", "accuracy"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_the_walk_as_a_track_and_as_events(write, matcher, name, content, agent, accuracy):
    (track,) = read_trips(path := write(name, content), matcher.site)
    events = read_events(path, matcher.site)
    assert [(track.agent, step.t, step.accuracy) for step in track.steps] == [(agent, s.t, accuracy) for s in WALK]
    assert [(event.agent, event.t) for event in events] == [(agent, s.t) for s in WALK]
    for fixes in (track.steps, events):
        assert max(abs(got.lat - s.lat) + abs(got.lon - s.lon) for got, s in zip(fixes, WALK)) < 1e-6


def test_a_damaged_export_never_gives_a_raw_error(write, matcher):
    random, refused = Random(0), 0
    for name, content, *_ in EXPORTS.values():
        for attempt in range(8):
            damaged = bytearray(as_bytes(content))
            at = random.randrange(len(damaged))
            damaged[at : at + 1 if attempt else None] = [random.choice(b'0"{[<,-x\xff')]
            try:
                read_trips(write(name, bytes(damaged)), matcher.site, Reading())
            except TomdError:
                refused += 1
    assert refused > len(EXPORTS)


def test_googles_visits_and_journeys_are_trips_without_any_fix(write, matcher):
    start, end = (f"geo:{s.lat},{s.lon}" for s in (WALK[0], WALK[-1]))
    times = [iso(Step(MONDAY + seconds, 0, 0)) for seconds in (0, 900, 9_000)]
    timeline = [
        {"startTime": times[0], "endTime": times[1], "activity": {"start": start, "end": end}},
        {"startTime": times[1], "endTime": times[2], "visit": {"topCandidate": {"placeLocation": end}}},
    ]
    ends = each(lambda s: f"{s.lon},{s.lat},0 ", [WALK[0], WALK[-1]])
    line = f"<LineString><coordinates>{ends}</coordinates></LineString>"
    day = f"<kml><Placemark>{line}<TimeSpan><begin>{times[0]}</begin><end>{times[1]}</end></TimeSpan></Placemark></kml>"
    for path in (write("ada.json", timeline), write("ada.kml", day)):
        (trip,) = load_trips(path, matcher, IngestRules())
        assert (trip.steps[0].t, trip.steps[-1].t, trip.steps[-1].lon) == (
            MONDAY,
            MONDAY + 900,
            pytest.approx(WALK[-1].lon),
        )


def test_googles_records_follow_the_device_that_was_carried(write, matcher):
    home = [record(Step(s.t + n, WALK[0].lat, WALK[0].lon), deviceTag=2) for s in WALK for n in (10, 20)]
    abroad = record(Step(MONDAY + DAY, 43, 0), longitudeE7=2**32 - 870_000_000)
    rows = sorted([*home, *(record(s, deviceTag=1) for s in WALK), abroad], key=lambda row: row["timestamp"])
    (track,) = read_trips(write("ada.json", {"locations": rows}), matcher.site, reading := Reading())
    assert [step.t for step in track.steps[:-1]] == [step.t for step in WALK]
    assert track.steps[-1].lon == -87
    assert +reading.left_out == {"fixes of a second device, which moved less that day": len(home)}


STRAVA = {
    "activities.csv": 'Activity ID,Activity Date,Distance,Distance,Filename\n1,"Dec 30, 2024",1,1,activities/1.gpx\n',
    "activities/1.gpx": gpx(),
    "activities/2.tcx.gz": gzip.compress(tcx(stroll(1)).encode()),
    "activities/3.fit.gz": gzip.compress(fit(stroll(2))),
    "activities/4.fit.gz": gzip.compress(fit(stroll(3)))[:-30],
    "routes/1.gpx": gpx().replace("time>", "cmt>"),
    "profile.jpg": b"\xff\xd8",
}


@pytest.mark.parametrize("given", ["ada.zip", "ada.tgz", "ada", "ada/activities.csv"])
def test_a_strava_archive_is_one_agents_and_says_what_was_left_out(write, load, tmp_path, given):
    for name, content in STRAVA.items():
        write(f"ada/{name}", content)
    write("ada.zip", zipped(STRAVA))
    write("ada.tgz", tarred({f"ada/{name}": content for name, content in STRAVA.items()}))
    agents, reading = load(tmp_path / given)
    said = "\n".join(reading.lines()).replace("ada/", "")
    assert agents == ["ada"] * 3
    assert f"read {3 * len(WALK)} positions of agent ada from 3 files" in said
    assert "left out 1 rows with no position" in said
    assert "4.fit.gz cannot be read: Compressed file ended" in said
    assert "left out 3 files with no timed position: activities.csv, profile.jpg, routes/1.gpx" in said


@pytest.mark.parametrize(
    ("names", "agents"),
    [
        (["ada.gpx", "bo/1.gpx", "101.gpx", "j.doe/1.gpx"], ["ada", "bo", "101", "j.doe"]),
        (["20241230.gpx", "2024-12-31 walk.gpx", "2025/2025_JANUARY.gpx"], ["all"] * 3),
        (["Takeout/Standortverlauf/1.gpx", "Records.gpx"], ["all"] * 2),
        (["all/ada/1.gpx", "all/bo/1.gpx"], ["ada", "bo"]),
    ],
)
def test_an_archives_files_are_named_after_people_and_not_after_dates_or_apps(write, load, names, agents):
    files = {name: gpx(stroll(day)) for day, name in enumerate(names)} | {"__MACOSX/._ada.gpx": b"\0\5"}
    assert load(write("all.zip", zipped(files)))[0] == agents


def test_a_folder_may_hold_an_archive_for_each_person(write, load, tmp_path):
    write("all/ada.zip", zipped({"activities/1.gpx": gpx()}))
    write("all/bo.tar.gz", tarred({"20241231.zip": zipped({"20241231.gpx": gpx(stroll(1))})}))
    (tmp_path / "all/again").symlink_to(tmp_path / "all")
    assert load(tmp_path / "all")[0] == ["ada", "bo"]


def test_a_coarse_fix_stays_out_when_a_second_format_hides_its_accuracy(write, load, tmp_path):
    write("ada/20241230.gpx", gpx())
    write(
        "ada/20241230.csv",
        "time,lat,lon,acc\n" + each(lambda s: f"{s.t},{s.lat},{s.lon},{900 if s is WALK[3] else 7}\n"),
    )
    agents, reading = load(tmp_path / "ada")
    assert (agents, reading.left_out["rows coarser than ingest.max_accuracy"]) == (["ada"], 2)


def test_agent_names_a_file_renames_its_only_agent_or_picks_one(write, load, model, tmp_path):
    assert GoalTracker(model).load_history(write("a.gpx", gpx()), agent="ada") == 1
    assert load(write("rec/bo/phone/2024-12.rec", rec()), "ada")[0] == ["ada"]
    write("rec/cy/phone/2024-12.rec", rec())
    agents, reading = load(tmp_path / "rec", "cy/phone")
    assert (agents, +reading.left_out) == (["cy/phone"], {"rows of agents other than cy/phone": len(WALK)})
    with pytest.raises(TomdError, match=r"several agents \(bo/phone, cy/phone\)"):
        load(tmp_path / "rec", "ada")
    with pytest.raises(TomdError, match="give one with --agent"):
        load(write("walk #1.gpx", gpx()))
    events = write("a.jsonl", '{"agent": "bo", "action": "sits"}\n{"agent": "cy", "action": "stands"}')
    assert [event.action for event in read_events(events, None, Reading("cy"))] == ["stands"]


def test_a_trip_that_breaks_off_is_counted(write, load):
    agents, reading = load(write("ada.gpx", gpx([*WALK[:6], *stroll(1), *stroll(2)[:6]])))
    assert (agents, +reading.left_out) == (["ada"], {"trips that break off away from any place": 2})


@pytest.mark.parametrize("later", [0, 20])
def test_several_people_are_not_taken_for_one(write, load, later):
    rows = each(lambda s: f"ada,{s.t},{s.lat},{s.lon}\nbo,{s.t + later},{s.lat + 0.003},{s.lon}\n")
    with pytest.raises(TomdError, match="needs the column agent"):
        load(write("a.csv", "who,time,lat,lon\n" + rows))
    with pytest.raises(TomdError, match="line 3: a row needs an agent"):
        load(write("a.csv", "participant,time,lat,lon\n" + rows.replace("bo", "")))


def test_archives_have_limits(write, load, monkeypatch):
    nested = reduce(lambda inner, _: zipped({"a.zip": inner}), range(3), zipped({"a.gpx": gpx()}))
    with pytest.raises(TomdError, match="nested 3 deep"):
        load(write("a.zip", nested))
    monkeypatch.setattr("tomd.inference.files.archives.MAX_BYTES", 2**20)
    with pytest.raises(TomdError, match="holds more than"):
        load(write("a.json.gz", gzip.compress(b" " * 2**22)))


def test_a_frames_heading_gives_its_zone(model):
    frame = pd.DataFrame({"agent": "ada", "Time (UTC)": iso(s)[:-1], "lat": s.lat, "lon": s.lon} for s in WALK[:2])
    assert GoalTracker(model).track(frame)["time"].iloc[0].timestamp() == MONDAY


def test_train_and_map_end_by_saying_what_they_read(write, trained, tmp_path, monkeypatch, capsys):
    def said(*arguments):
        monkeypatch.setattr("sys.argv", ["tomd", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    monkeypatch.setattr("tomd.daemon.cli.training._kind", lambda *_: "personal")
    monkeypatch.setattr("tomd.daemon.cli.training._train", lambda *_: 0.0)
    assert said("train", trained, "--trips", path := write("a.fit", fit()), "--agent", "ada").splitlines()[-2:] == [
        f"read {len(WALK)} positions of agent ada from {path}",
        "left out 1 rows with no position",
    ]
    rows = "".join(f"{track},{n / 2},{n * 50},{track * 10}\n" for track in range(4) for n in range(20))
    tracks = write("hall.csv.gz", gzip.compress(f"track,time,x (cm),y (cm)\n{rows}3,11,,\n".encode()))
    monkeypatch.setattr("tomd.export.maps.picture.draw", lambda *_: None)
    report = said("map", tracks, "--out", tmp_path / "hall")
    assert "4 tracks cover 9.5 by 0.3 m\nread 80 positions of 4 agents (0, 1, 2 and 1 more)" in report
    assert "left out 1 rows with no position" in report
    with pytest.raises(SystemExit, match="line 2: a row needs an agent"):
        said("map", write("ids.csv", f"id,time,x,y\n{rows}"), "--out", tmp_path / "hall")
