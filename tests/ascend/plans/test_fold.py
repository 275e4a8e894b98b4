"""Plans for col2im and im2col at sizes that no test can allocate. No kernel runs here."""

import itertools
import random
from dataclasses import replace
from math import prod

import pytest
import torch

from torch_layoutops._backends.ascend.choice import plan_windows
from torch_layoutops._backends.ascend.common.chips import chip_named
from torch_layoutops._backends.ascend.common.structs import BOX_DIMS, WINDOW_RANK
from torch_layoutops._backends.ascend.gather import plan as gather
from torch_layoutops._backends.ascend.gather.structs import FOLD_SCRATCH_BYTES
from torch_layoutops._geometry.windows import unfold_windows

A2, A950 = chip_named("Ascend910B1"), chip_named("Ascend950PR_9599")
FAR = 2**61

# (batch, channels), then (size, kernel, dilation, before, after, stride) for each spatial dim.
HUGE = {
    "many planes": ((2**20, 2**13), (28, 3, 1, 1, 1, 2), (28, 3, 1, 1, 1, 2)),
    "one row": ((1, 1), (2**40 + 1, 5, 1, 2, 1, 2)),
    "one plane": ((1, 1), (2**20 + 3, 7, 1, 3, 3, 3), (2**17, 3, 2, 2, 0, 1)),
    "volume": ((2, 3), *[(2000, 3, 1, 1, 1, 2)] * 3),
    "long kernel": ((1, 2), (2**35, 2**34, 1, 0, 0, 2**33)),
    "long hops": ((3, 1), (2**36, 1024, 1, 512, 512, 256)),
    "far taps and far windows": ((1, 1), (2**40, 3, 2**33 + 1, 0, 0, 2**31 - 1)),
    "absurd stride": ((2, 2), (2**33, 3, 1, FAR + 1, FAR, FAR)),
    "absurd dilation": ((2, 2), (2**33, 3, FAR, FAR + 1, FAR, 2)),
    "all absurd": ((1, 2), *[(9, 2, FAR - 3, FAR, FAR, FAR + 2)] * 3),
}


def windows_of(leading, *axes, reduce="sum", layout="ncl"):
    size, kernel, dilation, _, _, stride = zip(*axes, strict=True)
    padding = tuple(side for axis in axes for side in axis[3:5])
    return unfold_windows((*leading, *size), kernel, dilation, padding, stride, reduce, layout)


def unravel(index, sizes):
    digits = []
    for size in reversed(sizes):
        index, digit = divmod(index, size)
        digits.append(digit)
    return digits[::-1]


def ravel(digits, sizes):
    return sum(digit * prod(sizes[at + 1 :]) for at, digit in enumerate(digits))


def pixel_under(windows, column):
    """From the definition of im2col; None in the padding."""
    axes = windows.axes
    sizes = [
        windows.batch * windows.channels,
        *(a.kernel for a in axes),
        *(a.windows for a in axes),
    ]
    plane, *rest = unravel(column, sizes)
    for axis, tap, window in zip(axes, rest, rest[len(axes) :], strict=False):
        pixel = window * axis.stride + tap * axis.dilation - axis.before
        if not 0 <= pixel < axis.size:
            return None
        plane = plane * axis.size + pixel
    return plane


