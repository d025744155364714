"""HiVAE's hierarchy of latents: belief, desire and intention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class LatentState(NamedTuple):
    """The belief, desire and intention latents of some examples, and the fused encoding that they came from."""

    latents: Tensor  # [..., level, latent]: samples while training, and otherwise means
    means: Tensor
    fused: Tensor
    log_variances: Tensor


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class LatentHierarchy(nn.Module):
    """Gaussian latents in levels. Each level is conditioned on an encoding and on the levels before it."""

    def __init__(self, width: int, latent: int, levels: int) -> None:
        super().__init__()
        self.posteriors = nn.ModuleList(two_layers(width + n * latent, 2 * width, 2 * latent) for n in range(levels))
        self.priors = nn.ModuleList(two_layers(n * latent, width, 2 * latent) for n in range(1, levels))

    def forward(self, fused: Tensor) -> LatentState:
        latents, means, log_variances = list[Tensor](), [], []
        for posterior in self.posteriors:
            mean, log_variance = posterior(torch.cat([fused, *latents], -1)).chunk(2, -1)
            log_variance = log_variance - 3  # starts the levels informative, which keeps them from collapsing
            latents.append(mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean)
            means.append(mean)
            log_variances.append(log_variance)
        return LatentState(torch.stack(latents, -2), torch.stack(means, -2), fused, torch.stack(log_variances, -2))

    def divergence(self, state: LatentState) -> Tensor:
        """KL from the hierarchical prior: belief is standard normal, and each later level depends on those before."""
        later = [prior(state.latents[:, :n].flatten(1)) for n, prior in enumerate(self.priors, 1)]
        first = state.means.new_zeros(len(state.means), 2 * state.means.shape[-1])
        mean, log_variance = torch.stack([first, *later], 1).chunk(2, -1)
        ratio = state.log_variances - log_variance
        terms = ratio.exp() - ratio - 1 + (state.means - mean).square() / log_variance.exp()
        return terms.sum((1, 2)).mean() / 2
