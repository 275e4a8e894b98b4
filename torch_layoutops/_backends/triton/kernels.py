"""The Triton kernels. One thread finds all of a cell's terms, so none needs an atomic.

Each takes its result, its inputs and then the numbers of its plan. `rows` and `columns` are dims
for `offset`, whose strides are the result's and then each input's. The loops are `while`, since
the interpreter cannot take a run-time bound for `range` under NumPy 2.4.
"""

import triton
import triton.language as tl

from .indexing import copies, landing, load_wide, number, offset, store_rounded, tile, under


@triton.jit
def gather(
    out: tl.tensor,
    x: tl.tensor,
    counts: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    axes: tl.tuple,
    fill: tl.tuple,
    MODES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """An unfold, or a pad, which is one with a single tap. A column's further strides count its
    tap and its window. The fill comes in pieces of 16 bits."""
    row, column, exists = tile(counts, ROWS, COLUMNS, INDEX)
    tap, window = offset(column, columns, 1, INDEX), offset(column, columns, 2, INDEX)
    pixel, reads = under(tap, window, axes, MODES, INDEX)
    bits = tl.zeros((), tl.int64)
    for piece in tl.static_range(len(fill)):
        bits = bits | number(fill[piece], tl.int64) << (16 * piece)
    cells = tl.load(x + offset(row, rows, 1, INDEX) + pixel, exists & reads)
    cells = tl.where(reads, cells, bits.to(out.dtype.element_ty))
    tl.store(out + offset(row, rows, 0, INDEX) + offset(column, columns, 0, INDEX), cells, exists)


@triton.jit
def reorder(
    out: tl.tensor,
    x: tl.tensor,
    counts: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    starts: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """One box. A loop's last number is how many of its steps read. The rest write zeros."""
    row, column, exists = tile(counts, ROWS, COLUMNS, INDEX)
    reads = exists & _is_valid(row, rows, INDEX) & _is_valid(column, columns, INDEX)
    source = offset(row, rows, 1, INDEX) + offset(column, columns, 1, INDEX)
    cells = tl.load(x + number(starts[1], INDEX) + source, reads, other=0)
    place = offset(row, rows, 0, INDEX) + offset(column, columns, 0, INDEX)
    tl.store(out + number(starts[0], INDEX) + place, cells, exists)


@triton.jit
def _is_valid(index: tl.tensor, loops: tl.tuple, INDEX: tl.constexpr) -> tl.tensor:
    valid = index >= 0
    for d in tl.static_range(len(loops)):
        extent = number(loops[d][0], INDEX)
        valid, index = valid & (index % extent < number(loops[d][3], INDEX)), index // extent
    return valid


@triton.jit
def _first_term(
    tap: tl.tensor, window: tl.tensor, steps: tl.tuple, INDEX: tl.constexpr
) -> tl.tensor:
    return tap * number(steps[0], INDEX) + window * number(steps[1], INDEX)


@triton.jit
def fold(
    out: tl.tensor,
    x: tl.tensor,
    weights: tl.tensor,
    counts: tl.tuple,
    rows: tl.tuple,
    axes: tl.tuple,
    most: tl.tuple,
    own: tl.tuple,
    theirs: tl.tuple,
    sets: tl.tuple,
    WEIGHTED: tl.constexpr,
    MEAN: tl.constexpr,
    SUM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """A fold, or with weights a splat. Taps add in ascending order, from +0.

    For each of three axes, `most` is the most terms of a pixel. `own` has the strides in `x` of a
    tap, a window and a pixel's next term, and `theirs` has those in the weights.
    """
    row, column, exists = tile(counts, ROWS, COLUMNS, INDEX)
    x += offset(row, rows, 1, INDEX)
    weights += offset(row, rows, 2, INDEX)
    tap0, window0, count0 = landing(column, axes, 0, INDEX)
    tap1, window1, count1 = landing(column, axes, 1, INDEX)
    tap2, window2, count2 = landing(column, axes, 2, INDEX)
    x += (
        _first_term(tap0, window0, own[0], INDEX)
        + _first_term(tap1, window1, own[1], INDEX)
        + _first_term(tap2, window2, own[2], INDEX)
    )
    weights += (
        _first_term(tap0, window0, theirs[0], INDEX)
        + _first_term(tap1, window1, theirs[1], INDEX)
        + _first_term(tap2, window2, theirs[2], INDEX)
    )
    total, term = tl.zeros((ROWS, COLUMNS), SUM), tl.zeros((), INDEX)
    most0, most1, most2 = number(most[0], INDEX), number(most[1], INDEX), number(most[2], INDEX)
    while term < most0 * most1 * most2:
        i, j, k = term // (most1 * most2), term // most2 % most1, term % most2
        lands = exists & (i < count0) & (j < count1) & (k < count2)
        cells = x + _next_term(i, j, k, own, INDEX)
        if WEIGHTED:
            factors, m = weights + _next_term(i, j, k, theirs, INDEX), tl.zeros((), INDEX)
            while m < number(sets[0], INDEX):
                values = load_wide(cells + m * number(sets[1], INDEX), lands)
                total += values * load_wide(factors + m * number(sets[2], INDEX), lands)
                m += 1
        else:
            total += load_wide(cells, lands)
        term += 1
    if MEAN:
        cover = tl.maximum(count0 * count1 * count2, 1).to(SUM)
        total = total / cover if tl.float64 == SUM else tl.div_rn(total, cover)
    store_rounded(out + offset(row, rows, 0, INDEX) + column, total, exists)


@triton.jit
def _next_term(
    i: tl.tensor, j: tl.tensor, k: tl.tensor, steps: tl.tuple, INDEX: tl.constexpr
) -> tl.tensor:
    return (
        i * number(steps[0][2], INDEX)
        + j * number(steps[1][2], INDEX)
        + k * number(steps[2][2], INDEX)
    )


@triton.jit
def _added(total: tl.tensor, term: tl.tensor, i: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A sum starts from its first term, so that it keeps a -0."""
    return tl.where(i < count, tl.where(i == 0, term, total + term), total)


@triton.jit
def pad_gradient(
    out: tl.tensor,
    x: tl.tensor,
    counts: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    axes: tl.tuple,
    MODES: tl.constexpr,
    ROLLED: tl.constexpr,
    SUM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Up to three axes, of which the last is summed first. A pole is the first, and rolls one."""
    row, column, exists = tile(counts, ROWS, COLUMNS, INDEX)
    x += offset(row, rows, 1, INDEX)
    a0, b0, gap0, count0, stride0 = copies(column, column < 0, axes, 0, MODES, ROLLED, INDEX)
    total0, i, most0 = tl.zeros((ROWS, COLUMNS), SUM), tl.zeros((), INDEX), tl.max(count0)
    while i < most0:
        at0 = tl.where(i % 2 == 0, a0, b0) + i // 2 * gap0
        place = at0 - number(axes[0][3], INDEX)
        rolls = (place < 0) | (place >= number(axes[0][5], INDEX))
        a1, b1, gap1, count1, stride1 = copies(column, rolls, axes, 1, MODES, ROLLED, INDEX)
        a2, b2, gap2, count2, stride2 = copies(column, rolls, axes, 2, MODES, ROLLED, INDEX)
        total1, j = tl.zeros((ROWS, COLUMNS), SUM), tl.zeros((), INDEX)
        most1, most2 = tl.max(count1), tl.max(count2)
        while j < most1:
            at1 = at0 * stride0 + (tl.where(j % 2 == 0, a1, b1) + j // 2 * gap1) * stride1
            total2, k = tl.zeros((ROWS, COLUMNS), SUM), tl.zeros((), INDEX)
            while k < most2:
                at2 = at1 + (tl.where(k % 2 == 0, a2, b2) + k // 2 * gap2) * stride2
                term = load_wide(x + at2, exists & (i < count0) & (j < count1) & (k < count2))
                total2, k = _added(total2, term, k, count2), k + 1
            total1, j = _added(total1, total2, j, count1), j + 1
        total0, i = _added(total0, total1, i, count0), i + 1
    store_rounded(
        out + offset(row, rows, 0, INDEX) + offset(column, columns, 0, INDEX), total0, exists
    )


@triton.jit
def products(
    out: tl.tensor,
    x: tl.tensor,
    other: tl.tensor,
    counts: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    axes: tl.tuple,
    terms: tl.tuple,
    MODES: tl.constexpr,
    OVER_TAPS: tl.constexpr,
    SUM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """An aggregate, which sums over the taps, or a correlate, which sums over channels.

    A column is a window. A row's last stride counts its tap. `terms` is the dim that is summed.
    """
    row, column, exists = tile(counts, ROWS, COLUMNS, INDEX)
    x += offset(row, rows, 1, INDEX)
    other += offset(row, rows, 2, INDEX) + offset(column, columns, 2, INDEX)
    total, term = tl.zeros((ROWS, COLUMNS), SUM), tl.zeros((), INDEX)
    while term < number(terms[0], INDEX):
        tap = term if OVER_TAPS else offset(row, rows, 3, INDEX)
        pixel, reads = under(tap, column, axes, MODES, INDEX)
        values = load_wide(x + pixel + term * number(terms[1], INDEX), exists & reads)
        total += values * load_wide(other + term * number(terms[2], INDEX), exists)
        term += 1
    store_rounded(out + offset(row, rows, 0, INDEX) + column, total, exists)
