"""`tomd places`, which lists, adds, removes, exports and suggests a site's places."""

import asyncio
import csv
import fcntl
import os
import sqlite3
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from more_itertools import side_effect

from tomd.clients.errors import TomdError
from tomd.clients.watch import printable
from tomd.daemon.privacy.policy import Identity, PrivacyPolicy
from tomd.daemon.settings.file import load_settings
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.database import DATABASE, checked
from tomd.daemon.storage.location import StateLocator
from tomd.export.maps.report import Report
from tomd.export.maps.suggestions import MIN_VISITORS, suggest_places
from tomd.inference.files.cells import escape_formula
from tomd.inference.files.reading import describe
from tomd.inference.hivae.features.population_prior import PopulationPrior
from tomd.inference.hivae.site_model import SiteModel, UntrainedSite
from tomd.inference.inputs import RefusedEventsWarning
from tomd.inference.site.graph import MODEL_FILE, PRIOR_FILE, TRACKS_FILE, Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracker import GoalTracker
from tomd.inference.tracking.agent import Agent
from tomd.inference.tracking.history import TripHistory

Row = dict[str, str]
Histories = Iterable[tuple[str, TripHistory]]


def list_places(arguments: Namespace) -> None:
    rows = _rows(Site.load(arguments.site))
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for cells in lines:
        print(printable("  ".join(map(str.ljust, cells, widths)).rstrip()))
    print(f"read {len(rows)} places from {arguments.site}", file=sys.stderr)


def export(arguments: Namespace) -> None:
    rows, report = _rows(site := Site.load(arguments.site)), Report()
    with arguments.file.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(_cells(rows))
    for place, is_point in zip(site.places, _are_points(site)):
        if not (is_point or place.radius):
            report.leave_out("outlines, since the file holds one point for each place", place.name)
    print(f"wrote {len(rows)} places to {arguments.file}", *report, sep="\n")


def add(arguments: Namespace) -> None:
    from tomd.export.maps.editing import with_places

    row = {name: value for name in ("id", "name", "node", "floor", "radius") if (value := getattr(arguments, name))}
    if (arguments.file and (row or arguments.at)) or not (
        arguments.file or (arguments.id and (arguments.at or arguments.node))
    ):
        raise TomdError("give a place's id with --at or --node, or else only --file")

    def change(site: Site) -> Site:
        if (arguments.radius or arguments.floor) and not site.frame.metric:
            raise TomdError("--radius and --floor are for a site in metres")
        return with_places(site, arguments.file or [row | dict(zip(site.frame.axes, arguments.at or ()))], report)

    _edit(arguments.site, change, report := Report())


def remove(arguments: Namespace) -> None:
    _edit(arguments.site, lambda site: site.without_places(arguments.ids), Report())


def suggest(arguments: Namespace) -> None:
    matcher, prior = MapMatcher(site := Site.load(arguments.site)), arguments.site / PRIOR_FILE
    reach = PopulationPrior.load(prior)[0].reach if prior.exists() else matcher.usual_reach
    if arguments.trips:
        tracker = GoalTracker(UntrainedSite(matcher, PopulationPrior.empty(matcher, reach)))
        with warnings.catch_warnings(action="ignore", category=RefusedEventsWarning):  # it is said below
            tracker.load_history(arguments.trips)
        histories: Histories = ((name, agent.memory) for name, agent in tracker.agents.items())
        left_out = describe(tracker.left_out)
    else:
        histories, left_out = _stored_histories(arguments.config), []
    trip_counts = list[int]()
    found = suggest_places(side_effect(lambda each: trip_counts.append(len(each[1].trips)), histories), matcher, reach)
    free = (place for n in range(1, sys.maxsize) if (place := f"spot-{n}") not in matcher.columns)
    rows = [
        {
            "id": place,
            "name": place.capitalize().replace("-", " "),
            **_position(site, lat, lon),
            "people": str(people),
            "trips": str(trips),
        }
        for (lat, lon, people, trips), place in zip(found, free)
    ]
    if rows:
        csv.writer(sys.stdout, lineterminator="\n").writerows(_cells(rows))
    else:
        print(f"no unlisted spot is used by {MIN_VISITORS} or more people who do not sleep there", file=sys.stderr)
    print(f"read {sum(trip_counts)} trips of {len(trip_counts)} agents", *left_out, sep="\n", file=sys.stderr)


