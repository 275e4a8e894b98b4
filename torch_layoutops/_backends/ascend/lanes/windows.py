"""col2im and im2col on the lanes kernel.

One dim is *cut*: a lane holds a share of its windows. The dims inside it are whole in every lane,
and those outside have one window there. Batch and channels are dims with a kernel of 1.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import gcd, prod
from typing import NamedTuple

import torch

from ...._geometry.checks import ceil_div
from ...._geometry.windows import WindowAxis, Windows, canonical, whole_axis
from ..common.chips import BLOCK_BYTES, Chip
from ..common.offers import Offer
from ..common.rates import SHORT_ROW_BYTES
from ..common.structs import BOX_DIMS
from .plan import Design, Element, Work, cheapest, element_for, spread
from .staging import Holding, Shares, Staging, stage
from .sweeps import EACH_ROUND, LAST, Axis, Sweep

_MOST_INDEX = 1 << 20  # a box counts some of its indices in 32 bits
_FEWEST_PHASES = 8
_ROUND_BLOCKS = 800  # of columns: large enough for DMA, and small enough to overlap many of them
_SHARES_TRIED = 4
_LINE_BLOCKS = 4  # GM moves no less


class Problem(NamedTuple):
    dims: list[WindowAxis]
    image: list[int]  # its dims in memory order, outermost first
    columns: list[tuple[int, bool]]  # the same, and whether the axis is the dim's taps
    fold: bool
    adds: bool
    element: Element
    chip: Chip
    groups_dim: int | None = None  # of channels that are split in groups, each a tile's lanes

    @property
    def unturned_dim(self) -> int | None:
        """The channels of a channels_last source, which make lanes as they are."""
        return None if self.fold or self.image[-1] == len(self.dims) - 1 else self.image[-1]


def _phases(axis: WindowAxis) -> int:
    """Pixels and taps may come in groups of so many, whose members pass like channels. Or 1."""
    phases = gcd(axis.size, axis.kernel, axis.stride, axis.before)
    return phases if axis.dilation == 1 and phases >= _FEWEST_PHASES else 1


def _problem(
    windows: Windows,
    channels_last: bool,
    grouped: bool,
    phased: bool,
    fold: bool,
    element: Element,
    chip: Chip,
) -> Problem:
    apart = (windows.tokens or channels_last) and windows.batch > 1
    sizes = (windows.batch, windows.channels) if apart else (windows.batch * windows.channels,)
    dims = [*map(whole_axis, sizes)]
    batch, channels, groups_dim = [0] * apart, [len(dims) - 1], None
    if grouped:
        groups = windows.channels // element.side
        dims[-1:], groups_dim = (whole_axis(groups), whole_axis(element.side)), len(dims) - 1
        channels.append(groups_dim + 1)
    pixels, taps, places = [], [], []
    for axis in map(canonical, windows.axes):
        if axis[:4] == (1, 1, 1, 0) and axis.windows == 1:
            continue
        pixels.append(len(dims))
        taps.append((len(dims), True))
        places.append((len(dims), False))
        if phased and (n := _phases(axis)) > 1:
            size, kernel, _, before, after, stride, _ = (ceil_div(each, n) for each in axis)
            dims.append(WindowAxis(size, kernel, 1, before, after, stride, axis.windows))
            pixels.append(len(dims))
            taps.append((len(dims), False))
            dims.append(whole_axis(n))
        else:
            dims.append(axis)
    images, planes = ([(dim, False) for dim in each] for each in (batch, channels))
    columns = images + (places + planes + taps if windows.tokens else planes + taps + places)
    image = batch + pixels + channels if channels_last else batch + channels + pixels
    return Problem(dims, image, columns, fold, fold, element, chip, groups_dim)


def _extent(axis: WindowAxis, fold: bool) -> int:
    """In windows, or in periods of pixels: whichever is written."""
    return ceil_div(axis.size, axis.stride) if fold else axis.windows


class _Lane(NamedTuple):
    """What a lane holds of one dim."""

    pixels: int
    first_pixel: int
    windows: int
    first_window: int
    before: int  # the padding, as the lane sees it
    round_windows: int = 0  # how far its windows move in a round


def _lane(axis: WindowAxis, share: int, fold: bool, taps: int) -> _Lane:
    if share >= _extent(axis, fold):
        return _Lane(axis.size, 0, axis.windows, 0, axis.before)
    reach = (axis.kernel - 1) * axis.dilation
    if not fold:
        return _Lane((share - 1) * axis.stride + reach + 1, -axis.before, share, 0, 0)
    slide = 0
    # If each tap reaches these pixels from the last tap's windows, moved, they need no halo.
    if reach and taps == 1 and axis.dilation % axis.stride == 0:
        reach, slide = 0, -axis.dilation // axis.stride
    pixels, first = share * axis.stride, ceil_div(axis.before - reach, axis.stride)
    count = (axis.before + pixels - 1) // axis.stride - first + 1
    return _Lane(pixels, 0, max(count, 1), first, axis.before - first * axis.stride, slide)


def _by_phase(axes: Sequence[Axis], order: Sequence[int]) -> tuple[list[Axis], list[Axis], int]:
    """Lays sums out by phase, so that each tap adds to neighbours. Gives the axes that add, those
    that interleave the sums at the end, and their blocks."""
    adding, last, blocks = list(axes), list(axes), 1
    for d in reversed(order):
        adding[d] = axes[d]._replace(period_blocks=blocks)
        blocks *= ceil_div(axes[d].pixels, axes[d].stride)
    for d in reversed(order):
        axis, stride = axes[d], axes[d].stride
        adding[d] = adding[d]._replace(phase_blocks=blocks)
        last[d] = axis._replace(
            windows=ceil_div(axis.pixels, stride),
            window_blocks=adding[d].period_blocks,
            kernel=stride,
            taps=stride,
            dilation=1,
            before=0,
            tap_blocks=blocks,
        )
        blocks *= stride
    return adding, last, blocks


def _design(
    problem: Problem, shares: Sequence[int], spread: Shares, chunks: Sequence[int]
) -> Design:
    dims, fold, element, rates = problem.dims, problem.fold, problem.element, problem.chip.rates
    lanes = [_lane(a, n, fold, taps) for a, n, taps in zip(dims, shares, chunks, strict=True)]
    image = [
        Holding(d, dims[d].size, lanes[d].pixels, shares[d] * dims[d].stride, lanes[d].first_pixel)
        for d in problem.image
    ]
    columns = [
        Holding(d, axis.kernel, chunks[d], round_move=chunks[d] * (chunks[d] < axis.kernel))
        if taps
        else Holding(
            d, axis.windows, lane.windows, shares[d], lane.first_window, lane.round_windows
        )
        for d, taps in problem.columns
        for axis, lane in [(dims[d], lanes[d])]
    ]
    pixels = stage(image, spread, element.itemsize, element.side, fold, rates, not fold)
    windows = stage(columns, spread, element.itemsize, element.side, not fold, rates)
    pixel_pitch = dict(zip(problem.image, pixels.lanes_pitches, strict=True))
    pitch = dict(zip(problem.columns, windows.lanes_pitches, strict=True))
    axes = [
        Axis(
            pixels=lane.pixels,
            windows=lane.windows,
            period_blocks=axis.stride * pixel_pitch[d],
            window_blocks=pitch[d, False],
            kernel=1 if lane.round_windows else axis.kernel,
            taps=chunks[d],
            dilation=axis.dilation,
            stride=axis.stride,
            before=lane.before,
            phase_blocks=pixel_pitch[d],
            tap_blocks=pitch.get((d, True), 0),
        )
        for d, (axis, lane) in enumerate(zip(dims, lanes, strict=True))
    ]
    rounds = [ceil_div(axis.kernel, chunk) for axis, chunk in zip(dims, chunks, strict=True)]
    fullness = prod(
        [
            _extent(axis, fold) / (tiles * n * share)
            for axis, share, n, tiles in zip(dims, shares, *spread, strict=True)
            if tiles > 1
        ]
    )
    design = partial(Design, element, spread, rounds, fold, fullness)
    if fold:
        return design((columns, image), windows, pixels, _summing(problem, axes, windows, pixels))
    at, blocks = pixels.lanes_blocks, windows.lanes_blocks
    padded = any(axis.before or axis.after for axis in dims)
    sweep = Sweep(EACH_ROUND, False, False, 0, at, axes)
    work = Work((0, at), (0, 0), at + blocks, (at, blocks * padded), [sweep])
    return design((image, columns), pixels, windows, work)


def _summing(problem: Problem, axes: list[Axis], windows: Staging, pixels: Staging) -> Work:
    """The columns' part of the work buffer comes first, and the sums second. At the end each
    receives the result from the other."""
    at, sums = windows.lanes_blocks + problem.element.wide_blocks(windows), pixels.lanes_blocks
    wide_blocks, sweeps = problem.element.wide_blocks(pixels), []
    if any(axis.kernel > axis.stride > 1 for axis in problem.dims):
        at = max(at, sums)
        axes, last, sums = _by_phase(axes, problem.image)
        sweeps.append(Sweep(LAST, False, True, 0, at, last))
        target_at, wide_at, blocks = 0, at, at + max(sums, wide_blocks)
    else:
        at = max(at, wide_blocks)
        target_at, wide_at, blocks = at, 0, at + sums
    sweeps.append(Sweep(EACH_ROUND, problem.adds, True, at, 0, axes))
    cleared = at, sums * problem.adds
    return Work((0, target_at), (windows.lanes_blocks, wide_at), blocks, cleared, sweeps)


def _chunks(dims: Sequence[WindowAxis], most_taps: int) -> list[int]:
    """The taps of a round: the inner axes whole, then an even part of one, so that they ascend."""
    chunks = [1] * len(dims)
    for d in reversed(range(len(dims))):
        kernel = dims[d].kernel
        chunks[d] = ceil_div(kernel, ceil_div(kernel, max(most_taps, 1)))
        most_taps = most_taps // kernel
    return chunks


def _room(problem: Problem, shares: Sequence[int]) -> tuple[int, int]:
    """Roughly: the blocks that the image leaves for each copy of the columns, and one tap's."""
    lanes = [_lane(a, n, problem.fold, 1) for a, n in zip(problem.dims, shares, strict=True)]
    images = 1.5 if problem.fold else 1.7 if problem.unturned_dim is None else 1
    copies = 2.5 if problem.element.widens else 2
    left = problem.chip.ub_bytes // BLOCK_BYTES - images * prod([n.pixels for n in lanes])
    return int(left / copies), prod([lane.windows for lane in lanes])


