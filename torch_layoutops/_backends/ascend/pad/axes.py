"""A pad or its gradient as four axis maps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import gcd, prod
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ...._geometry.modes import CIRCULAR, REPLICATE, PadAxis, unpadded
from ...._geometry.padding import Padding
from .structs import PAD_AXES, PAD_CLAMPS, PAD_MIRRORS, PAD_WRAPS, PadAxisMap, PadSum

Axes = tuple[PadAxisMap, ...]


class Merged(NamedTuple):
    """A padded dim, with the unpadded ones inside it."""

    axis: PadAxis
    grain: int = 1  # elements in each of its cells. Those that wrap or fill count in elements

    @property
    def is_plain(self) -> bool:
        return self.axis.mode.step > 0

    def scaled(self, times: int, over: int = 1) -> "Merged":
        if not self.is_plain:
            return Merged(self.axis, self.grain * times // over)
        size, padded, start, kept, lead = (n * times // over for n in self.axis[:5])
        return Merged(PadAxis(size, padded, start, kept, lead, self.axis.mode))


def is_padded(axis: PadAxis) -> bool:
    return axis.lead != 0 or not axis.size == axis.kept == axis.padded


def _simplest(axis: PadAxis) -> PadAxis:
    """The same map, with no lead that is larger than it has to be."""
    if axis.mode.step == 0 or axis.size == axis.mode.skip:
        return axis._replace(lead=min(max(axis.lead, -axis.size), axis.padded), mode=REPLICATE)
    if axis.mode.rolls and max(axis.lead, axis.trail) <= 0:
        return axis._replace(mode=axis.mode._replace(rolls=False))
    return axis


def fits_kernels(padding: Padding, dims: Sequence[int]) -> bool:
    """They take three padded dims, and a pole only if the dim inside it comes next in memory."""
    first = len(dims) - len(padding.axes)
    poles = [dim for dim, axis in enumerate(padding.axes, first) if axis.mode.rolls]
    return len(padding.axes) < PAD_AXES and all(
        dims.index(d + 1) == dims.index(d) + 1 for d in poles
    )


def merged_axes(padding: Padding, dims: Sequence[int]) -> tuple[list[Merged], tuple[int, ...]]:
    """Four axes for tensors stored in the order `dims`, and the order that a gradient sums them in.

    An unpadded dim joins the axis outside it: padding W by 1 over C channels is padding W * C by C.
    """
    leading = padding.input_shape[: len(padding.input_shape) - len(padding.axes)]
    by_dim = [*map(unpadded, leading), *map(_simplest, padding.axes)]
    axes, padded_dims = [Merged(unpadded(1))], []
    for dim in dims:
        if is_padded(by_dim[dim]) or axes[-1].axis.mode.rolls:
            axes.append(Merged(by_dim[dim]))
            padded_dims.append(dim)
        else:
            axes[-1] = axes[-1].scaled(by_dim[dim].size)
    missing = PAD_AXES - len(axes)
    dim_of = dict(enumerate([-1] * missing + padded_dims, start=1))
    return [Merged(unpadded(1))] * missing + axes, tuple(sorted(dim_of, key=dim_of.__getitem__))


def widened(axes: list[Merged], most: int) -> tuple[list[Merged], int]:
    """Treat as one element each group of neighbours, a divisor of `most`, that no edge parts."""
    (*_, outer, last), row = axes, axes[-1].axis
    edges = (*row[:5], row.size // 2 * outer.axis.mode.rolls) if last.is_plain else last[1:]
    factor = gcd(most, *edges)
    return [*axes[:-1], last.scaled(1, factor)], factor


def _forward(merged: Merged, stride: int) -> PadAxisMap:
    a, g = merged
    whole = PadAxisMap(a.padded * g, 0, a.padded * g, a.start, 0, a.period * g, a.size * g, stride)
    if a.mode.fills:
        return replace(whole, lo=a.lead, hi=a.lead + a.kept)
    if a.mode.step == 0:
        return replace(whole, edge=PAD_CLAMPS, phase=-a.lead * g, grain=g)
    edge, phase = PAD_WRAPS if a.mode == CIRCULAR else PAD_MIRRORS, -a.lead % a.period * g
    return replace(whole, edge=edge, phase=phase, grain=g, mirror=a.mirror, pole=a.mode.rolls)


def forward_map(axis: PadAxis, stride: int) -> PadAxisMap:
    return _forward(Merged(_simplest(axis)), stride)


def _mirrored_copies(a: PadAxis) -> Iterator[PadSum]:
    """Of all the input's cells. Each has copies a period apart, and images between those."""
    cell, period, edges = 0, a.period, a.mode.skip
    while cell < a.size:
        rising, falling = (cell + a.lead) % period, (a.mirror - cell + a.lead) % period
        risen, fallen = (max(ceil_div(a.padded - at, period), 0) for at in (rising, falling))
        if rising == falling:
            found = PadSum(cell + a.lead, 1, rising, risen, period, 2 * period)
        else:
            room = a.padded - rising - (risen - 1) * period if risen else period
            until_next_image = min(falling, falling + fallen * period - a.padded) + 1
            count = min(period - rising, room, a.size - edges - cell, until_next_image)
            first, steps = min(rising, falling), (1, -1) if rising < falling else (-1, 1)
            steps = (1, 1) if count == 1 and not a.mode.rolls else steps  # one table will do
            gap = abs(rising - falling)
            found = PadSum(cell + a.lead, count, first, risen + fallen, gap, period, steps)
        yield found
        cell += found.count


