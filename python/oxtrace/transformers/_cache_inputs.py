"""transformers' cache, made of a graph's inputs. It keeps every key, so its length is that of the mask."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import transformers
from transformers import cache_utils

from oxtrace._errors import TraceError

_larger: Any = torch.sym_max
_WINDOWED_MASKS = {"create_sliding_window_causal_mask", "create_chunked_causal_mask"}
# The attributes in which a layer holds tensors, and the axis that grows with each token.
TOKEN_AXES = {"keys": -2, "values": -2, "compressed_states": 1, "conv_states": None, "recurrent_states": None}


class CacheEntry(NamedTuple):
    """A tensor in a cache."""

    layer: int
    field: str
    key: Any = None  # if the field is a dict

    @property
    def name(self) -> str:
        return f"{self.layer}.{self.field.removesuffix('s')}{f'.{self.key}' if self.key else ''}"


class _WholeHistory(cache_utils.DynamicLayer):  # type: ignore[misc]
    """A mask usually hides the keys that have left a window. With `window`, this layer leaves them out."""

    window: int | None = None
    has_windowed_mask = False

    def get_seq_length(self) -> Any:
        return self.keys.shape[-2] if self.is_initialized else 0

    def _first_seen(self) -> Any:
        return _larger(self.get_seq_length() - self.window + 1, 0) if self.window else 0

    def get_mask_sizes(self, query_length: Any) -> tuple[Any, Any]:
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        self.has_windowed_mask |= not _WINDOWED_MASKS.isdisjoint(callers)
        return self.get_seq_length() + query_length - self._first_seen(), self._first_seen()

    def update(self, *args: Any, **kwargs: Any) -> Any:
        first = self._first_seen()
        parts = super().update(*args, **kwargs)
        return tuple(part[..., first:, :] for part in parts) if self.window else parts


class _Hybrid(_WholeHistory, cache_utils.LinearAttentionAndFullAttentionLayer):  # type: ignore[misc]
    pass


class _Indexed(_WholeHistory, cache_utils.DynamicCompressedLayer):  # type: ignore[misc]
    pass


_LAYERS = {
    cache_utils.DynamicLayer: _WholeHistory,
    cache_utils.DynamicSlidingWindowLayer: _WholeHistory,
    cache_utils.DynamicCompressedLayer: _Indexed,
    cache_utils.LinearAttentionAndFullAttentionLayer: _Hybrid,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer: _Hybrid,
    cache_utils.LinearAttentionLayer: cache_utils.LinearAttentionLayer,
    cache_utils.DummyLayer: cache_utils.DummyLayer,
}


def empty_cache(model: Any, applies_windows: bool) -> Any:
    cache = transformers.DynamicCache(config=model.config.get_text_config(decoder=True))
    for index, layer in enumerate(cache.layers):
        if type(layer) not in _LAYERS:
            raise TraceError(f"its cache has a {type(layer).__name__}, whose state has no fixed layout")
        cache.layers[index] = _LAYERS[type(layer)](number_of_states=getattr(layer, "number_of_states", 1))
        cache.layers[index].window = getattr(layer, "sliding_window", None) if applies_windows else None
    return cache


def has_windowed_mask(cache: Any) -> bool:
    """Whether the model has asked for one. Without it, a window is only in what the cache drops."""
    return any(getattr(layer, "has_windowed_mask", False) for layer in cache.layers)


def contents(cache: Any) -> Iterator[tuple[CacheEntry, torch.Tensor]]:
    for holder in cache, *cache.layers:
        for field, held in vars(holder).items():
            items = held.values() if isinstance(held, dict) else held if isinstance(held, list) else [held]
            if field not in TOKEN_AXES and any(isinstance(x, torch.Tensor) and x.ndim for x in items):
                raise TraceError(f"its cache holds '{field}', whose layout is not known")
    for index, layer in enumerate(cache.layers):
        for field in TOKEN_AXES:
            held = getattr(layer, field, None)
            for key, tensor in held.items() if isinstance(held, dict) else [(None, held)]:
                if tensor is not None:
                    yield CacheEntry(index, field, key), tensor


def fill(cache: Any, slot: CacheEntry, tensor: torch.Tensor, length: Any) -> None:
    """Makes it as if `length` tokens had left that tensor. Before the first, a recurrent state is zeros."""
    layer = cache.layers[slot.layer]
    layer.dtype, layer.device = tensor.dtype, tensor.device
    if slot.key is None:
        setattr(layer, slot.field, tensor)
        layer.is_initialized = True
        return
    getattr(layer, slot.field)[slot.key] = tensor.clone()  # which transformers writes to
    if TOKEN_AXES[slot.field] is None:
        getattr(layer, f"is_{slot.field}_initialized")[slot.key] = layer.has_previous_state[slot.key] = True
        layer.cumulative_length_linear = torch.full((), length)
    if slot.field == "conv_states":
        layer.conv_kernel_size[slot.key] = tensor.shape[-1]
