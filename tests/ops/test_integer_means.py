"""Mean folds of integers, against Python's own exact fractions."""

import random
from fractions import Fraction

import numpy as np
import pytest
import torch
from support import convs
from support.tensors import SIGNED, UNSIGNED, assert_same_bits, random_bits

import torch_layoutops as lo


def exact_mean(columns, pixels, shape):
    """`pixels` has the flat pixel under each cell, counted from 1, or 0 for the padding."""
    terms = [[] for _ in range(np.prod(shape) + 1)]
    for pixel, cell in zip(pixels.flatten().tolist(), columns.flatten().tolist(), strict=True):
        terms[int(pixel)].append(cell)
    means = [round(Fraction(sum(each), len(each) or 1)) for each in terms[1:]]
    return torch.from_numpy(np.array(means, columns.numpy().dtype)).view(shape)


def test_patches_merge_back(backend):
    x = torch.tensor([[200, 201, 202]], dtype=torch.uint8)
    assert_same_bits(lo.fold(lo.unfold(x, (2,)), (3,), (2,), reduce="mean"), x)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED], ids=str)
def test_drawn_windows(dtype, each_backend):
    rng = random.Random(str(dtype))
    for turn in range(16):
        (x, weight, _), options = convs.drawn_conv(rng)
        del options["groups"]
        options |= {"kernel_size": weight.shape[2:], "layout": rng.choice(["ncl", "nlc"])}
        shape, size = x.shape, x.shape[2 - weight.dim() :]
        if turn % 4:
            options["padding_mode"] = "zeros"
            shape, size = ((*each[:-1], each[-1] + 13 * (turn % 3)) for each in (shape, size))
        pixels = lo.unfold(torch.arange(1, np.prod(shape) + 1).view(shape), **options)
        columns = random_bits(pixels.numel(), dtype, turn).view(pixels.shape)
        expected, mean = (
            exact_mean(columns, pixels, shape),
            lo.nn.Fold(size, reduce="mean", **options),
        )
        for _ in each_backend():
            assert_same_bits(mean(columns), expected)
        if turn == 0:
            assert_same_bits(torch.jit.script(mean)(columns), expected)


@pytest.mark.parametrize("dtype", [*SIGNED, *UNSIGNED], ids=str)
@pytest.mark.parametrize("terms", [300, 2**15 - 1, 2**16])
def test_no_sum_overflows(dtype, terms, environment):
    environment()
    for extreme in (torch.iinfo(dtype).min, torch.iinfo(dtype).max):
        cell = torch.tensor([[extreme]], dtype=dtype)
        if terms * terms < 2**20 or (dtype.itemsize <= 2 and terms < 2**15):
            columns = cell.expand(terms, terms)
            assert_same_bits(lo.fold(columns, (1,), (terms,), 1, terms - 1, reduce="mean"), cell)
        ring = {"padding": [(0, terms - 1)], "padding_mode": "circular", "reduce": "mean"}
        assert_same_bits(lo.fold(cell.expand(terms, 1), (1,), (terms,), **ring), cell)


@pytest.mark.parametrize(
    "modes",
    [("pole", "circular"), ("pole_reflect", "circular"), ("reflect", "zeros"), "replicate"],
    ids=str,
)
@pytest.mark.parametrize("layout", ["ncl", "nlc"])
def test_a_large_image_with_a_boundary_widens_only_its_edges(modes, layout):
    shape, options = (1, 2, 90, 100), {"kernel_size": 3, "stride": (2, 1), "padding": (1, (2, 0))}
    options |= {"padding_mode": modes, "layout": layout}
    pixels = lo.unfold(torch.arange(1, np.prod(shape) + 1).view(shape), **options)
    columns = random_bits(pixels.numel(), torch.uint8).view(pixels.shape)
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        mean = lo.fold(columns, shape[2:], reduce="mean", **options)
    assert_same_bits(mean, exact_mean(columns, pixels, shape))
    casts = [event for event in profile.function_events if event.name == "aten::_to_copy"]
    assert max(np.prod(event.input_shapes[0]) for event in casts) < columns.numel() / 4


@pytest.mark.parametrize("mode", ["zeros", "circular"])
def test_bools_have_no_mean(mode):
    with pytest.raises(RuntimeError, match="integer, float or complex input for 'mean'"):
        lo.fold(torch.ones(2, 2, dtype=torch.bool), (3,), (2,), reduce="mean", padding_mode=mode)
