"""The results of calls outside a trace: NumPy arrays that also take Tensor's methods and type promotion."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any, final

import numpy as np

from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._core import Dim, Tensor
from oxtrace._data.arrays import undrawn
from oxtrace._data.borrowed import Borrowed, owner_of
from oxtrace._data.strides import in_order, view_of
from oxtrace._errors import DTypeError, ShapeError, TraceError
from oxtrace._tensor import placement
from oxtrace._tensor.complex_tensor import tensor_or_complex

RESHAPES_IN_PLACE = frozenset({"squeeze_", "t_", "transpose_", "unsqueeze_"})
_NUMPY_KEYWORDS = frozenset({"axis", "axes", "out", "keepdims", "ddof", "order", "kind", "type", "repeats"})
_TORCH_KEYWORDS = frozenset(
    {"dim", "dim0", "keepdim", "unbiased", "correction", "start_dim", "end_dim", "descending", "as_tuple"}
)
_OPERATORS = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.true_divide: "truediv",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.power: "pow",
}
_CASTS = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "bool": "bool",
}


def _is_symbolic(value: Any) -> bool:
    found = _core.operands_in(value)
    return any(isinstance(x, Dim | Tensor) or hasattr(type(x), "__oxtrace_tensor__") for x in found)


def _indexes_otherwise(key: Any) -> bool:
    """In `x[0, :, [1, 2]]`, NumPy puts the list's axis first. PyTorch leaves it in its place.

    And uint8 is a mask in PyTorch.
    """
    for item in key if type(key) is tuple else (key,):
        if isinstance(item, np.ndarray) and item.dtype == np.uint8:
            return True
    if type(key) is not tuple or len(key) < 3:
        return False
    has_number = any(isinstance(item, int | np.integer) for item in key)
    has_list = any(isinstance(item, list | np.ndarray) for item in key)
    return has_number and has_list and any(item is None or item is ... or type(item) is slice for item in key)


def basic_index(key: Any) -> tuple[Any, ...] | None:
    """If PyTorch gives a view for this key, one for which NumPy does too: also of a single element."""
    items = []
    for item in key if type(key) is tuple else (key,):
        if isinstance(item, np.ndarray | np.generic) and not item.ndim and item.dtype.kind == "i":
            item = int(item)
        elif not (item is None or item is ... or type(item) in (int, slice)):
            return None
        items.append(item)
    return tuple(items) if ... in items else (*items, ...)


# ONNX has no node for these two views, so a trace cannot tell their strides.


def diagonal(array: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    view = np.ndarray.diagonal(array, offset, dim1, dim2)
    view.flags.writeable = array.flags.writeable
    return view


def unfold(array: Any, dimension: int, size: int, step: int) -> Any:
    if not array.ndim:
        return array[None][:size]
    if size > array.shape[dimension] or step < 1:
        raise ShapeError(
            f"windows of {size} with a step of {step} do not fit dim {dimension} of {array.shape}"
        )
    axis, length = dimension % array.ndim, (array.shape[dimension] - size) // step + 1
    shape, strides = [*array.shape, size], [*array.strides, array.strides[axis]]
    shape[axis], strides[axis] = length, strides[axis] * step
    return np.lib.stride_tricks.as_strided(array, shape, strides, subok=True)


class Placeholder:
    """Why the elements of an array and its views are no model's weights.

    They are "empty" until a write, "random", or "undrawn": NaN, where torch would have drawn new ones.
    A parameter that shares the array is unfilled for as long as there is a reason.
    """

    reason = ""
    is_foreign = False  # the memory is also that of a plain array, which knows of no reason
    watchers: weakref.WeakSet[Any] | None = None
    conjugates: tuple[tuple[weakref.ref[Any], Any], ...] = ()

    def watch(self, storage: Any) -> None:
        if self.watchers is None:
            self.watchers = weakref.WeakSet()
        self.watchers.add(storage)

    def __deepcopy__(self, memo: object) -> Placeholder:
        twin = Placeholder()
        twin.reason = self.reason
        return twin

    def _set(self, reason: str) -> None:
        self.reason = reason
        for storage in list(self.watchers or ()):
            storage.follow_array(is_filled=not reason)

    def give_out(self) -> None:
        """For a plain array of the memory, which would not show that its values no longer count."""
        if self.reason == "undrawn":
            raise undrawn()
        self.is_foreign = True
        for storage in self.watchers or ():
            storage._is_foreign = True

    def conjugate(self, array: Any) -> TorchArray:
        """PyTorch's is a view. NumPy has none such, so this is a read-only copy that is kept up to date."""
        result = np.array(np.conjugate(base := np.asarray(array)))
        self.conjugates = (
            *(pair for pair in self.conjugates if pair[0]() is not None),
            (weakref.ref(result), base),
        )
        view = result.view(TorchArray)
        view.flags.writeable, view._placeholder.reason = False, self.reason
        return view

    def update_conjugates(self) -> None:
        for reference, base in self.conjugates:
            if (result := reference()) is not None:
                np.conjugate(base, out=result)

    def note_random(self, reason: str = "random") -> None:
        self._set(reason)

    def note_write(self, part: Any) -> None:
        if self.reason or self.watchers:
            is_whole = part.nbytes == getattr(owner_of(part), "nbytes", None) and part.flags.forc
            if is_whole or self.reason == "empty":
                self._set("")


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Array) else value


