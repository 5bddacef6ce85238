"""Follows an expression of a running function back to the variables that outlive a capture."""

import ast
import builtins
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType
from typing import Any, NamedTuple

from graphwarden import _frames
from graphwarden._frames import Site
from graphwarden._reading import objects, source, terms
from graphwarden._reading.objects import MISSING, Step
from graphwarden._reading.terms import Anchor, Applied, Choice, Constant, Moment, Place, Term

_MOST_NODES = 400
_DEEPEST = 40
_LARGEST_EXPONENT = 64


def _of_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses the stand-ins that `terms.operand` gives for objects."""

    def checked(*values: Any) -> Any:
        if any(it is terms.SOMETHING or type(it) is range for it in values):
            raise TypeError("not a plain value")
        return function(*values)

    return checked


def _power(base: Any, exponent: Any) -> Any:
    return base**exponent if abs(exponent) <= _LARGEST_EXPONENT else math.pow(base, exponent)


def _is_same(first: Any, second: Any) -> bool:
    if not any(it is None or type(it) in (bool, str) for it in (first, second)):
        raise TypeError("copies have no identity")
    return type(first) is type(second) and first == second


def _tuple(*values: Any) -> tuple[Any, ...]:
    return values


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _of_values(operator.add),
    ast.Sub: _of_values(operator.sub),
    ast.Mult: _of_values(operator.mul),
    ast.Div: _of_values(operator.truediv),
    ast.FloorDiv: _of_values(operator.floordiv),
    ast.Mod: _of_values(operator.mod),
    ast.Pow: _of_values(_power),
    ast.BitAnd: _of_values(operator.and_),
    ast.USub: _of_values(operator.neg),
    ast.Eq: _of_values(operator.eq),
    ast.NotEq: _of_values(operator.ne),
    ast.Lt: _of_values(operator.lt),
    ast.LtE: _of_values(operator.le),
    ast.Gt: _of_values(operator.gt),
    ast.GtE: _of_values(operator.ge),
    ast.In: _of_values(lambda part, whole: part in whole),
    ast.NotIn: _of_values(lambda part, whole: part not in whole),
    ast.Is: _is_same,
    ast.IsNot: lambda first, second: not _is_same(first, second),
    ast.Not: lambda value: not terms.truth(value),
}
_MATH = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh", "floor", "ceil", "pow")
_PURE: list[Any] = [min, max, abs, round, int, float, bool, *(getattr(math, it) for it in _MATH)]
_FUNCTIONS = {id(it): _of_values(it) for it in _PURE} | {id(len): len}


class Found(NamedTuple):
    """An expression's value now, and its term if it has one."""

    value: Any = MISSING
    term: Term | None = None

    def as_operand(self) -> Term:
        return self.term or Constant(terms.operand(self.value))


_NOTHING = Found()


def _applied(function: Callable[..., Any], operands: list[Found]) -> Found:
    value = terms.apply(function, [it.value for it in operands])
    if value is MISSING or not any(it.term for it in operands):
        return Found(value)
    return Found(value, Applied(function, tuple(it.as_operand() for it in operands)))


def _chosen(test: Found, body: Found, otherwise: Found) -> Found:
    if (is_taken := terms.apply(terms.truth, [test.value])) is MISSING:
        return _NOTHING
    taken = body if is_taken else otherwise
    if not test.term or objects.plain(taken.value) is MISSING:
        return taken
    return Found(taken.value, Choice(test.term, body.as_operand(), otherwise.as_operand()))


def _stepped(owner: Found, step: Step) -> Found:
    value = objects.follow(owner.value, (step,))
    return _NOTHING if value is MISSING else Found(value, terms.extended(owner.term, step))


def _agree(first: Any, second: Any) -> bool:
    plain = objects.plain(first)
    return first is second or (plain is not MISSING and plain == objects.plain(second))


def _anchored(found: Found, name: str) -> Found:
    is_scalar = objects.plain(found.value) is not MISSING and type(found.value) is not list
    if is_scalar or found.value is MISSING or not (anchor := Anchor.to(found.value)):
        return found
    return Found(found.value, terms.either(found.term, Place(anchor, (), anchor.identity, name)))


