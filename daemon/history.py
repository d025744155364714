"""`tomd history`: teaches habits from past trips, whether or not the daemon is running."""

import time
from collections import defaultdict
from pathlib import Path

from tomd.daemon.ledger import Ledger
from tomd.daemon.settings import Settings
from tomd.daemon.store import Store
from tomd.inference.memory import MAX_TRIPS
from tomd.inference.model import Model
from tomd.inference.recorded import load_trips
from tomd.inference.trips import Arrival

_TRIPS_AN_ENTRY = 200  # the daemon learns an entry between two batches, so one must be quick


def import_history(path: Path, settings: Settings, model: Model) -> tuple[int, int]:
    """Returns how many trips and agents there were, once they have all been learned."""
    cutter, arrivals = model.cutter(settings.trips), defaultdict[str, list[Arrival]](list)
    allows, name = settings.privacy.allows(), settings.privacy.names()
    for trip in load_trips(path, model.matcher, settings.ingest, cutter):
        if allows(trip.agent) and (arrival := trip.follow(cutter)[2]):
            arrivals[name(trip.agent)].append(arrival)
    with Store.open(Path(settings.state.dir)) as store:
        for agent, own in arrivals.items():
            for first in range(max(0, len(own) - MAX_TRIPS), len(own), _TRIPS_AN_ENTRY):
                store.post_history(agent, own[first : first + _TRIPS_AN_ENTRY])
        while store.next_history():
            if store.claim():
                ledger = Ledger(store, model, settings)
                while ledger.take_history():
                    pass
            else:
                time.sleep(0.1)
        store.database.empty_journal()
    return sum(map(len, arrivals.values())), len(arrivals)
