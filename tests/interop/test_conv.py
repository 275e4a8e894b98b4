"""conv, conv_transpose, their modules, and convert's options."""

import copy
import io
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.convs import drawn_conv, saved_bytes
from torch import nn
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads

import torch_layoutops as lo

from .watching import Calling, assert_same_step, ours_run

GLOBE = {"padding": 1, "padding_mode": ("pole", "circular")}


@pytest.mark.parametrize("seed", range(60))
def test_conv_is_stocks_on_numpys_index_maps(seed):
    call = drawn_conv(random.Random(seed))
    out, expected = lo.conv(*call.tensors, **call.options), call.expected(*call.tensors)
    torch.testing.assert_close(out, expected)
    grad = torch.randn_like(out)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, call.tensors, grad) for y in (out, expected))
    )


@pytest.mark.parametrize("seed", range(60))
def test_conv_transpose_is_the_adjoint(seed):
    call = drawn_conv(random.Random(seed))
    (x, weight, _), (stride, sides, dilation, *_) = call.tensors, call.options.values()
    out = call.expected(x, weight, None)
    axes = zip(x.shape[-len(sides) :], weight.shape[2:], stride, sides, dilation, strict=True)
    extra = [(n + sum(pair) - d * (k - 1) - 1) % s for n, k, s, pair, d in axes]
    y, bias = torch.randn_like(out), torch.randn(x.shape[-len(sides) - 1], dtype=x.dtype)
    spread = lo.conv_transpose(y, weight, bias, output_padding=extra, **call.options)
    torch.testing.assert_close(
        spread, torch.autograd.grad(out, x, y)[0] + bias.view(-1, *[1] * len(sides))
    )


def test_a_periodic_transposed_conv():
    x, weight = torch.tensor([[1.0, 2, 3]]), torch.ones(1, 1, 4)
    for padding in (1, "same"):
        out = lo.conv_transpose(x, weight, None, 2, padding, padding_mode="circular")
        assert out.tolist() == [[4, 3, 3, 5, 5, 4]]


@pytest.mark.parametrize("function", [lo.conv, lo.conv_transpose])
def test_derivatives_of_every_kind(function):
    shapes = (2, 2, 3, 4), (2, 2, 2, 3), (2,)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    call = partial(function, **GLOBE)
    assert torch.autograd.gradcheck(call, tensors, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, tensors, check_fwd_over_rev=True)
    x, weight, bias = tensors
    each = torch.func.vmap(torch.func.grad(lambda w, one: call(one, w, bias).sum()), (None, 0))
    torch.testing.assert_close(
        each(weight, x).sum(0), *torch.autograd.grad(call(*tensors).sum(), weight)
    )


def test_complex_numbers():
    x, weight = (torch.randn(2, 2, n, dtype=torch.cfloat, requires_grad=True) for n in (5, 3))
    out = lo.conv(x, weight, padding=1, padding_mode="circular")
    expected = F.conv1d(F.pad(x, (1, 1), "circular"), weight)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.abs().sum(), (x, weight)) for y in (out, expected))
    )


def _stack(kind, **options):
    return nn.Sequential(
        *(m for _ in range(3) for m in (kind(4, 4, 3, padding=1, **options), nn.ReLU()))
    )


@pytest.mark.skipif(torch.__version__ < "2.8", reason="the hooks that count look like a checkpoint")
@pytest.mark.parametrize("autocast", [False, True])
def test_it_saves_what_zero_padding_saves(autocast):
    x, ring = torch.randn(2, 4, 8, 8), _stack(nn.Conv2d, padding_mode="circular")
    with torch.autocast("cpu", enabled=autocast):
        zeros = saved_bytes(_stack(nn.Conv2d), x)
        assert saved_bytes(ring, x) > 1.5 * zeros
        assert saved_bytes(lo.convert(ring, save_memory=True), x) == zeros
        assert saved_bytes(_stack(lo.nn.Conv2d, padding_mode=("pole", "circular")), x) == zeros
        assert ring(x).dtype == (torch.bfloat16 if autocast else torch.float32)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="its aot_eager does not recompute")
def test_compiled_it_takes_one_graph_and_saves_no_padded_copy():
    model, x = _stack(lo.nn.Conv2d, padding_mode=("pole", "circular")), torch.randn(2, 4, 10, 12)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_step(compiled, model, x)
    with torch.compiler.set_stance("fail_on_recompile"):
        x = torch.randn(3, 4, 7, 8, requires_grad=True)
        assert saved_bytes(compiled, x) <= 1.05 * saved_bytes(_stack(nn.Conv2d), x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("padding", ["same", ((1, 2), 1)], ids=str)
@pytest.mark.parametrize("kind", [lo.nn.Conv2d, lo.nn.ConvTranspose2d])
def test_modules_under_torchs_tools(kind, padding):
    module = kind(2, 3, (4, 1), 2, padding, padding_mode=["Reflect", "circular"])
    x, other, saved = torch.randn(2, 2, 6, 8), torch.randn(3, 2, 7, 5), io.BytesIO()
    torch.save(module, saved)
    size = torch.export.Dim.DYNAMIC
    for made in (
        torch.load(io.BytesIO(saved.getvalue()), weights_only=False),
        torch.jit.script(module),
        torch.jit.trace(module, x),
        torch.fx.symbolic_trace(nn.Sequential(module)),
        torch.export.export(module, (x,), dynamic_shapes=({0: size, 2: size},)).module(),
    ):
        example = other if not isinstance(made, torch.fx.GraphModule) else torch.randn(3, 2, 7, 8)
        torch.testing.assert_close(made(example), module(example))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [lo.nn.Conv2d, lo.nn.ConvTranspose2d])
