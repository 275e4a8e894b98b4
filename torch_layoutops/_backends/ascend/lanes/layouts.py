"""Packing and unpacking on the lanes kernel, for an axis that ends inside a block.

The reorder kernel moves such ends apart, a few bytes a row, which Atlas A2 does up to hundreds of
times slower than whole blocks. Here the blocks are the windows of an unfold, or of a fold that
only copies, and the plain tensor is the image.
"""

from itertools import pairwise
from math import prod

import torch

from ...._geometry.layouts import BLOCK, LANE, Layout, Reorder
from ...._geometry.windows import WindowAxis
from ..common.chips import Chip
from ..common.offers import Offer
from ..common.structs import BOX_DIMS
from .plan import cheapest, element_for
from .windows import Problem, designs


def _is_plain(layout: Layout) -> bool:
    return all(split.lanes == 1 for split in layout.splits)


def _as_windows(plain: Layout, packed: Layout) -> tuple[list[WindowAxis], list[tuple[int, bool]]]:
    """The dims in the plain tensor's order, and the packed one's axes as a Problem has them."""
    digits = [digit for dim in packed.dims for digit in dim if packed.extent(digit) > 1]
    dims: dict[int, WindowAxis] = {}
    for axis in (axis for dim in plain.dims for axis, level in dim if level == BLOCK):
        size, (_, blocks, lanes) = packed.splits[axis].span, packed.splits[axis].extents
        if ((axis, BLOCK), (axis, LANE)) in pairwise(digits) or min(blocks, lanes) == 1:
            blocks, lanes = blocks * lanes, 1  # it is only padded
        if blocks * lanes > 1:
            dims[axis] = WindowAxis(size, lanes, 1, 0, blocks * lanes - size, lanes, blocks)
    columns = list(dict.fromkeys((a, level == LANE and dims[a].kernel > 1) for a, level in digits))
    for outer, inner in list(pairwise(dims)):  # plain neighbours on both sides are one dim
        a, b = dims[outer], dims[inner]
        neighbours = ((outer, False), (inner, False)) in pairwise(columns)
        if neighbours and a.kernel == b.kernel == 1 and not b.after:
            dims[inner] = WindowAxis(
                a.size * b.size, 1, 1, 0, a.after * b.size, 1, a.windows * b.size
            )
            del dims[outer]
            columns.remove((outer, False))
    slots = list(dims)
    return list(dims.values()), [(slots.index(axis), taps) for axis, taps in columns]


def offer(reorder: Reorder, itemsize: int, chip: Chip) -> Offer | None:
    """For a dense source. None for any other kind of reorder."""
    unpacks = _is_plain(reorder.dst)
    plain, packed = (reorder.dst, reorder.src) if unpacks else (reorder.src, reorder.dst)
    grouped = reorder.groups > 1 or any(s.groups > 1 for s in (*plain.splits, *packed.splits))
    if itemsize == 1 or grouped or not _is_plain(plain):
        return None
    dims, columns = _as_windows(plain, packed)
    if len(dims) > BOX_DIMS or not any(axis.after and axis.kernel > 1 for axis in dims):
        return None
    element = element_for(torch.int16 if itemsize == 2 else torch.int32, False)
    problem = Problem(dims, [*range(len(dims))], columns, unpacks, False, element, chip)
    return cheapest(designs(problem), (prod(plain.shape) + prod(packed.shape)) * itemsize, chip)
