"""What `graphwarden.verify` does for any framework: when it checks, and what it tells."""

import contextlib
import gc
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import NamedTuple, cast

from graphwarden import _findings, _shim
from graphwarden._frames import Stack, current_stack, stack_of_error
from graphwarden._verify import driver
from graphwarden._verify.references import References

Step = Callable[[], object]
# One check at a time, and none inside another.
_checking = threading.Lock()


class Difference(NamedTuple):
    cause: str
    subject: str
    captured: str
    now: str
    # Where the graph's operation is from, and where `step` is now.
    captured_at: Stack | None = None
    now_at: Stack | None = None


class Differs(BaseException):
    """Ends a check, also from inside `step`, whose `except Exception` must not catch it."""

    def __init__(self, difference: Difference) -> None:
        self.difference = difference


class KeptOutOfReach(Exception):
    """`step` has stored a result where `References` did not look."""


class Verifier:
    """Of one graph. A framework gives `prepare` and `check`, which raise `Differs`."""

    def __init__(self, graph: object, step: Step) -> None:
        self.shim = cast(_shim.Shim, _shim.load())
        self.stack = current_stack()
        self._step: Callable[[], Step | None] = lambda: step
        # Otherwise the graph would be in a cycle, and outlive its owner.
        if type(step) is MethodType and id(graph) in References(step).found:
            with contextlib.suppress(TypeError):
                self._step = weakref.WeakMethod(step)
        self._replays = self._due = 0
        self._untold: Difference | None = None

    def prepare(self, step: Step) -> None:
        """Takes what later checks compare with."""

    def check(self, step: Step) -> None:
        raise NotImplementedError

    def can_run(self) -> bool:
        """If not, the check is left for the next replay. A new thread has no context yet."""
        return not self.shim.is_any_capture_open() and bool(driver.current_context())

    def start(self) -> None:
        self._run(self.prepare)

    def replaying(self) -> None:
        self._replays += 1
        if self._replays > self._due and (self._untold or self._run(self.check)):
            self._due = self._replays + self._replays // 4 * 2
            if self._untold:
                self._tell(self._untold)

    def _run(self, work: Callable[[Step], None]) -> bool:
        """Whether it is done with, for better or worse."""
        if (step := self._step()) is None:
            return True
        if not _checking.acquire(blocking=False):
            return False
        try:
            if not self.can_run():
                return False
            with _random_state_kept(), _collector_stopped():
                work(step)
        except Differs as differs:
            self._untold = differs.difference
        except KeptOutOfReach:
            self._stop()
            _findings.gap("graphwarden.verify could not take back a result that step has stored")
        except Exception as error:
            self._stop()
            _findings.failed("graphwarden.verify", error)
        finally:
            _checking.release()
        return True

    def _stop(self) -> None:
        self._step, self._untold = lambda: None, None

    def _tell(self, difference: Difference) -> None:
        self._stop()
        cause, subject, captured, now, captured_at, now_at = difference
        _findings.report(
            "replay-differs",
            cause,
            subject=subject,
            captured=captured,
            now=now,
            is_inferred=False,
            operation=captured_at,
            now_at=now_at,
            capture=self.stack,
            replay=current_stack(),
        )


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    numpy = sys.modules.get("numpy.random")
    of_python, of_numpy = random.getstate(), numpy and numpy.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(of_python)
        if numpy:
            numpy.set_state(of_numpy)


@contextlib.contextmanager
def _collector_stopped() -> Iterator[None]:
    """A destructor that calls the driver can break a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def raise_if_a_wait(error: Exception) -> None:
    """The capture has refused a call, so `step` did not make that when the graph was captured."""
    if "stream is capturing" in str(error):
        now, stack = "a call that waits for the GPU", stack_of_error(error)
        raise Differs(Difference("sequence", "a wait", "no such call", now, None, stack)) from None
