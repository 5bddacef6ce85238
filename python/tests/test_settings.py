"""An optimizer's setting or a CPU tensor changes after a capture read it."""

import pytest
import torch
from torch_tools import capture, full


def found(told):
    causes = ("optimizer", "cpu-tensor")
    keys = ("subject", "captured", "now", "inferred")
    return [tuple(map(it.get, keys)) for it in told.findings if it["cause"] in causes]


def weight(has_gradient=True):
    tensor = full(1).requires_grad_()
    tensor.grad = full(1) if has_gradient else None
    return tensor


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_a_scheduler_changes_the_rate(told, options):
    optimizer = torch.optim.SGD([weight()], lr=0.5, **options)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    graph, _ = capture(optimizer.step)
    for _ in range(2):
        graph.replay()
        schedule.step()
    assert found(told) == []
    graph.replay()
    assert found(told) == [("SGD's lr", "0.5", "0.25", False)]


def test_a_warning_about_the_warm_up_does_not_hide_the_error(told):
    optimizer = torch.optim.SGD([weight()], lr=0.5)
    schedule, graph = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), None
    for step in range(6):
        if step == 3:
            graph, _ = capture(optimizer.step)
        graph.replay() if graph else optimizer.step()
        schedule.step()
    assert found(told) == [("SGD's lr", "0.0625", "0.03125", False)]


def test_only_groups_with_gradients_count(told):
    groups = [{"params": [weight(False)]}, {"params": [weight()]}]
    optimizer = torch.optim.Adam(groups, betas=(0.5, 0.75), capturable=True)
    graph, _ = capture(optimizer.step)
    optimizer.param_groups[0]["lr"] = optimizer.param_groups[1]["note"] = 0.0
    graph.replay()
    assert found(told) == []
    optimizer.param_groups[1]["betas"] = (0.25, 0.75)
    graph.replay()
    assert found(told) == [("Adam's betas in group 1", "(0.5, 0.75)", "(0.25, 0.75)", False)]


@pytest.mark.parametrize("change", ["filled", "replaced", "both"])
def test_a_rate_on_the_gpu(told, change):
    rate = torch.tensor(0.5, device="cuda")
    optimizer = torch.optim.Adam([weight()], lr=rate, capturable=True)
    graph, _ = capture(optimizer.step)
    for step in range(3):
        if change != "filled":
            optimizer.param_groups[0]["lr"] = torch.tensor(0.1 * step, device="cuda")
        if change != "replaced":
            rate.fill_(0.1 * step)
        graph.replay()
    assert len(found(told)) == (change == "replaced")


def test_a_graph_for_each_rate(told):
    optimizer, graphs = torch.optim.SGD([weight()]), []
    for optimizer.param_groups[0]["lr"] in (0.5, 0.25):
        graphs.append(capture(optimizer.step)[0])
    for graph in graphs:
        graph.replay()
    assert found(told) == []


@pytest.mark.parametrize("has_a_copy", [False, True])
def test_the_programs_own_optimizer(told, has_a_copy):
    class Descent(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for it in group["params"]:
                    it.sub_(it.grad * (copy if has_a_copy else group["lr"]))

    optimizer, copy = Descent([weight()], {"lr": 0.5}), full(0.5)
    graph, _ = capture(optimizer.step)
    optimizer.param_groups[0]["lr"] = 0.25
    copy.fill_(0.25)
    graph.replay()
    assert found(told) == ([] if has_a_copy else [("Descent's lr", "0.5", "0.25", True)])


def by_a_name(x, scale):
    number = scale.item() + 1
    return x * number


def by_a_branch(x, scale):
    if scale > 0:
        return x.sin()
    return x


@pytest.mark.parametrize(
    ("work", "subject"),
    [
        (lambda x, scale: x * scale, "aten.mul's other"),
        (lambda x, scale: x * scale.sqrt(), "aten.mul's other"),
        (lambda x, scale: x * (1 - float(scale)), "Tensor.item()"),
        (by_a_name, "Tensor.item()"),
        (by_a_branch, "Tensor.item()"),
    ],
)
def test_a_cpu_tensor_changes(told, work, subject):
    x, scales = full(1), torch.tensor([1.0, 2.0])
    graph, _ = capture(lambda: work(x, scales[1]))
    scales[0] = 5
    graph.replay()
    assert found(told) == []
    scales.numpy()[1] = 3
    graph.replay()
    assert found(told) == [(subject, "2", "3", False)]


def test_healthy_cpu_tensors(told):
    x, source, count = full(1), torch.zeros((), pin_memory=True), torch.tensor(0)

    def work():
        print("step", count.item())
        x.copy_(source, non_blocking=True)
        return x.sum(0) * torch.tensor(2.0)

    graph, _ = capture(work)
    for _ in range(3):
        source += 1
        count += 1
        graph.replay()
    assert found(told) == []
