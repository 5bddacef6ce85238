#!/usr/bin/env python3
"""In place, keep only the SASS for one SM in each fatbin of an ELF file.

Kept entries move to the front of their container, its size field shrinks and the rest is zeroed,
so no address in the file changes and xz removes the zeros. With no SM: list only.
"""

import argparse
import re
import struct
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

FATBIN_MAGIC = 0xBA55ED50
KINDS = {1: "ptx", 2: "sass"}


class Entry(NamedTuple):
    kind: str
    arch: int
    flags: str


def fatbin_section(path: Path) -> tuple[int, int]:
    """The file offsets at which .nv_fatbin starts and ends."""
    sections = subprocess.check_output(["readelf", "-SW", path], text=True)
    match = re.search(r"\.nv_fatbin\s+PROGBITS\s+\w+\s+(\w+)\s+(\w+)", sections)
    if not match:
        sys.exit(f"{path} has no .nv_fatbin section")
    start = int(match[1], 16)
    return start, start + int(match[2], 16)


def fatbins(data: bytearray, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each container's header offset, body offset and body size."""
    while position < end:
        magic, _, header_size, size = struct.unpack_from("<IHHQ", data, position)
        if magic == FATBIN_MAGIC:
            yield position, position + header_size, size
            position += header_size + size
        elif data[position : position + 8] == bytes(8):
            position += 8
        else:
            sys.exit(f"neither a fatbin nor padding at offset {position:#x}")


def entries(data: bytearray, position: int, end: int) -> Iterator[tuple[Entry, bytearray]]:
    """Each entry of a container's body, with its bytes."""
    while position < end:
        kind, _, header_size, size = struct.unpack_from("<HHIQ", data, position)
        (arch,) = struct.unpack_from("<I", data, position + 28)
        (flags,) = struct.unpack_from("<Q", data, position + 40)
        following = position + header_size + size
        yield Entry(KINDS.get(kind, str(kind)), arch, hex(flags)), data[position:following]
        position = following


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("sm", type=int, nargs="?")
    args = parser.parse_args()

    data = bytearray(args.library.read_bytes())
    containers = list(fatbins(data, *fatbin_section(args.library)))
    counts: Counter[Entry] = Counter()
    sizes: Counter[Entry] = Counter()
    for header, body, size in containers:
        kept = b""
        for entry, content in entries(data, body, body + size):
            counts[entry] += 1
            sizes[entry] += len(content)
            if entry.kind == "sass" and entry.arch == args.sm:
                kept += content
        if kept:
            data[body : body + size] = kept.ljust(size, b"\0")
            struct.pack_into("<Q", data, header + 8, len(kept))

    print(len(containers), "fatbins")
    for entry, size in sorted(sizes.items()):
        print(tuple(entry), counts[entry], "entries", size, "bytes")
    if args.sm:
        args.library.write_bytes(data)


if __name__ == "__main__":
    main()
