"""A pad and its gradient on the lanes kernel: one or two axes, no crop, and no edge past the size.

Lanes are whole planes, or else bands of a plane's rows. Then the rows are padded before the turn,
where they are whole blocks already.
"""

from collections.abc import Iterator, Sequence
from math import gcd, prod

import torch

from ...._geometry.checks import ceil_div
from ...._geometry.modes import PadAxis
from ..common.chips import BLOCK_BYTES, Chip
from ..common.offers import Offer
from .plan import Design, Element, Work, cheapest, element_for, spread
from .staging import Holding, Shares, stage
from .sweeps import EACH_ROUND, ON_ROWS, Axis, Sweep

_TILES_A_CORE = (4, 2, 1)  # several, so that copies overlap the work, but large ones


def _edges(
    when: int, adds: bool, axis: PadAxis, at: int, pitch: int, others: Sequence[tuple[int, int]]
) -> list[Sweep]:
    """Between the cells of a padded axis and their copies. `others` are (count, pitch).

    Each cell of an edge that does not rise is a tap, so that the terms add in their order.
    """
    around, skipped = [Axis(n, n, step, step) for n, step in others], 0
    if axis.mode.rolls:  # the two halves of the next axis are taps too, which trade places
        count, step = others[-1]
        half, skipped = count // 2, count // 2 * step
        around[-1] = Axis(count, half, step, step, 2, 2, half, tap_blocks=-skipped)
    sweeps = []
    for edge in axis.edges():
        count, cells, copies = edge.count, axis.lead + edge.first, edge.at
        line = Axis(count, 1, pitch, 0, count, count, tap_blocks=pitch)
        if edge.step > 0:
            line = Axis(count, count, pitch, pitch)
        elif edge.step < 0:
            line, cells, copies = (
                line._replace(tap_blocks=-pitch),
                cells + 1 - count,
                copies + count - 1,
            )
        elif adds and edge.at == 0:  # each copy takes the sum so far, up to the cell itself
            cells = 1
        else:
            line = line._replace(dilation=0)
        places = at + cells * pitch, at + copies * pitch + skipped
        sweeps += [Sweep(when, adds, adds, *places, [*around, line])] * (count > 0)
    return sweeps


