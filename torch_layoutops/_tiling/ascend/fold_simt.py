"""Plans for the SIMT col2im of the Ascend 950: a thread gathers the sum of one pixel."""

from math import prod

import torch

from ..._geometry.windows import WindowAxis, Windows
from .chips import BLOCK_BYTES, Chip
from .fold_boxes import div_up
from .fold_cuts import canonical
from .fold_structs import FOLD_THREADS, FoldDivisor, FoldSimtAxis, FoldSimtTiling
from .structs import Launch

SUM_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}

# Division by a magic number adds two 32-bit terms, and their sum wraps for a larger dividend.
_MAX_DIVIDEND = 2**31 - 1
_WARP_THREADS = 32


def divisor(value: int) -> FoldDivisor:
    shift = (value - 1).bit_length()
    return FoldDivisor(value, ((2**shift - value) << 32) // value + 1, shift)


def fits_simt(windows: Windows) -> bool:
    """Whether every index can be divided by a magic number, and the result is a plain sum.

    A mean needs correctly rounded division, which only the vector unit documents.
    """
    padded = (axis.before + axis.size + axis.after for axis in windows.axes)
    largest = max(prod(windows.image_shape), prod(windows.columns_shape), *padded)
    return largest <= _MAX_DIVIDEND and not windows.mean


def plan_col2im_simt(windows: Windows, dtype: torch.dtype, chip: Chip) -> Launch:
    axes = windows.axes
    taps, places = prod(a.kernel for a in axes), prod(a.windows for a in axes)
    tap_pitch, window_pitch = (1, windows.channels * taps) if windows.tokens else (places, 1)
    image_elems = prod(windows.image_shape)
    # No more threads than the rounds of the loop need, so that the last round is nearly full.
    rounds = div_up(image_elems, chip.vector_cores * FOLD_THREADS)
    threads = div_up(image_elems, chip.vector_cores * rounds * _WARP_THREADS) * _WARP_THREADS
    tiling = FoldSimtTiling(
        image_elems=image_elems,
        threads=threads,
        rank=len(axes),
        plane=divisor(prod(a.size for a in axes)),
        channels=divisor(windows.channels),
        batch_pitch_elems=windows.channels * taps * places,
        channel_pitch_elems=taps * tap_pitch,
        axes=tuple(
            _axis(canonical(axis), axes[dim + 1 :], tap_pitch, window_pitch)
            for dim, axis in enumerate(axes)
        ),
    )
    blocks = min(chip.vector_cores, div_up(image_elems, threads))
    tiling_bytes = div_up(len(bytes(tiling)), BLOCK_BYTES) * BLOCK_BYTES
    return Launch(f"col2im_simt_{SUM_NAMES[dtype]}", blocks, tiling, tiling_bytes)


def _axis(
    axis: WindowAxis, inner: tuple[WindowAxis, ...], tap_pitch: int, window_pitch: int
) -> FoldSimtAxis:
    taps = (axis.dilation, axis.kernel, tap_pitch * prod(a.kernel for a in inner))
    windows = (axis.stride, axis.windows, window_pitch * prod(a.windows for a in inner))
    # Walking the index with the longer step visits the fewest candidates.
    descending = axis.stride > axis.dilation
    major_step, major_count, major_pitch = windows if descending else taps
    minor_step, minor_count, minor_pitch = taps if descending else windows
    return FoldSimtAxis(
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
