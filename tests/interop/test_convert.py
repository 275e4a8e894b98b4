import copy
import io
import itertools
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import torch_layoutops as lo

from .watching import assert_same_step, ops_run, ours_run


def circular(kind=nn.Conv2d, kernel=3, padding=1, channels=(2, 4), **options):
    return kind(*channels, kernel, padding=padding, padding_mode="circular", **options)


class Scaled(nn.Conv2d):
    def forward(self, input):
        return 2 * self._conv_forward(input, self.weight, self.bias)


class Centred(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, weight - weight.mean(), bias)


class Mixing(nn.Unfold):
    """Its child has the name of an option of our twin."""

    def __init__(self):
        super().__init__(2)
        self.layout = nn.Conv1d(8, 3, 1)

    def forward(self, input):
        return self.layout(super().forward(input))


# name: (module, input shape, the op it should run)
MODULES = {
    "fold": (lambda: nn.Fold((4, 5), 2, padding=(0, 1)), (2, 8, 18), "col2im"),
    "unfold": (lambda: nn.Unfold((2, 3), 2, 1, (1, 2)), (2, 2, 5, 6), "im2col"),
    "pad1d": (lambda: nn.CircularPad1d((2, 1)), (2, 5), "circular_pad"),
    "pad2d": (lambda: nn.CircularPad2d((-1, 2, 1, 0)), (2, 2, 5, 6), "circular_pad"),
    "pad3d": (lambda: nn.CircularPad3d(1), (1, 2, 3, 4, 5), "circular_pad"),
    "conv1d": (lambda: circular(nn.Conv1d, stride=2), (3, 2, 7), "circular_pad"),
    "conv2d": (lambda: circular(kernel=(2, 4), padding="same"), (2, 2, 5, 6), "circular_pad"),
    "conv3d": (lambda: circular(nn.Conv3d, groups=2, bias=False), (2, 3, 4, 5), "circular_pad"),
    "own_forward": (lambda: circular(Scaled), (2, 2, 5, 6), "circular_pad"),
    "own_conv_forward": (lambda: circular(Centred), (2, 2, 5, 6), "circular_pad"),
    "own_children": (Mixing, (2, 2, 5, 6), "im2col"),
}
NEED_SUPER = ("own_conv_forward", "own_children")  # which TorchScript lacks


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


COPIES = {
    "itself": lambda module: module,
    "twice": lo.convert,
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "pickle": lambda module: pickle.loads(pickle.dumps(module)),
    "torch.save": saved_and_loaded,
    "fx": lambda module: torch.fx.symbolic_trace(nn.Sequential(module)),
}


def pair(stock):
    return lo.convert(copy.deepcopy(stock)), stock


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("name", MODULES)
def test_matches_stock_and_runs_our_op(name, how):
    make, shape, op = MODULES[name]
    ours, stock = pair(make())
    ours, x = COPIES[how](ours), torch.randn(shape)
    assert_same_step(ours, stock, x)
    if how != "fx":
        assert type(ours) is type(stock)
        assert repr(ours) == repr(stock)
    # fx traces through a user's subclass, and records stock's calls.
    traced_through = how == "fx" and name.startswith("own")
    assert ours_run(ours, x) == (set() if traced_through else {op})


def test_keeps_the_model_and_its_state():
    model = nn.Sequential(circular(), nn.Conv2d(4, 4, 1), nn.Sequential(nn.Unfold(2)))
    calls = []
    model[0].register_forward_pre_hook(lambda *_: calls.append("pre"))
    model[0].register_forward_hook(lambda *_: calls.append("post"))
    model[2][0].register_full_backward_hook(lambda *_: calls.append("backward"))
    before = [*model.modules(), *model.parameters()], list(model.state_dict())
    assert lo.convert(model) is model
    assert all(
        a is b for a, b in zip(before[0], [*model.modules(), *model.parameters()], strict=True)
    )
    assert list(model.state_dict()) == before[1]
    assert type(model[1]) is nn.Conv2d
    model(torch.randn(1, 2, 4, 4)).sum().backward()
    assert calls == ["pre", "post", "backward"]


