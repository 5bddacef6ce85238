"""llama.cpp's server, decoding with and without a draft model."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.lab import PEERS, Check, Lab
from harness.process import Env, Json
from harness.report import Report, read_report, wrapper
from harness.verdict import FailedError, Verdict

RESET_TOLERANCE = 0.05


@dataclass(frozen=True)
class Served:
    requests: list[Json]
    # llama.cpp's own account, from its log.
    summary: Json
    log: Path

    @property
    def digests(self) -> list[str]:
        return [request["digest"] for request in self.requests]


def models(lab: Lab) -> Path:
    folder, env = lab.scratch / "models", {"PYTHONPATH": str(lab.bundled("gguf-*.whl"))}
    command = [sys.executable, str(PEERS / "make_models.py"), str(folder)]
    lab.once("models", lambda: lab.run("llama-models", command, env, timeout=120))
    return folder


def expect_storm(verdict: Verdict, report: Report, served: Served) -> None:
    for finding in ("warmup-reset-storm", "latency-collapse"):
        verdict.expect(finding in report.serious, f"no {finding}")
    ours, theirs = report.total("resets"), served.summary["warmup reset"]
    verdict.expect(
        theirs and abs(ours - theirs) <= RESET_TOLERANCE * theirs,
        f"resets are not within {RESET_TOLERANCE:.0%} of llama.cpp's count",
    )


def expect_healthy(verdict: Verdict, report: Report, _: Served) -> None:
    report.expect_clean(verdict)


@dataclass(frozen=True)
class Llama:
    name: str
    options: tuple[str, ...] = ()
    env: Env = field(default_factory=dict)
    # Without it the findings are only printed.
    judge: Callable[[Verdict, Report, Served], None] | None = None

    def serve(self, lab: Lab, name: str, wrap: str) -> Served:
        (programs, env), log = lab.unpack("llama"), lab.results / f"{name}.log"
        command = [sys.executable, str(PEERS / "llama_requests.py"), str(programs)]
        command += [str(models(lab)), "--log", str(log), f"--wrap={wrap}", *self.options]
        *requests, summary = lab.run(name, command, {**env, **self.env}, timeout=120).json_lines()
        if not summary["on_gpu"]:
            raise FailedError(f"{name} did not use the GPU", log.read_text(errors="replace"))
        return Served(requests, summary, log)

    def bare(self, lab: Lab) -> Served:
        """Only its text is used, so it can share the GPU."""
        name = f"{self.name}-bare"
        return lab.once(name, lambda: self.serve(lab, name, ""))

    def prepare(self, lab: Lab) -> None:
        self.bare(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        bare = self.bare(lab)
        served = self.serve(lab, self.name, shlex.join(map(str, wrapper(lab, self.name))))
        verdict.stderr = served.log.read_text(errors="replace")
        verdict.expect(served.digests == bare.digests, f"the text differs from {bare.digests}")
        status = served.summary["exit"]
        verdict.expect(status in (0, bare.summary["exit"]), f"the server exited with {status}")

        report = read_report(lab, verdict, self.name)
        verdict.note(
            f"resets {report.total('resets')} (llama.cpp: {served.summary['warmup reset']}), "
            f"{report.total('graph_launches')} graph and {report.total('kernel_launches')} kernel "
            f"launches, text {served.digests[-1]}, {len(report.findings())} findings"
        )
        report.note_findings(verdict)
        verdict.expect(report.total("kernel_launches"), "no kernel launch was seen")
        # llama.cpp makes no stream-ordered allocation.
        report.expect_no_edges(verdict)
        if self.judge:
            self.judge(verdict, report, served)


CHECKS: list[Check] = [
    Llama("llama-storm", judge=expect_storm),
    Llama("llama-healthy", ("--no-spec",), judge=expect_healthy),
    Llama("llama-strict", ("--", "--spec-draft-n-max", "1")),
    Llama("llama-no-graphs", ("--no-spec",), {"GGML_CUDA_DISABLE_GRAPHS": "1"}),
]
