"""`input-not-updated`: each new batch goes to another tensor, and the graph's input is left."""

import dataclasses
import sys
import weakref
from collections.abc import Hashable

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.dataflow import COPIES, made, memory_of, reads
from graphwarden._torch.operations import Operand, Operation
from graphwarden._torch.warm_ups.history import loose_key
from graphwarden._torch.warm_ups.steps import OTHER_WORK, Steps, Work

_LEAST_ROUNDS = 3
_MOST_REPLAYS = 16
# Their kernels may carry a batch to the input, with no operation to show for it.
_UNSEEN_KERNELS = ("triton", "cupy", "numba")


@dataclasses.dataclass
class _Graph:
    # The inputs other than weights, by shape and type.
    inputs: dict[Hashable, list[tuple[Operand, Operation]]]
    since: int
    rounds: int = 0
    # What ran before the latest replay, whose batch may be read after it.
    before: list[Operation] = dataclasses.field(default_factory=list)


def _kind(tensor: Operand) -> Hashable:
    return tensor.shape, tensor.dtype


def _is_upload(operation: Operation) -> bool:
    is_copy = operation.schema.name in COPIES or operation.schema.name == "aten._to_copy"
    return is_copy and any(not it.is_on_gpu for it in reads(operation))


class AbandonedInputs(Check):
    """It looks at the first replays alone, and at those only while no input is written."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._graphs: weakref.WeakKeyDictionary[Capture, _Graph] = weakref.WeakKeyDictionary()
        self._read_by_graphs: set[int] = set()
        self._written_by_graphs: set[int] = set()

    def capture_ended(self, capture: Capture) -> None:
        memory, weights = memory_of(capture), self._steps.works[capture].weights
        self._read_by_graphs.update(memory.inputs)
        self._written_by_graphs.update(memory.written)
        inputs = {
            _kind(readers[0][0]): readers
            for storage, readers in memory.inputs.items()
            if storage not in weights and storage not in memory.written and readers[0][0].shape
        }
        if inputs:
            self._graphs[capture] = _Graph(inputs, self._steps.history.end)

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if capture.replays > _MOST_REPLAYS or not (graph := self._graphs.pop(capture, None)):
            return
        history, work = self._steps.history, self._steps.works[capture]
        positions = range(graph.since, history.end)
        if graph.since < history.start or len(positions) > 4 * len(work.operations) + OTHER_WORK:
            return
        between = [it for _, it in history.on_gpu(positions)]
        written = {on.storage for it in between for on in (*it.written(), *made(it))}
        static = {readers[0][0].storage for readers in graph.inputs.values()}
        if static & written or static & self._written_by_graphs:
            return
        results = memory_of(capture).written
        is_used = any(on.storage in results for it in between for on in reads(it))
        stray = self._stray_batch(graph, work, between, results) if is_used else None
        graph.before = between
        graph.since, graph.rounds = history.end, graph.rounds + 1 if stray else 0
        if not stray or graph.rounds < _LEAST_ROUNDS:
            self._graphs[capture] = graph
        elif not _findings.has_told("input-not-updated", capture.stack):
            _findings.report(
                "input-not-updated",
                "rebound",
                changed=stray[0].stack,
                operation=stray[1].stack,
                capture=capture.stack,
                replay=stack,
            )

    def _stray_batch(
        self, graph: _Graph, work: Work, between: list[Operation], results: set[int]
    ) -> tuple[Operation, Operation] | None:
        """What made a tensor like an input, and the captured operation that reads that input."""
        batches: dict[int, tuple[Operation, Operation]] = {}
        unread: dict[int, tuple[Operation, Operation]] = {}
        # What the captured work has made of such a tensor, eagerly.
        computed: dict[int, tuple[Operation, Operation]] = {}
        derived = work.weights.copy()
        for number, operation in enumerate((*graph.before, *between)):
            sources = [it.storage for it in reads(operation)]
            origin = next((computed[it] for it in sources if it in computed), None)
            # A benchmark's eager step has other data too, but nobody looks at its result.
            is_for_the_host = not any(
                it.is_on_gpu for it in (*operation.results(), *operation.written())
            )
            if origin and (is_for_the_host or not results.isdisjoint(sources)):
                return origin
            for storage in sources:
                unread.pop(storage, None)
                if storage in batches and _stands_in(operation, batches[storage][1], work):
                    origin = batches[storage]
            is_derived = any(it in derived or it in work.inputs for it in sources)
            for it in (*made(operation), *operation.written()):
                batches.pop(it.storage, None)
                computed.pop(it.storage, None)
                if origin:
                    computed[it.storage] = origin
                (derived.add if is_derived else derived.discard)(it.storage)
                readers = graph.inputs.get(_kind(it))
                is_free = it.storage not in self._read_by_graphs
                if readers and it.is_on_gpu and is_free and not is_derived:
                    batches[it.storage] = operation, readers[0][1]
                    if number < len(graph.before) and _is_upload(operation):
                        unread[it.storage] = batches[it.storage]
        has_unseen_kernels = any(it in sys.modules for it in _UNSEEN_KERNELS)
        return None if has_unseen_kernels else next(iter(unread.values()), None)


def _stands_in(operation: Operation, reader: Operation, work: Work) -> bool:
    """Whether it is the captured operation, by its line or its weights, on another tensor."""
    if loose_key(operation) != loose_key(reader):
        return False
    shared = {it.storage for it in operation.inputs()} & {it.storage for it in reader.inputs()}
    own = operation.stack.own[:1]
    return bool(shared & work.weights) or (bool(own) and own == reader.stack.own[:1] and not shared)
