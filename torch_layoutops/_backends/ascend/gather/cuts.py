"""The ways to cut one dim of col2im or im2col into tiles.

In each of them, every tile sees its source box in the same way, so one table of offsets serves a
whole launch. A *band* is a range of indices. A *comb* is the same few phases of several strides:
with a kernel of 512 and a stride of 256, the rows {r, r + 256, r + 512} take the taps {r, r + 256}
of every window and no others, where any band would need a few elements from all over the columns.
"""

from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ...._geometry.windows import WindowAxis, canonical
from ..common.boxes import Span
from ..common.structs import BOX_LEVELS
from .structs import FOLD_MAX_COORDINATE

_MAX_EXTENT = 1 << 15  # no longer span fits UB


class Cut(NamedTuple):
    """One dim's tiles. For batch and channels, `pixels` is the span on both sides."""

    counts: tuple[int, ...]  # col2im's last counter is the step, im2col's the tile of windows
    pixels: Span
    taps: Span
    windows: Span
    # The rest describes the lookup; see FoldLookup.
    comb: bool = False  # the coordinate counts runs, and a phase maps straight to the same phase
    origin: int = 0
    tap_step: int = 1
    window_step: int = 1
    by_windows: bool = False  # col2im's steps take chunks of windows, not of taps
    passes: int = 1
    skips: int = 1  # for the estimate: only one step in this many has a source box


class _Index(NamedTuple):
    """The taps or the windows of an axis: col2im treats the two alike."""

    total: int
    step: int


def _sizes(total: int, unit: int = 1, growth: float = 1.3) -> list[int]:
    """Rising tile sizes that split `total` evenly: multiples of `unit`, then `total` itself."""
    units = ceil_div(total, unit)
    sizes = []
    wanted = 1
    while wanted < units and wanted * unit <= _MAX_EXTENT:
        sizes.append(ceil_div(units, ceil_div(units, wanted)) * unit)
        wanted = max(wanted + 1, int(wanted * growth))
    if total <= _MAX_EXTENT:
        sizes.append(total)
    return list(dict.fromkeys(sizes))


def _few_sizes(total: int, unit: int = 1) -> list[int]:
    return _sizes(total, unit, growth=8)


def _moves(counts: tuple[int, ...], *moves: int) -> tuple[int, ...]:
    return tuple(move if count > 1 else 0 for count, move in zip(counts, moves, strict=True))


def plane_cuts(size: int, level: int) -> list[Cut]:
    """Cuts of the batch or the channels, which use the counter of one level."""
    cuts = []
    for width in _sizes(size, growth=1.15):
        counts = tuple(ceil_div(size, width) if at == level else 1 for at in range(BOX_LEVELS))
        span = Span(size, width, moves=_moves(counts, width, width, width))
        cuts.append(Cut(counts, span, Span(1, 1), Span(1, 1)))
    return cuts


def im2col_cuts(axis: WindowAxis) -> list[Cut]:
    """The first is a single element, which fits whatever the geometry."""
    return list(_im2col_cuts(canonical(axis)))


def _im2col_cuts(axis: WindowAxis) -> Iterator[Cut]:
    for taps in _few_sizes(axis.kernel):
        for windows in _sizes(axis.windows):
            if (taps - 1) * axis.dilation + (windows - 1) * axis.stride < FOLD_MAX_COORDINATE:
                yield _im2col_band(axis, taps, windows)
    if axis.dilation == 1 and 1 < axis.stride < FOLD_MAX_COORDINATE:
        for runs in _few_sizes(ceil_div(axis.kernel, axis.stride)):
            for phases, windows in _comb_sizes(min(axis.stride, axis.kernel), axis.windows):
                if phases < axis.stride:
                    yield _im2col_comb(axis, runs, phases, windows)


def _comb_sizes(phases: int, periods: int) -> list[tuple[int, int]]:
    """A fine choice of either size with a coarse one of the other."""
    pairs = [(a, b) for a in _sizes(phases) for b in _few_sizes(periods)[-1:]]
    pairs += [(a, b) for a in _few_sizes(phases) for b in _sizes(periods, growth=2)]
    return list(dict.fromkeys(pairs))


def _im2col_band(axis: WindowAxis, taps: int, windows: int) -> Cut:
    counts = (ceil_div(axis.kernel, taps), 1, ceil_div(axis.windows, windows))
    reach = (taps - 1) * axis.dilation + (windows - 1) * axis.stride + 1
    moves = _moves(counts, taps * axis.dilation, 0, windows * axis.stride)
    pixels, origin = Span(axis.size, reach, -axis.before, moves), 0
    if counts == (1, 1, 1) and axis.size <= 2 * reach:
        # The table supplies the padding, and whole rows merge into longer bursts.
        pixels, origin = Span(axis.size, axis.size), -min(axis.before, reach)
    return Cut(
        counts,
        pixels,
        Span(axis.kernel, taps, moves=_moves(counts, taps, 0, 0)),
        Span(axis.windows, windows, moves=_moves(counts, 0, 0, windows)),
        origin=origin,
        tap_step=axis.dilation if taps > 1 else 1,
        window_step=axis.stride if windows > 1 else 1,
    )


def _im2col_comb(axis: WindowAxis, runs: int, phases: int, windows: int) -> Cut:
    period = axis.stride
    counts = (
        ceil_div(axis.kernel, runs * period),
        ceil_div(min(period, axis.kernel), phases),
        ceil_div(axis.windows, windows),
    )
    moves = _moves(counts, runs * period, phases, windows * period)
    pixels = Span(axis.size, phases, -axis.before, moves, runs + windows - 1, period)
    return Cut(
        counts,
        pixels,
        Span(axis.kernel, phases, 0, (*moves[:2], 0), runs, period),
        Span(axis.windows, windows, moves=_moves(counts, 0, 0, windows)),
        comb=True,
    )


