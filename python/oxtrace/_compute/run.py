"""Running a whole graph on feeds."""

from __future__ import annotations

import copy
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._compute import engine, steps
from oxtrace._data.feeds import checked_inputs
from oxtrace._errors import ArgumentError, TraceError, suggestion
from oxtrace._io.save import LARGEST_MODEL
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._ops.call import retraced
from oxtrace._types import Value

MOST_GRAPHS = 8  # a session holds its own copy of the weights

# By the id of the graph, the last used at the end: what the session was made from, and the session.
_sessions: dict[int, tuple[object, engine.RuntimeSession | None, weakref.ref[BaseGraph]]] = {}


def _new_session(graph: BaseGraph, settings: engine.Settings) -> engine.RuntimeSession | None:
    """None if onnxruntime does not take the graph whole."""
    encoding = graph._encode({}, None)
    try:
        if encoding.size <= LARGEST_MODEL:
            return engine.RuntimeSession(encoding.to_bytes(), settings, is_one_node=False)
        # onnxruntime maps the data, which so outlives the folder.
        with tempfile.TemporaryDirectory(prefix="oxtrace-", ignore_cleanup_errors=True) as folder:
            encoding = graph._encode({}, "weights")
            for name, stream in ("model.onnx", encoding.write_model), ("weights", encoding.write_external):
                with open(os.path.join(folder, name), "wb") as file:
                    stream(file.write)
            session = engine.RuntimeSession(os.path.join(folder, "model.onnx"), settings, is_one_node=False)
        if os.path.exists(folder):  # Windows deletes no mapped file. The last attribute is released last.
            vars(session)["last"] = marker = set[None]()
            weakref.finalize(marker, shutil.rmtree, folder, ignore_errors=True)
        return session
    except engine.NoKernelError:
        return None


def _session(graph: BaseGraph, settings: engine.Settings, interface: object) -> engine.RuntimeSession | None:
    key, made_from = id(graph), (settings, interface, graph._revision)
    entry = _sessions.pop(key, None)
    if entry is None or entry[0] != made_from:
        entry = None  # frees the old weights first
        entry = (
            made_from,
            _new_session(graph, settings),
            weakref.ref(graph, lambda _: _sessions.pop(key, None)),
        )
    _sessions[key] = entry
    for oldest in list(_sessions)[:-MOST_GRAPHS]:
        _sessions.pop(oldest, None)
    return entry[1]


def check_names(parameters: dict[str, bool], feeds: Mapping[str, Any]) -> None:
    if not isinstance(feeds, Mapping):
        raise ArgumentError(f"the feeds are a dict from input name to array, not {type(feeds).__name__}")
    for name in feeds:
        if name not in parameters:
            hint = suggestion(str(name), list(parameters)) or f"; its inputs are {list(parameters)}"
            raise ArgumentError(f"the graph has no input {name!r}{hint}")
    if missing := [repr(n) for n, is_optional in parameters.items() if n not in feeds and not is_optional]:
        raise ArgumentError(f"there is no feed for the input {', '.join(missing)}")


def _may_share(array: Any, other: Value) -> bool:
    is_view = isinstance(array.base, np.ndarray) and isinstance(other, np.ndarray)
    return array is other or (is_view and np.may_share_memory(array, other))


def owned(value: Value, others: list[Value]) -> Value:
    """The value as a result that the caller may change: no constant, and apart from the others."""
    if isinstance(value, list):
        return [owned(item, [item]) for item in value]
    if isinstance(value, np.ndarray) and (
        not value.flags.writeable or any(_may_share(value, other) for other in others)
    ):
        return value.copy()
    return value


def _run_by_node(graph: BaseGraph, feeds: dict[str, Value], settings: engine.Settings) -> dict[str, Value]:
    """Slower, but a failure shows its node and its line, and a missing kernel is made up for."""
    has_defaults = len(_core.parameters(graph)) > len(graph.inputs)
    if has_defaults or _core.is_loaded(graph):  # whose nodes have no types yet
        graph = retraced(graph, feeds)
    known = {_core.value_id(tensor): feeds[name] for name, tensor in graph.inputs.items()}
    outputs = graph.outputs
    results = steps.compute_checked(graph, list(map(_core.value_id, outputs.values())), known, settings)
    return {name: owned(result, list(known.values())) for name, result in zip(outputs, results, strict=True)}


def run(graph: BaseGraph, feeds: Mapping[str, Any], settings: engine.Settings) -> dict[str, Value]:
    inputs, outputs = _core.parameters(graph), _core.output_names(graph)
    check_names({name: is_optional for name, _, is_optional in inputs}, feeds)
    if not outputs:
        raise TraceError("the graph has no outputs; declare one with g.output(name, value)")
    given = {name: t for name, t, _ in inputs if name in feeds or t.value_type.kind == "optional"}
    values = checked_inputs([(tensor, feeds.get(name)) for name, tensor in given.items()], "feed", {})
    feeds = dict(zip(given, values.values(), strict=True))
    session = _session(graph, settings, (len(inputs), len(outputs)))
    if session is None or not session.takes.issuperset(feeds):  # before IR 4, it takes no feed for a weight
        return _run_by_node(graph, feeds, settings)
    try:
        results = dict(zip(outputs, session.run(feeds), strict=True))
    except Exception as error:
        failure = str(error)
    else:  # onnxruntime may give an input back as a view
        return results | {name: copy.deepcopy(results[name]) for name in results.keys() & feeds.keys()}
    try:
        _run_by_node(graph, feeds, settings)
    except TraceError as error:
        if _core.is_loaded(graph) and (names := re.findall(r"Name:'(.+?)' Status", failure)):
            error.add_note(f"It is the node {names[-1]!r} of the loaded model.")
        raise
    raise TraceError(f"onnxruntime fails on the whole graph, though on none of its nodes: {failure}")
