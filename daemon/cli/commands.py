"""The commands that run or reach a daemon. Each imports what it needs, so that it starts quickly."""

import asyncio
import math
import sys
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tomd.clients.errors import TomdError
from tomd.clients.messages import AGENT_RULE, is_agent_id
from tomd.daemon.cli.training import USE_ANONYMOUS
from tomd.daemon.privacy.policy import PrivacyPolicy
from tomd.daemon.settings.file import load_settings
from tomd.daemon.settings.sections import Settings
from tomd.daemon.storage.location import StateLocator
from tomd.inference.files.events import read_events
from tomd.inference.files.reading import Reading
from tomd.inference.files.recordings import is_future
from tomd.inference.site.graph import Site


def serve(arguments: Namespace) -> None:
    import structlog

    from tomd.daemon.standalone import serve_alone
    from tomd.daemon.startup import load
    from tomd.daemon.system import configure_logging

    settings, model = load(arguments.config)
    configure_logging()
    if arguments.demo:
        from tomd.daemon.cli.demo import run_demo

        with TemporaryDirectory(prefix="tomd-demo-") as settings.state.dir:
            serve_alone(settings, model, arguments.config, partial(run_demo, settings, model))
        return
    for folder in use_state(arguments, settings):
        advice = "keep_days does not reach them; delete the folder, or name it in [state] dir"
        structlog.get_logger().warning(
            "people are stored in a folder that is not in use", folder=str(folder), hint=advice
        )
    if settings.cluster.nats:
        from tomd.daemon.cluster.service import serve_in_cluster

        serve_in_cluster(settings, model, arguments.config)
    else:
        serve_alone(settings, model, arguments.config)


def check(arguments: Namespace) -> None:
    from tomd.daemon.startup import load

    settings, model = load(arguments.config)
    if model:
        site = model.site
        print(f"site    {site.about.name}: {site.node_count} nodes, {len(site.places)} places, {site.about.timezone}")
        print(f"model   trained on {model.real_trips or 'no'} real trips; runs on {model.network.provider}")
        for device, why in model.network.unused.items():
            print(f"device  {device} is not used: {why}")
        if not (model.ids_return or settings.trips.anonymous):
            print(f"advice  {USE_ANONYMOUS}")
    if settings.llm.model:
        print(f"llm     {settings.llm.model}, by {asyncio.run(_llm_method(settings))}")
        print(f"text    {_describe_text(settings)}")
    print(f"broker  {settings.broker()}{'' if settings.mqtt.url else ' (embedded)'}")
    for source in settings.source:
        print(f"source  {source.name}, on {', '.join(source.topics)}")
    if settings.cluster.nats:
        from tomd.daemon.cli import cluster

        print(f"cluster {settings.cluster}, with {asyncio.run(cluster.count_daemons(settings))} daemons")
    else:
        print(f"state   {StateLocator(arguments.config, settings).find()}")


def history(arguments: Namespace) -> None:
    from tomd.daemon.cli.history import read_history, summary, teach
    from tomd.daemon.startup import load

    settings, model = load(arguments.config)
    if model is None:
        raise TomdError("trips need a [site] in the settings")
    past = read_history(arguments.trips, settings, model, reading := Reading(arguments.agent))
    use_state(arguments, settings)
    if settings.cluster.nats:
        from tomd.daemon.cli import cluster

        stored = asyncio.run(cluster.teach(past, settings))
    else:
        stored = teach(past, settings, model)
    if stored:
        print(*summary(past, *stored, reading), sep="\n")
    else:
        queued = f"queued {sum(map(len, past.values()))} trips of {len(past)} agents"
        print(f"{queued}; a daemon will learn those that are new when one starts", *reading.lines(), sep="\n")


def replay(arguments: Namespace) -> None:
    from tomd.clients import replay

    settings = load_settings(arguments.config)
    site = Site.load(Path(settings.site.path)) if settings.site.path else None
    events = read_events(arguments.file, site, reading := Reading(arguments.agent))
    asyncio.run(
        replay.replay(settings.broker(), events, arguments.speed or (1 if arguments.now else math.inf), arguments.now)
    )
    print(
        f"published {len(events)} events; the daemon's /v1/status says how many it accepted", *reading.lines(), sep="\n"
    )
    now, times = time.time(), [float(event.t) for event in events if event.t is not None]
    if ahead := sum(is_future(t, now) for t in times):
        print(f"{ahead} are dated in the future, and will be refused; see --now", file=sys.stderr)
    if len(times) == len(events) and now - max(times) > settings.ingest.max_age:
        advice = "see --now. To learn habits from a file, and be told what was stored, use tomd history"
        print(f"they are older than ingest.max_age, so they show nothing; {advice}", file=sys.stderr)


def watch(arguments: Namespace) -> None:
    from tomd.clients import watch

    settings = load_settings(arguments.config)
    agent = None if arguments.agent is None else PrivacyPolicy(settings.privacy).name(_agent(arguments))
    asyncio.run(watch.watch(settings.broker(), agent, arguments.json))


def ros(arguments: Namespace) -> None:
    from tomd.clients.ros2 import bridge
    from tomd.clients.ros2.options import Options

    bridge.run(load_settings(arguments.config).broker(), Options.of(arguments))


def ask(arguments: Namespace) -> None:
    from tomd.daemon.cli import ask

    if (arguments.file is None) == (arguments.question is None):
        raise TomdError("give a file of questions, or --question with --story or --agent")
    asyncio.run(ask.print_answers(arguments, load_settings(arguments.config)))


def forget(arguments: Namespace) -> None:
    from tomd.daemon.cli.forget import forget

    settings = load_settings(arguments.config)
    if (arguments.agent is None) != arguments.unidentified:
        raise TomdError("give an agent's name, or --unidentified")
    locator, person = StateLocator(arguments.config, settings), None if arguments.unidentified else _agent(arguments)
    settings.state.dir = str(folder := locator.find())
    for line in forget(person, settings, locator.others(folder), arguments.all):
        print(line, flush=True)


def pseudonym(arguments: Namespace) -> None:
    print(PrivacyPolicy(load_settings(arguments.config).privacy).name(_agent(arguments)))


def use_state(arguments: Namespace, settings: Settings) -> list[Path]:
    """Fills in the state folder, and ties it to the settings file. Returns the folders that nothing uses any more."""
    locator = StateLocator(arguments.config, settings)
    settings.state.dir = str(folder := locator.find())
    if not settings.cluster.nats:
        locator.register(folder)
    return locator.abandoned(folder)


def _agent(arguments: Namespace) -> str:
    if not is_agent_id(arguments.agent):
        raise TomdError(AGENT_RULE)
    return str(arguments.agent)


def _describe_text(settings: Settings) -> str:
    from tomd.inference.autotom.goal_filter import GoalFilter

    goal_filter = GoalFilter.load(settings.llm, None, warn=partial(print, file=sys.stderr))
    return f"compared by {goal_filter.embedder.kind}, with {goal_filter.example_count or 'no'} examples"


async def _llm_method(settings: Settings) -> str:
    from tomd.inference.autotom.backends import open_likelihood_model

    async with open_likelihood_model(settings.llm) as reasoner:
        return reasoner.method
