"""The default repairs harm none of the programs that CI tries on the simulated driver."""

from dataclasses import dataclass
from pathlib import Path

from checks.ci_programs import PTX, SOURCES, link
from harness.lab import Check, Lab
from harness.report import watch
from harness.verdict import Verdict

EMPTY_KERNELS = """
.visible .entry takes_struct(.param .align 8 .b8 all[24]) { ret; }
.visible .entry takes_range(.param .u64 a, .param .u64 b) { ret; }
"""


@dataclass(frozen=True)
class Unharmed:
    name: str
    source: str
    # Cases that must also get no error or warning, and those that give the shim wrong evidence.
    silent: tuple[str, ...] = ()
    misleading: tuple[str, ...] = ()

    def build(self, lab: Lab) -> Path:
        option = "-DcuModuleLoadData=load_real_kernels"
        return link(lab, self.name, "real_kernels.c", option, str(SOURCES / self.source))

    def prepare(self, lab: Lab) -> None:
        self.build(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        kernels = lab.scratch / f"{self.name}.ptx"
        kernels.write_text(PTX.read_text() + EMPTY_KERNELS)
        # Loading a kernel lazily waits for those that are running.
        env = {"KERNELS": str(kernels), "CUDA_MODULE_LOADING": "EAGER"}
        for case in (*self.silent, *self.misleading):
            name, line = f"{self.name}-{case}", [str(self.build(lab)), case, "faulty"]
            bare = lab.run(f"{name}-bare", line, env, timeout=15)
            process, report = watch(lab, verdict, name, line, env)
            verdict.expect(bare.stdout.endswith("right\n"), f"{case} is wrong bare")
            verdict.expect(process.stdout == bare.stdout, f"{case} changed under the shim")
            if case in self.silent:
                verdict.expect(not report.serious, f"{case} got {report.describe()}")
        verdict.note(f"{len(self.silent) + len(self.misleading)} programs end as they do bare")


CHECKS: list[Check] = [
    Unharmed(
        "safety-unseen",
        "unseen.c",
        silent=(
            "device_flag",
            "host_node",
            "polled_word",
            "host_function",
            "announced_allocation",
            "full_pool",
            "end_pointer",
            "end_pointer_at_freed_block",
            "end_pointer_in_graph",
        ),
        misleading=("ignored_pointer", "flags_between_branches"),
    ),
    Unharmed(
        "safety-kept-edges",
        "kept_edges.c",
        misleading=(
            "queried",
            "put_after_free",
            "put_after_later_work",
            "updated_after_a_later_edge",
            "updated_after_a_later_node",
            "updated_by_its_own_graph",
            "updated_with_no_context",
            "refused_other_nodes",
            "need_comes_and_goes",
            "put_before_allocation",
            "updates_another",
            "updated_by_a_healthy_graph",
        ),
    ),
    Unharmed(
        "safety-wait-nodes",
        "wait_nodes.c",
        misleading=(
            "stalls",
            "stalls_after_its_event",
            "stalls_in_a_reset",
            "destroyed_after_its_event",
        ),
    ),
]
