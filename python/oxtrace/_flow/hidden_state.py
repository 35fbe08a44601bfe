"""Objects whose state is in no attribute: arrays, buffers, generators of random numbers, and iterators."""

from __future__ import annotations

import array
import ctypes
import dis
import enum
import gc
import io
import itertools
import sys
import types
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oxtrace._cache import cached, cached_by_class
from oxtrace._flow.holders import LARGEST_ARRAY, codes_in, is_torchs

_CHANGING_ARRAYS = {"fill", "sort", "put", "copyto", "putmask", "place", "at", "shuffle", "partition"}
_CHANGING_ARRAYS |= {"fill_diagonal", "put_along_axis", "flat", "__setitem__", "setitem"}
# Their classes in C hold nothing, or only what a snapshot looks into.
_STATELESS = {"builtins", "collections", "types", "typing", "abc", "re", "functools", "operator", "_struct"}
_STATELESS |= {"_thread", "weakref", "_weakref", "_contextvars", "oxtrace", "torch", "ml_dtypes"}
_NATIVE: tuple[type, ...] = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.BuiltinFunctionType,
)
_HEAP_TYPE = 1 << 9


class Access(NamedTuple):
    """How one kind of object's state is read, and written if it can be."""

    what: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any] | None = None


def is_iterator(kind: type) -> bool:
    return hasattr(kind, "__next__") and kind.__module__ in ("builtins", "itertools")


def _progress(iterator: Any) -> Any:
    """Something that changes when an iterator moves on. Some, such as `cycle`, show it in no attribute."""
    kind = type(iterator)
    if kind is types.GeneratorType:
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, *map(id, frame.f_locals.values()))
    fields = ctypes.string_at(id(iterator), kind.__basicsize__)[object.__basicsize__ :]
    inner = [x for x in gc.get_referents(iterator) for x in (x if type(x) is tuple else [x])]
    return fields, [_progress(x) for x in inner if is_iterator(type(x))]


def _set_bytes(buffer: Any, data: bytes) -> None:
    buffer[:] = array.array(buffer.typecode, data) if isinstance(buffer, array.array) else data


def _set_elements(elements: Any, state: Any) -> None:
    if elements.shape == state[0]:
        elements[...] = np.frombuffer(state[1], elements.dtype).reshape(state[0])


def _set_stream(stream: Any, state: Any) -> None:
    if stream.closed:
        return
    stream.seek(0)
    stream.truncate()
    stream.write(state[0])
    stream.seek(state[1])


def _file_position(file: Any) -> Any:
    try:
        return file.tell() if file.readable() else None
    except (OSError, ValueError):  # it is a pipe, closed, or being iterated over
        return None


def _checksum(elements: Any) -> int:
    return zlib.crc32(elements.ravel("K").view(np.uint8))


_RANDOM = "a generator of random numbers"
SMALL_ARRAY = Access("the NumPy array", lambda x: (x.shape, x.tobytes()), _set_elements)
LARGE_ARRAY = Access("the NumPy array", _checksum)
_OBJECT_ARRAY = Access("the NumPy array", lambda x: x.tobytes())
ITERATOR = Access("the iterator", _progress)
_BUFFER = Access("the buffer", bytes, _set_bytes)
_MEMORY = Access("the buffer", lambda x: getattr(x, "closed", False) or zlib.crc32(bytes(x)))
_STREAM = Access("the stream", lambda x: x.closed or (x.getvalue(), x.tell()), _set_stream)
_FILE = Access("the file", _file_position)
_PYTHONS_RANDOM = Access(_RANDOM, lambda x: x.getstate(), lambda x, state: x.setstate(state))


def _numpy_state(generator: Any) -> Any:
    """In a form that `==` compares."""
    import pickle

    is_old = hasattr(generator, "get_state")
    state = generator.get_state(legacy=False) if is_old else generator.bit_generator.state
    return pickle.dumps(state)


def _set_numpy_state(generator: Any, state: bytes) -> None:
    import pickle

    if hasattr(generator, "set_state"):
        generator.set_state(pickle.loads(state))
    else:
        generator.bit_generator.state = pickle.loads(state)


