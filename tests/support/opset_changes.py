"""Finds the versions in which an operator changed by more than gaining types."""

import itertools

import onnx
from onnx import helper


def _prose(text):
    return " ".join((text or "").split())


def _formals(formals):
    return [(formal.name, formal.option, _prose(formal.description)) for formal in formals]


def _interface(schema):
    attributes = {
        name: (
            a.type,
            a.required,
            _prose(a.description),
            a.default_value.type and helper.get_attribute_value(a.default_value),
        )
        for name, a in schema.attributes.items()
    }
    return (
        schema.deprecated,
        _prose(schema.doc),
        attributes,
        _formals(schema.inputs),
        _formals(schema.outputs),
    )


def _narrows_types(old, new):
    pairs = list(zip([*old.inputs, *old.outputs], [*new.inputs, *new.outputs], strict=True))
    newly_tied = any(
        a_new.type_str == b_new.type_str and a_old.type_str != b_old.type_str
        for (a_old, a_new), (b_old, b_new) in itertools.combinations(pairs, 2)
    )
    return newly_tied or any(set(before.types) - set(after.types) for before, after in pairs)


def changes():
    """Each as "Op-version", from opset 8 on."""
    schemas = sorted(
        onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version)
    )
    return {
        f"{new.name}-{new.since_version}"
        for old, new in itertools.pairwise(schemas)
        if (old.domain, old.name) == (new.domain, new.name)
        and (new.domain or new.since_version > 7)
        and (_interface(old) != _interface(new) or _narrows_types(old, new))
    }
