"""A pad and its gradient on an NPU give the CPU's bits."""

import random
from math import prod

import pytest
import torch
from support.tensors import CHANNELS_LAST

import torch_layoutops as lo

forward = torch.ops.layoutops.pad
backward = torch.ops.layoutops.pad_backward

SUMMED = [torch.float32, torch.float16, torch.bfloat16]
MODES = "circular", "circular", "constant", "reflect", "symmetric", "replicate"
MOVED = [*SUMMED, torch.uint8, torch.int8, torch.bool, torch.int16, torch.int32]


def any_bits(shape, dtype):
    """Every bit pattern, NaNs and subnormals included: a pad must not look at values."""
    top = 2 if dtype == torch.bool else 256
    return torch.randint(top, (prod(shape) * dtype.itemsize,), dtype=torch.uint8).view(dtype)


def terms(shape, dtype):
    """Values so far apart in size that another order of addition changes the sum, and -0.0."""
    values = torch.randn(prod(shape)) * 2.0 ** torch.randint(-3, 8, (prod(shape),))
    return values.masked_fill(values.abs() < 0.1, -0.0).to(dtype)


def laid_out(flat, shape, channels_last):
    if not channels_last:
        return flat.view(shape)
    return flat.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


def assert_same_bits(got, expected, case):
    assert (got.shape, got.stride()) == (expected.shape, expected.stride()), case
    # Moved in storage order, which needs no copy on the device.
    got, expected = (t.as_strided((t.numel(),), (1,)).cpu() for t in (got, expected))
    assert torch.equal(got.view(torch.uint8), expected.view(torch.uint8)), case


def check(device, shape, pad, dtype, modes=None, channels_last=False):
    modes = modes or ["circular"] * (len(pad) // 2)
    case = (shape, pad, dtype, modes, channels_last)
    layout = CHANNELS_LAST[len(shape)] if channels_last else torch.contiguous_format
    value = 1.0 if dtype == torch.bool else 77.0
    options = (modes, value if "constant" in modes else None, layout)

    def compare(op, flat, shape, *args):
        expected = op(laid_out(flat, shape, channels_last), pad, *args)
        got = op(laid_out(flat.to(device), shape, channels_last), pad, *args)
        assert_same_bits(got, expected, (op, *case))
        return expected.shape

    padded = compare(forward, any_bits(shape, dtype), shape, *options)
    if dtype in SUMMED:
        compare(backward, terms(padded, dtype), padded, modes, layout)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def without_lanes(monkeypatch):
    """That kernel has tests of its own, and would take many of these shapes."""
    monkeypatch.setenv("LAYOUTOPS_ASCEND_KERNEL", "pad")


def random_pair(rng, size):
    """Crops, small pads and several periods, always leaving a cell."""
    while True:
        pair = [
            rng.choice([0, 1, 2, -rng.randrange(size), rng.randint(0, min(3 * size, 24))])
            for _ in range(2)
        ]
        if size + sum(min(side, 0) for side in pair) > 0:
            return pair


def random_case(rng, most_elems=60_000):
    while True:
        rank = rng.randint(1, 5)
        shape = [rng.randint(1, rng.choice([3, 9, 40, 300, 12_000])) for _ in range(rank)]
        pairs = [random_pair(rng, size) for size in shape[::-1][: rng.randint(1, 3)]]
        padded = [size + sum(pair) for size, pair in zip(shape[::-1], pairs, strict=False)]
        if max(prod(shape), prod(shape[: -len(pairs)]) * prod(padded)) <= most_elems:
            modes = [rng.choice(MODES) for _ in pairs]
            globe = len(pairs) > 1 and shape[-1] % 2 == 0 and max(pairs[1]) <= shape[-2]
            if globe and rank > 3 - rng.randrange(2):
                on_the_pole = max(pairs[1]) < shape[-2] - 1 and shape[-2] % 2
                modes[:2] = "circular", "pole_reflect" if on_the_pole else "pole"
            pad = [side for pair in pairs for side in pair]
            return shape, pad, modes, rank in CHANNELS_LAST and rng.random() < 0.5


@pytest.mark.parametrize("dtype", MOVED, ids=str)
def test_random_shapes(device, dtype):
    rng = random.Random(str(dtype))
    for _ in range(70 if dtype in SUMMED else 15):
        shape, pad, modes, channels_last = random_case(rng)
        check(device, shape, pad, dtype, modes, channels_last)


KINDS = {
    "many tiny planes": ((700, 8, 8), (1, 1, 1, 1)),
    "few planes to a tile": ((3, 64, 64), (1, 1, 1, 1)),
    "tiny volumes": ((90, 3, 4, 5), (2, 1, 4, 3, 1, 7)),
    "planes of a volume": ((2, 9, 50, 51), (1, 2, 2, 1, 10, 3)),
    "one large plane": ((300, 401), (3, 2, 2, 3)),
    "rows of a volume": ((3, 150, 130), (1, 1, 2, 2, 4, 1)),
    "a row longer than UB": ((70_001,), (5, 3)),
    "long rows wrapped twice": ((2, 70_001), (70_002, -7, 1, 0)),
    "long rows of a volume": ((2, 2, 17_001), (1, 2, 1, 2, 3, 0)),
    "a short row wrapped into a long one": ((2, 37), (9_000, 11_000)),
    "a short column wrapped into a long one": ((3, 21), (1, 1, 700, 900)),
    "a crop alone": ((5, 40, 700), (-3, -9, -1, -2)),
    "no padding": ((3, 5000), (0, 0)),
    "an unpadded dim between two": ((2, 5, 6, 7), (1, 2, 0, 0, 2, 1)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_shape(device, kind, dtype):
    check(device, *KINDS[kind], dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8], ids=str)
@pytest.mark.parametrize("constant", [(True, False), (False, True), (True, True)], ids=str)
@pytest.mark.parametrize("shape", [(40, 5, 6), (120, 150), (2, 17_001)], ids=str)
def test_constant_axes(device, shape, constant, dtype):
    modes = ["constant" if flag else "circular" for flag in constant]
    check(device, shape, (3, -2, 1, 2), dtype, modes)


BOUNDARIES = {
    "small planes": ((70, 9, 8), (3, 2, 1, 2), ("reflect", "symmetric")),
    "repeated edges": ((40, 5, 6, 7), (3, 1, 2, 0, 2, 2), ("replicate",) * 3),
    "mirrored again and again": ((30, 3, 4), (9, 11, 7, 0), ("reflect", "symmetric")),
    "the ends of long rows": ((3, 20_001), (1500, 37), ("reflect",)),
    "long rows that are held": ((2, 20_001), (5, 40), ("replicate",)),
    "a globe": ((3, 40, 64), (2, 1, 3, 3), ("circular", "pole")),
    "both poles in one row": ((3, 2, 10), (1, 1, 2, 2), ("circular", "pole")),
    "rows on the poles": ((3, 40, 64), (2, 1, 3, 3), ("circular", "pole_reflect")),
    "few rows on the poles": ((300, 4, 10), (1, 1, 2, 2), ("circular", "pole_reflect")),
    "long rows on the poles": ((4, 17_002), (1, 1, -1, 2), ("circular", "pole_reflect")),
    "a globe of long rows": ((3, 17_002), (1, 1, 1, 2), ("circular", "pole")),
    "a cropped globe": ((2, 6, 10), (-3, 1, -1, 2), ("circular", "pole")),
    "a pole outside a plane": ((5, 6, 33), (1, 1, 0, 0, 2, 1), ("reflect", "circular", "pole")),
    "a globe with levels": ((4, 9, 12), (1, 1, 1, 1, 1, 1), ("circular", "pole", "replicate")),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8], ids=str)
@pytest.mark.parametrize("kind", BOUNDARIES)
def test_kinds_of_boundary(device, kind, dtype):
    shape, pad, modes = BOUNDARIES[kind]
    check(device, shape, pad, dtype, list(modes))


@pytest.mark.parametrize("channels", [3, 160])
@pytest.mark.parametrize("modes", [["reflect", "replicate"], ["circular", "pole"]], ids=str)
def test_mirrors_keep_the_order_of_the_channels(device, modes, channels):
    check(device, (2, channels, 7, 10), (2, 3, 2, 1), torch.float16, modes, channels_last=True)


def test_a_row_turns_where_only_the_term_across_the_pole_is_there(device):
    pad, modes = (3, -5, -20, 3, 1, 3), ["circular", "pole", "symmetric"]
    check(device, (1, 11, 48, 14), pad, torch.float32, modes, channels_last=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8], ids=str)
