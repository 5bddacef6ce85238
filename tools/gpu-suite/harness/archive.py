"""The one file that a run leaves behind."""

import tarfile
from pathlib import Path

MIB = 2**20


def write_archive(folder: Path, archive: Path, most_mib: float) -> list[str]:
    """Pack `folder`, leaving out its largest files until the rest fits. Returns their names."""
    files = sorted(folder.iterdir(), key=lambda path: path.stat().st_size)
    left_out: list[str] = []
    while True:
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            for path in files:
                tar.add(path, arcname=f"results/{path.name}")
        if not files or archive.stat().st_size <= most_mib * MIB:
            return left_out
        left_out.append(files.pop().name)
