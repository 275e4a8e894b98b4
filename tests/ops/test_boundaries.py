"""The modes of pad, fold and unfold. test_random_calls.py draws mixes for the ops themselves."""

import random
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import convs, oracles
from support.tensors import HALVES, assert_fresh, assert_same_bits, assert_same_sums, random_terms

import torch_layoutops as lo

OPS = torch.ops.layoutops


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("zeros", [0, 0, 1, 2, 3, 0, 0]),
        ("circular", [2, 3, 1, 2, 3, 1, 2]),
        ("Reflect", [3, 2, 1, 2, 3, 2, 1]),
        ("symmetric", [2, 1, 1, 2, 3, 3, 2]),
        ("REPLICATE", [1, 1, 1, 2, 3, 3, 3]),
    ],
)
def test_each_mode(mode, expected, device):
    x = torch.tensor([1.0, 2, 3]).to(device)
    for spelled in (mode, [mode], np.array([mode])):
        assert lo.pad(x, np.array([2, 2]), spelled).tolist() == expected


def test_known_values(device, backend):
    globe = torch.arange(1.0, 9).view(2, 4).to(device)
    assert lo.pad(globe, (1,) * 4, ("circular", "reflect"))[0].tolist() == [8, 5, 6, 7, 8, 5]
    assert lo.pad(globe, (1,) * 4, ("circular", "pole"))[0].tolist() == [2, 3, 4, 1, 2, 3]
    poles = lo.pad(
        torch.arange(1.0, 13).view(3, 4).to(device), (1,) * 4, ("circular", "pole_reflect")
    )
    assert poles[0].tolist() == poles[-1].tolist() == [6, 7, 8, 5, 6, 7]
    assert lo.pad(globe[0, :3], (0, 4), "reflect").tolist() == [1, 2, 3, 2, 1, 2, 3]
    patches = torch.tensor([[0.0, 0, 0, 8]] * 2).to(device)
    ring = {"padding": [(0, 1)], "padding_mode": "circular", "reduce": "mean"}
    assert lo.fold(patches, (4,), (2,), **ring).tolist() == [[4, 0, 0, 4]]


