"""The programs of CI's tests that load the reference kernels themselves, and so run on a GPU."""

from pathlib import Path

from harness import gcc
from harness.lab import HERE, Lab
from harness.process import Command, Env, Json, Process
from harness.report import live_report, wrapper
from harness.verdict import SkippedError

ROOT = HERE.parent.parent
SOURCES = ROOT / "tools/cli/tests/programs"
PTX = ROOT / "kernels/cuda/kernels.ptx"
ENV = {"KERNELS": str(PTX)}


def link(lab: Lab, name: str, source: str, *options: str) -> Path:
    """Compile, and link with the driver directly."""
    if not SOURCES.is_dir() or not PTX.is_file():
        raise SkippedError(f"needs {SOURCES} and {PTX}")
    driver = ["-Wl,--no-as-needed", "-L/usr/local/cuda/lib64/stubs", "-lcuda"]
    return gcc.build(lab, name, source, "-D_GNU_SOURCE", *options, *driver)


def build(lab: Lab, name: str) -> Path:
    return link(lab, name, str(SOURCES / f"{name}.c"), "-O0", "-g")


def run(
    lab: Lab, name: str, options: list[str], command: Command, env: Env, timeout: float = 60
) -> Process:
    """Run a command under `graphwarden run`, however it ends."""
    with lab.start(name, [*wrapper(lab, name, *options), *command], env, timeout) as process:
        process.finish(must_succeed=False)
    return process


def finding(lab: Lab, name: str, finding_id: str) -> Json:
    """That run's first finding with this id, or an empty one."""
    found = live_report(lab, name).named(finding_id)
    return found[0] if found else {"summary": f"no {finding_id}", "operations": [], "cost": ""}


def frames(found: Json, operation: int = 0) -> str:
    """The frames of one of a finding's operations, a line each."""
    operations = found["operations"][operation:][:1]
    return "\n".join(frame for each in operations for frame in each.get("frames", []))
