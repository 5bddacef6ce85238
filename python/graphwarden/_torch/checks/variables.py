"""A variable that a capture went by has another value at a replay.

That is `frozen-value` for a number or a branch, and `input-not-updated` for a tensor. The sources
of each captured operation are read from its stack, so nothing is traced between operations.
"""

import ast
import contextlib
import enum
import itertools
import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._reading import changes, control, dataflow, objects, source, terms
from graphwarden._reading.dataflow import Dataflow, Found, Running
from graphwarden._reading.objects import MISSING, Step
from graphwarden._reading.terms import Moment, Place, Term
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.checks.hooks import running_modules
from graphwarden._torch.checks.rechecks import Variants, Writes, is_due, is_on_gpu, numbers_of
from graphwarden._torch.operations import Call, Operand, Operation, operand

_MOST_ITEMS = 32
# Of the operations at a stack that has shown no variable, one in this many is traced.
_SAMPLING = 16
_FIRST_LOOKS = 4
# A flag that is set for the capture alone mostly says so.
_FOR_THE_CAPTURE = re.compile("captur|graph|warm|record|trac|static", re.IGNORECASE)
# By then the warm-ups have told what they can.
_REPLAYS_BEFORE_COUNTERS = 2


class _Use(enum.Enum):
    VALUE = "variable"
    BRANCH = "branch"
    TENSOR = "rebound"


def _snapshot(value: Any) -> Any:
    if issubclass(type(value), torch.Tensor):
        # A subclass's `__torch_function__` is the program's code.
        with torch._C.DisableTorchFunctionSubclass():
            return operand(value)
    return terms.operand(value)


def _identity(snapshot: Any) -> Any:
    return snapshot.address if type(snapshot) is Operand else snapshot


def _text(snapshot: Any) -> str:
    if type(snapshot) is Operand:
        return f"the tensor at {snapshot.address:#x}"
    if type(snapshot) is range:
        return f"{len(snapshot)} items"
    return "an object" if snapshot is terms.SOMETHING else repr(snapshot)


@dataclass
class _Source:
    """A place as the capture found it."""

    value: Any
    # The `for` loop that had the place's root for its variable.
    loop: ast.For | None
    is_read_at_home: bool


class _Counter(NamedTuple):
    """A source that the step advances."""

    place: Place
    increment: changes.Increment
    after_the_capture: int


@dataclass
class _Watch:
    use: _Use
    stack: Stack
    captured: Any
    sources: dict[Place, _Source]
    storage: Any = None
    writes: Writes.Counter | None = None
    seen_writes: int = 0
    # Its value at the last look, and how often it has changed to one that the graph does not have.
    latest: Any = MISSING
    changes: int = 0
    is_varying: bool = False
    test: ast.AST | None = None
    counter: _Counter | None = None


@dataclass
class _Reads:
    outer_lines: dict[tuple[int, int], int]
    watches: dict[tuple[Term, _Use], _Watch] = field(default_factory=dict)
    made: set[int] = field(default_factory=set)
    busy_calls: set[ast.AST] = field(default_factory=set)
    assigned: set[frozenset[ast.expr]] = field(default_factory=set)
    increments: dict[object, changes.Increment] = field(default_factory=dict)
    # Of libraries' modules only the first and the last weight are watched, to keep replays quick.
    weights: list[tuple[Term, _Watch]] = field(default_factory=list)
    stacks: set[Stack] = field(default_factory=set)
    # The number of captures that had begun at the last look.
    captures: int = 0
    # The first dimensions of its last result, which may be padded.
    last_shape: tuple[int, ...] = ()


