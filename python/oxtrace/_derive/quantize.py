"""`Graph.quantize`. The forms and the kernels are the core's, in csrc/rewrite/quantize*.c."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from typing import Any

from oxtrace import _core
from oxtrace._data.dtypes import dtype_name
from oxtrace._derive.driver import G, derived
from oxtrace._derive.precision import Kept, kept_names
from oxtrace._errors import ArgumentError, BadValueError, DTypeError

_BITS = {"int8": 8, "int4": 4}
_USUAL_BLOCK = 32
_LONGEST_BLOCK = 1 << 30
_FIRST_WITH_BLOCKS = 21
_FIRST_WITH_INTEGER_PRODUCTS = 11


def _thread_count() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and len(limit) < 5 else os.cpu_count() or 1


def _block_size(given: Any, bits: int) -> int:
    """0 stands for a scale for each channel."""
    if given is None:
        return _USUAL_BLOCK if bits == 4 else 0
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise ArgumentError(f"block_size is an int, not {type(given).__name__}")
    if not 2 <= (size := operator.index(given)) <= _LONGEST_BLOCK:
        raise BadValueError(f"block_size is from 2 to 2^30, such as {_USUAL_BLOCK}, and not {size}")
    return size


def quantize(graph: G, dtype: Any, block_size: int | None, keep: Kept | Iterable[Kept]) -> G:
    name = dtype if isinstance(dtype, str) else dtype_name(_core.as_dtype(dtype))
    if name not in _BITS:
        hint = "; for floats, use to" if "float" in name else ""
        raise DTypeError(f"a graph can be quantized to 'int8' or 'int4', not {name!r}{hint}")
    block = _block_size(block_size, _BITS[name])
    opset = _FIRST_WITH_BLOCKS if block else _FIRST_WITH_INTEGER_PRODUCTS
    names = kept_names(graph, keep)
    return derived(graph, _core.derive_quantized, _BITS[name], block, names, _thread_count(), opset=opset)