class Dataflow:
    """The program's running functions, innermost first. Keeping it keeps their values alive."""

    def __init__(self, outer_lines: dict[tuple[int, int], int]) -> None:
        """`outer_lines` has the line of each frame, by `key`, at which the capture began."""
        self.moment = Moment()
        # Terms that went into a value in a way that is not known.
        self.loose: list[Found] = []
        # The calls that ran operations of their own, and so gave no plain value.
        self.busy_calls: set[ast.AST] = set()
        self.budget, self.depth = _MOST_NODES, 0
        self.running: list[Running] = []
        for frame in self.moment.frames:
            if syntax := source.syntax_at(Site(frame.f_code, frame.f_lasti)):
                self.running.append(Running(self, frame, syntax, outer_lines.get(key(frame), 0)))

    def close(self) -> None:
        """Frees the values now, and not at the next garbage collection."""
        vars(self).clear()


def key(frame: FrameType) -> tuple[int, int]:
    return id(frame), id(frame.f_code)


class _Names:
    """Traces expressions, given a way to trace a name."""

    flow: Dataflow

    def name(self, node: ast.Name) -> Found:
        raise NotImplementedError

    def trace(self, node: ast.AST) -> Found:
        flow = self.flow
        if flow.budget <= 0 or flow.depth >= _DEEPEST:
            return _NOTHING
        flow.budget -= 1
        flow.depth += 1
        found = self._trace(node)
        flow.depth -= 1
        return found

    def _trace(self, node: ast.AST) -> Found:
        match node:
            case ast.Constant(value=value):
                return Found(value)
            case ast.Name():
                return self.name(node)
            case ast.Attribute(value=inner, attr=name):
                owner = self.trace(inner)
                found = _stepped(owner, Step(name, False))
                if type(found.value) is property:
                    return self._inline(found.value.fget, [owner], {})
                return found
            case ast.Subscript(value=inner, slice=index):
                owner, chosen = self.trace(inner), self.trace(index)
                if (plain := objects.plain(chosen.value)) is MISSING:
                    return _NOTHING
                found = _stepped(owner, Step(plain, True))
                is_table = found.value is not MISSING or type(owner.value).__name__ == "ndarray"
                if chosen.term and is_table:
                    self.flow.loose.append(chosen)
                return found
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return self._operate(_OPERATORS.get(type(kind)), [left, right])
            case ast.UnaryOp(op=unary, operand=inner):
                return self._operate(_OPERATORS.get(type(unary)), [inner])
            case ast.Tuple(elts=parts):
                return self._operate(_tuple, parts)
            case ast.BoolOp(op=joint, values=parts):
                *rest, result = map(self.trace, parts)
                for first in reversed(rest):
                    arms = (result, first) if isinstance(joint, ast.And) else (first, result)
                    result = _chosen(first, *arms)
                return result
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return _chosen(self.trace(test), self.trace(body), self.trace(otherwise))
            case ast.Call() if node not in self.flow.busy_calls:
                return self._call(node)
        return _NOTHING

    def _operate(self, function: Callable[..., Any] | None, parts: list[ast.expr]) -> Found:
        return _applied(function, list(map(self.trace, parts))) if function else _NOTHING

    def _call(self, node: ast.Call) -> Found:
        receiver: list[Found] = []
        name = getattr(node.func, "attr", "")
        if isinstance(node.func, ast.Attribute):
            owner = self.trace(node.func.value)
            function = objects.follow(owner.value, (Step(name, False),))
            if function is objects.class_attribute(type(owner.value), name):
                receiver = [owner]
        else:
            function = self.trace(node.func).value
        if function is MISSING:
            return _NOTHING
        positional = list(map(self.trace, node.args))
        if function is dict.get and receiver and positional:
            index = objects.plain(positional[0].value)
            return _NOTHING if index is MISSING else _stepped(receiver[0], Step(index, True))
        if id(function) in _FUNCTIONS and not node.keywords:
            return _applied(_FUNCTIONS[id(function)], positional)
        named = {it.arg or "": self.trace(it.value) for it in node.keywords}
        found = self._inline(function, [*receiver, *positional], named)
        arguments = [*positional, *named.values()]
        is_of_numbers = all(objects.plain(it.value) is not MISSING for it in arguments)
        if found.value is MISSING and is_of_numbers and type(function) is not BuiltinFunctionType:
            self.flow.loose += arguments
        return found

    def _inline(self, function: Any, positional: list[Found], named: dict[str, Found]) -> Found:
        """The result of a function of the program's that only computes."""
        if type(function) is not FunctionType or _frames.is_library(function.__code__.co_filename):
            return _NOTHING
        if not (scope := source.scope_of(function.__code__)):
            return _NOTHING
        names = scope.parameters[: function.__code__.co_argcount]
        defaults = map(Found, reversed(function.__defaults__ or ()))
        bound = dict(zip(reversed(names), defaults, strict=False))
        bound |= dict(zip(names, positional, strict=False)) | named
        body = scope.node.body
        statements: list[ast.stmt] = body if isinstance(body, list) else [ast.Return(body)]
        return _Inlined(self.flow, function, scope, bound).result(statements)

    def global_name(self, namespace: dict[str, Any], name: str) -> Found:
        if (value := dict.get(namespace, name, MISSING)) is MISSING:
            return Found(vars(builtins).get(name, MISSING))
        root = terms.Global(dict.get(namespace, "__name__", ""), id(namespace), name)
        return Found(value, _place(root, value))

    def free_name(self, scope: source.Scope, name: str, value: Any) -> Found:
        owner = scope.owner(name)
        for running in self.flow.running:
            is_home = running.scope is owner and not source.is_comprehension(running.frame.f_code)
            if is_home and running is not self and running.values.get(name, MISSING) is value:
                return running.variable(name, running.node)
        is_variable = owner and owner is not scope
        return Found(
            value, _place(terms.Local(owner, name), value) if owner and is_variable else None
        )


