"""Chooses among the kernels that can take a call, by their estimates."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import NamedTuple

import torch

from ..._geometry.checks import Shape
from ..._geometry.layouts import Reorder
from ..._geometry.nests import boxes, dense_strides
from ..._geometry.padding import Padding
from ..._geometry.windows import Windows
from .common.chips import Chip
from .common.offers import Offer
from .common.rates import good_enough_cycles
from .common.records import Launch
from .gather import plan as gather
from .lanes import layouts as lanes_layouts
from .lanes import pads as lanes_pads
from .lanes import windows as lanes_windows
from .pad import plan as pad
from .pad.axes import is_padded, merged_axes, widened
from .reorder import plan as reorder

KERNELS = "gather", "lanes", "pad", "reorder"
Launches = tuple[Launch, ...]
_MOVED = {1: torch.int8, 2: torch.int16, 4: torch.int32}


class _Candidate(NamedTuple):
    kernel: str
    plan: Callable[[], Offer | None]  # None if the kernel cannot take the call
    hoped_cycles: float = 0  # planning takes time, so it is not asked once another has so few


def _choose(*candidates: _Candidate) -> Launches:
    """One of them must take every call."""
    forced = os.environ.get("LAYOUTOPS_ASCEND_KERNEL", "").lower()
    if forced and forced not in KERNELS:
        raise RuntimeError(
            f"expected LAYOUTOPS_ASCEND_KERNEL to be one of {KERNELS} or unset, got {forced!r}"
        )
    name, best = "", Offer(inf, tuple)
    for kernel, plan, hoped_cycles in candidates:
        asked = kernel == forced or best.cycles > hoped_cycles
        if asked and (offer := plan()) and (kernel == forced or offer.cycles < best.cycles):
            name, best = kernel, offer
            if kernel == forced:
                break
    return tuple([replace(each, chosen=(name, best.cycles)) for each in best.launches()])


def plan_windows(
    windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool, channels_last: bool = False
) -> Launches:
    """A col2im, or else an im2col. `channels_last` is the order of its image in memory."""
    call = windows, dtype, chip, fold, channels_last
    return _choose(
        _Candidate("lanes", partial(lanes_windows.offer, *call)),
        _Candidate("gather", partial(gather.offer, *call), gather.hoped_cycles(*call[:3])),
    )


def _pad_or_gradient(call: pad.PadCall) -> Launches:
    def by_lanes() -> Offer | None:
        in_order = not call.sums or list(call.sum_order) == sorted(call.sum_order)
        if call.fill_bits or not in_order or any(grain > 1 for _, grain in call.merged):
            return None
        axes = [axis for axis, _ in call.merged]
        first = next((i for i, axis in enumerate(axes) if is_padded(axis)), len(axes))
        return lanes_pads.offer(axes[first - 1 :], call.dtype, call.sums, call.chip)

    return _choose(
        _Candidate("pad", partial(pad.offer, call)),
        _Candidate("lanes", by_lanes, good_enough_cycles(call.traffic_bytes, call.chip.rates)),
    )


def plan_pad(
    padding: Padding, dims: Shape, fill: bytes, alignment_bytes: int, chip: Chip
) -> Launches:
    """Pad a dense tensor whose dims are stored in the order `dims`, outermost first.

    `fill` is one element. `alignment_bytes` (1, 2 or 4) divides the input's address.
    """
    # Gather moves as many wide elements a cycle as narrow ones.
    axes, sum_order = merged_axes(padding, dims)
    axes, factor = widened(axes, max(1, alignment_bytes // len(fill)))
    fill_bits = int.from_bytes(fill * (4 // len(fill)), "little")
    dtype = _MOVED[len(fill) * factor]
    return _pad_or_gradient(pad.PadCall(axes, sum_order, dtype, False, fill_bits, chip))


def plan_pad_gradient(padding: Padding, dims: Shape, dtype: torch.dtype, chip: Chip) -> Launches:
    """Sum a dense gradient whose dims are stored in the order `dims`, outermost first."""
    return _pad_or_gradient(pad.PadCall(*merged_axes(padding, dims), dtype, True, 0, chip))


def plan_reorder(move: Reorder, strides: Shape, itemsize: int, chip: Chip) -> Launches:
    """`strides` are the input's, in elements."""
    is_dense = strides == dense_strides(move.src.shape)
    own_bytes = (prod(move.src.shape) + prod(move.dst.shape)) * itemsize
    return _choose(
        _Candidate(
            "lanes", lambda: lanes_layouts.offer(move, itemsize, chip) if is_dense else None
        ),
        _Candidate(
            "reorder",
            lambda: reorder.offer(boxes(move, strides), itemsize, chip),
            good_enough_cycles(own_bytes, chip.rates),
        ),
    )
