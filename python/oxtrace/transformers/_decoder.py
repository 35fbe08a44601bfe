"""One step of a causal language model, with its cache as inputs and outputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._graph import Graph
from oxtrace.torch import wrap
from oxtrace.torch.proxies.traced import Traced
from oxtrace.transformers import _cache_inputs
from oxtrace.transformers._cache_inputs import CacheEntry

_PROBED_BATCH, _PROBED_LENGTH = 3, 1


def _cache_argument(model: Any) -> str | None:
    accepted = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values", "cache_params") if name in accepted), None)


def without_rotary_state(model: Any, length: Any) -> None:
    """Two kinds of rotary embedding change their frequencies when called, and a model keeps no state."""
    for module in model.modules():
        given = vars(module).get("rope_type")  # a name, or one for each type of layer
        kinds = dict(given) if isinstance(given, dict) else {"": given}
        for layer_type, kind in kinds.items():
            name = f"{layer_type}_inv_freq".lstrip("_")
            if kind == "longrope" and hasattr(module, name):  # which overwrites them in each call
                setattr(module, name, torch.zeros(getattr(module, name).shape))
            if kind == "dynamic":  # whose frequencies depend on earlier calls only past this length
                if length > module.original_max_seq_len:
                    raise ValueError("the sequence is past the length at which dynamic rotary scaling begins")
                kinds[layer_type] = "default"
                module.rope_type = kinds.get("", kinds)


def positions(model: Any, ids: Any, mask: Any) -> Any:
    """Of the last tokens, `ids`: what `forward` gives them in a sequence without the padding."""
    start = mask.shape[1] - ids.shape[1]
    for module in model.modules():
        if hasattr(module, "create_position_ids_from_input_ids"):  # RoBERTa counts on from its padding's id
            counted = mask[:, start:] * (ids != module.padding_idx)
            return (mask[:, :start].sum(-1, keepdim=True) + counted.cumsum(-1)) * counted + module.padding_idx
    return (mask.cumsum(-1) - 1).masked_fill(mask == 0, 0)[:, start:]


def _step(model: Any, applies_windows: bool, ids: Any, mask: Any, past: dict[CacheEntry, Any]) -> Any:
    cache, start = _cache_inputs.empty_cache(model, applies_windows), mask.shape[1] - ids.shape[1]
    for slot, tensor in past.items():
        _cache_inputs.fill(cache, slot, tensor, start)
    is_recurrent = past and not any(slot.field == "keys" for slot in past)
    arguments: dict[Any, Any] = {_cache_argument(model): cache, "use_cache": True, "input_ids": ids}
    arguments["attention_mask"] = mask[:, start:] if is_recurrent else mask
    if "position_ids" in inspect.signature(model.forward).parameters:
        arguments["position_ids"] = positions(model, ids, mask)
    without_rotary_state(model, mask.shape[1])
    output = model(**arguments)
    # A model that does not hand its cache on, such as a BERT that is no decoder, cannot go on from it.
    is_kept = any(isinstance(value, transformers.Cache) for value in output.values())
    return (
        output.logits,
        dict(_cache_inputs.contents(cache)) if is_kept else {},
        _cache_inputs.has_windowed_mask(cache),
    )


def _check_no_other_state(model: Any) -> None:
    """After a traced call, and while its changes to the modules still hold."""
    for path, module in model.named_modules():
        for name, value in (*vars(module).items(), *module.named_buffers(recurse=False)):
            if isinstance(value, Tensor | Traced) and value.ndim > 1 and value.shape[0] == _PROBED_BATCH:
                raise TraceError(f"it keeps a state outside its cache, in '{path}.{name}'")


def _past_shape(slot: CacheEntry, probed: Tensor, batch: Dim, past: Dim) -> list[Any]:
    shape, axis = list(probed.shape), _cache_inputs.TOKEN_AXES[slot.field]
    if shape[0] != _PROBED_BATCH or (axis and shape[axis] != _PROBED_LENGTH):
        raise TraceError(
            f"its cache has no row for each sequence and token: one token of {_PROBED_BATCH} sequences "
            f"leaves {slot.name} with the shape {shape}"
        )
    if axis:
        shape[axis] = past
    return [batch, *shape[1:]]


def is_language_model(model: Any) -> bool:
    accepted = inspect.signature(model.forward).parameters
    is_causal = getattr(model.config, "causal", True) and not model.config.is_encoder_decoder
    return model.can_generate() and is_causal and "input_ids" in accepted


def trace_decoder(model: Any, new_trace: Callable[[], Graph]) -> Graph | None:
    """None if the model keeps nothing in a cache of transformers."""
    if not _cache_argument(model):
        return None
    step = wrap(functools.partial(_step, model))
    with new_trace() as g:  # to see what one token leaves in an empty cache
        ids = g.input("input_ids", np.int64, [_PROBED_BATCH, _PROBED_LENGTH])
        _, probed, has_windowed_mask = step(False, ids, g.input("attention_mask", np.int64, ids.shape), {})
        if not probed:
            return None
        _check_no_other_state(model)
    batch, sequence, length = Dim("batch", min=1), Dim("sequence", min=1), Dim("past")
    with new_trace() as g:
        ids = g.input("input_ids", np.int64, [batch, sequence])
        mask = g.input("attention_mask", np.int64, [batch, length + sequence])
        past = {
            slot: g.input(f"past_key_values.{slot.name}", x.dtype, _past_shape(slot, x, batch, length))
            for slot, x in probed.items()
        }
        logits, present, _ = step(not has_windowed_mask, ids, mask, past)
        g.output("logits", logits)
        for slot in past:
            g.output(f"present.{slot.name}", present[slot])
    return g
