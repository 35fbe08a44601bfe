"""Operators by domain and version, and the types of those that have no built-in rule."""

from __future__ import annotations

import contextlib
import importlib
import operator
import weakref
from collections.abc import Callable
from typing import Any

from oxtrace import _core
from oxtrace._cache import cached
from oxtrace._errors import ArgumentError, BadValueError, DTypeError, suggestion
from oxtrace._types import ShapeLike, ValueType, from_type_proto, is_proto

_KNOWN_OPS = frozenset(_core.known_ops())
_RUNTIME_DOMAIN = "com.microsoft"
# onnxruntime keeps this op of its own in the default domain, but it is reached with its siblings.
_MISPLACED = (_RUNTIME_DOMAIN, "SimplifiedLayerNormalization")
_STANDARD_DOMAINS = ("", "ai.onnx.ml")
STANDARD_OPS = {
    name: domain for domain, name in _KNOWN_OPS if domain in _STANDARD_DOMAINS and name != _MISPLACED[1]
}

_rules: dict[tuple[str, str], Callable[..., Any]] = {}
_opsets: weakref.WeakSet[Opset] = weakref.WeakSet()  # each keeps the ops that it was asked for


def no_such_op(owner: str, name: str, candidates: list[str]) -> AttributeError:
    hint = "" if name.startswith("_") else suggestion(name, candidates)
    if owner == "op" and (_RUNTIME_DOMAIN, name) in _KNOWN_OPS:
        hint = f'; it is oxtrace.opset("{_RUNTIME_DOMAIN}", 1).{name}'
    return AttributeError(f"{owner} has no operator '{name}'{hint}")


@cached()
def _runtime_ops() -> frozenset[str]:
    """The ops of com.microsoft that we know, and those that the installed onnxruntime does."""
    known = _KNOWN_OPS
    with contextlib.suppress(ImportError, AttributeError):  # not every build lists its ops
        schemas = importlib.import_module("onnxruntime.capi._pybind_state").get_all_operator_schema()
        known |= {(schema.domain, schema.name) for schema in schemas}
    return frozenset(name for domain, name in (*known, _MISPLACED) if domain == _RUNTIME_DOMAIN)


def _check_spelling(name: str) -> None:
    """Any name may be an op of a newer onnxruntime, but one so close to a known op's is a slip."""
    is_known = name in _runtime_ops() or (_RUNTIME_DOMAIN, name) in _rules
    if not is_known and (hint := suggestion(name, sorted(_runtime_ops()), likeness=0.9)):
        raise AttributeError(f"'{_RUNTIME_DOMAIN}' has no operator '{name}'{hint} If not, use register_op")


class Opset:
    """The operators of one version of a domain, as attributes."""

    def __init__(self, domain: str, version: int) -> None:
        self.domain, self.version = domain, version
        _opsets.add(self)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        found: Callable[..., Any]
        if (self.domain, name) == _MISPLACED:
            found = _core.Op("", name, 0)
        elif (self.domain, name) in _KNOWN_OPS and (self.domain, name) not in _rules:
            found = _core.Op(self.domain, name, self.version)
        elif self.domain in _STANDARD_DOMAINS:
            raise no_such_op(repr(self), name, dir(self))
        else:
            if self.domain == _RUNTIME_DOMAIN:
                _check_spelling(name)
            found = _custom_op(_core.Op(self.domain, name, self.version, False, False, True))
        vars(self)[name] = found
        return found

    def __dir__(self) -> list[str]:
        return sorted(name for domain, name in (*_KNOWN_OPS, *_rules, _MISPLACED) if domain == self.domain)

    def __repr__(self) -> str:
        return f"oxtrace.opset({self.domain!r}, {self.version})"


