"""HiVAE: trajectory and graph encoders, fused, under three levels of latents for belief, desire and intention.

As published, the goal head maps the latents straight to the goals, and treats everyone alike. The personal model's
head is one small scorer shared by all goals: it weighs each goal's evidence, and the latents tell it how. Sharing
weights is what lets it learn from few trips.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tomd.export.training.encoders import GraphEncoder, TrajectoryEncoder
from tomd.export.training.examples import Batch
from tomd.export.training.grounding import Grounding
from tomd.export.training.latents import LatentHierarchy, LatentState, two_layers
from tomd.export.training.loop import GoalModel
from tomd.inference.hivae.features.extractor import CONTEXT, FEATURES
from tomd.inference.site.matching import MapMatcher


@dataclass(frozen=True)
class Architecture:
    """The sizes and loss weights of a HiVAE."""

    personal: bool = True
    width: int = 32
    layers: int = 1
    window: int = 8
    latent: int = 16
    levels: int = 3  # 1 is belief, 2 adds desire, 3 adds intention
    hidden: int = 32  # of the shared scorer; 0 makes it linear, with no use for the latents
    without: frozenset[str] = frozenset()  # features and context to hide, for ablations
    kl_weight: float = 0.002
    reconstruction_weight: float = 0.05
    grounding_weight: float = 0.1


ARCHITECTURES = {
    "personal": Architecture(),
    "published": Architecture(personal=False, width=128, layers=2, window=32, latent=32, grounding_weight=0),
}


class Standardised(nn.Linear):
    """A linear layer on standardised inputs. The scaling is folded into the weights, so it is free when serving."""

    centre: Tensor
    scale: Tensor

    def __init__(self, names: tuple[str, ...], size: int, without: frozenset[str]) -> None:
        super().__init__(len(names), size)
        self.register_buffer("centre", torch.zeros(len(names)))
        self.register_buffer("scale", torch.tensor([float(name not in without) for name in names]))

    def fit(self, sample: Tensor) -> None:
        spread, self.centre = torch.std_mean(sample.flatten(0, -2).float(), 0)
        self.scale = (self.scale > 0) / spread.clamp(min=0.25)

    def folded(self) -> tuple[Tensor, Tensor]:
        weight = self.weight * self.scale
        return weight, self.bias - weight @ self.centre

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, *self.folded())


class SharedScorer(nn.Module):
    """The personal model's goal head: one small network that turns any goal's features into its logit."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        hidden, latents = shape.hidden, shape.levels * shape.latent
        self.linear = hidden == 0
        # Trained on steady people, it would lean on the lifelong habit, and cling to it after a routine has changed.
        self.evidence = Standardised(FEATURES, hidden or 1, shape.without | {"lifelong"})
        if not self.linear:
            self.context = Standardised(CONTEXT, hidden, shape.without)
            self.situation = two_layers(hidden + latents, hidden, 2 * hidden + len(FEATURES))
            self.second = nn.Linear(hidden, hidden)
            self.place_query = nn.Linear(latents, shape.width, bias=False)
            nn.init.zeros_(self.place_query.weight)

    def forward(self, latents: Tensor, context: Tensor, evidence: Tensor) -> Tensor:
        """`evidence` is [example, goal, feature]. What is the same for all goals is worked out before they come in."""
        weight, bias = self.evidence.folded()
        if self.linear:
            return functional.linear(evidence, weight, bias).squeeze(-1)
        hidden = self.second.in_features
        situation = self.situation(torch.cat([self.context(context).relu(), latents], -1))
        shift, readout, feature_weights = situation.split([hidden, hidden, len(FEATURES)], -1)
        first = (evidence @ weight.T + (shift + bias)[:, None]).relu()
        second = self.second(first.flatten(0, 1)).relu().view_as(first)
        weighted: Tensor = (feature_weights * self.evidence.scale)[:, None] @ evidence.transpose(1, 2)
        return torch.squeeze(second @ readout[..., None], 2) + weighted.squeeze(1)


class HiVAE(GoalModel):
    """The whole network, from a trip's nodes and features to logits over the goals."""

    doors: Tensor

    def __init__(self, matcher: MapMatcher, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        site, width, latent = matcher.site, shape.width, shape.latent
        self.trajectory = TrajectoryEncoder(site.node_count, width, shape.layers, shape.window)
        self.graph = GraphEncoder(site, width)
        self.context = Standardised(CONTEXT, 2 * width, shape.without if shape.personal else frozenset(CONTEXT))
        self.fusion = nn.Linear(2 * width, 2 * width)
        self.fused = nn.Linear(2 * width, width)
        self.hierarchy = LatentHierarchy(width, latent, shape.levels)
        self.decoders = nn.ModuleList(two_layers(latent, width, width) for _ in range(shape.levels))
        self.grounding = Grounding(matcher, latent)
        self.register_buffer("doors", torch.tensor(np.array([place.doors[0] for place in site.places])))
        self.head = (
            SharedScorer(shape) if shape.personal else two_layers(shape.levels * latent, width, len(self.doors) + 1)
        )

    def prepare(self, sample: Batch) -> None:
        for module in self.modules():
            if isinstance(module, Standardised):
                module.fit(sample.context if module.in_features == len(CONTEXT) else sample.evidence)

    def infer(self, trajectory: Tensor, surroundings: Tensor, context: Tensor) -> LatentState:
        """Fuses the two encodings and the context, and infers the latents from them."""
        mixed = self.fusion(torch.cat([trajectory, surroundings], -1)) + self.context(context)
        state: LatentState = self.hierarchy(self.fused(mixed.relu()))
        return state

    def score(
        self, state: LatentState, context: Tensor, evidence: Tensor, places: Tensor, candidates: Tensor | None
    ) -> Tensor:
        """Logits for the candidates, or for every goal. `places` is the graph encoding of each place."""
        latents = state.latents.flatten(1)
        logits: Tensor = self.head(latents, context, evidence) if self.shape.personal else self.head(latents)
        if not isinstance(self.head, SharedScorer) or self.head.linear:
            return logits
        affinities: Tensor = self.head.place_query(latents) @ functional.pad(places, (0, 0, 0, 1)).T
        return logits + (affinities if candidates is None else affinities.gather(1, candidates))

    def run_batch(self, batch: Batch) -> tuple[LatentState, Tensor, Tensor]:
        """Returns the latents, the logits and the current node, for each moment of each trip."""
        node, graph = batch.nodes.gather(1, batch.at).flatten(), self.graph()
        context, evidence = batch.context.flatten(0, 1), batch.evidence.flatten(0, 1).float()
        state = self.infer(self.trajectory(batch.nodes, batch.at).flatten(0, 1), graph[node], context)
        logits = self.score(state, context, evidence, graph[self.doors], batch.candidates.flatten(0, 1).long())
        return state, logits.unflatten(0, batch.at.shape), node

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        state, logits, node = self.run_batch(batch)
        shape, loss = self.shape, self.goal_loss(logits, batch, sampled=self.shape.personal)
        if self.training:
            rebuilt = torch.stack([decode(z) for decode, z in zip(self.decoders, state.latents.unbind(1))], 1)
            target = functional.layer_norm(state.fused.detach(), [shape.width])
            loss = loss + shape.reconstruction_weight * (rebuilt - target[:, None]).square().mean()
            loss = loss + shape.kl_weight * self.hierarchy.divergence(state)
            if shape.grounding_weight:
                loss = loss + shape.grounding_weight * self.grounding.loss(state.latents, node, batch)
        return logits, loss
