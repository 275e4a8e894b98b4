"""Lists the lines of a copy's tile in address order, for fetcher.h.

Packing a large matrix, a tile is some tens of runs of about 1 KiB on each side, and its kernel
takes a little from many of them in turn. Prefetches in that order come far slower than a stream.
"""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from ..._geometry.checks import ceil_div
from ..._ir import Loop
from ..avx512.tables import crossed, ramp
from ..program import LINE_BYTES, Buffer, Kind, Packed, Stage, Step
from .streams import MOST_STREAMS

FETCHED_TILE_BYTES = 64 << 10  # two tiles stay in L2, and the runs of one are long
_MOST_SIDE_BYTES = 4 * FETCHED_TILE_BYTES  # in whole lines, which sparse strides multiply
_FETCH_LINES = 8  # kFetchLines in fetcher.h
_FETCH = np.dtype([("offset", "i8"), ("buffer", "i4"), ("lines", "i4")])


class _Runs(NamedTuple):
    """One side of a tile, in bytes."""

    run: int
    starts: list[tuple[int, int]]  # (extent, stride), outermost first

    @property
    def number(self) -> int:
        return prod(extent for extent, _ in self.starts)

    def lines(self, alignment: int = 1) -> int:
        """That each run may touch, if the first starts at a multiple of `alignment`."""
        alignment = gcd(LINE_BYTES, alignment, *(stride for _, stride in self.starts))
        return ceil_div(self.run + LINE_BYTES - alignment, LINE_BYTES)


def _runs(loops: Sequence[Loop], size: int, buffer: Buffer) -> _Runs:
    reads = buffer is Buffer.INPUT
    dims = ((x.src_stride, x.valid) if reads else (x.dst_stride, x.extent) for x in loops)
    run, starts = size, list[tuple[int, int]]()
    for stride, extent in sorted((stride * size, n) for stride, n in dims if n > 1):
        if stride < run + LINE_BYTES:
            run += (extent - 1) * stride
        else:
            starts.insert(0, (extent, stride))
    return _Runs(run, starts)


def _sides(loops: Sequence[Loop], size: int) -> list[_Runs]:
    return [_runs(loops, size, buffer) for buffer in (Buffer.INPUT, Buffer.OUTPUT)]


def fits(loops: Sequence[Loop], size: int) -> bool:
    """Whether the lines of two such tiles stay in L2."""
    return all(x.number * x.lines() * LINE_BYTES <= _MOST_SIDE_BYTES for x in _sides(loops, size))


def scatters(loops: Sequence[Loop], size: int) -> bool:
    """Whether a tile has more runs than the hardware follows."""
    return any(runs.number > MOST_STREAMS for runs in _sides(loops, size))


def is_short_zip(step: Step) -> bool:
    """Such a kernel sweeps its tile several times, and has no time to prefetch each way."""
    return 0 < step.ways <= 4 and step.run_bytes < LINE_BYTES


def _work_bytes(step: Step) -> int:
    """What its kernel reports to the fetcher."""
    points = prod(loop[0] for loop in step.loops)
    if step.kind is Kind.TRANSPOSE:
        return points * step.src_count * step.dst_count * step.item_bytes
    if step.kind in (Kind.ZIP, Kind.UNZIP):
        return points * step.ways * step.run_bytes
    return points * step.run_bytes if step.kind in (Kind.COPY, Kind.ADD_ZERO) else 0


def can_fetch(steps: Sequence[Step]) -> bool:
    """A transpose with listed rows has no instructions to spare, and needs its tile in L1."""
    return any(map(_work_bytes, steps)) and not any(s.src_rows or s.dst_rows for s in steps)


def fetching(stage: Stage, loops: Sequence[Loop], size: int) -> Stage:
    """The stage, whose tiles copy `loops`. In its table the two sides take turns."""
    parts = []
    for buffer, origin in (Buffer.INPUT, stage.input_offset), (Buffer.OUTPUT, stage.output_offset):
        runs = _runs(loops, size, buffer)
        lines = runs.lines(gcd(origin, *(loop[1 + buffer] for loop in stage.grid)))
        firsts = np.arange(0, lines, _FETCH_LINES)
        starts = crossed([*(ramp(*dim) for dim in runs.starts), firsts * LINE_BYTES])
        part = np.empty(starts.shape, _FETCH)
        part["offset"], part["buffer"] = starts, buffer
        part["lines"] = np.minimum(lines - firsts, _FETCH_LINES)
        parts.append(part.ravel())
    turns = np.concatenate([np.arange(part.size) / part.size for part in parts])
    table = np.concatenate(parts)[np.argsort(turns, kind="stable")]
    pace_bytes = sum(map(_work_bytes, stage.steps)) // int(table["lines"].sum())
    return stage._replace(fetches=Packed(len(table), table.tobytes()), pace_bytes=pace_bytes)
