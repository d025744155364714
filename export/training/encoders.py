"""HiVAE's two encoders: a Transformer over the visited nodes, and graph attention over the map."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GATConv

from tomd.inference.site.graph import Site

HEADS = 2


class Attention(nn.Module):
    """One Transformer layer in which a visit sees itself and the `window - 1` before it."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, order: Tensor) -> Tensor:
        """Many trips end to end, [visit, width], with each visit's `order` in its trip.

        Visits are taken in blocks of one window, each attending to itself and the block before, so the cost is linear.
        """
        size, spare = self.window, -len(x) % self.window
        parts = functional.pad(self.project(x), (0, 0, size, spare)).unflatten(1, (3, HEADS, -1))
        blocks = parts.unflatten(0, (-1, size)).permute(2, 0, 3, 1, 4)
        key, value = torch.cat([blocks[1:, :-1], blocks[1:, 1:]], 3)
        slots = torch.arange(2 * size, device=x.device)
        lag = slots[size:, None] - slots
        reach = functional.pad(order, (0, spare)).clamp(max=size - 1).view(-1, 1, size, 1)
        seen = functional.scaled_dot_product_attention(blocks[0, 1:], key, value, (lag >= 0) & (lag <= reach))
        return self._finish(x, seen.transpose(1, 2).reshape(-1, x.shape[1])[: len(x)])

    def step(self, x: Tensor, query: Tensor, window: Tensor, unseen: Tensor) -> Tensor:
        """One new visit, [trip, width], given its query, and the keys and values of the window that it ends."""
        width = x.shape[1]
        key, value = window.unflatten(2, (2 * HEADS, width // HEADS)).transpose(1, 2).chunk(2, 1)
        scores = key @ query.unflatten(1, (HEADS, width // HEADS, 1)) / math.sqrt(width // HEADS)
        seen = (scores.transpose(2, 3) + unseen).softmax(-1) @ value
        return self._finish(x, seen.flatten(1))

    def _finish(self, x: Tensor, seen: Tensor) -> Tensor:
        x = x + self.mix(seen)
        return torch.add(x, self.feed(x))


class TrajectoryEncoder(nn.Module):
    """h = mean over t of Transformer(Embed(node) + TimeEmbed(t)). It is causal, so one pass gives every prefix."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, nodes: int, width: int, layers: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.embed = nn.Embedding(nodes, width)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.layers = nn.ModuleList(Attention(width, window) for _ in range(layers))
        self.register_buffer("frequencies", (1_000 ** -torch.linspace(0, 1, width // 2)).repeat(2))
        self.register_buffer("phases", torch.tensor([0, math.pi / 2]).repeat_interleave(width // 2))

    def forward(self, nodes: Tensor, at: Tensor) -> Tensor:
        """The encoding of each trip's `nodes` up to each of the visits `at`: [trip, moment, width]."""
        order = torch.arange(nodes.shape[1], device=nodes.device)
        trip, visit = (order <= at.amax(1, keepdim=True)).nonzero().T
        x = self._token(nodes[trip, visit], visit)
        for layer in self.layers:
            x = layer(x, visit)
        padded = x.new_zeros(*nodes.shape, x.shape[1]).index_put((trip, visit), x)
        return ((order <= at[..., None]) / (at[..., None] + 1)) @ padded

    def step(self, recent: Tensor, count: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        """The output for the last of a window of `recent` visits, which follows `count` others, and the new cache.

        The first layer's keys and values follow from the visits, so only later layers need theirs cached, as
        [trip, layer, slot, size].
        """
        order = count[:, None] - torch.arange(self.window - 1, -1, -1)
        unseen, tokens = torch.where(order < 0, -1e9, 0.0)[:, None, None], self._token(recent, order)
        x, width, caches = tokens[:, -1], tokens.shape[2], [cache[:, :0]]
        for n, layer in enumerate(self.layers):
            assert isinstance(layer, Attention)
            query, window = layer.project(x[:, None] if n else tokens).split([width, 2 * width], 2)
            if n:
                window = torch.cat([cache[:, n - 1], window], 1)
                caches.append(window[:, None, 1:])
            x = layer.step(x, query[:, -1], window, unseen)
        return x, torch.cat(caches, 1)

    def _token(self, nodes: Tensor, order: Tensor) -> Tensor:
        return torch.add(self.embed(nodes), 0.3 * torch.sin(order[..., None] * self.frequencies + self.phases))


class GraphEncoder(nn.Module):
    """Two GAT layers over each node's position and degree. It depends on the map alone, so it runs once, at export."""

    features: Tensor
    links: Tensor

    def __init__(self, site: Site, width: int) -> None:
        super().__init__()
        xy = site.xy[: site.node_count] / max(site.xy.std(), 1)
        waves = xy @ np.random.default_rng(0).normal(size=(2, 15)) * np.geomspace(1, 16, 15)
        features = np.column_stack([xy, np.sin(waves), np.cos(waves), np.log1p(np.diff(site.graph.indptr))])
        loops = np.tile(np.arange(site.node_count), (2, 1))
        self.register_buffer("features", torch.tensor(features, dtype=torch.float32))
        self.register_buffer("links", torch.tensor(np.hstack([site.graph.nonzero(), loops]), dtype=torch.long))
        self.start = nn.Linear(features.shape[1], width)
        self.layers = nn.ModuleList(GATConv(width, width, add_self_loops=False) for _ in range(2))

    def forward(self) -> Tensor:
        x: Tensor = self.start(self.features)
        for layer in self.layers:
            x = x + functional.elu(layer(x, self.links))
        return x
