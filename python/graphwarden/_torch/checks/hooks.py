"""`capture-differs`: a replay skips a hook of a module that ran in the capture."""

import ast
import functools
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from graphwarden import _findings, _frames
from graphwarden._frames import Site, Stack
from graphwarden._reading import objects, source
from graphwarden._torch.captures import Capture, Check
from graphwarden._torch.checks.rechecks import is_due, is_on_gpu
from graphwarden._torch.operations import Call

# Each table of a module's hooks, and how the names of the methods that add to it end.
_TABLES = {
    "_forward_pre_hooks": "forward_pre_hook",
    "_forward_hooks": "forward_hook",
    "_backward_pre_hooks": "backward_pre_hook",
    "_backward_hooks": "backward_hook",
}
_CALL = torch.nn.Module._call_impl.__code__


class _Hook(NamedTuple):
    module: "weakref.ref[Any]"
    module_class: str
    table: str
    number: int
    code: CodeType

    def is_removed(self) -> bool:
        module = self.module()
        return module is not None and self.number not in _table(module, self.table)


@dataclass
class _Modules:
    called: dict[int, "weakref.ref[Any]"] = field(default_factory=dict)
    # The stacks of the GPU's operations.
    stacks: set[Stack] = field(default_factory=set)
    has_backward: bool = False
    # Hooks are numbered in the order of their registration.
    next_number: int = 0
    checked_number: int = 0
    idle: list[_Hook] = field(default_factory=list)
    working: list[_Hook] = field(default_factory=list)

    def hooks(self) -> Iterator[_Hook]:
        """Those of the program's own that the captured work would call now."""
        tables = [it for it in _TABLES if self.has_backward or "forward" in it]
        for reference in self.called.values():
            module = reference()
            for table in tables:
                for number, hook in list(_table(module, table).items()):
                    code = _code_of(hook)
                    if code and not _frames.is_library(code.co_filename):
                        yield _Hook(reference, type(module).__name__, table, number, code)


def _table(module: Any, name: str) -> dict[int, Any]:
    table: dict[int, Any] = objects.attributes_of(module).get(name, {})
    return table


def _code_of(hook: Any) -> CodeType | None:
    if type(hook) is functools.partial:
        return _code_of(hook.func)
    if type(hook) is MethodType:
        return _code_of(hook.__func__)
    if type(hook) is torch.nn.modules.module._WrappedHook:
        return _code_of(hook.hook)
    if type(hook) is not FunctionType:
        hook = objects.class_attribute(type(hook), "__call__")
    if type(hook) is not FunctionType:
        return None
    # As under `torch.no_grad()`.
    wrapped = vars(hook).get("__wrapped__")
    return (wrapped if type(wrapped) is FunctionType else hook).__code__


def running_modules() -> Iterator[Any]:
    for frame in objects.frames_from(sys._getframe()):
        if frame.f_code is _CALL and (module := objects.locals_of(frame).get("self")) is not None:
            yield module


def _returns(scope: source.Scope) -> bool:
    """Whether the hook replaces what passes through it."""
    if isinstance(scope.node, ast.Lambda):
        return not isinstance(scope.node.body, ast.Call | ast.Constant)
    results = (it.value for it in scope.parents if isinstance(it, ast.Return))
    return any(it and not isinstance(it, ast.Constant) for it in results)


def _keeps_a_tensor(scope: source.Scope) -> bool:
    """As `features[name] = output` does. Each replay refills the tensor that it kept."""
    for node in scope.parents:
        match node:
            case ast.Assign(targets=[ast.Attribute() | ast.Subscript()], value=value):
                kept: ast.AST = value
            case ast.Call(func=ast.Attribute(attr="__setitem__" | "update") | ast.Name("setattr")):
                kept = node
            case _:
                continue
        if source.names_in(kept).intersection(scope.parameters[-2:]):
            return True
    return False