def _present(value: Any) -> Any:
    """Outside a trace, a parameter's values."""
    is_parameter = hasattr(type(value), "__oxtrace_tensor__") and _core.active_graph() is None
    return np.array(value) if is_parameter else value


def _as_tensor_does(array: Array, name: str, /, *args: Any, **kwargs: Any) -> Any:
    from oxtrace._compute.eager import call_traced

    def use(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(tensor, name)
        return found(*args, **kwargs) if callable(found) else found

    if _core.active_graph() is not None and (name == "__getitem__" or not name.endswith("_")):
        return use(tensor_or_complex(array), *args, **kwargs)
    if name in RESHAPES_IN_PLACE and (view := getattr(array, name[:-1])(*args, **kwargs)) is not array:
        if (view.shape, view.strides) != (array.shape, array.strides):
            raise TraceError(
                f"outside a trace, the shape of an array cannot change in place; use {name[:-1]}"
            )
        return array
    result = call_traced(use, array, *args, **kwargs)
    if not isinstance(array, TorchArray) or not isinstance(result, TorchArray):
        return result
    if name in ("normal_", "uniform_", "exponential_") or (name == "copy_" and any(map(_is_random, args))):
        array._placeholder.note_random()
    elif name in ("fill_", "zero_", "copy_") or (name.endswith("_") and array._placeholder.reason == "empty"):
        array._placeholder.note_write(array)
    elif _is_random(array) and not name.startswith("new_"):
        result._placeholder.reason = array._placeholder.reason
    return result


def _is_random(value: Any) -> bool:
    return isinstance(value, TorchArray) and value._placeholder.reason in ("random", "undrawn")


@final
class _Size(int):
    """NumPy's `size`, which can also be called as PyTorch's."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


class Array(np.ndarray[Any, Any]):
    """A call that is valid in NumPy has NumPy's meaning. Any other that Tensor takes has Tensor's."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("name", "graph", "value_type") or not hasattr(Tensor, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in _CASTS:
            return functools.partial(self.astype, _CASTS[name], copy=False)
        if callable(getattr(Tensor, name)):
            return functools.partial(_as_tensor_does, self, name)
        return _as_tensor_does(self, name)

    def _means_torch(self, name: str, args: tuple[Any, ...]) -> bool:
        """Whether NumPy would refuse these positional arguments."""
        numbers = sum(type(value) is int for value in args)
        if name == "transpose":
            return numbers == 2 != self.ndim
        if name == "squeeze":
            return numbers == 1 and self.ndim > 0 and self.shape[args[0]] != 1
        is_keepdim = len(args) > 1 and type(args[-1]) is bool
        return is_keepdim or (name, min(numbers, 1)) == ("flatten", 1) or (name == "repeat" and numbers > 2)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # NumPy's own functions call methods, and must get NumPy's.
        return super().__array_function__(function, types, *_core.map_operands((args, kwargs), _plain))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else _after_scalar(array, context).view(type(self))

    def __getitem__(self, key: Any) -> Any:
        return _as_tensor_does(self, "__getitem__", key) if _is_symbolic(key) else super().__getitem__(key)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)  # so that it loads where oxtrace is not installed

    @property
    def size(self) -> _Size:
        size = _Size(super().size)
        size.shape = self.shape
        return size

    # These share memory where PyTorch's do, and need no engine.

    def view(self, *args: Any, **kwargs: Any) -> Any:
        is_shape = args and isinstance(args[0], int | np.integer | Dim | tuple | list)
        return self.reshape(*args) if is_shape else super().view(*args, **kwargs)

    def unsqueeze(self, dim: int) -> Any:
        return np.expand_dims(self, dim).view(type(self))

    def permute(self, *order: Any, dims: Any = None) -> Any:
        return super().transpose(*(order or [dims]))

    def contiguous(self, memory_format: Any = None) -> Any:
        if memory_format is not None:
            return _as_tensor_does(self, "contiguous", memory_format)
        return self if self.flags.c_contiguous else self.copy()

    def unfold(self, dimension: int, size: int, step: int) -> Any:
        if _is_symbolic((size, step)):
            return _as_tensor_does(self, "unfold", dimension, size, step)
        return unfold(self, dimension, size, step)

    def detach(self) -> Any:
        return super().view()

    def numpy(self) -> Any:
        return np.asarray(self)


