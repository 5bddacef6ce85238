"""Finds the line that has kept an earlier result, and is about to keep the next beside it."""

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from graphwarden._frames import Stack
from graphwarden._reading import objects, source
from graphwarden._reading.dataflow import Dataflow, Running
from graphwarden._reading.objects import MISSING

_MOST_PARTS = 8
_NOT_ITS_DATA = ("data_ptr", "untyped_storage", "shape", "size", "dtype", "device")


def _in_containers(running: Running) -> Iterator[tuple[ast.AST, Any]]:
    """The loop's statements that add to a list or a dictionary at each turn, and the last item."""
    loops = (it for it in running.scope.ancestors(running.node) if isinstance(it, source.Loop))
    for statement in getattr(next(loops, None), "body", ()):
        match statement:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr="append"))):
                if type(items := running.trace(owner).value) is list and items:
                    yield statement, items[-1]
            case ast.Assign(targets=[ast.Subscript(value=owner, slice=index)]):
                items, key = running.trace(owner).value, objects.plain(running.trace(index).value)
                is_new = type(items) is dict and key is not MISSING
                if is_new and items and key not in map(objects.plain, items):
                    yield statement, next(reversed(items.values()))


def _is_read_after(scope: source.Scope, name: str, statement: ast.AST) -> bool:
    uses = (it for it in scope.parents if isinstance(it, ast.Name) and it.id == name)
    for use in sorted(uses, key=source.start):
        if source.start(use) > source.end(statement):
            match scope.parents[use]:
                case ast.Attribute(attr=attribute) if attribute in _NOT_ITS_DATA:
                    pass
                case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                    pass
                case _:
                    return isinstance(use.ctx, ast.Load)
    return False


@functools.lru_cache(1 << 12)
def _first_of_two(scope: source.Scope, node: ast.AST) -> list[ast.Name]:
    """As in `a = run(x)` and `b = run(y)`, where `a` is used after both."""
    now, found = source.start(scope.statement(node)), []
    latest: dict[str, tuple[ast.Assign, ast.Name]] = {}
    assignments = (it for it in scope.parents if isinstance(it, ast.Assign))
    for statement in sorted(assignments, key=source.start):
        if isinstance(target := statement.targets[0], ast.Name):
            value = statement.value
            origin = ast.unparse(value.func if isinstance(value, ast.Call) else value)
            if source.start(statement) < now:
                latest[origin] = statement, target
            elif first := latest.pop(origin, None):
                name = first[1].id
                is_apart = scope.parents[first[0]] is scope.parents[statement] and name != target.id
                if is_apart and _is_read_after(scope, name, statement):
                    found.append(first[1])
    return found


def keeping_line(is_result: Callable[[Any], bool]) -> Stack | None:
    with contextlib.closing(Dataflow({})) as flow:
        for running in flow.running:
            names = _first_of_two(running.scope, running.node)
            named = ((it, running.trace(it).value) for it in names)
            for statement, kept in (*_in_containers(running), *named):
                is_small = objects.is_among(kept, dict, tuple, list) and len(kept) <= _MOST_PARTS
                parts = (kept.values() if type(kept) is dict else kept) if is_small else (kept,)
                if any(map(is_result, parts)):
                    return running.scope.stack_at(statement)
    return None
