"""The forward pass of a Llama-like model on a CPU, with its matrices in 8-bit integers.

Matrices that read the same input are joined, so that it is quantised once. Attention is computed for a few new tokens
at a time, over only the tokens that those can see, so the texts of one pass cost each other nothing.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from tomd.inference.llm.int8 import Int8Linear, has_vnni
from tomd.inference.llm.kv_cache import Batch, KvCache
from tomd.inference.llm.transformers_decoder import FULL, layer_types

ARCHITECTURES = {"granite", "llama", "smollm3"}
QUERIES_AT_ONCE = 64


class _Block(NamedTuple):
    """Some of a pass's new tokens, with the tokens that any of them attends to."""

    rows: slice
    slots: Tensor
    bias: Tensor  # [row and head, slot]: 0, or minus infinity where the mask hides a token


class Int8Decoder:
    """A decoder that holds its own copy of the weights, so the model that it was made from can be dropped."""

    def __init__(self, model: Any, bar: Callable[[Any], Iterable[Any]] = list) -> None:
        """`bar` shows the progress through the layers."""
        config, self._dtype = model.config, model.dtype
        self._group = config.num_attention_heads // config.num_key_value_heads
        self._embeddings = model.model.embed_tokens.weight.detach().clone()  # or the whole file would stay mapped
        self._embedding_scale, self._rotary = getattr(config, "embedding_multiplier", 1.0), model.model.rotary_emb
        self._layers = [_Layer(layer) for layer in bar(model.model.layers)]
        self._head = _Normed(model.model.norm, model.lm_head, scale=1 / getattr(config, "logits_scaling", 1.0))

    @staticmethod
    def suits(model: PreTrainedModel) -> bool:
        config = model.config
        is_plain = (
            config.model_type in ARCHITECTURES
            and layer_types(model) == {FULL}
            and config.hidden_act == "silu"
            and not (config.attention_bias or config.mlp_bias or config.hidden_size % 4 or config.intermediate_size % 4)
        )
        return is_plain and model.device.type == "cpu" and has_vnni()

    def __call__(self, batch: Batch, cache: KvCache) -> Tensor:
        count, x = len(batch.tokens), self._embeddings[batch.tokens].float() * self._embedding_scale
        cos, sin = (each[0, :, None].chunk(2, 2)[0] for each in self._rotary(x, batch.positions[None, -count:]))
        turns = torch.complex(cos, sin)
        blocks = [self._block(batch, slice(n, n + QUERIES_AT_ONCE)) for n in range(0, count, QUERIES_AT_ONCE)]
        for number, layer in enumerate(self._layers):
            queries, rows = layer.project(x, turns, self._dtype)
            cache.write(number, batch.slots[-count:], rows)
            seen = torch.empty(queries.shape)
            for block in blocks:
                seen[block.rows] = _attend(queries[block.rows], *cache.read(number, block.slots), block.bias)
            if layer is self._layers[-1]:  # of the other tokens, only the keys and values were needed
                x, seen = x[batch.wanted], seen[batch.wanted]
            layer.finish(x, seen.flatten(1))
        return self._head(x)

    def _block(self, batch: Batch, rows: slice) -> _Block:
        is_seen = batch.mask[rows].any(0)
        bias = torch.where(batch.mask[rows][:, is_seen], 0, -torch.inf).to(self._dtype)
        return _Block(rows, batch.slots[is_seen], bias.repeat_interleave(self._group, 0))


class _Normed:
    """An RMS norm, and the linear layers that read its output."""

    def __init__(self, norm: Any, *layers: Any, scale: float = 1.0) -> None:
        self._weight, self._epsilon = norm.weight.detach().float() * scale, norm.variance_epsilon
        self._linear = Int8Linear(torch.cat([getattr(layer, "weight", layer).detach() for layer in layers]))

    def __call__(self, x: Tensor) -> Tensor:
        return self._linear(functional.rms_norm(x, [x.shape[1]], self._weight, self._epsilon))


class _Layer:
    """One Transformer layer, but for the attention itself."""

    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._size, self._heads = attention.head_dim, attention.config.num_key_value_heads
        self._has_positions, self._scale = getattr(attention, "use_rope", True), attention.scaling
        self._residual_scale = getattr(layer, "residual_multiplier", 1.0)
        # With the two features of each rotary pair side by side, a rotation is one complex product.
        paired = (
            each.weight.unflatten(0, (-1, 2, self._size // 2)).transpose(1, 2).flatten(0, 2)
            for each in (attention.q_proj, attention.k_proj)
        )
        self._projections = _Normed(layer.input_layernorm, *paired, attention.v_proj)
        self._gate_and_up = _Normed(layer.post_attention_layernorm, mlp.gate_proj, mlp.up_proj)
        self._output, self._down = (Int8Linear(each.weight.detach()) for each in (attention.o_proj, mlp.down_proj))

    def project(self, x: Tensor, turns: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The queries, [token, key's head, head, size], and the tokens' rows of the cache."""
        heads = self._projections(x).unflatten(1, (-1, self._size))
        if self._has_positions:
            torch.view_as_complex(heads[:, : -self._heads].unflatten(2, (-1, 2))).mul_(turns)
        heads[:, : -2 * self._heads] *= self._scale
        queries, rows = heads.to(dtype).tensor_split([-2 * self._heads], 1)
        return queries.unflatten(1, (self._heads, -1)), rows.unflatten(1, (2, -1))

    def finish(self, x: Tensor, seen: Tensor) -> None:
        """Adds what attention has found to `x`, and then the output of the feed-forward network."""
        x.add_(self._output(seen), alpha=self._residual_scale)
        gate, up = self._gate_and_up(x).chunk(2, 1)
        x.add_(self._down(torch.mul(functional.silu(gate, inplace=True), up)), alpha=self._residual_scale)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """The heads that share a key go in as more rows of one head. On a CPU, this is twice as fast as torch's own."""
    scores = torch.baddbmm(bias, queries.transpose(0, 1).flatten(1, 2), keys.contiguous().mT)
    return torch.bmm(scores.softmax(2), values).view(len(keys), len(queries), -1, values.shape[2]).transpose(0, 1)