class Variables(Check):
    def __init__(self) -> None:
        self._reads: weakref.WeakKeyDictionary[Capture, _Reads] = weakref.WeakKeyDictionary()
        self._variants, self._writes = Variants(), Writes()
        self._writers = Variants()
        self._captures = 0
        # How many operations each stack has run, while none had a variable, and then -1.
        self._fruitless: weakref.WeakKeyDictionary[Stack, int] = weakref.WeakKeyDictionary()

    def eager(self, call: Call) -> None:
        self._writes.note(call.operation)

    def capture_began(self, capture: Capture, earlier: Any) -> None:
        self._captures += 1
        self._reads[capture] = _Reads({dataflow.key(it): it.f_lineno for it in Moment().frames})

    def captured(self, capture: Capture, call: Call) -> None:
        operation, reads = call.operation, self._reads.get(capture)
        if not reads or not is_on_gpu(operation):
            return
        inputs = {it.storage for it in operation.inputs()}
        for written in operation.written():
            if written.storage not in reads.made:
                self._writers.add(written.storage, capture, id(capture))
        # A backward pass has the stack of its caller, or none.
        if operation.stack.own and torch._C._current_graph_task_id() < 0:
            self._trace(reads, operation, inputs - reads.made - {0})
            if operation.stack.own[:1] != operation.stack.sites[:1]:
                _note_weight(reads, call)
        for result in operation.results():
            reads.last_shape = result.shape[:2]
            if result.storage not in inputs:
                reads.made.add(result.storage)

    def _trace(self, reads: _Reads, operation: Operation, older: set[int]) -> None:
        if operation.stack not in reads.stacks:
            reads.stacks.add(operation.stack)
            _note_functions(reads)
        count = self._fruitless.get(operation.stack, 0)
        is_fruitful = count < 0
        if count < _FIRST_LOOKS or count % _SAMPLING == 0:
            with contextlib.closing(Dataflow(reads.outer_lines)) as flow:
                flow.busy_calls = reads.busy_calls
                is_fruitful |= _note(reads, flow, operation, older)
        self._fruitless[operation.stack] = -1 if is_fruitful else count + 1

    def capture_ended(self, capture: Capture) -> None:
        if not (reads := self._reads.pop(capture, None)):
            return
        kept = _Reads({}, last_shape=reads.last_shape, captures=self._captures)
        moment, targets = Moment(), frozenset().union(*reads.assigned)
        assigned = set(map(changes.last_part, targets))
        for target in targets - {it.target for it in reads.increments.values()}:
            reads.increments.pop(changes.last_part(target), None)
        reads.watches |= (((term, _Use.TENSOR), watch) for term, watch in reads.weights)
        for (term, use), watch in reads.watches.items():
            watch.counter = _counter(watch, reads, moment)
            # What the step assigns, or has changed in another way, is state of its own.
            if not watch.counter and (
                not assigned.isdisjoint(map(changes.ending, watch.sources))
                or objects.differ(_identity(_value(moment, term, use)), _identity(watch.captured))
            ):
                continue
            kept.watches[term, use] = watch
            for place, found in watch.sources.items():
                value = place.identity, _identity(found.value)
                self._variants.add((place.root, place.steps), capture, value)
            if use is _Use.TENSOR:
                watch.writes = self._writes.counter(watch.captured.storage)
                watch.seen_writes = watch.writes.count
        if kept.watches:
            self._reads[capture] = kept

    def replaying(self, capture: Capture, stack: Stack) -> None:
        reads = self._reads.get(capture)
        if not reads or not is_due(capture, 4 * len(reads.watches)):
            return
        moment = Moment()
        follows_a_capture, reads.captures = reads.captures != self._captures, self._captures
        for (term, use), watch in list(reads.watches.items()):
            if watch.test and not capture.replays and _leads_to(stack, watch.test):
                del reads.watches[term, use]
                continue
            if watch.counter:
                if self._has_counted(term, watch, moment, capture, stack):
                    del reads.watches[term, use]
                continue
            moment.visited.clear()
            now = _value(moment, term, use)
            if follows_a_capture and _is_flag(now) and now == watch.captured:
                # It may be set for that other capture.
                continue
            if now is not MISSING and self._is_settled(watch, now, moment, capture, stack):
                del reads.watches[term, use]

    def _has_counted(
        self, term: Term, watch: _Watch, moment: Moment, capture: Capture, stack: Stack
    ) -> bool:
        """Whether the watch has ended. It asks what eager steps would have made of the counter."""
        assert watch.counter
        place, (_, amount, line), left_at = watch.counter
        if capture.replays < _REPLAYS_BEFORE_COUNTERS:
            return False
        due = watch.sources[place].value + amount * capture.replays
        moment.supposed = {
            it: due for it in watch.sources if changes.ending(it) == changes.ending(place)
        }
        now, moment.supposed = _value(moment, term, watch.use), {}
        if now is MISSING or not objects.differ(now, watch.captured):
            return False
        # A program that sets it back wants the same step again.
        value = objects.plain(moment.evaluate(place))
        is_healthy = type(value) is not int or value < left_at
        is_told = any(
            _findings.has_told(it, capture.stack) for it in ("frozen-value", "capture-differs")
        )
        if not (is_healthy or is_told or self._picks_a_graph(place, watch.sources[place], False)):
            _findings.report(
                "frozen-value",
                "state",
                subject=str(place),
                captured=repr(left_at),
                operation=Stack((*line.sites, *watch.stack.own)),
                capture=capture.stack,
                replay=stack,
            )
        return True

    def _is_settled(
        self, watch: _Watch, now: Any, moment: Moment, capture: Capture, stack: Stack
    ) -> bool:
        """Whether the watch has ended, with a finding or as healthy."""
        latest, watch.latest = watch.latest, _identity(now)
        is_filled = False
        if watch.writes:
            is_filled, watch.seen_writes = (
                watch.writes.count > watch.seen_writes,
                watch.writes.count,
            )
        if not objects.differ(_identity(now), _identity(watch.captured)):
            return False
        if not objects.differ(_identity(now), latest):
            return False
        if not _is_same_kind(watch.captured, now):
            return watch.captured is not None and now is not None
        if watch.use is _Use.TENSOR:
            others = self._writers.of(watch.captured.storage)
            if is_filled or watch.storage.expired() or any(it != id(capture) for it in others):
                return True
        elif _is_padded(watch, now, self._reads[capture].last_shape):
            return False
        visited = ((place, root, _snapshot(value)) for place, root, value in moment.visited)
        changed = [
            (place, root, value)
            for place, root, value in visited
            if place in watch.sources
            and objects.differ(_identity(value), _identity(watch.sources[place].value))
        ]
        if not changed:
            return False
        place, root, value = changed[0]
        found = watch.sources[place]
        is_renamed = not place.steps or id(root) != place.identity
        is_renamed &= not isinstance(place.root, terms.Anchor)
        if self._picks_a_graph(place, found, is_renamed):
            return True
        if is_renamed and _has_another_job(place, found, moment):
            return True
        watch.changes += 1
        if _is_flag(found.value) and _FOR_THE_CAPTURE.search(str(changes.ending(place))):
            return True
        is_between_replays = latest is not MISSING
        if is_renamed:
            is_meant = is_between_replays and changes.is_assigned_in_running_loop(moment, place)
            is_evident = watch.changes > 1 or (is_meant and watch.use is not _Use.TENSOR)
            is_evident = is_evident or changes.is_assigned_for(moment, place, watch.stack)
        else:
            is_evident = is_between_replays or not _is_flag(watch.captured)
        if is_evident:
            _report(watch, place, found.value, value, capture, stack)
        return is_evident

    def _picks_a_graph(self, place: Place, found: _Source, is_renamed: bool) -> bool:
        """Whether another live graph has another value for it."""
        return any(
            objects.differ(value, _identity(found.value))
            and (is_renamed or identity == place.identity)
            for identity, value in self._variants.of((place.root, place.steps))
        )


