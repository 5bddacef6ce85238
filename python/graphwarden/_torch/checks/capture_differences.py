"""`capture-differs`: work that the program's own code chose in some steps and not in others.

Steps are compared by the instructions of the program that led to operations. What a library does
under one such instruction is its own affair.
"""

import ast
import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from graphwarden import _findings
from graphwarden._frames import Stack, current_stack
from graphwarden._reading import control, source
from graphwarden._reading.bytecode import is_returned
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.dataflow import COPIES, aten, made, reads
from graphwarden._torch.operations import Operation
from graphwarden._torch.recorder import never_compiled
from graphwarden._torch.warm_ups.history import History, exact_key, place_of
from graphwarden._torch.warm_ups.step_calls import Calls, Path, inner_functions, is_backward
from graphwarden._torch.warm_ups.steps import Step, Steps, Work

# The program may be about to capture the other branch.
_REPLAYS_BEFORE_BRANCHES = 2
_MOVES = aten("_to_copy", "clone", "zero_", "_foreach_zero_")
_WAITS = aten("_local_scalar_dense", "nonzero", "masked_select", "equal", "allclose", "_unique2")


def _waits(operation: Operation) -> bool:
    name = operation.schema.name
    if name.startswith("aten.index") and any(it.dtype is torch.bool for it in operation.inputs()):
        return True
    return name in _WAITS or any(not it.is_on_gpu for it in operation.results())


def _signature(operation: Operation, work: Work) -> Hashable:
    """The same where another line does the same, in place or not."""
    scalars = (it for _, it in operation.arguments() if type(it) in (int, float))
    weights = (it.storage for it in operation.inputs() if it.storage in work.weights)
    return operation.schema.name.rstrip("_"), *scalars, *weights


class _Run:
    """The operations of one warm-up, or of the capture, each with its path."""

    def __init__(self, operations: Iterable[Operation], calls: Calls) -> None:
        self.operations = [(it, calls.path(it)) for it in operations]
        self._calls = calls
        self.paths = frozenset(path for _, path in self.operations if path)

    def _related(self, other: "_Run", inputs: Iterable[int]) -> Iterator[bool]:
        """Whether each goes on from the step's own data, and does not prepare its input."""
        related = set(inputs)
        for operation, path in self.operations:
            is_related = path in other.paths or any(
                it.storage in related for it in reads(operation)
            )
            change = related.update if is_related else related.difference_update
            change(it.storage for it in made(operation))
            yield is_related

    def beyond(self, other: "_Run", work: Work) -> dict[Path, Operation]:
        """What only this one ran, and that reaches the step's results or lasting memory."""
        if self.paths <= other.paths:
            return {}
        temporary = {on.storage for it, _ in self.operations for on in made(it)}
        elsewhere = {
            _signature(it, work) for it, path in other.operations if path not in self.paths
        }
        needed: set[int] = set()
        consumed: set[int] = set()
        found: dict[Path, Operation] = {}
        related = list(self._related(other, work.inputs))
        for (operation, path), is_related in zip(self.operations[::-1], related[::-1], strict=True):
            new, written = made(operation), list(operation.written())
            outputs = [it for it in (*new, *written) if it.is_on_gpu]
            # Printing is not recorded, so a result that nothing reads may have gone there.
            is_unread = any(it.storage not in consumed for it in outputs)
            is_own = bool(path) and path not in other.paths
            matters = (
                any(it.storage in needed for it in outputs)
                or any(it.storage not in temporary for it in written if it.is_on_gpu)
                or (is_own and is_unread and bool(written))
                or (is_own and is_unread and all(map(is_returned, self._calls.sites(operation))))
            )
            for storages in (needed, consumed):
                storages.difference_update(it.storage for it in new)
            read = [it.storage for it in reads(operation)]
            consumed.update(read if new or not written else set(read) - {written[0].storage})
            if matters or path in other.paths or is_backward(operation):
                needed.update(read)
            is_own = is_own and _signature(operation, work) not in elsewhere
            if is_own and matters and is_related and read and operation.schema.name not in _MOVES:
                is_transfer = operation.schema.name in COPIES and temporary.isdisjoint(read)
                if not is_transfer:
                    found[path] = operation
        return dict(reversed(found.items()))

    def waits_beside(self, path: Path) -> bool:
        """Whether a function on the path waited for the GPU, which no capture can."""
        functions = {function for function, _ in path}
        return any(own and own[-1][0] in functions and _waits(it) for it, own in self.operations)


