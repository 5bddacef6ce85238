"""How checks start MLX's decode loop, and read what it prints."""

import sys

from harness.lab import PEERS, Lab
from harness.process import Command, Env, Json


def program(lab: Lab, user: str, *options: str, bundle: str = "mlx") -> tuple[Command, Env]:
    _, env = lab.unpack(bundle)
    # Concurrent runs would write the same files in a shared JIT cache, so each user has its own.
    cache = {"MLX_PTX_CACHE_DIR": str(lab.scratch / f"{user}-ptx")}
    return [sys.executable, PEERS / "mlx_decode.py", *options], {**env, **cache}


def digest(result: Json) -> str:
    return ",".join(loop["digest"] for loop in result["results"])
