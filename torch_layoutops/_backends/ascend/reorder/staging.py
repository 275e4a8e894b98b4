"""How one tile of a reorder lies in UB, and the DMA instructions that take it there and back.

A DMA row is contiguous in GM and starts on a UB block. So a tile lies in UB as a *run* of axes
that keep their GM strides, with the other axes stacked on top in whole blocks.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from ..common.chips import BLOCK_BYTES
from .structs import ReorderDma, ReorderSpan

# A load reads through a hole up to this size, which costs less than a new row would.
_MAX_HOLE_BYTES = 64
# Shorter rows would waste too much of the buffer on a block that only staggers them.
_MIN_STAGGERED_BLOCKS = 4


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class Staging(NamedTuple):
    """The place of a tile in a UB buffer, in elements."""

    strides: dict[int, int]  # by axis
    size: int


class TileInGm(NamedTuple):
    """A tile as the load sees it, or as the store does. Sequences are indexed by axis."""

    order: Sequence[int]  # the axes with more than one index, by rising GM stride
    counts: Sequence[int]
    gm_strides: Sequence[int]
    steady: Sequence[bool]  # every tile moves the axis from end to end, with no padding to fill
    itemsize: int
    reads: bool

    @property
    def block_elems(self) -> int:
        return BLOCK_BYTES // self.itemsize

    def _continues(self, run: Staging, axis: int) -> bool:
        hole_bytes = (self.gm_strides[axis] - run.size) * self.itemsize
        fits = 0 <= hole_bytes <= (_MAX_HOLE_BYTES if self.reads else 0)
        return fits and all(self.steady[inner] for inner in run.strides)

    def _extended(self, run: Staging, axis: int) -> Staging:
        stride = self.gm_strides[axis]
        return Staging({**run.strides, axis: stride}, stride * self.counts[axis])

    def run(self, axes: Sequence[int]) -> Staging:
        """As many of these axes, from the first on, as one DMA row can cover."""
        run = Staging({}, 1)
        for axis in axes:
            if not self._continues(run, axis):
                break
            run = self._extended(run, axis)
        return run

    def _continues_in_blocks(self, run: Staging, axis: int) -> bool:
        return self.gm_strides[axis] % self.block_elems == 0 and self._continues(run, axis)

    def pitch(self, run: Staging, axis: int) -> int:
        """The UB distance, a whole number of blocks, between copies of a run along an axis."""
        if self._continues_in_blocks(run, axis):
            return self.gm_strides[axis]
        blocks = -(-run.size // self.block_elems)
        if blocks >= _MIN_STAGGERED_BLOCKS:
            blocks |= 1  # rows at an odd pitch fall in different UB bank groups
        return blocks * self.block_elems

    def stack(self, inner: Staging) -> Staging:
        """Put the remaining axes, densely, on top of something that fills whole blocks."""
        strides, size = dict(inner.strides), inner.size
        for axis in self.order:
            if axis not in strides:
                strides[axis] = size
                size *= self.counts[axis]
        return Staging(strides, size)

    def rows_of(self, run: Staging) -> Staging:
        """The whole tile, with every axis outside this run at a stride of whole blocks."""
        for axis in self.order[len(run.strides) :]:
            if not self._continues_in_blocks(run, axis):
                return self.stack(Staging(run.strides, self.pitch(run, axis)))
            run = self._extended(run, axis)
        return Staging(run.strides, round_up(run.size, self.block_elems))


class Transfer(NamedTuple):
    """A side's DMA, and its size for a full tile."""

    length: tuple[int, int, int]  # as a ReorderSpan
    rows: tuple[int, int, int]
    gm_pitch_elems: int
    ub_pitch_elems: int
    looped: tuple[int, ...]
    row_bytes: int
    row_count: int
    instructions: int

    def struct(self, order: Sequence[int]) -> ReorderDma:
        """For a program that lists the axes in this order."""
        return ReorderDma(
            ReorderSpan(order.index(self.length[0]), *self.length[1:]),
            ReorderSpan(order.index(self.rows[0]), *self.rows[1:]),
            self.gm_pitch_elems,
            self.ub_pitch_elems,
            sum(1 << order.index(axis) for axis in self.looped),
        )


def transfer(side: TileInGm, ub_strides: Mapping[int, int]) -> Transfer:
    """The longest row, then the most rows, that one instruction can take."""
    counts, gm_strides = side.counts, side.gm_strides
    axes = sorted(side.order, key=ub_strides.__getitem__)

    length, length_elems = (0, 1, 0), 1
    while axes:
        axis, stride = axes[0], gm_strides[axes[0]]
        if stride != ub_strides[axis] or (stride != length_elems and not side.reads):
            break
        length = (axes.pop(0), length_elems, stride)
        length_elems += (counts[axis] - 1) * stride
        if not side.steady[axis]:
            break

    def follows(inner: int, outer: int) -> bool:
        return side.steady[inner] and all(
            strides[outer] == strides[inner] * counts[inner] for strides in (gm_strides, ub_strides)
        )

    chains: list[list[int]] = []
    for axis in axes:
        if chains and follows(chains[-1][-1], axis):
            chains[-1].append(axis)
        else:
            chains.append([axis])
    chain = max(chains, key=lambda chain: prod(counts[axis] for axis in chain), default=[])
    inner_rows = prod(counts[axis] for axis in chain[:-1])
    looped = tuple(axis for axis in axes if axis not in chain)
    return Transfer(
        length=length,
        rows=(chain[-1], inner_rows, inner_rows) if chain else (0, 1, 0),
        gm_pitch_elems=gm_strides[chain[0]] if chain else 0,
        ub_pitch_elems=ub_strides[chain[0]] if chain else 0,
        looped=looped,
        row_bytes=length_elems * side.itemsize,
        row_count=prod(counts[axis] for axis in chain),
        instructions=prod(counts[axis] for axis in looped),
    )
