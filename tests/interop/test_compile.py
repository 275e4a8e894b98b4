import copy

import pytest
import torch
import torch.nn.functional as F
from support.programs import run_python
from torch import nn
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounter, CompileCounterWithBackend

import torch_layoutops as lo

from .watching import ops_run, our_ops

# N, H, W. torch specialises on any size of 1, so each side fills more than one block of 16.
SIZES = [(2, 19, 22), (3, 34, 21), (5, 20, 55), (4, 31, 31)]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def every_op(x):
    n, _, h, w = x.shape
    x = lo.pad(x, (2, -1, 1, 0), ("circular", "constant"), 5.0)
    tokens = lo.unfold(x, 3, padding="same", stride=2, layout="nlc")
    x = lo.fold(tokens, (h + 1, w + 1), 3, padding="same", stride=2, reduce="mean", layout="nlc")
    packed = lo.transdata(x, "NCHW", "FRACTAL_NZ", c0=16)
    return lo.confusion_transpose(packed, "NZ2ND_0213", (n, 3, h + 1, w + 1)) * 2


def stock_model():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="circular"),
        nn.Conv2d(4, 4, 1, padding_mode="circular"),
        nn.CircularPad2d((1, -1, 2, 0)),
        nn.Unfold(3, stride=2),
    )


def third_party(x):
    x = F.pad(F.pad(x, (1, 1, 1, 1), "circular"), (0, 1))
    return F.fold(F.unfold(x, 3, padding=1, stride=2), x.shape[-2:], 3, padding=1, stride=2)


def step(function, x):
    out = function(x)
    return out, *torch.autograd.grad(out, x, out.detach())


def assert_one_graph(function, reference, backend, memory_format=torch.contiguous_format):
    """Returns the ops that the compiled step runs."""
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, backend=counter, dynamic=True, fullgraph=True)
    for n, h, w in SIZES:
        x = torch.randn(n, 3, h, w).to(memory_format=memory_format).requires_grad_()
        got, expected = step(compiled, x), step(reference, x)
        torch.testing.assert_close(got, expected)
        assert got[0].stride() == expected[0].stride()
    assert counter.frame_count == 1
    return ops_run(step, compiled, x)


def test_one_inductor_graph_for_all_sizes():
    assert len(our_ops(assert_one_graph(every_op, every_op, "inductor"))) == 7


@pytest.mark.parametrize(
    "mode",
    [pytest.param("circular", marks=pytest.mark.slow), "reflect", ("symmetric", "zeros")],
    ids=str,
)
def test_every_boundary_takes_symbolic_sizes(mode):
    def function(x):
        window = {"kernel_size": 3, "padding": "same", "stride": 2, "padding_mode": mode}
        x = lo.fold(lo.unfold(x, **window), x.shape[-2:], reduce="mean", **window)
        x = lo.conv(x, weight, bias, 2, "same", padding_mode=mode)
        return lo.conv_transpose(x, weight, bias, 2, 1, padding_mode=mode)

    weight, bias = torch.randn(3, 3, 3, 3), torch.randn(3)
    compiled = torch.compile(function, backend="eager", dynamic=True, fullgraph=True)
    for n, h, w in SIZES[:2]:
        torch.testing.assert_close(compiled(x := torch.randn(n, 3, h, w)), function(x))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_converted_model(memory_format):
    stock = stock_model().to(memory_format=memory_format)
    ours = lo.convert(copy.deepcopy(stock))
    ran = assert_one_graph(ours, stock, "aot_eager", memory_format)
    assert our_ops(ran) == {"circular_pad", "circular_pad_backward", "im2col", "col2im"}


def test_a_compiled_conv_follows_its_attributes():
    stock = stock_model()[0]
    ours = lo.convert(copy.deepcopy(stock))
    compiled, x = torch.compile(ours, backend="eager", fullgraph=True), torch.randn(2, 3, 5, 6)
    for mode, stride in [("circular", 1), ("zeros", 1), ("circular", 1), ("circular", 2)]:
        ours.padding_mode = stock.padding_mode = mode
        ours.stride = stock.stride = stride, stride
        assert torch.equal(compiled(x), stock(x))


