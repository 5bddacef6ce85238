"""A variable that the capture went by changes. `# fault` marks the line that has to come first."""

import enum
import gc
import linecache
import math
import subprocess
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from evidence import replay
from numerical_errors import frozen, inputs
from torch import nn
from torch_tools import capture, full

from graphwarden import _frames

STEPS = range(1, 7)
CAUSES = ("variable", "branch", "rebound", "state")
GAIN = 1.0
faulty, healthy = [], []


def fault(cause, subject):
    return lambda program: faulty.append(pytest.param(program, cause, subject, id=program.__name__))


def found(told):
    return [it for it in told.findings if it["cause"] in CAUSES and it["subject"]]


def first_line(finding):
    frame = next(it for it in finding["sites"][0]["frames"] if not _frames.is_library(it["file"]))
    return linecache.getline(frame["file"], frame["line"])


class Sampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature, self.step, self.capturing, self.bias = 1.0, 0, False, None

    def forward(self, x):
        y = x / self.temperature  # fault
        if self.bias is not None:  # fault
            y = y + self.bias
        if self.step % 2:
            print("step", self.step)
        return y.sum(0) if self.capturing else y.sum(-1)


@dataclass(slots=True)
class Schedule:
    step: int = 0

    @property
    def weight(self):
        if self.step < 100:
            return self.step / 100
        return 1.0


@fault("variable", "self.temperature")
def an_attribute_of_a_module():
    model, x = nn.Sequential(Sampler()), full(1)
    graph, _ = capture(lambda: model(x))
    model[0].temperature = 0.5
    graph.replay()


@fault("branch", "self.bias")
def a_branch_that_was_not_taken():
    model, x = nn.Sequential(Sampler()), full(1)
    graph, _ = capture(lambda: model(x))
    graph.replay()
    model[0].bias = full(1)
    graph.replay()


@fault("variable", "GAIN")
def a_global():
    global GAIN
    x = full(1)
    graph, _ = capture(lambda: x * math.sqrt(GAIN))  # fault
    for step in STEPS:
        GAIN += step
        graph.replay()


@fault("variable", "length")
def a_local_of_the_function_that_captures():
    x, length, graph = full(1), 1, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x[:length].sum()  # fault
    for _ in STEPS:
        length += 1
        graph.replay()


@fault("variable", "scale")
def one_assignment_that_nothing_else_reads():
    x, scale = full(1), 2.0
    graph, _ = capture(lambda: x * scale)  # fault
    scale = 3.0
    graph.replay()


@fault("variable", "temperature")
def an_argument_that_is_missing_from_the_key_of_a_cache():
    x, graphs = full(1), {}

    def run(size, temperature):
        if size not in graphs:
            graphs[size] = capture(lambda: x[:size] / temperature)[0]  # fault
        graphs[size].replay()

    for step in STEPS:
        run(8, 1 / step)


@fault("variable", "step")
def an_argument_in_the_loop_that_captures():
    def work(x, rate):
        scaled = rate * 0.5
        return x * scaled  # fault

    x, graph = full(1), None
    for step in STEPS:
        if graph is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                work(x, 1 / step)
        graph.replay()


@fault("variable", "schedule.step")
def a_property():
    x, schedule = full(1), Schedule()
    graph, _ = capture(lambda: x * schedule.weight)  # fault
    for schedule.step in STEPS:
        graph.replay()


@fault("variable", "options['p']")
def an_item_whose_function_has_returned():
    def build(settings):
        x = full(1)
        return capture(lambda: nn.functional.dropout(x, p=settings["p"]))[0]  # fault

    options = {"p": 0.1}
    graph = build(options)
    options["p"] = 0.3
    graph.replay()


@fault("variable", "self.tokens")
def the_length_of_a_list():
    class Decoder:
        def __init__(self):
            self.tokens, self.cache = [1], full(1)

        def attend(self):
            return self.cache[: len(self.tokens)].mean()  # fault

    decoder = Decoder()
    graph, _ = capture(decoder.attend)
    for step in STEPS:
        decoder.tokens.append(step)
        graph.replay()


@fault("variable", "solver.sweeps")
def the_bound_of_a_loop():
    x, solver = full(1), SimpleNamespace(sweeps=2)

    def work():
        for _ in range(solver.sweeps):
            x.sin_()  # fault

    graph, _ = capture(work)
    solver.sweeps = 5
    graph.replay()


