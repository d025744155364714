"""The exported step, run visit by visit, against the torch model run on whole prefixes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tomd.export.training.hivae import ARCHITECTURES, HiVAE
from tomd.export.training.lessons import Lessons
from tomd.export.training.streaming import export
from tomd.inference.evidence import CONTEXT, FEATURES
from tomd.inference.runner import Runner, signature

TRIPS, VISITS = 7, 75  # longer than either model's window, twice over


def random_lessons(matcher):
    goals, shape = matcher.unlisted + 1, (TRIPS, VISITS)
    nodes = torch.randint(1, 40, shape).cumsum(1) % matcher.site.node_count
    return Lessons(
        nodes=nodes,
        past=torch.zeros(TRIPS),
        goal=torch.zeros(TRIPS, dtype=torch.long),
        at=torch.arange(VISITS).expand(shape),
        context=torch.randn(*shape, len(CONTEXT)),
        ahead=torch.zeros(*shape, 3, 2),
        candidates=torch.arange(goals).expand(*shape, goals),
        stands_for=torch.zeros(*shape, goals),
        evidence=torch.randn(*shape, goals, len(FEATURES)),
    )


@pytest.fixture(scope="module", params=ARCHITECTURES)
def exported(request, matcher, tmp_path_factory):
    torch.manual_seed(0)
    model, lessons = HiVAE(matcher, ARCHITECTURES[request.param]).eval(), random_lessons(matcher)
    with torch.no_grad():
        for weights in model.parameters():  # so that no part starts at zero, and hides a fault
            weights += 0.05 * torch.randn_like(weights)
        mind, logits, _ = model.read(lessons)
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    path.write_bytes(export(model, signature(matcher.site)))
    return Runner(path, matcher.site), model, lessons, logits.softmax(-1), mind.latents.unflatten(0, (TRIPS, VISITS))


@pytest.mark.parametrize("size", [1, 3, TRIPS])
def test_stepping_equals_whole_prefixes_in_any_batch(exported, size):
    runner, _, lessons, p, latents = exported
    rng, state, seen = np.random.default_rng(size), np.zeros(TRIPS, runner.record), np.zeros(TRIPS, int)
    while (seen < VISITS).any():
        rows = rng.permutation(np.flatnonzero(seen < VISITS))[:size]
        # Now and then an agent is asked about again without having moved.
        seen[rows] += (rng.random(len(rows)) < 0.8) | (seen[rows] == 0)
        now, part = (rows, seen[rows] - 1), state[rows]
        asked = np.flatnonzero(rng.random(len(rows)) < 0.7)
        evidence, context = lessons.evidence.numpy()[now][asked].swapaxes(1, 2), lessons.context.numpy()[now][asked]
        output = runner.step(part, lessons.nodes.numpy()[now], asked, evidence, context)
        state[rows] = part
        np.testing.assert_allclose(output.p, p.numpy()[now][asked], atol=1e-4)
        np.testing.assert_allclose(output.latents, latents.numpy()[now][asked], atol=1e-4)


@torch.no_grad()
def test_later_visits_change_no_earlier_prediction(exported):
    _, model, lessons, p, _ = exported
    nodes = torch.cat([lessons.nodes[:, :40], lessons.nodes[:, 40:].flip(0)], 1)
    changed = model(replace(lessons, nodes=nodes))[0].softmax(-1)
    torch.testing.assert_close(changed[:, :40], p[:, :40])
    assert not torch.equal(changed[:, 40:], p[:, 40:])
