"""Functions with a derivative of their own, of which a model needs only the forward half."""

from __future__ import annotations

from typing import Any

from oxtrace._ops.detached import mark_detached
from oxtrace._tensor.placement import is_tensor, unchanged

once_differentiable = unchanged


class FunctionCtx:
    """The `ctx` of a Function's `forward`. It keeps what it is given, and no input needs a gradient."""

    saved_tensors: tuple[Any, ...] = ()

    def __init__(self, count: int) -> None:
        self.needs_input_grad = (False,) * count

    def save_for_backward(self, *tensors: Any) -> None:
        """Keeps the tensors as `saved_tensors`."""
        self.saved_tensors = tensors

    def mark_dirty(self, *args: Any) -> None:
        """Does nothing, since it only concerns gradients."""

    mark_non_differentiable = save_for_forward = set_materialize_grads = mark_dirty


class Function:
    """Subclass it with a static `forward`, and call `apply`. `backward` and `symbolic` are never called."""

    forward: Any

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Calls `forward`: with a `ctx` first, unless the class has a `setup_context`."""
        context = () if hasattr(cls, "setup_context") else (FunctionCtx(len(args)),)
        result = cls.forward(*context, *args, **kwargs)
        mark_detached(result)  # its `backward` need not be its derivative
        return result


class _VariableKind(type):
    def __call__(cls, data: Any, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data.detach()

    def __instancecheck__(cls, value: object) -> bool:
        return is_tensor(value)


class Variable(metaclass=_VariableKind):
    """PyTorch's old wrapper of a tensor. Calling it gives a view of the tensor."""
