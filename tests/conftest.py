import hashlib
import math
import os
import shutil

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.plaza import write_plaza
from tests.support import ROOT, Daemon, Mosquitto, tomd, write_town
from tomd.clients.messages import Event
from tomd.inference import GoalTracker
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.llm.embeddings import SentenceEmbedder
from tomd.inference.llm.settings import DEFAULT_EMBEDDINGS
from tomd.inference.site.graph import Site
from tomd.inference.site.matching import MapMatcher

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_state_home(tmp_path_factory):
    """So that no test meets the state folders of whoever runs it."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """The town's site, with no model."""
    plan = write_town(tmp_path_factory.mktemp("plan"))
    tomd("map", plan, "--out", plan / "town", "--places", plan / "places.csv", "--timezone", "Europe/Berlin")
    return plan / "town"


@pytest.fixture(scope="session")
def matcher(town):
    return MapMatcher(Site.load(town))


@pytest.fixture(scope="session")
def trained(town, request):
    """The town's site with a model. Training takes minutes, so it is kept until the code that it rests on changes."""
    sources = sorted(path for folder in ("export", "inference") for path in (ROOT / folder).rglob("*.py"))
    key = hashlib.sha256(b"".join(path.read_bytes() for path in [*sources, ROOT / "tests/support.py"])).hexdigest()
    site = request.config.cache.mkdir("town") / os.environ.get("TOMD_TOWN", key)
    with FileLock(site.with_name("lock")):
        if not (site / "model.onnx").exists():
            train(shutil.copytree(town, site, dirs_exist_ok=True))
    return site


def train(site):
    """By steps and not by the clock, so that the model is the same on any machine."""
    from tomd.export.training.hivae import Architecture, HiVAE
    from tomd.export.training.train import TrainingData, save

    matcher = MapMatcher(Site.load(site))
    data = TrainingData(matcher, [])
    model = HiVAE(matcher, Architecture())
    data.train_model(model, math.inf)
    save(site, model, data.prior, matcher, trips=[])


def pytest_collection_modifyitems(items):
    """One worker then trains while the other gets on with the tests that need no model."""
    items.sort(key=lambda item: "trained" not in item.fixturenames)


@pytest.fixture(scope="session")
def model(trained):
    return SiteModel(trained)


@pytest.fixture(scope="session")
def plaza(trained, tmp_path_factory):
    """The trained town as a site in metres."""
    return write_plaza(trained, tmp_path_factory.mktemp("sites") / "plaza")


@pytest.fixture(scope="session")
def embedder():
    return SentenceEmbedder(DEFAULT_EMBEDDINGS)


class Engine:
    """A tracker that lists every goal, and must accept every event."""

    def __init__(self, model, **options):
        self.tracker = GoalTracker(model, top=len(model.site.places), text=True, **options)

    def take(self, events, agent="ada"):
        """The posterior after the events."""
        self.tracker.admit([Event(agent, **event) for event in events])
        assert not self.tracker.refusals
        return self.tracker.estimate([self.tracker.agents[agent]])[0]


@pytest.fixture(scope="session")
def engine(model):
    return lambda **options: Engine(model, **options)


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path).start() as broker:
        yield broker


@pytest.fixture
def broker(tmp_path):
    """It queues without limit."""
    with Mosquitto(tmp_path).start("allow_anonymous true", "max_queued_messages 0") as broker:
        yield broker


@pytest.fixture
def daemon(trained, tmp_path):
    """Makes daemons for the town, and stops them afterwards."""
    made = []

    def make(broker=None, site=trained, **settings):
        made.append(Daemon(tmp_path / f"daemon-{len(made)}", site, broker, **settings))
        return made[-1]

    yield make
    for each in made:
        each.stop()
