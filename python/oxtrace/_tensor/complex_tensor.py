"""Complex tensors, which ONNX cannot compute with, as two real ones.

The core knows nothing of them. It refuses a call that has a complex operand, and then offers it to `retry`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import DTypeError
from oxtrace._tensor.lowering import FUNCTIONS, convert, floating, own_tensor, tensor_of, where

Parts: TypeAlias = tuple[Any, Any]  # the second is None for a real operand


class ComplexTensor:
    """A complex tensor in a trace. It has the common methods of a Tensor; `view_as_real` gives one."""

    __slots__ = ("_imag", "real")
    __array_ufunc__ = None
    _is_torch_like = True

    def __init__(self, real: Tensor, imag: Tensor) -> None:
        self.real, self._imag = real, imag

    @property
    def imag(self) -> Tensor:
        # The real part stands for the memory of both, so that one check sees every write.
        return _core.possible_alias(self._imag, self.real)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.real.dtype, np.complex64)

    def resolve_conj(self) -> ComplexTensor:
        return self

    def is_complex(self) -> bool:
        return True

    def is_floating_point(self) -> bool:
        return False

    def __oxtrace_tensor__(self) -> NoReturn:
        raise DTypeError(f"{self!r} cannot be used here; take `oxtrace.view_as_real` of it, or a part")

    def __repr__(self) -> str:
        return f"ComplexTensor({self.dtype}{list(self.shape)})"

    def __len__(self) -> int:
        return len(self.real)

    def __bool__(self) -> bool:
        return bool(call("ne", self, 0))

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dim", "numel", "device", "requires_grad", "is_cuda"):
            return getattr(self.real, name)
        if name in ("T", "mT", "data"):
            return ComplexTensor(getattr(self.real, name), getattr(self._imag, name))
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"a complex tensor has no attribute {name!r}")
        return functools.partial(call, name, self)

    def __getitem__(self, key: Any) -> ComplexTensor:
        return ComplexTensor(self.real[key], self._imag[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        real, imag = (part.clone() if type(part) is Tensor else part for part in parts_of(value))
        self.real[key], self._imag[key] = real, 0 if imag is None else imag


def is_complex(value: Any) -> bool:
    return isinstance(value, complex) or getattr(getattr(value, "dtype", None), "kind", None) == "c"


def tensor_or_complex(value: Any) -> Any:
    """What `own_tensor` gives, also for a complex array."""
    if type(value) is ComplexTensor:
        return value
    if not is_complex(value) or type(value) is Tensor:
        return own_tensor(value)
    if hasattr(type(value), "_use"):  # a parameter
        return value._use(lambda tensor: tensor)
    array = np.asarray(value, np.complex64 if type(value) is complex else None)
    return ComplexTensor(own_tensor(array.real), own_tensor(array.imag))


def _complex_among(given: list[Any]) -> list[Any]:
    """The complex values and dtypes among arguments, and in those that are lists."""
    given = given + [item for items in given if type(items) in (list, tuple) for item in items]
    return [x for x in given if _real_dtype(x) is not None or (type(x) is not Tensor and is_complex(x))]


def parts_of(value: Any) -> Parts:
    if isinstance(value, complex | np.complexfloating):
        return float(value.real), float(value.imag)
    if isinstance(value, np.dtype):
        raise DTypeError(f"a tensor or a number is needed here, not the dtype {value}")
    if not is_complex(value) and _complex_among([value]):
        raise DTypeError(f"a tensor or a number is needed here, not a {type(value).__name__}")
    if not is_complex(value):
        return value, None
    if type(value) is Tensor:
        raise DTypeError(f"ONNX cannot compute with {value!r}; pass its parts, and use oxtrace.complex")
    value = tensor_or_complex(value)
    return value.real, value._imag


def tensor_parts(value: Any) -> Parts:
    """For an operand whose parts must be tensors, even if it is a Python number."""
    return parts_of(tensor_or_complex(value))


def joined(real: Any, imag: Any) -> ComplexTensor:
    """A new tensor, of parts that may be numbers or differ in shape and dtype."""
    dtype = _core.result_type(real, 0.0 if imag is None else imag)
    dtype = dtype if dtype == np.float64 else np.dtype(np.float32)
    parts = FUNCTIONS["broadcast_tensors"](convert(real, dtype), convert(0 if imag is None else imag, dtype))
    return ComplexTensor(*(_core.as_tensor(part, None).clone() for part in parts))


def _multilinear(function: Callable[..., Any], *operands: Any) -> ComplexTensor:
    """A product, multiplied out: a term with k imaginary factors counts i ** k times."""
    sums: list[Any] = [None, None]
    choices = [[(k, part) for k, part in enumerate(parts_of(x)) if part is not None] for x in operands]
    for factors in itertools.product(*choices):
        turns = sum(k for k, _ in factors)
        term, earlier = function(*(part for _, part in factors)), sums[turns % 2]
        if turns % 4 < 2:
            sums[turns % 2] = term if earlier is None else earlier + term
        else:
            sums[turns % 2] = -term if earlier is None else earlier - term
    return joined(*sums)


def _add(input: Any, other: Any, *, alpha: Any = 1) -> ComplexTensor:
    (a, b), (c, d) = parts_of(input), parts_of(other if alpha == 1 else other * alpha)
    return joined(a + c, d if b is None else b if d is None else b + d)


def _div(input: Any, other: Any) -> ComplexTensor:
    (a, b), (c, d) = parts_of(input), parts_of(other)
    if d is None:
        return joined(a / c, b / c)
    size = FUNCTIONS["hypot"](c, d) if type(c) is Tensor else abs(other)  # whose square may overflow
    unit = ComplexTensor(c / size, -d / size) if type(c) is Tensor else other.conjugate() / size
    return _div(call("mul", input, unit), size)


def _abs(input: Any) -> Tensor:
    real, imag = tensor_parts(input)
    if real.dtype == np.float64:
        return tensor_of(real.hypot(imag))
    return tensor_of((real.double().square() + imag.double().square()).sqrt().float())  # no square overflows


def _angle(input: Any) -> Tensor:
    real, imag = tensor_parts(input)
    return tensor_of(imag.atan2(real))


def polar_form(size: Any, angle: Any) -> ComplexTensor:
    angle = floating(angle)
    return joined(angle.cos() * size, angle.sin() * size)


def _exp(input: Any) -> ComplexTensor:
    real, imag = tensor_parts(input)
    return polar_form(real.exp(), imag)


def _pow(input: Any, exponent: Any) -> ComplexTensor:
    if type(exponent) not in (int, float):
        raise DTypeError("a complex tensor can be raised only to a real Python number")
    if exponent == 2:
        return _multilinear(FUNCTIONS["mul"], input, input)
    return polar_form(_abs(input) ** exponent, _angle(input) * exponent)


def _conj(input: Any) -> ComplexTensor:
    real, imag = tensor_parts(input)
    return ComplexTensor(_core.possible_alias(real, real), _core.possible_alias(-imag, imag))


def _in_step(function: Callable[..., Any], *operands: Any) -> list[Any]:
    """The function of all real parts, and of all imaginary ones."""
    parts = [parts_of(x if is_complex(x) else joined(x, None)) for x in operands]
    return [function(*same_parts) for same_parts in zip(*parts, strict=True)]


def _equal(input: Any, other: Any) -> Tensor:
    real, imag = _in_step(FUNCTIONS["eq"], input, other)
    return tensor_of(real & imag)


def _real_dtype(dtype: Any) -> Any:
    """None unless it is a complex dtype."""
    return np.finfo(dtype).dtype if isinstance(dtype, np.dtype) and dtype.kind == "c" else None


def _to(input: Any, *args: Any, dtype: Any = None, copy: bool = False, **ignored: Any) -> Any:
    input = tensor_or_complex(input)
    dtypes = [getattr(x, "dtype", x) for x in (*args, dtype)]
    dtype = next((x for x in dtypes if isinstance(x, np.dtype)), input.dtype)
    real, imag = parts_of(input)
    if dtype == input.dtype and not copy:
        return input
    if (part := _real_dtype(dtype)) is None:  # as in PyTorch, the imaginary part is dropped
        return input != 0 if dtype == np.bool_ else real.to(dtype, copy=True)
    return joined(convert(real, part), None if imag is None else convert(imag, part))


def _as_tensor(data: Any, dtype: Any = None, **options: Any) -> Any:
    """A complex array stays a Tensor, which a graph can hold as a constant."""
    return _to(data, dtype, **options) if type(data) is ComplexTensor else NotImplemented


def _where(condition: Any, input: Any, other: Any) -> ComplexTensor:
    return joined(*_in_step(functools.partial(where, tensor_of(condition)), input, other))


def _copy(input: ComplexTensor, source: Any) -> ComplexTensor:
    input[...] = source
    return input


def _joining(name: str, tensors: Any, *args: Any, **kwargs: Any) -> ComplexTensor:
    if not any(map(is_complex, tensors)):
        raise DTypeError(f"{name} takes a complex value only among its tensors")
    return joined(*_in_step(lambda *parts: FUNCTIONS[name](parts, *args, **kwargs), *tensors))


def _einsum(equation: str, *listed: Any, operands: Any = ()) -> ComplexTensor:
    if not isinstance(equation, str):
        raise DTypeError(f"einsum's equation is a string, not {equation!r}")
    if listed:
        operands = listed[0] if isinstance(listed[0], list | tuple) else listed
    return _multilinear(functools.partial(FUNCTIONS["einsum"], equation), *operands)


def _filled(name: str, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """`zeros`, `ones_like`, `new_zeros` and their like."""
    dtype = tensor_or_complex(args[0]).dtype if dtype is None else _core.as_dtype(dtype)
    is_real = (part := _real_dtype(dtype)) is None
    real = FUNCTIONS[name](*(parts_of(x)[0] for x in args), dtype=dtype if is_real else part, **kwargs)
    return real if is_real else joined(real, None)


def _part_by_part(name: str, input: Any, *args: Any, **kwargs: Any) -> Any:
    def of(part: Tensor) -> Any:
        result = getattr(part, name)(*(parts_of(x)[0] if name.endswith("_as") else x for x in args), **kwargs)
        return _core.possible_alias(result, part) if name in _VIEW_OR_COPY else result

    if not is_complex(input) or any(isinstance(x, np.dtype) for x in (*args, *kwargs.values())):
        raise DTypeError(f"{name} cannot take these arguments with a complex tensor")
    real, imag = map(of, tensor_parts(input))
    return ComplexTensor(real, imag) if type(real) is Tensor else tuple(map(ComplexTensor, real, imag))


# Which it is depends on PyTorch's strides, and those of the parts are others.
_VIEW_OR_COPY = ("contiguous", "flatten", "ravel", "reshape", "reshape_as")
_PART_BY_PART = """
    broadcast_to chunk clone cpu cumsum detach diagonal expand expand_as flip gather index_select mean movedim
    narrow neg permute repeat repeat_interleave roll select split squeeze sum swapaxes t tile transpose
    tril triu unbind unflatten unsqueeze view view_as
