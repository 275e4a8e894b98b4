"""circular_pad and its gradient on an NPU give the CPU's bits."""

import random
from math import prod

import pytest
import torch
from support.tensors import CHANNELS_LAST

import torch_layoutops as lo

forward = torch.ops.layoutops.circular_pad
backward = torch.ops.layoutops.circular_pad_backward

SUMMED = [torch.float32, torch.float16, torch.bfloat16]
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


def check(device, shape, pad, dtype, constant=None, channels_last=False):
    case = (shape, pad, dtype, constant, channels_last)
    layout = CHANNELS_LAST[len(shape)] if channels_last else torch.contiguous_format
    value = 1.0 if dtype == torch.bool else 77.0
    options = (constant, value if constant and any(constant) else None, layout)

    def compare(op, flat, shape, *args):
        expected = op(laid_out(flat, shape, channels_last), pad, *args)
        got = op(laid_out(flat.to(device), shape, channels_last), pad, *args)
        assert_same_bits(got, expected, (op, *case))
        return expected.shape

    padded = compare(forward, any_bits(shape, dtype), shape, *options)
    if dtype in SUMMED:
        compare(backward, terms(padded, dtype), padded, constant, layout)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def without_lanes(monkeypatch):
    """That kernel has tests of its own, and would take many of these shapes."""
    monkeypatch.setattr("torch_layoutops._ascend.plan.pad.plan_lanes", lambda *args: None)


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
            constant = [rng.random() < 0.25 for _ in pairs]
            pad = [side for pair in pairs for side in pair]
            return shape, pad, constant, rank in CHANNELS_LAST and rng.random() < 0.5


@pytest.mark.parametrize("dtype", MOVED, ids=str)
def test_random_shapes(device, dtype):
    rng = random.Random(str(dtype))
    for _ in range(40 if dtype in SUMMED else 15):
        shape, pad, constant, channels_last = random_case(rng)
        check(device, shape, pad, dtype, constant, channels_last)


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
    check(device, shape, (3, -2, 1, 2), dtype, constant)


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
    got = backward(grad.to(device), (1, -1, 1, 0), (False, True))
    assert_same_bits(got, torch.tensor([[float("inf"), -0.0, 0.0]], dtype=dtype), dtype)


def test_autograd_runs_the_gradient_kernel(device):
    x = torch.zeros(4).to(device).requires_grad_()
    (grad,) = torch.autograd.grad(lo.circular_pad(x, (5, 0)), x, torch.arange(9.0).to(device))
    assert grad.cpu().tolist() == [1 + 5, 2 + 6, 3 + 7, 0 + 4 + 8]
