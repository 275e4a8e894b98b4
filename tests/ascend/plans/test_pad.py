"""Plans for the NPU's pad kernels, at sizes that no test could run."""

import random
from itertools import pairwise
from math import prod

import numpy as np
import pytest
import torch

from torch_layoutops._backends.ascend.choice import plan_pad, plan_pad_gradient
from torch_layoutops._backends.ascend.common.chips import chip_named
from torch_layoutops._geometry.padding import forward_padding

CHIPS = [chip_named("Ascend910B1"), chip_named("Ascend910B4"), chip_named("Ascend950", 72)]

HUGE = [
    ((2**33 + 5,), (3, 4)),
    ((2**27, 8, 8), (1, 1, 1, 1)),
    ((70_001, 70_003), (-5, 9, 2, -1)),
    ((3, 2**32 + 1), (1, 1, 1, 1)),
    ((2, 2000, 2001, 2002), (1, 2, 3, 4, 5, 6)),
    ((3,), (2**40, 2**41)),
    ((5, 7), (1, 1, 2**50, 0)),
    ((2**40, 5), (0, 2**20)),
]


@pytest.fixture(autouse=True)
def without_lanes(monkeypatch):
    """That kernel has tests of its own, and would take many of these shapes."""
    monkeypatch.setenv("LAYOUTOPS_ASCEND_KERNEL", "pad")


def plan(shape, pad, chip, backward, dtype=torch.float32):
    padding = forward_padding("pad", shape, pad, ("circular",) * (len(pad) // 2))
    dims = tuple(range(len(shape)))
    if backward:
        return plan_pad_gradient(padding, dims, dtype, chip)[0]
    return plan_pad(padding, dims, bytes(dtype.itemsize), 4, chip)[0]


def padded_shape(shape, pad):
    sums = [before + after for before, after in zip(pad[::2], pad[1::2], strict=True)]
    return [n + s for n, s in zip(shape[::-1], sums + [0] * len(shape), strict=False)][::-1]


def source_of(shape, pad, cell):
    """The flat input index that a flat output index reads: crop, then wrap."""
    source, stride = 0, 1
    for dim, size in enumerate(reversed(shape)):
        before, after = pad[2 * dim : 2 * dim + 2] or (0, 0)
        cell, index = divmod(cell, size + before + after)
        kept = range(max(-before, 0), size + min(after, 0))
        source += kept[(index - max(before, 0)) % len(kept)] * stride
        stride *= size
    return source


def planned_terms(launch, cell):
    """For each axis, the source offsets that PadAxisMap's docstring gives a destination cell."""
    offsets = []
    for axis in reversed(launch.tiling.walk.axes):
        cell, index = divmod(cell, axis.extent)
        residue = (index - axis.lo + axis.phase) % axis.period
        terms = (x.terms for x in axis.sums if 0 <= axis.base + residue - x.home < x.count)
        count = next(terms, 1) if axis.lo <= index < axis.hi else 0
        first, step = (n * axis.src_stride_elems for n in (axis.base + residue, axis.period))
        offsets.append(range(first, first + count * step, step))
    return offsets


def share_cells(launch):
    unit_elems = getattr(launch.tiling, "dst_unit_elems", 1)
    return [unit * unit_elems for unit in launch.tiling.walk.shares]


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: f"{chip.vector_cores} cores")
@pytest.mark.parametrize(("shape", "pad"), HUGE, ids=str)
def test_offsets_past_32_bits(shape, pad, chip):
    there, back = plan(shape, pad, chip, False), plan(shape, pad, chip, True)
    cells = prod(padded_shape(shape, pad))
    assert cells > 2**32
    rng = random.Random(0)
    for cell in (0, 2**31, 2**32, cells - 1, *(rng.randrange(cells) for _ in range(20))):
        source = source_of(shape, pad, cell)
        assert sum(offset for (offset,) in planned_terms(there, cell)) == source
        terms = planned_terms(back, source)
        for pick in (0, -1):
            assert source_of(shape, pad, sum(axis[pick] for axis in terms)) == source
    for launch, written in ((there, cells), (back, prod(shape))):
        bounds = share_cells(launch)
        assert (bounds[0], bounds[-1], len(bounds)) == (0, written, launch.blocks + 1)
        assert bounds == sorted(bounds)
        # Packing refuses a value that overflows its field. The rest shows that nothing grew.
        assert len(bytes(launch.tiling)) < 3072
        assert len(repr(launch)) < 4096


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: f"{chip.vector_cores} cores")
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize(
    ("shape", "pad"),
    [
        ((600_001,), (1, 1)),
        ((600_001,), (300_000, 0)),
        ((3, 200_003), (2, 2, 1, 1)),
        ((777, 777), (1, 1, 300, 300)),
        ((100, 75, 75), (1, 1, 1, 1)),
        ((50, 11_000), (3, 3)),
        ((82, 82, 82), (1, 1, 1, 1, 1, 1)),
    ],
    ids=str,
)
def test_every_core_moves_about_as_much(shape, pad, backward, chip):
    widths = [(0, 0)] * len(shape) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    sources = np.pad(np.arange(prod(shape)).reshape(shape), widths[-len(shape) :], "wrap").ravel()
    traffic = 1 + (np.bincount(sources) if backward else np.ones_like(sources))
    bounds = share_cells(plan(shape, pad, chip, backward))
    busiest = max(traffic[begin:end].sum() for begin, end in pairwise(bounds))
    assert busiest <= 1.25 * traffic.sum() / chip.vector_cores


@pytest.mark.parametrize(
    ("shape", "pad", "kernel"),
    [
        ((2560, 8, 8), (1, 1, 1, 1), "pad_gather_b16"),
        ((2560, 8, 8), (2, 2, 1, 1), "pad_gather_b32"),  # pairs move together
        ((720, 1440), (1, 1), "pad_gather_b16"),
        ((3,), (0, 70_000), "pad_gather_b16"),
        ((70_001,), (1, 1), "pad_stream_b16"),
        ((900, 4001), (1, -3990), "pad_stream_b16"),  # whole rows would be loaded for nothing
        ((64, 32, 640), (0, 0, 1, 1), "pad_stream_b32"),
    ],
    ids=str,
)
def test_choice_of_kernel(shape, pad, kernel):
    assert plan(shape, pad, CHIPS[0], False, torch.float16).kernel == kernel


@pytest.mark.parametrize(("rows", "streams"), [(3000, False), (3100, True)])
def test_only_a_source_larger_than_l2_passes_it_by(monkeypatch, rows, streams):
    monkeypatch.setenv("LAYOUTOPS_ASCEND_KERNEL", "pad")
    padding = forward_padding("pad", (rows, 16384), (1, 1), ("circular",))
    (launch,) = plan_pad(padding, (0, 1), bytes(4), 4, chip_named("Ascend910B1"))
    assert launch.tiling.walk.streams == streams


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: f"{chip.vector_cores} cores")
def test_small_globes_go_by_lanes(monkeypatch, chip):
    """The gathering kernel would take each plane, and each row across a pole, by itself."""
    monkeypatch.delenv("LAYOUTOPS_ASCEND_KERNEL")
    padding = forward_padding("pad", (20_000, 8, 16), (2, 2, 2, 2), ("circular", "pole"))
    assert plan_pad(padding, (0, 1, 2), bytes(4), 4, chip)[0].kernel == "lanes_b32"
    assert plan_pad_gradient(padding, (0, 1, 2), torch.float32, chip)[0].kernel == "lanes_b32"
