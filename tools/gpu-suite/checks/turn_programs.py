"""How to start and end the programs that several checks share, and those that take timed turns."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

from checks import llama_server, mlx_loop
from checks.frameworks import require
from harness import gcc
from harness.lab import PROGRAMS, Lab
from harness.process import Command, Env, Process
from harness.verdict import FailedError

# It counts from the closing of a program's input.
END_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Program(ABC):
    # An estimate of one process's GPU memory.
    gib: float = 1
    # The field of a turn's line that holds its speed, and that speed's unit.
    rate_field: str = "rate"
    unit: str = "steps/s"

    @abstractmethod
    def prepare(self, lab: Lab) -> None:
        """Do what all its processes share."""

    @abstractmethod
    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process: ...

    def finish(self, lab: Lab, process: Process) -> None:
        process.finish()


@dataclass(frozen=True)
class Llama(Program):
    options: tuple[str, ...]

    def prepare(self, lab: Lab) -> None:
        llama_server.models(lab)
        lab.unpack("llama")

    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process:
        return llama_server.start(lab, name, wrap, self.options, env)

    def finish(self, lab: Lab, process: Process) -> None:
        served = llama_server.finish(lab, process)
        if status := served.summary["exit"]:
            raise FailedError(f"{process.name}'s server exited with {status}", served.log)


@dataclass(frozen=True)
class Mlx(Program):
    options: tuple[str, ...]

    def prepare(self, lab: Lab) -> None:
        lab.unpack("mlx")

    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process:
        command, own_env = mlx_loop.program(lab, name, *self.options)
        return lab.start(name, [*wrap, *command], {**own_env, **env}, END_SECONDS)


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
        command: Command = [*wrap, sys.executable, PROGRAMS / self.script, *self.options]
        return lab.start(name, command, {**self.env, **env}, END_SECONDS)


@dataclass(frozen=True)
class Compiled(Program):
    source: str
    options: tuple[str, ...] = ()

    def prepare(self, lab: Lab) -> None:
        self.command(lab)

    def command(self, lab: Lab) -> Command:
        return [gcc.build(lab, self.source.removesuffix(".c"), self.source), *self.options]

    def start(self, lab: Lab, name: str, wrap: Command, env: Env) -> Process:
        return lab.start(name, [*wrap, *self.command(lab)], env, END_SECONDS)


def llama_turns(*options: str, gib: float) -> Llama:
    # The context passes 256 tokens in each turn, where llama.cpp's kernels change.
    turns = ("--turns", "--quiet", "-n", "48")
    return Llama((*turns, *options), gib=gib, rate_field="tok_s", unit="tokens/s")


STORM = llama_turns(gib=3.5)
STRICT = llama_turns("--", "--spec-draft-n-max", "1", gib=3.5)
PLAIN_DECODING = llama_turns("--no-spec", gib=2.5)
TRANSFORMERS = Python(
    "transformers_decode.py",
    ("torch", "transformers"),
    env={"HF_HUB_OFFLINE": "1"},
    gib=2,
    unit="tokens/s",
)
TRANSFORMERS_CAPTURED = replace(TRANSFORMERS, options=("graph",))
MLX = Mlx(("--turns", "--steps", "80"), gib=1.5)
# With its platform named, JAX fails rather than fall back to the CPU.
JAX_ENV = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda,cpu"}
JAX = Python("jax_loop.py", ("jax",), ("--turns",), JAX_ENV, gib=0.8)
TRAINING = Python(
    "torch_training.py", ("torch",), env={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}, gib=1.2
)
DDP = Python(
    "ddp_training.py",
    ("torch",),
    env={"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "NCCL_SOCKET_IFNAME": "lo"},
    gib=1.8,
)
AMP_TRAINING, AMP_TRAINING_CAPTURED = (
    Python("amp_training.py", ("torch",), (form,), gib=1.2) for form in ("eager", "graph")
)
RESNET_1, RESNET_1_CAPTURED = (
    Python("eager_or_graphed.py", ("torchvision",), ("resnet-1", it)) for it in ("eager", "graph")
)
RESNET_128 = Python("eager_or_graphed.py", ("torchvision",), ("resnet-128", "eager"), gib=2)
SERVER = Python("torch_server.py", ("torch",), ("64",), gib=1.5)
CUPY = Python("cupy_loop.py", ("cupy",), gib=0.6, unit="operations/s")
RANDOM = Compiled("random_launches.c", gib=0.6, unit="launches/s")
# Its start is short: all arms share the GPU then, and `--auto-graph` would back off for seconds.
RANDOM_WITH_WORK = replace(RANDOM, options=("2000", "512"))
LAUNCH_COST = Compiled("launch_cost.c", ("turns",), gib=0.6)