class Difference(NamedTuple):
    cause: str
    operation: Operation
    is_captured: bool


def _depends_only_on(question: Stack | None, operation: Operation) -> bool:
    """No test but `is_current_stream_capturing()` stands round it, so it initializes nothing."""
    own = operation.stack.own
    if not question or not own or own[0].code is not question.own[0].code:
        return False
    syntax, line = source.syntax_at(own[0]), question.own[0].frame().line
    return bool(syntax) and all(
        source.has_line(test, line) and not isinstance(test, ast.BoolOp)
        for test, _ in (control.enclosing_tests(*syntax) if syntax else ())
    )


def _compare(
    captured: _Run, warm_ups: Sequence[_Run], work: Work, question: Stack | None
) -> Iterator[Difference]:
    kinds = {it.paths: it for it in warm_ups}
    missing_by = {paths: it.beyond(captured, work) for paths, it in kinds.items()}
    extra_by = {paths: captured.beyond(it, work) for paths, it in kinds.items()}
    missing, extra = ([by[it.paths] for it in warm_ups] for by in (missing_by, extra_by))
    for found, is_captured in ((missing, False), (extra, True)):
        for path, operation in {k: v for it in found for k, v in it.items()}.items():
            if is_captured and operation.schema.name in COPIES:
                continue
            # Then the capture has its own way to do what the warm-ups waited for.
            if any(extra) and any(it.waits_beside(path) for it in kinds.values()):
                continue
            differs = [path in it for it in found]
            if all(differs):
                # A single warm-up may have done more, by lazy initialization.
                if is_captured or len(differs) > 1 or _depends_only_on(question, operation):
                    yield Difference("extra" if is_captured else "missing", operation, is_captured)
            elif sum(a != b for a, b in itertools.pairwise((*differs, False))) > 1:
                yield Difference("branches", operation, is_captured)


def _passed_over(step: Step, calls: Calls, history: History) -> dict[Hashable, Operation]:
    """A script's own lines that changed data on its way between two of the captured operations."""
    matched = set(step.positions.values())
    lines = {place_of(it.stack).own_key for it in step.operations.values()}
    # For the step's data, the first such line that it has gone through.
    through: dict[int, Operation | None] = {}
    found = {}
    for position, operation in history.on_gpu(range(step.first, step.last + 1)):
        sources = [through[it.storage] for it in reads(operation) if it.storage in through]
        detour = next(filter(None, sources), None)
        if position in matched:
            found.update({exact_key(it): it for it in sources if it})
            detour = None
        elif not detour and operation.schema.name not in _MOVES | COPIES:
            line = place_of(operation.stack).own_key
            detour = (
                operation if line and line not in lines and not calls.sites(operation) else None
            )
        for it in (*made(operation), *operation.written()):
            if sources or position in matched:
                through[it.storage] = detour
            else:
                through.pop(it.storage, None)
    return found


def _left_out_of_a_script(
    work: Work, steps: Sequence[Step], calls: Calls, history: History
) -> Iterator[Difference]:
    """Where the lines stand twice, nothing tells where a step ends, so only its middle counts."""
    if len(steps) > 1 and all(len(it.positions) == len(work.operations) for it in steps[1:]):
        for key, operation in _passed_over(steps[-1], calls, history).items():
            if all(key in _passed_over(it, calls, history) for it in steps[:-1]):
                yield Difference("missing", operation, is_captured=False)
            return


