"""`--profile`: its predictions against the gain of making the change, its cost, and its advice."""

import statistics
import sys
from dataclasses import dataclass

from checks.frameworks import require
from harness.lab import PROGRAMS, Check, Lab
from harness.process import Command, Env, Json, Process
from harness.report import Report, read_report, wrapper
from harness.verdict import Verdict

ROUNDS = 7
MOST_ERROR = 0.25
LEAST_SPEED = 0.9
NO_COMMAND_BUFFERS = "--xla_gpu_enable_command_buffer="


def longest_loop(report: Report) -> Json:
    loops = [loop for process in report.data["processes"] for loop in process["loops"]]
    return dict(loops[0]) if loops else {}


@dataclass(frozen=True)
class Prediction:
    loop: str

    @property
    def name(self) -> str:
        return f"profile-gain-{self.loop}"

    def program(self, form: str) -> tuple[Command, Env]:
        if self.loop == "jax":
            require("jax")
            flags = {"XLA_FLAGS": NO_COMMAND_BUFFERS} if form == "eager" else {}
            env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **flags}
            return [sys.executable, PROGRAMS / "jax_loop.py", "--turns"], env
        require("torch")
        return [sys.executable, PROGRAMS / "eager_or_graphed.py", self.loop, form], {}

    def arms(self, lab: Lab) -> dict[str, Process]:
        def start(arm: str, form: str, before: Command = ()) -> Process:
            command, env = self.program(form)
            process = lab.start(f"{self.name}-{arm}", [*before, *command], env)
            return lab.cleanup.enter_context(process)

        def start_all() -> dict[str, Process]:
            profiled = start("profiled", "eager", wrapper(lab, self.name, "--profile"))
            arms = {form: start(form, form) for form in ("eager", "graph")} | {"profiled": profiled}
            for process in arms.values():
                process.next_json(timeout=120)
            return arms

        return lab.once(self.name, start_all)

    def prepare(self, lab: Lab) -> None:
        self.arms(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        arms = self.arms(lab)
        turns: dict[str, list[Json]] = {arm: [] for arm in arms}
        for _ in range(ROUNDS):
            for arm, process in arms.items():
                process.send_line()
                turns[arm].append(process.next_json(timeout=15))
        for process in arms.values():
            process.finish()
        rate = {arm: statistics.median(it["rate"] for it in its) for arm, its in turns.items()}
        verdict.note(", ".join(f"{arm} {1e6 / it:.0f} µs" for arm, it in rate.items()))
        bare, profiled = ([it["digest"] for it in turns[arm]] for arm in ("eager", "profiled"))
        verdict.expect(bare == profiled, "the results under --profile are not the bare ones")
        speed, gain = (rate[arm] / rate["eager"] for arm in ("profiled", "graph"))
        verdict.expect(speed >= LEAST_SPEED, f"--profile ran at {speed:.2f} of bare")
        predicted = longest_loop(read_report(lab, verdict, self.name)).get("speedup") or 0
        verdict.note(f"predicted {predicted:.2f}, measured {gain:.2f}; --profile at {speed:.2f}")
        verdict.expect(abs(predicted / gain - 1) <= MOST_ERROR, "the prediction is too far off")


@dataclass(frozen=True)
class Advice:
    loop: str
    finding: str

    @property
    def name(self) -> str:
        return f"profile-advice-{self.loop}"

    def forms(self, lab: Lab) -> list[Process]:
        def start(name: str, *options: str) -> Process:
            require("torch")
            program: Command = [sys.executable, PROGRAMS / "no_gain.py", self.loop, *options]
            process = lab.start(name, [*wrapper(lab, name, "--profile"), *program])
            lab.cleanup.enter_context(process).next_json(timeout=120)
            return process

        return lab.once(self.name, lambda: [start(self.name), start(f"{self.name}-twin", "--twin")])

    def prepare(self, lab: Lab) -> None:
        self.forms(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        for process in self.forms(lab):
            process.finish()
        report, twins = (read_report(lab, verdict, it.name) for it in self.forms(lab))
        report.note_findings(verdict)
        verdict.expect(report.named(self.finding), f"it got {report.describe()}")
        verdict.expect(not twins.data["findings"], f"the twin got {twins.describe()}")


CHECKS: list[Check] = [
    *map(Prediction, ("resnet-1", "resnet-128", "training", "decoding", "cupy", "jax")),
    Advice("bound-by-gpu", "graph-no-gain"),
    Advice("tiny-graphs", "graph-no-gain"),
    Advice("large-input-copy", "graph-no-gain"),
    Advice("wrong-range", "graph-starvation"),
    Advice("wait-between-graphs", "host-sync"),
]
