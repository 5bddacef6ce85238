"""Sends each line of a file as the Python package sends a finding, or after `gap ` a gap."""

import ctypes
import sys
import threading
from pathlib import Path

shim = ctypes.CDLL(None)
for function in (shim.graphwarden_python_finding, shim.graphwarden_python_gap):
    function.argtypes, function.restype = [ctypes.c_char_p], None


def send(line):
    if line.startswith(b"gap "):
        shim.graphwarden_python_gap(line[4:])
    else:
        shim.graphwarden_python_finding(line)


def send_all(path):
    shim.graphwarden_python_finding(None)
    lines = Path(path).read_bytes().splitlines()
    threads = [threading.Thread(target=send, args=(line,)) for line in lines]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    if "uninitialised" not in sys.argv:
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    send_all(sys.argv[1])
