"""The motion model in torch.

    recent motion, position ─ encoder ─ belief → desire → intention ─┬─ scorer, shared by all goals ─ posterior
    for each goal: planning, votes ──────────────────────────────────┴─ path decoder ─ a path and its radius

A path is not drawn from nothing. At each horizon h, the decoder gives weights w, a free velocity u and a radius, and

    move = h · (Σ w · recent velocities + w · the neighbours' velocity + w · the way to the goal + u)
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from tomd.export.training.hivae import Standardised
from tomd.export.training.latents import LatentHierarchy, LatentState
from tomd.export.training.motion.examples import MotionBatch
from tomd.inference.hivae.motion.features import CONTEXT, FEATURES
from tomd.inference.hivae.motion.state import HORIZONS

COVERAGE = 0.9
MEDIAN_STEPS = 5
AFTER_THE_END = 0.03  # the weight of a horizon that a track did not last to; its target is the track's last point
_USUAL_WEIGHTS = (0.2, 0.2, 0.1, 0.0, 0.4, 0.1)  # of the six velocities, before training


@dataclass(frozen=True)
class MotionArchitecture:
    """The sizes and loss weights of a motion model."""

    width: int = 64
    latent: int = 24
    levels: int = 3  # 0 passes the encoding on with no latents
    members: int = 4  # networks, each validated on another part of the tracks, whose answers are averaged
    simulated_share: float | None = None  # of the batches; None chooses it by the held-out loss
    without: frozenset[str] = frozenset()  # inputs to hide, for ablations
    dropout: float = 0.1
    kl_weight: float = 0.001
    path_weight: float = 3.0


class MotionHiVAE(nn.Module):
    """One member of the ensemble. Calling it on a `MotionBatch` gives logits, [example, goal], and a loss."""

    horizons: Tensor
    usual: Tensor

    def __init__(self, shape: MotionArchitecture) -> None:
        super().__init__()
        self.shape, width, half = shape, shape.width, shape.width // 2
        mind, intention = (shape.levels * shape.latent, shape.latent) if shape.levels else (width, width)
        self.context = Standardised(CONTEXT, 2 * width, shape.without)
        self.encoder = nn.Sequential(nn.SiLU(), nn.Dropout(shape.dropout), nn.Linear(2 * width, width), nn.SiLU())
        self.hierarchy = LatentHierarchy(width, shape.latent, shape.levels)
        self.evidence = Standardised(FEATURES, half + 1, shape.without)
        self.situation = nn.Linear(mind, 2 * half)
        self.goal = nn.Sequential(nn.SiLU(), nn.Linear(half, half), nn.SiLU())
        self.from_intention, self.from_goal = nn.Linear(intention, 2 * width), nn.Linear(half + 3, 2 * width, False)
        self.path = nn.Linear(2 * width, 9 * len(HORIZONS))
        nn.init.zeros_(self.path.weight)
        nn.init.zeros_(self.path.bias)
        self.register_buffer("horizons", torch.tensor(HORIZONS, dtype=torch.float32))
        self.register_buffer("usual", torch.tensor(_USUAL_WEIGHTS)[:, None])

    @property
    def has_votes(self) -> bool:
        return "voted_north" not in self.shape.without

    def prepare(self, sample: MotionBatch) -> None:
        self.context.fit(sample.context)
        self.evidence.fit(sample.evidence)

    def score(self, context: Tensor, evidence: Tensor) -> tuple[Tensor, Tensor, LatentState]:
        """The logit and the encoding of each goal, and the latents."""
        fused = self.encoder(self.context(context))
        state = self.hierarchy(fused) if self.shape.levels else LatentState(fused[:, None], fused, fused, fused)
        shift, readout = self.situation(state.latents.flatten(1))[:, None].chunk(2, -1)
        hidden, direct = self.evidence(evidence).split([self.shape.width // 2, 1], -1)
        goals = self.goal(hidden + shift)
        return (goals * (readout + 0.2)).sum(2) + direct[..., 0], goals, state

    def decode(self, state: LatentState, goals: Tensor, toward: Tensor) -> Tensor:
        """[example, path, 9, horizon]: the terms that `mix` takes, for some goal encodings, [example, path, size].

        Each path but the last is given a goal. The last is given none, and its radius serves for the best guess.
        """
        is_guess = functional.pad(torch.zeros_like(toward[:, 1:, :1]), (0, 0, 0, 1), value=1.0)
        about = self.from_goal(torch.cat([goals, toward[..., :2], is_guess], 2))
        hidden = functional.silu(self.from_intention(state.latents[:, -1])[:, None] + about)
        return cast(Tensor, self.path(hidden).unflatten(2, (9, -1)))

    def mix(self, terms: Tensor, toward: Tensor, velocities: Tensor, voted: Tensor) -> tuple[Tensor, Tensor]:
        """The moves, [example, path, 2, horizon], and their radii. Horizons come last since long rows run quickest."""
        weights, free, spread = terms.split([6, 2, 1], 2)
        recent, by_vote, to_goal = (0.5 * weights + self.usual).split([4, 1, 1], 2)
        way, seconds = toward[..., None].split([2, 1], 2)
        velocity = velocities.mT[:, None] @ recent + by_vote * voted.mT[:, None] * self.has_votes + 0.3 * free
        velocity = velocity + to_goal * (seconds / self.horizons).clamp(max=1) * way
        return velocity * self.horizons, (spread.clamp(-5, 3) - 0.7).exp() * self.horizons

    def forward(self, batch: MotionBatch) -> tuple[Tensor, Tensor]:
        logits, goals, state = self.score(batch.context, batch.evidence.float())
        # Two paths are trained: the one given the true goal, and the one given none.
        given = torch.stack([functional.one_hot(batch.goal, logits.shape[1]).float(), logits.softmax(1).detach()], 1)
        toward = given @ batch.toward
        moves, radii = self.mix(self.decode(state, given @ goals, toward), toward, batch.velocities, batch.voted)
        miss = (moves - batch.moves.mT[:, None]).norm(dim=2)
        excess = miss.detach() - radii[:, :, 0]
        pinball = torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess)
        weights = (batch.is_seen[:, None] + AFTER_THE_END) / self.horizons
        loss = (
            functional.cross_entropy(logits, batch.goal) + self.shape.path_weight * ((miss + pinball) * weights).mean()
        )
        if self.training and self.shape.levels:
            loss = loss + self.shape.kl_weight * self.hierarchy.divergence(state)
        return logits, loss


class MotionEnsemble(nn.Module):
    """The exported model. It averages its members, and mixes the neighbours' own votes into their posterior."""

    vote_weight: Tensor
    calibration: Tensor

    def __init__(self, members: list[MotionHiVAE]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.register_buffer("vote_weight", torch.zeros(()))
        self.register_buffer("calibration", torch.ones(2, len(HORIZONS)))  # of a goal's radius, and of the guess's

    def forward(
        self, context: Tensor, evidence: Tensor, velocities: Tensor, voted: Tensor, toward: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The posterior; a path for each goal and then the best guess; and the first member's latents."""
        posteriors, terms, latents = [], [], []
        for member in cast(list[MotionHiVAE], self.members):
            logits, goals, state = member.score(context, evidence)
            posteriors.append(p := logits.softmax(1))
            goals, ways = (torch.cat([each, p[:, None] @ each], 1) for each in (goals, toward))
            terms.append(member.decode(state, goals, ways))
            latents.append(state.latents)
        p = torch.lerp(_mean(posteriors), votes(evidence), self.vote_weight)
        moves, radii = member.mix(_mean(terms), ways, velocities, voted)
        by_goal = torch.cat([moves[:, :-1], radii[:, :-1] * self.calibration[0]], 2)
        guess = torch.cat([geometric_median(moves[:, :-1], p), radii[:, -1:] * self.calibration[1]], 2)
        return p, torch.cat([by_goal, guess], 1).mT, latents[0]


def votes(evidence: Tensor) -> Tensor:
    """The neighbours' posterior, [example, goal]."""
    shares = evidence[..., FEATURES.index("votes_near")] + evidence[..., FEATURES.index("votes_far")] + 1e-6
    return shares / shares.sum(1, keepdim=True)


def geometric_median(moves: Tensor, p: Tensor) -> Tensor:
    """[example, 1, 2, horizon]: the point with about the least expected miss over the goals, by Weiszfeld's steps."""
    points = moves.permute(2, 1, 0, 3).flatten(2)  # [2, goal, example · horizon]
    weights = prior = p.T[..., None].expand(-1, -1, len(HORIZONS)).flatten(1)
    for _ in range(MEDIAN_STEPS):
        median = (weights * points).sum(1, keepdim=True) / weights.sum(0)
        weights = prior / ((points - median).square().sum(0).sqrt() + 0.1 * median.square().sum(0).sqrt() + 0.01)
    return median.reshape(2, 1, -1, len(HORIZONS)).permute(2, 1, 0, 3)


def _mean(tensors: list[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0]) / len(tensors)
