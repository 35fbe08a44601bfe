"""One step of a causal language model, with its cache as inputs and outputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from transformers import cache_utils

import oxtrace
from oxtrace._core import Dim
from oxtrace._errors import TraceError
from oxtrace._graph import Graph
from oxtrace.torch import wrap

_PROBED_BATCH, _PROBED_LENGTH = 3, 1


class Slot(NamedTuple):
    """A tensor in a cache."""

    layer: int
    field: str  # the layer's attribute
    key: Any = None  # within that, if it is a dict

    @property
    def name(self) -> str:
        return f"{self.layer}.{self.field.removesuffix('s')}{f'.{self.key}' if self.key else ''}"


class _WholeHistory(cache_utils.DynamicLayer):  # type: ignore[misc]
    """Keeps every key, where transformers would drop those that have left a window. The mask hides them."""

    def get_seq_length(self) -> Any:
        return self.keys.shape[-2] if self.is_initialized else 0


class _Hybrid(cache_utils.LinearAttentionAndFullAttentionLayer):  # type: ignore[misc]
    get_seq_length = _WholeHistory.get_seq_length


class _Indexed(cache_utils.DynamicCompressedLayer):  # type: ignore[misc]
    get_seq_length = _WholeHistory.get_seq_length


_LAYERS = {
    cache_utils.DynamicLayer: _WholeHistory,
    cache_utils.DynamicSlidingWindowLayer: _WholeHistory,
    cache_utils.DynamicCompressedLayer: _Indexed,
    cache_utils.LinearAttentionAndFullAttentionLayer: _Hybrid,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer: _Hybrid,
    cache_utils.LinearAttentionLayer: cache_utils.LinearAttentionLayer,
    cache_utils.DummyLayer: cache_utils.DummyLayer,
}


def _empty_cache(model: Any) -> Any:
    cache = transformers.DynamicCache(config=model.config.get_text_config(decoder=True))
    for index, layer in enumerate(cache.layers):
        if type(layer) not in _LAYERS:
            raise TraceError(f"its cache has a {type(layer).__name__}, whose state has no fixed layout")
        cache.layers[index] = _LAYERS[type(layer)](number_of_states=getattr(layer, "number_of_states", 1))
    return cache


def _slots(cache: Any) -> Iterator[tuple[Slot, torch.Tensor]]:
    for index, layer in enumerate(cache.layers):
        for field in "keys", "values", "conv_states", "recurrent_states", "compressed_states":
            held = getattr(layer, field, None)
            for key, tensor in held.items() if isinstance(held, dict) else [(None, held)]:
                if tensor is not None:
                    yield Slot(index, field, key), tensor
        if getattr(layer, "compression_tails", None):
            raise TraceError("its cache holds compressed groups of keys, which have no fixed layout")


def _fill(cache: Any, slot: Slot, tensor: torch.Tensor, length: Any) -> None:
    layer = cache.layers[slot.layer]
    if slot.key is None:
        setattr(layer, slot.field, tensor)
        layer.is_initialized, layer.dtype, layer.device = True, tensor.dtype, tensor.device
        return
    getattr(layer, slot.field)[slot.key] = tensor.clone()  # which transformers writes to
    if slot.field != "compressed_states":  # a state of zeros stands for none
        getattr(layer, f"is_{slot.field}_initialized")[slot.key] = layer.has_previous_state[slot.key] = True
        layer.cumulative_length_linear = torch.full((), length)
        layer.dtype, layer.device = tensor.dtype, tensor.device
    if slot.field == "conv_states":
        layer.conv_kernel_size[slot.key] = tensor.shape[-1]


def _cache_argument(model: Any) -> str | None:
    accepted = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values", "cache_params") if name in accepted), None)


def _step(model: Any, slots: list[Slot], input_ids: Any, attention_mask: Any, *past: Any) -> Any:
    cache, count = _empty_cache(model), input_ids.shape[1]
    for slot, tensor in zip(slots, past, strict=True):
        _fill(cache, slot, tensor, attention_mask.shape[1] - count)
    arguments: dict[Any, Any] = {
        "input_ids": input_ids,
        "attention_mask": attention_mask,
        _cache_argument(model): cache,
    }
    if "position_ids" in inspect.signature(model.forward).parameters:
        positions = (attention_mask.cumsum(-1) - 1).masked_fill(attention_mask == 0, 0)
        arguments["position_ids"] = positions[:, attention_mask.shape[1] - count :]
    return model(**arguments, use_cache=True).logits, dict(_slots(cache))


def _cache_types(model: Any, new_trace: Callable[[], Graph]) -> dict[Slot, tuple[Any, tuple[int, ...]]]:
    """The dtype and shape of each tensor that one token leaves in an empty cache."""
    with new_trace() as g:
        ids = g.input("input_ids", np.int64, [_PROBED_BATCH, _PROBED_LENGTH])
        mask = g.input("attention_mask", np.int64, ids.shape)
        _, present = wrap(functools.partial(_step, model, []))(ids, mask)
    return {slot: (tensor.dtype, tensor.shape) for slot, tensor in present.items()}


def _past_shape(slot: Slot, shape: tuple[int, ...], batch: Dim, past: Dim) -> list[Any]:
    dims: list[Any] = [batch, *shape[1:]]
    axis = {"keys": -2, "values": -2, "compressed_states": 1}.get(slot.field)
    if shape[0] != _PROBED_BATCH or (axis and shape[axis] != _PROBED_LENGTH):
        raise TraceError(
            f"its cache has no row for each sequence and token: one token of {_PROBED_BATCH} sequences "
            f"leaves {slot.name} with the shape {list(shape)}"
        )
    if axis:
        dims[axis] = past
    return dims


def is_language_model(model: Any) -> bool:
    accepted = inspect.signature(model.forward).parameters
    return model.can_generate() and not model.config.is_encoder_decoder and "input_ids" in accepted


def trace_decoder(model: Any, new_trace: Callable[[], Graph]) -> Graph | None:
    """None if the model keeps nothing in a cache of transformers."""
    types = _cache_argument(model) and _cache_types(model, new_trace)
    if not types:
        return None
    batch, sequence, past = oxtrace.Dim("batch", min=1), oxtrace.Dim("sequence", min=1), oxtrace.Dim("past")
    with new_trace() as g:
        inputs = [
            g.input("input_ids", np.int64, [batch, sequence]),
            g.input("attention_mask", np.int64, [batch, past + sequence]),
        ]
        for slot, (dtype, shape) in types.items():
            inputs.append(
                g.input(f"past_key_values.{slot.name}", dtype, _past_shape(slot, shape, batch, past))
            )
        logits, present = wrap(functools.partial(_step, model, list(types)))(*inputs)
        g.output("logits", logits)
        for slot in types:
            g.output(f"present.{slot.name}", present[slot])
    return g