def _place(root: terms.Local | terms.Global, value: Any) -> Place:
    is_plain = objects.plain(value) is not MISSING and type(value) is not list
    return Place(root, (), 0 if is_plain else id(value), root.name)


class _Inlined(_Names):
    def __init__(
        self, flow: Dataflow, function: FunctionType, scope: source.Scope, bound: dict[str, Found]
    ) -> None:
        self.flow, self.function, self.scope, self.bound = flow, function, scope, bound

    def name(self, node: ast.Name) -> Found:
        name, free = node.id, self.function.__code__.co_freevars
        if name in self.scope.variables:
            return self.bound.get(name, _NOTHING)
        if name not in free:
            return self.global_name(self.function.__globals__, name)
        try:
            value = (self.function.__closure__ or ())[free.index(name)].cell_contents
        except ValueError:
            return _NOTHING
        return _anchored(self.free_name(self.scope, name, value), name)

    def result(self, statements: list[ast.stmt]) -> Found:
        for number, statement in enumerate(statements):
            match statement:
                case ast.Return(value=ast.expr() as value):
                    return self.trace(value)
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self.bound = {**self.bound, name: self.trace(value)}
                case ast.If() if (test := self.trace(statement.test)).value is not MISSING:
                    bound, arms = self.bound, []
                    for arm in (statement.body, statement.orelse):
                        self.bound = bound
                        arms.append(self.result([*arm, *statements[number + 1 :]]))
                    return _chosen(test, *arms)
                case ast.Expr(value=ast.Constant()) | ast.Assert():
                    pass
                case _:
                    break
        return _NOTHING


