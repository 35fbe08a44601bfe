"""A module's state dict, out and in."""

from __future__ import annotations

import copy
import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from oxtrace._data.arrays import is_torch_tensor
from oxtrace._errors import ArgumentError, ShapeError, TraceError
from oxtrace._tensor.placement import is_tensor
from oxtrace._weights.storage import plain_array, storage_of
from oxtrace.nn._names import join
from oxtrace.nn._parameter import Parameter

if TYPE_CHECKING:
    from oxtrace.nn._module import Module

_WEIGHT_NORM_KEY = re.compile(r"(.*)parametrizations\.(\w+)\.original([01])")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class StateDictError(ShapeError, RuntimeError):
    """Keys or shapes that do not fit a module. torch raises a RuntimeError for these."""


def _prefix_hint(missing: list[str], unexpected: list[str]) -> list[str]:
    """A line, if most missing keys are there with a prefix more or less."""
    for longer, shorter, what in (unexpected, set(missing), "have"), (missing, set(unexpected), "lack"):
        splits = ((key[: dot.end()], key[dot.end() :]) for key in longer for dot in re.finditer(r"\.", key))
        for prefix, count in Counter(start for start, rest in splits if rest in shorter).most_common(1):
            if 2 * count > len(missing):
                return [
                    f"the given keys {what} the prefix {prefix!r}, in {count} of {len(missing)} missing ones"
                ]
    return []


def state_of(module: Module) -> dict[str, Parameter]:
    return {
        join(path, name): weight
        for path, holder in module.named_modules(remove_duplicate=False)
        for table in (holder._parameters, holder._buffers)
        for name, weight in table.items()
        if weight is not None and weight.persistent
    }


def load_safetensors(path: str | bytes | os.PathLike[str]) -> dict[str, Parameter]:
    """The tensors of a safetensors file, index or folder, to pick from or rename. None is read yet."""
    from oxtrace._weights.safetensors import read_checkpoint

    return {key: Parameter(values) for key, values in read_checkpoint(path).items()}


def _as_mapping(source: Any) -> Mapping[str, Any]:
    if isinstance(source, str | bytes | os.PathLike):
        return load_safetensors(source)
    if not isinstance(source, Mapping):
        raise ArgumentError(f"a state dict is a mapping or a path, not {type(source).__name__}")
    return source


def _with_newer_keys(given: Mapping[str, Any], own: Mapping[str, Parameter]) -> Mapping[str, Any]:
    """Like torch's, the newer weight_norm also reads the keys of the older."""
    newer = {
        f"{match[1]}{match[2]}_{'gv'[int(match[3])]}": key
        for key in own
        if key not in given and (match := _WEIGHT_NORM_KEY.fullmatch(key))
    }
    return {newer.get(key, key): value for key, value in given.items()} if newer else given


def _assign(module: Module, own: Mapping[str, Parameter], sources: Mapping[str, Any]) -> None:
    """As in torch, new parameters replace the old. Ties stay unless their keys get different tensors."""
    by_place: dict[tuple[int, object], Parameter] = {}
    by_old: dict[int, Parameter] = {}
    new = {}
    for key, data in sources.items():
        old, (storage, view) = own[key], storage_of(data)
        if (place := (id(old), storage.located(view))) not in by_place:
            by_place[place] = copy.copy(old)
            by_place[place]._become(storage, view)
        new[key] = by_old[id(old)] = by_place[place]
    for key in [*(key for key in own if key not in new and id(own[key]) in by_old), *new]:
        path, _, name = key.rpartition(".")
        holder = module.get_submodule(path)
        table = "_buffers" if name in holder._buffers else "_parameters"
        holder._put(table, name, new[key] if key in new else by_old[id(own[key])])


def load_own(module: Module, state: Mapping[str, Any], prefix: str) -> None:
    """Fills the weights that the module itself holds, for an override that goes on to use them."""
    for name, weight in (module._parameters | module._buffers).items():
        if weight is not None and weight.persistent and prefix + name in state:
            source = Parameter(state[prefix + name])
            if source.shape == weight.shape:  # else load_state reports it
                weight._load(source)


def _adapted(
    state: Mapping[str, Any], adapting: list[tuple[str, Module]], problems: list[str]
) -> Mapping[str, Any]:
    """The state dict after these modules have loaded their own part of it, and changed it as they like."""
    versions = getattr(state, "_metadata", None) or {}
    changed = {
        key: Parameter(value).detach() if is_tensor(value) or is_torch_tensor(value) else value
        for key, value in state.items()
    }
    for path, module in adapting:
        module._load_from_state_dict(
            changed, path and f"{path}.", versions.get(path, {}), True, [], [], problems
        )
    return changed


def load_state(
    module: Module, state: Any, strict: bool, assign: bool, adapting: list[tuple[str, Module]]
) -> IncompatibleKeys:
    problems: list[str] = []
    state = _adapted(_as_mapping(state), adapting, problems) if adapting else _as_mapping(state)
    own = state_of(module)
    given = _with_newer_keys(state, own)
    loaded: dict[str, Any] = {}
    for key, weight in own.items():
        if key not in given:
            continue
        try:
            source: Any = plain_array(given[key])
            source = Parameter(given[key]) if source is None else source
        except TraceError as error:
            problems.append(f"unusable: '{key}': {error}")
            continue
        if source.shape != weight.shape:
            problems.append(f"misshapen: '{key}' is {list(source.shape)}, not {list(weight.shape)}")
        loaded[key] = source
    filled = {id(own[key]) for key in loaded}
    # Safetensors files hold a tied weight under one of its keys, and older checkpoints count no batches.
    missing = [
        key
        for key, weight in own.items()
        if key not in given and id(weight) not in filled and not key.endswith("num_batches_tracked")
    ]
    unexpected = [key for key in given if key not in own]
    for label, keys in (("unexpected", unexpected), ("missing", missing)):
        if strict and keys:
            problems.insert(0, f"{label}: {', '.join(map(repr, keys))}")
    if strict and missing and unexpected:
        problems[:0] = _prefix_hint(missing, list(map(str, unexpected)))
    if problems:
        raise StateDictError(
            "\n  ".join([f"cannot load the state dict of {type(module).__name__}", *problems])
        )
    if paths := {path for path, _ in adapting}:
        loaded = {key: source for key, source in loaded.items() if key.rpartition(".")[0] not in paths}
    if assign:
        _assign(module, own, loaded)
    else:
        for key, source in loaded.items():
            own[key]._load(source)
    return IncompatibleKeys(missing, unexpected)