@pytest.mark.parametrize("pad", [(), (0, 0), (-1, 0)])
def test_a_pad_that_adds_nothing_is_no_view_in_inference_mode(pad, backend):
    with torch.inference_mode():
        assert_fresh(lo.circular_pad(x := torch.ones(4), pad), x)


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("mode", ["reflect", "symmetric", "replicate"])
def test_every_pad_of_one_dim(mode, size, device, backend):
    x = torch.randn(2, 3, size)
    for pad in product(range(-size - 2, 2 * size + 3), repeat=2):
        if size + sum(pad) > 0:
            out = lo.pad(x.to(device), pad, mode)
            assert_same_bits(out, oracles.pad(x, pad, [mode]))
            grad = random_terms(out.numel(), x.dtype, subnormals=False).view(out.shape)
            back = OPS.pad_backward(grad.to(device), pad, [mode])
            assert_same_sums(back, oracles.pad_backward(grad, pad, [mode]))


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [1, 2, 3, 5])
@pytest.mark.parametrize("mode", ["pole", "pole_reflect"])
def test_every_pad_of_a_pole(mode, rows, backend):
    x, modes = torch.randn(2, rows, 6), ["circular", mode]
    for sides in product(range(-rows, rows + (mode == "pole")), repeat=2):
        if rows + sum(sides) > 0:
            out = lo.pad(x, pad := (1, 2, *sides), modes)
            assert_same_bits(out, oracles.pad(x, pad, modes))
            grad = random_terms(out.numel(), x.dtype, subnormals=False).view(out.shape)
            assert_same_sums(
                OPS.pad_backward(grad, pad, modes), oracles.pad_backward(grad, pad, modes)
            )


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, *HALVES, torch.cfloat, torch.uint8], ids=str)
@pytest.mark.parametrize(
    ("shape", "pad", "modes"),
    [
        ((5, 9, 40), (3, 1, 2, 2), ["reflect", "symmetric"]),
        ((5, 4, 9, 19), (3, 2, 1, 1, 2, 0), ["replicate"] * 3),
        ((300, 8, 8), (1, 1, 1, 1), ["reflect"] * 2),
        ((300, 8, 8), (1, 1, 1, 1), ["circular", "constant"]),
        ((3, 9000), (5000, 20), ["reflect"]),
        ((40, 6, 130), (2, 2, 2, 2), ["circular", "pole"]),
        ((40, 6, 130), (2, 2, 4, 1), ["circular", "pole_reflect"]),
        ((2, 4, 3, 2), (1, 0, 2, 1, 1, 1, 2, 1), ["circular", "pole"] * 2),
    ],
    ids=str,
)
def test_kinds_of_boundary(shape, pad, modes, dtype, backend):
    x = random_terms(np.prod(shape), dtype).view(shape)
    for layout in [None] + [torch.channels_last] * (x.dim() == 4):
        laid = x.contiguous(memory_format=layout or torch.contiguous_format)
        out = OPS.pad(laid, pad, modes, None, layout)
        assert_same_bits(out, oracles.pad(x, pad, modes))
        out.copy_(random_terms(out.numel(), dtype, 1).view(out.shape))
        back = OPS.pad_backward(out, pad, modes, layout)
        assert_same_sums(back, oracles.pad_backward(out, pad, modes))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_single_mode_equals_stock_with_its_strides_and_its_autocast(mode):
    rng = random.Random(0)
    for _ in range(150):
        rank = rng.randint(1, 3)
        shape = [rng.choice([1, 1, 3, 4]) for _ in range(rank + rng.randint(1, 2))]
        order = rng.choice(
            [[0, *range(2, len(shape)), 1], rng.sample(range(len(shape)), len(shape))]
        )
        x = torch.empty_permuted(shape, order, dtype=torch.bfloat16).normal_()
        pad = [rng.randint(-(n > 2), n - 1) for n in shape[: -rank - 1 : -1] for _ in range(2)]
        with torch.autocast("cpu", enabled=rng.random() < 0.2):
            expected = F.pad(x, pad, mode)
            with lo.patch():
                patched = F.pad(x, pad, mode)
            for out in (lo.pad(x, pad, mode), patched):
                torch.testing.assert_close(out, expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize(
    ("pad", "mode", "message"),
    [
        ((1, 1), "wrap", "expected mode to be one of 'zeros', 'constant'"),
        ((1, 1), ["edge"], "expected each mode to be one of"),
        ((1, 1, 1, 1), ["reflect"], "one mode for each of 2 padded dims, but got 1"),
        ((1, 1), "pole", "'circular' one just inside it, but got none"),
        ((1, 1, 1, 1), ["reflect", "pole"], "just inside it, but got a 'reflect' one"),
        ((0, 0, 1, 1, 1, 1), ["zeros", "circular", "pole"], "to be even, but its size is 3"),
        ((1, 1, 4, 0), ["circular", "pole"], "to add at most 3 to a side"),
        ((1, 1, 0, 3), ["circular", "pole_reflect"], "to add at most 2 to a side"),
        ((2**62, -(2**62)), "symmetric", "to fit in int64"),
    ],
)
def test_errors(pad, mode, message):
    with pytest.raises(RuntimeError, match=message):
        lo.pad(torch.ones(2, 3, 4), pad, mode)


@pytest.mark.parametrize("seed", range(40))
def test_unfold_pads_first_and_fold_is_its_adjoint(seed):
    rng = random.Random(seed)
    (x, weight, _), options = convs.drawn_conv(rng)
    del options["groups"]
    options |= {"kernel_size": weight.shape[2:], "layout": rng.choice(["ncl", "nlc"])}
    sides, modes = options["padding"], options["padding_mode"]
    plain = options | {"padding": 0, "padding_mode": "zeros"}
    expected = lo.unfold(convs.padded(x, sides, modes), **plain)
    assert torch.equal(lo.unfold(x, **options), expected)

    columns, size = torch.randn_like(expected), x.shape[-len(sides) :]
    (sums,) = torch.autograd.grad(expected, x, columns, retain_graph=True)
    (cover,) = torch.autograd.grad(expected, x, torch.ones_like(columns))
    torch.testing.assert_close(lo.fold(columns, size, **options), sums)
    mean = lo.nn.Fold(size, reduce="mean", **options)
    torch.testing.assert_close(mean(columns), sums / cover.clamp(min=1))
    if seed % 8 == 0:
        assert torch.equal(torch.jit.script(mean)(columns), mean(columns))
        assert torch.equal(torch.jit.script(lo.nn.Unfold(**options))(x), expected)


def test_a_half_fold_that_comes_round_rounds_once():
    columns = torch.randn(2, 3 * 25, 36).bfloat16()
    options = {"output_size": 6, "kernel_size": 5, "padding": 2, "padding_mode": "circular"}
    assert_same_bits(lo.fold(columns, **options), lo.fold(columns.float(), **options).bfloat16())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding_mode": ["circular"]}, "one padding_mode for each of 2"),
        ({"padding_mode": ("circular", "pole")}, "just inside it"),
        ({"padding_mode": "reflect", "padding": -1}, "padding to be at least 0"),
        ({"padding_mode": "reflect", "dilation": 9}, "a window to fit"),
    ],
)
def test_window_errors(options, message):
    with pytest.raises(RuntimeError, match=message):
        lo.unfold(torch.ones(1, 4, 4), 2, **options)
    with pytest.raises(RuntimeError, match=message):
        lo.fold(torch.ones(4, 9), 4, 2, **options)


@pytest.mark.parametrize("modes", [("reflect", "replicate"), ("constant", "symmetric")], ids=str)
def test_autocast_does_not_reach_inside_a_pad(backend, device, modes):
    x = torch.randn(2, 3, 4, 5).to(device, torch.float16)
    expected = OPS.pad(x, (1, 2, 2, 1), modes)
    with torch.autocast(device.type, torch.bfloat16):
        assert_same_bits(OPS.pad(x, (1, 2, 2, 1), modes), expected.cpu())