def _shares(problem: Problem, base: list[int], cut: int, most_lanes: int) -> list[int]:
    """A few, from the largest that UB holds and that leaves no core idle. Most start on a block."""
    dims, fold, side = problem.dims, problem.fold, problem.element.side
    extent = _extent(dims[cut], fold)
    lanes_in_all = prod([ceil_div(_extent(a, fold), n) for a, n in zip(dims, base, strict=True)])
    share = min(extent, max(1, lanes_in_all // (problem.chip.vector_cores * side // 2)))
    if cut == problem.unturned_dim:
        return [1]
    while share > 0:
        room, tap_blocks = _room(problem, [*base[:cut], share, *base[cut + 1 :]])
        if tap_blocks <= room:
            break
        share = share * 2 // 3
    order = problem.image if fold else [d for d, taps in problem.columns if not taps]
    inner = [dims[d].size if fold else dims[d].windows for d in order[order.index(cut) + 1 :]]
    row = prod(inner) * (dims[cut].stride if fold else 1)
    unit = side // gcd(side, row)
    found: list[int] = []
    while share > 0 and len(found) < _SHARES_TRIED:
        bands = ceil_div(extent, share)
        bands = ceil_div(bands, most_lanes) * most_lanes if bands > most_lanes else bands
        even = ceil_div(extent, bands)
        found += [
            n
            for n in {ceil_div(even, unit) * unit, even}
            if n not in found and n < extent + (extent == 1)
        ]
        share = min(even - 1, even * 2 // 3)
    # Rows that are cheap to store may be worth idle cores.
    long = SHORT_ROW_BYTES // (row * problem.element.itemsize) + 1
    ends = [min(unit, long, extent - 1)]
    ends += [ceil_div(extent, most_lanes)] * (extent > most_lanes)  # no lane is idle
    return found + [n for n in dict.fromkeys(ends) if n > 0 and n not in found]


def designs(problem: Problem) -> Iterator[Design]:
    dims, fold, side = problem.dims, problem.fold, problem.element.side
    extents = [_extent(axis, fold) for axis in dims]
    by_columns = [d for d, taps in problem.columns if not taps]
    seen = set()
    for order in (by_columns, problem.image):
        for place, cut in enumerate(order):
            base = [extents[d] if d in order[place + 1 :] else 1 for d in range(len(dims))]
            if (d := problem.groups_dim) is not None and d != cut:
                base[d] = max(base[d], min(extents[d], _LINE_BLOCKS))
            if (cut, *base) in seen:
                continue
            seen.add((cut, *base))
            outer = [d for d in order[:place] if dims[d].kernel == 1 and extents[d] > base[d]]
            partner = outer[-1] if outer else None
            # Where the partner is innermost in a tensor, only its lanes can make long rows.
            inmost = partner in (by_columns[-1], problem.image[-1])
            most = 1 if inmost else side
            # Fewer lanes than fit give more cores work, but as channels they make shorter rows.
            unturned = problem.unturned_dim is not None
            for share in _shares(problem, base, cut, most):
                shares = [*base[:cut], share, *base[cut + 1 :]]
                counts = [ceil_div(e, n) for e, n in zip(extents, shares, strict=True)]
                room, tap_blocks = _room(problem, shares)
                limits = [room, min(room * 2 // 3, _ROUND_BLOCKS), room * 4 // 3]
                limits = [blocks // tap_blocks for blocks in limits]
                for cores in (problem.chip.vector_cores, *[1] * unturned):
                    lanes = spread(counts, cut, partner, most, side, cores)
                    for chunks in dict.fromkeys(tuple(_chunks(dims, limit)) for limit in limits):
                        yield _design(problem, shares, lanes, chunks)


def offer(
    windows: Windows, dtype: torch.dtype, chip: Chip, fold: bool, channels_last: bool = False
) -> Offer | None:
    """None if the kernel cannot take the call."""
    numbers = [n for a in windows.axes for n in (a.kernel * a.dilation, a.stride, a.before)]
    if windows.mean or dtype.itemsize == 1 or max(numbers) > _MOST_INDEX:
        return None
    element = element_for(dtype, fold)
    groups, rest = divmod(windows.channels, element.side)
    problems = (
        _problem(windows, channels_last, grouped, phased, fold, element, chip)
        for grouped in ((True, False) if channels_last and groups > 1 and not rest else (False,))
        for phased in ((True, False) if max(map(_phases, windows.axes)) > 1 else (False,))
    )
    every = (d for problem in problems if len(problem.dims) <= BOX_DIMS for d in designs(problem))
    own_bytes = (prod(windows.image_shape) + prod(windows.columns_shape)) * dtype.itemsize
    return cheapest(every, own_bytes, chip)
