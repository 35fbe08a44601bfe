"""All that the C core calls in Python. Each function is imported when it is first needed."""

from __future__ import annotations

import importlib
from typing import Any

# For each name, the module that has the function, and its name there if that is another.
CALLBACKS = {
    "with_items": "_tree",
    "values_like": "_tree",
    "as_array": "_data.arrays",
    "as_operand": "_data.arrays",
    "constant": "_data.borrowed",
    "dtype_name": "_data.dtypes",
    "numpy_dtype": "_data.dtypes",
    "call_with_bodies": "_ops.body_ops",
    "Condition": "_ops.conditions",
    "typing_rule": "_ops.domains",
    "on_bits": "_ops.integers",
    "dim_bit_length": "_ops.integers",
    "op_signature": "_ops.help:signature",
    "op_docstring": "_ops.help:docstring",
    "retry_as_complex": "_tensor.complex_tensor:retry",
    "by_formula": "_tensor.formulas",
    "get_item": "_tensor.indexing",
    "set_item": "_tensor.indexing",
    "construct": "_tensor.placement",
    "einsum_of_one": "_tensor.products",
    "call_on_own_tensor": "_tensor.spelling",
    "call_respelled": "_tensor.spelling",
    "function_signature": "_tensor.spelling:signature",
    "function_docstring": "_tensor.docstrings:docstring",
    "producer": "_inspect.nodes",
    "users": "_inspect.nodes",
    "meet_unknown": "_flow.state",
    "apparent_class": "_flow.as_python",
    "check_text": "_flow.as_python",
    "check_hash": "_flow.as_python",
    "for_arithmetic": "_flow.as_python",
    "integer_power": "_flow.as_python",
    "call_untraced": "_compute.constants",
    "call_op": "_compute.eager",
    "check_declared": "_compute.examples",
    "numpy": "_compute.examples",
    "shown": "_compute.examples",
    # Not for the core: a comparison of sizes may be settled by the branch that the code is in.
    "known_truth": "_flow.state",
    # Nor this: `nn.Sequential` takes torch's modules, and their adapter is built on `nn`.
    "wrap_torch": "torch:wrap",
    # Nor this: a call outside a trace gives a view of a torch tensor as a parameter's alias.
    "Parameter": "nn._parameter",
}


def __getattr__(name: str) -> Any:
    if name not in CALLBACKS:
        raise AttributeError(name)
    module, _, function = CALLBACKS[name].partition(":")
    globals()[name] = getattr(importlib.import_module(f"oxtrace.{module}"), function or name)
    return globals()[name]
