"""Gives each function its spellings: as a method, as an in-place method and at the top level."""

from __future__ import annotations

import sys
from typing import Any

from oxtrace import _callbacks, _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError
from oxtrace._tensor import (
    factories,
    indexing,
    placement,
    pointwise,
    products,
    reductions,
    scatter,
    search,
    shapes,
    spectral,
)
from oxtrace._tensor.lowering import FUNCTIONS

_REGISTERED = (
    factories,
    placement,
    indexing,
    pointwise,
    products,
    reductions,
    scatter,
    search,
    shapes,
    spectral,
)

SYNONYMS = {
    "abs": "absolute",
    "acos": "arccos",
    "acosh": "arccosh",
    "as_tensor": "asarray from_numpy",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "cat": "concat concatenate",
    "clamp": "clip",
    "cpu": "cuda requires_grad_",
    "div": "divide true_divide",
    "expand": "broadcast_to",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "movedim": "moveaxis",
    "mul": "multiply",
    "ne": "not_equal",
    "neg": "negative",
    "new_zeros": "new_empty",
    "nonzero": "argwhere",
    "outer": "ger",
    "sign": "sgn",
    "split": "split_with_sizes",
    "sub": "subtract",
    "transpose": "swapaxes swapdims",
    "trunc": "fix",
    "unsqueeze": "expand_dims",
    "vstack": "row_stack",
    "zeros": "empty",
    "zeros_like": "empty_like",
}

# A function whose first parameter is not `input` is no method, and neither is one for `*_like`.
_ALSO_METHODS = {"bitwise_left_shift", "bitwise_right_shift"}
_ONLY_METHODS = """
    T bfloat16 bool byte char copy_ cpu cuda detach_ double element_size exponential_ expand expand_as
    fill_diagonal float half int is_contiguous long new_empty new_full new_ones new_tensor new_zeros normal_
    repeat requires_grad_ reshape_as short tolist trace type type_as unfold uniform_ view view_as where_self
    zero_
"""
_IN_PLACE = """
    abs acos acosh add addcdiv addcmul addmm asin asinh atan atan2 atanh baddbmm bernoulli bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min
    copysign cos cosh cumprod cumsum div eq erf erfc erfinv exp exp2 expm1 fill fill_diagonal floor
    floor_divide fmod frac ge gt hypot index_add index_copy index_fill index_put le lerp log log10 log1p log2
    logical_and logical_not logical_or logical_xor logit lt masked_fill masked_scatter mul nan_to_num ne neg
    pow reciprocal relu remainder round rsqrt scatter scatter_add scatter_reduce sigmoid sign sin sinh sqrt
    square squeeze sub t tan tanh transpose tril triu trunc unsqueeze
"""


def _spell() -> tuple[dict[str, _core.Function], dict[str, _core.Function]]:
    functions, methods = {}, {}
    only_methods, in_place = set(_ONLY_METHODS.split()), set(_IN_PLACE.split())
    for own_name, function in FUNCTIONS.items():
        is_method = function._parameters[:1] == ("input",) or own_name in _ALSO_METHODS
        for name in (own_name, *SYNONYMS.get(own_name, "").split()):
            if name not in only_methods:
                functions[name] = function if name == own_name else function._variant(name, False, False)
            if is_method and not name.endswith("_like"):
                methods[name] = function._variant(name, True, False)
            if own_name in in_place:
                methods[f"{name}_"] = function._variant(f"{name}_", True, True)
    methods["where"] = methods.pop("where_self")._variant("where", True, False)
    for name in ("clamp_", "exp_", "neg_", "relu_", "sigmoid_", "sqrt_", "tanh_"):
        functions[name] = methods[name]._variant(name, False, True)
    return functions, methods


TOP_LEVEL, METHODS = _spell()
_CPU = placement.device()


def _new(self: Tensor, *args: Any) -> Any:
    """A tensor of this one's dtype: zeros of the given sizes, or the elements of a list or an array."""
    return placement.construct(self, *args)


def _torch_function(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Traces a function of torch itself that is given a Tensor, as happens in a library's activation."""
    torch, kwargs = sys.modules["torch"], kwargs or {}
    if getattr(function, "__qualname__", "").startswith(("Tensor.", "TensorBase.")):
        return NotImplemented  # so `torch_tensor + x` is left to x
    if any(isinstance(x, torch.nn.Parameter) for x in (*args, *kwargs.values())):
        raise ArgumentError(
            "a torch module with weights is called on a Tensor, and `load_state_dict` of an oxtrace module "
            "would not reach them; change the imports of its file too, or call it through oxtrace.torch.wrap"
        )
    return _callbacks.wrap_torch(function)(*args, **kwargs)


# Without a `doc`, a property would read its getter's, and so import all the docstrings.
_OTHER_ATTRIBUTES: dict[str, Any] = {
    "T": property(METHODS.pop("T"), doc="A view with the dims in reverse order."),
    "mT": property(
        lambda x: x.transpose(-2, -1) if x.dim() else x, doc="A view with the last two dims swapped."
    ),
    "data": property(METHODS["detach"], doc="A view of the whole tensor, as `detach` gives."),
    "real": property(TOP_LEVEL["real"], doc="The tensor itself, which has no imaginary part."),
    "device": property(lambda _: _CPU, doc="Always the CPU; the runtime decides where a graph runs."),
    "is_cpu": True,
    "is_cuda": False,
    "is_meta": False,
    "is_nested": False,
    "is_sparse": False,
    "requires_grad": property(lambda _: False, lambda _, wanted: None, doc="False, even if set."),
    "itemsize": property(METHODS["element_size"], doc="The bytes of one element."),
    "new": _new,
    "is_complex": placement.is_complex,
    "is_floating_point": placement.is_floating_point,
    "ndimension": Tensor.dim,
    "nelement": Tensor.numel,
    "__lshift__": METHODS["bitwise_left_shift"],
    "__rshift__": METHODS["bitwise_right_shift"],
    "__ilshift__": METHODS["bitwise_left_shift_"],
    "__irshift__": METHODS["bitwise_right_shift_"],
    "__rlshift__": lambda tensor, other: TOP_LEVEL["bitwise_left_shift"](other, tensor),
    "__rrshift__": lambda tensor, other: TOP_LEVEL["bitwise_right_shift"](other, tensor),
    "__reversed__": METHODS["flipud"],
    "__torch_function__": classmethod(_torch_function),
    "__copy__": METHODS["detach"],
    "__deepcopy__": lambda tensor, _: tensor.clone(),
}

for _name, _attribute in (METHODS | _OTHER_ATTRIBUTES).items():
    setattr(Tensor, _name, _attribute)
