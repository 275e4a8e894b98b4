"""The plan of aggregate, correlate and splat, which csrc/cpu/plain/products.cpp runs.

A tile is a box of windows, or for splat of one phase's pixels. Its parts of both tensors go to
scratch as dense planes of wide floats, with the boundary filled in and the phases of a stride
apart. There every tap is a fixed offset, so all three ops are the same sum of products:

| | i | j | terms |
|---|---|---|---|
| aggregate | channels | sets | taps |
| correlate | taps | sets | channels |
| splat, for each phase | channels | | sets, and the taps that reach that phase |

Channels pass through a tile in chunks, while its weights, or correlate's sums, stay in scratch.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.modes import PadAxis, unpadded
from ...._geometry.nests import dense_strides
from ...._geometry.tasks import Correlate, Product, Splat
from ...._geometry.windows import WindowAxis, canonical, whole_axis
from .. import tuning
from ..program import LINE_BYTES, Contraction, Number, Operand, Phase, Piece
from .pads import pad_dim

_RANK = 3  # the walker's. Missing dims have one cell


class Strides(NamedTuple):
    """Of one tensor, in bytes. They are 0 along the dims that it lacks or broadcasts."""

    batch: int
    group: int
    channel: int
    set: int
    tap: int
    cells: Shape


def strides_of(
    task: Product, shape: Shape, strides: Shape, item_bytes: int, has_taps: bool
) -> Strides:
    rank = len(task.products.axes)
    batch, second, *rest = [
        step * item_bytes * (n > 1) for n, step in zip(shape, strides, strict=True)
    ]
    middle, cells = [0, 0, *rest[:-rank]], (0,) * (_RANK - rank) + tuple(rest[-rank:])
    if has_taps:
        return Strides(batch, second, 0, middle[-2], middle[-1], cells)
    return Strides(
        batch,
        second * task.products.channels * (task.products.groups > 1),
        second,
        middle[-1],
        0,
        cells,
    )


class _Segments(NamedTuple):
    """What a tile fetches along one axis: runs of places that are `step` apart."""

    step: int
    halo: int  # how many more places each run has than the tile
    firsts: list[int]  # of each run
    places: dict[int, tuple[int, int]]  # from a tap's offset to its run, and its shift along that


def _segments(offsets: Sequence[int], step: int, tile: int) -> _Segments:
    """For taps that read `step * i + offset`. Those of one phase share a run, unless they are so
    far apart that a run for each is less."""
    distinct, by_phase = sorted(set(offsets)) or [0], dict[int, int]()
    places = {n: (n % step, (n - by_phase.setdefault(n % step, n)) // step) for n in distinct}
    halo = max(shift for _, shift in places.values())
    if len(by_phase) * (tile + halo) > len(distinct) * tile:
        return _Segments(step, 0, distinct, {n: (i, 0) for i, n in enumerate(distinct)})
    runs = {phase: i for i, phase in enumerate(by_phase)}
    places = {n: (runs[phase], shift) for n, (phase, shift) in places.items()}
    return _Segments(step, halo, [*by_phase.values()], places)


def _offsets(axis: WindowAxis, splats: bool) -> list[int]:
    """Of each tap: from a window's first padded pixel to its own. For splat, from the index of a
    pixel in the tap's phase to that of the window that reaches it."""
    starts = [tap * axis.dilation for tap in range(axis.kernel)]
    return [-((n - axis.before) // axis.stride) for n in starts] if splats else starts


class _Planes(NamedTuple):
    """The layout in scratch of one tensor's planes."""

    halos: Shape
    pitches: Shape  # in bytes: of a plane, a slice, a row and a cell


def _planes(tile: Shape, halos: Shape, cell_bytes: int, is_bounded: bool) -> _Planes:
    """Whole vectors are stored, so a row that is written in several runs needs a spare one."""
    lanes = LINE_BYTES // cell_bytes
    row = (ceil_div(tile[2], lanes) + ceil_div(halos[2], lanes) + is_bounded) * LINE_BYTES
    layer = row * (tile[1] + halos[1])
    # An odd number of lines, or the same cell of every plane would compete for one set of L1.
    return _Planes(halos, (layer * (tile[0] + halos[0]) | LINE_BYTES, layer, row, cell_bytes))


def _operand(
    strides: Strides,
    axes: Sequence[PadAxis],
    planes: _Planes,
    steps: Shape,
    pieces: Sequence[Piece],
) -> Operand:
    dims = tuple(map(pad_dim, axes, strides.cells, planes.pitches[1:]))
    return Operand(*strides[:3], dims, steps, planes.halos, tuple(pieces))


class Planner:
    """`strides` are those of the two tensors and the result. `cell_bytes` is the size of a sum."""

    def __init__(self, task: Product, strides: Sequence[Strides], cell_bytes: int) -> None:
        products, spare = task.products, _RANK - len(task.products.axes)
        self.products, self.strides, self.cell_bytes = products, strides, cell_bytes
        self.splats, self.correlates = isinstance(task, Splat), isinstance(task, Correlate)
        self.axes = (whole_axis(1),) * spare + tuple(map(canonical, products.axes))
        self.boundary = (unpadded(1),) * spare + products.padding.axes
        self.windows = [unpadded(axis.windows) for axis in self.axes]
        self.counts = tuple(
            ceil_div(a.size, a.stride) if self.splats else a.windows for a in self.axes
        )
        self.sets, self.offsets = prod(products.sets), [_offsets(a, self.splats) for a in self.axes]
        chunks = ceil_div(products.channels, tuning.PRODUCT_CHANNELS)
        self.chunk = min(products.channels, tuning.PRODUCT_CHANNELS)
        self.shares = products.batch * products.groups * (1 if self.correlates else chunks)

    def _layouts(self, tile: Shape) -> tuple[list[_Segments], list[_Planes], list[int]]:
        """For each tensor and the result, its planes and their bytes."""
        steps = [1 if self.splats else axis.stride for axis in self.axes]
        segments = [*map(_segments, self.offsets, steps, tile)]
        halos, dense = (
            tuple(each.halo for each in segments),
            _planes(tile, (0, 0, 0), self.cell_bytes, False),
        )
        factors = _planes(tile, (0, 0, halos[2]), self.cell_bytes, True) if self.splats else dense
        planes = [_planes(tile, halos, self.cell_bytes, True), factors, dense]
        image, query, weights = self.chunk, self.chunk * self.sets, self.sets * self.products.taps
        counts = [image, query, weights] if self.correlates else [image, weights, query]
        counts = counts[::-1] if self.splats else counts
        counts[0] *= prod(len(each.firsts) for each in segments)
        return (
            segments,
            planes,
            [n * each.pitches[0] for n, each in zip(counts, planes, strict=True)],
        )

    def tile(self) -> Shape:
        """Small enough for L2, and for the threads to get even shares."""
        lanes, pieces = LINE_BYTES // self.cell_bytes, [1, 1, 1]
        while True:
            depth, rows, columns = map(ceil_div, self.counts, pieces)
            tile = depth, rows, min(ceil_div(columns, lanes) * lanes, self.counts[2])
            is_large = sum(self._layouts(tile)[2]) > tuning.PRODUCT_TILE_BYTES
            is_alone = self.shares * prod(pieces) < tuning.PRODUCT_LEAST_TILES
            if tile[2] > tuning.PRODUCT_ROW_CELLS and (is_large or is_alone):
                dim = 2
            elif max(depth, rows) > (1 if is_large else tuning.PRODUCT_LEAST_ROWS) and (
                is_large or is_alone
            ):
                dim = int(rows > depth)
            elif is_large and tile[2] > lanes:
                dim = 2
            else:
                return tile
            pieces[dim] *= 2

    def plan(self, result_number: Number) -> tuple[Contraction, int]:
        """With the bytes of its scratch."""
        tile, (first, second, result) = self.tile(), self.strides
        segments, (shifted, factors, sums), sizes = self._layouts(tile)
        chunk, sets, taps, ones = self.chunk, self.sets, self.products.taps, (1,) * _RANK
        plane, factor, summed = shifted.pitches[0], factors.pitches[0], sums.pitches[0]
        factors_at, sums_at, origin = sizes[0], sizes[0] + sizes[1], (0,) * _RANK

        held_sets = sets if self.splats else 1
        loops = (chunk, first.channel, plane), (held_sets, first.set, chunk * plane)
        run_bytes, starts = chunk * held_sets * plane, product(*(each.firsts for each in segments))
        fetched = [Piece(0, i * run_bytes, each, loops) for i, each in enumerate(starts)]
        shifts, run_pitches = [0], dense_strides([len(each.firsts) for each in segments])
        for offsets, each, runs, pitch in zip(
            self.offsets, segments, run_pitches, shifted.pitches[1:], strict=True
        ):
            along = [
                run * runs * run_bytes + n * pitch
                for run, n in map(each.places.__getitem__, offsets)
            ]
            shifts = [outer + inner for outer in shifts for inner in along]

        channels = [c * plane for c in range(chunk)]
        if self.splats:
            weights, phases, stored = self._splatting(
                segments[2], shifts, factors, factors_at, chunk * plane
            )
            loops = (chunk, result.channel, summed), (1, 0, 0)
            results = [Piece(0, sums_at, each, loops) for each in stored]
        else:
            kinds = [
                lambda s, pitch: ((sets, s.set, taps * pitch), (taps, s.tap, pitch)),
                lambda s, pitch: ((chunk, s.channel, pitch), (sets, s.set, chunk * pitch)),
            ]
            weights = [Piece(0, factors_at, origin, kinds[self.correlates](second, factor))]
            results = [Piece(0, sums_at, origin, kinds[not self.correlates](result, summed))]
            firsts = channels if self.correlates else shifts
            phases = [[(at, factors_at + k * factor) for k, at in enumerate(firsts)]]
        steps = tuple(axis.stride for axis in self.axes)
        pixels = [unpadded(axis.size) for axis in self.axes]
        contraction = Contraction(
            *self.products[:3],
            chunk=chunk,
            sums_channels=self.correlates,
            result_number=result_number,
            counts=self.counts,
            tile=tile,
            first=_operand(
                first,
                self.windows if self.splats else self.boundary,
                shifted,
                ones if self.splats else steps,
                fetched,
            ),
            second=_operand(second, self.windows, factors, ones, weights),
            result=_operand(
                result,
                pixels if self.splats else self.windows,
                sums,
                steps if self.splats else ones,
                results,
            ),
            outer=tuple(shifts if self.correlates else channels),
            outer_pitch=summed,
            sets=1 if self.splats else sets,
            factor_pitch=(chunk if self.correlates else taps) * factor,
            set_pitch=(taps if self.correlates else chunk) * summed,
            phases=tuple(Phase(tuple(n for term in terms for n in term)) for terms in phases),
        )
        return contraction, sum(sizes)

    def _splatting(
        self, along_row: _Segments, shifts: list[int], factors: _Planes, at: int, set_bytes: int
    ) -> tuple[list[Piece], list[list[tuple[int, int]]], list[Shape]]:
        """The weights' pieces, the terms of each phase, and its first pixel.

        Each row of taps is fetched where its windows lie, so the weights need a halo only along
        the rows.
        """
        strides, plane, taps = self.strides[1], factors.pitches[0], self.products.taps
        sets, width = (self.sets, strides.set, taps * plane), self.axes[2].kernel
        pieces, together = [], width if len(along_row.firsts) == 1 else 1
        stored = [*product(*(range(min(axis.stride, axis.size)) for axis in self.axes))]
        phases: dict[Shape, list[tuple[int, int]]] = {phase: [] for phase in stored}
        reached = [
            [(k * a.dilation - a.before) % a.stride for k in range(a.kernel)] for a in self.axes
        ]
        for tap, (offsets, phase) in enumerate(
            zip(product(*self.offsets), product(*reached), strict=True)
        ):
            run, shift = along_row.places[offsets[2]]
            if tap % together == 0:
                firsts, loops = (
                    (*offsets[:2], along_row.firsts[run]),
                    (sets, (together, strides.tap, plane)),
                )
                pieces.append(Piece(tap * strides.tap, at + tap * plane, firsts, loops))
            weight = at + tap * plane + shift * self.cell_bytes
            terms = [
                (shifts[tap] + m * set_bytes, weight + m * taps * plane) for m in range(self.sets)
            ]
            phases.get(phase, []).extend(terms)
        return pieces, [*phases.values()], stored
