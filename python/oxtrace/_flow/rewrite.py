"""Rewrites a function so that `runtime` runs its control flow. Every node keeps its place in the source.

Each side and loop body becomes a nested function, a block, which shares the function's variables:

    if x.sum() > 0:         def block_1():
        x = -x                  nonlocal x
                                x = -x
                            runtime.branch(site, x.sum() > 0, block_1, None)

A block returns None if it runs to its end, and else a `Jump` for its `return`, `break` or `continue`.
"""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import os
from dataclasses import dataclass, replace
from typing import Any

from oxtrace._flow.analysis import (
    Liveness,
    blocks_of,
    bound_names,
    jumps,
    needs_its_frame,
    never_ends,
    own_nodes,
)

BLOCK = "_flow_block"
OPERAND = "_flow_operand"  # the middle of a chained comparison
_OPERANDS = "_flow_pair"  # of the operator that is being applied; each block has its own
_UPDATED = "_flow_updated"  # and the left one of `+=`
_OPERATORS = {"Mult": "mul", "Div": "truediv", "MatMult": "matmul", "USub": "neg", "UAdd": "pos"}
_OPERATORS |= {"BitAnd": "and", "BitOr": "or", "BitXor": "xor"}
_RUNTIME = "<oxtrace flow>"
_DEEPEST_TAIL = 6  # of early returns whose rest is nested in the other side; a model nests only so deep
_CONVERTED = (ast.If, ast.For, ast.While, ast.IfExp, ast.BoolOp, ast.Assert)


