"""Tensors with real data: weights, and what the user's code computes from neither inputs nor weights.

They stay real until they meet a traced tensor. Then they are adopted: a traced twin takes all writes, so the
real tensor never changes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from oxtrace import _core
from oxtrace._core import LARGEST_COPIED
from oxtrace._data.arrays import as_array
from oxtrace._data.borrowed import ArraySnapshot, same_bytes
from oxtrace._errors import TraceError
from oxtrace.torch import _private
from oxtrace.torch.proxies.path import users_line
from oxtrace.torch.proxies.traced import Call, Depends, Traced, ancestry, tensors_in

if TYPE_CHECKING:
    from oxtrace.torch.tracing.symbolic_pass import Run


def _keeps_no_state(what: str) -> TraceError:
    return TraceError(
        f"the result depends on {what}, which each call changes, and a model keeps no state between runs; "
        "pass it in as an input, and return its next value"
    )


def computed(function: Any, args: Any, kwargs: Any) -> Any:
    """torch's result, but with zeros where it would leave memory as it finds it."""
    result = function(*args, **kwargs)
    is_empty = getattr(function, "__name__", "").startswith(("empty", "new_empty"))
    if is_empty and isinstance(result, torch.Tensor):
        result.detach().zero_()
    return result


class RealTensors:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._twins: dict[int, Traced] = {}
        self._copies: dict[int, Any] = {}  # of small constants as they were adopted
        self._adopted_memory: dict[int, list[Traced]] = {}
        self._own_memory: dict[int, torch.Tensor] = {}  # what this run allocated
        self._views: dict[int, tuple[torch.Tensor, Call, int]] = {}
        self._written: dict[int, Traced] = {}  # twins, by their memory
        self.side = 0  # the body of the innermost statement
        self._outside = 0  # and the one around all statements, once there has been one
        self._homes: dict[int, int] = {}  # for the memory that a side has allocated, its body
        self._merged: set[int] = set()  # memory that the result of an If or a Loop may share
        self._exported: list[tuple[Traced, ArraySnapshot, str]] = []

    @contextlib.contextmanager
    def within(self, body: int, parent: int) -> Iterator[None]:
        outer, self.side = self.side, body
        self._outside = self._outside if outer else parent
        try:
            yield
        finally:
            self.side = outer

    def placed(self, value: Any, memory: int | None = None) -> Any:
        """A twin's value belongs where its real tensor was made, and not to the side that first uses it."""
        if self._outside and _core.memory_owner(value) is value:
            _core.place_tensor(value, self._homes.get(memory, self._outside), 0)  # type: ignore[arg-type]
        return value

    def is_in_view(self, tensor: torch.Tensor) -> bool:
        with _private.without_torch_function():
            twin = self._written.get(_private.storage_id(tensor))
        return twin is None or _core.is_in_view(twin.value)

    def note_merge(self, source: Traced) -> None:
        """A write to the merged tensor would spoil the twin, so the real one may no longer answer for it."""
        twin = self.root_of(source)
        if twin is not None and twin.parameter is None and _core.memory_owner(source.value) is twin.value:
            with _private.without_torch_function():
                self._merged.add(_private.storage_id(twin.source))
            self._run.count_as_written(twin)

    def must_trace(self, tensor: torch.Tensor, is_written: bool) -> bool:
        if self._run.session.names.is_weight(tensor) or _private.is_batched(tensor):
            return True
        memory = _private.storage_id(tensor)
        if memory in self._merged or (is_written and self.side and self._homes.get(memory) != self.side):
            return True
        if memory not in self._adopted_memory:
            is_foreign = is_written and memory not in self._own_memory
            return is_foreign and self._run.journal.is_variable(memory) is not None
        return is_written or memory in self._written

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Lets torch compute it, and notes whose memory the results are in."""
        result = computed(function, args, kwargs)
        if results := list(tensors_in(result)):
            given = list(tensors_in((args, kwargs)))
            memories = set(map(_private.storage_id, given))
            for position, tensor in enumerate(results):
                if (memory := _private.storage_id(tensor)) not in memories:
                    self._own_memory[memory] = tensor
                    if self.side:
                        self._homes[memory] = self.side
                elif all(tensor is not argument for argument in given):
                    self._views[id(tensor)] = (tensor, Call(function, args, kwargs, 0), position)
        return result

    def twin(self, tensor: torch.Tensor) -> Traced:
        if (
            self._outside
        ):  # the nodes that make a view, or that restore a weight's layout, may end with a side
            if id(tensor) in self._views and (view := self._view(tensor)) is not None:
                return view
            known = vars(self._twins.get(id(tensor), self))
            if known.get("parameter") is not None and not _core.is_in_view(known.get("value")):
                del known["value"]
        if id(tensor) not in self._twins:
            self._twins[id(tensor)] = self._adopt(tensor)
            self._twins[id(tensor)].needs_gradient |= tensor.requires_grad
        elif id(tensor) in self._copies and not same_bytes(self._copies[id(tensor)], as_array(tensor)):
            raise TraceError(
                f"{users_line()} uses a tensor that was changed without torch, as through a NumPy array, "
                "since its first use; change it with torch's functions, or make a new one"
            )
        return self._twins[id(tensor)]

    def root_of(self, tensor: Traced) -> Traced | None:
        """The Traced stand-in of the real tensor whose memory this one shares, which a write would change."""
        return self._twins.get(tensor.root)

    def _view(self, tensor: torch.Tensor) -> Traced | None:
        """Made again from its base, so that a write to either shows in both."""
        _, call, position = self._views[id(tensor)]
        view: Traced = list(tensors_in(self._run.trace(call.function, call.args, call.kwargs)))[position]
        return view if tuple(view.sizes) == tensor.shape else None

    def _adopt(self, tensor: torch.Tensor) -> Traced:
        run, names = self._run, self._run.session.names
        if id(tensor) in self._views and (view := self._view(tensor)) is not None:
            return view
        if torch.nn.parameter.is_lazy(tensor):
            raise TraceError("a lazy module has no weights yet; call it once in torch before tracing it")
        twin = Traced.of(run, tensor.dtype, tensor)
        twin.depends_on, twin.root = Depends.WEIGHTS * names.is_weight(tensor), id(tensor)
        if names.is_weight(tensor) and not tensor.is_complex():
            twin.parameter = names.parameter(tensor)
        else:
            data = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
            run.has_complex |= tensor.is_complex()
            if names.is_weight(tensor):  # its two parts become a constant
                names.note_read(names.parameter(tensor))
            twin.value = self.placed(_core.as_tensor(data, None), _private.storage_id(tensor))
            if tensor.nbytes <= LARGEST_COPIED and not tensor.is_complex():  # export checks the larger ones
                self._copies[id(tensor)] = as_array(tensor).copy()
        self._adopted_memory.setdefault(_private.storage_id(tensor), []).append(twin)
        return twin

    def note_export(self, tensor: Traced, array: Any) -> None:
        """Remembers the hash of an array made from the tensor: in torch, a write to it would change both."""
        self._exported.append((tensor, ArraySnapshot(array), users_line()))

    def note_write(self, twin: Traced) -> None:
        memory = _private.storage_id(twin.source)
        if memory not in self._own_memory and self._run.journal.is_variable(memory) is not False:
            raise TraceError(
                f"{users_line()} writes traced values into a tensor that was not made by a torch function "
                "within this call, and that has to stay as it is; write into a clone, and return that"
            )
        twin.parameter = None
        self._written[memory] = twin

    def check_state(self, results: list[Traced]) -> None:
        """Refuses results that would be different in the module's next call."""
        rebound = [
            (key, old)
            for key, old, new in self._run.journal.rebound()
            if isinstance(new, Traced) and not new.is_constant
        ]
        changed = [(tensor, line) for tensor, array, line in self._exported if array.has_changed()]
        if not rebound and not self._written and not changed:
            return
        sources = [x for call in self._run.writes for x in tensors_in((call.args[1:], call.kwargs))]
        needed = ancestry([*results, *sources])
        for tensor, line in changed:
            owner = _core.memory_owner(tensor.value)
            if any(_core.memory_owner(x.value) is owner for x in needed.values()):
                raise TraceError(
                    f"{line} takes an array through which a traced tensor is then changed; use torch for that"
                )
        for key, old in rebound:
            if id(self._twins.get(id(old))) in needed:
                raise _keeps_no_state(f"the attribute or variable {key!r}")
        for memory, twin in self._written.items():
            sharers = [other for other in self._adopted_memory[memory] if id(other) in needed]
            if any(other is not twin or memory not in self._own_memory for other in sharers):
                path, _ = self._run.session.names.paths.get(id(twin.source), ("", None))
                raise _keeps_no_state(f"the module's {path!r}" if path else "a tensor that the module holds")
