"""A forward pass by the model's own code in Hugging Face transformers."""

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from tomd.inference.llm.kv_cache import Batch, KvCache

FULL, SLIDING = "full_attention", "sliding_attention"


class TransformersDecoder:
    """A decoder for any model whose layers have full attention or a sliding window, on whichever device it is."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self._config, self._kinds = model, model.config.get_text_config(), layer_types(model)

    @staticmethod
    def suits(model: PreTrainedModel) -> bool:
        """A model outside the common attention interface may have a mask of its own, such as GPT-Neo's local window."""
        return layer_types(model) <= {FULL, SLIDING} and model._supports_attention_backend

    def __call__(self, batch: Batch, cache: KvCache) -> Tensor:
        batch, count = Batch(*(each.to(self._model.device) for each in batch)), len(batch.tokens)
        old = [tuple(each[None] for each in cache.read(layer, batch.slots[:-count])) for layer in cache.layers]
        output = self._model(
            batch.tokens[None],
            position_ids=batch.positions[None, -count:],
            attention_mask=self._masks(batch),
            cache=DynamicCache(old if count < len(batch.slots) else None),
            use_cache=True,  # some models' configurations turn it off
            logits_to_keep=batch.wanted,
        )
        for number, layer in enumerate(output.cache.layers):
            rows = torch.cat([layer.keys[:, :, -count:], layer.values[:, :, -count:]]).permute(2, 0, 1, 3)
            cache.write(number, batch.slots[-count:], rows)
        logits: Tensor = output.logits[0].float()
        return logits

    def _masks(self, batch: Batch) -> Tensor | dict[str, Tensor]:
        """The attention mask, or one for each kind of layer if the model has both."""
        masks = {FULL: batch.mask}
        if SLIDING in self._kinds:
            distances = batch.positions[-len(batch.tokens) :, None] - batch.positions
            masks[SLIDING] = batch.mask & (distances < self._config.sliding_window)
        masks = {kind: masks[kind][None, None] for kind in self._kinds}
        if self._config._attn_implementation == "eager":  # which adds its mask to the scores
            dtype = self._model.dtype
            masks = {kind: (~mask).to(dtype) * torch.finfo(dtype).min for kind, mask in masks.items()}
        return masks if len(masks) > 1 else next(iter(masks.values()))


def layer_types(model: PreTrainedModel) -> set[str]:
    """The kinds of layer that a model has. One that does not list them has one kind."""
    config = model.config.get_text_config()
    window = getattr(config, "sliding_window", None)
    return set(getattr(config, "layer_types", None) or [SLIDING if window else FULL])
