"""Where control flow begins: the outermost call of a script or a module, which may have to start again."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from oxtrace import _core
from oxtrace._errors import ArgumentError, TraceError
from oxtrace._flow.lists import refuse_spoilt
from oxtrace._flow.snapshot import Hidden, Snapshot, watch
from oxtrace._flow.state import Flow, Refusal, Restart, active

_F = TypeVar("_F", bound=Callable[..., Any])


def _shared_snapshots(graph: Any) -> dict[Any, Snapshot]:
    shared: dict[Any, Snapshot] | None = vars(graph).get("_snapshots")
    if shared is None:
        shared = vars(graph)["_snapshots"] = {}
        graph._at_exit(shared.clear)
    return shared


def _rewrite_for(flow: Flow, error: BaseException) -> bool:
    """Some calls, such as `x.unbind()` or `x.tolist()`, work at an unknown size only in rewritten code."""
    if not isinstance(error, TraceError) or "until the model runs" not in str(error) or error is flow.failure:
        return False
    askers = flow.askers([frame for frame, _ in traceback.walk_tb(error.__traceback__)][::-1])
    if isinstance(askers, str):
        return False
    flow.stacks.append(askers)
    return flow.rewrite_askers()


def _rewrite_askers(flow: Flow, snapshot: Snapshot) -> None:
    asker = flow.stacks[0][0]
    problem = snapshot.lasting_change()
    if problem or not flow.rewrite_askers():
        need = f"{asker.f_code.co_filename}:{asker.f_lineno} needs a value that only the model has"
        if problem:
            raise TraceError(
                f"{need}, so the call restarts, but {problem} has moved on; use a list or a tensor"
            )
        raise TraceError(f"{need}, and its function cannot be rewritten; use oxtrace.cond or its kin")


def _for_inference(held: Any) -> Callable[[], None]:
    """A torch module in one of ours is in inference mode like that, until the result is called."""
    training = [x for x in held.modules() if x.training]

    def set_mode(mode: bool) -> None:
        for module in training:
            module.training = mode

    set_mode(False)
    return functools.partial(set_mode, True)


def call_with_flow(graph: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls it as it is. If it meets what only the model knows, takes all back and calls it rewritten."""
    flow = Flow(graph)
    writes, mark = flow.writes, _core.graph_mark()
    snapshot = Snapshot.of_call(function, (*args, *kwargs.values()), _shared_snapshots(graph))
    for tester in snapshot.type_testers:
        flow.rewrite(tester)
    for held in snapshot.torch_modules:
        flow.cleanups[id(held)] = flow.cleanups.get(id(held)) or _for_inference(held)
    start = len(writes.log)
    arrays: list[Hidden] = []
    with flow, watch(snapshot):
        while True:
            try:
                result = function(*args, **kwargs)
                flow.end_attempt()
                if flow.has_spoilt:
                    refuse_spoilt(Snapshot((function, args, kwargs, result), True).seen.values())
                for array in filter(Hidden.has_changed, arrays):
                    raise TraceError(
                        f"the call has restarted, and may have changed {array.text} twice; use a tensor"
                    )
                return result
            except Refusal as refusal:
                if not flow.stacks and not flow.stop_spoiling():
                    raise refusal.as_error() from refusal.__cause__
            except (Restart, Exception) as error:
                is_stuck = not flow.stacks and (snapshot.lasting_change() or not _rewrite_for(flow, error))
                if is_stuck and not flow.stop_spoiling():
                    raise
            if flow.stacks:
                _rewrite_askers(flow, snapshot)
            snapshot.restore()
            arrays += snapshot.watch_for_repeat()
            writes.undo(start)
            _core.take_back(*mark)
            flow.begin_attempt()


def script(function: _F) -> _F:
    """Lets a function, and all that it calls, use Python's `if`, `for` and `while` on tensors and sizes.

    A statement becomes an If or a Loop only if its condition or length is not known while tracing. Outside a
    trace, this is the plain function.
    """
    if isinstance(function, staticmethod | classmethod):
        return cast("_F", type(function)(script(function.__func__)))
    if not callable(function) or isinstance(function, type):
        raise ArgumentError(f"script takes a function, not {function!r}")

    @functools.wraps(function, updated=() if hasattr(function, "forward") else functools.WRAPPER_UPDATES)
    def scripted(*args: Any, **kwargs: Any) -> Any:
        graph = _core.active_graph()
        if graph is not None:
            if (flow := active()) is None:
                return call_with_flow(graph, function, args, kwargs)
            if flow.is_rewriting_ahead:
                flow.rewrite_ahead(function)
        return function(*args, **kwargs)

    return cast("_F", scripted)
