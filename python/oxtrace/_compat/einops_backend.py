"""Lets einops work on tensors and parameters. It finds a backend among the subclasses of its own."""

from __future__ import annotations

from typing import Any

import numpy as np
from einops._backends import AbstractBackend

import oxtrace
from oxtrace._data.arrays import is_torch_tensor


class Backend(AbstractBackend):
    framework_name = "oxtrace"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return (
            oxtrace.is_tensor(tensor) and not isinstance(tensor, np.ndarray) and not is_torch_tensor(tensor)
        )

    def shape(self, x: Any) -> list[Any]:
        return list(x.shape)  # which einops cannot cache, and so hands no size of one graph to another

    def transpose(self, x: Any, axes: list[int]) -> Any:
        return x.permute(axes)

    def reduce(self, x: Any, operation: str, axes: tuple[int, ...]) -> Any:
        if operation == "prod":
            return x.movedim(axes, tuple(range(len(axes)))).flatten(0, len(axes) - 1).prod(0)
        return getattr(x, {"min": "amin", "max": "amax"}.get(operation, operation))(axes)

    def add_axis(self, x: Any, new_position: int) -> Any:
        return x.unsqueeze(new_position)

    def add_axes(self, x: Any, n_axes: int, pos2len: dict[int, Any]) -> Any:
        for position in sorted(pos2len):
            x = x.unsqueeze(position)
        return x.expand([pos2len.get(axis, -1) for axis in range(n_axes)])

    def stack_on_zeroth_dimension(self, tensors: list[Any]) -> Any:
        return oxtrace.stack(tensors)

    def concat(self, tensors: list[Any], axis: int) -> Any:
        return oxtrace.cat(tensors, axis)

    def is_float_type(self, x: Any) -> bool:
        return oxtrace.is_floating_point(x)

    def einsum(self, pattern: str, *x: Any) -> Any:
        return oxtrace.einsum(pattern, *x)
