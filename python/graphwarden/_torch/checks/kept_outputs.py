"""`output-overwritten`: holders of a graph's output pile up, and nothing reads it in between."""

import dataclasses
import dis
import sys
import weakref
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from graphwarden import _findings
from graphwarden._frames import Site, Stack
from graphwarden._reading.bytecode import instruction_of, loop_around
from graphwarden._reading.keeping import keeping_line
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.dataflow import aten, made, memory_of, reads
from graphwarden._torch.operations import Call, Operation, operand

# A program's variables account for a holder or two.
_LEAST_KEPT = 3
_EVERY_REPLAY_UNTIL = 32
_COUNTS_IN_A_REPLAY = 8
_PATIENCE = 256
_MOST_LOOKS = 8
_JOINS = aten("cat", "stack")
_DIFFERENCES = aten("sub", "dist", "mse_loss")
_SCATTERS = ("index", "scatter", "put")


@dataclasses.dataclass(eq=False)
class _Output:
    """A storage that the graph writes, and the capture's tensors on it."""

    address: int
    storage: Any
    writer: Stack
    capture: Stack
    tensors: list[weakref.ref[Any]] = dataclasses.field(default_factory=list)
    holders: int | None = None
    # How often holders have been added since it was read, and the counts since the latest time.
    kept: int = 0
    idle: int = 0
    # What has read it last since the latest count, and how often in a row.
    reader: tuple[Stack, Any] | None = None
    reads: int = 0
    view: Stack | None = None
    # The replay that came after its latest new holder, and whether that is one of several.
    replay: Stack | None = None
    is_piling_up: bool = False

    def count_holders(self) -> int:
        """0 once it is freed."""
        count = int(torch._C._storage_Use_Count(self.storage.cdata))
        for reference in self.tensors if count else ():
            if (tensor := reference()) is not None:
                tensor._fix_weakref()
                count += sys.getrefcount(tensor)
        return count

    def is_in(self, value: Any) -> bool:
        return type(value) is torch.Tensor and operand(value).storage == self.address

    def report(self, line: Stack | None = None) -> None:
        kept = self.view if self.view and self.view.own[:1] == self.view.sites[:1] else None
        _findings.report(
            "output-overwritten",
            "kept",
            changed=line or (self.replay and _only_store(self.replay)) or kept,
            replay=self.replay,
            operation=self.writer,
            capture=self.capture,
        )


@dataclasses.dataclass
class _Graph:
    outputs: dict[int, _Output] = dataclasses.field(default_factory=dict)
    # Its results differ from replay to replay, whatever the program writes.
    is_changing: bool = False
    next_count: int = 0
    looks: int = 0
    lines: set[Stack] = dataclasses.field(default_factory=set)


def _appends(instruction: dis.Instruction) -> bool:
    if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return instruction.argval in ("append", "extend")
    return instruction.opname in ("LIST_APPEND", "MAP_ADD")


def _only_store(replay: Stack) -> Stack | None:
    """The line of the loop round the replay that adds to a container, if there is just one."""
    for number, site in enumerate(replay.own):
        if loop := list(loop_around(instruction_of(site))):
            appends = [it for it in loop if _appends(it)]
            # One before the replay is more likely to fill an input.
            stores = [it for it in loop if it.opname == "STORE_SUBSCR" and it.offset > site.offset]
            sites = [Site(site.code, it.offset) for it in appends or stores]
            is_one = len({it.frame() for it in sites}) == 1
            return Stack((sites[0], *replay.own[number + 1 :])) if is_one else None
    return None


def _is_changing(operation: Operation) -> bool:
    """It draws random numbers or reads the host's memory."""
    is_random = torch.Tag.nondeterministic_seeded in operation.operator.tags
    # Attention has the tag for its dropout, which is mostly off.
    is_random = is_random and "attention" not in operation.schema.name
    return is_random or any(it.shape and not it.is_on_gpu for it in reads(operation))