"""
_FILLED = {"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros"}
_FILLED |= {name: name for name in ("zeros", "ones", "zeros_like", "ones_like", "new_zeros", "new_ones")}
LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_part_by_part, name) for name in (*_PART_BY_PART.split(), *_VIEW_OR_COPY)},
    **{name: functools.partial(_filled, real_name) for name, real_name in _FILLED.items()},
    **{name: functools.partial(_joining, name) for name in ("cat", "stack")},
    **dict.fromkeys(["to", "type", "type_as"], _to),
    **dict.fromkeys(["as_tensor", "asarray", "from_numpy"], _as_tensor),
    "tensor": functools.partial(_as_tensor, copy=True),
    "abs": _abs,
    "add": _add,
    "angle": _angle,
    "bmm": lambda a, b: _multilinear(FUNCTIONS["bmm"], a, b),
    "concat": functools.partial(_joining, "cat"),
    "conj": _conj,
    "copy_": _copy,
    "div": _div,
    "einsum": _einsum,
    "eq": _equal,
    "exp": _exp,
    "float": lambda input: _to(input, np.dtype(np.float32)),
    "log": lambda input: joined(_abs(input).log(), _angle(input)),
    "matmul": lambda a, b: _multilinear(FUNCTIONS["matmul"], a, b),
    "mm": lambda a, b: _multilinear(FUNCTIONS["mm"], a, b),
    "mul": lambda a, b: _multilinear(FUNCTIONS["mul"], a, b),
    "ne": lambda a, b: ~_equal(a, b),
    "outer": lambda a, b: _multilinear(FUNCTIONS["outer"], a, b),
    "pow": _pow,
    "sqrt": lambda input: _pow(input, 0.5),
    "square": lambda input: _pow(input, 2),
    "sub": lambda a, b, *, alpha=1: _add(a, b, alpha=-alpha),
    "where": _where,
}


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's function or method of this name, with a complex argument."""
    if name in ("add_", "sub_", "mul_", "div_") and type(args[0]) is ComplexTensor:
        return _copy(args[0], call(name[:-1], *args, **kwargs))
    if name not in LOWERINGS or (name == "where" and is_complex(args[0])):
        raise DTypeError(
            f"{name} takes no complex tensor; compute with `.real` and `.imag`, or `view_as_real`"
        )
    return _core.atomically(LOWERINGS[name], *args, **kwargs)


def retry(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """For a call that the core refused. NotImplemented lets its error stand."""
    found = _complex_among([*args, *kwargs.values()])
    is_ours = name in LOWERINGS or any(type(x) is ComplexTensor for x in found)
    return call(name, *args, **kwargs) if found and is_ours else NotImplemented


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *other: call(name, *other, self) if is_reflected else call(name, self, *other)


for _name in ("abs", "add", "div", "eq", "matmul", "mul", "ne", "neg", "pow", "sub"):
    _special = _name.replace("div", "truediv")
    setattr(ComplexTensor, f"__{_special}__", _operator(_name))
    if _name in ("add", "div", "matmul", "mul", "sub"):
        setattr(ComplexTensor, f"__r{_special}__", _operator(_name, is_reflected=True))
    if _name in ("add", "div", "mul", "sub"):
        setattr(ComplexTensor, f"__i{_special}__", _operator(f"{_name}_"))
