"""One outermost call of a script, a module or wrapped code, and the functions that it has had rewritten."""

from __future__ import annotations

import gc
import os
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._flow.holders import INSTALLED, OURS, codes_in

if TYPE_CHECKING:
    from oxtrace._flow.dialect import Dialect

_COMPREHENSIONS = ("<listcomp>", "<genexpr>", "<setcomp>", "<dictcomp>")

current: ContextVar[Flow | None] = ContextVar("oxtrace.flow", default=None)

_swapped: dict[Any, list[Any]] = {}  # for each function, its own code and the number of traces that need ours
_lock = threading.Lock()


class Restart(BaseException):
    """Abandons a call that has met a value which only the model has. It passes through `except Exception`."""


class Refusal(BaseException):
    """A statement cannot become an If or a Loop. The outermost call raises it as a TraceError."""

    def __init__(self, message: str, site: Any, is_for_list: bool = False) -> None:
        super().__init__(message)
        self.site, self.is_for_list = site, is_for_list

    def as_error(self) -> BaseException:
        return TraceError(str(self)).with_traceback(self.__traceback__)


class Origin(NamedTuple):
    """The objects that a value may be in Python. An item of something of unknown length has no site."""

    value: Any
    sources: list[Any]
    site: Any = None


def is_library(frame_or_function: Any) -> bool:
    """Whether it is code that we never rewrite: oxtrace's, torch's, NumPy's or Python's own."""
    is_frame = type(frame_or_function) is types.FrameType
    names = frame_or_function.f_globals if is_frame else frame_or_function.__globals__
    package = str(names.get("__name__")).partition(".")[0]
    is_installed = str(names.get("__file__")).startswith(INSTALLED) or package == "torch"
    return is_installed and (package in ("oxtrace", "torch", "numpy") or package in sys.stdlib_module_names)


def _rewritten(code: types.CodeType, namespace: dict[str, Any]) -> types.CodeType | str:
    from oxtrace._flow import runtime, source

    return code if source.is_rewritten(code) else source.rewritten(code, namespace, runtime)


def _function_of(frame: types.FrameType) -> Any:
    """Only a frame that has ended shows its function, and only to the garbage collector."""
    found = (x for x in gc.get_referents(frame) if type(x) is types.FunctionType)
    return next((x for x in found if x.__code__ is frame.f_code), None)


def _give_back(functions: set[Any]) -> None:
    with _lock:
        while functions:
            entry = _swapped[function := functions.pop()]
            entry[1] -= 1
            if not entry[1]:
                function.__code__ = _swapped.pop(function)[0]


class Writes:
    """One graph's log of in-place writes, each as the state that its tensor had before."""

    def __init__(self) -> None:
        self.log: list[Any] = []
        self.setting: tuple[Any, int, int] = (
            None,
            0,
            0,
        )  # the log, the open side, and the body around all sides

    def watch(self, graph: Any, setting: tuple[Any, int, int]) -> tuple[Any, int, int]:
        _core.watch_writes(graph, *setting)
        before, self.setting = self.setting, setting
        return before

    def undo(self, start: int) -> None:
        for state in reversed(self.log[start:]):
            _core.restore_tensor(state)
        del self.log[start:]