class KeptOutputs(Check):
    def __init__(self) -> None:
        self._graphs: weakref.WeakKeyDictionary[Capture, _Graph] = weakref.WeakKeyDictionary()
        # The outputs that are new or have gained holders lately, whose reads matter.
        self._watched: weakref.WeakValueDictionary[int, _Output] = weakref.WeakValueDictionary()
        self._watched_addresses: set[int] = set()
        # Whether each input of a graph has been written since a capture read it.
        self._is_written: dict[int, bool] = {}
        self._written_by_graphs: set[int] = set()

    def captured(self, capture: Capture, call: Call) -> None:
        graph, operation = self._graphs.setdefault(capture, _Graph()), call.operation
        graph.is_changing = graph.is_changing or _is_changing(operation)
        new = {it.storage for it in made(operation)}
        is_whole = not any(it in operation.schema.name for it in _SCATTERS)
        written = {it.storage for it in operation.written()} if is_whole else set()
        tensors = call.result if type(call.result) in (tuple, list) else (call.result,)
        tensors = [it for it in tensors if isinstance(it, torch.Tensor)]
        for tensor, it in zip(tensors, operation.results(), strict=False):
            if type(tensor) is not torch.Tensor or not it.is_on_gpu or not it.storage:
                continue
            if it.storage in new or (it.storage in written and it.storage not in graph.outputs):
                storage = tensor.untyped_storage()
                if it.storage in new or tensor.nbytes == storage.nbytes():
                    output = _Output(
                        it.storage, StorageWeakRef(storage), operation.stack, capture.stack
                    )
                    graph.outputs[it.storage] = output
            if (known := graph.outputs.get(it.storage)) and all(
                each() is not tensor for each in known.tensors
            ):
                known.tensors = [each for each in known.tensors if each() is not None]
                known.tensors.append(weakref.ref(tensor))

    def capture_ended(self, capture: Capture) -> None:
        memory = memory_of(capture)
        if graph := self._graphs.get(capture):
            graph.outputs = {at: it for at, it in graph.outputs.items() if not it.storage.expired()}
        self._written_by_graphs.update(memory.written)
        for storage in memory.inputs:
            self._is_written.setdefault(storage, False)

    def eager(self, call: Call) -> None:
        if not self._is_written:
            return
        operation = call.operation
        if operation.schema.written:
            for it in operation.written():
                if it.storage in self._is_written:
                    self._is_written[it.storage] = True
        if self._watched_addresses:
            self._note_use(operation)

    def _note_use(self, operation: Operation) -> None:
        tensors = [it for it in operation.inputs() if it.storage in self._watched_addresses]
        for it in tensors:
            if not (output := self._watched.get(it.storage)):
                self._watched_addresses.discard(it.storage)
            elif operation.schema.is_view:
                output.view = operation.stack
            elif it in reads(operation):
                self._note_read(output, operation)

    def _note_read(self, output: _Output, operation: Operation) -> None:
        """Reading it as often as it was kept takes one memory for the results of many replays."""
        is_again = output.reader == (operation.stack, operation.operator)
        output.reads = output.reads + 1 if is_again else 1
        output.reader = operation.stack, operation.operator
        is_in_turn = output.kept + 1 >= _LEAST_KEPT or operation.schema.name in _JOINS
        is_compared = operation.schema.name in _DIFFERENCES and output.reads == 2
        # As in `y - previous`.
        is_with_itself = is_compared and operation.positional[0] == operation.positional[1]
        is_piled = output.is_piling_up and is_in_turn and output.reads == _LEAST_KEPT
        if output.replay and (is_piled or is_with_itself):
            output.report()

    def _can_differ(self, capture: Capture, graph: _Graph) -> bool:
        """A loop that repeats one computation loses nothing."""
        graph.is_changing = graph.is_changing or any(
            self._is_written[it] or it in self._written_by_graphs
            for it in memory_of(capture).inputs
        )
        return graph.is_changing

    def _watch(self, output: _Output) -> None:
        self._watched[output.address] = output
        self._watched_addresses.add(output.address)

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if not (graph := self._graphs.get(capture)) or capture.replays < graph.next_count:
            return
        # Holders pile up in a loop. Each other line may have a variable of its own.
        is_repeated = stack in graph.lines
        graph.lines.add(stack)
        for output in list(graph.outputs.values()):
            before, holders = output.holders, output.count_holders()
            output.holders = holders
            if not holders:
                del graph.outputs[output.address]
            elif before is None:
                self._watch(output)
            elif holders > before:
                is_unread = self._watched.get(output.address) is output and not output.reader
                output.kept, output.idle = 0 if output.reader else output.kept + is_repeated, 0
                self._watch(output)
                if self._can_differ(capture, graph):
                    graph.looks += is_unread
                    line = (
                        keeping_line(output.is_in)
                        if is_unread and graph.looks <= _MOST_LOOKS
                        else None
                    )
                    output.replay, output.is_piling_up = (
                        stack,
                        output.kept > 1 or bool(output.reader),
                    )
                    if line or output.kept >= _LEAST_KEPT:
                        output.report(line)
                        del self._graphs[capture]
                        return
            elif self._watched.get(output.address) is output:
                output.idle += 1
                if output.reader or holders != before or output.idle > _PATIENCE:
                    output.kept = 0
                if holders != before or output.idle > _PATIENCE:
                    output.replay = None
                    self._watched_addresses.discard(output.address)
                    del self._watched[output.address]
            output.reader = None
        if capture.replays >= _EVERY_REPLAY_UNTIL:
            graph.next_count = capture.replays + len(graph.outputs) // _COUNTS_IN_A_REPLAY
