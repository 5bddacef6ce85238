"""Healthy MLX, PyTorch, CuPy and JAX programs: the same results as bare, and no false alarm.

The bare runs share the GPU. The watched ones cannot: another process's time slices would slow
their steps, which is what `latency-collapse` reports.
"""

import importlib.util
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

from checks import mlx_loop
from harness.lab import PROGRAMS, Check, Lab
from harness.process import Command, Env, Json
from harness.report import Report, watch
from harness.verdict import SkippedError, Verdict


def require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise SkippedError(f"{sys.executable} has no {module}")


@dataclass(frozen=True)
class Framework(ABC):
    name: str

    @abstractmethod
    def program(self, lab: Lab) -> tuple[Command, Env]: ...

    def digest(self, result: Json) -> str:
        return str(result["digest"])

    def judge(self, verdict: Verdict, report: Report, result: Json) -> None:
        report.expect_clean(verdict)
        if replays := result.get("replays"):
            verdict.expect(report.total("graph_launches") == replays, f"it made {replays} replays")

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
            f"result {self.digest(result)}, {len(report.findings())} findings"
        )
        report.note_findings(verdict)
        verdict.expect(self.digest(result) == bare, f"the result differs from the bare {bare}")
        self.judge(verdict, report, result)


@dataclass(frozen=True)
class Mlx(Framework):
    options: tuple[str, ...] = ()
    # Where it is not the one in the default bundle.
    version: str = ""

    def program(self, lab: Lab) -> tuple[Command, Env]:
        bundle = f"mlx-{self.version}" if self.version else "mlx"
        return mlx_loop.program(lab, self.name, *self.options, bundle=bundle)

    def digest(self, result: Json) -> str:
        return mlx_loop.digest(result)

    def judge(self, verdict: Verdict, report: Report, result: Json) -> None:
        super().judge(verdict, report, result)
        verdict.expect(self.version in ("", result["mlx"]), f"it ran MLX {result['mlx']}")


@dataclass(frozen=True)
class PyTorch(Framework):
    # As the program names it, and the setting that chooses it.
    allocator: str = "native"
    setting: str = ""

    def program(self, lab: Lab) -> tuple[Command, Env]:
        require("torch")
        env = {"PYTORCH_CUDA_ALLOC_CONF": self.setting} if self.setting else {}
        return [sys.executable, PROGRAMS / "torch_replay.py"], env

    def judge(self, verdict: Verdict, report: Report, result: Json) -> None:
        super().judge(verdict, report, result)
        used = result["allocator"]
        verdict.expect(used == self.allocator, f"it used the {used} allocator")


class CuPy(Framework):
    def program(self, lab: Lab) -> tuple[Command, Env]:
        require("cupy")
        env = {"CUPY_CACHE_DIR": str(lab.scratch / "cupy-cache")}
        return [sys.executable, PROGRAMS / "cupy_streams.py"], env


class Jax(Framework):
    def program(self, lab: Lab) -> tuple[Command, Env]:
        require("jax")
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return [sys.executable, PROGRAMS / "jax_loop.py"], env

    def judge(self, verdict: Verdict, report: Report, result: Json) -> None:
        super().judge(verdict, report, result)
        verdict.expect(result["backend"] == "gpu", f"it ran on the {result['backend']}")


CHECKS: list[Check] = [
    Mlx("mlx-default"),
    Mlx("mlx-one-stream", ("--streams", "1")),
    Mlx("mlx-threads", ("--threads", "4")),
    Mlx("mlx-no-cache", ("--no-cache",)),
    Mlx("mlx-readback", ("--readback",)),
    Mlx("mlx-0.32.1", version="0.32.1"),
    PyTorch("pytorch-default"),
    PyTorch("pytorch-async", "cudaMallocAsync", "backend:cudaMallocAsync"),
    PyTorch("pytorch-expandable", "expandable", "expandable_segments:True"),
    CuPy("cupy"),
    Jax("jax"),
]