def col2im_cuts(axis: WindowAxis) -> list[Cut]:
    """The first is a single element, which fits whatever the geometry."""
    axis = canonical(axis)
    taps, windows = _Index(axis.kernel, axis.dilation), _Index(axis.windows, axis.stride)
    cuts = list(_col2im_cuts(axis, taps, windows))
    # Steps over a few windows beat steps over many taps.
    if ceil_div(windows.total, taps.step) < taps.total:
        cuts += map(_by_windows, _col2im_cuts(axis, windows, taps))
    return cuts


def _by_windows(cut: Cut) -> Cut:
    """Undo the exchange of taps and windows, and reverse the steps so that taps still ascend."""

    def backwards(span: Span) -> Span:
        coarse, fine, step = span.moves
        origin = span.origin + (cut.counts[2] - 1) * step
        return span._replace(origin=origin, moves=(coarse, fine, -step))

    return cut._replace(
        taps=backwards(cut.windows),
        windows=backwards(cut.taps),
        tap_step=cut.window_step,
        window_step=cut.tap_step,
        by_windows=True,
    )


def _col2im_cuts(axis: WindowAxis, taps: _Index, windows: _Index) -> Iterator[Cut]:
    """Each step takes a chunk of the taps, with the windows that put them on the tile."""
    period = windows.step
    periods = ceil_div(axis.size, period)
    # After this many taps, they fall on the same phases again.
    cycle = period // gcd(period, taps.step)
    for runs in _sizes(periods, growth=2) if taps.step > 1 and period > 1 else [1]:
        yield _col2im_lattice(axis, taps, windows, runs, cycle)
    for chunk in _few_sizes(taps.total, cycle):
        for width in _sizes(axis.size, period):
            if width + period + (chunk - 1) * taps.step < FOLD_MAX_COORDINATE:
                yield _col2im_band(axis, taps, windows, width, chunk)
    if taps.step == 1 and 1 < period < FOLD_MAX_COORDINATE:
        # The tap of phase 0 in the first chunk, early enough that no phase has an earlier one.
        first = axis.before % period
        if first + min(period, axis.size) > period:
            first -= period
        for chunk in _few_sizes(max(1, ceil_div(taps.total - first, period))):
            for phases, runs in _comb_sizes(min(period, axis.size), periods):
                if phases < period:
                    yield _col2im_comb(axis, taps, windows, runs, phases, first, chunk)


def _reached(windows: _Index, low: int, high: int, moves: tuple[int, ...]) -> Span:
    """Windows `low` to `high`. If they never move, those that do not exist need no place."""
    if not any(moves):
        low, high = max(low, 0), min(high, windows.total - 1)
    return Span(windows.total, max(1, high - low + 1), low, moves)


def _col2im_band(axis: WindowAxis, taps: _Index, windows: _Index, width: int, chunk: int) -> Cut:
    period = windows.step
    counts = (ceil_div(axis.size, width), 1, ceil_div(taps.total, chunk))
    reach = (chunk - 1) * taps.step
    reached = _reached(
        windows,
        ceil_div(axis.before - reach, period),
        (axis.before + width - 1) // period,
        _moves(counts, width // period, 0, -chunk * taps.step // period),
    )
    return Cut(
        counts,
        Span(axis.size, width, moves=_moves(counts, width, 0, 0)),
        Span(taps.total, chunk, moves=_moves(counts, 0, 0, chunk)),
        reached,
        origin=axis.before - reached.origin * period,
        tap_step=taps.step if chunk > 1 else 1,
        window_step=period,
        passes=reach // max(period, taps.step) + 1,
    )


def _col2im_comb(
    axis: WindowAxis, taps: _Index, windows: _Index, runs: int, phases: int, first: int, chunk: int
) -> Cut:
    period = windows.step
    counts = (
        ceil_div(axis.size, runs * period),
        ceil_div(min(period, axis.size), phases),
        max(1, ceil_div(taps.total - first, chunk * period)),
    )
    window = (axis.before - first) // period  # puts tap `first` on pixel 0
    moves = _moves(counts, runs, 0, -chunk)
    reached = _reached(windows, window - chunk + 1, window + runs - 1, moves)
    return Cut(
        counts,
        Span(axis.size, phases, 0, _moves(counts, runs * period, phases, 0), runs, period),
        Span(taps.total, phases, first, _moves(counts, 0, phases, chunk * period), chunk, period),
        reached,
        comb=True,
        origin=window - reached.origin,
        passes=chunk,
    )


def _col2im_lattice(axis: WindowAxis, taps: _Index, windows: _Index, runs: int, cycle: int) -> Cut:
    """A comb of one phase, one tap at a step. It needs no relation between the two steps."""
    period = windows.step
    counts = (ceil_div(axis.size, runs * period), min(period, axis.size), taps.total)
    moves = _moves(counts, runs * period, 1, -taps.step)
    return Cut(
        counts,
        Span(axis.size, 1, 0, (*moves[:2], 0), runs, period),
        Span(taps.total, 1, moves=_moves(counts, 0, 0, 1)),
        Span(windows.total, runs, axis.before, moves, divisor=period),
        comb=True,
        skips=min(cycle, taps.total),
    )
