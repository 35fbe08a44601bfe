"""What a function's syntax tells: the names that it binds, its jumps, and the variables still needed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While, ast.AsyncFor)
_LEAVES = (ast.Name, ast.Constant)
Names = frozenset[str]


def children(node: Any) -> list[Any]:
    """As `ast.iter_child_nodes` gives them, but faster, and without the marks of a load or store."""
    found = []
    for field in node._fields:
        if type(value := getattr(node, field, None)) is list:
            found += [x for x in value if isinstance(x, ast.AST)]
        elif isinstance(value, ast.AST) and field != "ctx":
            found.append(value)
    return found


def all_nodes(nodes: Iterable[ast.AST | None]) -> list[Any]:
    found = list(filter(None, nodes))
    for node in found:
        if type(node) not in _LEAVES:
            found += children(node)
    return found


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[Any]:
    """All nodes that run in this scope. A nested function is among them, but not its body."""
    pending: list[Any] = list(nodes)
    while pending:
        yield (node := pending.pop())
        if type(node) in _LEAVES:
            continue
        if isinstance(node, SCOPES):
            inner = node.body if isinstance(node.body, list) else [node.body]
            pending += [x for x in children(node) if not any(x is y for y in inner)]
        elif isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        else:
            pending += children(node)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name):
            found.add(None if isinstance(node.ctx, ast.Load) else node.id)
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            found.add(node.rest)
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            found.add(getattr(node, "name", None))
    return set(filter(None, found))


def blocks_of(statement: Any) -> list[list[ast.stmt]]:
    if isinstance(statement, SCOPES):
        return []
    parts = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, field, None) for field in ("body", "orelse", "finalbody")]
    return [block for block in own if block is not None] + [part.body for part in parts]


def jumps(statements: Iterable[Any]) -> set[type]:
    """The kinds of `return`, `break` and `continue` that leave these statements."""
    found: set[type] = set()
    for statement in statements:
        if isinstance(statement, ast.Return | ast.Break | ast.Continue):
            found.add(type(statement))
        elif isinstance(statement, LOOPS):
            found |= (jumps(statement.body) & {ast.Return}) | jumps(statement.orelse)
        elif not isinstance(statement, ast.expr):
            found.update(*map(jumps, blocks_of(statement)))
    return found


def never_ends(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return never_ends(last.body) and never_ends(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue | ast.Raise)


def needs_its_frame(nodes: Iterable[ast.AST]) -> bool:
    """Whether the code cannot be moved into a function of its own."""
    return any(
        isinstance(node, ast.Yield | ast.YieldFrom | ast.Await | ast.AsyncFor | ast.AsyncWith)
        or getattr(node, "is_async", False)
        or (isinstance(node, ast.Try | ast.TryStar) and jumps(node.finalbody))
        or (isinstance(node, ast.TryStar) and jumps([node]))
        for node in own_nodes(nodes)
    )


def _used(*nodes: ast.AST | None) -> Names:
    found = all_nodes(nodes)
    read = [x.id for x in found if type(x) is ast.Name and type(x.ctx) is not ast.Store]
    return frozenset(read).union(x.target.id for x in found if _is_update(x))


def _assigned(*targets: Any) -> Names:
    found: set[str] = set()
    for target in targets:
        if isinstance(target, ast.Name):
            found.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            found |= _assigned(*target.elts)
    return frozenset(found)


class Liveness:
    """For each statement, the variables whose values may be read after it, wherever it goes on.

    The others need no merging, so a loop does not carry its temporaries.
    """

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        lazy = (x for x in own_nodes(body) if isinstance(x, (*SCOPES, ast.GeneratorExp)))
        self._always = _used(*lazy)
        self._block(body, frozenset(), {})

    def _block(self, block: list[ast.stmt], live: Names, targets: dict[type, Names]) -> Names:
        for statement in reversed(block):
            jumped = (targets.get(kind, ()) for kind in jumps([statement]))
            self.after[statement] = live.union(self._always, *jumped)
            live = self._statement(statement, live, targets)
        return live

    def _statement(self, node: Any, live: Names, targets: dict[type, Names]) -> Names:
        if isinstance(node, ast.If):
            return (
                _used(node.test)
                | self._block(node.body, live, targets)
                | self._block(node.orelse, live, targets)
            )
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live, targets)
        if isinstance(node, ast.With):
            return _used(*node.items) | self._block(node.body, live, targets)
        if blocks := blocks_of(node):  # a `try` may go on at a handler from anywhere
            everything = live.union(_used(node), *targets.values())
            outer, self._always = self._always, self._always | everything
            for block in blocks:
                self._block(block, live, targets)
            self._always = outer
            return everything
        if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
            return _used(node) | targets.get(type(node), frozenset())
        if isinstance(node, ast.Assign):
            live -= _assigned(*node.targets)
        elif isinstance(node, ast.AnnAssign) and node.value:
            live -= _assigned(node.target)
        return live | _used(node)

    def _loop(self, node: Any, live: Names, targets: dict[type, Names]) -> Names:
        is_for = isinstance(node, ast.For)
        is_endless = not is_for and isinstance(node.test, ast.Constant) and bool(node.test.value)
        ending = self._block(node.orelse, live, targets)
        head = (frozenset() if is_endless else ending) | _used(node.target if is_for else node.test)
        while True:
            entering = self._block(node.body, head, {ast.Break: live, ast.Continue: head})
            entering -= _assigned(node.target) if is_for else frozenset()
            if entering <= head:
                break
            head |= entering
        self.after[node] |= head
        return head | _used(node.iter if is_for else None)


def _is_update(node: ast.AST) -> bool:
    return isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
