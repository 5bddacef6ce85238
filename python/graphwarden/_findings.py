"""Hands evidence to the shim. The daemon words it, in `daemon/src/wording/findings/`."""

import json
import traceback

from graphwarden import _frames, _shim
from graphwarden._frames import Stack

_LONGEST_TEXT = 200
_told: set[object] = set()


def report(
    finding: str,
    cause: str,
    *,
    subject: str = "",
    captured: str = "",
    now: str = "",
    is_inferred: bool = True,
    **sites: Stack | None,
) -> None:
    """`sites` are by role, and the first is the line to fix. Each line gets a finding once."""
    # The role `now` is given as `now_at`.
    sites = {role.removesuffix("_at"): stack for role, stack in sites.items()}
    shown = [(role, stack.frames()) for role, stack in sites.items() if stack and stack.sites]
    lines = shown[0][1] if shown else []
    own = [it for it in lines if not _frames.is_library(it.file)]
    key = finding, tuple(own or lines) or subject
    # An error is told also where a warning has been.
    graded = key if is_inferred else (key, "error")
    if graded in _told or not (shim := _shim.load()):
        return
    _told.update((key, graded, (finding, sites.get("capture"))))
    texts = {"subject": subject, "captured": captured, "now": now}
    evidence = {
        "id": finding,
        "cause": cause,
        "inferred": is_inferred,
        **{name: text[:_LONGEST_TEXT] for name, text in texts.items()},
        "sites": [{"role": role, "frames": [it._asdict() for it in each]} for role, each in shown],
    }
    shim.finding(json.dumps(evidence, ensure_ascii=False).encode(errors="replace"))


def has_told(finding: str, capture: Stack) -> bool:
    """Whether a capture at this place has had such a finding, of any cause."""
    return (finding, capture) in _told


def gap(reason: str) -> None:
    """Says that a check could not be made."""
    if reason not in _told and (shim := _shim.load()):
        _told.add(reason)
        shim.gap(reason.encode(errors="replace"))


def failed(what: str, error: Exception) -> None:
    """A gap for an exception, without its message, which may quote the program's data."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    gap(f"{what} stopped at a {type(error).__name__} in {place.name}, line {place.lineno}")
