"""Finding where a port first parts from the torch module that it copies."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import torch

from oxtrace import nn
from oxtrace._compute.compare import allowed_error, relative_error
from oxtrace._core import Tensor, as_tensor
from oxtrace._data.arrays import as_array
from oxtrace._errors import TraceError
from oxtrace._graph import Graph
from oxtrace._ops.base_graph import DEFAULT_OPSET
from oxtrace._tree import leaves, map_leaves
from oxtrace.torch._from_numpy import as_torch
from oxtrace.torch.lowerings import encoder


@dataclasses.dataclass(frozen=True)
class Row:
    """One call of a submodule. `error` is the largest difference over the largest reference value."""

    path: str
    error: float | None  # None if there was nothing to compare it with
    ok: bool
    note: str = ""


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` gives. `rows` has the `path`, `error` and `ok` of each call of a submodule.

    They are in the order in which they returned. The whole module is last, with the path "".
    """

    rows: list[Row]

    @property
    def first_mismatch(self) -> str | None:
        """The path of the first submodule that differs, or None."""
        return next((row.path for row in self.rows if not row.ok), None)

    @property
    def ok(self) -> bool:
        """Whether all the outputs agree."""
        return self.first_mismatch is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        names = [row.path or "(output)" for row in self.rows]
        width = max(map(len, [*names, "module"]))
        lines = [f"{'module':<{width}}    error"]
        verdict = "The port matches."
        for name, row in zip(names, self.rows, strict=True):
            error = "-" if row.error is None else f"{row.error:.1e}"
            remarks = "; ".join(filter(None, ["" if row.ok else "DIFFERS", row.note]))
            lines.append(f"{name:<{width}}  {error:>7}  {remarks}".rstrip())
        if not self.ok:
            verdict = f"First mismatch: {self.first_mismatch or 'the output'}"
        return "\n".join([*lines, verdict])


@dataclasses.dataclass
class _ModuleCall:
    path: str
    inputs: Any
    outputs: Any


def _snapshot(tree: Any, keep: Callable[[Any], Any]) -> dict[Any, Any]:
    """A result's tensors as they are now, by key if it is a mapping and by position if not."""
    if isinstance(tree, Mapping):
        parts = {(key, i): leaf for key, item in tree.items() for i, leaf in enumerate(leaves(item))}
    else:
        parts = dict(enumerate(leaves(tree)))  # type: ignore[arg-type]
    return {place: kept for place, leaf in parts.items() if (kept := keep(leaf)) is not None}


def _calls(module: Any, run: Callable[[], Any], keep: Callable[[Any], Any]) -> list[_ModuleCall]:
    calls: list[_ModuleCall] = []
    running: list[Any] = []

    def enter(_: Any, args: Any) -> None:
        running.append(_snapshot(args, keep))

    def leave(path: str, _: Any, args: Any, result: Any) -> None:
        calls.append(_ModuleCall(path, running.pop(), _snapshot(result, keep)))

    with contextlib.ExitStack() as hooks:
        for path, child in module.named_modules() if isinstance(module, nn.Module | torch.nn.Module) else ():
            if path and not isinstance(child, torch.jit.ScriptModule):
                hooks.enter_context(child.register_forward_pre_hook(enter))
                hooks.enter_context(child.register_forward_hook(functools.partial(leave, path)))
        result = run()
    return [*calls, _ModuleCall("", {}, _snapshot(result, keep))]


@contextlib.contextmanager
def _inference(reference: Any) -> Iterator[None]:
    modules = reference.modules() if isinstance(reference, torch.nn.Module) else ()
    training = [module for module in modules if module.training]
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)  # it passes nested tensors between the layers
        for module in training:
            module.training = False
        with torch.no_grad(), mock.patch.object(torch.nn.TransformerEncoder, "forward", encoder.forward):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        for module in training:
            module.training = True


def _is_data(value: Any) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor)


