"""Changes one thing after a graph's second launch: verified.py [NAME=EXPRESSION]"""

import importlib
import sys
from types import SimpleNamespace

import graphwarden

# There its frames are a library's.
sys.path.insert(0, "site-packages")
cupy = importlib.import_module("cupy")

stream, kept, calls = cupy.cuda.Stream(True), cupy.ndarray(), 0
state = SimpleNamespace(x=kept, factor=0.5, length=8, count=3, fills=False, waits=False)
state.recaptures = False


def step():
    global calls
    calls += 1
    with stream:
        state.y = cupy.scale(state.x, state.factor, state.length)  # scale
        cupy.total(state.y, state.count)  # total
        if state.fills:
            kept.fill(9)  # fill
        if state.waits:
            stream.synchronize()  # wait
        state.y.fill(7)


kept.fill(1)
graph = stream.capture(step)
graphwarden.verify(graph, step)
for launch in range(200):
    if launch == 2 and sys.argv[1:]:
        name, expression = sys.argv[1].split("=")
        setattr(state, name, eval(expression))
    if launch == 2 and state.recaptures:
        del graph
        state.factor = 2
        graph = stream.capture(step)
    graph.launch()
    assert state.y.first() == 7 and kept.first() == 1
print(calls)
