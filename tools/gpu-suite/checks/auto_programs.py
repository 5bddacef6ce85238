"""How the benchmarks of `--auto-graph` start their programs, which take timed turns."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from checks import llama_server, mlx_loop
from checks.frameworks import require
from harness import gcc
from harness.lab import PROGRAMS, Lab
from harness.process import Command, Env, Json, Process
from harness.turns import TURN_SECONDS
from harness.verdict import FailedError

# llama.cpp's workers would inherit the core that it is pinned to, and stall each other.
ONE_THREAD = ("--threads", "1")


@dataclass(frozen=True)
class Program(ABC):
    # An estimate of one process's GPU memory.
    gib: float
    unit: str

    @abstractmethod
    def prepare(self, lab: Lab) -> None:
        """Do what all its processes share."""

    @abstractmethod
    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process: ...

    def rate(self, turn: Json) -> float:
        return float(turn["rate"])

    def finish(self, lab: Lab, process: Process) -> None:
        process.finish()


def start_wrapped(lab: Lab, name: str, wrap: Command, command: Command, env: Env) -> Process:
    # The timeout counts from the closing of its input.
    return lab.start(name, [*wrap, *command], env, timeout=2 * TURN_SECONDS)


@dataclass(frozen=True)
class Llama(Program):
    options: tuple[str, ...] = ()
    server_options: tuple[str, ...] = ()

    def prepare(self, lab: Lab) -> None:
        llama_server.models(lab)
        lab.unpack("llama")

    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process:
        # The context passes 256 tokens in each turn, where llama.cpp's kernels change.
        options = ("--turns", "--quiet", "-n", "48", *self.options)
        server = ("--", *ONE_THREAD, *self.server_options)
        return llama_server.start(lab, name, wrap, (*options, *server), env)

    def rate(self, turn: Json) -> float:
        return float(turn["tok_s"])

    def finish(self, lab: Lab, process: Process) -> None:
        served = llama_server.finish(lab, process)
        if status := served.summary["exit"]:
            raise FailedError(f"{process.name}'s server exited with {status}", served.log)


class Mlx(Program):
    def prepare(self, lab: Lab) -> None:
        lab.unpack("mlx")

    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process:
        command, own_env = mlx_loop.program(lab, name, "--turns", "--steps", "80")
        return start_wrapped(lab, name, wrap, command, {**own_env, **env})


@dataclass(frozen=True)
class Python(Program):
    script: str
    modules: tuple[str, ...]
    options: tuple[str, ...] = ()
    env: Env = field(default_factory=dict)

    def prepare(self, lab: Lab) -> None:
        for module in self.modules:
            require(module)

    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process:
        command: Command = [sys.executable, PROGRAMS / self.script, *self.options]
        return start_wrapped(lab, name, wrap, command, {**self.env, **env})


class RandomLaunches(Program):
    def prepare(self, lab: Lab) -> None:
        self.command(lab)

    def command(self, lab: Lab) -> Command:
        return [gcc.build(lab, "random-launches", "random_launches.c")]

    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process:
        return start_wrapped(lab, name, wrap, self.command(lab), env)


STORM = Llama(3.5, "tokens/s")
STRICT = Llama(3.5, "tokens/s", server_options=("--spec-draft-n-max", "1"))
PLAIN_DECODING = Llama(2.5, "tokens/s", ("--no-spec",))
TRANSFORMERS = Python(
    2, "tokens/s", "transformers_decode.py", ("torch", "transformers"), env={"HF_HUB_OFFLINE": "1"}
)
MLX = Mlx(1.5, "steps/s")
# With its platform named, JAX fails rather than fall back to the CPU.
JAX_ENV = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda,cpu"}
JAX = Python(0.8, "steps/s", "jax_loop.py", ("jax",), ("--turns",), JAX_ENV)
TRAINING = Python(
    1.2, "steps/s", "torch_training.py", ("torch",), env={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
)
RANDOM = RandomLaunches(0.6, "launches/s")
