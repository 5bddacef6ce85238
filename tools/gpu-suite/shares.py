#!/usr/bin/env python3
"""Say where the samples in a .stacks file of `suite.py --sample` fall, as a tree of the shim."""

import argparse
import re
import subprocess
from collections import Counter
from pathlib import Path

# The files that every call passes through, and those from which the shim makes calls of its own.
PLUMBING = ("entry:", "table:", "os:keep")
OWN_CALLS = ("driver:", "replay:")

Stack = tuple[str, ...]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stacks", type=Path)
    parser.add_argument("shim", type=Path, help="the build that ran, with its line tables")
    parser.add_argument("--least", type=float, default=0.1, metavar="PERCENT")
    return parser.parse_args()


def name_offsets(shim: Path, offsets: set[int]) -> dict[int, list[str]]:
    """The functions at each offset, the outermost first."""
    command = [
        "addr2line",
        "--addresses",
        "--inlines",
        "--functions",
        "--demangle",
        "-e",
        str(shim),
    ]
    text = subprocess.check_output(command, input="\n".join(map(hex, offsets)), text=True)
    names = {}
    for answer in re.split(r"^0x", text, flags=re.MULTILINE)[1:]:
        offset, *lines = answer.splitlines()
        own = [
            f"{Path(place.partition(':')[0]).stem}:{re.sub(r'<.*', '', name).split('::')[-1]}"
            for name, place in zip(lines[::2], lines[1::2], strict=True)
            if "/rustc/" not in place and "/.cargo/" not in place and "/rust/deps" not in place
        ]
        names[int(offset, 16)] = own[::-1]
    return names


def is_telling(name: str) -> bool:
    return not (name.startswith(PLUMBING) or name.endswith((":", ":run")) or "{" in name)


def read(stacks: Path, shim: Path) -> Counter[Stack]:
    """Each sample from the shim's outermost frame on, ending in the library that it was in."""
    samples = []
    for line in stacks.read_text().splitlines():
        count, *words = line.split()
        frames = [word.rpartition("+") for word in words]
        # A return address may already belong to the next line.
        places = [(file, int(at, 16) - bool(depth)) for depth, (file, _, at) in enumerate(frames)]
        samples.append((int(count), places[::-1]))
    offsets = {at for _, places in samples for file, at in places if file == shim.name}
    names = name_offsets(shim, offsets)
    paths: Counter[Stack] = Counter()
    for times, places in samples:
        own = [depth for depth, (file, _) in enumerate(places) if file == shim.name]
        if not own:
            paths["the program", places[-1][0]] += times
            continue
        path = [name for depth in own for name in names[places[depth][1]]]
        below = [file for file, _ in places[own[-1] + 1 :][:1]]
        if below and below[0].startswith("libcuda") and not path[-1].startswith(OWN_CALLS):
            paths["the program", places[-1][0]] += times
        else:
            paths["the shim", *filter(is_telling, path), *below] += times
    return paths


def show(paths: Counter[Stack], total: int, least: float, depth: int = 0) -> None:
    branches: dict[str, Counter[Stack]] = {}
    for path, count in paths.items():
        if path:
            branches.setdefault(path[0], Counter())[path[1:]] += count
    for name, branch in sorted(branches.items(), key=lambda each: -each[1].total()):
        if (share := 100 * branch.total() / total) >= least:
            print(f"{share:6.2f} {'  ' * depth}{name}")
            show(branch, total, least, depth + 1)


def main() -> None:
    args = parse_arguments()
    paths = read(args.stacks, args.shim)
    print(f"{paths.total()} samples, in percent:")
    show(paths, paths.total(), args.least)


if __name__ == "__main__":
    main()
