import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomd.inference.autotom.questions.factors import Factor, marginal
from tomd.inference.autotom.questions.structures import StepStructure, network, target

SHAPES = [
    StepStructure(*parts)
    for parts in product(("none", "state", "interactive"), (False, True), ("ignored", "evidence", "with goal"))
    if parts[:2] != ("none", True)
]

ASKED = st.sampled_from(["belief", "goal", "action", "attitude", "preference", "fact"])


def enumerated(factors, sizes, name):
    """The joint, one assignment at a time."""
    totals = np.zeros(sizes[name])
    for values in product(*map(range, sizes.values())):
        given = dict(zip(sizes, values))
        totals[given[name]] += math.prod(math.exp(log[tuple(given[each] for each in own)]) for own, log in factors)
    return totals / totals.sum()


def test_there_are_thirty_configurations_of_a_step():
    networks = {(shape, action) for shape in SHAPES for action in ("action", "utterance")}
    assert len(networks) == 30


@given(
    st.lists(st.tuples(st.sampled_from(SHAPES), st.sampled_from(["action", "utterance"])), min_size=1, max_size=3),
    ASKED,
    st.integers(0, 99),
)
def test_any_models_marginals_are_those_of_brute_force(steps, asked, seed):
    rng, (shapes, actions) = np.random.default_rng(seed), (dict(enumerate(part)) for part in zip(*steps))
    nodes = network(shapes, asked, actions)
    if any(node.kind == asked for node in nodes):
        sizes = {node.name: 1 if node.is_observed else int(rng.integers(2, 4)) for node in nodes}
        scopes = [(*(parent.name for parent in node.parents), node.name) for node in nodes]
        factors = [Factor(scope, rng.normal(0, 3, [sizes[name] for name in scope])) for scope in scopes]
        name = target(nodes, asked).name
        assert marginal(factors, name) == pytest.approx(enumerated(factors, sizes, name))


def test_a_long_chain_of_tiny_likelihoods_does_not_underflow():
    stay = np.log([[0.9, 0.1], [0.1, 0.9]])
    chain = [Factor((f"b{n}", f"b{n + 1}"), stay - 500) for n in range(60)]
    assert marginal([Factor(("b0",), np.log([1.0, 1e-30])), *chain], "b2") == pytest.approx([0.82, 0.18])
