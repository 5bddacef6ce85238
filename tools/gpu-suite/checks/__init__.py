"""Every check, in the order in which they run. A new family is a module with a CHECKS list."""

from checks import builtin, frameworks, launch_cost, llama, preload, runtime_api
from harness.lab import Check

ALL: list[Check] = [
    *builtin.CHECKS,
    *runtime_api.CHECKS,
    *preload.CHECKS,
    *launch_cost.CHECKS,
    *llama.CHECKS,
    *frameworks.CHECKS,
]
