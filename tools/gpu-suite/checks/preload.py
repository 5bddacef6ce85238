"""Plain LD_PRELOAD, with a separately started daemon and with none."""

import json
import time
from collections.abc import Callable
from pathlib import Path

from checks import races, runtime_api
from harness.lab import Check, Lab
from harness.process import Env, Process
from harness.verdict import Verdict

PATIENCE_SECONDS = 15


def preload_env(lab: Lab, socket: Path) -> Env:
    def ask() -> Env:
        script = lab.scratch / "preload.sh"
        script.write_text(lab.run("env", [lab.graphwarden, "env"]).stdout)
        return lab.exported_by("env-eval", script)

    return {**lab.once("preload env", ask), "GRAPHWARDEN_SOCKET": str(socket)}


def expect_repaired(lab: Lab, verdict: Verdict, program: Process) -> None:
    verdict.stderr = program.stderr
    bare, wrong = runtime_api.bare_result(lab, "legacy"), program.json_lines()[0]["wrong"]
    for race in races.FINDING_OF:
        races.expect_repaired(verdict, race, bare["rounds"], bare["wrong"][race], wrong[race])


def eventually(condition: Callable[[], bool], needed: Process) -> bool:
    """Whether the condition comes true in time and while `needed` is still running."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while needed.exit_status is None and time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(0.1)
    return False


def running_pids(lab: Lab, socket: Path, log: str) -> set[int] | None:
    """None while the daemon does not answer."""
    with lab.start(log, [lab.graphwarden, "status", "--socket", socket, "--json"]) as status:
        status.finish(must_succeed=False)
    if status.exit_status != 0:
        return None
    return {each["pid"] for each in json.loads(status.stdout)["processes"] if each["running"]}


class WithDaemon:
    name = "preload-daemon"

    def prepare(self, lab: Lab) -> None:
        runtime_api.build(lab, "legacy")

    def run(self, lab: Lab, verdict: Verdict) -> None:
        socket = lab.scratch / "daemon.sock"
        command = [str(runtime_api.build(lab, "legacy")), "--hold", *races.FINDING_OF]
        with lab.start("daemon", [lab.graphwarden, "daemon", "--socket", socket]) as daemon:
            if not eventually(lambda: running_pids(lab, socket, "status-idle") == set(), daemon):
                raise daemon.failure("never answered with an empty list of processes")
            with lab.start(self.name, command, preload_env(lab, socket)) as program:
                # Polling the daemon waits until the rounds are over, to leave their timing alone.
                eventually(lambda: bool(program.stdout), program)
                only_it = {program.pid}
                live = eventually(lambda: running_pids(lab, socket, "status") == only_it, program)
                program.finish()
            ended = eventually(lambda: running_pids(lab, socket, "status-after") == set(), daemon)
        verdict.expect(live, "status never showed the program running")
        verdict.expect(ended, "status did not show that the program had ended")
        if live and ended:
            verdict.note("status showed it running, then ended")
        expect_repaired(lab, verdict, program)


class WithoutDaemon:
    name = "preload-alone"

    def prepare(self, lab: Lab) -> None:
        runtime_api.build(lab, "legacy")

    def run(self, lab: Lab, verdict: Verdict) -> None:
        command = [str(runtime_api.build(lab, "legacy")), *races.FINDING_OF]
        env = preload_env(lab, lab.scratch / "nobody-listens.sock")
        expect_repaired(lab, verdict, lab.run(self.name, command, env))


CHECKS: list[Check] = [WithDaemon(), WithoutDaemon()]
