"""Tells from the source what an assignment to a variable was for."""

import ast
import functools
from typing import NamedTuple

from graphwarden._frames import Site, Stack
from graphwarden._reading import control, source
from graphwarden._reading.objects import Step
from graphwarden._reading.terms import Anchor, Moment, Place


def _position(moment: Moment, place: Place) -> source.Syntax | None:
    frame = moment.home(place.root)
    return source.syntax_at(Site(frame.f_code, frame.f_lasti)) if frame else None


def counting_loop(moment: Moment, place: Place) -> ast.For | None:
    """The running `for` loop whose variable is the place's root."""
    if isinstance(place.root, Anchor) or not (syntax := _position(moment, place)):
        return None
    loops = (it for it in syntax.scope.ancestors(syntax.node) if isinstance(it, ast.For))
    return next((it for it in loops if place.root.name in source.names_in(it.target)), None)


def only_counts(loop: ast.For) -> bool:
    """As `for n in range(100)` does."""
    match loop.iter:
        case ast.Call(func=ast.Name(id="range"), args=[_]):
            return True
    return False


def has_counted_before(moment: Moment, place: Place, loop: ast.For) -> bool:
    """Whether the name came to this loop from another that counted with it."""
    if not (syntax := _position(moment, place)):
        return False
    earlier = (it for it in syntax.scope.targets.get(place.name, ()) if it.lineno < loop.lineno)
    latest = max(earlier, key=source.start, default=None)
    statement = latest and syntax.scope.parents[latest]
    return isinstance(statement, ast.For) and only_counts(statement)


def is_a_count_of_turns(moment: Moment, place: Place) -> bool:
    """As `n` is, within `for _ in range(n)`."""
    if place.steps or not (syntax := _position(moment, place)):
        return False
    loops = (it for it in syntax.scope.ancestors(syntax.node) if isinstance(it, ast.For))
    return any(only_counts(it) and place.name in source.names_in(it.iter) for it in loops)


def is_assigned_in_running_loop(moment: Moment, place: Place) -> bool:
    if isinstance(place.root, Anchor) or not (syntax := _position(moment, place)):
        return False
    loops = [it for it in syntax.scope.ancestors(syntax.node) if isinstance(it, source.Loop)]
    targets = syntax.scope.targets.get(place.root.name, ())
    return any(source.has_line(loop, it.lineno) for loop in loops for it in targets)


def is_assigned_for(moment: Moment, place: Place, reader: Stack) -> bool:
    """Whether the name's latest assignment can be meant for nothing but the captured line."""
    if isinstance(place.root, Anchor) or not (syntax := _position(moment, place)):
        return False
    scope, name = syntax.scope, place.root.name
    earlier = [it for it in scope.targets.get(name, ()) if it.lineno < source.start(syntax.node)[0]]
    latest = max(earlier, key=source.start, default=None)
    if not latest or not isinstance(scope.parents[latest], ast.Assign | ast.AugAssign):
        return False
    loops = (it for it in scope.ancestors(latest) if isinstance(it, source.Loop))
    first = min(it.lineno for it in (latest, *loops))
    lines = {it.frame().line for it in reader.own if it.code.co_filename == scope.file}
    return not any(
        isinstance(it, ast.Name)
        and (it.id, type(it.ctx)) == (name, ast.Load)
        and it.lineno not in lines
        # Another function may run at any time.
        and (it.lineno >= first or it not in scope.parents)
        for it in ast.walk(scope.node)
    )


def last_part(node: ast.AST) -> Step | str | None:
    """A bare name, or the attribute or item in which an expression ends."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(attr=name):
            return Step(name, False)
        case ast.Subscript(slice=ast.Constant(value=index)):
            return Step(index, True)
    return None


def ending(place: Place) -> Step | str:
    return place.steps[-1] if place.steps else place.name


@functools.lru_cache(1 << 12)
def assigned(scope: source.Scope, after: int, until: int) -> frozenset[ast.expr]:
    """The lasting places that these lines assign, or the file's functions that they call."""
    nodes = [it for it in scope.parents if after < source.start(it)[0] <= until]
    calls = (it.func for it in nodes if isinstance(it, ast.Call))
    names = {getattr(it, "attr", None) or getattr(it, "id", None) for it in calls} - {"__init__"}
    called = (it for it in source.scopes_in(scope.file) if it.name in names)
    return frozenset(
        target
        for each in (scope, *called)
        for text, targets in each.targets.items()
        for target in targets
        if each is not scope or after < target.lineno <= until
        if not isinstance(target, ast.Name) or text not in each.variables
    )


class Increment(NamedTuple):
    target: ast.expr
    amount: int
    line: Stack


@functools.lru_cache(1 << 12)
def increments(scope: source.Scope, after: int, until: int) -> dict[object, Increment]:
    """The lasting places to which these lines always add a constant, by how their names end."""
    found: dict[object, Increment] = {}
    for text, targets in scope.targets.items():
        match [scope.parents[it] for it in targets if after < it.lineno <= until]:
            case [ast.AugAssign(target, ast.Add(), ast.Constant(value=int(amount)))]:
                is_lasting = (
                    after or not isinstance(target, ast.Name) or text not in scope.variables
                )
                if is_lasting and not any(control.enclosing_tests(scope, target)):
                    found[last_part(target)] = Increment(target, amount, scope.stack_at(target))
    return found


def _sets(target: ast.expr, place: Place) -> bool:
    if isinstance(target, ast.Attribute) and target.attr == "data" and _sets(target.value, place):
        return True
    return last_part(target) == ending(place)


def assignment(place: Place, stack: Stack) -> Stack | None:
    """The likeliest line to have changed the place: the nearest before one of the stack's."""
    for site in stack.own:
        scope, line = source.scope_of(site.code), site.frame().line
        if not scope or not (
            place.steps or getattr(place.root, "scope", None) is scope.owner(place.name)
        ):
            continue
        targets = [it for each in scope.targets.values() for it in each if _sets(it, place)]
        loops = [
            it for it in scope.parents if isinstance(it, source.Loop) and source.has_line(it, line)
        ]
        looping = [it for it in targets if any(source.has_line(each, it.lineno) for each in loops)]
        earlier = [it for it in looping or targets if it.lineno <= line]
        if candidates := earlier or looping:
            return scope.stack_at(max(candidates, key=source.start))
    return None
