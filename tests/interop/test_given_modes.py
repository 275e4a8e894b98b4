"""convert(padding_mode=) gives a model with no seam, or raises."""

import copy
import io
import random
from functools import partial
from types import MethodType

import pytest
import torch
import torch.nn.functional as F
from support.convs import padded
from support.programs import run_python
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_layoutops as lo

from .test_convert import COPIES

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
ALONG_X = "zeros", "circular"


def ones(kind=nn.Conv1d, **options):
    conv = kind(1, 1, 3, bias=False, **options)
    nn.init.ones_(conv.weight)
    return conv


def ring(module):
    return lo.convert(module, padding_mode="circular")


def on(module, cells):
    return module(torch.tensor([[cells]], dtype=torch.float32)).flatten().tolist()


class Functional(nn.Conv1d):
    """As timm's standardised conv, it never reads padding_mode."""

    def forward(self, x):
        return F.conv1d(x, self.weight * 1, None, self.stride, self.padding, self.dilation)


class ReadsTheMode(nn.Conv1d):
    def forward(self, x):
        if self.padding_mode == "zeros":
            return super().forward(x)
        x = F.pad(x, self._reversed_padding_repeated_twice, mode=self.padding_mode)
        return F.conv1d(x, self.weight, None, self.stride, 0, self.dilation)


