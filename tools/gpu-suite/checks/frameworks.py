"""Healthy MLX, PyTorch and JAX programs: the same results as bare, and no false alarm.

The bare runs share the GPU. The watched ones cannot: another process's time slices would slow
their steps, which is what `latency-collapse` reports.
"""

import importlib.util
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

from harness.lab import PEERS, PROGRAMS, Check, Lab
from harness.process import Command, Env, Json
from harness.report import Report, watch
from harness.verdict import SkippedError, Verdict


def require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise SkippedError(f"{sys.executable} has no {module}")


@dataclass(frozen=True)
class Framework(ABC):
    name: str
    options: tuple[str, ...] = ()

    @abstractmethod
    def program(self, lab: Lab) -> tuple[Command, Env]: ...

    def digest(self, result: Json) -> str:
        return str(result["digest"])

    def judge(self, verdict: Verdict, report: Report, result: Json) -> None:
        report.expect_clean(verdict)

    def bare(self, lab: Lab) -> Json:
        name = f"{self.name}-bare"
        command, env = self.program(lab)
        return lab.once(name, lambda: lab.run(name, command, env, timeout=150).json_lines()[-1])

    def prepare(self, lab: Lab) -> None:
        self.bare(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        bare = self.digest(self.bare(lab))
        process, report = watch(lab, verdict, self.name, *self.program(lab))
        result = process.json_lines()[-1]
        verdict.note(
            f"{report.total('graph_launches')} graph launches, "
            f"{report.total('edges_inserted')} edges inserted, "
            f"result {self.digest(result)}, {report.describe()}"
        )
        verdict.expect(self.digest(result) == bare, f"the result differs from the bare {bare}")
        self.judge(verdict, report, result)


class Mlx(Framework):
    def program(self, lab: Lab) -> tuple[Command, Env]:
        _, env = lab.unpack("mlx")
        # Concurrent runs would write the same files in a shared JIT cache.
        cache = {"MLX_PTX_CACHE_DIR": str(lab.scratch / f"{self.name}-ptx")}
        return [sys.executable, PEERS / "mlx_decode.py", *self.options], {**env, **cache}

    def digest(self, result: Json) -> str:
        return ",".join(loop["digest"] for loop in result["results"])


class PyTorch(Framework):
    def program(self, lab: Lab) -> tuple[Command, Env]:
        require("torch")
        return [sys.executable, PROGRAMS / "torch_replay.py"], {}

    def judge(self, verdict: Verdict, report: Report, result: Json) -> None:
        super().judge(verdict, report, result)
        replays = result["replays"]
        verdict.expect(report.total("graph_launches") == replays, f"it made {replays} replays")


class Jax(Framework):
    def program(self, lab: Lab) -> tuple[Command, Env]:
        require("jax")
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return [sys.executable, PROGRAMS / "jax_loop.py"], env

    def judge(self, verdict: Verdict, report: Report, result: Json) -> None:
        super().judge(verdict, report, result)
        verdict.expect(result["backend"] == "gpu", f"it ran on the {result['backend']}")


CHECKS: list[Check] = [
    Mlx("mlx"),
    Mlx("mlx-no-cache", ("--no-cache",)),
    PyTorch("pytorch"),
    Jax("jax"),
]
