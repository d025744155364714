"""One training loop for HiVAE and for every baseline."""

import copy
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from tqdm import tqdm

from tomd.export.training.examples import Batch

TRIPS_A_BATCH, MOMENTS_A_TRIP = 96, 8
CHECKS = 16  # of the held-out loss
AVERAGED = 0.03  # the share of the schedule over which weights are averaged


class GoalModel(nn.Module):
    """The base of every trainable model. Calling one on a `Batch` gives logits, [trip, moment, goal], and a loss."""

    def prepare(self, sample: Batch) -> None:
        """Lets the model fit its input scaling to a sample, before training begins."""

    @staticmethod
    def goal_loss(logits: Tensor, batch: Batch, sampled: bool) -> Tensor:
        """The cross-entropy of the true goal. `sampled` logits are for the batch's candidates, and others for all."""
        truth = batch.goal[:, None].expand(batch.at.shape)
        if sampled:
            logits, truth = logits + batch.log_weights, (batch.candidates == truth[..., None]).byte().argmax(-1)
        return nn.functional.cross_entropy(logits.flatten(0, 1), truth.flatten())


@dataclass(frozen=True)
class Schedule:
    """How long to train, with the learning rate and weight decay."""

    steps: int
    seconds: float  # on a machine too slow for the steps, the schedule is hurried to end by then
    rate: float = 4e-3
    decay: float = 0.05


class Examples(Protocol):
    """What the training loop needs of a dataset. Calling a model on one of its batches gives logits and a loss."""

    def sample(self) -> Any:
        """A random batch to train on."""

    def validation(self) -> list[tuple[Any, int]]:
        """The held-out examples in batches, each with its size."""


class Dataset(NamedTuple):
    """Examples, with the indices of the trips to train on and of those held out for validation."""

    examples: Batch
    training: Tensor
    held_out: Tensor

    @classmethod
    def split(cls, batch: Batch) -> "Dataset":
        """Holds out the last eighth of the trips, since it is later trips that the model will meet.

        At least one trip is held out and at least one is trained on, so there must be two.
        """
        if len(batch) < 2:
            raise ValueError("a dataset needs two trips: one to train on, and one to hold out")
        order, held = torch.arange(len(batch)), min(max(len(batch) // 8, 1), 2_000)
        return cls(batch, order[:-held], order[-held:])

    def sample(self) -> Batch:
        """A random batch of training trips."""
        trips = self.training[torch.randint(len(self.training), (TRIPS_A_BATCH,))]
        moments = torch.rand(TRIPS_A_BATCH, self.examples.at.shape[1]).argsort(1)[:, :MOMENTS_A_TRIP]
        return self.examples.select(trips, moments)

    def validation(self) -> list[tuple[Batch, int]]:
        return [(self.examples.select(trips), len(trips)) for trips in self.held_out.split(128)]


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit(
    model: nn.Module, dataset: Examples, schedule: Schedule, label: str, mix: tuple[Examples, float] | None = None
) -> float:
    """Trains the model, leaves it with the averaged weights that did best on the held-out trips, and returns that loss.

    `mix` is a second dataset, and the share of batches to take from it.
    """
    device = best_device()
    model.to(device)
    optimiser = torch.optim.AdamW(model.parameters(), schedule.rate, weight_decay=schedule.decay, fused=True)
    average = copy.deepcopy(model).requires_grad_(False)
    best, best_weights = math.inf, model.state_dict()
    began, step, checks, done = time.monotonic(), 0, 0, 0.0
    with tqdm(total=100, desc=label, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}", mininterval=2) as bar:
        while done < 1:
            optimiser.param_groups[0]["lr"] = schedule.rate * min((step + 1) / 30, 1.02 - done)
            source = mix[0] if mix and torch.rand(()) < mix[1] else dataset
            optimiser.zero_grad()
            model.train()(source.sample().to(device))[1].backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            step, before = step + 1, done
            done = min(1, max(step / schedule.steps, (time.monotonic() - began) / schedule.seconds))
            for mean, weight in zip(average.parameters(), model.parameters()):
                mean.lerp_(weight.detach(), min(1, (done - before) / AVERAGED))
            if done * CHECKS >= checks + 1:
                checks = int(done * CHECKS)
                loss = held_out_loss(average, dataset)
                if loss < best:
                    best, best_weights = loss, copy.deepcopy(average.state_dict())
                bar.set_postfix_str(f"held-out loss {loss:.3f}", refresh=False)
            bar.update(int(100 * done) - bar.n)
    model.load_state_dict(best_weights)
    model.cpu().eval()
    return best


@torch.no_grad()
def held_out_loss(model: nn.Module, dataset: Examples) -> float:
    device = next(model.parameters()).device
    parts = dataset.validation()
    return sum(float(model.eval()(part.to(device))[1]) * size for part, size in parts) / sum(size for _, size in parts)