def test_twins_are_left_alone():
    twin = lo.nn.Unfold(2, layout="nlc")
    assert vars(lo.convert(copy.deepcopy(twin))) == vars(twin)


@pytest.mark.parametrize("how", ["itself", "twice", "deepcopy", "copy", "torch.save"])
@pytest.mark.parametrize("name", MODULES)
def test_revert_leaves_nothing_behind(name, how):
    make, shape, _ = MODULES[name]
    ours, stock = pair(make())
    ours = COPIES[how](ours)
    assert lo.revert(ours) is ours
    assert vars(ours).keys() == vars(stock).keys()
    assert not ours_run(ours, torch.randn(shape))


@pytest.mark.parametrize("name", ["convert", "revert"])
def test_refuses_what_is_not_a_module(name):
    with pytest.raises(TypeError, match=f"{name}: expected model to be a Module, but got list"):
        getattr(lo, name)([circular()])


def test_reads_padding_mode_and_the_pad_on_each_call():
    ours, stock = pair(circular())
    x = torch.randn(1, 2, 5, 6)
    for mode in ("zeros", "circular", "reflect", "replicate", "circular"):
        ours.padding_mode = stock.padding_mode = mode
        assert_same_step(ours, stock, x)
        assert bool(ours_run(ours, x)) == (mode != "zeros")
    ours._reversed_padding_repeated_twice = stock._reversed_padding_repeated_twice = (2, 0, 0, 1)
    assert_same_step(ours, stock, x)