@fault("branch", "step")
def accumulation_of_gradients():
    x, total, step = full(1), full(0), 1

    def work():
        total.add_(x)
        if step % 2 == 0:  # fault
            total.zero_()

    graph, _ = capture(work)
    for step in STEPS:  # noqa: B007
        graph.replay()


@fault("branch", "job.mode")
def an_enumeration():
    mode = enum.Enum("Mode", "UP DOWN")
    x, job = full(1), SimpleNamespace(mode=mode.UP)
    graph, _ = capture(lambda: x.ceil() if job.mode is mode.UP else x.floor())  # fault
    for _ in STEPS:
        graph.replay()
    job.mode = mode.DOWN
    graph.replay()


@fault("rebound", "batch['input']")
def a_dictionary_of_inputs():
    model, example = nn.PReLU().cuda(), full(0)
    batch = {"input": example}
    graph, _ = capture(lambda: model(**batch))
    for step in STEPS:
        batch["input"] = full(step)  # fault
        graph.replay()


@fault("rebound", "x")
def an_input_of_the_programs_own_module():
    model, example = Sampler(), full(0)
    x, graph = example, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    for x in [full(step) for step in STEPS]:  # noqa: B007  # fault
        graph.replay()


@fault("state", "self.position")
def a_position_that_only_the_step_advances():
    class Decoder:
        position = 0

        def step(self, x):
            self.position += 1  # fault
            return x.sin()

    decoder, x, outputs = Decoder(), full(1), full(0)
    graph, y = capture(lambda: decoder.step(x))
    for _ in STEPS:
        graph.replay()
        outputs[decoder.position] = y[0]


@fault("state", "cache.position")
def a_position_that_the_step_uses_and_advances():
    x, cache = full(1), SimpleNamespace(position=0)

    def work():
        x[cache.position].sin_()
        cache.position += 1  # fault

    replay(capture(work)[0], 3)


@fault("state", "position")
def a_position_that_the_block_advances():
    x, position, graph = full(1), 0, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x[position].sin_()
        position += 1  # fault
    replay(graph, 3)


@fault("state", "trainer.steps")
def an_update_that_is_due_only_after_the_capture():
    x, trainer = full(1), SimpleNamespace(steps=0)

    def work():
        x.add_(1)
        trainer.steps += 1  # fault
        if trainer.steps % 8 == 0:
            x.zero_()

    replay(capture(work)[0], 10)


@fault("branch", "rectifies")
def a_flag_that_is_turned_off_at_once():
    x, rectifies = full(1), True
    graph, _ = capture(lambda: x.relu() if rectifies else x.sin())  # fault
    rectifies = False
    graph.replay()


@fault("variable", "step")
def the_count_of_the_warm_up_begins_again():
    x, graph = full(1), torch.cuda.CUDAGraph()
    for step in range(3):
        x * step
    with torch.cuda.graph(graph):
        x * step  # fault
    for step in range(5):  # noqa: B007
        graph.replay()


@fault("variable", "scale")
def a_capture_on_one_line():
    x, scale, graph = full(1), 2.0, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph): x * scale  # noqa: E701  # fmt: skip  # fault
    scale = 3.0
    graph.replay()


@fault("rebound", "x")
def an_input_whose_data_is_assigned():
    x = full(0)
    first = x.detach()
    graph, _ = capture(lambda: x * 2)
    for step in STEPS:
        x.data = first + step  # fault
        graph.replay()


@fault("rebound", "PReLU.weight")
def weights_that_are_loaded_by_assignment():
    model, x = nn.PReLU().cuda(), full(1)
    first = model.state_dict()
    graph, _ = capture(lambda: model(x))  # fault
    model.load_state_dict({name: it * 2 for name, it in first.items()}, assign=True)
    graph.replay()


@healthy.append
def counters_of_layers_and_a_counter_that_no_longer_matters():
    x, context = full(1), SimpleNamespace(layer=0, slot=0, steps=50)

    def layer():
        x[context.layer].sin_()
        context.layer += 1

    def push():
        x[context.slot].mul_(min(1.0, context.steps / 10))
        context.slot += 1
        context.steps += 1

    def work():
        context.slot = 0
        layer(), layer(), push()

    replay(capture(work)[0])


@healthy.append
def a_name_that_goes_on_to_the_length_of_a_benchmark():
    x, n, graph = full(1), 3, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x + n
    for n in (5, 10, 20):
        for _ in range(n):
            graph.replay()