def test_a_script_keeps_channels_last_and_takes_an_int_dilation(kind):
    module, x = kind(2, 2, 3, **GLOBE), torch.randn(1, 6, 6, 2).movedim(3, 1)
    module.dilation = 2
    torch.testing.assert_close(torch.jit.script(module)(x), module(x), check_stride=True)


class Bare(lo.nn.Conv1d):
    def _conv_forward(self, input, weight, bias: torch.Tensor | None):
        return F.conv1d(input, weight)


class Doubled(lo.nn.Conv1d):
    def forward(self, input):
        return self._conv_forward(input, 2 * self.weight, self.bias)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [Bare, Doubled])
def test_a_script_runs_a_subclass_s_own_method(kind):
    module, x = kind(2, 2, 3, padding=1, padding_mode="symmetric"), torch.randn(1, 2, 5)
    torch.testing.assert_close(torch.jit.script(module)(x), module(x))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_modules_take_stocks_arguments_and_state(rank):
    x = torch.randn(2, 4, *[5] * rank)
    for name, options in ("Conv", {"padding_mode": "reflect"}), ("ConvTranspose", {}):
        stock, ours = (
            getattr(space, f"{name}{rank}d")(4, 6, 3, 2, 1, groups=2, **options)
            for space in (nn, lo.nn)
        )
        ours.load_state_dict(stock.state_dict())
        assert repr(ours) == repr(stock)
        assert_same_step(ours, stock, x)
    assert torch.equal(ours(x, [10] * rank), stock(x, [10] * rank))
    with pytest.raises(ValueError, match="expected output_size"):
        ours(x, [11] * rank)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding_mode": "mirror"}, "expected padding_mode to be one of"),
        ({"padding_mode": ("circular",) * 3}, "one padding_mode for each of 2"),
        ({"padding_mode": ("pole", "circular")}, "to be even"),
        ({"padding": -1}, "padding to be at least 0"),
        ({"stride": (1, 1, 1)}, "stride to have 1 or 2 entries"),
        ({"stride": 0}, "stride to be at least 1"),
        ({"groups": 2}, "to have 4 channels"),
        ({"dilation": 9}, "a window to fit"),
    ],
)
def test_errors_come_before_any_kernel(options, message):
    options = {"padding": 1, "padding_mode": "circular"} | options
    with pytest.raises(RuntimeError, match=f"conv: .*{message}"):
        lo.conv(torch.ones(1, 2, 4, 5), torch.ones(2, 2, 3, 3), **options)


@pytest.mark.parametrize("save_memory", [False, True])
def test_a_converted_conv_pads_by_the_sides_that_stock_goes_by(save_memory):
    stock = nn.Conv1d(1, 1, 3, padding=1, padding_mode="circular")
    stock.padding = (0,)
    ours = lo.convert(copy.deepcopy(stock), save_memory=save_memory)
    assert_same_step(ours, stock, torch.randn(1, 1, 4))


def test_per_sample_gradients():
    stock, x = nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular"), torch.randn(3, 2, 5, 6)
    twin = lo.nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular")
    twin.load_state_dict(stock.state_dict())
    converted = [lo.convert(copy.deepcopy(stock), save_memory=saves) for saves in (False, True)]
    for conv in (stock, twin, *converted):
        call_for_per_sample_grads(conv, batch_size=3)(x).square().sum().backward()
        torch.testing.assert_close(conv.weight.grad_sample, stock.weight.grad_sample)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "stock",
    [
        nn.ReflectionPad2d((1, 2, -1, 1)),
        nn.ReplicationPad2d(2),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(4, 4, 4, padding="same", padding_mode="replicate"),
    ],
    ids=lambda module: type(module).__name__,
)
def test_the_drop_ins_take_reflect_and_replicate(stock, layout):
    def patched(x):
        with lo.patch():
            stock(x).sum().backward()

    x = torch.randn(2, 4, 41, 42).contiguous(memory_format=layout)  # so the edges are a small part
    converted = lo.convert(copy.deepcopy(stock))
    assert_same_step(converted, stock, x)
    assert_same_step(lo.convert(copy.deepcopy(stock), save_memory=True), stock, x)
    assert ours_run(converted, x) == {"pad"}
    assert ours_run(patched, x.clone().requires_grad_()) == {"pad_backward"}
    with torch.autocast("cpu"):
        assert_same_step(converted, stock, x.bfloat16())
    assert "layoutops" not in str(torch.export.export(converted, (x,)).graph)
    assert not ours_run(Calling(stock), x)


def test_the_drop_ins_leave_stocks_errors():
    with lo.patch(), pytest.raises(RuntimeError, match="Padding size should be less"):
        F.pad(torch.ones(1, 3), (0, 4), "reflect")
