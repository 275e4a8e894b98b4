import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_layoutops as lo

from .watching import environment, ours_run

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
    assert F.pad is STOCK_PAD


def test_undoes_after_an_exception():
    with pytest.raises(KeyError), lo.patch(), lo.patch():
        raise KeyError
    assert (F.unfold, F.fold, F.pad) == (STOCK_UNFOLD, STOCK_FOLD, STOCK_PAD)


def test_a_name_bound_under_the_patch_follows_it(x):
    with lo.patch():
        unfold = F.unfold
    assert ours_run(unfold, x, 2) == set()
    with lo.patch():
        assert ours_run(unfold, x, 2) == {"im2col"}


def test_keeps_another_librarys_wrapper(monkeypatch, x):
    modes = []

    def wrapper(input, pad, mode="constant", value=None):
        modes.append(mode)
        return STOCK_PAD(input, pad, mode, value)

    with monkeypatch.context() as context:
        context.setattr(F, "pad", wrapper)
        with lo.patch():
            third_party(x)
        assert F.pad is wrapper
    assert modes == ["constant"]


def test_threads_can_patch_at_once(x):
    expected, agreed = third_party(x), []

    def work():
        for _ in range(20):
            with lo.patch():
                agreed.append(F.pad is not STOCK_PAD and torch.equal(third_party(x), expected))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 80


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


def test_our_own_functions_work_under_it(x):
    with lo.patch():
        assert torch.equal(
            lo.pad(x, (1, 1, 0, 0), "reflect"), STOCK_PAD(x, (1, 1, 0, 0), "reflect")
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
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
import sys, torch, torch.nn.functional as F
before = set(sys.modules)
import torch_layoutops as lo

def step(x):
    x = F.pad(x, (1, 1, 1, 1), "circular")
    return F.fold(F.unfold(x, 2), x.shape[-2:], 2)

x = torch.randn(1, 2, 4, 4)
expected = step(x)
with lo.patch():
    assert lo.backend_for(x) == "portable"
    assert torch.equal(step(x), expected)
lo.convert(torch.nn.Unfold(2))(x)
heavy = ("torch_npu", "torch._dynamo", "torch.distributed", "torch.onnx")
assert not [name for name in set(sys.modules) - before if name.startswith(heavy)]

# Dynamo lists torch's functions once, on first use: here it finds our stand-ins in their place.
compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
for patched in (True, False, True):
    handle = lo.patch()
    if not patched:
        handle.undo()
    assert torch.equal(compiled(x), expected)
    with torch.autograd.profiler.profile() as profile:
        compiled(x)
    handle.undo()
    ours = {e.name for e in profile.function_events if e.name.startswith("layoutops::")}
    assert len(ours) == 3 * patched, ours
"""


def test_a_fresh_process_on_the_portable_path():
    env = environment(LAYOUTOPS_BACKEND="portable")
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], env=env, check=True, timeout=300)
