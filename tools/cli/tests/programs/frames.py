"""A stale pointer, with the GIL released, held, and held elsewhere. Comments mark the lines."""

import ctypes
import threading
import time

released, held = ctypes.CDLL("./libfor_python.so"), ctypes.PyDLL("./libfor_python.so")
released.allocate.restype = released.capture.restype = ctypes.c_void_p


def blocks():
    yield ctypes.c_void_p(released.allocate())  # allocated, in blocks


def größe(block):
    return ctypes.c_void_p(released.capture(block))  # captured, in größe


def 再生(graph):
    released.replay_meanwhile(graph)  # launched, in 再生


released.begin()
block = next(blocks())
graph = größe(block)
held.drop(block)  # freed, in <module>
thread = threading.Thread(target=再生, args=(graph,))
thread.start()
while not released.has_arrived():
    time.sleep(0.001)
held.keep_the_gil()
thread.join()
