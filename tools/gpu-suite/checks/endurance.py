"""Five minutes of llama.cpp's storm, which makes the most events, beside a daemon that records."""

import re
import time
from pathlib import Path

from checks import llama_server
from harness.daemon import daemon_for, preload_env
from harness.lab import Check, Lab
from harness.verdict import Verdict

SECONDS = 300
# By then the rings have been round, and the tables have their keys.
SETTLED_SECONDS = 100
MOST_GROWTH_MIB = 4


def resident_mib(pid: int) -> float:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


class Endurance:
    name = "endurance"

    def prepare(self, lab: Lab) -> None:
        lab.unpack("llama")
        llama_server.models(lab)

    def run(self, lab: Lab, verdict: Verdict) -> None:
        recording = ("--record", str(lab.scratch / "endurance.gwr"), "--record-limit", "8M")
        samples: list[tuple[float, float, float]] = []
        with daemon_for(lab, self.name, *recording) as daemon:
            wrap = ["env", *map("=".join, preload_env(lab, daemon.socket).items())]
            with llama_server.start(lab, self.name, wrap, ("--turns", "--quiet"), {}) as program:
                program.next_json(lab.allow(self.name, 120))
                server, began = program.cuda_pid() or 0, time.monotonic()
                while (age := time.monotonic() - began) < SECONDS:
                    program.send_line()
                    program.next_json(lab.allow(self.name, 60))
                    samples.append((age, resident_mib(server), resident_mib(daemon.process.pid)))
                served = llama_server.finish(lab, program)
            report = daemon.report()
        coverage = report.data["coverage"]
        verdict.note(
            f"{served.tokens} tokens, {coverage['calls']} calls, {coverage['dropped']} dropped"
        )
        verdict.expect(report.complete and report.total("resets"), f"coverage is {coverage}")
        settled = [sample for sample in samples if sample[0] >= SETTLED_SECONDS]
        for index, who in ((1, "the server with the shim"), (2, "the daemon")):
            first, most = settled[0][index], max(sample[index] for sample in settled)
            later = f"at most {most:.1f} after, and {settled[-1][index]:.1f} at the end"
            verdict.note(f"{who}: {first:.1f} MiB at {SETTLED_SECONDS} s, {later}")
            verdict.expect(0 < most < first + MOST_GROWTH_MIB, f"{who} grew")


CHECKS: list[Check] = [Endurance()]