class MovesItsPadding(nn.Conv1d):
    """As the causal conv of Wan's VAE."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.sides, self.padding = self.padding * 2, (0,)

    def forward(self, x):
        return super().forward(F.pad(x, self.sides))


class HasAPad(nn.Conv1d):
    def __init__(self, *args, padding, **kwargs):
        super().__init__(*args, **kwargs)
        self.pad = nn.ZeroPad1d(padding)

    def forward(self, x):
        return F.conv1d(self.pad(x), self.weight)


class KeepsItsArguments(nn.Conv1d):
    """Its attributes no longer have the forms that stock gave them."""

    def __init__(self, *args, padding, **kwargs):
        super().__init__(*args, **kwargs)
        self.kernel_size, self.padding = 3, (padding, padding)

    def forward(self, x):
        return F.conv1d(F.pad(x, self.padding), self.weight)


def wrapped(conv):
    inner = conv.forward
    conv.forward = lambda x: inner(x)
    return conv


def replaced(conv):
    conv._conv_forward = MethodType(lambda _, x, w, b: F.conv1d(x, w, b, padding=1), conv)
    return conv


@pytest.mark.parametrize(
    ("module", "cells", "expected"),
    [
        (nn.Sequential(nn.ZeroPad1d((0, 1)), ones(stride=2)), [1, 2, 3, 4], [6, 8]),
        (nn.ZeroPad1d((-1, 1)), [1, 2, 3], [2, 3, 1]),
        (nn.ReflectionPad1d(1), [1, 2, 3], [3, 1, 2, 3, 1]),
        (nn.MaxPool1d(3, 2, 1), [1, 2, 3, 9], [9, 9]),
        (nn.MaxPool1d(3, 2, ceil_mode=True), [9, 2, 3, 1], [9, 9]),
        (nn.AvgPool1d(3, 2, 1), [3, 6, 9, 12], [7, 9]),
        (nn.Upsample(scale_factor=2, mode="linear"), [0, 4, 8], [2, 1, 3, 5, 7, 6]),
        *(
            (ones(kind, padding=1), [1, 2, 3], [6, 6, 6])
            for kind in (nn.Conv1d, Functional, ReadsTheMode, MovesItsPadding, HasAPad)
        ),
        (ones(KeepsItsArguments, padding=1), [1, 2, 3], [6, 6, 6]),
        (wrapped(ones(padding=1)), [1, 2, 3], [6, 6, 6]),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, nn.Module) else "",
)
def test_known_values(module, cells, expected):
    before, names = on(module, cells), vars(module).keys() | set()
    assert on(ring(module), cells) == on(ring(module), cells) == expected
    torch.compiler.reset()
    assert on(torch.compile(module, backend="eager", fullgraph=True), cells) == expected
    assert on(torch.jit.trace(module, torch.ones(1, 1, len(cells))), cells) == expected
    assert on(lo.revert(module), cells) == before
    assert vars(module).keys() - {"_is_torch_compile"} == names


@pytest.mark.parametrize("mode", ["circular", "symmetric"])
@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("kind", [nn.Conv1d, Functional, ReadsTheMode, lo.nn.Conv1d])
def test_the_padding_is_read_on_each_call(kind, padding, mode):
    conv = lo.convert(ones(kind, padding=padding), padding_mode=mode)
    conv.dilation = conv.padding = (2,)  # as DeepLab does
    expected = [8, 11, 9, 7, 10] if mode == "circular" else [6, 7, 9, 11, 12]
    if kind is nn.Conv1d and mode == "circular":
        assert on(torch.jit.script(copy.copy(conv)), [1, 2, 3, 4, 5]) == expected
    assert on(conv, [1, 2, 3, 4, 5]) == expected


def test_same_padding_follows_a_dilation_that_is_one_int():
    conv = ring(ones(padding="same"))
    conv.dilation = 2
    assert on(conv, [1, 2, 3, 4, 5]) == [8, 11, 9, 7, 10]


def test_a_subclass_may_transpose_its_input():
    class OverTokens(nn.Conv1d):
        def forward(self, x):
            return super().forward(x.mT)

    assert ring(ones(OverTokens))(torch.arange(4.0).view(1, 4, 1)).tolist() == [[[3, 6]]]


def test_an_unpadded_subclass_keeps_its_own_arguments():
    class Scaled(nn.Unfold):
        def forward(self, x, scale):
            return super().forward(x) * scale

    assert ring(Scaled(1))(x=torch.ones(1, 1, 2), scale=3).tolist() == [[3, 3]]


def test_a_conv_in_a_mode_of_its_own_keeps_the_sides_that_stock_went_by():
    conv = ones(padding_mode="replicate")
    conv._reversed_padding_repeated_twice = 2, 0
    assert on(ring(conv), [1, 2, 3, 4]) == [8, 7, 6, 9]
    assert on(lo.revert(conv), [1, 2, 3, 4]) == [3, 4, 6, 9]


def test_a_graph_break_in_a_subclass():
    class Checked(Functional):
        def forward(self, x):
            assert x.sum().item() > 0
            return super().forward(x)

    compiled = torch.compile(ring(ones(Checked, padding=1)), backend="aot_eager")
    assert on(compiled, [1, 2, 3]) == [6, 6, 6]


def test_a_transposed_conv_that_is_padded_later():
    conv = ring(ones(nn.ConvTranspose1d))
    assert on(torch.jit.script(conv), [1, 2, 3]) == [1, 3, 6, 5, 3]
    conv.padding = (1,)
    assert on(conv, [1, 2, 3]) == [6, 6, 6]


def drawn_layer(rng, rank):
    kernel = [rng.randint(1, 4) for _ in range(rank)]
    stride, padding = rng.choices([1, 2, 3], k=rank), [rng.randint(0, k // 2) for k in kernel]
    options = {"ceil_mode": rng.random() < 0.5}
    kind = rng.choice(["MaxPool", "AvgPool", "Upsample"])
    if kind == "MaxPool":
        options["dilation"] = rng.choice([1, 2])
    elif kind == "AvgPool":
        options["count_include_pad"] = rng.random() < 0.5
    else:
        mode = rng.choice([["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1])
        scales = tuple(rng.choices([0.5, 1.0, 1.5, 2.0, 3.0], k=rank))
        return nn.Upsample(scale_factor=scales, mode=mode)
    return getattr(nn, f"{kind}{rank}d")(kernel, stride, padding, **options)


@pytest.mark.parametrize("seed", range(60))
def test_a_drawn_layer_is_stock_s_in_the_middle_of_a_larger_image(seed):
    rng = random.Random(seed)
    rank, halo = rng.randint(1, 3), 12  # which every stride and scale divides
    stock, size = drawn_layer(rng, rank), rng.choices([7, 8, 9, 12], k=rank)
    modes = rng.choices(["zeros", "circular", "reflect", "symmetric"], k=rank)
    x = torch.randn(2, 2, *size, dtype=torch.float64, requires_grad=True)
    sides = [(0, 0) if mode == "zeros" else (halo, halo) for mode in modes]
    expected, shape = stock(padded(x, sides, modes)), stock(x).shape
    for d in range(rank):
        scale = stock.scale_factor[d] if isinstance(stock, nn.Upsample) else 1 / stock.stride[d]
        expected = expected.narrow(2 + d, round(sides[d][0] * scale), shape[2 + d])
    out = lo.convert(stock, padding_mode=modes)(x)
    torch.testing.assert_close(out, expected)
    assert out.is_contiguous()
    torch.testing.assert_close(*(torch.autograd.grad(y, x, out.detach()) for y in (out, expected)))


def test_upsampling_to_a_size():
    layer, example = ring(nn.Upsample((15, 7), mode="bicubic")), torch.randn(1, 2, 5, 7)
    compiled = torch.compile(layer, backend="eager", fullgraph=True, dynamic=True)
    x = torch.randn(1, 2, 6, 4, dtype=torch.float64)
    expected = F.interpolate(x.tile(3, 3), (45, 21), mode="bicubic")[..., 15:30, 7:14]
    for each in (layer, torch.jit.trace(layer, example), compiled):
        torch.testing.assert_close(each(x), expected)


@pytest.mark.parametrize("mode", ["pole", "pole_reflect"])
def test_upsampling_a_globe_by_an_odd_ratio(mode):
    x, modes = torch.randn(1, 2, 5, 6, dtype=torch.float64), (mode, "circular")
    larger = F.pad(padded(x, [(2, 2), (6, 6)], modes), (0, 0, 3, 3))
    expected = F.interpolate(larger, (27, 36), mode="bicubic")[..., 9:18, 12:24]
    layer = lo.convert(nn.Upsample((9, 12), mode="bicubic"), padding_mode=modes)
    torch.testing.assert_close(layer(x), expected)


def test_a_pool_that_rounds_up_exports_for_odd_and_even_sizes():
    pool = ring(nn.MaxPool2d((1, 3), (1, 2), ceil_mode=True))
    sizes = ({3: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(pool, (torch.ones(1, 1, 1, 8),), dynamic_shapes=sizes).module()
    assert on(program, [[9, 2, 3, 1, 4, 5]]) == [9, 4, 9]
    assert on(program, [[9, 2, 3, 1, 4, 5, 6]]) == [9, 4, 6]


def test_a_max_pool_s_indices_are_the_input_s():
    x, pool = torch.randn(2, 3, 6, 8), ring(nn.MaxPool2d(3, 2, 1, return_indices=True))
    out, indices = pool(x)
    assert torch.equal(x.flatten(2).gather(2, indices.flatten(2)), out.flatten(2))


def test_a_pad_of_channels_stays_as_it_is():
    model = ring(nn.Sequential(nn.Conv2d(1, 1, 1), nn.ZeroPad3d((1, 0, 0, 0, 0, 1))))
    out = model(torch.randn(1, 1, 2, 3))
    assert torch.equal(out[..., 0], out[..., -1])
    assert not out[:, 1].any()


class Standardised(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight - self.weight.mean(), self.bias, padding=self.padding)


def generator():
    return nn.Sequential(
        nn.ZeroPad2d((0, 1, 0, 1)),
        nn.Conv2d(2, 3, 3, 2),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(3, 3, 1),
        Standardised(3, 3, 3, padding=1),
        nn.AvgPool2d(3, 1, 1),
        nn.Conv2d(3, 3, (3, 4), padding="same", padding_mode="reflect"),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        lo.nn.Conv2d(3, 3, 3, padding=1),
        nn.ConvTranspose2d(3, 2, 4, 2, 1),
        nn.Unfold(3, padding=1),
        lo.nn.Fold((8, 12), 3, padding=1),
    )


TOOLS = {name: lambda model, x, how=how: how(model) for name, how in COPIES.items()} | {
    "compile": lambda model, x: torch.compile(
        model, backend="aot_eager", fullgraph=True, dynamic=True
    ),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "trace": torch.jit.trace,
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_model_has_no_seam_under_torch_s_tools(tool):
    model, x = generator(), torch.randn(2, 2, 8, 12)
    lo.convert(model, padding_mode=ALONG_X, save_memory=len(tool) % 2)
    changed = TOOLS[tool](model, x)
    torch.testing.assert_close(changed(x.roll(4, 3)), model(x).roll(4, 3), atol=1e-4, rtol=0)
    assert not torch.allclose(model(x.roll(4, 2)), model(x).roll(4, 2), atol=1e-3)


def test_revert_undoes_it():
    model, x = generator(), torch.randn(2, 2, 8, 12)
    original = copy.deepcopy(model)
    lo.convert(model, padding_mode=ALONG_X, save_memory=True)
    assert model.state_dict().keys() == original.state_dict().keys()
    lo.revert(lo.convert(model, padding_mode="symmetric"))
    assert torch.equal(model(x), original(x))
    assert [vars(m).keys() for m in model] == [vars(m).keys() for m in original]


def test_a_sequence_of_modes_goes_to_one_rank():
    model = nn.ModuleList([nn.Conv1d(1, 1, 3, padding=1), nn.Conv2d(1, 1, 3, padding=1)])
    assert [m.padding_mode for m in lo.convert(model, padding_mode=ALONG_X)] == ["zeros", ALONG_X]
    for bad in ("pole", ("circular", "pole"), (), "wrap", ("circular",) * 3):
        with pytest.raises(RuntimeError, match="convert: expected"):
            lo.convert(model, padding_mode=bad)
    assert model[1].padding_mode == ALONG_X


class SamePool(nn.MaxPool1d):
    def forward(self, x):
        return super().forward(F.pad(x, (0, 1)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: SamePool(3),
        lambda: wrapped(nn.ZeroPad1d(1)),
        lambda: wrapped(ones(Functional, padding=1)),
        lambda: replaced(ones(padding=1)),
        lambda: nn.UpsamplingBilinear2d(scale_factor=2),
        lambda: torch.jit.script(nn.Conv1d(1, 1, 3, padding=1)),
    ],
)
def test_what_cannot_be_given_modes_is_refused_before_anything_changes(make):
    model = nn.Sequential(ones(padding=1), make())
    with pytest.raises(RuntimeError, match="convert"):
        ring(model)
    assert vars(model[0]).keys() == vars(ones()).keys()


@pytest.mark.parametrize("module", [ones(Functional, padding=1), nn.ReflectionPad1d(1)])
def test_zeros_are_refused_too_where_they_or_later_modes_would_be_lost(module):
    with pytest.raises(RuntimeError, match="cannot follow"):
        lo.convert(wrapped(module), padding_mode="zeros")


def checkpointed(reentrant, self, x):
    step = lambda x: F.conv1d(x, self.weight, None, 1, self.padding).square()  # noqa: E731
    return checkpoint(step, x, use_reentrant=reentrant)


@pytest.mark.parametrize(
    ("forward", "deed"),
    [
        (partial(checkpointed, True), "inside a checkpoint"),
        (partial(checkpointed, False), "inside a checkpoint"),
        (
            lambda m, x: torch.convolution(x, m.weight, None, [1], [1], [1], False, [0], 1),
            "pads in torch.convolution",
        ),
        (lambda m, x: F.unfold(x[..., None], (3, 1), padding=(1, 0)), "calls neither"),
        (lambda m, x: F.conv1d(torch.cat([x, x[..., :2] * 0], 2), m.weight), "enlarges its input"),
        (lambda m, x: F.pad(F.conv1d(x, m.weight), (1, 1)), "does not have its input's shape"),
        (lambda m, x: F.conv_transpose1d(x, m.weight)[..., 1:-1], "crops the result"),
    ],
)
def test_a_subclass_that_cannot_be_followed_raises(forward, deed):
    conv = ring(ones(type("Own", (nn.Conv1d,), {"forward": lambda m, x: forward(m, x)}), padding=1))
    with pytest.raises(RuntimeError, match=f"cannot follow Own: its forward .*{deed}"):
        conv(torch.ones(1, 1, 4, requires_grad=True))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_a_subclass_recomputes_it_with_its_modes(reentrant):
    conv, x = ring(ones(Functional, padding=1)), torch.ones(1, 1, 4, requires_grad=True)
    checkpoint(lambda x: conv(x).square(), x, use_reentrant=reentrant).sum().backward()
    assert x.grad.flatten().tolist() == [18] * 4


@pytest.mark.parametrize(
    "module",
    [ones(Functional, padding=1), ones(MovesItsPadding, padding=1), nn.MaxPool1d(3, 1, 1)],
    ids=lambda module: type(module).__name__,
)
def test_neither_a_script_nor_a_pickle_drops_the_modes(module):
    expected = on(ring(module), [1, 2, 3])
    with pytest.raises(RuntimeError, match="would drop the modes"):
        torch.jit.script(nn.Sequential(module))
    torch.save(module, file := io.BytesIO())
    assert b"torch_layoutops\n_HasModes" in file.getvalue()
    with torch.serialization.safe_globals([type(module)]):
        assert on(torch.load(io.BytesIO(file.getvalue())), [1, 2, 3]) == expected


def test_a_script_refuses_a_mode_that_stock_lacks():
    with pytest.raises(RuntimeError):
        torch.jit.script(lo.convert(nn.Conv2d(1, 1, 3, padding=1), padding_mode=ALONG_X))


def test_what_stock_can_run_still_scripts_and_loads_without_us():
    model = nn.Sequential(ones(padding=1), nn.MaxPool1d(2), nn.ConvTranspose1d(1, 1, 2, 2))
    expected = on(ring(model), [1, 2, 3, 4])
    assert on(torch.jit.script(model), [1, 2, 3, 4]) == expected
    torch.save(model, file := io.BytesIO())
    assert b"torch_layoutops" not in file.getvalue()


IN_A_NEW_PROCESS = """
import sys, torch
pool = torch.load(sys.argv[1], weights_only=False)  # this imports the package
assert pool(torch.tensor([[1.0, 2, 3, 9]])).tolist() == [[9, 9]]
"""


def test_a_new_process_loads_the_modes(tmp_path):
    torch.save(ring(nn.MaxPool1d(3, 2, 1)), tmp_path / "pool.pt")
    assert run_python("-c", IN_A_NEW_PROCESS, tmp_path / "pool.pt") == ""


def test_a_copy_that_would_lose_the_modes_is_refused():
    class Forgetful(nn.MaxPool1d):
        def __setstate__(self, state):
            self.__dict__.update(state)

    class Careful(nn.MaxPool1d):
        def __setstate__(self, state):
            super().__setstate__(state)

    with pytest.raises(RuntimeError, match="would lose the modes"):
        copy.deepcopy(lo.convert(Forgetful(3, 2, 1), padding_mode="circular"))
    pool = copy.deepcopy(lo.convert(Careful(3, 2, 1), padding_mode="circular"))
    assert pool(torch.tensor([[1.0, 2, 3, 9]])).tolist() == [[9, 9]]