def _replicated_copies(a: PadAxis) -> Iterator[PadSum]:
    last = a.size - 1
    inside = range(max(1, -a.lead), min(last, a.padded - a.lead))
    for cell in sorted({0, inside.start if inside else 0, last}):
        first = max(cell + a.lead, 0) if cell else 0
        end = min(cell + a.lead + 1, a.padded) if cell < last else a.padded
        count = len(inside) if 0 < cell < last else 1
        yield PadSum(cell + a.lead, count, first, max(end - first, 0), 1, 2)


def _backward(merged: Merged, stride: int) -> PadAxisMap:
    a, g = merged
    if merged.is_plain:
        wraps, kept = a.mode == CIRCULAR, a.kept
        base, phase = (0, a.lead % kept) if wraps else (a.lead, 0)
        terms, extra = divmod(a.padded, kept) if wraps else (1, 0)
        both = (0, extra, terms + 1), (extra, kept - extra, terms)
        sums = tuple(PadSum(at, n, at, k, kept, 2 * kept) for at, n, k in both if n and k > 1)
        kept_map = PadAxisMap(a.size, a.start, a.start + kept, base, phase, kept, a.padded, stride)
        return replace(kept_map, sum_count=len(sums), sums=sums)
    copies = (_replicated_copies if a.mode.step == 0 else _mirrored_copies)(a)
    found = [
        PadSum(x.home * g, x.count * g, x.first * g, x.terms, x.gap * g, x.period * g, x.steps)
        for x in copies
        if x.terms
    ]
    base, count = found[0].home, sum(x.count for x in found)
    sums = tuple(x for x in found if (x.terms, x.first, x.steps[0]) != (1, x.home, 1))
    lo = base - a.lead * g
    read = PadAxisMap(a.size * g, lo, lo + count, base, 0, count, a.padded * g, stride)
    return replace(read, grain=g, pole=a.mode.rolls, sum_count=len(sums), sums=sums)


def axis_maps(axes: Sequence[Merged], backward: bool) -> Axes:
    """Every axis keeps at least one cell: a result that reads nothing reaches no kernel."""
    sizes = [(a.padded if backward else a.size) * grain for a, grain in axes]
    mapped = _backward if backward else _forward
    return tuple(mapped(a, prod(sizes[i + 1 :])) for i, a in enumerate(axes))


def turns(axis: PadAxisMap) -> bool:
    """Whether some runs read backwards, or read one cell again and again."""
    return axis.edge != PAD_WRAPS or any(-1 in x.steps for x in axis.sums)


def shortest_run(axis: PadAxisMap) -> int:
    """The length of the shortest piece at either end of an axis that one copy can move."""
    if turns(axis):
        return axis.grain
    last = (axis.phase + axis.hi - axis.lo) % axis.period
    runs = axis.lo, axis.extent - axis.hi, axis.period - axis.phase, last
    return min(run for run in (*runs, *(x.count for x in axis.sums)) if run)
