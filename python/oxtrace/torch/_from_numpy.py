"""Arrays as torch tensors."""

from typing import Any

import numpy as np
import torch


def as_torch(array: Any) -> torch.Tensor:
    """A copy of an array, also of a dtype that NumPy has only through ml_dtypes."""
    array = np.array(array, order="C")
    if array.dtype.kind in "biufc" and array.dtype.isbuiltin != 2:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))
