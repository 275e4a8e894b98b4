import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import oracles
from support.tensors import CHANNELS_LAST, HALVES, assert_fresh, assert_same_bits, assert_same_sums

import torch_layoutops as lo

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("backend")]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_every_pad_of_one_dim(size, device):
    """Stock's result wherever it has one, the formula beyond, and an error for the rest."""
    x = torch.arange(6.0 * size).reshape(2, 3, size)
    for before in range(-size - 2, size + 3):
        for after in range(-size - 2, size + 3):
            pad, kept = (before, after), size + min(before, 0) + min(after, 0)
            if kept <= 0 and size + before + after != 0:
                with pytest.raises(RuntimeError, match="circular_pad: expected pad"):
                    lo.circular_pad(x.to(device), pad)
            elif max(pad) <= kept:
                assert_same_bits(lo.circular_pad(x.to(device), pad), F.pad(x, pad, "circular"))
            else:
                assert_same_bits(lo.circular_pad(x.to(device), pad), oracles.circular_pad(x, pad))


@pytest.mark.parametrize(
    ("pad", "expected"),
    [
        ((5, 0), [3, 0, 1, 2, 3, 0, 1, 2, 3]),
        ((3, -2), [1, 0, 1, 0, 1]),
        ((-1, 2), [1, 2, 3, 1, 2]),
        ((-1, -1), [1, 2]),
        ((-3, -1), []),
    ],
)
def test_crop_then_wrap(pad, expected, device):
    assert lo.circular_pad(torch.arange(4.0).to(device), pad).tolist() == expected


def test_nothing_left_to_wrap(device):
    with pytest.raises(RuntimeError, match="expected pad to leave cells to wrap"):
        lo.circular_pad(torch.ones(1, 1, 6).to(device), (6, -6))


@pytest.mark.parametrize(
    ("shape", "pad"),
    [((5,), (2, 7)), ((2, 1, 2, 3, 2, 4), (1, 2, 3, 0)), ((2, 3, 2, 4), (1, 2, 3, 0, 1, 1, 0, 5))],
)
def test_any_rank_equals_numpy(shape, pad, device):
    x = torch.randn(shape)
    widths = [(0, 0)] * (len(shape) - len(pad) // 2) + np.reshape(pad, (-1, 2))[::-1].tolist()
    expected = torch.from_numpy(np.pad(x.numpy(), widths, mode="wrap"))
    assert_same_bits(lo.circular_pad(x.to(device), pad), expected)


def test_more_dims_than_are_worth_a_plan(device):
    x, pad = torch.randn([2] * 7), [1, 0] * 7
    out = lo.circular_pad(x.to(device), pad)
    assert_same_bits(out, oracles.circular_pad(x, pad))
    grad = torch.ops.layoutops.circular_pad_backward(out, pad)
    assert_same_sums(grad, oracles.circular_pad_backward(out.cpu(), pad))


def test_wrap_one_dim_and_fill_the_other(device):
    x, modes = torch.tensor([[1.0, 2]]).to(device), ("circular", "constant")
    assert lo.pad(x, (1, 1, 1, 1), modes).tolist() == [[0, 0, 0, 0], [2, 1, 2, 1], [0, 0, 0, 0]]
    assert lo.pad(x, (1, 0, 1, 0), modes[::-1], 5).tolist() == [[5, 1, 2], [5, 1, 2]]


@pytest.mark.parametrize("value", [None, -0.0, -1, 2.7, 300, 1e5, 1e40, float("nan"), True])
@pytest.mark.parametrize(
    "dtype", [torch.float32, *HALVES, torch.uint8, torch.int32, torch.bool, torch.cfloat], ids=str
)
def test_the_fill_is_cast_as_stock_casts_it(dtype, value, device):
    x, pad, modes = torch.ones(2, 3, dtype=dtype), (2, -1, -1, 1), ("constant", "constant")
    try:
        expected = F.pad(x, pad, value=value)
    except RuntimeError:
        with pytest.raises(RuntimeError, match="overflow"):
            lo.pad(x.to(device), pad, modes, value)
    else:
        assert_same_bits(lo.pad(x.to(device), pad, modes, value), expected)


@pytest.mark.parametrize("pad", [(-3, 2), (2, -3), (-4, 2), (-2, -2), (-2, -1)])
def test_constant_dims_crop_as_stock_does(pad, device):
    x = torch.arange(6.0).reshape(2, 3)
    try:
        expected = F.pad(x, pad, value=7)
    except RuntimeError:
        with pytest.raises(RuntimeError, match="expected pad to crop at most"):
            lo.pad(x.to(device), pad, ("constant",), 7)
    else:
        assert_same_bits(lo.pad(x.to(device), pad, ("constant",), 7), expected)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_single_modes_equal_stock(mode, backend):
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert lo.explain(lo.pad, x, (1, 2, 0, 1), mode).backend == "cpu" or backend == "portable"
    out, expected = lo.pad(x, (1, 2, 0, 1), mode), F.pad(x, (1, 2, 0, 1), mode)
    assert_same_bits(out, expected)
    assert out.stride() == expected.stride()


@pytest.mark.parametrize("rank", [4, 5])
def test_only_preserve_format_keeps_channels_last(rank, device):
    plain = torch.randn((2, 3, 4, 5, 6)[:rank]).to(device)
    last = plain.movedim(1, -1).contiguous().movedim(-1, 1)
    assert_fresh(lo.circular_pad(last, (1, 1)), last)
    for x, kept in [
        (plain, torch.contiguous_format),
        (plain.mT, torch.contiguous_format),
        (last, CHANNELS_LAST[rank]),
        (last[:, 1:, 1:], CHANNELS_LAST[rank]),
    ]:
        out = lo.circular_pad(x, (1, 2, 1, 0), memory_format=torch.preserve_format)
        assert_fresh(out, x, kept)
        assert_same_bits(out, oracles.circular_pad(x.cpu(), (1, 2, 1, 0)))


def test_the_gradient_of_a_pad_by_one_equals_stock_bit_for_bit(device):
    x, grad = torch.zeros(2, 3, 9, 20, requires_grad=True), torch.randn(2, 3, 11, 22)
    (expected,) = torch.autograd.grad(F.pad(x, (1, 1, 1, 1), "circular"), x, grad)
    x = x.detach().to(device).requires_grad_()
    (ours,) = torch.autograd.grad(lo.circular_pad(x, (1, 1, 1, 1)), x, grad.to(device))
    assert_same_sums(ours, expected)


def test_half_gradients_round_once(device):
    grad = torch.ones(17, 17, dtype=torch.bfloat16).to(device)
    assert torch.ops.layoutops.circular_pad_backward(grad, [8, 8, 8, 8]).tolist() == [[288]]
