"""The spellings of a dtype. The core calls these once for each, and remembers the answer."""

from __future__ import annotations

from typing import Any

import numpy as np

from oxtrace._errors import DTypeError

_FROM_ML_DTYPES = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")


def dtype_name(dtype: Any) -> str:
    """NumPy's or ml_dtypes' name for it, or "string"."""
    if isinstance(dtype, np.integer) and int(dtype) > 0:
        from oxtrace._core import as_dtype

        dtype = as_dtype(int(dtype))
    elif type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str):
        if dtype == "float":
            raise DTypeError("'float' is float32 in ONNX but float64 in NumPy; say which")
        if dtype == "string" or dtype.startswith(_FROM_ML_DTYPES):
            return dtype
    try:
        # np.dtype would also take None, and any object that has a dtype.
        resolved = np.dtype(dtype) if isinstance(dtype, str | type | np.dtype) else None
    except (TypeError, ValueError, SyntaxError):
        resolved = None
    if resolved is None or (
        resolved.kind == "O" and isinstance(dtype, type) and dtype not in (object, np.object_)
    ):
        raise DTypeError(f"{dtype!r} is not a dtype")
    return "string" if resolved.kind in "OSUT" else resolved.name


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(_FROM_ML_DTYPES):
        import ml_dtypes

        narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return narrow
    return np.dtype(object if name == "string" else name)
