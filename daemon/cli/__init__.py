"""The command line. It imports nothing heavy until a command runs, so `--help` is instant."""

import argparse
import math
import os
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from tomd.clients.errors import TomdError, first_error
from tomd.clients.ros2.options import add_options

_EXTRAS = {"ask": "llm", "map": "map", "places": "map", "ros": "ros", "train": "train", "eval": "train"}


def main() -> None:
    arguments = _parser().parse_args()
    if sys.platform == "win32":  # it has no SIGHUP, uvloop or `resource`
        sys.exit("tomd: this command needs Linux, macOS or WSL; on Windows, use tomd.clients or tomd.inference")
    try:
        resolve_name(f"{__name__}.{arguments.run}")(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as raised:
        match first_error(raised):
            case BrokenPipeError():
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            case TomdError() as error:
                sys.exit(f"tomd: {error}")
            case OSError(filename=name, strerror=str(cause)) if name:
                sys.exit(f"tomd: {name}: {cause.lower()}")
            case ModuleNotFoundError(name="nats"):
                sys.exit("tomd: a [cluster] needs tomd's extra: pip install '.[cluster]'")
            case ModuleNotFoundError(name=name) if arguments.command in _EXTRAS:
                extra = _EXTRAS[arguments.command]
                sys.exit(f"tomd: this command needs {name}; install tomd with its extra: pip install '.[{extra}]'")
            case _:
                raise


def _parser() -> argparse.ArgumentParser:
    settings = {"type": Path, "metavar": "FILE", "help": "settings (default: the bundled campus)"}
    whose = "whose the file is, or the one to read of several (default: as its rows say, or its name)"
    parser = argparse.ArgumentParser(
        "tomd", description="Tells a robot where the people around it are heading. With no command, runs the daemon."
    )
    parser.add_argument("--config", **settings)  # type: ignore[arg-type]
    parser.add_argument("--demo", action="store_true", help="add simulated walkers, run alone, and keep no state")
    parser.add_argument("--version", action="version", version=f"tomd {version('tomd')}")
    parser.set_defaults(run="commands:serve")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, run: str, about: str, configured: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about)
        sub.set_defaults(run=run)
        if configured:
            sub.add_argument("--config", default=argparse.SUPPRESS, **settings)  # type: ignore[arg-type]
        return sub

    command("check", "commands:check", "validate the settings, the site and its model", configured=True)

    sub = command("map", "sites:make_site", "make a site from a map")
    sub.add_argument(
        "source",
        help=".osm, .osm.pbf, OSMnx .graphml, a GIS file, a ROS map's .yaml, an open floor's tracks, "
        "a floor plan's nodes.csv or folder, or a place name",
    )
    sub.add_argument("--out", type=Path, required=True, metavar="SITE")
    sub.add_argument(
        "--places",
        type=Path,
        metavar="FILE",
        help="CSV of id,name,lat,lon or id,name,x,y,radius, or a GIS file (default: from the map or the tracks)",
    )
    sub.add_argument("--tracks", type=Path, metavar="FILE", help="tracks on a ROS map: they give exits and open stairs")
    sub.add_argument(
        "--timezone", metavar="NAME", help="such as Europe/Helsinki (default: as before, or this machine's)"
    )
    sub.add_argument("--name", help="what to call the site (default: as before, or its folder's name)")
    sub.add_argument("--edges", type=Path, metavar="CSV", help="a floor plan's edges (default: edges.csv beside it)")
    sub.add_argument(
        "--origin", type=float, nargs=2, metavar=("LAT", "LON"), help="of a plan's x and y (default: a site in metres)"
    )

    _add_places(command("places", "places:list_places", "list, add, remove, export or suggest a site's places"))

    sub = command("simulate", "evaluation:simulate", "write simulated trips")
    sub.add_argument("site", type=Path)
    sub.add_argument("--out", type=Path, required=True, metavar="CSV")
    sub.add_argument("--style", choices=["realistic", "days", "paper", "paper-top5"], default="realistic")
    sub.add_argument("--agents", type=_count, default=30, help="default: %(default)s")
    sub.add_argument("--trips", type=_count, default=50, help="for each agent (default: %(default)s)")
    sub.add_argument("--seed", type=_whole, default=0)

    sub = command("train", "training:train", "train HiVAE and export it into the site", configured=True)
    sub.add_argument("site", type=Path, nargs="?", help="default, with --recorded: the site in the settings")
    sub.add_argument(
        "--trips", type=Path, metavar="FILE", help="real trips or raw tracks (default: simulated ones only)"
    )
    sub.add_argument("--agent", help=whose)
    sub.add_argument(
        "--recorded",
        action="store_true",
        help="learn from the trips that state.record_days has kept, and replace the model only if that is better",
    )
    sub.add_argument(
        "--model",
        choices=["personal", "motion", "published"],
        help="default: motion for a people tracker's tracks, and otherwise personal",
    )
    sub.add_argument(
        "--minutes", type=_positive, default=8, help="the time allowed for each training (default: %(default)s)"
    )
    sub.add_argument("--seed", type=_whole, default=0)

    sub = command("eval", "evaluation:evaluate", "score the site's model beside the baselines")
    sub.add_argument("site", type=Path)
    sub.add_argument("--trips", type=Path, required=True, metavar="FILE", help="the trips to score")
    sub.add_argument("--history", type=Path, metavar="FILE", help="earlier trips: habits and baselines learn from them")
    sub.add_argument("--agent", help=whose)
    sub.add_argument("--json", action="store_true", help="print JSON instead of tables")
    sub.add_argument("--plots", type=Path, metavar="FOLDER", help="also draw the results")
    sub.add_argument("--minutes", type=_positive, default=1, help="to train each baseline (default: %(default)s)")
    sub.add_argument("--uncut", action="store_true", help="send the fixes as phones do, and let tomd find the trips")
    sub.add_argument("--every", type=_positive, metavar="SECONDS", help="with --uncut: send a fix only this often")
    sub.add_argument("--no-baselines", dest="baselines", action="store_false", help="score the site's model alone")
    sub.add_argument("--experiments", action="store_true", help="add the false-goal and preference-drift experiments")
    sub.add_argument("--ablations", action="store_true", help="add ablations, and probes of the latents")
    sub.add_argument("--seed", type=_whole, default=0)

    sub = command("history", "commands:history", "teach habits from past trips", configured=True)
    sub.add_argument("trips", type=Path, metavar="FILE", help="trips, or an app's export: a file, folder or archive")
    sub.add_argument("--agent", help=whose)

    sub = command("export", "training:export", "write the trips that state.record_days has kept", configured=True)
    sub.add_argument("file", type=Path, metavar="FILE")

    sub = command("replay", "commands:replay", "publish recorded events", configured=True)
    sub.add_argument("file", type=Path, help="trips, an app's export or a rosbag, or events as JSON Lines")
    sub.add_argument("--agent", help=whose)
    sub.add_argument("--speed", type=_positive, help="times real time (default: all at once, or 1 with --now)")
    sub.add_argument("--now", action="store_true", help="move the recording's times to the present")

    sub = command("watch", "commands:watch", "show live posteriors", configured=True)
    sub.add_argument("agent", nargs="?", help="default: everyone")
    sub.add_argument("--json", action="store_true", help="print each posterior as a line of JSON")

    add_options(command("ros", "commands:ros", "bridge the daemon and ROS 2", configured=True))

    sub = command(
        "ask", "commands:ask", "answer questions about what someone believes, wants or will do", configured=True
    )
    sub.add_argument("file", type=Path, nargs="?", help="JSON Lines of id, story, question and choices")
    sub.add_argument("--story", default="")
    sub.add_argument("--agent", help="ask the daemon about what this agent has lately done and said")
    sub.add_argument("--question")
    sub.add_argument("--choice", "--choices", dest="choices", action="extend", nargs="+", default=[], metavar="TEXT")
    sub.add_argument("--correct", action="append", nargs=2, default=[], metavar=("VARIABLE", "TEXT"))
    sub.add_argument("--model", choices=["discover", "initial", "pomdp"], help="default: discover")
    sub.add_argument("--timesteps", choices=["discover", "last", "all"], help="default: discover")
    sub.add_argument("--no-reduction", dest="reduce_hypotheses", action="store_false", default=None)
    sub.add_argument("--json", action="store_true", help="print each answer as a line of JSON")

    sub = command("forget", "commands:forget", "erase a person everywhere", configured=True)
    sub.add_argument("agent", nargs="?", help="also erases the agents below it, such as ada/phone for ada")
    sub.add_argument("--all", action="store_true", help="go on even if more than 10 agents are below it")
    sub.add_argument("--unidentified", action="store_true", help="erase the pseudonyms that no key explains")

    command(
        "pseudonym", "commands:pseudonym", "print the name that an agent is published under", configured=True
    ).add_argument("agent")
    return parser


