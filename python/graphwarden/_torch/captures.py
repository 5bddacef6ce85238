"""Tells the checks of `--verify` of each operation, capture and replay."""

import contextlib
import functools
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from graphwarden import _findings
from graphwarden._frames import Stack, current_stack
from graphwarden._torch.operations import Call, Operation
from graphwarden._torch.recorder import Recorder

# Enough for a few training steps of a large model.
_MOST_EAGER_OPERATIONS = 1 << 16


class Capture:
    """It lives as long as its graph holds what was captured. Checks keep theirs by weak keys."""

    def __init__(self) -> None:
        self.stack: Stack = current_stack()
        self.thread = threading.get_ident()
        self.operations: list[Operation] = []
        self.replays = 0

    @functools.cached_property
    def is_inductors(self) -> bool:
        """`torch.compile` guards the values and addresses of its own graphs."""
        return any("/torch/_inductor/" in site.code.co_filename for site in self.stack.sites)


class Check:
    """Its methods run one at a time, and their own operations are not recorded.

    One that raises is dropped, and is a gap in the report.
    """

    def eager(self, call: Call) -> None:
        """For each operation outside a capture, so it has to be quick."""

    def capture_began(self, capture: Capture, earlier: Sequence[Operation]) -> None:
        """`earlier` are the latest eager operations of all threads, and go on changing."""

    def captured(self, capture: Capture, call: Call) -> None:
        """For each operation of the capture, and those on the CPU that its thread runs."""

    def capture_ended(self, capture: Capture) -> None:
        """Also if the capture failed."""

    def replaying(self, capture: Capture, stack: Stack) -> None:
        """Before the launch. `capture.replays` counts the earlier ones."""


class Watcher:
    def __init__(self, checks: list[Check]) -> None:
        self.checks = checks
        self.recorder = Recorder(self._receive)
        self.captures: weakref.WeakKeyDictionary[Any, Capture] = weakref.WeakKeyDictionary()
        self._open: list[Capture] = []
        self._earlier: deque[Operation] = deque(maxlen=_MOST_EAGER_OPERATIONS)
        self._lock = threading.RLock()
        self._is_telling = False
        self._pauses = 0

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For work that is graphwarden's own, on any thread."""
        with self._lock:
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1

    def restart(self, checks: list[Check]) -> None:
        """Forgets all that it has seen."""
        self.checks = checks
        self.captures.clear()
        self._earlier.clear()

    def forked(self) -> None:
        """In the child. Another thread may have had the lock."""
        self._lock, self._is_telling = threading.RLock(), False

    def _tell(self, event: str, *arguments: Any) -> None:
        """The caller has the lock."""
        was_telling, self._is_telling = self._is_telling, True
        try:
            for check in self.checks:
                try:
                    getattr(check, event)(*arguments)
                except Exception as error:
                    self.checks = [it for it in self.checks if it is not check]
                    _findings.failed(f"The check {type(check).__name__}", error)
        finally:
            self._is_telling = was_telling

    def _current(self) -> Capture | None:
        """Autograd's threads work for the capture too."""
        thread = threading.get_ident()
        own = next((it for it in reversed(self._open) if it.thread == thread), None)
        return own or (self._open[-1] if torch.cuda.is_current_stream_capturing() else None)

    def _receive(self, call: Call) -> None:
        with self._lock:
            if self._is_telling or self._pauses:
                return
            capture = self._current() if self._open else None
            if not capture:
                self._earlier.append(call.operation)
                self._tell("eager", call)
            elif not capture.is_inductors:
                capture.operations.append(call.operation)
                self._tell("captured", capture, call)

    def capture_began(self, graph: Any) -> None:
        with self._lock:
            if self._pauses:
                return
            capture = self.captures[graph] = Capture()
            self._open.append(capture)
            if not capture.is_inductors:
                self._tell("capture_began", capture, self._earlier)

    def capture_ended(self, graph: Any) -> None:
        with self._lock:
            capture = self.captures.get(graph)
            if capture in self._open:
                self._open.remove(capture)
                if capture.is_inductors:
                    del self.captures[graph]
                else:
                    self._tell("capture_ended", capture)

    def replaying(self, graph: Any) -> None:
        with self._lock:
            if capture := self.captures.get(graph):
                self._tell("replaying", capture, current_stack())
                capture.replays += 1

    def reset(self, graph: Any) -> None:
        self.capture_ended(graph)
        self.captures.pop(graph, None)
