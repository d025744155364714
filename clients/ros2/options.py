"""The bridge's options, which `tomd ros` and `python -m tomd.clients.ros2` share."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import NamedTuple, Self

MAX_DOMAIN = 232  # the ports of a higher one would pass 65535


class Options(NamedTuple):
    """What the bridge reads, and where it can be heard."""

    people: str
    frame: str
    floor: str | None
    domain: int
    network: bool

    @classmethod
    def of(cls, arguments: Namespace) -> Self:
        return cls(*(getattr(arguments, name) for name in cls._fields))


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--people", type=_topic, default="/people", metavar="TOPIC", help="the tracker's topic (default: %(default)s)")
    add("--frame", type=lambda name: name.removeprefix("/"), default="map", help="the site's frame (default: map)")
    add("--floor", help="the floor that the tracker sees, on a site with several")
    add("--domain", type=_domain, default=os.environ.get("ROS_DOMAIN_ID") or "0", help="default: ROS_DOMAIN_ID, or 0")
    add("--network", action="store_true", help="let other machines in the domain send people and read their paths")


def _topic(text: str) -> str:
    if not re.fullmatch(r"(/[A-Za-z_]\w*)+", topic := "/" + text.removeprefix("/"), re.ASCII):
        raise ArgumentTypeError("must be a ROS topic, such as /robot/people")
    return topic


def _domain(text: str) -> int:
    if not (text.isdecimal() and int(text) <= MAX_DOMAIN):
        raise ArgumentTypeError(f"a ROS domain is a number from 0 to {MAX_DOMAIN}")
    return int(text)