class Flow:
    is_rewriting_ahead = False  # each function that is called, so that k branches do not need k restarts
    restarts, restarts_before_rewriting_ahead = 0, 2
    failure: BaseException | None = None  # of one side, which the code must not catch for both
    lasting_failure: TraceError | None = None  # which another attempt would not show again
    has_size_keys = False  # whether the code has put a symbolic size in a dict or a set
    _has_changed = False  # by what `start_again` was called for
    may_spoil, has_spoilt = True, False  # a list, in the hope that nothing uses it any more
    loop: Any = None  # the site of the Loop whose body is being traced
    _dialect: Dialect | None = None

    def __init__(self, graph: Any) -> None:
        self.graph, self.frame = graph, sys._getframe(1)
        self.writes: Writes = vars(graph).get("_writes") or vars(graph).setdefault("_writes", Writes())
        self.stacks: list[list[types.FrameType]] = []  # of the code that has met an unknown value
        self.met: set[types.CodeType] = set()
        self.cleanups: dict[Any, Any] = {}
        self.copies: list[Any] = []  # checks of objects that a merge has copied
        self.origins: dict[int, Any] = {}  # of the merged values, by their ids
        self.identified: dict[int, Any] = {}  # the values that the code has given to `id`
        self.list_items: list[Any] = [[]]  # all that lists of unknown length hold; first, the unseen ones
        self.mixed: dict[int, Any] = {}  # those that are only sometimes a Python number
        self.one_shots: dict[int, Any] = {}  # what stands for an iterator, by its id
        self.used_up: list[Any] = []  # of those
        self.listed: dict[
            int, tuple[Any, int]
        ] = {}  # the tensors that sequences copy, with their values then

    @property
    def dialect(self) -> Dialect:
        if self._dialect is None:
            from oxtrace._flow.dialect import Dialect

            self._dialect = Dialect()
        return self._dialect

    def begin_attempt(self, dialect: Dialect | None = None) -> None:
        self._dialect, self.failure, self.copies = dialect, None, []
        self.origins, self.mixed, self.listed, self.identified = {}, {}, {}, {}
        del self.list_items[1:]
        self.one_shots, self.used_up = {}, []

    def end_attempt(self) -> None:
        """Raises what the code has caught or spoilt."""
        if self.lasting_failure is not None:
            raise self.lasting_failure
        if self.stacks:
            raise Restart
        if self.failure is not None:
            self.failure.add_note("the code caught this, though it is raised on one side of a branch only")
            raise self.failure
        for check in self.copies:
            check()

    def refuse_cached(self, function: Any) -> None:
        self.lasting_failure = TraceError(
            f"the cached function {function.__name__} has effects, and only the model knows whether it is "
            "called; call it before the branch or the loop"
        )

    def __enter__(self) -> None:
        self._token = current.set(self)
        self._outer = self.writes.watch(self.graph, (self.writes.log, *self.writes.setting[1:]))

    def __exit__(self, *exception: object) -> None:
        self.writes.watch(self.graph, self._outer)
        if self._outer[0] is None:
            self.writes.log.clear()
        current.reset(self._token)
        del self.frame
        self.origins.clear()
        self.identified.clear()
        del self.list_items[1:]
        self.mixed.clear()
        self.listed.clear()
        self.one_shots, self.used_up = {}, []
        for cleanup in self.cleanups.values():
            cleanup()

    def frames(self) -> Iterator[types.FrameType]:
        frame: types.FrameType | None = sys._getframe(1)
        while frame and frame is not self.frame:
            yield frame
            frame = frame.f_back

    def askers(self, stack: Iterable[types.FrameType]) -> list[types.FrameType] | str:
        """The user's frames, innermost first, if rewriting can help. Otherwise, maybe why it cannot."""
        frames = [x for x in stack if not is_library(x)]
        asker = next((x for x in frames if x.f_code.co_name not in _COMPREHENSIONS), None)
        if asker is None:
            return ""
        code = _rewritten(asker.f_code, asker.f_globals)
        if isinstance(code, str):
            place = f"{asker.f_code.co_filename}:{frames[0].f_lineno}"
            return (
                f"{place} needs a value that only the running model has, but {asker.f_code.co_name} cannot "
                f"be rewritten for that, since {code}"
            )
        return "" if code is asker.f_code else frames[frames.index(asker) :]

    def meet(self) -> str:
        """Starts the call again if that can help. Otherwise gives the reason, if there is one to tell."""
        askers = self.askers(self.frames())
        if isinstance(askers, str):
            return askers
        self.stacks.append(askers)
        raise Restart

    def start_again(self) -> NoReturn:
        """For when functions are to be rewritten that may have run already."""
        self.stacks.append([x for x in self.frames() if not is_library(x)])
        self._has_changed = True
        raise Restart

    def rewrite_all(self) -> None:
        """The functions that are running, and all that they go on to call."""
        if not self.is_rewriting_ahead and not all(map(is_library, self.frames())):
            self.is_rewriting_ahead = True
            self.start_again()

    def stop_spoiling(self) -> bool:
        """After an error, whether another attempt is due, since a spoilt list may be the cause."""
        is_due, self.may_spoil = self.may_spoil and self.has_spoilt, self.may_spoil and not self.has_spoilt
        return is_due

    def rewrite_askers(self) -> bool:
        """False if there is nothing left to rewrite."""
        self.restarts += 1
        self.is_rewriting_ahead |= self.restarts > self.restarts_before_rewriting_ahead
        stacks, self.stacks, changes = self.stacks, [], 0
        has_changed, self._has_changed = self._has_changed, False
        codes = {frames[0].f_code for frames in stacks}
        for frames in stacks:
            code = frames[0].f_code
            for frame in frames:  # a closure is made anew by the function around it
                if self.is_rewriting_ahead or any(x is code for x in codes_in(frame.f_code)):
                    changes += self.rewrite(_function_of(frame))
        if again := {
            id(code) for code in codes & self.met
        }:  # the code has other functions, or a maker elsewhere
            files = {code.co_filename for code in codes}
            functions = (x for x in gc.get_objects() if type(x) is types.FunctionType)
            related = [x for x in functions if x.__code__.co_filename in files]
            found = sum(self.rewrite(x) for x in related if again & set(map(id, codes_in(x.__code__))))
            changes = changes if codes - self.met else found
        self.met |= codes
        return has_changed or bool(changes)

    def rewrite(self, function: Any) -> bool:
        """Gives a function the rewritten code until the trace ends. For other threads, that does the same."""
        if function is None:
            return False
        ours = vars(self.graph).get("_rewritten")
        if ours is None:
            ours = vars(self.graph)["_rewritten"] = set()
            self.graph._at_exit(lambda: _give_back(ours))
        code = _rewritten(function.__code__, function.__globals__)
        with _lock:
            if (
                function in ours
                or isinstance(code, str)
                or (code is function.__code__ and function not in _swapped)
            ):
                return False
            _swapped.setdefault(function, [function.__code__, 0])[1] += 1
            ours.add(function)
            function.__code__ = code
        return True

    def rewrite_ahead(self, callee: Any) -> None:
        function = getattr(callee, "__func__", callee) if type(callee) is types.MethodType else callee
        if type(function) is types.FunctionType and not is_library(function):
            self.rewrite(function)