@pytest.mark.parametrize(
    ("shape", "pad"),
    [
        ((2, 3, 40, 50), (1, 1, 1, 1)),
        ((2, 320, 9, 20), (1, 2, 2, 1)),
        ((1, 5, 4, 6, 7), (1, 1, 2, 2, 5, 5)),
        # Channels are summed first, though they are stored last.
        ((2, 5, 6, 7), (3, 8, 7, 2, 6, 6)),
    ],
    ids=str,
)
def test_channels_last(device, shape, pad, dtype):
    check(device, shape, pad, dtype, channels_last=True)


@pytest.mark.parametrize("offset", range(4))
def test_input_at_any_address(device, offset):
    x = any_bits((offset + 64,), torch.uint8)
    got, expected = (lo.circular_pad(t[offset:].view(4, 16), (4, 8)) for t in (x.to(device), x))
    assert_same_bits(got, expected, offset)


def test_strided_input(device):
    x = torch.randn(4, 9, 14)
    got, expected = (lo.circular_pad(t.mT[:, ::2], (1, 2, 3, 0)) for t in (x.to(device), x))
    assert_same_bits(got, expected, "strided")


@pytest.mark.parametrize("dtype", SUMMED, ids=str)
def test_cropped_nan_does_not_spread_and_zeros_keep_their_sign(device, dtype):
    nan = float("nan")
    grad = torch.tensor([[nan] * 3, [-0.0, float("inf"), -0.0]], dtype=dtype)
    got = backward(grad.to(device), (1, -1, 1, 0), ("circular", "constant"))
    assert_same_bits(got, torch.tensor([[float("inf"), -0.0, 0.0]], dtype=dtype), dtype)


def test_autograd_runs_the_gradient_kernel(device):
    x = torch.zeros(4).to(device).requires_grad_()
    (grad,) = torch.autograd.grad(lo.circular_pad(x, (5, 0)), x, torch.arange(9.0).to(device))
    assert grad.cpu().tolist() == [1 + 5, 2 + 6, 3 + 7, 0 + 4 + 8]