def _value(moment: Moment, term: Term, use: _Use) -> Any:
    value = moment.evaluate(term)
    return terms.apply(terms.truth, [value]) if use is _Use.BRANCH else _snapshot(value)


def _counter(watch: _Watch, reads: _Reads, moment: Moment) -> _Counter | None:
    """One that has several values in a step counts layers, and not steps."""
    for place, found in () if watch.is_varying else watch.sources.items():
        increment, value = reads.increments.get(changes.ending(place)), moment.evaluate(place)
        is_whole = type(value) is type(found.value) is int
        if increment and is_whole and value - found.value in (0, increment.amount):
            return _Counter(place, increment, value)
    return None


def _leads_to(replay: Stack, test: ast.AST) -> bool:
    """Then the test chooses between the eager step and the graph."""
    running = filter(None, map(source.syntax_at, replay.own))
    return any(test in control.deciders(*it, 0)[0] for it in running)


def _is_flag(value: Any) -> bool:
    return type(value) in (bool, str, type(None))


def _is_same_kind(captured: Any, now: Any) -> bool:
    """If not, the name has gone to something else."""
    if type(captured) is Operand and type(now) is Operand:
        is_alike = (captured.dtype, len(captured.shape)) == (now.dtype, len(now.shape))
        return is_alike and captured.is_on_gpu == now.is_on_gpu and now.address != 0
    return type(captured) is type(now) or {type(captured), type(now)} == {int, float}


def _is_padded(watch: _Watch, now: Any, shape: tuple[int, ...]) -> bool:
    """The graph computes more rows than are wanted now, and keeps them apart in its result."""
    is_size = type(watch.captured) is int and type(now) is int and watch.captured in shape
    return is_size and 0 <= now < watch.captured


def _has_another_job(place: Place, found: _Source, moment: Moment) -> bool:
    """The loop that made the graph has ended, or a later one has taken the name for its count."""
    loop = changes.counting_loop(moment, place)
    if found.loop:
        return loop is not found.loop
    if not loop or not found.is_read_at_home:
        return False
    was_a_count = found.value == 0 or changes.has_counted_before(moment, place, loop)
    is_new_count = changes.only_counts(loop) and not was_a_count
    return is_new_count or changes.is_a_count_of_turns(moment, place)


def _report(
    watch: _Watch, place: Place, captured: Any, now: Any, capture: Capture, stack: Stack
) -> None:
    changed = changes.assignment(place, stack)
    sites = {"operation": watch.stack, "changed": changed}
    is_tensor = watch.use is _Use.TENSOR
    _findings.report(
        "input-not-updated" if is_tensor else "frozen-value",
        watch.use.value,
        subject=str(place),
        captured=_text(captured),
        now=_text(now),
        is_inferred=True,
        **(dict(reversed(sites.items())) if is_tensor else sites),
        capture=capture.stack,
        replay=stack,
    )