def active() -> Flow | None:
    flow = current.get()
    return flow if flow is not None and flow.graph is _core.active_graph() else None


def class_for_asker(value: Any) -> Any:
    """`__class__` of what stands for a list, a tuple or an iterator. Libraries get the real one."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in ("abc", "typing"):
        frame = frame.f_back
    return type(value) if is_library(frame) else value.python_class


def known_truth(condition: Any) -> bool | None:
    """What the branches around the code say about a condition. Without an answer, it has met an unknown."""
    from oxtrace._flow.predicates import decided

    flow = active()
    known = None if flow is None or not flow.dialect.tells_facts else decided(flow.dialect.facts, condition)
    if known is None:
        meet_unknown()
    return known


def clamped(size: Any) -> Any:
    """`max(size, 0)` on a side that knows this to be the same, so that its nodes serve the other side too."""
    flow = active()
    facts = flow and flow._dialect and flow._dialect.tells_facts and flow._dialect.facts
    return (
        _core.sym_max(size, 0)
        if facts and isinstance(size, _core.Dim) and facts.span(size).low >= 0
        else size
    )


def meet_unknown() -> None:
    """Called just before the error for a value that Python needs and only the model has."""
    flow, frame = active(), sys._getframe(1)
    while frame.f_back and os.path.basename(frame.f_code.co_filename) in _PROXIES and is_library(frame):
        frame = frame.f_back
    if flow is not None and not frame.f_code.co_filename.startswith(OURS) and (reason := flow.meet()):
        raise TraceError(reason)


_PROXIES = ("state.py", "conditions.py", "numbers.py", "lists.py", "iteration.py", "number_functions.py")
