"""`tomd history`: teaches habits from past trips, whether or not the daemon is running."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from more_itertools import chunked

from tomd.daemon.ledger import Ledger
from tomd.daemon.privacy import Identity, PrivacyPolicy
from tomd.daemon.settings import Settings
from tomd.daemon.solo.folder import Folder
from tomd.daemon.solo.recovery import settle
from tomd.inference.memory import MAX_TRIPS
from tomd.inference.model import Model
from tomd.inference.recorded import load_trips
from tomd.inference.trips import Arrival

_TRIPS_AN_ENTRY = 200  # the daemon learns an entry between two batches, so one must be quick

History = dict[Identity, list[Arrival]]


def read_history(path: Path, settings: Settings, model: Model) -> History:
    cutter, history = model.cutter(settings.trips), defaultdict[Identity, list[Arrival]](list)
    policy = PrivacyPolicy(settings.privacy)
    for trip in load_trips(path, model.matcher, settings.ingest, cutter):
        if policy.allows(trip.agent) and (arrival := trip.follow(cutter)[2]):
            history[policy.identity(trip.agent)].append(arrival)
    return history


def lessons(history: History) -> Iterator[tuple[Identity, list[Arrival]]]:
    return ((agent, part) for agent, own in history.items() for part in chunked(own[-MAX_TRIPS:], _TRIPS_AN_ENTRY))


def teach(history: History, settings: Settings, model: Model) -> None:
    """Returns once it has all been learned."""
    with Folder.open(Path(settings.state.dir)) as folder:
        for agent, arrivals in lessons(history):
            folder.post_history(agent, arrivals)
        while folder.has_history():
            if folder.claim():
                settle(folder, Ledger(folder, model, settings))
            else:
                time.sleep(0.1)
        folder.database.empty_journal()
