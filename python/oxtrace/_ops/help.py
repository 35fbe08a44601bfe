"""An op's signature and docstring. They are read from the generated stub, so that there is one copy."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from oxtrace import _core
from oxtrace._cache import cached


@cached()
def _definitions() -> dict[tuple[str, str], ast.FunctionDef]:
    """By the class that stands for the domain, which is "" for the standard ones, and the name."""
    module = ast.parse((Path(__file__).parents[1] / "op.pyi").read_bytes())
    owners = [("", module.body), *((c.name, c.body) for c in module.body if isinstance(c, ast.ClassDef))]
    return {(owner, f.name): f for owner, body in owners for f in body if isinstance(f, ast.FunctionDef)}


def _definition(op: _core.Op) -> ast.FunctionDef | None:
    owners = (
        ("", "_com_microsoft") if op.domain in ("", "ai.onnx.ml") else (f"_{op.domain.replace('.', '_')}",)
    )
    return next(filter(None, (_definitions().get((owner, op.__name__)) for owner in owners)), None)


def signature(op: _core.Op) -> Signature:
    definition = _definition(op)
    if definition is None:
        return Signature(
            [Parameter("inputs", Parameter.VAR_POSITIONAL), Parameter("attributes", Parameter.VAR_KEYWORD)]
        )
    arguments = definition.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    inputs = list(zip(positional, defaults, strict=True))
    groups: list[tuple[Any, Iterable[tuple[ast.arg, ast.expr | None]]]] = [
        (Parameter.POSITIONAL_ONLY, inputs[: len(arguments.posonlyargs)]),
        (Parameter.POSITIONAL_OR_KEYWORD, inputs[len(arguments.posonlyargs) :]),
        (Parameter.VAR_POSITIONAL, [(arguments.vararg, None)] if arguments.vararg else []),
        (Parameter.KEYWORD_ONLY, zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)),
    ]
    return Signature(
        [
            Parameter(argument.arg, kind, default=ast.literal_eval(default) if default else Parameter.empty)
            for kind, pairs in groups
            for argument, default in pairs
        ]
    )


def docstring(op: _core.Op) -> str | None:
    definition = _definition(op)
    return ast.get_docstring(definition) if definition else None
