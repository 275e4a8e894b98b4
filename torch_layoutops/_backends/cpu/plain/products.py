"""The plan of aggregate, correlate and splat, which csrc/cpu/plain/products.cpp runs.

A tile is a box of windows, or for splat of one phase's pixels. Its parts of both tensors go to
scratch as dense planes of wide floats, with the boundary filled in and the phases of a stride
apart. There every tap is a fixed offset, so all three ops are the same sum of products:

| | i | j | terms |
|---|---|---|---|
| aggregate | channels | sets | taps |
| correlate | taps | sets | channels |
| splat, for each phase | channels | | sets, and the taps that reach that phase |

A tile takes its channels in rounds, or its sets if it has many of those and few channels. The one
tensor that lacks that dim stays in scratch through all the rounds.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from ...._geometry.checks import Shape, ceil_div
from ...._geometry.modes import PadAxis, unpadded
from ...._geometry.tasks import Correlate, Product, Splat
from ...._geometry.windows import WindowAxis, canonical, whole_axis
from .. import tuning
from ..program import LINE_BYTES, Contraction, Number, Operand, Pass, Phase, Piece, Round
from .pads import pad_dim
from .passes import in_pairs
from .staging import UNSHIFTED, Planes, Segments, planes, segments

_RANK = 3  # the walker's. Missing dims have one cell
_ONES, _ORIGIN = (1,) * _RANK, (0,) * _RANK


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
    products, rank = task.products, len(task.products.axes)
    batch, second, *rest = [
        step * item_bytes * (n > 1) for n, step in zip(shape, strides, strict=True)
    ]
    middle, cells = [0, 0, *rest[:-rank]], tuple(rest[-rank:])
    if has_taps:
        return Strides(batch, second, 0, middle[-2], middle[-1], cells)
    group = second * products.channels * (products.groups > 1)
    return Strides(batch, group, second, middle[-1], 0, cells)


def _offsets(axis: WindowAxis, splats: bool) -> list[int]:
    """Of each tap: from a window's first padded pixel to its own. For splat, from the index of a
    pixel in the tap's phase to that of the window that reaches it."""
    starts = [tap * axis.dilation for tap in range(axis.kernel)]
    return [-((n - axis.before) // axis.stride) for n in starts] if splats else starts


class Planner:
    """`strides` are those of the two tensors and the result. `cell_bytes` is the size of a sum."""

    def __init__(self, task: Product, strides: Sequence[Strides], cell_bytes: int) -> None:
        self.products, self.cell_bytes = (products := task.products), cell_bytes
        # Vectors run along the last axis, so those of one cell go first, as in (N, C, L, 1).
        axes = [*map(canonical, products.axes)]
        kept = [d for d in range(-len(axes), 0) if axes[d] != whole_axis(1)]
        spare = _RANK - len(kept)
        self.strides = [
            each._replace(cells=(*_ORIGIN[:spare], *(each.cells[d] for d in kept)))
            for each in strides
        ]
        self.splats, self.correlates = isinstance(task, Splat), isinstance(task, Correlate)
        self.axes = (whole_axis(1),) * spare + tuple(axes[d] for d in kept)
        self.boundary = (unpadded(1),) * spare + tuple(products.padding.axes[d] for d in kept)
        self.steps = tuple(axis.stride for axis in self.axes)
        self.counts = tuple(
            ceil_div(a.size, a.stride) if self.splats else a.windows for a in self.axes
        )
        self.offsets, self.taps = [_offsets(a, self.splats) for a in self.axes], products.taps

        # Of one round. A splat's phases take turns in the same sums, so those cannot last.
        self.channels, self.sets = (
            min(products.channels, tuning.PRODUCT_CHANNELS),
            prod(products.sets),
        )
        self.rounds = ceil_div(products.channels, self.channels)
        self.by_sets = self.rounds == 1 and not (self.splats and self.steps != _ONES)
        if self.by_sets:
            most = max(tuning.PRODUCT_STREAMS // self.taps, 1)
            self.rounds = next(
                n for n in range(ceil_div(self.sets, most), self.sets + 1) if not self.sets % n
            )
            self.sets //= self.rounds
        # Which of the two tensors and the result lacks the dim that the rounds run along.
        self.lasting = (2 if self.splats else 0) if self.by_sets else (2 if self.correlates else 1)

    def _planes(self, tile: Shape) -> list[Planes]:
        """For the two tensors and the result."""
        shifted = [*map(segments, self.offsets, _ONES if self.splats else self.steps, tile)]
        image, query, weights = self.channels, self.channels * self.sets, self.sets * self.taps
        if self.splats:  # each row of taps is fetched where its windows lie, with a halo along it
            along_rows = *UNSHIFTED[:2], UNSHIFTED[2]._replace(halo=shifted[2].halo)
            kinds = (query, shifted), (weights, along_rows), (image, UNSHIFTED)
        else:
            second, result = (query, weights) if self.correlates else (weights, query)
            kinds = (image, shifted), (second, UNSHIFTED), (result, UNSHIFTED)
        return [planes(tile, count, self.cell_bytes, axes) for count, axes in kinds]

    def _tile(self) -> Shape:
        """Small enough for L2, and for the threads to get even shares."""
        lanes, pieces = LINE_BYTES // self.cell_bytes, [1, 1, 1]
        shares = (
            self.products.batch * self.products.groups * (1 if self.lasting == 2 else self.rounds)
        )
        while True:
            depth, rows, columns = map(ceil_div, self.counts, pieces)
            tile = (
                depth,
                rows + rows % 2 * (rows > 1),
                min(ceil_div(columns, lanes) * lanes, self.counts[2]),
            )
            is_large = (
                sum(each.size_bytes for each in self._planes(tile)) > tuning.PRODUCT_TILE_BYTES
            )
            if not is_large and shares * prod(pieces) >= tuning.PRODUCT_LEAST_TILES:
                return tile
            if tile[2] > tuning.PRODUCT_ROW_CELLS:
                pieces[2] *= 2
            elif max(depth, rows) > (1 if is_large else tuning.PRODUCT_LEAST_ROWS):
                pieces[rows > depth] *= 2
            elif is_large and tile[2] > lanes:
                pieces[2] *= 2
            else:
                return tile

    def _operand(
        self,
        place: int,
        held: Planes,
        axes: Sequence[PadAxis],
        steps: Shape,
        pieces: Sequence[Piece],
    ) -> Operand:
        strides = self.strides[place]
        stride = strides.set * self.sets if self.by_sets else strides.channel * self.channels
        dims = tuple(map(pad_dim, axes, strides.cells, held.pitches))
        halos = tuple(axis.halo for axis in held.axes)
        lasts = place == self.lasting
        return Operand(
            strides.batch, strides.group, stride, lasts, dims, steps, halos, tuple(pieces)
        )

    def _piece(
        self, place: int, held: Planes, channels: int, at: int, firsts: Shape = _ORIGIN
    ) -> Piece:
        """Its planes lie set by set."""
        strides, has_taps = self.strides[place], place == 1 + self.correlates
        count, room = (self.taps,) * 2 if has_taps else (channels, self.channels)
        inner = count, strides.tap if has_taps else strides.channel, held.pitch
        return Piece(0, at, firsts, ((held.count // room, strides.set, room * held.pitch), inner))

    def _round(self, held: Sequence[Planes], tile: Shape, channels: int) -> Round:
        first, second, sums = held
        second_at, sums_at = first.size_bytes, first.size_bytes + second.size_bytes
        windows, shifts = [unpadded(axis.windows) for axis in self.axes], first.shifts()
        fetched = [self._piece(0, first, channels, *run) for run in first.runs()]
        by_channel = [c * first.pitch for c in range(channels)]
        outer, inner = (shifts, by_channel) if self.correlates else (by_channel, shifts)
        whole = Pass(
            outer=tuple((place, sums_at + i * sums.pitch) for i, place in enumerate(outer)),
            terms=tuple((place, second_at + k * second.pitch) for k, place in enumerate(inner)),
            sets=self.sets,
            factor_pitch=second.count // self.sets * second.pitch,
            set_pitch=sums.count // self.sets * sums.pitch,
        )
        if self.splats:
            weights, terms = self._splatting(first, second, second_at)
            passes = {
                phase: whole._replace(terms=tuple(each), sets=1) for phase, each in terms.items()
            }
            ends = (windows, _ONES), ([unpadded(axis.size) for axis in self.axes], self.steps)
        else:
            weights, passes = [self._piece(1, second, channels, second_at)], {_ORIGIN: whole}
            ends = (list(self.boundary), self.steps), (windows, _ONES)
        rows = [each.pitches[1] for each in held]
        phases = [
            Phase(
                tuple((tile[1] > 1 and in_pairs(each, rows, self.correlates)) or [each]),
                (self._piece(2, sums, channels, sums_at, phase),),
            )
            for phase, each in passes.items()
        ]
        return Round(
            self._operand(0, first, *ends[0], fetched),
            self._operand(1, second, windows, _ONES, weights),
            self._operand(2, sums, *ends[1], ()),
            tuple(phases),
        )

    def _splatting(
        self, values: Planes, weights: Planes, at: int
    ) -> tuple[list[Piece], dict[Shape, list[tuple[int, int]]]]:
        """The weights' pieces, and the terms of each phase by its first pixel."""
        row: Segments = values.axes[2]
        strides, width, pieces = self.strides[1], self.axes[2].kernel, []
        sets, together = (
            (self.sets, strides.set, self.taps * weights.pitch),
            width if len(row.firsts) == 1 else 1,
        )
        phases = product(*(range(min(axis.stride, axis.size)) for axis in self.axes))
        terms: dict[Shape, list[tuple[int, int]]] = {phase: [] for phase in phases}
        reached = [
            [(k * a.dilation - a.before) % a.stride for k in range(a.kernel)] for a in self.axes
        ]
        taps = zip(product(*self.offsets), product(*reached), values.shifts(), strict=True)
        for tap, (offsets, phase, place) in enumerate(taps):
            (run, shift), plane = row.places[tap % width], at + tap * weights.pitch
            if tap % together == 0:
                loops = sets, (together, strides.tap, weights.pitch)
                pieces.append(
                    Piece(tap * strides.tap, plane, (*offsets[:2], row.firsts[run]), loops)
                )
            plane += shift * self.cell_bytes
            terms.get(phase, []).extend(
                (place + m * self.channels * values.pitch, plane + m * sets[2])
                for m in range(self.sets)
            )
        return pieces, terms

    def plan(self, result_number: Number) -> tuple[Contraction, int]:
        """With the bytes of its scratch."""
        held = self._planes(tile := self._tile())
        sizes = dict.fromkeys(
            [self.channels, self.products.channels % self.channels or self.channels]
        )
        rounds = tuple(self._round(held, tile, channels) for channels in sizes)
        plan = Contraction(
            *self.products[:2], self.counts, tile, result_number, self.rounds, rounds
        )
        return plan, sum(each.size_bytes for each in held)