def _design(
    axes: Sequence[PadAxis],
    shares: Sequence[int],
    lanes: Shares,
    adds: bool,
    element: Element,
    chip: Chip,
) -> Design:
    banded, side = lanes.lanes[1] > 1, element.side
    plain = [Holding(d, a.size, a.size) for d, a in enumerate(axes)]
    padded = [Holding(d, a.padded, a.padded) for d, a in enumerate(axes)]
    plain[0] = padded[0] = Holding(0, axes[0].size, shares[0], shares[0])
    if banded:
        (size, longer, _, _, lead, _), rows = axes[1], shares[1]
        if adds:
            margins = lead, max(longer - lead - lanes.lanes[1] * rows, 0)
            plain[1], padded[1] = (
                Holding(1, size, rows, rows),
                Holding(1, longer, rows, rows, lead, 0, margins),
            )
        else:
            plain[1], padded[1] = (
                Holding(1, size, rows, rows, -lead, 0, (0, 0)),
                Holding(1, longer, rows, rows),
            )
    holdings = (padded, plain) if adds else (plain, padded)
    if banded:
        holdings[0][2] = holdings[0][2]._replace(apart=holdings[0][2].size % side != 0)
    source, target = (
        stage(each, lanes, element.itemsize, side, bool(stores), chip.rates)
        for stores, each in enumerate(holdings)
    )
    at = (0, max(source.lanes_blocks, element.wide_blocks(target)))
    (small, small_at), (large, large_at) = list(zip((source, target), at, strict=True))[
        :: -1 if adds else 1
    ]

    # The gradient goes from the outermost axis in, but a pole is last. The pad goes backwards.
    counts, pitches, sweeps = [each.width for each in padded], large.lanes_pitches, []
    turned = sorted(range(1 + banded, len(axes)), key=lambda d: axes[d].mode.rolls)
    for d in turned:
        others = [(counts[other], pitches[other]) for other in range(len(axes)) if other != d]
        sweeps += _edges(EACH_ROUND, adds, axes[d], large_at, pitches[d], others)
        counts[d], large_at = axes[d].size, large_at + axes[d].lead * pitches[d]
    middle = [
        Axis(n, n, *steps) for n, *steps in zip(counts, pitches, small.lanes_pitches, strict=True)
    ]
    sweeps.append(Sweep(EACH_ROUND, False, not adds, large_at, small_at, middle))
    sweeps = sweeps if adds else sweeps[::-1]
    if banded:
        plane, row = (pitch // side for pitch in source.rows_pitches[:2])
        others = [(lanes.lanes[0], source.lane_steps.get(0, 0)), (shares[0], plane)]
        others.append((ceil_div(holdings[0][2].size, side), 1))
        sweeps += _edges(ON_ROWS, adds, axes[1], 0, row, others)
    fills = not adds and any(axes[d].mode.fills for d in turned)
    return Design(
        element=element,
        shares=lanes,
        rounds=[1] * len(axes),
        loads_each_round=True,
        fullness=axes[0].size / (lanes.tiles[0] * lanes.lanes[0] * shares[0]),
        holdings=holdings,
        source=source,
        target=target,
        work=Work(
            lanes_at=at,
            wide_at=(at[1], 0),  # each is where the other side's lanes are not yet, or no longer
            blocks=at[1] + max(target.lanes_blocks, element.wide_blocks(source)),
            cleared=(at[1], target.lanes_blocks * fills),
            sweeps=sweeps,
        ),
    )


def _designs(axes: Sequence[PadAxis], adds: bool, element: Element, chip: Chip) -> Iterator[Design]:
    planes, side, cores = axes[0].size, element.side, chip.vector_cores
    plane_elems = prod(axis.padded for axis in axes[1:])
    lane_blocks = chip.ub_bytes // BLOCK_BYTES // (4 if element.widens else 5)
    cuts = [(1, 1)] * (plane_elems <= 1.5 * lane_blocks)  # (rows of a band, bands)
    # Before the turn, a pole can roll only by whole blocks, and cannot be summed last.
    whole_planes = axes[1].mode.rolls and (adds or axes[2].size % (2 * side) != 0)
    if len(axes) == 3 and plane_elems > lane_blocks / 2 and not whole_planes:
        rows, width = (axes[1].size, axes[2].size) if adds else (axes[1].padded, axes[2].padded)
        evens = [ceil_div(rows, bands) for bands in (side, side // 2, side // 4)]
        aligned = [
            ceil_div(even, side // gcd(side, width)) * side // gcd(side, width) for even in evens
        ]
        options = dict.fromkeys((*aligned, *evens, evens[0] + 1))
        cuts += [
            (n, ceil_div(rows, n)) for n in options if n < rows and n * width <= 1.5 * lane_blocks
        ]
    for band, bands in cuts:
        lane_elems = band * axes[2].padded if bands > 1 else plane_elems
        most = [
            min(ceil_div(planes, side // bands * cores * n), lane_blocks // lane_elems)
            for n in _TILES_A_CORE
        ]
        for share in dict.fromkeys(max(n, 1) for n in most):
            (lanes,), (tiles,) = spread(
                [ceil_div(planes, share)], 0, None, side // bands, side, cores
            )
            shares = Shares([lanes, bands, 1][: len(axes)], [tiles, 1, 1][: len(axes)])
            yield _design(axes, (share, band), shares, adds, element, chip)


def offer(axes: Sequence[PadAxis], dtype: torch.dtype, adds: bool, chip: Chip) -> Offer | None:
    """`axes` are the leading dims as one, then the padded ones. None if the kernel cannot.

    The fill is zero.
    """
    once = all(
        a.kept == a.size and 0 <= side <= a.size - a.mode.skip
        for a in axes[1:]
        for side in (a.lead, a.trail)
    )
    if not once or len(axes) not in (2, 3) or dtype.itemsize == 1:
        return None
    own_bytes = (prod(a.size for a in axes) + prod(a.padded for a in axes)) * dtype.itemsize
    return cheapest(_designs(axes, adds, element_for(dtype, adds), chip), own_bytes, chip)
