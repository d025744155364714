"""The command `tomd watch`, which prints a line for each posterior."""

import time

from tomd.clients.address import Address
from tomd.clients.messages import ENCODERS, Goal, Posterior
from tomd.clients.robot import Robot


async def watch(broker: Address, agent: str | None, as_json: bool) -> None:
    async with Robot(broker, agent, expired=True) as robot:
        async for posterior in robot:
            print(ENCODERS["json"](posterior).decode() if as_json else describe(posterior), flush=True)


def describe(posterior: Posterior) -> str:
    summary = _describe_goals(posterior.goals) or (
        "unsure" if posterior.goals else "thinking" if posterior.pending else "something unlisted"
    )
    if coming := posterior.next:
        leaves = time.strftime(
            "%H:%M" if coming.leaves - posterior.t < 72_000 else "%a %H:%M", time.localtime(coming.leaves)
        )
        summary += f"  then leaves about {leaves} for {_describe_goals(coming.goals) or 'somewhere unknown'}"
    when = time.strftime("%H:%M:%S", time.localtime(posterior.t))
    return printable(f"{when}  {posterior.agent:12} {posterior.status:9} {summary}")


def printable(line: str) -> str:
    """The line without control codes, so that text from senders, maps and models cannot steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)


def _describe_goals(goals: list[Goal]) -> str:
    return ", ".join(_describe_goal(goal) for goal in goals[:3] if goal.p >= 0.05)


def _describe_goal(goal: Goal) -> str:
    eta = f" in {int(goal.eta) // 60}:{int(goal.eta) % 60:02}" if goal.eta else ""
    return f"{goal.name} {goal.p:.0%}{eta}"
