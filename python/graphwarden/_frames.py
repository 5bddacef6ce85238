"""Python stacks: cheap to take and to compare, and turned into lines only for a finding."""

import functools
import os
import sys
from types import CodeType, FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_MOST_STACKS = 1 << 16
_MOST_OWN_FRAMES = 3


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Site(NamedTuple):
    """An instruction of a function."""

    code: CodeType
    offset: int

    def frame(self) -> Frame:
        lines = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        line = next(lines, None) or self.code.co_firstlineno
        return Frame(self.code.co_filename, line, self.code.co_name)


@functools.cache
def is_library(file: str) -> bool:
    """By the rule that the shim has for its own Python frames."""
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return is_installed or file.startswith((_STANDARD_LIBRARY, _PACKAGE, "<frozen "))


class Stack:
    """The sites of a thread's calls, innermost first. Equal stacks are mostly the same object."""

    def __init__(self, sites: tuple[Site, ...]) -> None:
        self.sites = tuple(it for it in sites if not it.code.co_filename.startswith(_PACKAGE))

    @functools.cached_property
    def own(self) -> tuple[Site, ...]:
        """The sites in the program's own files."""
        return tuple(site for site in self.sites if not is_library(site.code.co_filename))

    def frames(self) -> list[Frame]:
        """As a finding shows them: the program's own, after the library's that they led to."""
        is_in_library = self.sites and self.sites[:1] != self.own[:1]
        shown = (*self.sites[: 1 if is_in_library else 0], *self.own[:_MOST_OWN_FRAMES])
        return [site.frame() for site in shown]


_stacks: dict[tuple[int, ...], tuple[Stack, tuple[Site, ...]]] = {}


def stack_of(innermost: FrameType | None) -> Stack:
    # By identity, since a code object's hash goes through all its constants.
    places: list[int] = []
    frame = innermost
    while frame:
        places += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    key = tuple(places)
    if known := _stacks.get(key):
        return known[0]
    sites, frame = [], innermost
    while frame:
        sites.append(Site(frame.f_code, frame.f_lasti))
        frame = frame.f_back
    if len(_stacks) >= _MOST_STACKS:
        _stacks.clear()
    # The sites keep the code objects alive, and so their identities apart.
    stack = Stack(tuple(sites))
    _stacks[key] = stack, tuple(sites)
    return stack


def current_stack() -> Stack:
    return stack_of(sys._getframe(1))


def stack_of_error(error: BaseException) -> Stack:
    """From where it was raised to where it was caught."""
    sites, entry = [], error.__traceback__
    while entry:
        sites.append(Site(entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    return Stack(tuple(reversed(sites)))
