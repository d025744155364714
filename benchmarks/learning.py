"""A site that starts with no data and learns from what its daemon records, beside one trained on the same trips.

    python -m benchmarks.learning SCENE [--minutes M] [--seed N]
    python -m benchmarks.learning --phones PEOPLE

A scene is a folder of a people tracker's tracks, with places.csv, train.csv and test.csv. `--phones` simulates people
on the bundled campus instead, and tests on the last quarter of their trips.

The site is first trained on no trips. A daemon with `record_days` then serves the earlier trips through MQTT, and
`tomd train --recorded` runs beside it. All three models are scored by `tomd eval` on the later trips.
"""

import argparse
import json
import math
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import ROOT, Daemon, eventually, tomd
from tomd.inference.files.tracks import read_trips, write_trips
from tomd.inference.site.graph import Site

TRIPS = 1_800  # of all the simulated people together
PATIENCE = 7_200  # seconds for a command


def scene(folder, site):
    """Makes an untrained site, and returns the files of earlier and later trips. The tracks give the floor's extent."""
    tomd("map", folder / "train.csv", "--places", folder / "places.csv", "--out", site)
    return folder / "train.csv", folder / "test.csv"


def phones(site, people, seed):
    """The same for simulated phones."""
    (campus := Site.load(ROOT / "deploy/campus")).save(site)
    everything, earlier, later = (site.with_name(f"{name}.csv") for name in ("all", "earlier", "later"))
    tomd("simulate", site, "--out", everything, "--agents", people, "--trips", TRIPS // people, "--seed", seed)
    trips = read_trips(everything, campus)
    for path, part in ((earlier, trips[: len(trips) * 3 // 4]), (later, trips[len(trips) * 3 // 4 :])):
        write_trips(path, part)
    return earlier, later


def serve_and_learn(site, earlier, is_anonymous, options):
    settings = {"state": {"record_days": 30}, "trips": {"anonymous": is_anonymous}, "ingest": {"max_age": math.inf}}
    with Daemon(site.with_name("daemon"), site, **settings).start(seconds=120) as daemon:
        tomd("replay", earlier, "--config", daemon.config, timeout=PATIENCE)
        eventually(lambda: not (is_anonymous and daemon.metric("tomd_agents")), 120)  # until every track is over
        print(tomd("train", "--recorded", "--config", daemon.config, *options, timeout=PATIENCE).stdout, end="")
        print(f"the daemon's own grades before that: {daemon.json('/v1/status')['accuracy']}", flush=True)


def brier(site, earlier, later):
    results = tomd("eval", site, "--trips", later, "--history", earlier, "--no-baselines", "--json", timeout=PATIENCE)
    return json.loads(results.stdout)["models"]["tomd"]["mean_brier"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("scene", type=Path, nargs="?")
    source.add_argument("--phones", type=int, metavar="PEOPLE")
    parser.add_argument("--minutes", default="8", help="for each of the four trainings")
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    options = "--minutes", arguments.minutes, "--seed", arguments.seed
    with TemporaryDirectory() as scratch:
        site = Path(scratch, "site")
        people = arguments.phones
        earlier, later = phones(site, people, arguments.seed) if people else scene(arguments.scene, site)
        direct = shutil.copytree(site, site.with_name("direct"))
        tomd("train", site, *options, timeout=PATIENCE)
        at_first = brier(site, earlier, later)
        serve_and_learn(site, earlier, not people, options)
        tomd("train", direct, "--trips", earlier, *options, timeout=PATIENCE)
        learned, best = (brier(each, earlier, later) for each in (site, direct))
    print(
        f"Brier on later trips: {at_first:.3f} with no data, {learned:.3f} after learning from the daemon,",
        f"{best:.3f} trained directly; the gap is {learned / best - 1:+.1%}",
    )


if __name__ == "__main__":
    main()
