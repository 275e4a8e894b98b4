"""Plans for the SIMT col2im of the Ascend 950: a thread gathers the sum of one pixel."""

from math import prod

import torch

from ...._geometry.checks import ceil_div
from ...._geometry.windows import WindowAxis, Windows, canonical
from ..common.chips import BLOCK_BYTES, Chip
from ..common.estimate import IDLE, Pipe, launch_cycles
from ..common.offers import Offer, type_name
from ..common.rates import Rates
from ..common.records import Launch
from .structs import SIMT_THREADS, SimtAxis, SimtDivisor, SimtTiling

# Division by a magic number adds two 32-bit terms, and their sum wraps for a larger dividend.
_MAX_DIVIDEND = 2**31 - 1
_WARP_THREADS = 32
_LINE_BYTES = 128
_CACHE_WASTE = 1.15  # lines at the ends of a core's runs are fetched by its neighbours too


def divisor(value: int) -> SimtDivisor:
    shift = (value - 1).bit_length()
    return SimtDivisor(value, ((2**shift - value) << 32) // value + 1, shift)


def _fits(windows: Windows) -> bool:
    """Whether every index can be divided by a magic number, and the result is a plain sum.

    A mean needs correctly rounded division, which only the vector unit documents.
    """
    padded = (axis.before + axis.size + axis.after for axis in windows.axes)
    largest = max(prod(windows.image_shape), prod(windows.columns_shape), *padded)
    return largest <= _MAX_DIVIDEND and not windows.mean


def _pitches(windows: Windows) -> tuple[int, int]:
    """Of the columns: from tap to tap, and from window to window."""
    taps, places = prod(a.kernel for a in windows.axes), prod(a.windows for a in windows.axes)
    return (1, windows.channels * taps) if windows.tokens else (places, 1)


def _grouping(windows: Windows, itemsize: int, rates: Rates) -> tuple[float, int]:
    """The cycles of a warp's accesses for each pixel, and the periods that it takes together.

    The pixels of one period read neighbouring taps, and those of one phase neighbouring windows.
    Whichever lie closer in the columns should go to neighbouring threads, but the writes want runs.
    """
    axis, (tap_pitch, window_pitch) = canonical(windows.axes[-1]), _pitches(windows)
    reads = prod(
        min(ceil_div(a.kernel * a.dilation, a.stride), a.kernel, a.windows) for a in windows.axes
    )

    def lines(count: int, pitch: int) -> float:
        return min(count, 1 + (count - 1) * pitch * itemsize / _LINE_BYTES)

    def access(*ways: tuple[int, int]) -> float:
        return max(rates.warp_cycles, rates.warp_line_cycles * prod(lines(*way) for way in ways))

    options = []
    for shift in range(_WARP_THREADS.bit_length()):
        row_slots = (
            ceil_div(axis.size, axis.stride << shift) * (axis.stride << shift)
            if shift
            else axis.size
        )
        phases = min(_WARP_THREADS >> shift, axis.stride)
        periods = _WARP_THREADS // phases
        cycles = reads * access((phases, tap_pitch), (periods, window_pitch))
        cycles += access((phases, 1), (periods, axis.stride))
        if prod(windows.image_shape) // axis.size * row_slots <= _MAX_DIVIDEND:
            options.append((cycles / _WARP_THREADS * row_slots / axis.size, shift))
    return min(options)


def offer(windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool) -> Offer | None:
    if not (fold and chip.simt and _fits(windows)):
        return None
    image, columns = prod(windows.image_shape), prod(windows.columns_shape)
    accesses = image * _grouping(windows, dtype.itemsize, chip.rates)[0] / chip.vector_cores
    gm_bytes = _CACHE_WASTE * (image + columns) * dtype.itemsize
    cycles = launch_cycles(gm_bytes, IDLE, Pipe(0, accesses), IDLE, chip.rates)
    return Offer(cycles, lambda: (launch_for(windows, dtype, chip),))


def launch_for(windows: Windows, dtype: torch.dtype, chip: Chip) -> Launch:
    axes = windows.axes
    taps, places = prod(a.kernel for a in axes), prod(a.windows for a in axes)
    tap_pitch, window_pitch = _pitches(windows)
    row, shift = canonical(axes[-1]), _grouping(windows, dtype.itemsize, chip.rates)[1]
    group = row.stride << shift if shift else 1
    row_slots = ceil_div(row.size, group) * group
    slots = prod(windows.image_shape) // row.size * row_slots
    # No more threads than the rounds of the loop need, so that the last round is nearly full.
    rounds = ceil_div(slots, chip.vector_cores * SIMT_THREADS)
    threads = ceil_div(slots, chip.vector_cores * rounds * _WARP_THREADS) * _WARP_THREADS
    tiling = SimtTiling(
        slots=slots,
        threads=threads,
        rank=len(axes),
        row_slots=divisor(row_slots),
        group=divisor(group),
        group_shift=shift,
        period=row.stride,
        row_elems=row.size,
        plane=divisor(prod(a.size for a in axes)),
        channels=divisor(windows.channels),
        batch_pitch_elems=windows.channels * taps * places,
        channel_pitch_elems=taps * tap_pitch,
        axes=tuple(
            _axis(canonical(axis), axes[dim + 1 :], tap_pitch, window_pitch)
            for dim, axis in enumerate(axes)
        ),
    )
    blocks = min(chip.vector_cores, ceil_div(slots, threads))
    tiling_bytes = ceil_div(len(bytes(tiling)), BLOCK_BYTES) * BLOCK_BYTES
    return Launch(f"col2im_simt_{type_name(dtype, True)}", blocks, tiling, tiling_bytes)


def _axis(
    axis: WindowAxis, inner: tuple[WindowAxis, ...], tap_pitch: int, window_pitch: int
) -> SimtAxis:
    taps = (axis.dilation, axis.kernel, tap_pitch * prod(a.kernel for a in inner))
    windows = (axis.stride, axis.windows, window_pitch * prod(a.windows for a in inner))
    # Walking the index with the longer step visits the fewest candidates.
    descending = axis.stride > axis.dilation
    major_step, major_count, major_pitch = windows if descending else taps
    minor_step, minor_count, minor_pitch = taps if descending else windows
    return SimtAxis(
        pixel_pitch=divisor(prod(a.size for a in inner)),
        major_step=divisor(major_step),
        minor_step=divisor(minor_step),
        before=axis.before,
        major_last=major_count - 1,
        minor_reach=(minor_count - 1) * minor_step,
        major_pitch_elems=major_pitch,
        minor_pitch_elems=minor_pitch,
        descending=descending,
    )
