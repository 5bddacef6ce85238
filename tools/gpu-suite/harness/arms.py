"""The ways of running one program that a benchmark compares."""

import os
import re
from argparse import ArgumentTypeError
from dataclasses import dataclass, field
from pathlib import Path

from harness.process import Env

BARE, RUN, AUTO, OWN_GRAPHS = "bare", "run", "auto", "own-graphs"
# The program with its launches dropped, and rewritten to capture its step.
DROPPED, CAPTURED = OTHER_OUTPUT = "dropped", "captured"
AUTO_GRAPH = ("--auto-graph",)

SETTING = r"(?:[A-Z_][A-Z0-9_]*|binary|shim)="


@dataclass(frozen=True)
class Arm:
    name: str
    # Those of `graphwarden run`, or None for the program alone.
    options: tuple[str, ...] | None = None
    env: Env = field(default_factory=dict)
    # Where it is not the bundle's graphwarden.
    binary: Path | None = None
    # Where it is not the one that the binary carries.
    shim: Path | None = None
    # Whether its first process writes a recording, which `run` does not by default.
    is_recorded: bool = False


@dataclass(frozen=True)
class Selection:
    """What the command line asks of the checks that run many short programs."""

    # For the names of programs or of their files.
    patterns: tuple[str, ...] = ("*",)
    # Whether bare runs and twins are left out.
    is_quick: bool = False
    jobs: int = 14


@dataclass(frozen=True)
class Plan:
    """What the command line asks of the checks."""

    rounds_factor: float
    # For each arm.
    processes: int
    with_run_arm: bool
    further_arms: tuple[Arm, ...]
    is_sampled: bool
    selection: Selection = Selection()


def parse_arm(text: str) -> Arm:
    """Read NAME:VAR=VALUE,... A comma that no setting follows is part of a value."""
    match = re.fullmatch(rf"([\w.-]+):({SETTING}.*)", text)
    if not match:
        raise ArgumentTypeError(
            f"{text!r} is not NAME:VAR=VALUE,..., where VAR may be binary or shim"
        )
    name, settings = match.groups()
    if name in (BARE, RUN, AUTO, OWN_GRAPHS, *OTHER_OUTPUT):
        raise ArgumentTypeError(f"there is already an arm named {name}")
    env = dict(each.split("=", 1) for each in re.split(f",(?={SETTING})", settings))
    files = {key: Path(env.pop(key)).resolve() for key in ("binary", "shim") if key in env}
    for file in files.values():
        if not (file.is_file() and os.access(file, os.X_OK)):
            raise ArgumentTypeError(f"{file} is not an executable file")
    return Arm(name, (), env, files.get("binary"), files.get("shim"))
