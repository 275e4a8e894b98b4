"""Lets two neighbouring rows of a sum of products share their shifted loads.

Such a load crosses a line, and so takes twice as long as the multiply-add that it feeds. But the
next row of windows reads the same cells under its taps of one row earlier.
"""

from collections.abc import Sequence

from ..program import Pass


def _overlap(places: Sequence[int], row: int) -> tuple[list[int], list[int]]:
    """The indices of the places that the next row also reads, and its own indices for those."""
    index = {place + row: i for i, place in enumerate(places)}
    shared = [i for i, place in enumerate(places) if place in index]
    return shared, [index[places[i]] for i in shared]


def _even_gap(first: Sequence[int], second: Sequence[int]) -> int | None:
    gaps = {b - a for a, b in zip(first, second, strict=True)}
    return gaps.pop() if len(gaps) == 1 else None


def in_pairs(whole: Pass, rows: Sequence[int], shifts_outer: bool) -> list[Pass] | None:
    """The same sums for two rows at once: what they share, and then each one's own.

    `rows` are the pitches of the first tensor, the second and the sums. The taps are the terms, or
    with `shifts_outer` the i. None unless the rows share most of their taps.
    """
    (first_row, second_row, sums_row), outer, terms = rows, whole.outer, whole.terms
    taps = outer if shifts_outer else terms
    upper, lower = _overlap([place for place, _ in taps], first_row)
    gap = _even_gap([taps[i][1] for i in upper], [taps[i][1] for i in lower])
    if whole.sets > 1 or gap is None or 2 * len(upper) < len(taps):
        return None
    shared = tuple(taps[i] for i in upper)
    top, bottom = (
        [taps[i] for i in sorted({*range(len(taps))} - {*used})] for used in (upper, lower)
    )
    if shifts_outer:
        both = whole._replace(
            outer=shared, sets=2, factor_pitch=second_row, set_pitch=gap + sums_row
        )
        own = whole._replace(outer=tuple(top)), whole._replace(outer=tuple(bottom))
    else:
        both = whole._replace(
            terms=shared, sets=2, factor_pitch=gap + second_row, set_pitch=sums_row
        )
        own = (
            whole._replace(terms=tuple(top), continues=True),
            whole._replace(terms=tuple(bottom), continues=True),
        )
    below = own[1]._replace(
        outer=tuple((place + first_row, at + sums_row) for place, at in own[1].outer),
        terms=tuple((place, factor + second_row) for place, factor in own[1].terms),
    )
    return [each._replace(rows=2) for each in (both, own[0], below)]
