"""The prompts that question answering uses.

The weights and biases were set for the default question model. `benchmarks/label_biases.py` fits the longer biases.
"""

from tomd.inference.autotom.questions.prompts.minds import (
    ACTION,
    AGREEMENT,
    ANSWER,
    BELIEF,
    HONESTY,
    PREDICTION,
    PROPOSE,
    SEARCH,
)
from tomd.inference.autotom.questions.prompts.query import (
    ASKED,
    IS_AIM,
    IS_CLOSED,
    IS_PREMISE,
    ONE_MIND,
    POLARITY,
    POSITIVE,
    WHO,
    WHOSE,
)
from tomd.inference.autotom.questions.prompts.story import (
    GOES_OFF,
    REFERENT,
    RETURNED,
    ROLES,
    SIGHT,
    WHEREABOUTS,
    WITNESSED,
)

__all__ = [
    "ACTION",
    "AGREEMENT",
    "ANSWER",
    "ASKED",
    "BELIEF",
    "GOES_OFF",
    "HONESTY",
    "IS_AIM",
    "IS_CLOSED",
    "IS_PREMISE",
    "ONE_MIND",
    "POLARITY",
    "POSITIVE",
    "PREDICTION",
    "PROPOSE",
    "REFERENT",
    "RETURNED",
    "ROLES",
    "SEARCH",
    "SIGHT",
    "WHEREABOUTS",
    "WHO",
    "WHOSE",
    "WITNESSED",
]
