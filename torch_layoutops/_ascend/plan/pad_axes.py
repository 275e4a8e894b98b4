"""A pad or its gradient as four axis maps, and the division of those among cores."""

from collections.abc import Sequence
from itertools import pairwise
from math import gcd, prod
from typing import NamedTuple

from ..._geometry.padding import PadAxis, Padding
from .pad_structs import PAD_AXES, PadAxisMap

Axes = tuple[PadAxisMap, ...]


def _unpadded(size: int) -> PadAxis:
    return PadAxis(size, size, 0, size, 0, wrap=False)


def _is_padded(axis: PadAxis) -> bool:
    return not axis.size == axis.kept == axis.padded


def _scaled(axis: PadAxis, times: int, over: int = 1) -> PadAxis:
    size, padded, start, kept, lead = (n * times // over for n in axis[:5])
    return PadAxis(size, padded, start, kept, lead, axis.wrap)


def merged_axes(padding: Padding, dims: Sequence[int]) -> tuple[list[PadAxis], tuple[int, ...]]:
    """Four axes for tensors stored in the order `dims`, and the order that a gradient sums them in.

    An unpadded dim joins the axis outside it: padding W by 1 over C channels is padding W * C by C.
    """
    leading = padding.input_shape[: len(padding.input_shape) - len(padding.axes)]
    by_dim = [*map(_unpadded, leading), *padding.axes]
    axes, padded_dims = [_unpadded(1)], []
    for dim in dims:
        if _is_padded(by_dim[dim]):
            axes.append(by_dim[dim])
            padded_dims.append(dim)
        else:
            axes[-1] = _scaled(axes[-1], by_dim[dim].size)
    missing = PAD_AXES - len(axes)
    dim_of = dict(enumerate([-1] * missing + padded_dims, start=1))
    return [_unpadded(1)] * missing + axes, tuple(sorted(dim_of, key=dim_of.__getitem__))


def widened(axes: list[PadAxis], most: int) -> tuple[list[PadAxis], int]:
    """Treat as one element each group of neighbours, a divisor of `most`, that no edge parts."""
    factor = gcd(most, *axes[-1][:5])
    return [*axes[:-1], _scaled(axes[-1], 1, factor)], factor


def _forward(a: PadAxis, stride: int) -> PadAxisMap:
    if a.wrap:
        return PadAxisMap(
            a.padded, 0, a.padded, a.start, -a.lead % a.kept, a.kept, 1, 0, a.size, stride
        )
    hi = a.lead + a.kept
    return PadAxisMap(a.padded, a.lead, hi, a.start, 0, a.kept, 1, 0, a.size, stride)


def _backward(a: PadAxis, stride: int) -> PadAxisMap:
    base, phase = (0, a.lead % a.kept) if a.wrap else (a.lead, 0)
    terms, extra = divmod(a.padded, a.kept) if a.wrap else (1, 0)
    hi = a.start + a.kept
    return PadAxisMap(a.size, a.start, hi, base, phase, a.kept, terms, extra, a.padded, stride)


def axis_maps(axes: Sequence[PadAxis], backward: bool) -> Axes:
    """Every axis keeps at least one cell: a result that reads nothing reaches no kernel."""
    sizes = [a.padded if backward else a.size for a in axes]
    mapped = _backward if backward else _forward
    return tuple(mapped(a, prod(sizes[i + 1 :])) for i, a in enumerate(axes))


def summed_residues(axis: PadAxisMap) -> int:
    """How many residues have more than one term. They are the lowest."""
    return axis.period if axis.terms > 1 else axis.extra


def shortest_run(axis: PadAxisMap) -> int:
    """The length of the shortest piece at either end of an axis that one copy can move."""
    last = (axis.phase + axis.hi - axis.lo) % axis.period
    runs = (axis.lo, axis.extent - axis.hi, axis.period - axis.phase, last, axis.extra)
    return min(run for run in runs if run)


def _stretches(axis: PadAxisMap) -> list[tuple[int, int]]:
    """(length, terms) of the stretches, five at most, over which the number of terms is fixed."""
    cuts = {0, axis.hi - axis.lo}
    if axis.extra:
        cuts |= {-axis.phase % axis.period, (axis.extra - axis.phase) % axis.period}
    inside = [
        (end - begin, axis.terms + ((begin + axis.phase) % axis.period < axis.extra))
        for begin, end in pairwise(sorted(cuts))
    ]
    return [s for s in ((axis.lo, 0), *inside, (axis.extent - axis.hi, 0)) if s[0]]


def elems_needed(axis: PadAxisMap) -> int:
    """How many different source indices are read."""
    return axis.terms * axis.period + axis.extra


def elems_read(axis: PadAxisMap) -> int:
    """How many source indices are read, counting each as often as it is."""
    return sum(length * terms for length, terms in _stretches(axis))


class Shares(NamedTuple):
    bounds: tuple[int, ...]  # in units
    imbalance: float  # the busiest core's traffic over the mean


def share_out(axes: Axes, src_unit_elems: int, dst_unit_elems: int, cores: int) -> Shares:
    """Cut the units that `axes` index into consecutive shares of equal traffic.

    Equal counts would not do: a gradient's edge reads two units or more for each that it writes.
    """
    levels = []
    units, reads = 1, src_unit_elems
    for axis in reversed(axes):
        levels.append((_stretches(axis), units, reads))
        units, reads = units * axis.extent, reads * elems_read(axis)
    total = units * dst_unit_elems + reads

    def cut(traffic: int) -> tuple[int, int]:
        """The boundary between units that is nearest to this much traffic, and its own traffic."""
        unit, left, outer_terms, step = 0, traffic, 1, 1
        for stretches, inner_units, inner_reads in reversed(levels):
            for length, terms in stretches:
                step = inner_units * dst_unit_elems + outer_terms * terms * inner_reads
                passed = min(length, left // step)
                unit, left = unit + passed * inner_units, left - passed * step
                if passed < length:
                    outer_terms *= terms
                    break
        return (unit + 1, traffic - left + step) if 2 * left > step else (unit, traffic - left)

    cuts = [*(cut(total * core // cores) for core in range(cores)), (units, total)]
    busiest = max(end - begin for (_, begin), (_, end) in pairwise(cuts))
    return Shares(tuple(unit for unit, _ in cuts), busiest * cores / total)
