"""Ascend reorder plans that are too large to run, checked by arithmetic."""

import itertools
import math

import pytest

from torch_layoutops._backends.ascend.choice import plan_reorder
from torch_layoutops._backends.ascend.common.chips import chip_named
from torch_layoutops._geometry.formats import transdata_reorder
from torch_layoutops._geometry.nests import dense_strides

SOCS = ["Ascend910B1", "Ascend910B4", "Ascend950PR_9599"]


@pytest.fixture(autouse=True)
def without_lanes(monkeypatch):
    """That kernel has tests of its own, and would take many of these shapes."""
    monkeypatch.setenv("LAYOUTOPS_ASCEND_KERNEL", "reorder")


def plans(shape, itemsize, plain, blocked, chip):
    """The launches, input size and output size of packing, and then of unpacking."""
    pack = transdata_reorder(shape, itemsize, plain, blocked, None, 1, None, "stacked")
    stored = pack.output_shape
    unpack = transdata_reorder(stored, itemsize, blocked, plain, shape, 1, None, "stacked")
    for reorder, src, dst in ((pack, shape, stored), (unpack, stored, shape)):
        launches = plan_reorder(reorder, dense_strides(src), itemsize, chip)
        yield launches, math.prod(src), math.prod(dst)


def moved(dma, counts):
    """The instructions and the elements of one tile's load or store."""
    if 0 in counts:
        return 0, 0
    instructions = math.prod(n for axis, n in enumerate(counts) if dma.looped_axes >> axis & 1)
    rows, length = (s.first + (counts[s.axis] - 1) * s.step for s in (dma.rows, dma.length_elems))
    return instructions, instructions * rows * length


def piece_sizes(axis, end):
    return [max(0, min(axis.tile, end - i * axis.tile)) for i in range(axis.pieces)]


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize(
    ("shape", "plain", "blocked"),
    [
        ((3, 35, 40_000, 40_001), "NCHW", "NC1HWC0"),
        ((1, 3, 70_001, 70_001), "NCHW", "NC1HWC0"),  # even one plane is past 2^32
        ((70_001, 70_003), "ND", "FRACTAL_NZ"),
        ((2, 2**33 + 5), "ND", "FRACTAL_NZ"),
        ((30_001, 20_001, 3, 3), "NCHW", "FRACTAL_Z"),
    ],
)
def test_sizes_past_32_bits(shape, plain, blocked, itemsize, soc):
    assert math.prod(shape) > 2**32
    for (launch,), src_elems, dst_elems in plans(shape, itemsize, plain, blocked, chip_named(soc)):
        assert len(bytes(launch.tiling)) <= 4096  # packing raises if a field overflows
        cells = copied = last_read = last_written = 0
        for box in launch.tiling.boxes:
            program = launch.tiling.programs[box.program]
            axes = program.axes
            assert program.tiles == math.prod(axis.pieces for axis in axes)
            assert all((a.pieces - 1) * a.tile < a.extent <= a.pieces * a.tile for a in axes)
            tile = [axis.tile for axis in axes]
            assert moved(program.store, tile)[1] == math.prod(tile)
            cells += math.prod(axis.extent for axis in axes)
            copied += math.prod(axis.valid for axis in axes)
            read = box.src_offset_elems + sum((a.valid - 1) * a.src_stride for a in axes)
            written = box.dst_offset_elems + sum((a.extent - 1) * a.dst_stride for a in axes)
            last_read, last_written = max(last_read, read), max(last_written, written)
        assert (cells, copied, last_written) == (dst_elems, math.prod(shape), dst_elems - 1)
        assert math.prod(shape) - 1 <= last_read < src_elems


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize(
    ("shape", "plain", "blocked"),
    [
        ((5, 100, 65, 67), "NCHW", "NC1HWC0"),
        ((70, 1280, 5, 5), "NCHW", "NC1HWC0"),
        ((1, 700, 901, 3), "NHWC", "NC1HWC0"),
        ((3, 48, 10, 40, 40), "NCDHW", "NDC1HWC0"),
        ((650, 390, 3, 3), "NCHW", "FRACTAL_Z"),
        ((3, 3, 3, 320, 320), "DHWCN", "FRACTAL_Z_3D"),
        ((3, 1001, 777), "ND", "FRACTAL_NZ"),
    ],
)
def test_large_inputs_take_one_even_pass(shape, plain, blocked, itemsize, soc):
    chip = chip_named(soc)
    for (launch,), src_elems, dst_elems in plans(shape, itemsize, plain, blocked, chip):
        by_core, instructions = [0] * chip.vector_cores, 0
        cores = itertools.cycle(range(launch.blocks))
        for box in launch.tiling.boxes:
            program = launch.tiling.programs[box.program]
            axes = program.axes[::-1]  # the first axis varies fastest
            loads = itertools.product(*(piece_sizes(axis, axis.valid) for axis in axes))
            stores = itertools.product(*(piece_sizes(axis, axis.extent) for axis in axes))
            for loaded, stored, core in zip(loads, stores, cores, strict=False):
                for dma, counts in ((program.load, loaded), (program.store, stored)):
                    issued, elems = moved(dma, counts[::-1])
                    instructions += issued
                    by_core[core] += elems
        assert math.prod(shape) + dst_elems <= sum(by_core) <= 1.15 * (src_elems + dst_elems)
        # The cores share GM's rate, and one pipe can take 1.54 times a core's share of it. A
        # plan within 1.15 times GM's time ends the search.
        assert max(by_core) <= 1.15 * 1.54 * sum(by_core) / chip.vector_cores
        # From here on, the fixed cycles of a DMA instruction are a fifth of its time at most.
        assert sum(by_core) * itemsize / instructions >= 2560