def _add_places(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("site", type=Path)
    actions = parser.add_subparsers(metavar="ACTION", help="default: list")

    def action(name: str, run: str, about: str) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=about, description=about)
        sub.set_defaults(run=f"places:{run}")
        return sub

    action("list", "list_places", "print the places")

    sub = action("add", "add", "add a place, or all the places of a file")
    sub.add_argument("id", nargs="?")
    sub.add_argument("--name", help="default: the id")
    sub.add_argument("--at", nargs=2, metavar=("LAT|X", "LON|Y"), help="in degrees, or on a site in metres in metres")
    sub.add_argument("--node", help="the node of the map by which it is entered")
    sub.add_argument("--radius", metavar="METRES", help="on a site in metres: makes the place a disc")
    sub.add_argument("--floor", help="on a site in metres that has floors")
    sub.add_argument("--file", type=Path, help="a places file, as for `tomd map --places`")

    action("remove", "remove", "remove places").add_argument("ids", nargs="+", metavar="id")
    sub = action("export", "export", "write a CSV file that `tomd map --places` reads")
    sub.add_argument("file", type=Path, metavar="FILE")

    sub = action("suggest", "suggest", "print, as a places file, the unlisted spots that many people use")
    source = sub.add_mutually_exclusive_group()
    source.add_argument("--trips", type=Path, metavar="FILE", help="trips or raw tracks")
    source.add_argument(
        "--config", type=Path, default=argparse.SUPPRESS, metavar="FILE", help="the daemon whose stored habits to read"
    )


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number")
    return int(text)


def _count(text: str) -> int:
    return int(_positive(str(_whole(text))))