class TorchArray(Array):
    """From a function with PyTorch's name. A call that both libraries take has PyTorch's meaning."""

    _is_torch_like = True
    device: Any = placement.device()  # NumPy's is a str

    def _means_torch(self, name: str, args: tuple[Any, ...]) -> bool:
        if name == "transpose":
            return len(args) == 2
        if name in ("sum", "prod", "cumsum", "cumprod") and self.dtype.kind == "u":  # NumPy's stay unsigned
            return True
        differs = name in ("nonzero", "repeat", "sort", "std", "var") or (
            name in ("max", "min") and bool(args)
        )
        return differs or super()._means_torch(name, args)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        array = _after_scalar(array, context)
        result = array if isinstance(array, TorchArray) else array.view(TorchArray)
        if not context:
            result._placeholder.reason = self._placeholder.reason
        elif reasons := [operand._placeholder.reason for operand in context[1] if _is_random(operand)]:
            result._placeholder.note_random("undrawn" if "undrawn" in reasons else "random")
        return result

    _placeholder: Placeholder

    def __array_finalize__(self, parent: Any) -> None:
        placeholder = getattr(parent, "_placeholder", None)
        if placeholder and (self.base is parent or np.may_share_memory(np.asarray(self), np.asarray(parent))):
            self._placeholder = placeholder
            return
        self._placeholder = Placeholder()
        if placeholder:
            self._placeholder.reason = placeholder.reason

    def __getitem__(self, key: Any) -> Any:
        if _indexes_otherwise(key):
            return _as_tensor_does(self, "__getitem__", key)
        return super().__getitem__(basic_index(key) or key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if _indexes_otherwise(key):
            _as_tensor_does(self, "__setitem__", key, value)
        else:
            super().__setitem__(basic_index(key) or key, _present(value))
        self._placeholder.update_conjugates()
        if self._placeholder.reason or self._placeholder.watchers:
            basic = basic_index(key)
            if _is_random(value):
                self._placeholder.note_random(value._placeholder.reason)
            else:
                self._placeholder.note_write(np.asarray(self)[basic] if basic else np.empty(0))

    def __deepcopy__(self, memo: Any) -> Any:
        memory = Borrowed(np.asarray(self))
        if not memory.can_be_held or self.dtype.kind == "O":
            return super().__deepcopy__(memo)
        twin = memory.copied(memo).view(TorchArray)
        twin._placeholder = copy.deepcopy(self._placeholder, memo)
        return twin

    def numpy(self) -> Any:
        self._placeholder.give_out()
        return np.asarray(self)

    def conj(self) -> Any:
        return self._placeholder.conjugate(self) if self.dtype.kind == "c" else self

    def __pos__(self) -> Any:
        return self

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, data: Any) -> None:
        is_same = isinstance(data, np.ndarray) and data.__array_interface__ == self.__array_interface__
        if not is_same:  # it is after `x.data += 1`
            raise TraceError("an array cannot be given other memory; use `copy_`, or an nn.Buffer")

    def diagonal(self, *args: Any, **kwargs: Any) -> Any:
        return diagonal(self, *args, **{key.replace("axis", "dim"): item for key, item in kwargs.items()})


