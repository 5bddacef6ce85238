"""Commands whose output goes to files, so that a stray child cannot hold a pipe open."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness.verdict import FailedError

Command = Sequence[str | Path]
Env = Mapping[str, str]
Json = dict[str, Any]

# Time for `graphwarden run` to finish its report and recording after SIGTERM.
GRACE_SECONDS = 3
POLL_SECONDS = 0.005


class Process:
    """A running command. Leaving its `with` block ends it and everything it started."""

    def __init__(self, logs: Path, name: str, command: Command, env: Env, timeout: float) -> None:
        self.name = name
        self._timeout = timeout
        self._bytes_read = 0
        self._ended = False
        self._stdout, self._stderr = logs / f"{name}.out", logs / f"{name}.err"
        with (logs / "commands.txt").open("a") as commands:
            commands.write(f"{name}: {shlex.join(map(str, command))}\n")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **env},
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        if self._ended:
            return
        self._ended = True
        if self.exit_status is None:
            self._signal_group(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(GRACE_SECONDS)
        self._signal_group(signal.SIGKILL)
        self._close_input()

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _close_input(self) -> None:
        if self._child.stdin:
            self._child.stdin.close()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_status(self) -> int | None:
        return self._child.poll()

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    def cuda_pid(self) -> int | None:
        """The command's latest process that has the driver loaded and is no DataLoader's fork."""
        found: dict[bytes, int] = {}
        pids = sorted(int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit())
        for pid in pids:
            with contextlib.suppress(OSError):
                if (
                    os.getsid(pid) == self.pid
                    and b"/libcuda.so" in Path(f"/proc/{pid}/maps").read_bytes()
                ):
                    found.setdefault(Path(f"/proc/{pid}/cmdline").read_bytes(), pid)
        return max(found.values(), default=None)

    def remove_logs(self) -> None:
        self._stdout.unlink()
        self._stderr.unlink()

    def failure(self, problem: str) -> FailedError:
        return FailedError(f"{self.name} {problem}", self.stderr or self.stdout)

    def send_line(self) -> None:
        """Send an empty line. If the command has ended, `next_json` says so."""
        if self._child.stdin:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._child.stdin.fileno(), b"\n")

    def next_json(self, timeout: float) -> Json:
        """Wait for the next line of stdout that is a JSON object."""
        deadline = time.monotonic() + timeout
        with self._stdout.open("rb") as stdout:
            while True:
                status = self.exit_status
                stdout.seek(self._bytes_read)
                if (line := stdout.readline()).endswith(b"\n"):
                    self._bytes_read += len(line)
                    if line.startswith(b"{"):
                        return dict(json.loads(line))
                elif status is not None:
                    raise self.failure(f"exited with {status} and did not answer")
                elif time.monotonic() > deadline:
                    raise self.failure(f"did not answer within {timeout:.0f} s")
                else:
                    time.sleep(POLL_SECONDS)

    def finish(self, *, must_succeed: bool = True) -> None:
        """Close the command's input and wait for it to end."""
        self._close_input()
        try:
            status = self._child.wait(self._timeout)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not end within {self._timeout:.0f} s") from None
        if must_succeed and status != 0:
            raise self.failure(f"exited with {status}")

    def json(self) -> Json:
        """The one JSON object that is all of stdout."""
        try:
            return dict(json.loads(self.stdout))
        except ValueError:
            raise self.failure("printed no result") from None

    def json_lines(self) -> list[Json]:
        """The JSON objects on stdout, one a line. There is at least one."""
        lines = [json.loads(line) for line in self.stdout.splitlines() if line.startswith("{")]
        if not lines:
            raise self.failure("printed no result")
        return lines
