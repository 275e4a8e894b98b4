"""The steps of one tile of an unfold. unfold.py says what rows, sheets and lanes are."""

from collections.abc import Iterable, Sequence
from math import prod
from operator import mul

from ..._geometry.checks import ceil_div
from ..._ir import Loop, dense_strides, simplify
from ..lower.steps import INPUT, OUTPUT, SCRATCH, Element, Place, between, full
from ..lower.tiles import Piece, Tile, joined
from ..program import Step
from .sliding import Axis, Sliding, by_residue, lanes_strides, pieces

_LEAST_JOINED_BYTES = 4096
_MOST_LISTED_TAPS = 256


def _padded_shape(part: Sliding) -> tuple[int, ...]:
    return (*(loop.extent for loop in part.planes), *(axis.reach for axis in part.axes))


def _corner(padded: Sliding) -> int:
    """Where the first real pixel lies."""
    return sum(axis.before * axis.pixel_step for axis in padded.axes)


def _as_pixels(
    element: Element, image: Place, free: Place, part: Sliding, lane: int | None
) -> tuple[list[Step], int]:
    padded = part.with_image(lanes_strides(_padded_shape(part), lane))
    load = between(part.image_shape, part.image_strides, padded.image_strides)
    steps = element.copy(image, free.at(_corner(padded)), load)
    return steps + element.copy(free, OUTPUT, padded.unfolding()), prod(_padded_shape(part))


def _as_rows(element: Element, image: Place, free: Place, part: Sliding) -> tuple[list[Step], int]:
    row, upper = part.axes[-1], part._replace(axes=part.axes[:-1])
    lead = ceil_div(row.before, row.stride)
    shape = (row.stride, *_padded_shape(upper), lead + ceil_div(row.reach - row.before, row.stride))
    residue_step, *strides, _ = dense_strides(shape)
    padded, steps = upper.with_image(strides), []
    load = between(upper.image_shape, upper.image_strides, strides)
    for piece in by_residue(row, residue_step):
        to = free.at(_corner(padded) + lead + piece.src_offset)
        steps += element.copy(
            image.at(piece.dst_offset), to, [*load, *map(Loop.flipped, piece.loops)]
        )

    offsets, emit = [], padded.unfolding()
    for tap, (shift, residue) in enumerate(_tap_places(row)):
        offsets.append((residue * residue_step + lead + shift, tap * row.tap_step))
    # In the columns' own order, which the hardware prefetches best.
    around = [loop for loop in emit if loop.dst_stride >= row.tap_step and row.kernel > 1]
    *inside, rows = simplify(loop for loop in emit if loop not in around)
    steps += element.listed_copy(free, OUTPUT, [*around, *inside], offsets, rows, row.windows)
    return steps, prod(shape)


def into_sheets(
    element: Element,
    image: Place,
    sheets: Place,
    planes: Sequence[Loop],
    axes: Iterable[tuple[Axis, int, int]],
) -> list[Step]:
    """Split pixels by residue. Each axis has its step between residues, and along a sheet."""
    steps = []
    for piece in joined([list(by_residue(*axis)) for axis in axes]):
        loops = [*planes, *map(Loop.flipped, piece.loops)]
        steps += element.copy(image.at(piece.dst_offset), sheets.at(piece.src_offset), loops)
    return steps


def joins_rows(axes: Sequence[Axis], size: int) -> bool:
    """Whether a tap's rows make one long run in the columns, and each holds all of its pixels."""
    if len(axes) < 2 or prod(a.kernel for a in axes) > _MOST_LISTED_TAPS:
        return False
    *_, upper, row = axes
    shift = ceil_div((row.kernel - 1) * row.dilation + abs(row.before), row.stride)
    return (
        row.pixel_step == row.window_step == 1
        and upper.window_step == row.windows > 4 * shift
        and upper.windows * row.windows * size >= _LEAST_JOINED_BYTES
        and row.size <= row.windows * row.stride
        and all(a.stride <= a.reach for a in axes)
    )


def _tap_places(axis: Axis) -> list[tuple[int, int]]:
    """For each tap of the first window, pixel // stride and pixel % stride."""
    return [divmod(tap * axis.dilation - axis.before, axis.stride) for tap in range(axis.kernel)]