@healthy.append
def a_step_that_counts_its_calls_and_then_replays_itself():
    x, state = full(1), SimpleNamespace(calls=0)

    def step():
        state.calls += 1
        if state.calls <= 1:
            return x.sin()
        return graph.replay()

    graph, _ = capture(step)
    for _ in STEPS:
        step()


@healthy.append
def a_graph_for_each_size():
    x, graphs, runner = full(1), {}, SimpleNamespace(size=0)
    for size in (8, 4, 2):
        runner.size = size
        graphs[size] = capture(lambda: x[:size].sum() + x[: runner.size].sum())[0]  # noqa: B023
    for size in (1, 3, 7, 2, 5, 6, 1):
        runner.size = size
        graphs[min(it for it in graphs if it >= size)].replay()


@healthy.append
def one_size_whose_name_goes_to_requests():
    x, graph = full(1), torch.cuda.CUDAGraph()
    for size in (8,):
        with torch.cuda.graph(graph):
            x[:size].sum()
    for size in (1, 3, 7, 2):
        x[size:].zero_()
        graph.replay()


@healthy.append
def a_padded_batch():
    x, batch = full(1), SimpleNamespace(rows=16)
    graph, y = capture(lambda: x[: batch.rows].sin())
    for batch.rows in STEPS:
        graph.replay()
        y[: batch.rows].clone()


@healthy.append
def two_buffers_in_turn():
    buffers, state = [full(0), full(1)], SimpleNamespace()
    graphs = []
    for state.current in buffers:
        graphs.append(capture(lambda: state.current * 2)[0])
    for step in STEPS:
        state.current = buffers[step // 2 % 2]
        graphs[step % 2].replay()


@healthy.append
def a_loop_inside_the_capture():
    x, graph = full(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for i in range(3):
            x.add_(i)
    for i in STEPS:
        x.fill_(i)
        graph.replay()


@healthy.append
def names_that_are_reused():
    x, n, scale, graph = full(1), 8, 2.0, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x[:n].sum() * scale
    graph.replay()
    scale = 7.0
    for n in range(20):
        x.fill_(n * scale)
        graph.replay()


@healthy.append
def a_flag_for_the_capture_and_a_counter_for_logging():
    model, x = Sampler(), full(1)
    model.capturing = True
    graph, _ = capture(lambda: model(x))
    model.capturing = False
    for model.step in STEPS:
        graph.replay()


@healthy.append
def a_flag_that_stays_set_for_trial_replays():
    model, x, graphs = Sampler(), full(1), []
    for _ in range(3):
        model.capturing = True
        graphs.append(capture(lambda: model(x))[0])
        for graph in graphs:
            graph.replay()
        model.capturing = False
        for graph in graphs * 5:
            graph.replay()


@healthy.append
def a_size_that_the_step_notes_for_itself():
    class Pooling:
        def note(self, x):
            self.length = len(x)

        def __call__(self, x):
            self.note(x)
            return x.sum() / self.length

    pooling, x = Pooling(), full(1)
    graph, _ = capture(lambda: pooling(x))
    for step in STEPS:
        pooling(x[:step])
        graph.replay()


@healthy.append
def a_counter_passed_for_logging():
    def work(x, step):
        print(step, x.sum(0).shape)
        return x * 2

    x, state = full(1), SimpleNamespace(step=77)
    graph, _ = capture(lambda: work(x, state.step) + 1)
    for state.step in STEPS:
        graph.replay()


@healthy.append
def a_schedule_that_has_levelled_off():
    x, schedule = full(1), Schedule(200)
    graph, _ = capture(lambda: x * schedule.weight * min(schedule.step, 9) if schedule.step else x)
    for _ in STEPS:
        schedule.step += 1
        graph.replay()


@healthy.append
def a_value_that_is_put_back():
    model, x = Sampler(), full(1)
    graph, _ = capture(lambda: model(x))
    for _ in STEPS:
        model.temperature = 0.1
        model(x)
        model.temperature = 1.0
        graph.replay()


@healthy.append
def a_capture_for_each_change():
    model, x = Sampler(), full(1)
    for step in STEPS:
        model.temperature = float(step)
        graph, _ = capture(lambda: model(x))
        graph.replay()
        graph.replay()


@healthy.append
def batches_copied_through_another_name():
    io = SimpleNamespace(x=full(0))
    static = io.x
    graph, _ = capture(lambda: io.x * 2)
    for step in STEPS:
        io.x = full(step)
        static.copy_(io.x)
        graph.replay()


@healthy.append
def a_new_view_of_the_same_memory():
    buffer = full(0)
    io = {"x": buffer[:8]}
    graph, _ = capture(lambda: io["x"] * 2)
    for _ in STEPS:
        io["x"] = buffer[:8]
        graph.replay()


@healthy.append
def state_that_the_step_rebinds():
    first = full(0)
    cell = SimpleNamespace(hidden=first, table=None)

    def work():
        if cell.table is None:
            cell.table = full(2)
        cell.hidden = cell.hidden.tanh() + cell.table

    graph, _ = capture(work)
    for _ in STEPS:
        work()
        graph.replay()


@healthy.append
def a_count_of_calls_that_is_printed():
    x, stats = full(1), SimpleNamespace(calls=0)

    def work():
        stats.calls += 1
        return x * 2

    graph, y = capture(work)
    for _ in STEPS:
        graph.replay()
        print(stats.calls, (y * 3).sum())


@pytest.mark.parametrize(("program", "cause", "subject"), faulty)
def test_a_fault_is_told_at_its_line(told, program, cause, subject):
    program()
    (finding,) = found(told)
    assert (finding["cause"], finding["subject"], finding["inferred"]) == (cause, subject, True)
    assert first_line(finding).endswith("# fault\n")


@pytest.mark.parametrize("program", healthy)
def test_a_healthy_program_gets_nothing(told, program):
    program()
    assert found(told) == []


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (frozen.frozen_scalar, "variable"),
        (frozen.frozen_shape, "variable"),
        (frozen.frozen_branch, "branch"),
        (frozen.frozen_python_state, "state"),
        (inputs.rebound_input_kept, "rebound"),
    ],
)
def test_the_gpu_suites_programs(told, program, cause):
    assert all(program(True)) and found(told) == []
    assert not all([*program(False)])
    (finding,) = found(told)
    assert finding["cause"] == cause and "# fault" in first_line(finding)


