"""Lists the terms of each row of a fold's image, with their masks, for a FOLD_ROWS step."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from math import prod

from ...._geometry.checks import ceil_div
from .. import tuning
from ..lower.element import Element
from ..program import LINE_BYTES, Overlap, Packed
from .windows import Axis, live_taps, phases, terms_of

_Terms = tuple[int, ...]  # their offsets from the first, in the order of adding
_Row = tuple[int, int, _Terms]  # its offsets in the columns and the image, and its rows of windows


def _pixels(axis: Axis) -> list[_Row]:
    """Of one axis above the row."""
    found: list[_Row] = [(0, i * axis.pixel_step, ()) for i in range(axis.size)]
    for offset, residue, residues, inner in phases(axis):
        for pixel in range(inner.size):
            if taps := live_taps(inner, pixel, pixel):
                first, (count, _, step, _) = terms_of(inner, pixel, taps)
                terms = tuple(i * step for i in range(count))
                for r in range(residues.extent):
                    i = pixel * axis.stride + residue + r
                    found[i] = offset + first + r * axis.tap_step, found[i][1], terms
    return found


def image_rows(element: Element, axes: Sequence[Axis]) -> list[_Row]:
    """Of a plane, in the order of their addresses."""
    element.spend(prod(axis.size for axis in axes) * 4 / tuning.STEP_ROWS)
    rows: list[_Row] = [(0, 0, (0,))]
    for pixels in map(_pixels, axes):
        rows = [
            (src + more_src, dst + more_dst, _crossed(terms, more))
            for src, dst, terms in rows
            for more_src, more_dst, more in pixels
        ]
    return rows


@lru_cache(64)
def _crossed(outer: _Terms, inner: _Terms) -> _Terms:
    return tuple(a + b for a in outer for b in inner)


def _packed(records: Sequence[Sequence[int]]) -> Packed:
    return Packed(len(records), array("q", chain.from_iterable(records)).tobytes())


def _masked_taps(axis: Axis, run: int, size: int) -> tuple[list[tuple[int, int]], bytes]:
    """A phase's terms as their offsets in the columns and in its mask; and that mask, which says
    which of `run` pixels have a window under each tap."""
    if not (taps := live_taps(axis, 0, axis.size - 1)):
        return [], b""

    def span(first_window: int, count: int) -> bytes:
        low = min(max(-first_window, 0), count)
        high = min(max(axis.windows - first_window, low), count)
        return bytes(low * size) + b"\xff" * ((high - low) * size) + bytes((count - high) * size)

    firsts = [axis.before - tap * axis.dilation for tap in reversed(taps)]
    if axis.dilation <= run:  # one mask slides under all the taps
        step, mask = axis.dilation, span(firsts[0], firsts[-1] - firsts[0] + run)
    else:
        step, mask = run, b"".join(span(first, run) for first in firsts)
    places = range(0, len(taps) * step, step)[:: 1 if axis.descending else -1]
    first, terms = terms_of(axis, 0, taps)
    return [(first + i * terms.src_stride, place) for i, place in enumerate(places)], mask


def overlap_of(
    element: Element, rows: list[_Row], ways: Sequence[tuple[int, Axis]], dense: int, mean: bool
) -> Overlap:
    """`ways` has the offset in the columns and the axis of each phase, the longest first."""
    size, masks, taps_by_way = element.size_bytes, b"", []
    run = ceil_div(ways[0][1].size * size, LINE_BYTES) * LINE_BYTES // size
    for offset, axis in ways:
        taps, mask = _masked_taps(axis, run, size)
        taps_by_way.append([((offset + src) * size, len(masks) + at * size) for src, at in taps])
        masks += mask
    listed: list[tuple[int, int]] = []
    firsts, reaches = {}, {}
    for terms in dict.fromkeys(row[2] for row in rows):
        firsts[terms] = len(listed)
        for taps in taps_by_way:
            listed += [*((term * size + src, at) for term in terms for src, at in taps), (0, -1)]
        offsets = [src for src, at in listed[firsts[terms] :] if at >= 0]
        element.spend(len(offsets) / tuning.STEP_ROWS)
        reaches[terms] = (min(offsets), max(offsets)) if offsets else ()
    ends = [src * size + end for src, _, terms in rows for end in reaches[terms]] or [0]
    table = _packed([(src * size, dst * size, firsts[terms]) for src, dst, terms in rows])
    reach = min(ends), max(ends)
    return Overlap(table, _packed(listed), len(ways), masks, *reach, dense * size, mean)