class Running(_Names):
    """A frame. `began` is its line when the capture began, or 0 if it was called since."""

    def __init__(self, flow: Dataflow, frame: FrameType, syntax: source.Syntax, began: int) -> None:
        self.flow, self.frame, self.began = flow, frame, began
        self.scope, self.node = syntax

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        return self.flow.moment.locals_of(self.frame)

    @property
    def is_captured(self) -> bool:
        """Whether its line is part of the captured work, and does not just lead to the capture."""
        return self.frame.f_lineno != self.began or self._block is not None

    @functools.cached_property
    def _block(self) -> ast.With | None:
        """The `with` that began the capture, if its body is running."""
        outer = self.scope.ancestors(self.scope.statement(self.node))
        blocks = (it for it in itertools.islice(outer, 1, None) if isinstance(it, ast.With))
        return next((it for it in blocks if it.lineno == self.began), None)

    @property
    def last_line(self) -> int:
        """Of what is known to be captured."""
        whole = self._block if self.began else self.scope.node
        return source.end(whole)[0] if whole else self.frame.f_lineno

    def name(self, node: ast.Name) -> Found:
        name, code = node.id, self.frame.f_code
        if name in code.co_freevars:
            return _anchored(self.free_name(self.scope, name, self.values.get(name, MISSING)), name)
        if name in code.co_varnames or name in code.co_cellvars:
            return _anchored(self.variable(name, node), name)
        found = self.global_name(self.frame.f_globals, name)
        if self._is_assigned_in_capture(name):
            return _anchored(self._origin(name, node, found.value), name)
        return found

    def outliving(self, target: ast.expr) -> Found:
        """Traces a target of an assignment as the place that it is, if that outlives the call."""
        if not isinstance(target, ast.Name) or target.id in self.frame.f_code.co_freevars:
            return self.trace(target)
        is_global = not self.scope.owner(target.id)
        return self.global_name(self.frame.f_globals, target.id) if is_global else _NOTHING

    def _is_assigned_in_capture(self, name: str) -> bool:
        """Between the line that began the capture and this one."""
        if not self.began or name not in self.scope.targets:
            return False
        lines = (it.lineno for it in self.scope.targets[name])
        last = source.end(self.scope.statement(self.node))[0]
        return self.is_captured and any(self.began < it <= last for it in lines)

    def variable(self, name: str, use: ast.AST) -> Found:
        if (value := self.values.get(name, MISSING)) is MISSING:
            return _NOTHING
        if not self.began or self._is_assigned_in_capture(name):
            return self._origin(name, use, value)
        loose = len(self.flow.loose)
        origin = self._origin(name, use, value)
        del self.flow.loose[loose:]
        own = _place(terms.Local(self.scope, name), value)
        return Found(value, terms.either(own, origin.term))

    def _origin(self, name: str, use: ast.AST, value: Any) -> Found:
        """Traces the assignment or the argument that gave a variable its value."""
        is_plain, is_updated = objects.plain(value) is not MISSING, False
        for names, expression in self._definitions(name, use):
            if expression is None:
                is_updated = True
                continue
            loose = len(self.flow.loose)
            found = names.trace(expression)
            if _agree(value, found.value):
                return Found(value, found.term)
            if is_plain and names is self and (is_updated or found.value is MISSING):
                self.flow.loose += self.parts(expression)
                break
            del self.flow.loose[loose:]
        return Found(value)

    def _definitions(self, name: str, use: ast.AST) -> Iterator[tuple["Running", ast.expr | None]]:
        """The latest first. There is no expression for an update such as `+=`."""
        for target, expression in _assignments(self.scope, name):
            if source.end(target) <= source.start(use):
                yield self, expression
        running = self.flow.running
        callers = running[running.index(self) + 1 :]
        if name in self.scope.parameters and callers and isinstance(callers[0].node, ast.Call):
            call, position = callers[0].node, self.scope.parameters.index(name)
            named = [it.value for it in call.keywords if it.arg == name]
            # A method's first parameter is not among the arguments.
            is_method = self.scope.parameters[0] in ("self", "s", "cls", "ctx")
            positions = (position - 1, position) if is_method else (position, position - 1)
            for argument in named or [
                call.args[it] for it in positions if 0 <= it < len(call.args)
            ]:
                yield callers[0], argument

    def parts(self, node: ast.AST) -> Iterator[Found]:
        """The largest parts of an expression whose values are known."""
        if (found := self.trace(node)).value is not MISSING:
            yield found
        elif not isinstance(node, ast.Call | ast.Attribute | ast.Lambda | ast.JoinedStr):
            yield from self.operands(node)

    def arguments(self, operands: list[Found], numbers: list[Any]) -> Iterator[Found]:
        """The plain values that went into the running operation, which was given `numbers`."""
        for found in (*operands, *self.flow.loose) if numbers else ():
            plain = objects.plain(found.value)
            is_given = (
                plain in numbers or type(plain) is tuple or source.is_one_operation(self.node)
            )
            if plain is not MISSING and is_given:
                yield found

    def operands(self, node: ast.AST) -> Iterator[Found]:
        """What an operation is given, with what its operands were computed from."""
        for child in _operands(node):
            if isinstance(child, ast.Call) and not source.HAS_COLUMNS:
                yield from self.operands(child)
            yield from self.parts(child)


@functools.lru_cache(1 << 14)
def _operands(node: ast.AST) -> list[ast.expr]:
    children: list[Any] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        children = [*receiver, *node.args, *(it.value for it in node.keywords)]
    return [it for it in children if isinstance(it, ast.expr) and not isinstance(it, ast.Constant)]


@functools.lru_cache(1 << 14)
def _assignments(scope: source.Scope, name: str) -> list[tuple[ast.AST, ast.expr | None]]:
    """The statements that give a name a value, with that value, the last first."""
    found: list[tuple[ast.AST, ast.expr | None]] = []
    for target in scope.targets.get(name, ()):
        parent = scope.parents[target]
        match parent, scope.parents.get(parent):
            case (ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value), _):
                found.append((parent, value))
            case (ast.Tuple(elts=names), ast.Assign(value=ast.Tuple(elts=values)) as statement):
                pairs = zip(names, values, strict=False)
                found += ((statement, it) for each, it in pairs if each is target)
            case (ast.AugAssign(), _):
                found.append((parent, None))
    return sorted(found, key=lambda it: source.end(it[0]), reverse=True)