class CannotRewrite(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Site:
    """A statement or expression that may become an If or a Loop."""

    filename: str
    line: int
    text: str  # of its condition
    variables: frozenset[str]  # the function's own, whose every reading is checked
    unused: frozenset[str]  # those of them that nothing reads afterwards
    has_jumps: bool = False  # of a loop: whether its body may end it
    is_endless: bool = False  # only a `return` ends it
    is_continuation: bool = False
    only_raises: tuple[bool, bool] = (False, False)  # the else side, and the then side

    @functools.cached_property
    def as_continuation(self) -> Site:
        """For the branch on whether the code has jumped."""
        return replace(self, is_continuation=True)

    @property
    def place(self) -> str:
        return f"{self.filename}:{self.line}"

    @property
    def short_place(self) -> str:
        return os.path.basename(self.place)


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def _operand(index: int) -> ast.Subscript:
    return ast.Subscript(_load(_OPERANDS), ast.Constant(index), ast.Load())


def _runtime(name: str) -> ast.Attribute:
    return ast.Attribute(ast.Constant(_RUNTIME), name, ast.Load())


def _at(node: Any, source: Any) -> Any:
    """Gives the new nodes the first line of the source's, so that a traceback shows no whole block."""
    head = getattr(source, "test", None) or getattr(source, "iter", None) or source
    for new in ast.walk(node) if not hasattr(node, "lineno") else ():
        if "lineno" in new._attributes and not hasattr(new, "lineno"):
            ast.copy_location(new, head)
    return node


def _call(name: str, *args: Any) -> ast.Call:
    return ast.Call(_runtime(name), [ast.Constant(None) if x is None else x for x in args], [])


def _function(name: str, parameters: Any, body: list[Any]) -> Any:
    node: Any = ast.parse("def f(): pass").body[0]  # with whatever fields this Python has
    for field in node._attributes:
        delattr(node, field)
    node.name, node.body = name, body or [ast.Pass()]
    if isinstance(parameters, ast.arguments):
        node.args = parameters
    else:
        node.args.args = [ast.arg(x) for x in parameters]
    return node


def _called(node: Any) -> str | None:
    return getattr(node.func, "id", None) if isinstance(node, ast.Call) else None


def _lists_variables(node: Any) -> bool:
    return _called(node) in ("locals", "vars") and not node.args


def _unpacked_count(node: Any) -> int:
    """Of the targets in `a, b = x`."""
    names = node.targets[0].elts if isinstance(node.targets[0], ast.Tuple | ast.List) else []
    is_plain = not node.targets[1:] and not isinstance(node.value, ast.Tuple)
    return len(names) if is_plain and not any(isinstance(x, ast.Starred) for x in names) else 0


def _is_plain(node: Any) -> bool:
    """Whether it is a name, an attribute or a constant."""
    return _is_plain(node.value) if type(node) is ast.Attribute else type(node) in (ast.Name, ast.Constant)


def _is_plain_target(node: Any) -> bool:
    """Whether the target of a `+=` can be looked up twice."""
    parts = [getattr(node, field) for field in ("value", "slice") if hasattr(node, field)]
    return all(type(x) in (ast.Name, ast.Constant) for x in parts)


def _as_two_calls(call: Any) -> Any:
    """`f(a if c else None)` as `f(a) if c else f(None)`, since no If gives a tensor or None. Or else None.

    That evaluates `c` first, so it has to be as plain as the other arguments.
    """
    parts = [call.func, *call.args, *(x.value for x in call.keywords)]
    choice, *others = [x for x in parts if not _is_plain(x)] or [None]
    if others or type(choice) is not ast.IfExp or not _is_plain(choice.test):
        return None
    sides = choice.body, choice.orelse
    if not any(type(x) is ast.Constant and x.value is None for x in sides):
        return None
    calls = (copy.deepcopy(call, {id(choice): side}) for side in sides)
    return ast.copy_location(ast.IfExp(choice.test, *calls), choice)


def _parameters(arguments: ast.arguments) -> list[str]:
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [x.arg for x in every if x]


def _with_tails_nested(block: list[Any], depth: int = 0) -> list[Any]:
    """What follows `if c: return` becomes its else side, where it may rely on the condition."""
    for index, statement in enumerate(block):
        rest = block[index + 1 :]
        if isinstance(statement, ast.If) and rest and jumps([statement]) and depth < _DEEPEST_TAIL:
            open_sides = [side for side in (statement.body, statement.orelse) if not never_ends(side)]
            if len(open_sides) == 1:
                open_sides[0] += rest
                for side in statement.body, statement.orelse:
                    side[:] = _with_tails_nested(side, depth + 1)
                return block[: index + 1]
        for inner in blocks_of(statement):
            inner[:] = _with_tails_nested(inner, depth)
    return block


class Rewriter:
    def __init__(self, filename: str, runtime: Any) -> None:
        self.filename = filename
        self.constants: dict[str, Any] = {_RUNTIME: runtime}  # by the strings that stand for them in the code
        self.numbers = itertools.count()

    def root(self, node: Any) -> Any:
        if isinstance(node, ast.Lambda):
            node = _at(_function(BLOCK, node.args, [_at(ast.Return(node.body), node.body)]), node)
        for name in filter(None, (_called(x) for x in ast.walk(node))):
            if name in ("eval", "exec"):
                raise CannotRewrite(f"it calls {name}()")
        node.body = _Scope(self, node, frozenset()).body()
        return node


class _Scope(ast.NodeTransformer):
    """One function. Its `visit` rewrites expressions, whose blocks are defined before their statement."""

    def __init__(self, rewriter: Rewriter, function: Any, outer_checked: frozenset[str]) -> None:
        self._rewriter, self._function = rewriter, function
        nodes = list(own_nodes(function.body))
        self._globals = {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
        self._nonlocals = {name for x in nodes if isinstance(x, ast.Nonlocal) for name in x.names}
        self._parameters = _parameters(function.args)
        self._locals = (bound_names(function.body) | set(self._parameters)) - self._globals - self._nonlocals
        self._keeps_frame = needs_its_frame(function.body) or isinstance(function, ast.AsyncFunctionDef)
        if not self._keeps_frame:
            function.body = _with_tails_nested(function.body)
        merged = bound_names(x for x in own_nodes(function.body) if isinstance(x, _CONVERTED) or jumps([x]))
        self._variables = frozenset(self._locals if jumps(function.body[:-1]) else merged & self._locals)
        self._checked = self._variables | outer_checked
        self._live = {} if any(map(_lists_variables, nodes)) else Liveness(function.body).after
        self._temporaries: set[str] = set()
        self._definitions: list[ast.stmt] = []

    def body(self) -> list[ast.stmt]:
        function = self._function
        body = self._block(function.body, "frame" if self._keeps_frame else "function")
        declared = sorted((self._locals | self._temporaries) - set(self._parameters))
        head: list[Any] = [ast.AnnAssign(_store(name), ast.Constant(0), None, 1) for name in declared]
        head += self._declarations(self._globals | self._nonlocals)
        return [*(_at(x, function.body[0]) for x in head), *body]

    def _declarations(self, names: set[str]) -> list[ast.stmt]:
        kinds = (ast.Global, names & self._globals), (ast.Nonlocal, names - self._globals)
        return [kind(sorted(some)) for kind, some in kinds if some]

    def _site(self, node: Any, condition: Any, statement: Any = None, **details: Any) -> ast.Constant:
        live = self._live.get(statement)
        unused = self._variables - live if live is not None else frozenset()
        text = condition if isinstance(condition, str) else ast.unparse(condition)
        key = f"<oxtrace site {next(self._rewriter.numbers)}>"
        site = Site(self._rewriter.filename, node.lineno, text, self._variables, unused, **details)
        self._rewriter.constants[key] = site
        return ast.Constant(key)

    def _define(self, source: Any, make_body: Any, parameters: tuple[str, ...] = ()) -> ast.Name:
        """Adds a block before the present statement, and gives its name."""
        name = f"{BLOCK}_{next(self._rewriter.numbers)}"
        outer, self._definitions = self._definitions, []
        body = make_body()
        body, self._definitions = [*self._definitions, *body], outer
        shared = bound_names(body) & (self._locals | self._globals | self._nonlocals | self._temporaries)
        shared |= self._globals
        outer.append(_at(_function(name, parameters, [*self._declarations(shared), *body]), source))
        return _load(name)

    def _statements(self, source: Any, block: list[Any]) -> ast.Name | None:
        return self._define(source, lambda: self._block(block, "block")) if block else None

    def _expression(self, node: Any, visit: Any) -> ast.Name:
        return self._define(node, lambda: [ast.Return(visit(node))])

    # ---- Statements. `mode` says how a jump is written: in a "block", in the "function" itself, or as it is
    # where the statement has to stay in its "frame", as in a generator.

    def _block(self, block: list[Any], mode: str) -> list[Any]:
        cuts = [i + 1 for i, x in enumerate(block[:-1]) if mode != "frame" and blocks_of(x) and jumps([x])]
        outer = self._definitions
        result: list[Any] = []
        for statement in block[: cuts[0] - 1] if cuts else block:
            self._definitions = result
            result += [_at(x, statement) for x in self._rewritten(statement, mode)]
        if cuts:  # each later part runs unless an earlier one has jumped
            self._definitions = result
            parts = [block[a:b] for a, b in itertools.pairwise([cuts[0] - 1, *cuts, len(block)])]
            arguments = [self._statements(parts[0][0], parts[0])]
            for before, part in itertools.pairwise(parts):
                arguments += [self._site(before[-1], "it goes on", part[-1]), self._statements(part[0], part)]  # type: ignore[list-item]
            result.append(_at(self._jump(_call("sequence", *arguments), mode, parts[0][0]), parts[0][0]))
        self._definitions = outer
        return result

    def _jump(self, jump: ast.expr, mode: str, source: Any) -> ast.stmt:
        return ast.Return(
            jump if mode == "block" else _call("result", self._site(source, "it returns"), jump)
        )

    def _rewritten(self, node: Any, mode: str) -> list[Any]:
        has_jumps = bool(jumps([node]))
        if isinstance(node, ast.Assert):
            error = ast.Call(_runtime("AssertionError"), [node.msg] if node.msg else [], [])
            raising = _at(ast.Raise(error), node)
            call = self._branch(ast.copy_location(ast.If(node.test, [], [raising]), node), node)
            return [ast.If(_load("__debug__"), [ast.Expr(call)], [])]
        if isinstance(node, ast.If | ast.For | ast.While):
            if mode != "frame" or not (has_jumps or needs_its_frame([node])):
                call = self._branch(node, node) if isinstance(node, ast.If) else self._loop(node)
                return [self._jump(call, mode, node) if has_jumps else ast.Expr(call)]
        elif isinstance(node, ast.Return | ast.Break | ast.Continue) and mode == "block":
            if isinstance(node, ast.Return):
                return [ast.Return(_call("returning", node.value and self.visit(node.value)))]
            return [ast.Return(_runtime("BREAK" if isinstance(node, ast.Break) else "CONTINUE"))]
        elif isinstance(node, ast.Global | ast.Nonlocal):
            return [ast.Pass()]
        elif isinstance(node, ast.AnnAssign):
            return (
                self._rewritten(_at(ast.Assign([node.target], node.value), node), mode)
                if node.value
                else [ast.Pass()]
            )
        elif isinstance(node, ast.Assign) and (count := _unpacked_count(node)):
            node = self.generic_visit(node)
            site = self._site(node, f"it has {count} items")
            node.value = _at(_call("unpacked", site, node.value, ast.Constant(count)), node.value)
            return [node]
        elif isinstance(node, ast.AugAssign) and _is_plain_target(node.target):
            before: Any = copy.deepcopy(node.target)
            before.ctx = ast.Load()
            call = self._operated(node, [before, node.value], _load(_UPDATED))
            kept, call.args[1] = call.args[1], _at(_load(_OPERANDS), node)
            return [
                ast.Assign([_store(_UPDATED)], ast.Subscript(kept, ast.Constant(0), ast.Load())),
                ast.AugAssign(_store(_UPDATED), node.op, _operand(1)),
                ast.Assign([self.visit(node.target)], call),
            ]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.decorator_list = list(map(self.visit, node.decorator_list))
            self._visit_defaults(node.args)
            docstring = node.body[:1] if ast.get_docstring(node) else []
            node.body = docstring + _Scope(self._rewriter, node, self._checked).body()
            return [node]
        elif isinstance(node, ast.ClassDef):
            return [node]
        elif isinstance(node, ast.Try) and node.orelse and mode != "frame" and jumps(node.body):
            return self._try_with_else(node, mode)
        return [self._in_place(node, mode)]

    def _in_place(self, node: Any, mode: str) -> Any:
        blocks = blocks_of(node)
        kept = [block[:] for block in blocks]
        for block in blocks:
            block.clear()
        node = self.generic_visit(node)
        for block, statements in zip(blocks, kept, strict=True):
            block += self._block(statements, mode)
        return node

    def _try_with_else(self, node: Any, mode: str) -> list[Any]:
        body, orelse = (
            self._statements(node.body[0], node.body),
            self._statements(node.orelse[0], node.orelse),
        )
        site, name = self._site(node, "it goes on", node), f"{BLOCK}_jump"
        node.body, node.orelse = [], []
        node = self._in_place(node, mode)
        node.body = [_at(ast.Assign([_store(name)], ast.Call(body, [], [])), node)]  # type: ignore[arg-type]
        node.orelse = [_at(self._jump(_call("unless_jumped", site, _load(name), orelse), mode, node), node)]
        return [node]

    def _branch(self, node: ast.If, statement: Any) -> ast.Call:
        raises = tuple(len(side) == 1 and isinstance(side[0], ast.Raise) for side in (node.orelse, node.body))
        site = self._site(node, node.test, statement, only_raises=raises)
        test = self._test(node.test)
        return _call(
            "branch", site, test, self._statements(node, node.body), self._statements(node, node.orelse)
        )

    def _loop(self, node: Any) -> ast.Call:
        is_for = isinstance(node, ast.For)
        has_jumps = bool(jumps(node.body) - {ast.Continue})
        is_endless = (
            not is_for
            and bool(getattr(node.test, "value", 0) in (True, 1))
            and ast.Break not in jumps(node.body)
        )
        site = self._site(
            node, node.iter if is_for else node.test, node, has_jumps=has_jumps, is_endless=is_endless
        )
        orelse = self._statements(node, node.orelse)
        if not is_for:
            test = self._expression(node.test, self._test)
            return _call("repeat", site, test, self._statements(node, node.body), orelse)
        item = f"{BLOCK}_item"
        first = _at(ast.Assign([node.target], _load(item)), node.target)
        body = self._define(node, lambda: self._block([first, *node.body], "block"), (item,))
        return _call("for_each", site, self.visit(node.iter), body, orelse)

    # ---- Expressions

    def _test(self, node: Any) -> Any:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and not needs_its_frame([node]):
            return self._connected(node, lambda x: _at(_call("truth", self._site(x, x), self._test(x)), x))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _at(_call("negated", self._site(node, node), self._test(node.operand)), node)
        return self.visit(node)

    def _connected(self, node: Any, visit: Any) -> Any:
        sites = [self._site(x, x) for x in node.values[:-1]]
        first, *rest = node.values
        arguments = [visit(first)]
        for site, value in zip(sites, rest, strict=True):
            arguments += [site, self._expression(value, visit)]
        return _at(_call("both" if isinstance(node.op, ast.And) else "either", *arguments), node)

    def visit_BoolOp(self, node: Any) -> Any:
        return self.generic_visit(node) if needs_its_frame([node]) else self._connected(node, self.visit)

    def visit_UnaryOp(self, node: Any) -> Any:
        if isinstance(node.op, ast.Not):
            return self._test(node)
        if isinstance(node.operand, ast.Constant):
            return node
        return self._operated(node, [node.operand], ast.UnaryOp(node.op, _operand(0)))

    def visit_BinOp(self, node: Any) -> Any:
        items = node.left.elts if type(node.left) is ast.List and type(node.op) is ast.Mult else []
        if len(items) == 1 and type(items[0]) is not ast.Starred:
            return _at(_call("repeated", self.visit(items[0]), self.visit(node.right)), node)
        return self._operated(node, [node.left, node.right], ast.BinOp(_operand(0), node.op, _operand(1)))

    def _operated(self, node: Any, operands: list[Any], result: Any) -> Any:
        """`a + b` is `runtime.operated("add", (t := (a, b)), t[0] + t[1])`."""
        kept = ast.NamedExpr(_store(_OPERANDS), ast.Tuple(list(map(self.visit, operands)), ast.Load()))
        name = type(node.op).__name__
        return _at(_call("operated", ast.Constant(_OPERATORS.get(name, name.lower())), kept, result), node)

    def visit_IfExp(self, node: Any) -> Any:
        if needs_its_frame([node]):
            return self.generic_visit(node)
        site, test = self._site(node, node.test), self._test(node.test)
        sides = [self._expression(side, self.visit) for side in (node.body, node.orelse)]
        return _at(_call("choose", site, test, *sides), node)

    def visit_Compare(self, node: Any) -> Any:
        if node.ops[1:] and not needs_its_frame([node]):  # `a < b < c` is `a < (t := b) and t < c`
            pairs, left = [], node.left
            for index, (sign, right) in enumerate(zip(node.ops, node.comparators, strict=True)):
                self._temporaries.add(name := f"{OPERAND}_{next(self._rewriter.numbers)}")
                is_needed_again = index + 1 < len(node.ops) and not isinstance(right, ast.Name | ast.Constant)
                operand = ast.NamedExpr(_store(name), right) if is_needed_again else right
                pairs.append(_at(ast.Compare(left, [sign], [operand]), node))
                left = _load(name) if is_needed_again else right
            return self._connected(ast.copy_location(ast.BoolOp(ast.And(), pairs), node), self.visit)
        sign, right = type(node.ops[0]), node.comparators[0]
        if sign in (ast.Is, ast.IsNot):
            is_constant = isinstance(right, ast.Constant)
            helper = "is_same" if not is_constant else "is_bool" if type(right.value) is bool else None
        else:
            helper = (
                "contains"
                if sign in (ast.In, ast.NotIn)
                else "equal"
                if sign in (ast.Eq, ast.NotEq)
                else None
            )
        if helper is None or node.ops[1:] or (helper == "equal" and isinstance(right, ast.Constant)):
            return self.generic_visit(node)
        holds = ast.Constant(sign in (ast.Is, ast.In, ast.Eq))
        return _at(
            _call(helper, self._site(node, node), self.visit(node.left), self.visit(right), holds), node
        )

    def visit_Subscript(self, node: Any) -> Any:
        site = self._site(node, node)
        node = self.generic_visit(node)
        if isinstance(node.ctx, ast.Store) and not isinstance(node.slice, ast.Slice):
            node.value = _at(_call("target", site, node.value), node.value)
        if not isinstance(node.ctx, ast.Load) or any(
            type(x) in (ast.Slice, ast.Starred) for x in getattr(node.slice, "elts", [node.slice])
        ):
            return node
        return _at(_call("item", site, node.value, node.slice), node)

    def visit_Name(self, node: Any) -> Any:
        is_checked = isinstance(node.ctx, ast.Load) and node.id in self._checked
        return _at(_call("read", node), node) if is_checked else node

    def visit_Call(self, node: Any) -> Any:
        if _lists_variables(node):  # a block has only those that it names
            names = ast.Tuple(list(map(_load, sorted(self._locals | self._nonlocals))), ast.Load())
            order = ast.Constant(" ".join(self._parameters))
            return _at(_call("variables", self._define(node, lambda: [ast.Return(names)]), order), node)
        if _called(node) == "super" and not node.args and self._parameters:
            node.args = [_at(_load(name), node) for name in ("__class__", self._parameters[0])]
            return node
        if choice := _as_two_calls(node):
            return self.visit(choice)
        if _called(node) == "bool" and len(node.args) == 1 and isinstance(node.args[0], ast.BoolOp):
            node.args = [self._test(node.args[0])]
        else:
            node = self.generic_visit(node)
        if _called(node) == "type" and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
            return _at(_call("type_of", node.func, *node.args), node)
        node.func = _at(_call("callee", node.func), node.func)
        return node

    def visit_Set(self, node: Any) -> Any:
        return _at(_call("distinct", self.generic_visit(node)), node)

    visit_Dict = visit_Set

    def visit_match_case(self, node: Any) -> Any:
        node.guard = node.guard and self.visit(node.guard)
        return node

    def _visit_defaults(self, arguments: ast.arguments) -> None:
        arguments.defaults = list(map(self.visit, arguments.defaults))
        arguments.kw_defaults = [x and self.visit(x) for x in arguments.kw_defaults]

    def _nested(self, source: Any, parameters: list[str], body: list[Any]) -> ast.Name:
        """A function with variables of its own, defined before the present statement."""
        function = _at(_function(f"{BLOCK}_{next(self._rewriter.numbers)}", parameters, body), source)
        function.body = _Scope(self._rewriter, function, self._checked).body()
        self._definitions.append(function)
        return _load(function.name)

    def visit_Lambda(self, node: Any) -> Any:
        self._visit_defaults(node.args)
        if not needs_its_frame([node.body]):
            names = _parameters(node.args)
            body = self._nested(node, names, [ast.Return(node.body)])
            node.body = _at(ast.Call(body, list(map(_load, names)), []), node)
        return node

    def visit_ListComp(self, node: Any) -> Any:
        """Becomes the loops that it stands for. A generator expression stays lazy if its length is known."""
        if needs_its_frame([node]) or any(isinstance(x, ast.NamedExpr) for x in ast.walk(node)):
            return node
        items, results = f"{BLOCK}_items", f"{BLOCK}_results"
        iterable = self.visit(node.generators[0].iter)
        node.generators[0].iter = _at(_load(items), node)

        def loops(innermost: Any) -> list[Any]:
            whole = copy.deepcopy(node)
            body = innermost(whole)
            for part in reversed(whole.generators):
                for condition in reversed(part.ifs):
                    body = ast.If(condition, [body], [])
                body = ast.For(part.target, part.iter, [body], [])
            return [_at(body, node)]

        def append(whole: Any) -> Any:
            element = (
                ast.Tuple([whole.key, whole.value], ast.Load())
                if isinstance(whole, ast.DictComp)
                else whole.elt
            )
            return ast.Expr(ast.Call(ast.Attribute(_load(results), "append", ast.Load()), [element], []))

        start = ast.Assign([_store(results)], ast.List([], ast.Load()))
        eager = self._nested(node, [items], [start, *loops(append), ast.Return(_load(results))])
        if isinstance(node, ast.GeneratorExp):
            lazy = self._nested(node, [items], loops(lambda whole: ast.Expr(ast.Yield(whole.elt))))
            site = self._site(node, "it has a next item")
            return _at(_call("generate", site, iterable, eager, lazy), node)
        result = ast.Call(eager, [iterable], [])
        kind = {ast.DictComp: "distinct_dict", ast.SetComp: "distinct_set"}.get(type(node))
        return _at(_call(kind, result) if kind else result, node)

    visit_GeneratorExp = visit_SetComp = visit_DictComp = visit_ListComp
