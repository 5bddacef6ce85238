"""Every check, in the order in which they run. A new family is a module with a CHECKS list."""

from checks import (
    auto_graph,
    benchmarks,
    broken_capture,
    builtin,
    cache,
    churn,
    company,
    cost,
    differential,
    endurance,
    frameworks,
    generated,
    live,
    llama,
    preload,
    python,
    repairs,
    runtime_api,
    rust_tests,
    sanitizer,
)
from harness.lab import Check

ALL: list[Check] = [
    *builtin.CHECKS,
    *runtime_api.CHECKS,
    *preload.CHECKS,
    *benchmarks.CHECKS,
    *cost.CHECKS,
    *differential.CHECKS,
    *generated.CHECKS,
    *auto_graph.CHECKS,
    *llama.CHECKS,
    *live.CHECKS,
    *cache.CHECKS,
    *churn.CHECKS,
    *broken_capture.CHECKS,
    *rust_tests.CHECKS,
    *frameworks.CHECKS,
    *python.CHECKS,
    *company.CHECKS,
    *sanitizer.CHECKS,
    # These take longest. At the end, they are what a run that is short of time loses.
    *repairs.CHECKS,
    *endurance.CHECKS,
]
