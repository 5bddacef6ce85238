"""`frozen-value`: eager work goes by Python state that the step advances and replays do not."""

import ast
import contextlib
import functools
import weakref
from dataclasses import dataclass, field
from typing import Any

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._reading import changes, control, dataflow, objects, source, terms
from graphwarden._reading.dataflow import Dataflow, Running
from graphwarden._reading.objects import MISSING
from graphwarden._reading.terms import Moment, Term
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.checks.rechecks import is_on_gpu, numbers_of
from graphwarden._torch.operations import Call

# Eager work has to use the state this soon after a graph's first replay.
_WATCHED_REPLAYS = 16
_MOST_LOOKS = 256
_USES_FOR_A_FINDING = 3


@dataclass
class _Counter:
    subject: str
    stack: Stack
    value: Any = MISSING
    # The replays after which eager work used that value.
    uses: set[int] = field(default_factory=set)


@dataclass
class _State:
    outer_lines: dict[tuple[int, int], int]
    # By `_address`.
    counters: dict[object, _Counter] = field(default_factory=dict)
    names: set[object] = field(default_factory=set)
    replay: Stack | None = None
    looks: int = 0


@functools.lru_cache(1 << 12)
def _advances(scope: source.Scope) -> list[ast.expr]:
    """The targets of the function's `+=` and the like, that it does not also set afresh."""

    def is_advanced(text: str, target: ast.expr) -> bool:
        statement = scope.parents[target]
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.BinOp):
            return text in map(ast.unparse, ast.walk(statement.value))
        return isinstance(statement, ast.AugAssign)

    return [
        target
        for text, targets in scope.targets.items()
        if all(is_advanced(text, it) for it in targets)
        for target in targets
    ]


@functools.lru_cache(1 << 12)
def _mentioned(stack: Stack) -> frozenset[object]:
    """The names in the functions that an operation's numbers can come from."""
    scopes = filter(None, (source.scope_of(it.code) for it in stack.own[:2]))
    return frozenset(changes.last_part(it) for scope in scopes for it in scope.parents)


def _addresses(moment: Moment, term: Term | None) -> list[tuple[object, Any]]:
    """Where each of a term's values is kept, whichever way leads there, and that value."""
    moment.visited.clear()
    if term:
        moment.evaluate(term)
    return [
        ((id(objects.follow(root, it.steps[:-1])), it.steps[-1]) if it.steps else it.root, value)
        for it, root, value in moment.visited
    ]


def _has_run(running: Running, target: ast.expr) -> bool:
    tests = control.enclosing_tests(running.scope, target)
    return all(
        terms.apply(terms.truth, [running.trace(test).value]) is outcome for test, outcome in tests
    )


class FrozenState(Check):
    def __init__(self) -> None:
        self._states: weakref.WeakKeyDictionary[Capture, _State] = weakref.WeakKeyDictionary()
        self._replayed: weakref.ref[Capture] | None = None

    def capture_began(self, capture: Capture, earlier: Any) -> None:
        self._replayed = None
        self._states[capture] = _State({dataflow.key(it): it.f_lineno for it in Moment().frames})

    def captured(self, capture: Capture, call: Call) -> None:
        state = self._states.get(capture)
        scopes = (source.scope_of(it.code) for it in call.operation.stack.own)
        if not state or not any(it and _advances(it) for it in scopes):
            return
        with contextlib.closing(Dataflow(state.outer_lines)) as flow:
            for running in (it for it in flow.running if not it.began):
                for target in _advances(running.scope):
                    found = running.outliving(target)
                    if objects.is_among(found.value, int, float) and _has_run(running, target):
                        counter = _Counter(ast.unparse(target), running.scope.stack_at(target))
                        for address, _ in _addresses(flow.moment, found.term)[-1:]:
                            state.counters.setdefault(address, counter)
                            state.names.add(changes.last_part(target))

    def capture_ended(self, capture: Capture) -> None:
        if (state := self._states.get(capture)) and not state.counters:
            del self._states[capture]

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if state := self._states.get(capture):
            state.replay, self._replayed = stack, weakref.ref(capture)
            if capture.replays >= _WATCHED_REPLAYS or state.looks >= _MOST_LOOKS:
                del self._states[capture]
                self._replayed = None

    def eager(self, call: Call) -> None:
        if not self._replayed or not (capture := self._replayed()):
            return
        state, operation = self._states[capture], call.operation
        if state.looks >= _MOST_LOOKS or state.names.isdisjoint(_mentioned(operation.stack)):
            return
        if not (numbers := list(numbers_of(operation))) or not is_on_gpu(operation):
            return
        state.looks += 1
        with contextlib.closing(Dataflow({})) as flow:
            for running in flow.running[:1]:
                # All of it ran outside the capture, so its variables are places.
                running.began = running.frame.f_lineno
                for found in running.arguments(list(running.operands(running.node)), numbers):
                    for address, value in _addresses(flow.moment, found.term):
                        self._note_use(
                            state, address, objects.plain(value), capture, operation.stack
                        )

    @staticmethod
    def _note_use(state: _State, address: object, value: Any, capture: Capture, use: Stack) -> None:
        if not (counter := state.counters.get(address)):
            return
        if counter.uses and objects.differ(value, counter.value):
            # The program advances it beside the replays.
            del state.counters[address]
            return
        counter.value = value
        counter.uses.add(capture.replays)
        if len(counter.uses) == _USES_FOR_A_FINDING:
            _findings.report(
                "frozen-value",
                "state",
                subject=counter.subject,
                captured=repr(value),
                operation=counter.stack,
                eager=use,
                capture=capture.stack,
                replay=state.replay,
            )
