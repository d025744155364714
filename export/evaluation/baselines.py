"""The HiVAE paper's baselines. The paper gives only their names, so each is the usual model of that name."""

from typing import Literal

import torch
from torch import Tensor, nn

from tomd.export.training.examples import Batch
from tomd.export.training.loop import GoalModel
from tomd.inference.hivae.features.extractor import FEATURES
from tomd.inference.site.matching import MapMatcher

_SEEN = [FEATURES.index(name) for name in ("regret", "lifelong", "unlisted")]


class BToM(GoalModel):
    """Bayesian inverse planning: P(goal | path) ∝ exp(-β · detour) · prior, with β fitted.

    The prior is uniform. Extended BToM's is the agent's own share of trips to each goal, to a fitted power.
    """

    def __init__(self, extended: bool) -> None:
        super().__init__()
        self.extended = extended
        self.log_rationality = nn.Parameter(torch.tensor(-4.0))
        self.habit, self.unlisted = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.tensor(-3.0))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        detour, habit, unlisted = batch.evidence[..., _SEEN].float().unbind(-1)
        logits = -self.log_rationality.exp() * detour.expm1() + self.unlisted * unlisted
        if self.extended:
            logits = logits + self.habit * habit
        return logits, self.goal_loss(logits, batch, sampled=True)


class Recurrent(GoalModel):
    """A GRU or an LSTM over the visited nodes. ToMNet also reads a character embedding, made from past trips."""

    xy: Tensor

    def __init__(self, matcher: MapMatcher, kind: Literal["GRU", "LSTM", "ToMNet"], width: int = 64) -> None:
        super().__init__()
        site, goals = matcher.site, matcher.unlisted + 1
        self.register_buffer("xy", torch.tensor(site.xy[: site.node_count] / site.xy.std(), dtype=torch.float32))
        self.embed, self.locate = nn.Embedding(site.node_count, width), nn.Linear(2, width)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.recur = (nn.GRU if kind == "GRU" else nn.LSTM)(width, width, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, goals))
        self.character = kind == "ToMNet"
        if self.character:
            self.sources, self.goals = nn.Embedding(goals, width), nn.Embedding(goals, width)
            self.episode = nn.Sequential(nn.Linear(width, width), nn.ReLU())
            self.to_hidden, self.to_goals = nn.Linear(width, width), nn.Linear(width, goals)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        nodes = batch.nodes.long()
        hidden = self.recur(self.embed(nodes) + self.locate(self.xy[nodes]))[0]
        hidden = hidden.gather(1, batch.at[..., None].expand(-1, -1, hidden.shape[2]))
        if self.character:
            source, goal = batch.past.long().unbind(-1)
            known = (goal >= 0)[..., None]
            episodes = self.episode(self.sources(source.clamp(min=0)) + self.goals(goal.clamp(min=0)))
            character = ((episodes * known).sum(1) / (known.sum(1) + 1))[:, None] * 4
            logits = self.head(hidden + self.to_hidden(character)) + self.to_goals(character)
        else:
            logits = self.head(hidden)
        return logits, self.goal_loss(logits, batch, sampled=False)
