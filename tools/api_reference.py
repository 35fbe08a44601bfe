"""Writes docs/api/ from the docstrings.

It reads the imported package and not its source, since most names are made in C or at run time.
"""

import argparse
import importlib
import inspect
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import GetSetDescriptorType
from typing import Any

import numpy as np

import oxtrace
from oxtrace import nn
from oxtrace._cli import main as cli
from oxtrace._tensor import namespace

FOLDER = Path(__file__).parent.parent / "docs" / "api"
NOTICE = "<!-- Generated from the docstrings by tools/api_reference.py. Run `make generate`. -->"
WIDTH = 76  # of a code block on the site
# Classes that calls return, but that no module exports.
RESULTS = {
    "oxtrace": ["_inspect.nodes.Node", "_inspect.nodes.Body", "_compute.compare.GraphComparison"],
    "oxtrace.torch": [
        "torch.checking.port_comparison.Comparison",
        "torch.checking.lowering_check.LoweringReport",
    ],
}
# The files of `nn` whose name is no kind of layer, or another's.
KINDS = {
    **dict.fromkeys(("containers", "module", "parameter", "state"), "modules and weights"),
    **dict.fromkeys(("multihead", "transformer"), "attention"),
    **dict.fromkeys(("resampling", "stateless"), "resampling and others"),
    "max_pooling": "pooling",
}
NAMESPACES = "linalg fft special nn.init nn.utils nn.utils.parametrizations utils.checkpoint autograd jit"


def is_ours(member: Any) -> bool:
    return str(getattr(member, "__module__", "")).startswith("oxtrace")


def public(path: str) -> dict[str, Any]:
    """What a module exports. Without an `__all__`, that is what was defined in it or below it."""
    module = importlib.import_module(path)
    names = getattr(module, "__all__", None) or [
        name for name in dir(module) if str(getattr(getattr(module, name), "__module__", "")).startswith(path)
    ]
    members = {name: getattr(module, name) for name in sorted(names, key=alphabetical) if name[0] != "_"}
    return {name: member for name, member in members.items() if is_ours(member) and callable(member)}


def alphabetical(name: str) -> tuple[str, str]:
    return name.lower(), name


class Shown(str):
    """A default that is shown as this text."""

    __repr__ = str.__str__


