"""`--profile`: its predictions against the gain of making the change, its cost, and its reports."""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from checks.frameworks import require
from checks.turn_programs import (
    AMP_TRAINING,
    AMP_TRAINING_CAPTURED,
    JAX,
    PLAIN_DECODING,
    Program,
    Python,
)
from harness import nvcc
from harness.lab import PROGRAMS, Check, Lab
from harness.process import Command, Env, Process
from harness.report import Report, live_report, read_report, wrapper
from harness.turns import (
    Runner,
    expect_no_failure,
    expect_same_output,
    start_runners,
    take_rounds,
    timings,
)
from harness.verdict import Verdict

ARMS = ("eager", "graph", "profiled")
SECONDS_EACH = 1.2
SERVER_TURNS = 4
MOST_ERROR = 0.25
MOST_INVENTORY_ERROR = 0.1
LEAST_SPEED = 0.9


def iteration_speedup(report: Report) -> float:
    """That of the longest eager loop."""
    loops = [loop for process in report.data["processes"] for loop in process["loops"]]
    return next((float(loop["speedup"]) for loop in loops if loop["speedup"]), 0)


def overall_speedup(report: Report) -> float:
    """What the reader is told to expect of the program. A report without the finding promises 1."""
    return max((float(it["speedup"] or 0) for it in report.named("graph-starvation")), default=1)


def compare_gain(verdict: Verdict, of_what: str, predictions: list[float], gain: float) -> None:
    predicted = statistics.median(predictions)
    spread = f"{min(predictions):.2f} to {max(predictions):.2f}"
    verdict.note(f"{of_what}: predicted {predicted:.2f} ({spread}), measured {gain:.2f}")
    verdict.expect(abs(predicted / gain - 1) <= MOST_ERROR, f"{of_what} is too far off")