def test_a_late_change_is_told_with_both_values(told):
    model, x = Sampler(), full(1)
    graph, _ = capture(lambda: model(x))
    for step in range(200):
        model.temperature = 1.0 if step < 150 else 0.25
        graph.replay()
    (finding,) = found(told)
    assert (finding["captured"], finding["now"]) == ("1.0", "0.25")


def test_nothing_is_kept_alive(told):
    def work(io):
        temporary = io["x"] * io["scale"]
        gone = weakref.ref(temporary)
        result = temporary + 1
        del temporary
        return result, gone() is None

    gc.disable()
    try:
        io, spare = {"x": full(1), "scale": 2.0}, full(2)
        references = [weakref.ref(io["x"]), weakref.ref(spare)]
        graph, (_, was_freed) = capture(lambda: work(io))
        graph.replay()
        io = spare = None
        assert was_freed and [it() for it in references] == [None, None]
    finally:
        gc.enable()


def test_none_of_the_programs_code_runs(told):
    calls = []

    class Spy:
        def __getattribute__(self, name):
            calls.append(name)
            return 2.0

        def __eq__(self, other):
            calls.append("==")

        def __bool__(self):
            calls.append("bool")
            return True

    x, spy = full(1), Spy()
    graph, _ = capture(lambda: x * spy.scale if spy else x)
    for _ in STEPS:
        graph.replay()
    assert calls == ["bool", "scale"]


def test_a_debuggers_tracer_sees_the_same_variables(told):
    def tracer(frame, event, argument):
        return tracer if frame.f_code.co_filename == __file__ and frame.f_locals else None

    def work(x, scale):
        y = x * scale
        return y + scale

    x, before = full(1), sys.gettrace()
    sys.settrace(tracer)
    try:
        graph, y = capture(lambda: work(x, 2.0))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    graph.replay()
    assert y[0] == 4


def test_a_script_with_no_functions(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch\n"
        "x, scale, graph = torch.ones(4, device='cuda'), 1.0, torch.cuda.CUDAGraph()\n"
        "with torch.cuda.graph(graph):\n"
        "    for i in range(2):\n"
        "        x.add_(i)\n"
        "    y = x * scale\n"
        "for i in range(5):\n"
        "    scale = 0.9**i\n"
        "    graph.replay()\n"
    )
    command = [sys.executable, Path(__file__).with_name("on_cpu.py"), script]
    told = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert told.count("'cause': 'variable'") == 1 and "'subject': 'scale'" in told
