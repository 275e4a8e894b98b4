"""Each op past 2^32 elements, every cell compared with stock slices. Needs 11 GiB of memory."""

import pytest
import torch
from support.tensors import random_bits

import torch_layoutops as lo

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("huge")]

SIDE = 66_000  # a multiple of 16 whose square is past 2^32
PERIOD = 1_000_003  # a prime: an offset that wraps at a power of two reads other values


@pytest.fixture(scope="module")
def cells():
    return random_bits(PERIOD, torch.int8).repeat(SIDE**2 // PERIOD + 1)[: SIDE**2]


def assert_equal(actual, *terms):
    """`actual` is the sum of the terms. In slabs, since a whole sum would not fit in memory."""
    dim = max(range(actual.dim()), key=actual.size)
    for got, first, *others in zip(*(t.chunk(64, dim) for t in (actual, *terms)), strict=True):
        assert torch.equal(got, sum(others, first))


def test_unfold_to_huge_columns(cells):
    n = SIDE // 2
    image = cells[: (n + 1) ** 2].view(n + 1, n + 1)
    columns = lo.unfold(image[None], 2).view(2, 2, n, n)
    assert_equal(columns, image.unfold(0, n, 1).unfold(1, n, 1))


def test_unfold_one_huge_row(cells):
    columns = lo.unfold(cells[None], (3,), stride=4)
    assert_equal(columns, cells.unfold(0, 3, 4).T)


@pytest.mark.parametrize("layout", ["ncl", "nlc"])
def test_fold_huge_columns(layout, cells):
    n = SIDE // 2
    taps = cells.view(4, n, n) if layout == "ncl" else cells.view(n, n, 4).movedim(2, 0)
    columns = cells.view(4, -1) if layout == "ncl" else cells.view(-1, 4)
    image = lo.fold(columns, n - 1, 2, padding=1, layout=layout)[0]
    assert_equal(image, taps[0, 1:, 1:], taps[1, 1:, :-1], taps[2, :-1, 1:], taps[3, :-1, :-1])


def test_fold_to_one_huge_row(cells):
    taps = cells[: SIDE**2 // 4 * 3].view(3, -1)
    image = lo.fold(taps, (SIDE**2,), 3, stride=4).view(-1, 4)
    assert_equal(image[:, :3], taps.T)
    assert not image[:, 3].any()


@pytest.mark.parametrize("rows", [1, SIDE])
def test_circular_pad(rows, cells):
    x = cells.view(rows, -1)
    out = lo.circular_pad(x, (3, 2))
    assert_equal(out[:, 3:-2], x)
    assert_equal(out[:, [0, 1, 2, -2, -1]], x[:, [-3, -2, -1, 0, 1]])


@pytest.mark.parametrize("rows", [1, SIDE])
def test_circular_pad_backward(rows, cells):
    grad = cells.view(rows, -1)
    out = torch.ops.layoutops.circular_pad_backward(grad, [1, 1])
    assert_equal(out[:, 1:-1], grad[:, 2:-2])
    assert_equal(out[:, [0, -1]], grad[:, [1, -2]], grad[:, [-1, 0]])


def test_transdata_packs(cells):
    x = cells.view(SIDE, SIDE)
    packed = lo.transdata(x, "ND", "FRACTAL_NZ").flatten(1, 2).transpose(0, 1)
    assert_equal(packed[:, :-1], x[:, :-16].unflatten(1, (-1, 32)))
    assert_equal(packed[:, -1], torch.nn.functional.pad(x[:, -16:], (0, 16)))


def test_transdata_unpacks(cells):
    packed = cells.view(1, 5, SIDE // 16, SIDE // 5, 16)
    x = lo.transdata(packed, "NC1HWC0", "NCHW")
    assert_equal(x.unflatten(1, (5, 16)), packed.movedim(4, 2))


def test_confusion_transpose(cells):
    x = cells.view(SIDE // 16, 64, SIDE // 4)
    assert_equal(lo.confusion_transpose(x, "ND2ND_102"), x.transpose(0, 1))