def _run_reference(reference: Any, examples: Any) -> list[_ModuleCall]:
    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return as_torch(value)
        return value.clone() if isinstance(value, torch.Tensor) else value

    def keep(leaf: Any) -> Any:
        return as_array(leaf).copy() if _is_data(leaf) else None

    args, kwargs = map_leaves(copied, examples)
    with _inference(reference):
        return _calls(reference, lambda: reference(*args, **kwargs), keep)


def _run_port(port: Any, examples: Any, opset: int) -> list[_ModuleCall]:
    feeds: dict[str, Any] = {}
    kept: list[Tensor] = []

    def declare(value: Any) -> Any:
        if not _is_data(value):
            return value
        array = feeds[name := f"compared.input.{len(feeds)}"] = as_array(value)
        return graph.input(name, array.dtype, array.shape)

    def keep(leaf: Any) -> str | None:
        if not (_is_data(leaf) or isinstance(leaf, Tensor | nn.Parameter)):
            return None
        kept.append(as_tensor(leaf, None).clone())
        return f"compared.{len(kept) - 1}"

    with Graph("compared", opset) as graph:
        args, kwargs = map_leaves(declare, examples)
        calls = _calls(port, lambda: port(*args, **kwargs), keep)
        for number, tensor in enumerate(kept):
            with contextlib.suppress(TraceError):  # what a branch or a loop computed cannot be seen
                graph.output(f"compared.{number}", tensor)
    results = graph.run(feeds) if graph.outputs else {}
    for call in calls:
        for tensors in (call.inputs, call.outputs):
            names = dict(tensors)
            tensors.clear()
            if all(name in results for name in names.values()):
                tensors.update({place: results[name] for place, name in names.items()})
    return calls


def _judge(path: str, ours: dict[Any, Any], theirs: dict[Any, Any], tolerance: float | None) -> Row:
    has_same_keys = ours.keys() <= theirs.keys() and all(isinstance(place, tuple) for place in ours)
    pairs = list(
        zip(ours.values(), [theirs[key] for key in ours] if has_same_keys else theirs.values(), strict=False)
    )
    if not pairs:
        return Row(path, None, bool(path), "no tensors to compare")
    error, ok = 0.0, True
    for a, b in pairs:
        if a.shape != b.shape or a.dtype != b.dtype:
            return Row(path, math.inf, False, f"{a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}")
        error = max(error, own := relative_error(a, b))
        ok &= own <= allowed_error(a, b, tolerance)
    return Row(
        path, error, ok, "" if len(ours) == len(theirs) else f"{len(ours)} outputs against {len(theirs)}"
    )


def compare(
    port: Any,
    reference: Any,
    /,
    *examples: Any,
    tolerance: float | None = None,
    opset: int = DEFAULT_OPSET,
    **keywords: Any,
) -> Comparison:
    """Runs both on the examples, and compares the outputs of the submodules that have the same path.

    `tolerance` is relative to the size of each output: by default 1e-4, and more for 16-bit floats.
    """
    expected = collections.defaultdict(list)
    for call in _run_reference(reference, (examples, keywords)):
        expected[call.path].append(call)
    calls = _run_port(port, (examples, keywords), opset)
    counts = collections.Counter(call.path for call in calls)
    pending = {path: iter(theirs) for path, theirs in expected.items()}
    rows: list[Row] = []
    is_ok_so_far = True
    for call in calls:
        if (count := len(expected[call.path])) != counts[call.path]:
            rows.append(Row(call.path, None, True, f"{counts[call.path]} calls against {count}"))
            continue
        theirs = next(pending[call.path])
        row = _judge(call.path, call.outputs, theirs.outputs, tolerance)
        if is_ok_so_far and not row.ok and call.path:
            is_ok_so_far = False
            if not _judge(call.path, call.inputs, theirs.inputs, tolerance).ok:
                hint = "so do its inputs: look at the code that runs just before it"
                row = dataclasses.replace(row, note="; ".join(filter(None, [row.note, hint])))
        rows.append(row)
    return Comparison(rows)
