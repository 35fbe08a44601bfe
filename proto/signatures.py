"""Operator signatures as the pinned onnx and onnxruntime declare them, in one form."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

OLDEST_OPSET = 7
NO_END = 2**31 - 1

RUNTIME_DOMAIN = "com.microsoft"

# Attributes that became an input under another name.
RENAMED_TO_INPUT = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}


@dataclass(frozen=True)
class Formal:
    name: str
    variable: str
    types: frozenset[str]
    is_optional: bool
    is_variadic: bool
    is_homogeneous: bool


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: int
    is_required: bool
    default: Any


@dataclass(frozen=True)
class Signature:
    domain: str
    name: str
    since: int
    until: int
    is_removed: bool
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: tuple[Attribute, ...]
    min_inputs: int
    min_outputs: int

    def input_position(self, attribute: str) -> int | None:
        """Where this version takes as an input what another takes as that attribute."""
        name = RENAMED_TO_INPUT.get((self.name, attribute), attribute)
        return next((i for i, formal in enumerate(self.inputs) if formal.name == name), None)


def is_of_runtime(op: Any) -> bool:
    """Whether a schema or signature is onnxruntime's own. It keeps one of those in the default domain."""
    return op.domain == RUNTIME_DOMAIN or (op.domain, op.name) == ("", "SimplifiedLayerNormalization")


def _formal(formal: Any) -> Formal:
    from_onnx = isinstance(formal, onnx.defs.OpSchema.FormalParameter)
    return Formal(
        formal.name,
        formal.type_str if from_onnx else formal.typeStr,
        frozenset(name.replace(" ", "") for name in formal.types),
        formal.option.name == "Optional",
        formal.option.name == "Variadic",
        formal.is_homogeneous if from_onnx else formal.isHomogeneous,
    )


def _attribute(attribute: Any) -> Attribute:
    default = onnx.AttributeProto.FromString(attribute._default_value)
    value = onnx.helper.get_attribute_value(default) if default.type else None
    return Attribute(attribute.name, int(attribute.type), attribute.required, value)


def _signature(schema: Any, until: int) -> Signature:
    return Signature(
        schema.domain,
        schema.name,
        schema.since_version,
        until,
        schema.deprecated,
        tuple(map(_formal, schema.inputs)),
        tuple(map(_formal, schema.outputs)),
        tuple(_attribute(attribute) for _, attribute in sorted(schema.attributes.items())),
        schema.min_input,
        schema.min_output,
    )


def histories() -> list[list[Signature]]:
    """For each operator, by domain and name, its versions from the oldest that is supported."""
    schemas = onnx.defs.get_all_schemas_with_history()
    schemas += filter(is_of_runtime, runtime.get_all_operator_schema())
    schemas.sort(key=lambda s: (s.domain, s.name, s.since_version))
    result = []
    for (domain, _), group in itertools.groupby(schemas, lambda s: (s.domain, s.name)):
        versions = list(group)
        ends = [later.since_version - 1 for later in versions[1:]] + [NO_END]
        signatures = map(_signature, versions, ends)
        result.append([s for s in signatures if domain or s.until >= OLDEST_OPSET])
    return result
