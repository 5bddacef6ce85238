"""How many of the classes of silently wrong results each tool tells from their correct twins."""

from collections.abc import Callable
from concurrent.futures import Future

from checks.faulty_runs import queue_fault, queue_twin
from checks.named_programs import NUMERICAL_ERRORS, Named, apart, caches, catalog, chosen
from harness.batch import Batch
from harness.lab import Check, Lab
from harness.sanitizer import TRACK_RACES, sanitize
from harness.verdict import FailedError, SkippedError, Verdict

LEAST_TOLD = 9
GRAPHWARDEN = "graphwarden"
TOLD, MISSED, BOTH, NOT_CHECKED = "told", "missed", "alarm on both", "not checked"
# They say that a program is slow, which does not tell that it is wrong.
ABOUT_SPEED = {
    "warmup-reset-storm",
    "graph-starvation",
    "latency-collapse",
    "instantiate-churn",
    "graph-growth",
}

# Whether a tool raises an alarm on a program, or on its twin.
Alarm = Callable[[Lab, Named, bool], bool]


def is_class(program: Named) -> bool:
    return program.family == NUMERICAL_ERRORS


def are_all(programs: list[Named]) -> bool:
    return len(programs) == sum(map(is_class, catalog()))


def marks(lab: Lab) -> dict[str, dict[str, str]]:
    """For each tool that has run, its mark for each class."""
    return lab.once("marks of numerical errors", dict)


def score(marks_of_a_tool: dict[str, str]) -> int:
    return list(marks_of_a_tool.values()).count(TOLD)


def describe_score(marks_of_a_tool: dict[str, str]) -> str:
    checked = sum(mark != NOT_CHECKED for mark in marks_of_a_tool.values())
    return f"{score(marks_of_a_tool)} of {checked}"


class Score:
    name = "numerical-errors"

    def prepare(self, lab: Lab) -> None:
        for program in chosen(lab, is_class):
            queue_fault(lab, program)
            queue_twin(lab, program)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        Batch.of(lab).finish()
        programs = chosen(lab, is_class)
        own = marks(lab)[GRAPHWARDEN] = {program.name: NOT_CHECKED for program in programs}
        for program in programs:
            with apart(verdict):
                own[program.name] = self.mark(lab, verdict, program)
        verdict.note(f"{describe_score(own)} are told")
        verdict.measurement = lab.plan.selection.is_quick or not are_all(programs)
        if not verdict.measurement:
            verdict.expect(score(own) >= LEAST_TOLD, f"at least {LEAST_TOLD} must be told")

    def mark(self, lab: Lab, verdict: Verdict, program: Named) -> str:
        fault, queued = queue_fault(lab, program).result(), queue_twin(lab, program)
        twin = queued.result() if queued else None
        verdict.expect(not fault.is_harmless, f"{program.name}: the fault does no harm bare")
        verdict.expect(not (twin and twin.result["wrong"]), f"{program.name}'s twin is wrong")
        found = sorted(fault.watched.report.serious - ABOUT_SPEED)
        false_alarms = sorted(twin.report.serious) if twin else []
        mark = MISSED if not found else BOTH if false_alarms else TOLD
        remarks = [fault.describe(), *found, *(f"the twin got {each}" for each in false_alarms)]
        verdict.note(f"{program.name:<27} {mark:<6}  {', '.join(remarks)}")
        return mark


def compute_sanitizer(lab: Lab, program: Named, twin: bool) -> bool:
    name = f"{program.name}-{'twin-' * twin}compute-sanitizer"
    checked = sanitize(lab, name, TRACK_RACES, program.command(twin=twin), caches(lab))
    if checked.memory_errors:
        return True
    # A program that died of something else was not checked.
    checked.process.json_lines()
    return False


def stream_sanitizer(lab: Lab, program: Named, twin: bool) -> bool:
    label, env = f"{'twin-' * twin}stream-sanitizer", {"TORCH_CUDA_SANITIZER": "1"}
    with program.start(lab, label, program.command(twin=twin), env) as process:
        process.finish(must_succeed=False)
    if "CSAN detected" in process.stderr:
        return True
    process.json_lines()
    return False


TOOLS: dict[str, Alarm] = {
    "compute-sanitizer": compute_sanitizer,
    "PyTorch's sanitizer": stream_sanitizer,
}


def queue_tool(lab: Lab, program: Named, tool: str) -> Future[str]:
    def mark() -> str:
        # The twin matters only where the fault raises an alarm.
        if not TOOLS[tool](lab, program, False):
            return MISSED
        return BOTH if TOOLS[tool](lab, program, True) else TOLD

    return program.queue(lab, tool, mark)


class OtherTools:
    name = "numerical-errors-tools"

    def prepare(self, lab: Lab) -> None:
        for tool in TOOLS:
            for program in chosen(lab, is_class):
                queue_tool(lab, program, tool)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        Batch.of(lab).finish()
        verdict.measurement = True
        programs, table = chosen(lab, is_class), marks(lab)
        for tool in TOOLS:
            table[tool], reasons = {}, []
            for program in programs:
                try:
                    table[tool][program.name] = queue_tool(lab, program, tool).result()
                except (FailedError, SkippedError) as reason:
                    table[tool][program.name] = NOT_CHECKED
                    reasons.append(str(reason))
            if reasons:
                verdict.note(f"{tool} did not check {len(reasons)}; the first: {reasons[0]}")

        rows = [["", *table]]
        rows += [[each.name, *(own[each.name] for own in table.values())] for each in programs]
        rows += [["score", *map(describe_score, table.values())]]
        for first, *cells in rows:
            verdict.note(f"{first:<27} {''.join(f'{cell:<19}' for cell in cells)}".rstrip())


CHECKS: list[Check] = [Score(), OtherTools()]