class _Pending(NamedTuple):
    difference: Difference
    functions: set[int]
    question: Stack | None


class CaptureDifferences(Check):
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._pending: weakref.WeakKeyDictionary[Capture, _Pending] = weakref.WeakKeyDictionary()
        self._lines: dict[int, int] = {}
        # Functions whose captures differ: the program has a graph for each branch or piece.
        self._variants: set[int] = set()
        self._questions: dict[Stack, None] = {}
        self._is_capturing: Any = None

    def capture_began(self, capture: Capture, earlier: Sequence[Operation]) -> None:
        """Notes who asks `is_current_stream_capturing`, under whatever name it was imported."""
        if self._is_capturing:
            return
        original = self._is_capturing = torch.cuda.graphs._cuda_isCurrentStreamCapturing
        questions = self._questions = {}

        @never_compiled
        def is_capturing() -> Any:
            if answer := original():
                questions[current_stack()] = None
            return answer

        torch.cuda.graphs._cuda_isCurrentStreamCapturing = is_capturing

    def capture_ended(self, capture: Capture) -> None:
        if self._is_capturing:
            torch.cuda.graphs._cuda_isCurrentStreamCapturing = self._is_capturing
            self._is_capturing = None
        work = self._steps.works[capture]
        inner = inner_functions(capture, work)
        self._note_variants(work, inner)
        # The innermost site is in PyTorch's own function.
        questions = [Stack(it.sites[1:]) for it in self._questions]
        own = next((it for it in questions if it.own and it.own[0] == it.sites[0]), None)
        libraries = {place_of(it).own_key for it in questions if it.own[:1] != it.sites[:1]}
        calls = Calls(work, self._steps.warm_ups, inner, self._steps.history)
        for it in self._differences(capture, calls, own):
            if place_of(it.operation.stack).own_key not in libraries:
                functions = {id(site.code) for site in calls.sites(it.operation)}
                is_near = own and any(id(site.code) in functions for site in own.own)
                self._pending[capture] = _Pending(it, functions, own if is_near else None)
                return

    def _note_variants(self, work: Work, inner: set[int]) -> None:
        lines: dict[int, set[int]] = {}
        for stack in {it.stack for it in work.operations if not it.schema.is_view}:
            for site in place_of(stack).own:
                lines.setdefault(id(site.code), set()).add(site.offset)
        for function in inner & lines.keys():
            digest = hash(frozenset(lines[function]))
            if self._lines.setdefault(function, digest) != digest:
                self._variants.add(function)

    def _differences(
        self, capture: Capture, calls: Calls, question: Stack | None
    ) -> Iterator[Difference]:
        work, history = self._steps.works[capture], self._steps.history
        # Training and evaluation differ on purpose, and graphed callables capture each pass alone.
        trains = any(map(is_backward, work.operations))
        callers = (it.code.co_name for it in capture.stack.sites)
        takes_all = question or "make_graphed_callables" in callers
        warm_ups = [_Run(it, calls) for it, trained in calls if takes_all or trained == trains]
        for it in (
            _compare(_Run(work.operations, calls), warm_ups, work, question) if warm_ups else ()
        ):
            # Code that asks may compute in a capture what it once cached.
            is_known = it.cause == "extra" and history.latest(exact_key(it.operation), 1)
            if not is_known and not (it.cause == "branches" and question):
                yield it
        yield from _left_out_of_a_script(work, self._steps.warm_ups, calls, history)

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if not (pending := self._pending.get(capture)):
            return
        cause, operation, is_captured = pending.difference
        if cause == "branches" and capture.replays < _REPLAYS_BEFORE_BRANCHES:
            return
        del self._pending[capture]
        if self._variants.isdisjoint(pending.functions):
            _findings.report(
                "capture-differs",
                cause,
                subject=operation.schema.name,
                changed=pending.question,
                operation=operation.stack if is_captured else None,
                eager=None if is_captured else operation.stack,
                capture=capture.stack,
                replay=stack,
            )
