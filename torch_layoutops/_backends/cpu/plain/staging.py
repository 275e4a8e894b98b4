"""How a tile's part of a tensor lies in scratch, for the plan of a sum of products."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.nests import dense_strides
from ..program import LINE_BYTES


class Segments(NamedTuple):
    """What a tile fetches along one axis: runs of evenly spaced cells."""

    halo: int  # how many more cells each run has than the tile
    firsts: list[int]  # the offset of each run's first cell
    places: list[tuple[int, int]]  # for each tap: its run, and its shift along that


def segments(offsets: Sequence[int], step: int, tile: int) -> Segments:
    """For taps that read `step * i + offset`. Those of one phase share a run, unless they are so
    far apart that a run for each is less."""
    distinct, firsts = sorted(set(offsets)), dict[int, int]()
    shifts = {n: (n - firsts.setdefault(n % step, n)) // step for n in distinct}
    halo = max(shifts.values())
    if len(firsts) * (tile + halo) > len(distinct) * tile:
        runs = {n: i for i, n in enumerate(distinct)}
        return Segments(0, distinct, [(runs[n], 0) for n in offsets])
    runs = {phase: i for i, phase in enumerate(firsts)}
    return Segments(halo, [*firsts.values()], [(runs[n % step], shifts[n]) for n in offsets])


class Planes(NamedTuple):
    """Dense boxes of wide floats. There are `count` for each choice of a run along every axis."""

    axes: Sequence[Segments]
    count: int  # type: ignore[assignment]
    pitch: int  # in bytes, as are these of a slice, a row and a cell:
    pitches: Shape

    @property
    def size_bytes(self) -> int:
        return prod(len(axis.firsts) for axis in self.axes) * self.count * self.pitch

    def runs(self) -> list[tuple[int, Shape]]:
        """Where the planes of each choice start, and its first cells."""
        choices = product(*(axis.firsts for axis in self.axes))
        return [(i * self.count * self.pitch, firsts) for i, firsts in enumerate(choices)]

    def shifts(self) -> list[int]:
        """Where each tap's cells start, in the first plane."""
        shifts, choices = [0], dense_strides([len(axis.firsts) for axis in self.axes])
        for axis, choice, pitch in zip(self.axes, choices, self.pitches, strict=True):
            along = [run * choice * self.count * self.pitch + n * pitch for run, n in axis.places]
            shifts = [outer + inner for outer in shifts for inner in along]
        return shifts


UNSHIFTED = (Segments(0, [0], [(0, 0)]),) * 3


def planes(
    tile: Shape, count: int, cell_bytes: int, axes: Sequence[Segments] = UNSHIFTED
) -> Planes:
    lanes = LINE_BYTES // cell_bytes
    # Whole vectors are stored, so a row that a boundary may cut into parts needs a spare one.
    lines = ceil_div(tile[2], lanes) + ceil_div(axes[2].halo, lanes) + (axes is not UNSHIFTED)
    layer = lines * LINE_BYTES * (tile[1] + axes[1].halo)
    # An odd number of lines, or the same cell of every plane would compete for one set of L1.
    pitch = layer * (tile[0] + axes[0].halo) | LINE_BYTES
    return Planes(axes, count, pitch, (layer, lines * LINE_BYTES, cell_bytes))
