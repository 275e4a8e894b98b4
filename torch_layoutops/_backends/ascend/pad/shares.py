"""The traffic of a pad's axis maps, and its division among cores."""

from itertools import pairwise
from typing import NamedTuple

from .axes import Axes
from .structs import PadAxisMap


def _stretches(axis: PadAxisMap) -> list[tuple[int, int]]:
    """(length, terms) of the few stretches over which the number of terms is fixed."""
    origin, cuts = axis.base + axis.phase, {0, axis.hi - axis.lo}
    cuts |= {(x.home + n - origin) % axis.period for x in axis.sums for n in (0, x.count)}

    def terms(index: int) -> int:
        home = axis.base + (index + axis.phase) % axis.period
        return next((x.terms for x in axis.sums if 0 <= home - x.home < x.count), 1)

    inside = [(end - begin, terms(begin)) for begin, end in pairwise(sorted(cuts))]
    return [s for s in ((axis.lo, 0), *inside, (axis.extent - axis.hi, 0)) if s[0]]


def elems_needed(axis: PadAxisMap) -> int:
    """How many different source indices are read, at most."""
    return min(axis.period + sum(x.count * (x.terms - 1) for x in axis.sums), axis.src_extent)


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
