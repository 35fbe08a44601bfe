"""The names that `oxtrace` shares with `torch`."""

import math

import numpy as np

from oxtrace._tensor import placement, shapes
from oxtrace._tensor.table import TOP_LEVEL

_PLAIN_DTYPES = (
    "bool complex64 complex128 float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
)
_DTYPES = {name: name for name in _PLAIN_DTYPES.split()} | {
    "cfloat": "complex64",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
    "short": "int16",
}
# These take ml_dtypes, so the package makes them on first use.
LAZY_DTYPES = (
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "int4",
    "uint4",
)
_FROM_PLACEMENT = """
    are_deterministic_algorithms_enabled autocast device finfo get_default_device get_default_dtype iinfo
    is_autocast_enabled is_complex is_floating_point is_grad_enabled is_tensor no_grad numel
"""

_NAMES = {
    **TOP_LEVEL,
    **{name: np.dtype(dtype) for name, dtype in _DTYPES.items()},
    **{name: getattr(placement, name) for name in _FROM_PLACEMENT.split()},
    **dict.fromkeys(("enable_grad", "set_grad_enabled"), placement.enable_grad),
    "inference_mode": placement.no_grad,
    "compile": placement.no_effect,
    **{kind: placement.tensor_kind(kind, dtype) for kind, dtype in placement.TENSOR_KINDS.items()},
    **dict.fromkeys(("contiguous_format", "legacy_contiguous_format", "newaxis", "preserve_format")),
    "channels_last": "channels_last",
    "Size": tuple,
    "broadcast_shapes": shapes.broadcast_shapes,
    "dtype": np.dtype,
    "e": math.e,
    "inf": math.inf,
    "nan": math.nan,
    "pi": math.pi,
}
__all__ = sorted(_NAMES)
globals().update(_NAMES)