def _pickled(value: Any) -> Any:
    import pickle

    try:
        getter: Any = type(value).__getstate__
        return pickle.dumps(value if getter is object.__getstate__ else getter(value))
    except Exception:  # it does not show its state
        return None


_NUMPYS_RANDOM = Access(_RANDOM, _numpy_state, _set_numpy_state)
EXTENSION = Access("the object", _pickled)
# If the code names a method of an object that shows no state, each reading finds it changed.
OPAQUE = Access("the extension's object", lambda x: object())


@cached_by_class
def native_methods(kind: type) -> frozenset[str]:
    """Of the classes from extensions that it derives from."""
    found: set[str] = set()
    for base in kind.__mro__:
        package = str(base.__module__).partition(".")[0]
        is_known = package in _STATELESS and not (package == "builtins" and base.__flags__ & _HEAP_TYPE)
        kinds = {type(x) for x in vars(base).values()}
        if not is_known and not kinds.isdisjoint(_NATIVE):
            found.update(name for name, x in vars(base).items() if callable(x))
    return frozenset(found)


def is_random(access: Access) -> bool:
    return access.what is _RANDOM


def access_to(kind: type) -> Access | None:
    """For any class but NumPy's array."""
    names = {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
    if "random.Random" in names:
        return None if "random.SystemRandom" in names else _PYTHONS_RANDOM
    if not names.isdisjoint(("numpy.random.mtrand.RandomState", "numpy.random._generator.Generator")):
        return _NUMPYS_RANDOM
    if issubclass(kind, io.IOBase):
        return _STREAM if kind in (io.StringIO, io.BytesIO) else _FILE
    if issubclass(kind, bytearray | array.array):
        return _BUFFER
    if is_iterator(kind):
        return ITERATOR
    if kind is memoryview or "mmap.mmap" in names or "_ctypes._CData" in names:
        return _MEMORY
    if not native_methods(kind) or issubclass(kind, (np.ndarray, np.generic, np.dtype, np.ufunc)):
        return None
    return None if is_torchs(kind, "Tensor") else EXTENSION


def access_to_array(elements: Any) -> Access | None:
    if not elements.flags.writeable:
        return None
    if elements.dtype.hasobject:
        return _OBJECT_ARRAY
    return SMALL_ARRAY if elements.nbytes <= LARGEST_ARRAY else LARGE_ARRAY


def global_generators() -> list[Any]:
    """Those behind `random.random` and `numpy.random.rand`, if they have been imported."""
    modules = (sys.modules.get(name) for name in ("random", "numpy.random"))
    return [module.random.__self__ for module in modules if module is not None]


class Writing(enum.IntEnum):
    """Whether some code may write to an array. Large ones are read for a checksum only if it may."""

    NEVER = 0
    TO_VARIABLES = 1  # as in `x += 1`
    TO_ITEMS = 2


@cached(most=4096)
def writing_of(code: types.CodeType) -> Writing:
    found = Writing.NEVER
    for inner in codes_in(code):
        has_out = any(type(x) is tuple and "out" in x for x in inner.co_consts)
        if has_out or not _CHANGING_ARRAYS.isdisjoint(inner.co_names):
            return Writing.TO_ITEMS
        aliases = set()  # of attributes and globals
        for step, after in itertools.pairwise(dis.get_instructions(inner)):
            target = after.argval[0] if type(after.argval) is tuple and after.argval else after.argval
            if step.opname in ("STORE_SUBSCR", "STORE_SLICE"):
                return Writing.TO_ITEMS
            if step.opname == "BINARY_OP" and step.argrepr.endswith("="):
                if not after.opname.startswith("STORE_FAST") or target in aliases:
                    return Writing.TO_ITEMS
                found = Writing.TO_VARIABLES
            elif after.opname.startswith("STORE_FAST") and not step.opname.startswith(("CALL", "LOAD_FAST")):
                aliases.update([target] if step.opname != "BINARY_OP" or step.argrepr == "[]" else [])
    return found
