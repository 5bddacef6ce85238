"""`frozen-value`: inference was captured in training mode, and `eval()` came too late."""

import weakref
from typing import Any, NamedTuple

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._reading import objects
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.checks.hooks import running_modules
from graphwarden._torch.dataflow import aten, is_on_gpu, memory_of
from graphwarden._torch.operations import Call, Operation
from graphwarden._torch.warm_ups.step_calls import is_backward
from graphwarden._torch.warm_ups.steps import Steps

_NOISE = aten("native_dropout", "bernoulli", "bernoulli_", "rand", "rand_like", "randn_like")


class _Layer(NamedTuple):
    module: "weakref.ref[Any]"
    stack: Stack


def _may_be_for_training(operation: Operation) -> bool:
    name = operation.schema.name
    if "batch_norm" in name:
        return dict(operation.arguments()).get("running_mean") is not None
    return name in _NOISE


def _is_training(module: Any) -> bool:
    return objects.attribute(module, "training") is not False


class TrainingModes(Check):
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        # Each graph's first layer that works otherwise in evaluation.
        self._layers: weakref.WeakKeyDictionary[Capture, _Layer] = weakref.WeakKeyDictionary()

    def captured(self, capture: Capture, call: Call) -> None:
        operation = call.operation
        if capture not in self._layers and _may_be_for_training(operation) and is_on_gpu(operation):
            module = next(running_modules(), None)
            forward = objects.class_attribute(type(module), "forward")
            names = getattr(getattr(forward, "__code__", None), "co_names", ())
            if "training" in names and _is_training(module):
                self._layers[capture] = _Layer(weakref.ref(module), operation.stack)

    def capture_ended(self, capture: Capture) -> None:
        # A training step stays right when validation leaves the model in evaluation mode.
        if capture in self._layers and any(map(is_backward, capture.operations)):
            del self._layers[capture]

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if not (layer := self._layers.get(capture)) or _is_training(module := layer.module()):
            return
        del self._layers[capture]
        # Another graph of the model may be the one for evaluation, or the backward pass.
        inputs = memory_of(capture).inputs.keys()
        others = (it.inputs for key, it in self._steps.works.items() if key is not capture)
        if all(map(inputs.isdisjoint, others)) and not _findings.has_told(
            "frozen-value", capture.stack
        ):
            _findings.report(
                "frozen-value",
                "branch",
                subject=f"{type(module).__name__}.training",
                captured="True",
                now="False",
                operation=layer.stack,
                capture=capture.stack,
                replay=stack,
            )
