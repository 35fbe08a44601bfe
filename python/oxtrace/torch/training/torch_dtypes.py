"""How torch holds ONNX's dtypes."""

from __future__ import annotations

from typing import Any

import ml_dtypes  # noqa: F401  # names its dtypes to NumPy
import numpy as np
import torch
from onnx_ir import DataType

from oxtrace.torch._from_numpy import as_torch

_COMPUTED = "float32 float64 float16 bfloat16 int8 uint8 int16 int32 int64 bool"
_ONLY_STORED = "uint16 uint32 uint64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"


def _by_name(names: str) -> dict[int, torch.dtype]:
    return {DataType.from_numpy(np.dtype(name)): getattr(torch, name) for name in names.split()}


COMPUTED = _by_name(_COMPUTED)
# Each of these takes a byte.
SUB_BYTE: dict[int, torch.dtype] = {
    DataType.INT4: torch.int8,
    DataType.UINT4: torch.uint8,
    DataType.INT2: torch.int8,
    DataType.UINT2: torch.uint8,
}
# torch converts and moves the rest, but has little arithmetic for them.
HELD = COMPUTED | SUB_BYTE | _by_name(_ONLY_STORED)


def held(array: Any) -> torch.Tensor:
    """A copy of an array, in the dtype that holds it."""
    return as_torch(array.astype(array.dtype.name[:-1] + "8") if is_sub_byte(array) else array)


def is_sub_byte(array: Any) -> bool:
    return array.dtype.name in ("int4", "uint4", "int2", "uint2")


def limits(dtype: int) -> tuple[float, float]:
    """The least and the greatest finite value."""
    return float(DataType(dtype).min), float(DataType(dtype).max)


def widened(x: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """In that precision or more."""
    return x.to(torch.promote_types(x.dtype, dtype))


def narrowed(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Keeps what is finite finite, as a mask made of the least float32 needs in float16."""
    top = torch.finfo(dtype).max
    if top < torch.finfo(x.dtype).max:
        x = torch.where(x.isinf(), x, x.clamp(-top, top))
    return x.to(dtype)
