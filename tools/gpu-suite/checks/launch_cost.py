"""The host time that the shim adds to a launch, beside the bare driver's in the same process."""

from pathlib import Path

from harness.lab import PROGRAMS, Check, Lab, tool
from harness.report import watch
from harness.verdict import Verdict

KERNEL_AIM_NS = 100
GRAPH_AIM_NS = 300


def build(lab: Lab) -> Path:
    program, source = lab.scratch / "launch_cost", PROGRAMS / "launch_cost.c"
    command = [tool("gcc"), "-O2", "-o", str(program), str(source), "-ldl"]
    lab.once("build launch_cost", lambda: lab.run("launch-cost-build", command))
    return program


class LaunchCost:
    name = "launch-cost"

    def prepare(self, lab: Lab) -> None:
        build(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        verdict.measurement = True
        process, report = watch(lab, verdict, self.name, [build(lab)])
        timed = {"kernel_launches": 0, "graph_launches": 0}
        for row in process.json_lines():
            aim = GRAPH_AIM_NS if row["graph"] else KERNEL_AIM_NS
            verdict.note(
                f"{row['name']}: {row['added_ns']:+.0f} ns (aim {aim}; quartiles "
                f"{row['added_q1_ns']:+.0f}, {row['added_q3_ns']:+.0f}), "
                f"bare {row['bare_ns']:.0f}, hooked {row['hooked_ns']:.0f}, x{row['ratio']:.3f}"
            )
            counter = "graph_launches" if row["graph"] else "kernel_launches"
            timed[counter] += row["pairs"] * row["batch"]
        # A shim that has stopped, or that drops its events, would look cheap.
        for counter, made in timed.items():
            seen = report.total(counter)
            verdict.expect(seen >= made, f"the shim counted {seen} of {made} timed {counter}")


CHECKS: list[Check] = [LaunchCost()]
