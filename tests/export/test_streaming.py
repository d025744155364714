"""The exported step, run visit by visit, against the torch model run on whole prefixes."""

import math
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from tomd.clients.errors import TomdError
from tomd.export.training.examples import Batch
from tomd.export.training.hivae import ARCHITECTURES, HiVAE
from tomd.export.training.streaming import export
from tomd.inference.hivae.devices import CPU, PROVIDERS, OnnxSession
from tomd.inference.hivae.encoder_states import EncoderStates
from tomd.inference.hivae.features.extractor import CONTEXT, FEATURES
from tomd.inference.hivae.network import INTERFACE, OnnxNetwork

TRIPS, VISITS = 7, 75  # longer than either model's window, twice over


def random_batch(matcher):
    goals, shape = matcher.unlisted + 1, (TRIPS, VISITS)
    nodes = torch.randint(1, 40, shape).cumsum(1) % matcher.site.node_count
    return Batch(
        nodes=nodes,
        past=torch.zeros(TRIPS),
        goal=torch.zeros(TRIPS, dtype=torch.long),
        at=torch.arange(VISITS).expand(shape),
        context=torch.randn(*shape, len(CONTEXT)),
        ahead=torch.zeros(*shape, 3, 2),
        candidates=torch.arange(goals).expand(*shape, goals),
        log_weights=torch.zeros(*shape, goals),
        evidence=torch.randn(*shape, goals, len(FEATURES)),
    )


@pytest.fixture(scope="module", params=ARCHITECTURES)
def exported(request, matcher, tmp_path_factory):
    torch.manual_seed(0)
    model, batch = HiVAE(matcher, ARCHITECTURES[request.param]).eval(), random_batch(matcher)
    with torch.no_grad():
        for weights in model.parameters():  # so that no part starts at zero, and hides a fault
            weights += 0.05 * torch.randn_like(weights)
        state, logits, _ = model.run_batch(batch)
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    onnx.helper.set_model_props(exported := export(model), {"inputs": INTERFACE})
    onnx.save(exported, path)
    return path, model, batch, logits.softmax(-1), state.latents.unflatten(0, (TRIPS, VISITS))


def network(path, model, device="cpu"):
    return OnnxNetwork(path, np.arange(model.trajectory.embed.num_embeddings), model.doors.numpy(), device)


def assert_stepping_equals_whole_prefixes(exported, size, device):
    path, model, batch, p, latents = exported
    rng, encodings, seen = (
        np.random.default_rng(size),
        EncoderStates(network(path, model, device)),
        np.zeros(TRIPS, int),
    )
    encodings.begin(np.arange(TRIPS))
    while (seen < VISITS).any():
        rows = rng.permutation(np.flatnonzero(seen < VISITS))[:size]
        # A trip may take several visits at once, or none, and is seen at each twice.
        counts = np.minimum(rng.integers(seen[rows] == 0, 6), VISITS - seen[rows])
        nodes = np.concatenate([batch.nodes[row, seen[row] :][:count] for row, count in zip(rows, counts)])
        seen[rows] += counts
        now, whole = (rows, seen[rows] - 1), np.flatnonzero(rng.random(len(rows)) < 0.7)
        evidence, context = batch.evidence.numpy()[now].swapaxes(1, 2).copy(), batch.context.numpy()[now]
        answer = encodings.step(rows, nodes.repeat(2), 2 * counts.cumsum(), evidence, context, 3, whole)
        np.testing.assert_allclose(answer.p, p.numpy()[now][whole], atol=1e-4)
        np.testing.assert_allclose(answer.latents, latents.numpy()[now][whole], atol=1e-4)
        np.testing.assert_allclose(answer.best_p, p[now][:, :-1].topk(3).values, atol=1e-4)
        np.testing.assert_allclose(answer.best_p, np.take_along_axis(p.numpy()[now], answer.best, 1), atol=1e-4)


@pytest.mark.parametrize("size", [1, 3, TRIPS])
def test_stepping_equals_whole_prefixes_in_any_batch(exported, size):
    assert_stepping_equals_whole_prefixes(exported, size, "cpu")


@pytest.mark.parametrize("device", ["cuda", "tensorrt", "webgpu"])
def test_a_named_device_gives_the_cpus_answers_or_is_an_error(exported, device):
    try:
        provider = network(*exported[:2], device).provider
    except TomdError as error:
        assert f"device {device!r} is not usable here" in str(error)
    else:
        assert provider == PROVIDERS[device]
        assert_stepping_equals_whole_prefixes(exported, TRIPS, device)


@pytest.mark.parametrize(("seconds_a_row", "first_win"), [(2e-5, math.inf), (1e-7, 256)])
def test_auto_uses_a_device_only_from_where_it_wins(exported, monkeypatch, seconds_a_row, first_win):
    def session(model, device):
        made = OnnxSession(model, "cpu")
        made.provider = PROVIDERS[device]
        return made

    def seconds(_, session, rows):
        return 1e-4 + rows * 1e-5 if session.provider == CPU else 1e-3 + rows * seconds_a_row

    monkeypatch.setattr("tomd.inference.hivae.network.OnnxSession", session)
    monkeypatch.setattr(OnnxNetwork, "seconds", seconds)
    chosen = network(*exported[:2], "auto")
    assert chosen.gpu_from == first_win
    assert ("not the fastest" in chosen.unused.get("cuda", "")) == math.isinf(first_win)


@torch.no_grad()
def test_later_visits_change_no_earlier_prediction(exported):
    _, model, batch, p, _ = exported
    nodes = torch.cat([batch.nodes[:, :40], batch.nodes[:, 40:].flip(0)], 1)
    changed = model(replace(batch, nodes=nodes))[0].softmax(-1)
    torch.testing.assert_close(changed[:, :40], p[:, :40])
    assert not torch.equal(changed[:, 40:], p[:, 40:])