@dataclass(frozen=True)
class Prediction:
    loop: str
    eager: Program
    graph: Program
    # What turns its graphs off.
    eager_env: Env = field(default_factory=dict)
    # The field with the rate of all its work, if its usual rate is that of the eager loop alone.
    overall_field: str | None = None

    @property
    def name(self) -> str:
        return f"profile-gain-{self.loop}"

    def program(self, arm: str) -> Program:
        return self.graph if arm == "graph" else self.eager

    def runners(self, lab: Lab) -> list[Runner]:
        def start(arm: str, number: int) -> Process:
            name, program = f"{self.name}-{arm}-{number}", self.program(arm)
            program.prepare(lab)
            profile = wrapper(lab, name, "--profile", record=number == 1)
            before = profile if arm == "profiled" else []
            return program.start(lab, name, before, {} if arm == "graph" else self.eager_env)

        return lab.once(self.name, lambda: start_runners(lab, ARMS, start))

    def prepare(self, lab: Lab) -> None:
        self.runners(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        runners = self.runners(lab)
        take_rounds(lab, runners, SECONDS_EACH)
        expect_no_failure(verdict, runners)
        expect_same_output(verdict, [it for it in runners if it.arm != "graph"])
        if any(runner.failure for runner in runners):
            return
        with ThreadPoolExecutor(len(runners)) as pool:
            list(pool.map(lambda it: self.program(it.arm).finish(lab, it.process), runners))
        rates = timings(runners, self.eager.rate_field)
        for arm, its in rates.items():
            verdict.note(f"{arm}: {' '.join(f'{1e6 / it:.0f}' for it in its.by_process)} µs")
        speed, gain = (rates[arm].median / rates["eager"].median for arm in ("profiled", "graph"))
        verdict.expect(speed >= LEAST_SPEED, f"--profile ran at {speed:.2f} of bare")
        reports = [live_report(lab, it.process.name) for it in runners if it.arm == "profiled"]
        read_report(lab, verdict, reports[0].name)
        compare_gain(verdict, "an iteration's gain", [*map(iteration_speedup, reports)], gain)
        overall = timings(runners, self.overall_field or self.eager.rate_field)
        gain = overall["graph"].median / overall["eager"].median
        compare_gain(verdict, "the program's gain", [*map(overall_speedup, reports)], gain)
        verdict.note(f"--profile at {speed:.2f}")


def captured_by_hand(loop: str) -> Prediction:
    forms = (Python("eager_or_graphed.py", ("torch",), (loop, it)) for it in ("eager", "graph"))
    return Prediction(loop, next(forms), next(forms))


def server(largest_graph: int) -> Program:
    return Python("torch_server.py", ("torch",), (str(largest_graph),))


class Inventory:
    name = "profile-inventory"

    def process(self, lab: Lab) -> Process:
        def start() -> Process:
            server(64).prepare(lab)
            process = server(64).start(lab, self.name, wrapper(lab, self.name, "--profile"), {})
            lab.cleanup.enter_context(process).next_json(timeout=120)
            return process

        return lab.once(self.name, start)

    def prepare(self, lab: Lab) -> None:
        self.process(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        process = self.process(lab)
        for _ in range(SERVER_TURNS):
            process.send_line()
            printed = process.next_json(timeout=15)
        process.finish()
        [site] = read_report(lab, verdict, self.name).data["processes"][0]["graphs"]
        for field_name in ("setup_ms", "pool_bytes", "never_replayed"):
            ours, theirs = site[field_name], printed[field_name]
            verdict.note(f"{field_name} {ours:.0f}, and {theirs:.0f} by the server's own account")
            verdict.expect(abs(ours - theirs) <= MOST_INVENTORY_ERROR * theirs, "they differ")
        for node in site["nodes"][:3]:
            verdict.note(f"{node['gpu_us']:.0f} µs in {node['nodes']:.0f} at {node['frames'][:1]}")
        lines = [node["frames"][0] for node in site["nodes"] if node["frames"]]
        has_lines = lines and all("torch_server.py:" in line for line in lines)
        verdict.expect(has_lines, f"the costliest nodes are at {lines}")


@dataclass(frozen=True)
class Nodes:
    form: str

    @property
    def name(self) -> str:
        return f"profile-nodes-{self.form}"

    def command(self, lab: Lab) -> Command:
        return [nvcc.build(lab, "large-graph", "large_graph.cu", "-g"), self.form]

    def prepare(self, lab: Lab) -> None:
        self.command(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        command = [*wrapper(lab, self.name, "--profile"), *self.command(lab)]
        printed = lab.run(self.name, command, timeout=8).json()
        verdict.expect(printed["is_right"], "its kernels did not run once in each replay")
        nodes = read_report(lab, verdict, self.name).data["processes"][0]["graphs"][0]["nodes"]
        costs = [f"{it['kernel']} {it['gpu_us']:.0f} µs in {it['nodes']:.0f}" for it in nodes]
        verdict.note(", ".join([f"{printed['replays']} replays", *costs]))
        has_slow = any(it.startswith("slow") for it in costs)
        verdict.expect(has_slow == (self.form == "plain"), "only the plain graph is to be timed")


class Ranges:
    name = "profile-ranges"

    def prepare(self, lab: Lab) -> None:
        require("torch")

    def run(self, lab: Lab, verdict: Verdict) -> None:
        program: Command = [sys.executable, PROGRAMS / "torch_ranges.py"]
        printed = lab.run(self.name, [*wrapper(lab, self.name, "--profile"), *program]).json()
        verdict.expect(printed["seen"] == printed["steps"], f"PyTorch's profiler gave {printed}")
        loop = read_report(lab, verdict, self.name).data["processes"][0]["loops"][0]
        shares = {it["name"]: it["share"] for it in loop["ranges"]}
        verdict.note(", ".join(f"{name} {share:.0%}" for name, share in shares.items()))
        verdict.expect(loop["name"] == "step", f"the loop is named {loop['name']}")
        verdict.expect({"forward", "backward"} <= shares.keys(), "an NVTX range is missing")


def start_with_twin(lab: Lab, name: str, program: Command) -> list[Process]:
    """Start a PyTorch program and its twin under `--profile`, once, and wait for both."""

    def start(name: str, *options: str) -> Process:
        require("torch")
        process = lab.start(name, [*wrapper(lab, name, "--profile"), *program, *options])
        lab.cleanup.enter_context(process).next_json(timeout=120)
        return process

    return lab.once(name, lambda: [start(name), start(f"{name}-twin", "--twin")])


@dataclass(frozen=True)
class Advice:
    loop: str
    finding: str

    @property
    def name(self) -> str:
        return f"profile-advice-{self.loop}"

    def forms(self, lab: Lab) -> list[Process]:
        return start_with_twin(lab, self.name, [sys.executable, PROGRAMS / "no_gain.py", self.loop])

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
    *map(captured_by_hand, ("resnet-1", "resnet-128", "training", "decoding", "cupy")),
    Prediction("amp-training", AMP_TRAINING, AMP_TRAINING_CAPTURED),
    Prediction("server", server(64), server(112), overall_field="overall_rate"),
    Prediction("jax", JAX, JAX, {"XLA_FLAGS": "--xla_gpu_enable_command_buffer="}),
    Prediction("llama", PLAIN_DECODING, PLAIN_DECODING, {"GGML_CUDA_DISABLE_GRAPHS": "1"}),
    Inventory(),
    *map(Nodes, ("plain", "awaits-host", "beside-poller")),
    Ranges(),
    Advice("bound-by-gpu", "graph-no-gain"),
    Advice("tiny-graphs", "graph-no-gain"),
    Advice("large-input-copy", "graph-no-gain"),
    Advice("wrong-range", "graph-starvation"),
    Advice("wait-between-graphs", "host-sync"),
]
