"""Finds a function's source, makes sure that it is what is running, and compiles it rewritten."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import dis
import linecache
import re
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from oxtrace._cache import cached
from oxtrace._flow.analysis import all_nodes, children
from oxtrace._flow.holders import codes_in
from oxtrace._flow.rewrite import BLOCK, CannotRewrite, Rewriter

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_INCIDENTAL = ("PUSH_NULL", "NOP", "EXTENDED_ARG", "RESUME", "PRECALL", "NOT_TAKEN")
_IMPORT = re.compile(r"\n(?:from [\w.]+ )?import (?:\([^)]*\)|.*)")
_PLACE = ("co_name", "co_firstlineno", "co_linetable", "co_flags")  # the last says whether it is nested
_ROOT = "_flow_function"

_rewritten: weakref.WeakSet[CodeType] = weakref.WeakSet()


class _Definition(NamedTuple):
    node: Any
    owner: str | None  # the innermost class around it, whose name goes into private names


class _File(NamedTuple):
    tree: ast.Module
    definitions: dict[str, list[_Definition]]
    imported: list[str]  # the compiler calls their attributes otherwise than methods


def _first_line(node: Any) -> int:
    return int(min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))))


def _parse(text: str) -> _File:
    try:
        file = _File(ast.parse(text), {}, [])
    except (SyntaxError, ValueError):
        raise CannotRewrite("its file has changed since it was imported") from None
    pending: list[tuple[Any, str | None, bool]] = [(file.tree, None, True)]
    while pending:
        node, owner, is_global = pending.pop()
        if isinstance(node, _FUNCTIONS):
            file.definitions.setdefault(getattr(node, "name", "<lambda>"), []).append(
                _Definition(node, owner)
            )
        elif isinstance(node, ast.alias) and is_global and node.name != "*":
            file.imported.append((node.asname or node.name).partition(".")[0])
        is_class = isinstance(node, ast.ClassDef)
        inside = (
            node.name if is_class else owner,
            is_global and not (is_class or isinstance(node, _FUNCTIONS)),
        )
        pending += [(child, *inside) for child in children(node)]
    return file


_parsed = cached(most=32)(_parse)


def _compiled(node: Any, owner: str | None, like: CodeType, imported: list[str]) -> CodeType:
    """The function alone, with the free variables and the private names of the one that it is to replace."""
    lines = [f"import {name}" for name in imported]
    lines.append(f"def {_ROOT}_scope({', '.join(like.co_freevars)}):")
    lines.append(f"    class ___{owner}: pass" if owner else "    pass")  # more underscores mangle alike
    module: Any = ast.parse("\n".join(lines))
    node = copy.copy(node)
    if isinstance(node, ast.Lambda):
        node = ast.copy_location(ast.Expr(node), node)
    else:
        node.name, node.decorator_list = _ROOT, []
    (module.body[-1].body[0] if owner else module.body[-1]).body = [node]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2 + bool(owner)):
        code = [x for x in code.co_consts if type(x) is CodeType][-1]
        if code.co_name.startswith("<generic parameters"):
            code = [x for x in code.co_consts if type(x) is CodeType][-1]
    return code


def _fingerprint(code: CodeType, first: int, ignored: set[int] | None) -> set[Any]:
    """What the code does and where. pytest compiles `assert` otherwise, so lines may be left out."""
    found = set()
    for inner in codes_in(code):
        for step in dis.get_instructions(inner):
            place: Any = step.positions
            if (
                step.opname in _INCIDENTAL
                or not place.end_lineno
                or place.col_offset == place.end_col_offset == 0
            ):
                continue
            is_jump = step.opcode in dis.hasjrel
            what = None if is_jump or type(step.argval) is CodeType else step.argval
            if ignored is not None:
                is_named = step.opcode in (*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree)
                is_operator = step.opname.endswith(("_OP", "SMALL_INT")) or step.opname.startswith("UNARY")
                if place.end_lineno - first in ignored or what is None or not (is_named or is_operator):
                    continue
                if str(what).startswith("@py") or inner is not code:
                    continue
            found.add((place.end_lineno - first, place.end_col_offset, type(what), what))
    return found


def _is_source_of(definition: _Definition, code: CodeType, file: _File) -> bool:
    node, first, ignored = definition.node, _first_line(definition.node), None
    if any("@pytest_ar" in inner.co_names for inner in codes_in(code)):
        asserts: Any = (x for x in ast.walk(node) if isinstance(x, ast.Assert))
        ignored = {line - first for x in asserts for line in range(x.lineno, x.end_lineno + 1)}
    names = {x.id for x in all_nodes([node]) if type(x) is ast.Name}
    place: Any = {name: getattr(code, name) for name in _PLACE}
    for imported in [name for name in file.imported if name in names], []:  # a notebook compiles by statement
        try:
            compiled = _compiled(node, definition.owner, code, imported)
        except SyntaxError:
            return False
        if compiled.replace(**place) == code or _fingerprint(compiled, first, ignored) == _fingerprint(
            code, code.co_firstlineno, ignored
        ):
            return True
    return False


def _linked(code: CodeType, constants: dict[str, Any], like: CodeType) -> CodeType:
    """Puts objects in place of the strings that stand for them, and gives each block its function's name."""
    is_ours = code.co_name == _ROOT or code.co_name.startswith(BLOCK)
    if is_ours:
        code = code.replace(co_name=like.co_name, co_qualname=like.co_qualname)
    else:
        code = code.replace(co_qualname=f"{like.co_qualname}.<locals>.{code.co_name}")
    items = [
        _linked(x, constants, code) if type(x) is CodeType else constants.get(x, x) if type(x) is str else x
        for x in code.co_consts
    ]
    _rewritten.add(code := code.replace(co_consts=tuple(items)))
    return code