def opset(domain: str, version: int) -> Opset:
    """The operators of any domain: `oxtrace.opset("com.microsoft", 1).Gelu(x)`."""
    if not isinstance(domain, str):
        raise ArgumentError(f"a domain is a str, not {type(domain).__name__}")
    domain = "" if domain == "ai.onnx" else domain
    newest = {"": _core.NEWEST_OPSET, "ai.onnx.ml": _core.NEWEST_ML_OPSET}.get(domain, 2**31 - 1)
    if not 1 <= operator.index(version) <= newest:
        raise BadValueError(f"the version of the domain '{domain}' must be from 1 to {newest}, not {version}")
    return Opset(domain, operator.index(version))


def annotate(value: Any, dtype: Any = None, shape: ShapeLike | None = None) -> _core.Tensor:
    """Returns the value with a declared type. Raises if that contradicts what is known; guards the rest."""
    if _core.active_graph() is None and not isinstance(value, _core.Tensor):
        return value  # type: ignore[no-any-return]  # an array, computed at once
    dtype = from_type_proto(dtype) if is_proto(dtype, "TypeProto") else dtype
    return _core.annotate(value, dtype, shape, True)


def register_op(domain: str, name: str, infer: Callable[..., Any]) -> None:
    """Gives a custom op a rule.

    `infer(*inputs, **attributes)` gets the inputs as Tensors and returns the output's type, or a list with
    one for each output. A type is a `(dtype, shape)` pair, a `ValueType`, or a Tensor whose type it shares.
    """
    if not (isinstance(domain, str) and isinstance(name, str) and callable(infer)):
        raise ArgumentError("register_op takes a domain, a name and a function")
    if domain in (*_STANDARD_DOMAINS, "ai.onnx") or (
        domain != _RUNTIME_DOMAIN and (domain, name) in _KNOWN_OPS
    ):
        raise BadValueError(f"'{name}' of the domain '{domain}' is not a custom op")
    _rules[domain, name] = infer
    if (domain, name) in _KNOWN_OPS:
        for ops in list(_opsets):
            if ops.domain == domain:
                vars(ops).pop(name, None)


def _declared_types(result: Any) -> list[ValueType]:
    if isinstance(result, ValueType):
        return [result]
    if hasattr(result, "dtype") and hasattr(result, "shape") and not isinstance(result, type):
        return [
            result.value_type
            if isinstance(result, _core.Tensor)
            else ValueType.tensor(result.dtype, result.shape)
        ]
    if not isinstance(result, list | tuple) or not result:
        raise DTypeError(f"a rule returns (dtype, shape), or a list of those, not {result!r}")
    if len(result) == 2 and not isinstance(result[0], list | tuple | _core.Tensor):
        return [ValueType.tensor(*result)]
    return [declared for item in result for declared in _declared_types(item)]


def typing_rule(domain: str, name: str) -> Callable[[Any, Any], tuple[ValueType, ...]] | None:
    """The op's rule, as a function from a list of inputs and a dict of attributes to the outputs' types."""
    rule = _rules.get((domain, name))
    return rule and (lambda inputs, attributes: tuple(_declared_types(rule(*inputs, **attributes))))


def _declared(result: _core.Tensor, declared: ValueType) -> _core.Tensor:
    return _core.annotate(result, declared, None, True)


def _custom_op(untyped: _core.Op) -> Callable[..., Any]:
    def call(*inputs: Any, _outputs: int | None = None, **attributes: Any) -> Any:
        rule = typing_rule(untyped.domain, untyped.__name__)
        if rule is None or _core.active_graph() is None:
            return untyped(*inputs, _outputs=_outputs, **attributes)
        tensors = [None if value is None else _core.as_tensor(value, None) for value in inputs]
        types = rule(tensors, attributes)
        count = len(types) if _outputs is None else _outputs
        results = untyped(*tensors, _outputs=count, **attributes)
        if count == 1:
            return _declared(results, types[0])
        return (*map(_declared, results, types), *results[len(types) :])

    call.__name__ = call.__qualname__ = untyped.__name__
    vars(call)["_op"] = untyped  # by which `replace` tells it from a pattern
    return call