def call(name: str, member: Any, is_method: bool = False) -> str:
    """How `member` is called under `name`, without the annotations."""
    if not callable(member):
        return name
    try:
        parameters = list(inspect.signature(member).parameters.values())[is_method:]
    except ValueError:  # a class of the core that users do not construct
        return name
    plain = [
        parameter.replace(annotation=parameter.empty, default=shown(parameter.default))
        for parameter in parameters
    ]
    text = f"{name}{inspect.Signature(plain)}"
    return textwrap.fill(
        text, WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def shown(default: Any) -> Any:
    if default is not inspect.Parameter.empty and callable(default):
        return Shown(default.__name__)
    return Shown("...") if " at 0x" in repr(default) else default


def entry(level: int, title: str, calls: Iterable[str], member: Any) -> str:
    lines = "\n".join(calls)
    is_constant = not (callable(member) or inspect.isdatadescriptor(member))
    text = f"Always `{member!r}`." if is_constant else inspect.cleandoc(member.__doc__ or "")
    code = "" if lines == title else f"```py\n{lines}\n```"
    return "\n\n".join(filter(None, [f"{'#' * level} `{title}`", code, text]))


def members_of(cls: type) -> dict[str, Any]:
    """A class's attributes, but those that it has from Python, or from a base with an entry of its own."""
    bases = [base for base in cls.__mro__[1:] if not is_ours(base) or base in (nn.Module, nn.Parameter)]
    inherited = {"reset_parameters", *(name for base in bases for name in dir(base))}
    names = [name for name in dir(cls) if name[0] != "_" and name not in inherited]
    names += ["__call__"] if cls is oxtrace.Graph else []
    return {name: getattr(cls, name) for name in sorted(names, key=alphabetical)}


def entries(path: str, members: dict[str, Any], level: int) -> Iterator[str]:
    for name, member in members.items():
        full_name = f"{path}.{name}" if path else name
        is_error = inspect.isclass(member) and issubclass(member, Exception)
        is_only_returned = not path or is_error or member is oxtrace.Graph
        yield entry(level, name, [full_name if is_only_returned else call(full_name, member)], member)
        if inspect.isclass(member):
            for key, attribute in members_of(member).items():
                if callable(attribute) or isinstance(attribute, property | GetSetDescriptorType):
                    yield method_entry(level + 1, member, key)


def method_entry(level: int, cls: type, name: str) -> str:
    member = getattr(cls, name)
    takes_self = not isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
    title = f"{cls.__name__}.{name}"
    return entry(level, title, [call(title, member, takes_self)], member)


def results(path: str) -> dict[str, Any]:
    places = (f"oxtrace.{name}".rpartition(".") for name in RESULTS.get(path, ()))
    return {name: getattr(importlib.import_module(module), name) for module, _, name in places}


def graph_page() -> Iterator[str]:
    yield "# Graphs"
    yield (
        "The names for tracing, loading and editing a graph. [Graphs and files](../graphs.md) and "
        "[Editing](../editing.md) give the rules. The names that `oxtrace` shares with `torch` are under "
        "[tensors](tensor.md)."
    )
    shared = {*namespace.__all__, *namespace.LAZY_DTYPES, "Tensor"}
    own = {name: member for name, member in public("oxtrace").items() if name not in shared}
    own["set_engine"] = oxtrace.set_engine  # `__all__` leaves it out, since it imports the engine
    classes = {name: member for name, member in own.items() if name[0].isupper()}
    errors = {name: member for name, member in classes.items() if issubclass(member, Exception)}
    yield "## Functions"
    yield from entries("oxtrace", {name: own[name] for name in sorted(own.keys() - classes.keys())}, 3)
    yield from entries("oxtrace", {name: classes[name] for name in classes if name not in errors}, 2)
    yield from entries("", results("oxtrace"), 2)
    yield "## Errors"
    yield from entries("oxtrace", errors, 3)


def tensor_page() -> Iterator[str]:
    yield "# Tensors and their functions"
    yield (
        "The class `Tensor`, and the names that `oxtrace` shares with `torch`. A default of `None` stands "
        "for PyTorch's default. [Tensors](../tensors.md) lists the functions by kind."
    )
    names = sorted({*namespace.__all__, *namespace.LAZY_DTYPES}, key=alphabetical)
    top_level = {name: getattr(oxtrace, name) for name in names}
    functions = {name: member for name, member in top_level.items() if callable(member) and is_ours(member)}
    attributes = members_of(oxtrace.Tensor)
    methods = {name: member for name, member in attributes.items() if callable(member)}

    yield entry(2, "Tensor", ["oxtrace.Tensor"], oxtrace.Tensor)
    yield from (method_entry(3, oxtrace.Tensor, name) for name in attributes if name not in methods)
    yield "## Functions and methods"
    yield "A method whose name ends in `_` writes its result into the tensor, and returns that."
    every = functions.keys() | methods.keys()
    for name in sorted(every, key=alphabetical):
        if name.endswith("_") and name[:-1] in every:
            continue
        calls = [
            call(f"{owner}.{spelling}", members[spelling], members is methods)
            for spelling in (name, f"{name}_")
            for owner, members in (("oxtrace", functions), ("Tensor", methods))
            if spelling in members
        ]
        yield entry(3, name, calls, functions.get(name) or methods[name])
    yield "## Dtypes and constants"
    constants = {name: value for name, value in top_level.items() if name not in functions}
    yield table(("name", "is"), ((f"`oxtrace.{name}`", described(x)) for name, x in constants.items()))


def described(constant: Any) -> str:
    return f"the dtype `{constant}`" if isinstance(constant, np.dtype) else f"`{constant!r}`"


def op_page() -> Iterator[str]:
    yield "# oxtrace.op"
    yield (
        "Each call records one ONNX node. Inputs come before the `*`, and attributes after it. "
        "[Operators](../operators.md) says what they take, and "
        "[ONNX's specification](https://onnx.ai/onnx/operators/) what each op computes."
    )
    yield "## Standard ops"
    yield from entries("op", public("oxtrace.op"), 3)
    for domain in "com.microsoft", "ai.onnx.preview", "ai.onnx.preview.training":
        ops = oxtrace.opset(domain, 1)
        yield f"## {domain}"
        yield f'Here `ops` is `oxtrace.opset("{domain}", 1)`.'
        yield from entries("ops", {name: getattr(ops, name) for name in dir(ops) if name[0] != "_"}, 3)


def by_kind(path: str, introduction: str) -> Iterator[str]:
    yield f"# {path}"
    yield introduction
    kinds: dict[str, dict[str, Any]] = {}
    for name, member in public(path).items():
        file = member.__module__.rpartition("._")[2]
        kinds.setdefault(KINDS.get(file, file), {})[name] = member
    for kind in sorted(kinds, key=lambda kind: (not kind.startswith("modules"), kind)):
        yield f"## {kind.capitalize()}"
        yield from entries(path.removeprefix("oxtrace."), kinds[kind], 3)


def by_module(title: str, introduction: str, modules: str) -> Iterator[str]:
    yield f"# {title}"
    yield introduction
    for path in (f"oxtrace.{name}" for name in modules.split()):
        yield f"## `{path}`"
        yield inspect.cleandoc(importlib.import_module(path).__doc__ or "")
        yield from entries(path, public(path), 3)
        yield from entries("", results(path), 3)


def command_page() -> Iterator[str]:
    yield "# The `oxtrace` command"
    yield "`python -m oxtrace` is the same command. A mistake gives one line, and the status 2."
    (commands,) = (action for action in cli._parser([])._actions if isinstance(action.choices, dict))
    for name, parser in commands.choices.items():
        actions = [action for action in parser._actions if action.dest != "help"]
        operands = [written(action) for action in actions if not action.option_strings]
        yield f"## `oxtrace {name}`"
        yield f"```sh\noxtrace {name} {' '.join(operands)} [OPTIONS]\n```"
        yield inspect.cleandoc(parser.description)
        yield table(("argument", "meaning"), ((f"`{written(a)}`", (a.help or "") % vars(a)) for a in actions))


def written(action: argparse.Action) -> str:
    """An argument as it is typed. argparse's own text differs between Pythons."""
    value = "{" + ",".join(action.choices) + "}" if action.choices else action.metavar or action.dest.upper()
    values = [] if action.nargs == 0 else [value, "..."] if action.nargs == "+" else [value]
    return " ".join([*action.option_strings[-1:], *values])


def table(header: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"| {left} | {right} |" for left, right in (header, ("---", "---"), *rows))


def pages() -> dict[Path, str]:
    porting = "[Ported modules](../porting.md) says how they differ from PyTorch's."
    parts = {
        "graph": graph_page(),
        "tensor": tensor_page(),
        "op": op_page(),
        "nn": by_kind("oxtrace.nn", f"The modules and layers of `torch.nn`. {porting}"),
        "functional": by_kind("oxtrace.nn.functional", f"The functions of `torch.nn.functional`. {porting}"),
        "namespaces": by_module(
            "Other namespaces of torch",
            "[Ported modules](../porting.md#other-names-of-torch) lists more names, which model files import "
            "but which do nothing here.",
            NAMESPACES,
        ),
        "adapters": by_module(
            "PyTorch, transformers and onnxscript",
            "Each of these modules needs the package that it is named after, which an "
            "[extra](../install.md#extras) installs.",
            "torch transformers onnxscript",
        ),
        "command": command_page(),
    }
    return {FOLDER / f"{name}.md": "\n\n".join([NOTICE, *blocks]) + "\n" for name, blocks in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