def test_compiled_autograd_takes_calls_that_were_recorded_eagerly():
    """The two pads have the same shapes, so only their arguments tell the graphs apart."""
    x, graphs = torch.ones(3, requires_grad=True), CompileCounter()
    for pad, expected in [((2, 0), [1, 2, 2]), ((0, 2), [2, 2, 1])] * 2:
        x.grad, loss = None, lo.circular_pad(x, pad).sum()
        with compiled_autograd._enable(torch.compile(backend=graphs, fullgraph=True)):
            loss.backward()
        assert x.grad.tolist() == expected
    assert graphs.frame_count


def test_under_patch():
    with lo.patch():
        ran = assert_one_graph(third_party, third_party, "inductor")
    assert our_ops(ran) == {"circular_pad", "circular_pad_backward"}  # the windows are fused
    assert not {"aten::im2col", "aten::col2im", "aten::_pad_circular"} & set(ran)


def test_compiled_code_follows_the_patch():
    function = stock_model()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    x = torch.randn(2, 3, 5, 6)

    def ran():
        assert torch.equal(compiled(x), function(x))
        return our_ops(ops_run(compiled, x))

    assert not ran()
    with lo.patch():
        assert ran() >= {"circular_pad", "im2col"}
    assert not ran()


def test_a_patch_costs_one_more_graph_and_only_where_it_matters():
    lo.patch().undo()  # the first one drops what was compiled before it
    x = torch.randn(2, 3, 5, 6)
    for function, graphs in [(lambda x: F.unfold(x, 2), 2), (lambda x: F.pad(x, (1, 1)), 1)]:
        counter = CompileCounter()
        compiled = torch.compile(function, backend=counter, fullgraph=True)
        for _ in range(3):
            compiled(x)
            with lo.patch():
                compiled(x)
        assert counter.frame_count == graphs


def test_a_patch_inside_compiled_code():
    def function(x):
        with lo.patch():
            return third_party(x)

    compiled, x = torch.compile(function, backend="aot_eager"), torch.randn(2, 3, 5, 6)
    assert torch.equal(compiled(x), third_party(x))
    assert len(our_ops(ops_run(compiled, x))) == 3


def test_converted_blocks_of_one_kind_share_a_graph():
    counter, x = CompileCounter(), torch.randn(2, 3, 5, 6)
    for _ in range(3):
        stock = stock_model()
        ours = lo.convert(copy.deepcopy(stock))
        assert torch.equal(torch.compile(ours, backend=counter, fullgraph=True)(x), stock(x))
    assert counter.frame_count == 1


ACROSS_PROCESSES = """
import sys, torch, torch.nn.functional as F
import torch_layoutops as lo

def step(x):
    return F.fold(F.unfold(F.pad(x, (1, 1, 1, 1), "circular"), 2), (2, 26), 2)

x = torch.randn(1, 2, 4, 4)
expected, compiled = step(x), None
for patched in map(int, sys.argv[1]):
    handle = lo.patch() if patched else None
    compiled = compiled or torch.compile(step, fullgraph=True)  # the first imports Dynamo
    torch.testing.assert_close(compiled(x), expected)
    with torch.autograd.profiler.profile() as profile:
        compiled(x)
    ours = {e.name for e in profile.function_events if e.name.startswith("layoutops::")}
    assert len(ours) == 3 * patched, ours
    handle and handle.undo()
"""


def test_whichever_was_compiled_first_and_whatever_the_disk_holds(tmp_path):
    for turns in ("010", "101"):
        run_python("-c", ACROSS_PROCESSES, turns, TORCHINDUCTOR_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast_dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(dtype, autocast_dtype):
    x = torch.randn(2, 3, 9, 12, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", autocast_dtype):
        got = step(every_op, x)
    torch.testing.assert_close(got, step(every_op, x), rtol=0, atol=0)
    assert got[0].dtype == dtype
