"""The steps of one tile of a fold. fold.py says what rows and lanes are."""

from math import prod

from ..._geometry.checks import Shape, ceil_div
from ..._ir import dense_strides, simplify
from ..avx512.nests import periodic_sum
from ..lower.steps import INPUT, OUTPUT, SCRATCH, Element, Mask, Place, between, full
from ..lower.tiles import Piece, Tile, joined
from ..program import LINE_BYTES, VECTOR_BYTES, Step
from .sliding import (
    Axis,
    Sliding,
    by_residue,
    lanes_strides,
    live_taps,
    phases,
    staged_columns,
    terms_of,
)

_LEAST_TRANSPOSE_BYTES = 2048


def gather(element: Element, mean: bool, src: Place, dst: Place, piece: Piece) -> list[Step]:
    """Pixels that all have the same taps."""
    src, dst = src.at(piece.src_offset), dst.at(piece.dst_offset)
    if piece.blank:
        return element.zero(dst, piece.loops)
    if piece.term_count == 1:
        return element.copy_from_zero(src, dst, piece.loops)
    if element.sums_by_tables and not mean:
        found = periodic_sum(simplify(piece.loops), piece.terms, element.size_bytes)
        if found:
            offset, repeats, table = found
            return [element.gather(src.at(offset), dst, repeats, table)]
    divisor = piece.term_count * mean
    return element.sum(src, dst, piece.loops, piece.terms, from_zero=True, divisor=divisor)


def _row_mask(axis: Axis, taps: range, run: int, size: int) -> Mask:
    """Which of `run` pixels have a window under each tap."""

    def span(first_window: int, count: int) -> bytes:
        low = min(max(-first_window, 0), count)
        high = min(max(axis.windows - first_window, low), count)
        return bytes(low * size) + b"\xff" * ((high - low) * size) + bytes((count - high) * size)

    firsts = [axis.before - tap * axis.dilation for tap in reversed(taps)]
    if axis.dilation <= run:  # one mask slides under all the taps
        step, bits = axis.dilation, span(firsts[0], firsts[-1] - firsts[0] + run)
    else:
        step, bits = run, b"".join(span(first, run) for first in firsts)
    offset, step = (0, step) if axis.descending else ((len(taps) - 1) * step, -step)
    return Mask(run, bits, offset, step)


def _residue_sums(
    element: Element, mean: bool, src: Place, dst: Place, upper: Sliding, row: Axis, run: int
) -> list[Step]:
    """For each row that `upper` ranges over, `run` sums for each residue, end to end."""
    steps, stretches = [], list(joined(upper.pieces()))
    for offset, residue, residues, axis in phases(row):
        taps, across = live_taps(axis, 0, axis.size - 1), residues._replace(dst_stride=run)
        if taps:
            first, terms = terms_of(axis, 0, taps)
            mask = _row_mask(axis, taps, run, element.size_bytes)
        for piece in stretches:
            rows, to = (*piece.loops, across), dst.at(piece.dst_offset + residue * run)
            if piece.blank or not taps:
                steps += element.zero(to, [*rows, full(run, 1, 1)])
                continue
            at, all_terms = src.at(piece.src_offset + offset + first), (*piece.terms, terms)
            if 0 in mask.bits:
                steps += element.masked_sum(at, to, rows, all_terms, mask, piece.term_count * mean)
            else:
                steps += gather(
                    element, mean, at, to, Piece(0, 0, (*rows, full(run, 1, 1)), all_terms)
                )
    return steps


def _by_rows(
    element: Element, mean: bool, src: Place, free: Place, part: Sliding
) -> tuple[list[Step], int]:
    row, upper = part.axes[-1], part._replace(axes=part.axes[:-1])
    lanes = max(VECTOR_BYTES // element.size_bytes, 1)
    if row.stride == row.pixel_step == 1 and row.size >= lanes:
        return _residue_sums(element, mean, src, OUTPUT, upper, row, row.size), 0
    run = ceil_div(row.size, row.stride * lanes) * lanes  # whole vectors; the excess is dropped
    shape = (*upper.image_shape, min(row.stride, row.size), run)
    strides = dense_strides(shape)[:-2]
    steps = _residue_sums(element, mean, src, free, upper.with_image(strides), row, run)
    rows = between(upper.image_shape, strides, upper.image_strides)
    for piece in by_residue(row, run):
        steps += element.copy(
            free.at(piece.src_offset), OUTPUT.at(piece.dst_offset), [*rows, *piece.loops]
        )
    return steps, prod(shape)


def _by_lanes(
    element: Element, mean: bool, src: Place, free: Place, part: Sliding, lane: int
) -> tuple[list[Step], int]:
    dst, scratch_elems, last = OUTPUT, 0, []
    if part.planes[lane].dst_stride != 1:
        strides = lanes_strides(part.image_shape, lane)
        last = element.copy(free, OUTPUT, between(part.image_shape, strides, part.image_strides))
        dst, scratch_elems, part = free, prod(part.image_shape), part.with_image(strides)
    sums = (gather(element, mean, src, dst, piece) for piece in joined(part.pieces()))
    return [step for steps in (*sums, last) for step in steps], scratch_elems


def _staged_lanes(part: Sliding, lane: int, size: int) -> Shape:
    """Strides of the columns in scratch, with the lanes innermost.

    Windows next to the lanes make long sums. But then a narrow stride and few windows make many
    tiny transposes, where windows outermost make one.
    """
    shape, rank = part.columns_shape, len(part.axes)
    others, windows = range(len(shape))[:-rank], range(len(shape))[-rank:]
    given = sorted(others, key=lambda i: (shape[i] > 1, -part.columns_strides[i]))
    tiny = shape[lane] * prod(shape[-rank:]) * size < _LEAST_TRANSPOSE_BYTES
    if tiny and given[-1] == lane and part.planes[lane].dst_stride == 1:
        return dense_strides(shape, [*windows, *given])
    return lanes_strides(shape, lane)


def staged(element: Element, part: Sliding, lane: int | None) -> tuple[list[Step], Sliding, Place]:
    """Transposes the columns into scratch: the steps, the part there, and the first free line."""
    if lane is None:
        strides, taken = staged_columns(part, element.size_bytes)
    else:
        strides, taken = _staged_lanes(part, lane, element.size_bytes), prod(part.columns_shape)
    steps = element.copy(INPUT, SCRATCH, between(part.columns_shape, part.columns_strides, strides))
    return steps, part.with_columns(strides), SCRATCH.at(taken + -taken % LINE_BYTES)


def fold_tile(
    element: Element, mean: bool, part: Sliding, lane: int | None, transpose: bool
) -> Tile:
    """By lanes along plane loop `lane`, or by rows if that is None."""
    transpose = transpose and 0 not in part.columns_shape
    src = SCRATCH if transpose else INPUT
    steps, part, free = staged(element, part, lane) if transpose else ([], part, SCRATCH)
    if lane is None:
        sums, scratch_elems = _by_rows(element, mean, src, free, part)
    else:
        sums, scratch_elems = _by_lanes(element, mean, src, free, part, lane)
    return Tile(steps + sums, part.traffic_elems, scratch_elems=free.offset + scratch_elems)