def _note_functions(reads: _Reads) -> None:
    """Notes what the running part of the step assigns, and which of its calls run operations."""
    with contextlib.closing(Dataflow(reads.outer_lines)) as flow:
        for depth, it in enumerate(itertools.takewhile(lambda it: it.is_captured, flow.running)):
            reads.assigned.add(changes.assigned(it.scope, it.began, it.last_line))
            reads.increments |= changes.increments(it.scope, it.began, it.last_line)
            if depth or source.HAS_COLUMNS:
                reads.busy_calls.add(it.node)


def _note(reads: _Reads, flow: Dataflow, operation: Operation, older: set[int]) -> bool:
    """Whether it has a variable. `older` are the storages that it reads from before the capture."""
    captured = list(itertools.takewhile(lambda it: it.is_captured, flow.running))
    if not captured:
        return False
    watched: list[Term] = []

    def watch(found: Found, use: _Use, running: Running, test: ast.AST | None = None) -> None:
        if not found.term:
            return
        watched.append(found.term)
        known = reads.watches.get((found.term, use))
        if known and use is _Use.TENSOR:
            return
        value = terms.apply(terms.truth, [found.value]) if test else _snapshot(found.value)
        if known:
            is_same_line = bool(test) or known.stack.own[:1] == operation.stack.own[:1]
            known.is_varying |= is_same_line and objects.differ(value, known.captured)
            return
        if value is MISSING or not (sources := _sources(flow, found.term, running)):
            return
        stack = _stack_of(test, running, operation.stack) if test else operation.stack
        new = reads.watches[found.term, use] = _Watch(use, stack, value, sources, test=test)
        if use is _Use.TENSOR:
            with torch._C.DisableTorchFunctionSubclass():
                new.storage = StorageWeakRef(found.value.untyped_storage())

    innermost, numbers = captured[0], list(numbers_of(operation))
    for running in captured if older else captured[: bool(numbers)]:
        operands = list(running.operands(running.node))
        for found in running.arguments(operands, numbers) if running is innermost else ():
            watch(found, _Use.VALUE, running)
        for found in _tensors_in(operands) if older else ():
            if found.term and _snapshot(found.value).storage in older:
                watch(found, _Use.TENSOR, running)
    for running in captured:
        tests, bounds = control.deciders(running.scope, running.node, running.began)
        for test in tests:
            watch(running.trace(test), _Use.BRANCH, running, test)
        for bound in bounds:
            watch(running.trace(bound), _Use.VALUE, running)
    return bool(watched)


def _note_weight(reads: _Reads, call: Call) -> None:
    weight = next((it for it in call.args if type(it) is torch.nn.Parameter), None)
    if weight is None or (module := next(running_modules(), None)) is None:
        return
    parameters = objects.attributes_of(module).get("_parameters", {})
    name = next((name for name, it in parameters.items() if it is weight), None)
    value = operand(weight)
    if name and value.storage and (anchor := terms.Anchor.to(module)):
        place = Place(anchor, (Step(name, False),), anchor.identity, type(module).__name__)
        storage = StorageWeakRef(weight.untyped_storage())
        sources = {place: _Source(value, None, False)}
        reads.weights[1:] = [
            (place, _Watch(_Use.TENSOR, call.operation.stack, value, sources, storage))
        ]


def _tensors_in(operands: list[Found]) -> Iterator[Found]:
    """Also those in a list or a dictionary, as in `model(**batch)`."""
    for found in operands:
        value = found.value
        if issubclass(type(value), torch.Tensor):
            yield found
        elif (
            found.term and objects.is_among(value, dict, list, tuple) and len(value) <= _MOST_ITEMS
        ):
            for key, it in value.items() if type(value) is dict else enumerate(value):
                if issubclass(type(it), torch.Tensor) and objects.is_among(key, str, int):
                    yield Found(it, terms.extended(found.term, Step(key, True)))


def _sources(flow: Dataflow, term: Term, running: Running) -> dict[Place, _Source]:
    moment = flow.moment
    return {
        place: _Source(
            _snapshot(value),
            changes.counting_loop(moment, place),
            moment.home(place.root) is running.frame,
        )
        for place in terms.places_in(term)
        if (value := moment.evaluate(place)) is not MISSING
    }


def _stack_of(test: ast.AST, running: Running, stack: Stack) -> Stack:
    """The operation's stack from the function that has the test, and at the test's line."""
    sites = itertools.dropwhile(lambda it: it.code is not running.frame.f_code, stack.sites)
    return Stack((*running.scope.stack_at(test).sites, *itertools.islice(sites, 1, None)))
