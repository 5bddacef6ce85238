"""Every check, in the order in which they run. A new family is a module with a CHECKS list."""

from checks import benchmarks, builtin, frameworks, llama, preload, runtime_api, sanitizer
from harness.lab import Check

ALL: list[Check] = [
    *builtin.CHECKS,
    *runtime_api.CHECKS,
    *preload.CHECKS,
    *benchmarks.CHECKS,
    *llama.CHECKS,
    *frameworks.CHECKS,
    *sanitizer.CHECKS,
]