def _edit(folder: Path, change: Callable[[Site], Site], report: Report) -> None:
    """Replaces the site with a changed one, unless its model could not serve that."""
    from tomd.export.maps.picture import draw

    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # or one of two edits at once would be lost
        after = change(before := Site.load(folder))
        if (folder / MODEL_FILE).exists():
            _try_model(after, folder)
        after.save(folder)
        draw(after, folder / "map.png")
    finally:
        os.close(lock)
    count = len(after.places) - len(before.places)
    verb = "added" if count > 0 else "removed"
    print(*report, f"{verb} {abs(count)}; {folder} now has {len(after.places)} places", sep="\n")
    print("a running daemon uses them once it is reloaded: send it SIGHUP, or run `systemctl reload tomd`")


def _try_model(site: Site, folder: Path) -> None:
    with TemporaryDirectory() as draft:
        site.save(Path(draft))
        for name in (MODEL_FILE, PRIOR_FILE, TRACKS_FILE):
            if (folder / name).exists():
                Path(draft, name).symlink_to((folder / name).absolute())
        try:
            SiteModel(Path(draft), "cpu")
        except TomdError as error:
            cause = str(error).partition("; run ")[0].replace(draft, str(folder))
            raise TomdError(f"nothing was changed: {cause}; delete {MODEL_FILE}, edit the places, then train") from None


def _rows(site: Site) -> list[Row]:
    """The places as a places file lists them. One that is a point at a node of the source map names that node."""
    rows = []
    for place, is_point in zip(site.places, _are_points(site)):
        row = {"id": place.id, "name": place.name, **_position(site, place.lat, place.lon)}
        if site.frame.metric:
            row["radius"] = f"{place.radius / site.frame.zoom:g}" if place.radius else ""
        rows.append(row | {"node": str(site.ids[place.doors[0]]) if is_point else ""})
    return rows


def _are_points(site: Site) -> list[bool]:
    """Whether each place is a single point. The footprint of one has only that point and its door."""
    return [spots <= 2 and not place.radius for place, spots in zip(site.places, np.bincount(site.footprint_of))]


def _position(site: Site, lat: float, lon: float) -> Row:
    return {name: str(value) for name, value in msgspec.to_builtins(site.frame.position(lat, lon)).items()}


def _cells(rows: Sequence[Row]) -> Iterator[list[str]]:
    """The header and the rows of a CSV file, with no text that a spreadsheet would run."""
    yield list(rows[0])
    for row in rows:
        yield [escape_formula(cell) if name in ("id", "name", "node", "floor") else cell for name, cell in row.items()]


def _stored_histories(config: Path | None) -> Histories:
    """The histories that the daemon has saved, of the agents that the privacy settings allow. Nothing is written.

    They go by real names, which show whose devices are one person's.
    """
    settings = load_settings(config)
    if settings.cluster.nats:
        agents: Iterable[Agent] = asyncio.run(_agents_in_cluster(settings))
    else:
        agents = _agents_in_folder(StateLocator(config, settings).find() / DATABASE)
    policy = PrivacyPolicy(settings.privacy)
    for agent in agents:
        name = policy.real_name(Identity(agent.name, agent.sealed_name), b"")
        if name and policy.allows(name) and agent.heard_before_exclusion is None:
            yield name, agent.memory


def _agents_in_folder(path: Path) -> Iterator[Agent]:
    if not path.exists():
        raise TomdError(f"nobody is stored in {path.parent}; name the daemon's settings with --config, or give --trips")
    query = """SELECT agents.state, agents.checksum, memories.state, memories.checksum
        FROM agents JOIN memories USING (name) WHERE name NOT IN (SELECT name FROM forgetting)"""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            for row in database.execute(query):
                yield msgspec.structs.replace(checked(row[:2], Agent), memory=checked(row[2:], TripHistory))
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise TomdError(f"{path} cannot be read: {error}") from error


async def _agents_in_cluster(settings: Settings) -> list[Agent]:
    from tomd.daemon.cli.cluster import open_event_log, reaching, read_agents
    from tomd.daemon.cluster.snapshot import stored_identities

    async with reaching(settings) as jetstream:
        names = [identity.name async for identity in stored_identities(jetstream)]
        return list((await read_agents(jetstream, (await open_event_log(jetstream)).salt, names)).values())
