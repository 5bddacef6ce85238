import sys
from pathlib import Path

import on_cpu
import pytest

from graphwarden import _findings, _torch

sys.path.append(str(Path(__file__).parents[2] / "tools/gpu-suite/programs"))
_told = on_cpu.start()


@pytest.fixture
def told():
    """The findings of one test, which has checks of its own. It must leave no gap behind."""
    _told.findings, _told.gaps = [], []
    _findings._told.clear()
    _torch.watcher.restart(_torch._checks())
    yield _told
    assert _told.gaps == []
