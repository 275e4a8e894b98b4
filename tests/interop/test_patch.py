import io
import threading
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.programs import run_python
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import torch_layoutops as lo

from .watching import ours_run

STOCK_UNFOLD, STOCK_FOLD, STOCK_PAD = F.unfold, F.fold, F.pad
ALL_THREE = {"im2col", "col2im", "circular_pad"}


def third_party(x):
    x = F.pad(F.pad(x, [1, 2, 1, 0], mode="circular"), [1, 0], value=2.0)
    columns = F.unfold(x, kernel_size=3, padding=(1, 0), stride=2)
    return F.fold(columns * 2, x.shape[-2:], 3, 1, (1, 0), 2)


@pytest.fixture
def x():
    return torch.randn(2, 3, 5, 6).to(memory_format=torch.channels_last)


def test_runs_our_ops_with_stocks_results(x):
    expected = third_party(x), F.pad(x, (1, 1, 1, 1), "circular")
    with lo.patch():
        assert ours_run(third_party, x) == ours_run(third_party, nn.Parameter(x)) == ALL_THREE
        got = third_party(x), F.pad(x, (1, 1, 1, 1), "circular")
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_stride=True)
    assert ours_run(third_party, x) == set()


def test_reaches_stock_modules(x):
    conv = nn.Conv2d(3, 3, 3, padding=1, padding_mode="circular")
    with lo.patch():
        assert ours_run(nn.Sequential(conv, nn.Unfold(1), nn.Fold((5, 6), 1)), x) == ALL_THREE


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_lasts_until_every_handle_is_undone(order, x):
    handles = lo.patch(), lo.patch()
    handles[order[0]].undo()
    handles[order[0]].undo()
    still = ours_run(third_party, x)
    handles[order[1]].undo()
    assert still == ALL_THREE
    assert not ours_run(third_party, x)


def test_undoes_after_an_exception(x):
    with pytest.raises(KeyError), lo.patch(), lo.patch():
        raise KeyError
    assert not ours_run(third_party, x)


def test_rebinds_no_name_and_reaches_those_bound_before_it(x):
    names, early = dict(vars(F)), partial(STOCK_PAD, pad=(1, 1, 1, 1), mode="circular")
    with lo.patch():
        assert vars(F) == names
        assert ours_run(early, x) == {"circular_pad"}
        torch.save(early, file := io.BytesIO())
    assert b"layoutops" not in file.getvalue()


@pytest.mark.parametrize("order", ["pwuv", "pwvu", "wpuv", "wpvu"])
def test_another_librarys_wrapper_works_in_any_order(order, x):
    """Patch and undo; wrap and (v) unwrap."""
    expected, patched, wrapped = third_party(x), False, False

    def wrapper(*args, **kwargs):
        calls.append(args)
        return inner(*args, **kwargs)

    for event in order:
        if event == "p":
            handle, patched = lo.patch(), True
        elif event == "u":
            patched = handle.undo() or False
        elif event == "w":
            inner, F.pad, wrapped = F.pad, wrapper, True
        else:
            F.pad, wrapped = inner, False
        calls = []
        assert torch.equal(third_party(x), expected)
        assert len(calls) == 2 * wrapped
        assert bool(ours_run(third_party, x)) == patched


def test_a_backward_pass_follows_its_forward_pass(x):
    with lo.patch():
        total = third_party(x.requires_grad_()).sum()
    assert ours_run(total.backward) == {"im2col", "col2im", "circular_pad_backward"}


def test_folds_stay_ours_below_a_mode(x):
    with lo.patch(), FlopCounterMode(display=False):
        assert ours_run(third_party, x) == {"im2col", "col2im"}


