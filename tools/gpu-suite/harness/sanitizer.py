"""Running a command under NVIDIA's compute-sanitizer, and counting what it reports."""

import re
from collections import Counter
from dataclasses import dataclass

from harness.lab import Lab, tool
from harness.process import Command, Env, Process

TRACK_RACES = ("--track-stream-ordered-races", "all")
TIMEOUT_SECONDS = 150

SUMMARY = re.compile(r"ERROR SUMMARY: (\d+) errors?$", re.MULTILINE)
FAILED_CALL = re.compile(r"Program hit (\w+).* call to (\w+)")
# The lines that say what kind of error an access is.
KIND = re.compile(r"before it is allocated|after it is free'?d|[Uu]se-[a-z-]+|is out of bounds")


@dataclass(frozen=True)
class Sanitized:
    process: Process
    errors: int
    # The sanitizer counts each driver call that returns an error, whether or not it is handled.
    failed_calls: Counter[str]
    kinds: set[str]

    @property
    def memory_errors(self) -> int:
        return self.errors - self.failed_calls.total()

    def describe(self) -> str:
        text = f"{self.memory_errors} memory errors"
        if self.kinds:
            text += f" ({', '.join(sorted(self.kinds))})"
        if self.failed_calls:
            calls = ", ".join(f"{call} x{n}" for call, n in self.failed_calls.most_common(3))
            text += f", {self.failed_calls.total()} failed calls ({calls})"
        return text


def sanitize(
    lab: Lab,
    name: str,
    options: Command,
    command: Command,
    env: Env | None = None,
    outside: Command = (),
) -> Sanitized:
    """Run a command, which may fail, under the sanitizer, and that under the words in `outside`."""
    log = lab.results / f"{name}.sanitizer"
    # These only change the log: with every error in it, the kinds can be told apart.
    logging = ["--log-file", str(log), "--print-limit", "0", "--show-backtrace", "no"]
    words = [*outside, tool("compute-sanitizer"), *options, *logging, *command]
    with lab.start(name, words, env, TIMEOUT_SECONDS) as process:
        process.finish(must_succeed=False)

    text = log.read_text(errors="replace") if log.exists() else ""
    summary = SUMMARY.search(text)
    if not summary or "Device not supported" in text:
        raise process.failure(f"was not checked by the sanitizer: {text.strip()[-200:]}")
    failed_calls = Counter(f"{call} {error}" for error, call in FAILED_CALL.findall(text))
    return Sanitized(process, int(summary[1]), failed_calls, set(KIND.findall(text)))