def as_torch_array(array: np.ndarray[Any, Any]) -> TorchArray:
    """A view of an array that the caller keeps."""
    view = array.view(TorchArray)
    view._placeholder.is_foreign |= not isinstance(array, TorchArray)
    return view


def _shared_method(name: str) -> Callable[..., Any]:
    numpy_method = getattr(np.ndarray, name)

    @functools.wraps(numpy_method)
    def method(self: Array, /, *args: Any, **kwargs: Any) -> Any:
        is_torch = _NUMPY_KEYWORDS.isdisjoint(kwargs) and self._means_torch(name, args)
        if is_torch and name == "transpose" and self.ndim:
            return self.swapaxes(*args)
        if name == "flatten" and isinstance(self, TorchArray) and not (args or kwargs):
            return self.reshape(-1)  # NumPy's always copies
        if is_torch or not _TORCH_KEYWORDS.isdisjoint(kwargs) or _is_symbolic(args):
            return _as_tensor_does(self, name, *args, **kwargs)
        return numpy_method(self, *args, **kwargs)

    return method


@cached()
def _traced_dtype(name: str, *operands: Any) -> np.dtype[Any]:
    """What an operator gives in a trace, for Python number types and (dtype, rank) pairs."""
    with _core.Graph("promotion", _core.NEWEST_OPSET):
        samples = [
            o(1) if isinstance(o, type) else _core.as_tensor(np.ones([1] * o[1], o[0]), None)
            for o in operands
        ]
        dtype = _core.result_type(*samples)
    return np.dtype(np.float32) if name == "truediv" and dtype.kind in "biu" else dtype


def _kind(operand: Any) -> Any:
    if isinstance(operand, np.ndarray):
        return (operand.dtype, min(operand.ndim, 1)) if operand.dtype.kind in "biufcV" else None
    number = operand.item() if isinstance(operand, np.generic) else operand
    return type(number) if type(number) in (bool, int, float, complex) else None


def _after_scalar(result: Any, context: Any) -> Any:
    """In `np.log(10) * x`, NumPy's scalar calls no method of the array, and would make the result float64."""
    name = _OPERATORS.get(context[0]) if context and len(context[1]) == 2 else None
    if name is None or not isinstance(context[1][0], np.generic):
        return result
    return _promoted(result, name, *context[1])


def _promoted(result: Any, name: str, *operands: Any) -> Any:
    kinds = [*map(_kind, operands)]
    try:
        return result.astype(_traced_dtype(name, *kinds), copy=False) if all(kinds) else result
    except DTypeError:  # a pair that only NumPy takes
        return result


def _in_first_order(result: TorchArray, first: Any, second: Any) -> Any:
    """Of its operands' two orders in memory, NumPy gives a result neither, and PyTorch the first."""
    if first.ndim < 2 or first.shape != second.shape or (view := view_of(first)) is None:
        return result
    ordered = in_order(result, view.order).view(TorchArray)
    ordered._placeholder = result._placeholder
    return ordered


def _promoting_operator(name: str, special: str) -> Callable[..., Any]:
    numpy_operator = getattr(np.ndarray, special)

    @functools.wraps(numpy_operator)
    def apply(self: Array, other: Any, *modulus: Any) -> Any:
        result = numpy_operator(self, other, *modulus)
        if result is NotImplemented:
            return result
        if isinstance(result, TorchArray) and isinstance(other, np.ndarray) and other.strides != self.strides:
            result = _in_first_order(result, *((other, self) if special == f"__r{name}__" else (self, other)))
        return _promoted(result, name, self, other)

    return apply


def _in_place_operator(special: str) -> Callable[..., Any]:
    numpy_operator = getattr(np.ndarray, special)

    @functools.wraps(numpy_operator)
    def apply(self: Array, other: Any) -> Any:
        result = numpy_operator(self, _present(other))
        if isinstance(self, TorchArray):
            self._placeholder.update_conjugates()
        return result

    return apply


for _name in (
    *("all", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "flatten", "max", "mean", "min"),
    *("nonzero", "prod", "repeat", "reshape", "sort", "squeeze", "std", "sum", "transpose", "var"),
):
    setattr(Array, _name, _shared_method(_name))
for _name in _OPERATORS.values():
    setattr(Array, f"__i{_name}__", _in_place_operator(f"__i{_name}__"))
    for _special in f"__{_name}__", f"__r{_name}__":
        setattr(Array, _special, _promoting_operator(_name, _special))