def _as_sheets(
    element: Element, image: Place, free: Place, part: Sliding
) -> tuple[list[Step], int]:
    """No zeros lie between rows, so a shifted tap's ends wrap. Those are zeroed afterwards."""
    (*upper, row), rank = part.axes, len(part.axes)
    counts, leads = part.image_shape[:-rank], [ceil_div(a.before, a.stride) for a in upper]
    heights = [
        n + ceil_div(a.reach - a.before, a.stride) for n, a in zip(leads, upper, strict=True)
    ]
    shape = (*counts, *(a.stride for a in part.axes), *heights, row.windows)
    strides = dense_strides(shape)
    plane_steps, residue_steps, along = (
        strides[: -2 * rank],
        strides[-2 * rank : -rank],
        strides[-rank:],
    )
    # A spare row lies before the sheets, and another after them.
    origin = free.at(row.windows + sum(map(mul, leads, along)))
    sheeted = list(zip(part.axes, residue_steps, along, strict=True))
    steps = into_sheets(
        element, image, origin, between(counts, part.image_strides[:-rank], plane_steps), sheeted
    )

    offsets = [(0, 0)]
    for a, residue_step, step in sheeted:
        offsets = [
            (src + shift * step + residue * residue_step, dst + tap * a.tap_step)
            for src, dst in offsets
            for tap, (shift, residue) in enumerate(_tap_places(a))
        ]
    *outer, rows = between(counts, plane_steps, part.columns_strides[: -2 * rank]) + [
        full(a.windows, step, a.window_step) for a, _, step in sheeted[:-1]
    ]
    steps += element.listed_copy(
        origin, OUTPUT, outer, offsets, full(1, 0, 0), rows.extent * row.windows
    )

    around = [*outer, rows, *(full(a.kernel, 0, a.tap_step) for a in upper)]
    for tap, (shift, _) in enumerate(_tap_places(row)):
        if shift:
            first = tap * row.tap_step + (row.windows - shift if shift > 0 else 0)
            steps += element.zero(OUTPUT.at(first), [*around, full(abs(shift), 1, 1)])
    return steps, prod(shape) + 2 * row.windows


def _averaged(element: Element, part: Sliding, covers: Sequence[Axis]) -> list[Step]:
    """Write the tile's pixels, each divided by its number of windows, densely to scratch."""
    loops = between(part.image_shape, part.image_strides, dense_strides(part.image_shape))
    dims = [[Piece(0, 0, tuple(loops[: len(part.planes)]))]]
    for cover, (_, _, src, dst) in zip(covers, loops[len(part.planes) :], strict=True):
        stretches = []
        for _, pixel, in_pixels, terms in pieces(cover._replace(pixel_step=1)):
            scaled = (full(x.extent, x.dst_stride * src, x.dst_stride * dst) for x in in_pixels)
            stretches.append(Piece(pixel * src, pixel * dst, tuple(scaled), terms))
        dims.append(stretches)
    steps = []
    for piece in joined(dims):
        places = INPUT.at(piece.src_offset), SCRATCH.at(piece.dst_offset)
        steps += element.sum(*places, piece.loops, (), divisor=piece.term_count)
    return steps


def unfold_tile(element: Element, part: Sliding, lane: int | None, covers: Sequence[Axis]) -> Tile:
    """As lanes along plane loop `lane`, or as rows if that is None.

    For a mean, `covers` has all the windows on the tile's pixels, its neighbours' too.
    """
    if 0 in part.image_shape:
        return Tile(element.zero(OUTPUT, part.unfolding()), part.traffic_elems)
    image, free, steps = INPUT, SCRATCH, []
    if covers:
        image, free = SCRATCH, SCRATCH.at(prod(part.image_shape))
        steps, part = (
            _averaged(element, part, covers),
            part.with_image(dense_strides(part.image_shape)),
        )
    if lane is None and joins_rows(part.axes, element.size_bytes):
        moves, padded_elems = _as_sheets(element, image, free, part)
    elif lane is None and part.axes[-1].window_step == 1:
        moves, padded_elems = _as_rows(element, image, free, part)
    else:
        moves, padded_elems = _as_pixels(element, image, free, part, lane)
    # Every tile of a stage overwrites the same cells, so the zeros around them are written once.
    setup = element.zero(free, [full(padded_elems, 1, 1)])
    return Tile(steps + moves, part.traffic_elems, setup, free.offset + padded_elems)
