"""`tomd train`. It imports torch only when it runs, so that serving never loads it."""

import time
from argparse import Namespace

from tomd.inference.files.tracks import ids_return, load_trips
from tomd.inference.site.graph import MODEL_FILE, Site
from tomd.inference.site.matching import MapMatcher
from tomd.inference.tracking.admission import IngestRules

USE_ANONYMOUS = "the ids in the training tracks never come back, so set `anonymous = true` under [trips]"


def train(arguments: Namespace) -> None:
    began, matcher = time.monotonic(), MapMatcher(Site.load(arguments.site))
    from tomd.export.training import hivae, train
    from tomd.export.training.motion import train as motion

    trips = load_trips(arguments.trips, matcher, IngestRules()) if arguments.trips else []
    model = arguments.model or ("motion" if motion.suits(matcher.site, trips) else "personal")
    if model == "motion":
        loss = motion.train(arguments.site, matcher, trips, arguments.minutes, arguments.seed)
    else:
        loss = train.train(
            arguments.site, matcher, trips, hivae.ARCHITECTURES[model], arguments.minutes, arguments.seed
        )
    seconds = time.monotonic() - began
    print(f"wrote {arguments.site / MODEL_FILE}, a {model} model, in {seconds:.0f} s; held-out loss {loss:.3f}")
    if not ids_return(trips):
        print(USE_ANONYMOUS)
