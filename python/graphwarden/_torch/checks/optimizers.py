"""`frozen-value`: a setting of an optimizer has changed since its step was captured."""

import functools
import itertools
import sys
import weakref
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch

from graphwarden import _findings
from graphwarden._frames import Stack
from graphwarden._reading import objects
from graphwarden._reading.objects import MISSING
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.checks.rechecks import Variants, Writes, is_due, is_on_gpu, numbers_of
from graphwarden._torch.operations import Call, Operand, operand

# They choose an implementation, and change no result.
_NOT_SETTINGS = frozenset(("params", "foreach", "fused", "capturable", "differentiable"))


def _is_step(code: CodeType) -> bool:
    """PyTorch wraps the `step` of every subclass of `Optimizer` in this function."""
    return code.co_name == "wrapper" and code.co_filename.endswith("/torch/optim/optimizer.py")


@functools.lru_cache(1 << 12)
def is_in_step(stack: Stack) -> bool:
    return any(_is_step(site.code) for site in stack.sites)


def _setting(value: Any) -> Any:
    if objects.is_among(value, tuple, list):
        return tuple(map(_setting, value))
    if type(value) is not torch.Tensor:
        return objects.plain(value)
    if value.is_cuda:
        return operand(value)._replace(shape=(), strides=())
    return value.item() if value.numel() == 1 and not value.is_meta else MISSING


def _text(setting: Any) -> str:
    if type(setting) is Operand:
        return f"the tensor at {setting.address:#x}"
    return f"({', '.join(map(_text, setting))})" if type(setting) is tuple else repr(setting)


def _groups(optimizer: Any) -> list[dict[str, Any]]:
    groups = objects.attribute(optimizer, "param_groups")
    return groups if type(groups) is list and all(type(it) is dict for it in groups) else []


@dataclass
class _Step:
    optimizer: "weakref.ref[Any]"
    stack: Stack
    # The groups that had gradients.
    groups: list[int]
    is_pytorchs: bool = False
    numbers: set[float] = field(default_factory=set)
    settings: dict[tuple[int, str], Any] = field(default_factory=dict)
    writes: dict[tuple[int, str], tuple[Writes.Counter, int]] = field(default_factory=dict)


class OptimizerSettings(Check):
    def __init__(self) -> None:
        self._steps: weakref.WeakKeyDictionary[Capture, dict[int, _Step]]
        self._steps = weakref.WeakKeyDictionary()
        self._variants, self._writes = Variants(), Writes()

    def eager(self, call: Call) -> None:
        self._writes.note(call.operation)

    def captured(self, capture: Capture, call: Call) -> None:
        stack = call.operation.stack
        if not is_in_step(stack) or not is_on_gpu(call.operation):
            return
        frame = next(it for it in objects.frames_from(sys._getframe()) if _is_step(it.f_code))
        optimizer = objects.locals_of(frame).get("self")
        if not issubclass(type(optimizer), torch.optim.Optimizer):
            return
        steps = self._steps.setdefault(capture, {})
        if not (step := steps.get(id(optimizer))):
            step = steps[id(optimizer)] = _Step(weakref.ref(optimizer), stack, [])
        inner = itertools.takewhile(lambda it: not _is_step(it.code), stack.sites)
        files = (it.code.co_filename for it in inner)
        is_pytorchs = any("/torch/optim/" in it and not it.endswith("optimizer.py") for it in files)
        # A closure's operations come before the gradients.
        if not step.groups or is_pytorchs > step.is_pytorchs:
            step.stack, step.is_pytorchs = stack, is_pytorchs
            step.groups = [
                number
                for number, group in enumerate(_groups(optimizer))
                if any(it.grad is not None for it in group["params"] if it.is_leaf)
            ]
        step.numbers.update(map(abs, numbers_of(call.operation)))

    def capture_ended(self, capture: Capture) -> None:
        for identity, step in self._steps.get(capture, {}).items():
            optimizer = step.optimizer()
            defaults = objects.attribute(optimizer, "defaults")
            names = (
                [it for it in defaults if it not in _NOT_SETTINGS] if type(defaults) is dict else []
            )
            for number, group in enumerate(_groups(optimizer)):
                for name in names if number in step.groups else ():
                    value = _setting(group.get(name, MISSING))
                    if value is MISSING or not self._was_used(step, value):
                        continue
                    step.settings[number, name] = value
                    self._variants.add((identity, number, name), capture, value)
                    if type(value) is Operand:
                        counter = self._writes.counter(value.storage)
                        step.writes[number, name] = counter, counter.count
            step.numbers.clear()

    @staticmethod
    def _was_used(step: _Step, value: Any) -> bool:
        """Another optimizer may keep a copy of a setting on the GPU, and update that."""
        if step.is_pytorchs or type(value) is Operand:
            return True
        parts = value if type(value) is tuple else (value,)
        return any(type(it) is float and abs(it) in step.numbers for it in parts)

    def replaying(self, capture: Capture, stack: Stack) -> None:
        for identity, step in self._steps.get(capture, {}).items():
            if is_due(capture, len(step.settings)):
                self._compare(identity, step, capture, stack)

    def _compare(self, identity: int, step: _Step, capture: Capture, stack: Stack) -> None:
        optimizer = step.optimizer()
        groups = _groups(optimizer)
        for (number, name), captured in list(step.settings.items()):
            now = _setting(groups[number].get(name, MISSING)) if number < len(groups) else MISSING
            is_filled = False
            if writes := step.writes.get((number, name)):
                counter, seen = writes
                is_filled, step.writes[number, name] = (
                    counter.count > seen,
                    (counter, counter.count),
                )
            if now is MISSING or not objects.differ(now, captured):
                continue
            if is_filled:
                # The program copies the setting to the tensor that the graph reads.
                del step.settings[number, name]
            elif now not in self._variants.of((identity, number, name)):
                del step.settings[number, name]
                group = f" in group {number}" if len(groups) > 1 else ""
                _findings.report(
                    "frozen-value",
                    "optimizer",
                    subject=f"{type(optimizer).__name__}'s {name}{group}",
                    captured=_text(captured),
                    now=_text(now),
                    is_inferred=not step.is_pytorchs,
                    operation=step.stack,
                    capture=capture.stack,
                    replay=stack,
                )
