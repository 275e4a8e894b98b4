"""No test here depends on a time: those that need one give compare() a clock of their own."""

import copy
import random
from dataclasses import make_dataclass
from itertools import count

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import torch_layoutops as lo
from torch_layoutops._interop import compare
from torch_layoutops._interop.drop_in import overrides

from .watching import ours_run


@pytest.fixture(autouse=True)
def few_turns(monkeypatch):
    for name in ("_STEP_SECONDS", "_CALL_SECONDS", "_TURN_SECONDS"):
        monkeypatch.setattr(compare, name, 0)


def set_clock(monkeypatch, stock, ours):
    """A whole step takes these times, in turn."""
    ticks = {False: count(), True: count()}

    def seconds(step):
        times = ours if overrides.everywhere else stock
        return times[next(ticks[overrides.everywhere]) % len(times)]

    monkeypatch.setattr(compare.Step, "seconds", seconds)


def patches(x):
    return (
        F.unfold(F.pad(F.pad(x, (1, 1, 1, 1), "circular"), (1, 1)), 3).sum() + F.unfold(x, 2).sum()
    )


def test_a_model_with_none_of_our_ops_gains_nothing_whatever_the_clock_says(monkeypatch):
    set_clock(monkeypatch, [1.5], [1.0])
    report = lo.compare(nn.Linear(4, 4), torch.randn(2, 4), backward=True)
    assert (report.share, report.max_difference, report.within_noise) == (0, 0, True)
    assert str(report).endswith("No gain: it makes no call that patch() takes.")


@pytest.mark.parametrize(
    ("stock", "ours", "speedup", "verdict"),
    [
        ([3.0], [2.0], 1.5, "the whole step is 1.50 times as fast"),
        ([1.0], [2.0], 0.5, "the whole step is 0.50 times as fast"),
        ([1.01], [1.0], 1.01, "within the noise"),
        ([0.8, 1.2, 1.3], [1.0], 1.2, "within the noise"),
    ],
)
def test_the_verdict(monkeypatch, stock, ours, speedup, verdict):
    set_clock(monkeypatch, stock, ours)
    report = lo.compare(patches, torch.randn(1, 2, 5, 5))
    assert report.speedup == pytest.approx(speedup)
    assert verdict in str(report)


@pytest.mark.parametrize("form", [lambda f: f, lambda f: torch.compile(f, backend="eager")])
def test_counts_the_calls_and_says_why_others_are_left(form):
    report = lo.compare(form(patches), torch.randn(1, 2, 5, 5))
    assert {name: each.calls for name, each in report.taken.items()} == {
        "unfold": 2,
        "circular pad": 1,
    }
    assert report.left == {("constant pad", "stock is as fast")}
    assert 0 < report.share <= 1


def test_sees_the_backward_pass_and_into_a_checkpoint():
    def step(x):
        padded = checkpoint(F.pad, x, (1, 1), "reflect", use_reentrant=False)
        return F.pixel_shuffle(padded.unfold(2, 4, 2), 2), F.unfold(x.to("meta"), 1).detach().shape

    report = lo.compare(step, torch.randn(2, 4, 9, requires_grad=True), backward=True)
    assert {*report.taken} == {
        "pixel_shuffle",
        "pixel_unshuffle",
        "Tensor.unfold's gradient",
        "reflect pad's gradient",
    }
    assert report.left == {
        ("reflect pad", "stock is as fast"),
        ("unfold", "we have no kernel for torch.float32 on meta"),
    }


@pytest.mark.parametrize("form", [torch.clone, Tensor.numpy, make_dataclass("Result", ["image"])])
def test_reports_the_difference_of_sums_in_half_precision(form):
    columns = torch.randn(1, 49, 100).bfloat16()
    exact = F.fold(columns.float(), 16, 7).bfloat16()
    difference = (exact.double() - F.fold(columns, 16, 7).double()).abs().max().item()
    report = lo.compare(lambda x, size: form(F.fold(x, size, 7).float()), columns, size=16)
    assert report.max_difference == difference > 0


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))
        self.is_ready = False

    def forward(self, x):
        if not self.is_ready:  # as a cache of positions is built
            self.register_buffer("table", torch.ones(()))
            self.is_ready = True
        self.steps = self.steps + self.table
        return x.mul_(self.steps + random.random() + np.random.rand())


@pytest.mark.parametrize("way", ["module", "closure", "own step", "raises"])
def test_leaves_everything_as_it_was(way):
    conv = nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular")
    model = nn.Sequential(Counting(), conv, nn.BatchNorm2d(2), nn.Dropout(), nn.Unfold(2))
    x, scale = torch.randn(3, 2, 6, 6), torch.ones(1, requires_grad=True)
    conv.weight.grad = gradient = torch.ones_like(conv.weight)
    pending = conv.weight.square().sum()

    def own_step(x):
        (model(x) * scale).sum().backward()
        for each in (*model.parameters(), scale):
            each.data -= each.grad

    def raises(x):
        own_step(x)
        raise KeyError

    def state():
        draws = torch.get_rng_state(), torch.tensor(np.random.get_state()[1].astype(int))
        return copy.deepcopy([model.state_dict(), x, scale.data, draws, hash(random.getstate())])

    before = state()
    if way == "raises":
        with pytest.raises(KeyError):
            lo.compare(raises, x)
    else:
        fn = {"module": model, "closure": lambda x: model(x) * scale, "own step": own_step}[way]
        assert lo.compare(fn, x, backward=way != "own step").max_difference < 1e-4
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert not model[0].is_ready
    assert conv.weight.grad is gradient
    assert gradient.eq(1).all()
    assert (conv.bias.grad, scale.grad) == (None, None)
    pending.backward()
    assert not ours_run(model, x)


def test_what_a_function_swaps_for_one_call_does_not_stay():
    def validate(x):
        model.eval()
        torch.func.functional_call(model, {"weight": torch.zeros(2, 2)}, x)
        model.train()

    weight = (model := nn.Linear(2, 2)).weight
    lo.compare(validate, torch.ones(2))
    assert model.training
    assert model.weight is weight


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_script_that_changes_an_activation_in_place():
    model = torch.jit.script(nn.Sequential(nn.ReLU(True), nn.BatchNorm2d(2), nn.Unfold(2)))
    leaf = torch.randn(1, 2, 4, 4, requires_grad=True)
    assert "unfold" in lo.compare(model, leaf * 2, backward=True).taken
    assert leaf.grad is None
    assert model.state_dict()["1.num_batches_tracked"] == 0


def test_per_sample_gradients_of_one_tensor_that_is_given_twice():
    def step(x, same):
        assert x is same
        return torch.func.vmap(torch.func.grad(lambda one: F.unfold(one, 2).square().sum()))(x)

    x = torch.randn(2, 1, 3, 3)
    assert {*lo.compare(step, x, x).taken} == {"unfold"}


def test_compares_with_stock_inside_a_patch_and_leaves_that_on():
    seen, x = set(), torch.randn(1, 2, 5, 5)
    with lo.patch():
        lo.compare(lambda: seen.add(overrides.everywhere))
        assert ours_run(patches, x)
    assert seen == {False, True}
    assert not ours_run(patches, x)


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        (3, TypeError, "callable"),
        (torch.sin, RuntimeError, "requires a gradient"),
        (nn.LazyLinear(2), RuntimeError, "lazy"),
    ],
)
def test_errors(fn, error, message):
    with pytest.raises(error, match=message):
        lo.compare(fn, torch.ones(2), backward=True)
