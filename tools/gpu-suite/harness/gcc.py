"""Building the suite's C programs."""

from pathlib import Path

from harness.lab import PROGRAMS, Lab, tool
from harness.process import Command


def build(lab: Lab, name: str, source: str, *options: str) -> Path:
    """The program called `name`, which is compiled only the first time."""
    program = lab.scratch / name
    command: Command = [
        tool("gcc"),
        "-O2",
        *options,
        "-o",
        program,
        PROGRAMS / source,
        "-ldl",
        "-pthread",
    ]
    lab.once(f"build {name}", lambda: lab.run(f"{name}-build", command))
    return program
