"""What a function's instructions say about the order in which its sites can run."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType

from graphwarden._frames import Site

_CACHE = 0
_PRECALL = dis.opmap.get("PRECALL")
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_NEVER_GO_ON = frozenset(
    (
        *("JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
        *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    )
)


def instruction_of(site: Site) -> Site:
    """A frame's offset moves within an instruction once the interpreter has specialized it."""
    code, offset = site.code.co_code, site.offset
    while offset > 0 and code[offset] == _CACHE:
        offset -= 2
    if code[offset] == _PRECALL:
        offset += 4
    return Site(site.code, offset)


@functools.lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


@functools.lru_cache(maxsize=1024)
def _reachable(site: Site) -> frozenset[int]:
    instructions = _instructions(site.code)
    numbers = {it.offset: number for number, it in enumerate(instructions)}
    reached: set[int] = set()
    pending = [site.offset] if site.offset in numbers else []
    while pending:
        number = numbers[pending.pop()]
        instruction = instructions[number]
        targets = {instruction.argval} if instruction.opcode in _JUMPS else set()
        if instruction.opname not in _NEVER_GO_ON:
            targets.update(it.offset for it in instructions[number + 1 : number + 2])
        pending += targets - reached
        reached |= targets
    return frozenset(reached)


def can_follow(earlier: Site, later: Site) -> bool:
    """Within one call of their function."""
    if earlier.code is not later.code:
        return False
    return earlier.offset == later.offset or later.offset in _reachable(earlier)


@functools.lru_cache(maxsize=1024)
def _returning_lines(code: CodeType) -> frozenset[int]:
    lines: dict[int, list[dis.Instruction]] = {}
    for it in _instructions(code):
        lines.setdefault(Site(code, it.offset).frame().line, []).append(it)

    def variables(line: int, verb: str) -> set[str]:
        using = (
            it for it in lines[line] if it.opname.startswith((f"{verb}_FAST", f"{verb}_DEREF"))
        )
        return {name for it in using for name in it.argrepr.split(", ")}

    returning = {
        Site(code, it.offset).frame().line
        for before, it in itertools.pairwise(_instructions(code))
        if it.opname == "RETURN_VALUE" and before.opname != "LOAD_CONST"
    }
    returned = {name for line in returning for name in variables(line, "LOAD")}
    return frozenset(returning | {it for it in lines if variables(it, "STORE") & returned})


def is_returned(site: Site) -> bool:
    """Whether its line returns a value, or assigns to a variable that such a line uses."""
    return site.frame().line in _returning_lines(site.code)


def loop_around(site: Site) -> Iterator[dis.Instruction]:
    """The instructions of the innermost loop that the site is in, if any."""
    instructions = _instructions(site.code)
    jumps = [(it.argval, it.offset) for it in instructions if it.opcode in _JUMPS]
    loops = [(start, end) for start, end in jumps if start <= site.offset <= end]
    start, end = max(loops, default=(0, -1))
    return (it for it in instructions if start <= it.offset <= end)