def _registration(hook: _Hook, *stacks: Stack) -> Stack | None:
    """Found in the source, since a wrapper round PyTorch's method would change Dynamo's work."""
    files = [hook.code.co_filename, *(it.code.co_filename for each in stacks for it in each.own)]
    calls = [
        source.Syntax(scope, node)
        for file in dict.fromkeys(files)
        for scope in source.scopes_in(file)
        for node in scope.parents
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", "").endswith(_TABLES[hook.table])
    ]
    own = source.scope_of(hook.code)
    naming = [
        call
        for call in calls
        for it in ast.walk(call.node)
        if (own and it is own.node)
        or hook.code.co_name == getattr(it, "id", getattr(it, "attr", 0))
    ]
    found = naming or calls
    if len(found) > 1:
        running = {source.scope_of(it.code) for each in stacks for it in each.own}
        found = [it for it in found if it.scope in running]
    return found[0].scope.stack_at(found[0].node) if len(found) == 1 else None


class SkippedHooks(Check):
    def __init__(self) -> None:
        self._modules: weakref.WeakKeyDictionary[Capture, _Modules] = weakref.WeakKeyDictionary()

    def captured(self, capture: Capture, call: Call) -> None:
        if call.operation.schema.name == "aten.detach" or not is_on_gpu(call.operation):
            return
        if not (modules := self._modules.get(capture)):
            modules = self._modules[capture] = _Modules()
        modules.stacks.add(call.operation.stack)
        modules.has_backward |= torch._C._current_graph_task_id() >= 0
        for module in running_modules():
            known = modules.called.get(id(module))
            if known and known() is module:
                break
            modules.called[id(module)] = weakref.ref(module)

    def capture_ended(self, capture: Capture) -> None:
        if not (modules := self._modules.pop(capture, None)) or not modules.called:
            return
        self._modules[capture] = modules
        # Those round the capture are not part of it.
        for module in running_modules():
            modules.called.pop(id(module), None)
        working = {id(site.code) for stack in modules.stacks for site in stack.own}
        modules.stacks.clear()
        for hook in modules.hooks():
            scope = source.scope_of(hook.code)
            if id(hook.code) in working:
                modules.working.append(hook)
            elif scope and not _returns(scope) and not _keeps_a_tensor(scope):
                modules.idle.append(hook)
        # Its backward pass is another graph, in which no module is called.
        callers = (site.code.co_name for site in capture.stack.sites)
        modules.has_backward |= "make_graphed_callables" in callers
        modules.next_number = modules.checked_number = RemovableHandle.next_id

    def replaying(self, capture: Capture, stack: Stack) -> None:
        if not (modules := self._modules.get(capture)):
            return
        skipped: list[_Hook] = []
        if modules.idle:
            skipped, modules.idle = [it for it in modules.idle if not it.is_removed()], []
        if modules.checked_number != RemovableHandle.next_id and is_due(
            capture, len(modules.called)
        ):
            modules.checked_number = RemovableHandle.next_id
            skipped += (it for it in modules.hooks() if it.number >= modules.next_number)
        if skipped:
            # A module that replays the graph from its `forward` calls its own hooks.
            running = set(map(id, running_modules()))
            for hook in skipped:
                if id(hook.module()) not in running and not self._is_in_another(hook, capture):
                    self._report(hook, "", "", capture, stack)
        if modules.working and is_due(capture, len(modules.working)):
            for hook in [it for it in modules.working if it.is_removed()]:
                modules.working.remove(hook)
                scope = source.scope_of(hook.code)
                # One that only watches may have been meant for the graph alone.
                if capture.replays or (scope and _returns(scope)):
                    self._report(hook, "present", "absent", capture, stack)

    def _is_in_another(self, hook: _Hook, capture: Capture) -> bool:
        """The program has a graph with the hook, and one without."""
        others = (it for key, it in self._modules.items() if key is not capture)
        return any(it.number == hook.number for other in others for it in other.working)

    @staticmethod
    def _report(hook: _Hook, captured: str, now: str, capture: Capture, stack: Stack) -> None:
        _findings.report(
            "capture-differs",
            "hook",
            subject=f"{hook.module_class}'s hook {hook.code.co_name}",
            captured=captured,
            now=now,
            changed=_registration(hook, stack, capture.stack),
            eager=Stack((Site(hook.code, -1),)),
            capture=capture.stack,
            replay=stack,
        )