def test_threads_can_patch_while_others_call(x):
    expected, agreed = third_party(x), []

    def work(patches):
        for _ in range(50):
            handle = lo.patch() if patches else None
            agreed.append(torch.equal(third_party(x), expected))
            if patches:
                F.unfold(x.int(), 2)  # stock refuses it
                handle.undo()

    threads = [threading.Thread(target=work, args=(i % 2,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 200


def test_a_call_that_has_no_plan_does_not_come_back_to_us(x):
    """The portable path takes taps this far apart, and calls stock's op."""
    row = torch.randn(1, 1, 2**11, 2**11)
    window = 2, 2**11 - 1
    with lo.patch():
        assert torch.equal(
            F.unfold(row, *window).flatten(), row[0, 0, :: window[1], :: window[1]].flatten()
        )


def test_a_subclass_sees_the_stock_functions(x):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    watched = x.as_subclass(Watched)
    with lo.patch():
        assert ours_run(third_party, watched) == set()
        out = third_party(watched)
    assert {STOCK_UNFOLD, STOCK_FOLD, STOCK_PAD} <= set(seen)
    assert type(out) is Watched
    assert torch.equal(out, third_party(x))


@pytest.mark.parametrize(
    "kernel",
    [
        np.int64(2),
        np.array([2, 3]),
        torch.tensor([2, 3]),
        range(2, 4),
        torch.Size([2, 3]),
        (2, True),
    ],
    ids=repr,
)
def test_takes_stocks_argument_forms(kernel, x):
    with lo.patch():
        assert ours_run(F.unfold, x, kernel) == {"im2col"}
        assert torch.equal(F.unfold(x, kernel), STOCK_UNFOLD(x, kernel))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.unfold(x[0, 0], 2),
        lambda x: F.unfold(x[0], (2,)),
        lambda x: F.unfold(x, 2, padding="same"),
        lambda x: F.unfold(x, 2, padding=((0, 1), (0, 1))),
        lambda x: F.unfold(x, None),
        lambda x: F.unfold(x, True),
        lambda x: F.unfold(x, 0),
        lambda x: F.unfold(x.numpy(), 2),
        lambda x: F.unfold(x.to_sparse(), 2),
        lambda x: F.fold(x, 4, 2),
        lambda x: F.pad(x, (1, 1), "circular"),
        lambda x: F.pad(x, (1, 1, 1), "circular"),
        lambda x: F.pad(x, 1, "circular"),
        lambda x: F.pad(x, (1.0, 1, 1, 1), "circular"),
        lambda x: F.pad(x, (1, 1, 1, 1), "circular", 3),
        lambda x: F.pad(x, (1, 1, 1, 1), ("circular", "constant")),
    ],
)
def test_raises_stocks_error_type(call, x):
    with pytest.raises((RuntimeError, TypeError, IndexError)) as stock:
        call(x)
    with lo.patch(), pytest.raises(stock.type):
        call(x)


def test_mends_the_pads_that_stock_refuses_or_leaves_unwritten():
    x = torch.arange(4).view(1, 4)
    with lo.patch():
        assert F.pad(x, (5, 0), "circular").tolist() == [[3, 0, 1, 2, 3, 0, 1, 2, 3]]
        assert F.pad(x, (3, -2), "circular").tolist() == [[1, 0, 1, 0, 1]]
        with pytest.raises(RuntimeError, match="leave cells to wrap"):
            F.pad(x, (4, -4), "circular")


@pytest.mark.parametrize(
    "context", [torch.enable_grad, torch.inference_mode, partial(FlopCounterMode, display=False)]
)
def test_what_stock_refuses_stays_allowed(context, backend):
    x = torch.arange(3).view(1, 1, 3)
    model = nn.Sequential(nn.CircularPad1d((4, 0)), nn.Unfold((1, 2)), nn.Fold((1, 7), (1, 2)))
    expected = [[[2, 0, 2, 4, 0, 2, 2]]]
    with context():
        with lo.patch():
            assert model(x).tolist() == expected
        assert lo.convert(model)(x).tolist() == expected


def test_leaves_stock_alone_where_we_have_no_kernel(x, environment):
    model = nn.Sequential(nn.CircularPad2d(1), nn.Unfold(1), nn.Fold((7, 8), 1))
    for x_there, variables in [(x.to("meta"), {}), (x, {"LAYOUTOPS_BACKEND": "portable"})]:
        environment(**variables)
        with lo.patch():
            assert not ours_run(third_party, x_there)
        assert not ours_run(lo.convert(model), x_there)


def test_our_own_functions_work_under_it(x):
    with lo.patch():
        assert torch.equal(
            lo.pad(x, (1, 1, 0, 0), "reflect"), STOCK_PAD(x, (1, 1, 0, 0), "reflect")
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
def test_torchscript_and_fx_record_stock_calls(x):
    with lo.patch():
        graphs = torch.jit.script(third_party), torch.jit.trace(third_party, x)
        traced = torch.fx.symbolic_trace(third_party)
    for graph in (*graphs, traced):
        assert ours_run(graph, x) == set()
        assert torch.equal(graph(x), third_party(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_func_works_through_it(x):
    per_sample = torch.func.vmap(torch.func.grad(lambda x: third_party(x[None]).square().sum()))
    with lo.patch():
        assert ours_run(per_sample, x) >= ALL_THREE
        got = per_sample(x)
    torch.testing.assert_close(got, per_sample(x))


FRESH_PROCESS = """
import functools, sys, torch, torch.nn.functional as F
stock = torch.nn.Conv1d(1, 1, 3, padding=1, padding_mode="circular")
for name in ("Conv1d", "Fold", "CircularPad2d"):  # as scripts do to change a default
    setattr(torch.nn, name, functools.partial(getattr(torch.nn, name)))
before = set(sys.modules)
import torch_layoutops as lo

def kernels():
    return [torch._C._dispatch_dump(f"aten::{op}") for op in ("im2col", "col2im", "_pad_circular")]

x, unpatched = torch.randn(1, 1, 4), kernels()
expected = stock(x)
with lo.patch():
    assert kernels() != unpatched
    assert torch.equal(stock(x), expected)
assert torch.equal(lo.convert(stock)(x), expected)
assert kernels() == unpatched
heavy = ("torch_npu", "torch._dynamo", "torch.distributed", "torch.onnx")
assert not [name for name in set(sys.modules) - before if name.startswith(heavy)]
"""


def test_a_fresh_process_prints_nothing_and_is_left_as_it_was():
    assert run_python("-W", "error", "-c", FRESH_PROCESS) == ""
