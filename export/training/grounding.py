"""Losses that give each latent the meaning of its name.

Belief has to describe the agent's surroundings, desire has to be alike for trips with the same goal, and intention has
to say where the agent will be next. A model with fewer than three levels uses its last for the missing ones.
"""

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor, nn
from torch.nn import functional

from tomd.export.training.examples import Batch
from tomd.inference.arrays import Array
from tomd.inference.hivae.features.extractor import CONTEXT
from tomd.inference.hivae.network import HORIZONS
from tomd.inference.site.matching import MapMatcher

TEMPERATURE = 0.2
VELOCITY = slice(CONTEXT.index("velocity_north_short"), None)


def surroundings(matcher: MapMatcher) -> Array:
    """[node, 6], standardised: where a node is, its turnings, how dense the paths are, and the places in view."""
    site = matcher.site
    xy, left = site.xy[: site.node_count], matcher.distances[:, :-1]
    density = cKDTree(xy).query_ball_point(xy, 2 * matcher.usual_reach, return_length=True)
    counts = [np.diff(site.graph.indptr), density, left.min(1), (left < 5 * matcher.usual_reach).sum(1)]
    facts = np.column_stack([xy, *np.log1p(counts)])
    return np.asarray((facts - facts.mean(0)) / (facts.std(0) + 1e-6), np.float32)


class Grounding(nn.Module):
    """The auxiliary heads and losses of the three latents. Intention's head also gives the network's `ahead`."""

    facts: Tensor

    def __init__(self, matcher: MapMatcher, latent: int) -> None:
        super().__init__()
        self.register_buffer("facts", torch.from_numpy(surroundings(matcher)))
        self.surroundings_head = nn.Linear(latent, self.facts.shape[1])
        self.waypoint_head = nn.Sequential(nn.Linear(latent, 64), nn.ReLU(), nn.Linear(64, 4 * len(HORIZONS)))

    def ahead(self, latents: Tensor, context: Tensor) -> Tensor:
        """[example, horizon, 2] in metres. Intention says how much of the recent velocity to keep, and what to add."""
        keep, turn = self.waypoint_head(latents[:, -1]).unflatten(1, (-1, 4)).chunk(2, -1)
        velocity: Tensor = (keep + 0.4) @ context[:, VELOCITY].unflatten(1, (2, 2)) + turn
        return velocity * context.new_tensor(HORIZONS)[:, None]

    def loss(self, latents: Tensor, node: Tensor, batch: Batch) -> Tensor:
        belief = functional.mse_loss(self.surroundings_head(latents[:, 0]), self.facts[node])
        desire = latents[:, min(1, latents.shape[1] - 1)].unflatten(0, batch.at.shape)
        miss: Tensor = (self.ahead(latents, batch.context.flatten(0, 1)) - batch.ahead.flatten(0, 1)).norm(dim=-1)
        return belief + _contrast(desire[:, 0], batch.goal) + miss.mean() / 10


def _contrast(desire: Tensor, goal: Tensor) -> Tensor:
    """Supervised contrastive loss, over one moment from each trip so that a trip cannot be matched with itself."""
    unit, others = functional.normalize(desire), ~torch.eye(len(goal), dtype=torch.bool, device=goal.device)
    log_p = (unit @ unit.T / TEMPERATURE).masked_fill(~others, -1e4).log_softmax(1)
    same = (goal[:, None] == goal) & others
    return -((log_p * same).sum(1) / same.sum(1).clamp(min=1)).mean()
