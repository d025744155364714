"""The motion model in torch.

    recent motion, position ─ encoder ─ belief → desire → intention ─┬─ scorer, shared by all goals ─ posterior
    for each goal: planning, votes ──────────────────────────────────┴─ path decoder ─ a path and its radius

A path is not drawn from nothing. At each horizon h, the decoder gives weights w, a free velocity u and a radius, and

    move = h · (Σ w · recent velocities + w · the neighbours' velocity + w · the way to the goal + u)
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tomd.export.training.hivae import Standardised
from tomd.export.training.latents import LatentHierarchy, LatentState
from tomd.export.training.motion.examples import MotionBatch
from tomd.inference.hivae.motion.features import CONTEXT, FEATURES
from tomd.inference.hivae.motion.state import HORIZONS

COVERAGE = 0.9
AFTER_THE_END = 0.03  # the weight of a horizon that a track did not last to; its target is the track's last point
_USUAL_WEIGHTS = (0.2, 0.2, 0.1, 0.0, 0.4, 0.1)  # of the six velocities, before training


@dataclass(frozen=True)
class MotionArchitecture:
    """The sizes and loss weights of a motion model."""

    width: int = 64
    latent: int = 24
    levels: int = 3  # 0 passes the encoding on with no latents
    members: int = 4  # networks, each validated on another part of the tracks, whose answers are averaged
    copies: int = 8  # altered copies of each track, at most
    without: frozenset[str] = frozenset()  # inputs to hide, for ablations
    dropout: float = 0.1
    kl_weight: float = 0.001
    path_weight: float = 3.0


class MotionHiVAE(nn.Module):
    """One member of the ensemble. Calling it on a `MotionBatch` gives logits, [example, goal], and a loss."""

    horizons: Tensor
    usual: Tensor
    calibration: Tensor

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
        self.register_buffer("horizons", torch.tensor(HORIZONS, dtype=torch.float32)[:, None])
        self.register_buffer("usual", torch.tensor(_USUAL_WEIGHTS) * torch.tensor([1, 1, 1, 1, self._has_votes, 1]))
        self.register_buffer("calibration", torch.ones(2, len(HORIZONS), 1))  # of a goal's radius, and of the guess's

    @property
    def _has_votes(self) -> bool:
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

    def decode(self, state: LatentState, goals: Tensor, toward: Tensor, velocities: Tensor, voted: Tensor) -> Tensor:
        """[example, path, horizon, 3]: the move and its radius, for each of some goal encodings, [example, path, size].

        The last path is the best single guess, and the others are given a goal.
        """
        is_guess = functional.pad(torch.zeros_like(toward[:, 1:, :1]), (0, 0, 0, 1), value=1.0)
        about = self.from_goal(torch.cat([goals, toward[..., :2], is_guess], 2))
        hidden = functional.silu(self.from_intention(state.latents[:, -1])[:, None] + about)
        weights, free, spread = self.path(hidden).unflatten(2, (-1, 9)).split([6, 2, 1], 3)
        recent, by_vote, to_goal = (0.5 * weights + self.usual).split([4, 1, 1], 3)
        arriving = (toward[:, :, None, 2:] / self.horizons).clamp(max=1) * toward[:, :, None, :2]
        velocity = recent @ velocities[:, None] + by_vote * voted[:, None] * self._has_votes + to_goal * arriving
        radius = (spread.clamp(-5, 3) - 0.7).exp() * torch.lerp(self.calibration[0], self.calibration[1], is_guess[..., None])
        return torch.cat([velocity + 0.3 * free, radius], 3) * self.horizons

    def forecast(self, batch: MotionBatch) -> tuple[Tensor, Tensor, LatentState]:
        """The logits; the paths given the true goal and as the best guess; and the latents."""
        logits, goals, state = self.score(batch.context, batch.evidence.float())
        mixes = torch.stack([functional.one_hot(batch.goal, logits.shape[1]).float(), logits.softmax(1).detach()], 1)
        return logits, self.decode(state, mixes @ goals, mixes @ batch.toward, batch.velocities, batch.voted), state

    def forward(self, batch: MotionBatch) -> tuple[Tensor, Tensor]:
        logits, paths, state = self.forecast(batch)
        miss = (paths[..., :2] - batch.moves[:, None]).norm(dim=3)
        excess = miss.detach() - paths[..., 2]
        pinball = torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess)
        weights = (batch.is_seen[:, None] + AFTER_THE_END) / self.horizons[:, 0]
        loss = (
            functional.cross_entropy(logits, batch.goal) + self.shape.path_weight * ((miss + pinball) * weights).mean()
        )
        if self.training and self.shape.levels:
            loss = loss + self.shape.kl_weight * self.hierarchy.divergence(state)
        return logits, loss


class MotionEnsemble(nn.Module):
    """The exported model: the mean of its members' posteriors and paths."""

    def __init__(self, members: list[MotionHiVAE]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(
        self, context: Tensor, evidence: Tensor, velocities: Tensor, voted: Tensor, toward: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The posterior; a path for each goal and then the best guess; and the first member's latents."""
        posteriors, paths, latents = [], [], []
        for member in self.members:
            assert isinstance(member, MotionHiVAE)
            logits, goals, state = member.score(context, evidence)
            posteriors.append(p := logits.softmax(1))
            goals, ways = (torch.cat([each, p[:, None] @ each], 1) for each in (goals, toward))
            paths.append(member.decode(state, goals, ways, velocities, voted))
            latents.append(state.latents)
        return torch.stack(posteriors).mean(0), torch.stack(paths).mean(0), latents[0]
