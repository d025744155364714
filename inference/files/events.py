"""Reads a recording to replay: events as they are sent, or any file of trips."""

from pathlib import Path

from msgspec.structs import asdict

from tomd.clients.errors import TomdError
from tomd.clients.messages import Event, LocalTimeEvent, Refusal, to_event
from tomd.inference.files.apps import is_export
from tomd.inference.files.cells import Bounds, coordinates
from tomd.inference.files.documents import JSON_SUFFIXES
from tomd.inference.files.owners import checked, renamed
from tomd.inference.files.positions import COLUMNS, FALLBACKS, row_time
from tomd.inference.files.reading import Reading
from tomd.inference.files.recordings import tidy_events
from tomd.inference.files.tables import Table, open_table
from tomd.inference.files.tracks import read_trips
from tomd.inference.site.graph import Site

_FIELDS = dict.fromkeys(set(Event.__struct_fields__) - {"t"}, ()) | COLUMNS


def read_events(path: Path, site: Site | None, reading: Reading | None = None) -> list[Event]:
    """JSON holds events as they are sent, unless it is an app's export. Any other file holds trips.

    What is read and left out is noted in `reading`. Without one, what is left out is logged as a warning.
    """
    account = reading or Reading()
    with open_table(path, _FIELDS, fallbacks=FALLBACKS) as table:
        is_events = table.file.suffix in JSON_SUFFIXES and not is_export(table)
        events = _events_in(table, site, account) if is_events else []
    if not is_events:
        if site is None:
            raise TomdError("trips need a [site] in the settings")
        events = [event for trip in read_trips(path, site, account) for event in trip.events(site.frame)]
    if not reading:
        account.log(path)
    return events


def _events_in(table: Table, site: Site | None, reading: Reading) -> list[Event]:
    zone, bounds = (site.zone, Bounds.around(site.latlon)) if site else (None, None)
    events, path, owner = list[Event](), table.file.path, None
    for record in table.records():
        fold = 0.0
        if record.get("time") is not None:
            record["t"], fold = row_time(str(record["time"]), "", table.headings, zone)
        if record.get("lat") is not None:
            record["lat"], record["lon"] = coordinates(str(record["lat"]), str(record.get("lon")), bounds)
        if record.get("agent") in (None, "") and (owner or not events):  # the first decides whether they name one
            record["agent"] = owner = checked(reading.agent or table.file.stem, path)
        if isinstance(event := to_event(record, "", zone), Refusal):
            raise ValueError(event.detail)
        events.append(LocalTimeEvent(**asdict(event), fold=fold) if fold else event)
    if not events:
        raise TomdError(f"{path} has no events")
    names = renamed({str(event.agent) for event in events}, reading, path)
    kept = [event for event in events if event.agent in names]
    for event in kept:
        event.agent = names[str(event.agent)]
    reading.note(f"{len(kept)} events", set(names.values()), path, [owner] if owner else [], len(events) - len(kept))
    return tidy_events(kept, reading.left_out)
