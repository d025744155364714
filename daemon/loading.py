"""Loads the settings and all that they name, so that whatever is wrong is found before anything is served."""

from importlib.util import find_spec
from pathlib import Path

from tomd.daemon.config import load_settings
from tomd.daemon.intake import Intake
from tomd.daemon.settings import Settings
from tomd.inference.errors import TomdError
from tomd.inference.model import Model


def load(config: Path | None) -> tuple[Settings, Model | None]:
    settings = load_settings(config)
    if settings.llm.model and not settings.llm.url and not (find_spec("torch") and find_spec("transformers")):
        raise TomdError("a local LLM needs tomd's extra: pip install '.[llm]'; or set llm.url")
    if not settings.site.path:
        return settings, None
    model = Model(Path(settings.site.path), settings.site.device)
    if settings.publish.waypoints and model.runner.about["waypoints"] != "True":
        raise TomdError("publish.waypoints needs the personal model; this site has the published one")
    Intake(settings, model.site)
    model.warm_up()
    return settings, model
