"""Writes the type stub of `oxtrace.op`, from which `help` and `inspect.signature` are served too."""

from __future__ import annotations

import itertools
import keyword
from typing import Any

import numpy as np
from signatures import OLDEST_OPSET, RUNTIME_DOMAIN, Attribute, Signature, is_of_runtime

HEADER = """\
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, type_check_only

from oxtrace._core import Tensor

_Input: TypeAlias = Any  # a Tensor, a Dim, an array, a torch tensor, a number, or a list of those
"""
# By ONNX's number for the kind of attribute.
ANNOTATIONS = {
    1: "float",
    2: "int",
    3: "str",
    5: "Callable[..., Any]",
    6: "Sequence[float]",
    7: "Sequence[int]",
    8: "Sequence[str]",
}
DTYPE_ATTRIBUTES = {
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "stash_type",
    "precision",
    "softmax_precision",
}


def _default(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_default, value))
    if isinstance(value, float):
        return float(str(np.float32(value))) if np.isfinite(value) else None
    return value.decode() if isinstance(value, bytes) else value if isinstance(value, int) else None


def _keyword(attribute: Attribute, is_required: bool) -> str:
    annotation = "Any" if attribute.name in DTYPE_ATTRIBUTES else ANNOTATIONS.get(attribute.kind, "Any")
    if is_required:
        return f"{attribute.name}: {annotation}"
    return f"{attribute.name}: {annotation} | None = {_default(attribute.default)!r}"


def _parameters(history: list[Signature]) -> list[str]:
    """Those of the newest version, and as keywords the attributes that only older ones have."""
    newest = history[-1]
    attributes = {a.name: a for s in history for a in s.attributes}
    aliased = {newest.input_position(name) for name in attributes.keys() - {f.name for f in newest.inputs}}
    parameters, has_default = [], False
    for position, formal in enumerate(newest.inputs):
        has_default |= formal.is_optional or position in aliased
        attributes.pop(formal.name, None)
        plain = (
            f"{formal.name}{'_' * keyword.iskeyword(formal.name)}: _Input{' = None' if has_default else ''}"
        )
        parameters.append(f"*{formal.name}: _Input" if formal.is_variadic else plain)
        parameters += ["/"] * keyword.iskeyword(formal.name)  # Python cannot spell it as a keyword
    if not (newest.inputs and newest.inputs[-1].is_variadic):
        parameters.append("*")
    for name, attribute in sorted(attributes.items()):
        is_required = all(any(a.name == name and a.is_required for a in s.attributes) for s in history)
        parameters.append(_keyword(attribute, is_required))
    return [*parameters, "_outputs: int | None = None"]


def _result(signature: Signature) -> str:
    if any(formal.is_optional or formal.is_variadic for formal in signature.outputs):
        return "Any"
    return (
        "Tensor"
        if len(signature.outputs) == 1
        else f"tuple[{', '.join(['Tensor'] * len(signature.outputs))}]"
    )


def _docstring(history: list[Signature]) -> str:
    newest = history[-1]
    versions = ", ".join(str(s.since if s.domain else max(s.since, OLDEST_OPSET)) for s in history)
    ending = f"; removed after {newest.until}" if newest.until < 2**16 else ""
    outputs = ", ".join(
        f"{'*' * f.is_variadic}{f.name}{' (optional)' * f.is_optional}" for f in newest.outputs
    )
    return (
        f"{newest.name} of {newest.domain or 'ai.onnx'}, in versions {versions}{ending}. Outputs: {outputs}."
    )


def _function(history: list[Signature]) -> list[str]:
    history = [signature for signature in history if not signature.is_removed]
    return [
        f"def {history[-1].name}({', '.join(_parameters(history))}) -> {_result(history[-1])}:",
        f'    """{_docstring(history)}"""',
    ]


def stub(histories: list[list[Signature]]) -> str:
    """The standard ops as functions; those of each other domain in a class that exists only here."""

    def group(history: list[Signature]) -> str:
        domain = RUNTIME_DOMAIN if is_of_runtime(history[0]) else history[0].domain
        return "" if domain == "ai.onnx.ml" else domain

    names = sorted(history[0].name for history in histories if not group(history))
    lines = [HEADER, f"__all__ = {names!r}", ""]
    for domain, members in itertools.groupby(sorted(histories, key=group), group):
        lines += ["", "@type_check_only", f"class _{domain.replace('.', '_')}:"] if domain else []
        for history in members:
            lines += (
                [f"    {line}" for line in ("@staticmethod", *_function(history))]
                if domain
                else _function(history)
            )
    return "\n".join(lines) + "\n"
