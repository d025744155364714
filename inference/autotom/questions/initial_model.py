"""The agent model that the search starts from."""

from msgspec.structs import replace

from tomd.inference.autotom.questions.inverse_planning import InversePlanner
from tomd.inference.autotom.questions.query import Query
from tomd.inference.autotom.questions.structures import POMDP, ModelStructure, StepStructure
from tomd.inference.autotom.questions.timeline import TELLING, Timeline
from tomd.inference.autotom.questions.words import has_quotation


def initial_model(query: Query, timeline: Timeline) -> tuple[StepStructure, list[int]]:
    """The variables that the language model's reading of the question calls for, and the timesteps to use them on."""
    last, actions, evidence = len(timeline.ends) - 1, timeline.actions, timeline.evidence
    spoken = [step for step, kind in actions.items() if kind == "utterance"]
    spoken = [step for step in spoken if has_quotation(timeline.events[timeline.deeds[step]])] or spoken
    # Whatever follows the last action says nothing of a goal.
    acted = (spoken if evidence == "honesty" else []) or list(actions) or [last]
    if query.asked == "fact":
        return StepStructure(), [last]
    if query.asked in ("goal", "preference"):
        if timeline.sights and query.asked == "goal":  # of a search, what matters is what was seen, and the last move
            acted = [step for step in acted if timeline.deeds[step] in timeline.sights or step == acted[-1]]
        return POMDP if timeline.sights else StepStructure(action="with goal"), acted
    if query.asked == "belief" and len(query.agents) == 1:
        if evidence != "perception":
            return StepStructure("state", action="evidence"), acted
        if timeline.roles.get(len(timeline.events) - 1) in TELLING and len(timeline.events) - 1 not in timeline.sights:
            return StepStructure("state", True, "evidence"), [last]
    return StepStructure("state", True), list(range(last + 1))


def with_corrections(structure: dict[int, StepStructure], planner: InversePlanner) -> ModelStructure:
    """The structure, extended with every variable that the user has corrected."""
    first = structure[last := max(structure)]
    for name in planner.corrections:
        kind, _, number = name.partition(" ")
        if kind in ("goal", "preference") and planner.query.asked != "attitude":
            step = max((step for step in planner.timeline.actions if step <= last), default=last)
            structure[step] = replace(structure.get(step, first), action="with goal")
        elif number and (step := int(number) - 1) <= last:
            variables = structure.get(step, first)
            belief = "state" if variables.belief == "none" else variables.belief
            structure[step] = replace(
                variables, belief=belief, observation=variables.observation or kind == "observation"
            )
    return structure
