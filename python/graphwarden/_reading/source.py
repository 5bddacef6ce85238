"""Finds the syntax of a running instruction. Unlike bytecode, it is alike in every Python."""

import ast
import functools
import itertools
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple

from graphwarden._frames import Site, Stack

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Loop = ast.For | ast.While
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
HAS_COLUMNS = sys.version_info >= (3, 11)
_OPERATIONS = (ast.Call, ast.BinOp, ast.IfExp)
_BLANK = compile("", "", "exec")


def start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def has_line(node: ast.AST, line: int) -> bool:
    return start(node)[0] <= line <= end(node)[0]


@functools.lru_cache(1 << 14)
def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(it.id for it in ast.walk(node) if isinstance(it, ast.Name))


@functools.lru_cache(1 << 14)
def is_one_operation(node: ast.AST) -> bool:
    """Whether `syntax_at` gave the running operation, and not a line with several."""
    return HAS_COLUMNS or sum(isinstance(it, _OPERATIONS) for it in ast.walk(node)) <= 1


class Scope:
    """A module or a function, without the bodies of the functions in it."""

    def __init__(self, file: str, node: ast.Module | Function) -> None:
        self.file, self.node = file, node
        self.name: str = getattr(node, "name", "<lambda>" if start(node)[0] else "<module>")
        self.parents: dict[ast.AST, ast.AST] = {}
        # Each name, attribute and item that it assigns, by its text.
        self.targets: dict[str, list[ast.expr]] = {}
        pending: list[ast.AST] = [node]
        while pending:
            parent = pending.pop()
            for child in ast.iter_child_nodes(parent):
                self.parents[child] = parent
                if isinstance(child, ast.expr) and type(getattr(child, "ctx", None)) is ast.Store:
                    self.targets.setdefault(ast.unparse(child), []).append(child)
                if not isinstance(child, Function):
                    pending.append(child)

    @functools.cached_property
    def parameters(self) -> list[str]:
        if isinstance(self.node, ast.Module):
            return []
        arguments = self.node.args
        return [it.arg for it in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        """The names that belong to it, and not to a scope round it."""
        declarations = (it for it in self.parents if isinstance(it, ast.Global | ast.Nonlocal))
        foreign = {name for it in declarations for name in it.names}
        rest = (it.arg for it in self.parents if isinstance(it, ast.arg))
        return frozenset({*self.targets, *rest} - foreign)

    def owner(self, name: str) -> "Scope | None":
        """The function whose variable this is."""
        if isinstance(self.node, ast.Module):
            return None
        if name in self.variables:
            return self
        outer = _outer(self)
        return outer and outer.owner(name)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """From the node itself outwards."""
        yield node
        while node in self.parents:
            yield (node := self.parents[node])

    def statement(self, node: ast.AST) -> ast.AST:
        return next((it for it in self.ancestors(node) if isinstance(it, ast.stmt)), self.node)

    def stack_at(self, node: ast.AST) -> Stack:
        """For a finding to show a line that was not seen running."""
        line = start(node)[0]
        code = _BLANK.replace(co_filename=self.file, co_name=self.name, co_firstlineno=line)
        return Stack((Site(code, -1),))


class Syntax(NamedTuple):
    scope: Scope
    node: ast.AST


# By a code object's identity, since its hash is slow. `_scopes` keeps it alive.
_scopes: dict[int, tuple[CodeType, Scope | None]] = {}
_syntax: dict[tuple[int, int], Syntax | None] = {}


@functools.cache
def scopes_in(file: str) -> list[Scope]:
    """The module's is first. There are none without the source."""
    text = "".join(linecache.getlines(file))
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(text)
        functions = (it for it in ast.walk(module) if isinstance(it, Function))
        return [Scope(file, module), *(Scope(file, it) for it in functions)] if text else []
    except (SyntaxError, ValueError, RecursionError):
        return []


@functools.lru_cache(1 << 12)
def _outer(scope: Scope) -> Scope | None:
    return next((it for it in scopes_in(scope.file) if scope.node in it.parents), None)


def _first_line(node: ast.AST) -> int:
    return min(start(it)[0] for it in (node, *getattr(node, "decorator_list", ())))


def scope_of(code: CodeType) -> Scope | None:
    if not (known := _scopes.get(id(code))):
        known = _scopes[id(code)] = code, _find_scope(code)
    return known[1]


def _find_scope(code: CodeType) -> Scope | None:
    scopes, line = scopes_in(code.co_filename), code.co_firstlineno
    if not scopes or code.co_name == "<module>":
        return scopes[0] if scopes else None
    if code.co_name in _COMPREHENSIONS:
        around = [it for it in scopes[1:] if has_line(it.node, line)]
        return around[-1] if around else scopes[0]
    found = [it for it in scopes if it.name == code.co_name and _first_line(it.node) == line]
    # A line can have several lambdas.
    names = {*code.co_names, *code.co_varnames, *code.co_freevars}
    return min(found, key=lambda it: len(names ^ names_in(it.node)), default=None)


def is_comprehension(code: CodeType) -> bool:
    return code.co_name in _COMPREHENSIONS


def syntax_at(site: Site) -> Syntax | None:
    """The expression that the instruction evaluates. Python 3.10 knows only its line."""
    scope = scope_of(site.code)
    key = id(site.code), site.offset
    if scope and key not in _syntax:
        _syntax[key] = _find_syntax(scope, site)
    return _syntax.get(key)


def _find_syntax(scope: Scope, site: Site) -> Syntax | None:
    line = site.frame().line
    nodes = [
        it for it in scope.parents if isinstance(it, ast.expr | ast.stmt) and has_line(it, line)
    ]
    if positions := getattr(site.code, "co_positions", None):
        rest = itertools.islice(positions(), max(site.offset, 0) // 2, None)
        first, last, left, right = next(rest, (None,) * 4)
        if None not in (first, last, left, right):
            around = [it for it in nodes if start(it) <= (first, left) and (last, right) <= end(it)]
            if around:
                return Syntax(scope, _innermost(scope, around))
    return Syntax(scope, _widest_on(line, scope, nodes)) if nodes else None


def _innermost(scope: Scope, nodes: Iterable[ast.AST]) -> ast.AST:
    return max(nodes, key=lambda it: sum(1 for _ in scope.ancestors(it)))


def _widest_on(line: int, scope: Scope, nodes: list[ast.expr | ast.stmt]) -> ast.AST:
    statement = _innermost(scope, [it for it in nodes if isinstance(it, ast.stmt)] or [scope.node])
    if isinstance(statement, ast.stmt) and not hasattr(statement, "body"):
        # An assignment to an item may be the operation itself.
        targets = getattr(statement, "targets", [statement])
        is_plain = all(
            isinstance(it, ast.Expr | ast.Return | ast.Name | ast.Tuple) for it in targets
        )
        return (getattr(statement, "value", None) if is_plain else None) or statement
    parts = (it for it in nodes if scope.parents[it] is statement and has_line(it, line))
    return next(parts, statement)