def columns_over(windows, pixel):
    """From the definition of col2im. Offsets ascend as taps do."""
    axes = windows.axes
    plane, *pixels = unravel(pixel, [windows.batch * windows.channels, *(a.size for a in axes)])
    pairs = []
    for a, index in zip(axes, pixels, strict=True):
        padded = index + a.before
        if a.kernel < a.windows:
            tried = [(k, (padded - k * a.dilation) // a.stride) for k in range(a.kernel)]
        else:
            tried = [((padded - w * a.stride) // a.dilation, w) for w in range(a.windows)]
        hits = [(k, w) for k, w in tried if k * a.dilation + w * a.stride == padded]
        pairs.append([(k, w) for k, w in hits if 0 <= k < a.kernel and 0 <= w < a.windows])
    sizes = [0, *(a.kernel for a in axes), *(a.windows for a in axes)]
    return sorted(
        ravel([plane, *(k for k, _ in picks), *(w for _, w in picks)], sizes)
        for picks in itertools.product(*pairs)
    )


def gm_offset(tiling, box, reading, cell):
    """Where a cell of a box lies in its tensor, as the structs describe it; None if nowhere."""
    counters = unravel(reading, tiling.counts)
    starts = []
    for axis in box.axes:
        moved = zip(axis.start.moves, counters[axis.start.slot :: BOX_DIMS], strict=True)
        start, remainder = divmod(axis.start.origin + sum(m * c for m, c in moved), axis.divisor)
        if remainder:
            return None
        starts.append(start)
    indices = [start * axis.inner for start, axis in zip(starts, box.axes, strict=True)]
    for loop in sorted(box.loops, key=lambda loop: (-loop.ub_pitch_elems, -loop.extent)):
        if loop.step:
            turn, cell = divmod(cell, loop.ub_pitch_elems)
            indices[loop.axis] += turn * loop.step
            if turn >= loop.extent:
                return None
    placed = list(zip(indices, box.axes, strict=True))
    if cell or not all(0 <= index < axis.size * axis.inner for index, axis in placed):
        return None
    return sum(index * axis.gm_pitch_elems for index, axis in placed)


def source_cells(tiling, cell, itemsize):
    """The cells of the source box that the table gives a cell of the target, pass by pass."""
    copies, cell = divmod(cell, tiling.seed_elems)
    sums = [0] * WINDOW_RANK + [copies * tiling.seed_shift_bytes]
    for digit in tiling.digits.digits:
        value, cell = divmod(cell, digit.ub_pitch_elems)
        sums[digit.axis] += value * digit.weight
    parts = []
    for lookup, coordinate in zip(tiling.lookups, sums, strict=False):
        chunked, reached = lookup.chunked, lookup.reached
        total = lookup.origin + coordinate
        assert abs(total) < 2**21  # beyond which the kernel's division is not exact
        tried = [
            (c, *divmod(total - c * chunked.step, reached.step)) for c in range(chunked.extent)
        ]
        hits = [(c, r) for c, r, remainder in tried if not remainder and 0 <= r < reached.extent]
        assert len(hits) <= lookup.passes
        offsets = [c * chunked.pitch_bytes + r * reached.pitch_bytes for c, r in hits]
        parts.append(offsets[::-1] if lookup.descending else offsets)
    return [(sums[-1] + sum(picks)) // itemsize for picks in itertools.product(*parts)]


@pytest.mark.parametrize("chip", [A2, A950], ids=["A2", "950"])
@pytest.mark.parametrize("fold", [True, False], ids=["col2im", "im2col"])
@pytest.mark.parametrize("name", HUGE)
def test_sampled_cells_have_the_right_terms(name, fold, chip):
    windows = windows_of(*HUGE[name])
    (plan,) = gather.offer(windows, torch.float32, chip, fold).launches()
    tiling, rng = plan.tiling, random.Random(0)
    assert bytes(plan.tiling)  # every field fits its C++ type
    output_elems = prod(windows.image_shape if fold else windows.columns_shape)
    # Enough tiles, and no more work than the tensors themselves account for.
    assert output_elems / tiling.target.ub_elems <= tiling.tiles <= 8 * output_elems
    assert tiling.steps <= prod(min(a.kernel, a.windows) + 1 for a in windows.axes)
    checked = 0
    for tile in [0, tiling.tiles - 1, *(rng.randrange(tiling.tiles) for _ in range(20))]:
        first = tile * tiling.steps
        for cell in [0, *(rng.randrange(tiling.target.ub_elems) for _ in range(3))]:
            output = gm_offset(tiling, tiling.target, first, cell)
            if output is None:
                continue
            terms = [
                gm_offset(tiling, tiling.source, first + step, source)
                for step in range(tiling.steps)
                for source in source_cells(tiling, cell, 4)
            ]
            expected = columns_over(windows, output) if fold else [pixel_under(windows, output)]
            assert [t for t in terms if t is not None] == [t for t in expected if t is not None]
            checked += 1
    assert checked >= 10


@pytest.mark.parametrize("name", HUGE)
def test_the_chosen_plan_fits_a_launch(name):
    for chip, fold in itertools.product((A2, A950), (True, False)):
        (launch,) = plan_windows(windows_of(*HUGE[name]), torch.bfloat16, chip, fold)
        assert len(bytes(launch.tiling)) <= 4096


@pytest.mark.parametrize("name", HUGE)
def test_buffers_fit_with_mean_and_tokens(name):
    windows = windows_of(*HUGE[name], reduce="mean", layout="nlc")
    for fold, image in ((True, "target"), (False, "source")):
        (launch,) = gather.offer(windows, torch.bfloat16, A2, fold).launches()
        tiling = launch.tiling
        assert bytes(launch.tiling)
        queues_bytes = 2 * 2 * (tiling.source.ub_elems + tiling.target.ub_elems)
        table_bytes = 4 * tiling.passes * tiling.target.ub_elems
        divisors_bytes = 4 * getattr(tiling, image).ub_elems
        assert FOLD_SCRATCH_BYTES + queues_bytes + table_bytes + divisors_bytes < A2.ub_bytes


@pytest.mark.parametrize("cores", [1, 8, 40, 72])
def test_one_plane_keeps_every_core_busy(cores):
    windows = windows_of((1, 1), (720, 3, 1, 1, 1, 1), (1440, 3, 1, 1, 1, 1))
    for fold in (True, False):
        assert (
            plan_windows(windows, torch.float32, replace(A2, vector_cores=cores), fold)[0].blocks
            == cores
        )


def test_a_forced_kernel_runs_wherever_it_can(monkeypatch):
    windows = unfold_windows((8, 64, 28, 28), (3, 3), (1, 1), (1, 1), (2, 2))

    def chosen(forced, fold):
        monkeypatch.setenv("LAYOUTOPS_ASCEND_KERNEL", forced)
        return plan_windows(windows, torch.float32, A950, fold)[0].kernel

    assert [chosen(name, True) for name in ("gather", "Lanes")] == ["col2im_f32", "lanes_b32"]
    assert chosen("pad", False) == chosen("", False)
    with pytest.raises(RuntimeError, match="LAYOUTOPS_ASCEND_KERNEL to be one of"):
        chosen("quickest", True)