def layouts_of(x):
    channels_last = x.movedim(1, -1).contiguous().movedim(-1, 1)
    yield from (x, x[0], channels_last, channels_last[0], x.mT.contiguous().mT)
    yield torch.cat([channels_last] * 2, 1).movedim(1, -1).contiguous().movedim(-1, 1)[:, ::2]
    if x.dim() > 3:  # also sets the strides of dims of size 1
        yield x.clone(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind, rank", [(nn.Conv1d, 1), (nn.Conv2d, 2), (nn.Conv3d, 3)])
def test_output_strides_are_stocks_for_every_layout(kind, rank, dtype):
    weight_formats = [
        torch.contiguous_format,
        *[(), [torch.channels_last], [torch.channels_last_3d]][rank - 1],
    ]
    for kernel, (channels, groups), size, weight_format in itertools.product(
        (1, 3), [(1, 1), (4, 1), (4, 4)], (1, 3), weight_formats
    ):
        stock = circular(kind, kernel, kernel // 2, (channels, 4), groups=groups, dtype=dtype)
        ours, stock = pair(stock.to(memory_format=weight_format))
        for x in layouts_of(torch.randn(2, channels, *[size] * rank, dtype=dtype)):
            torch.testing.assert_close(ours(x), stock(x), rtol=0, atol=0, check_stride=True)


@torch.no_grad()
def test_skips_a_zero_pad_where_nothing_is_saved_and_strides_allow():
    conv = lo.convert(circular(kernel=1, padding=0))
    x = torch.randn(2, 2, 5, 6)
    channels_last = x.to(memory_format=torch.channels_last)
    assert not {"aten::pad", "layoutops::circular_pad"} & set(ops_run(conv, x))
    assert ours_run(conv, channels_last) == {"circular_pad"}  # stock's output is contiguous
    assert ours_run(conv.to(memory_format=torch.channels_last), channels_last) == set()


def test_never_saves_the_callers_own_tensor():
    conv = lo.convert(circular(kernel=1, padding=0, channels=(4, 4)))
    buffer = np.ones((2, 4, 6, 6), np.float32)
    out = conv(torch.from_numpy(buffer))
    buffer[:] = 5
    out.sum().backward()
    assert conv.weight.grad.unique().tolist() == [72]

    conv.weight.grad, x = None, torch.ones(2, 4, 6, 6)
    x += conv(x)
    x.sum().backward()
    assert conv.weight.grad.unique().tolist() == [72]


@pytest.mark.parametrize("weight_format", [torch.contiguous_format, torch.channels_last])
def test_pads_in_the_layout_of_the_weight(weight_format):
    conv = lo.convert(circular()).to(memory_format=weight_format)
    out = conv(torch.randn(2, 2, 5, 6).to(memory_format=torch.channels_last))
    assert out.grad_fn._saved_input.is_contiguous(memory_format=weight_format)


def test_a_pad_module_returns_contiguous():
    x = torch.randn(2, 2, 5, 6).to(memory_format=torch.channels_last)
    assert_same_step(*pair(nn.CircularPad2d(1)), x)


class Double(nn.Module):
    def forward(self, weight):
        return 2 * weight


def doubled(conv):
    return parametrize.register_parametrization(conv, "weight", Double())


@pytest.mark.parametrize("convert_first", [False, True])
def test_parametrizations_can_be_added_and_removed(convert_first):
    ours, stock, x = circular(), circular(), torch.randn(1, 2, 5, 6)
    doubled(stock)
    lo.convert(doubled(lo.convert(ours) if convert_first else ours))
    ours.load_state_dict(stock.state_dict())
    for module in (ours, copy.deepcopy(ours)):
        assert_same_step(module, stock, x)
        assert ours_run(module, x) == {"circular_pad"}
    for module in (ours, stock):
        parametrize.remove_parametrizations(module, "weight")
    assert_same_step(saved_and_loaded(ours), stock, x)
    assert ours_run(ours, x) == {"circular_pad"}


def test_converting_a_parametrized_copy_leaves_the_original():
    ours, stock = pair(doubled(circular()))
    x = torch.randn(1, 2, 5, 6)
    assert (ours_run(ours, x), ours_run(stock, x)) == ({"circular_pad"}, set())


def test_a_lazy_conv_stays_converted():
    conv = lo.convert(nn.LazyConv2d(4, 3, padding=1, padding_mode="circular"))
    x = torch.randn(1, 2, 5, 6)
    assert isinstance(conv, nn.LazyConv2d)
    for lazy in (copy.deepcopy(conv), conv):
        assert ours_run(lazy, x) == ours_run(lazy, x) == {"circular_pad"}
        assert not isinstance(lazy, nn.LazyConv2d)
        assert ours_run(saved_and_loaded(lazy), x) == {"circular_pad"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", MODULES)
def test_torchscript_gets_stock_ops(name):
    make, shape, _ = MODULES[name]
    ours, stock = pair(make())
    x = torch.randn(shape)
    modules = [torch.jit.trace(ours, x)]
    if name not in NEED_SUPER:
        modules.append(torch.jit.script(ours))
    for module in modules:
        assert "layoutops::" not in str(module.inlined_graph)
        assert torch.equal(module(x), stock(x))


@pytest.mark.parametrize(
    "module, shape",
    [
        (nn.Unfold(2), (4, 4)),
        (nn.Unfold(2), (1, 1, 4, 4, 4)),
        (nn.Unfold((2,)), (1, 4, 4)),
        (nn.Unfold(2, padding="same"), (1, 4, 4)),
        (nn.Unfold(2.0), (1, 4, 4)),
        (nn.Unfold(5), (1, 4, 4)),
        (nn.Unfold(2, stride=2**64), (1, 4, 4)),
        (nn.Fold(4, 2), (4,)),
        (nn.Fold(4, 2), (1, 4, 8)),
        (nn.CircularPad2d(1), (4, 4)),
        (circular(), (4, 4)),
        (circular(kernel=1, padding=0), (4, 4)),
        (circular(), (1, 3, 4, 4)),
    ],
)
def test_raises_stocks_error_type(module, shape):
    errors = []
    for each in pair(module):
        with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)) as caught:
            each(torch.ones(shape))
        errors.append(caught.type)
    assert errors[0] is errors[1]


def test_autocast_gives_stocks_dtypes():
    for make, shape, _ in MODULES.values():
        ours, stock = pair(make())
        x = torch.randn(shape)
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(ours(x), stock(x), rtol=0, atol=0)


def test_module_arguments_are_checked_like_any_others():
    conv, x = circular(padding=(np.int64(1), np.int64(2))), torch.randn(1, 2, 5, 5)
    expected = conv(x)
    assert torch.equal(lo.convert(conv)(x), expected)
    assert ours_run(conv, x) == {"circular_pad"}
