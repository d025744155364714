"""Loads the settings and all that they name, so that whatever is wrong is found before anything is served."""

from importlib.util import find_spec
from pathlib import Path

from tomd.clients.errors import TomdError
from tomd.daemon.settings.file import load_settings
from tomd.daemon.settings.sections import Settings
from tomd.daemon.sources.decoder import Decoder
from tomd.inference.files.examples import read_examples
from tomd.inference.hivae.site_model import SiteModel
from tomd.inference.tracker import GoalTracker


def load(config: Path | None) -> tuple[Settings, SiteModel | None]:
    settings = load_settings(config)
    if settings.llm.model and not settings.llm.url and not (find_spec("torch") and find_spec("transformers")):
        raise TomdError("a local LLM needs tomd's extra: pip install '.[llm]'; or set llm.url")
    if settings.llm.examples:
        read_examples(Path(settings.llm.examples), None)
    if not settings.site.path:
        return settings, None
    model = SiteModel(Path(settings.site.path), settings.site.device)
    Decoder(settings, model.site)
    GoalTracker(model, waypoints=settings.publish.waypoints).estimator.warmed_up()
    return settings, model
