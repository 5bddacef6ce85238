"""Finds the tests and loop bounds that decided whether, and how often, an operation ran."""

import ast
import functools
from collections.abc import Iterator

from graphwarden._reading import source
from graphwarden._reading.source import Scope

_WORKING_METHODS = ("step", "backward", "zero_grad")


def _is_in_place(call: ast.AST) -> bool:
    name = getattr(getattr(call, "func", None), "attr", "")
    return name in _WORKING_METHODS or (name.endswith("_") and not name.endswith("__"))


def _changes_the_work(branch: ast.If, scope: Scope, node: ast.AST) -> bool:
    """For an `if` beside the operation. One that only logs or checks changes nothing."""
    statement = scope.statement(node)
    results = (it for it in scope.parents if isinstance(it, ast.Return))
    # The names of the tensors that go into the operation, come from it or are returned.
    carried = source.names_in(statement).union(*map(source.names_in, results))
    for inner in (it for arm in (*branch.body, *branch.orelse) for it in ast.walk(arm)):
        match inner:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
                if name in carried:
                    return True
            case ast.Return(value=value):
                if value and not isinstance(value, ast.Constant):
                    return True
                if source.start(branch) < source.start(node):
                    return True
            case ast.Expr(value=value) if _is_in_place(value):
                return True
    return False


def _beside(scope: Scope, node: ast.AST, child: ast.AST, parent: ast.AST) -> Iterator[ast.If]:
    for block in (getattr(parent, "body", None), getattr(parent, "orelse", None)):
        if isinstance(block, list) and child in block:
            for it in block[: block.index(child)] if isinstance(child, ast.Return) else block:
                if (
                    it is not child
                    and isinstance(it, ast.If)
                    and _changes_the_work(it, scope, node)
                ):
                    yield it


def enclosing_tests(scope: Scope, node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """Each test round the node, and the outcome that leads to the node."""
    for child in scope.ancestors(node):
        parent = scope.parents.get(child)
        if isinstance(parent, ast.If | ast.IfExp) and child is not parent.test:
            yield (
                parent.test,
                child in (parent.body if isinstance(parent, ast.If) else [parent.body]),
            )


@functools.lru_cache(1 << 14)
def deciders(scope: Scope, node: ast.AST, began: int) -> tuple[list[ast.expr], list[ast.expr]]:
    """The tests and the bounds, in the part of the function that begins after line `began`."""
    tests: list[ast.expr] = [it for it, _ in enclosing_tests(scope, node)]
    bounds: list[ast.expr] = []
    if not source.HAS_COLUMNS:
        tests += (it.test for it in ast.walk(node) if isinstance(it, ast.IfExp))
    for child in scope.ancestors(node):
        parent = scope.parents.get(child)
        if parent is None or 0 < source.start(child)[0] <= began:
            break
        is_past_the_capture = source.start(parent)[0] < began
        beside = _beside(scope, node, child, parent)
        tests += (
            it.test
            for it in beside
            if not is_past_the_capture or source.start(it) < source.start(child)
        )
        match parent:
            case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=arguments)):
                bounds += arguments
    return [it for it in tests if it.lineno > began], [it for it in bounds if it.lineno > began]