def _excerpt(text: str, code: CodeType) -> str:
    """What is likely the function, in its class and with the imports. A whole file is slow to parse."""
    lines = text.split("\n")[code.co_firstlineno - 1 :] or [""]
    indent = lines[0][: -len(lines[0].lstrip()) or None]
    end = (
        max(line or 0 for inner in codes_in(code) for *_, line in inner.co_lines()) - code.co_firstlineno + 1
    )
    while end < len(lines) and re.match(rf"{indent}[\s)\]}}]|\s*(#|$)", lines[end]):
        end += 1
    owners = re.findall(r"(\w+)\.(?!<locals>)", code.co_qualname)
    opening = f"class {owners[-1]}:" if owners else "if True:" if indent else ""
    before = [""] * (code.co_firstlineno - 2) + [opening] if code.co_firstlineno > 1 else []
    return "\n".join([*before, *lines[:end], *_IMPORT.findall(f"\n{text}")])


def _definition(code: CodeType, file: _File) -> _Definition | None:
    candidates = file.definitions.get(code.co_name, [])
    nearest = sorted(candidates, key=lambda x: abs(_first_line(x.node) - code.co_firstlineno))[:16]
    return next((x for x in nearest if _is_source_of(x, code, file)), None)


def _own_definition(code: CodeType, text: str) -> _Definition | None:
    """With a tree that nothing else has, and that has the running code's line numbers."""
    found = None
    with contextlib.suppress(CannotRewrite):
        found = None if code.co_name.startswith("<") else _definition(code, _parse(_excerpt(text, code)))
    found = found or copy.deepcopy(_definition(code, _parsed(text)))
    if found and (shift := code.co_firstlineno - _first_line(found.node)):
        ast.increment_lineno(found.node, shift)
    return found


@cached(most=4096)
def _rewrite(code: CodeType, filename: str, text: str, runtime: Any) -> CodeType | str:
    try:
        if not (definition := _own_definition(code, text)):
            return "its file has changed since it was imported"
        rewriter = Rewriter(filename, runtime)
        compiled = _compiled(
            ast.fix_missing_locations(rewriter.root(definition.node)), definition.owner, code, []
        )
        if compiled.co_freevars != code.co_freevars:
            raise CannotRewrite("its free variables cannot be kept")
        return _linked(compiled, rewriter.constants, code)
    except (CannotRewrite, SyntaxError, RecursionError) as reason:
        return str(reason)


@cached(most=64)
def _joined(lines: _Lines) -> str:
    return "".join(lines.lines)


class _Lines:
    """linecache's list as a key, by its identity: hashing a large file for each function would be slow."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    def __hash__(self) -> int:
        return id(self.lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Lines) and other.lines is self.lines


def _text(filename: str, namespace: dict[str, Any]) -> str:
    return _joined(_Lines(linecache.getlines(filename, namespace)))


def rewritten(code: CodeType, namespace: dict[str, Any], runtime: Any) -> CodeType | str:
    """Code that does the same but hands its control flow to `runtime`, or else why there is none."""
    result: CodeType | str = "its source is missing"
    for _ in range(2):
        if text := _text(code.co_filename, namespace):
            result = _rewrite(code, code.co_filename, text, runtime)
        if not isinstance(result, str):
            break
        linecache.checkcache(code.co_filename)  # the module may have been reloaded
    return result


def is_rewritten(code: CodeType) -> bool:
    return code in _rewritten


def handlers_around(filename: str, line: int, namespace: dict[str, Any]) -> Iterator[str | None]:
    """The exception types of each `except` that covers a line. None stands for any, also without source."""
    if not (text := _text(filename, namespace)):
        yield None
        return
    for start, end, kinds in _handlers(text):
        if start <= line <= end:
            yield from kinds


@cached(most=32)
def _handlers(text: str) -> list[tuple[int, int, list[str | None]]]:
    try:
        tries: Any = [x for x in ast.walk(_parsed(text).tree) if isinstance(x, ast.Try | ast.TryStar)]
    except CannotRewrite:
        return [(0, 1 << 30, [None])]
    return [
        (x.lineno, x.body[-1].end_lineno, [y.type and ast.unparse(y.type) for y in x.handlers]) for x in tries
    ]
