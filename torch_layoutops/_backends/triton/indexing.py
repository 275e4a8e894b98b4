"""What the Triton kernels share: a program's tile, and the cells that each of its cells reads.

A tile is some *rows*, along which nothing slides, by some *columns*, which are places in a plane.
A column's divisions thus serve all its rows. plans.py says what each tuple of numbers holds.
Triton's `//` and `%` round towards zero, so they never get a negative number that matters.
"""

import triton
import triton.language as tl

# An axis's boundary is its mode's step, or one of these.
FILLS = tl.constexpr(2)
ROLLS = tl.constexpr(-2)


@triton.jit
def number(coded: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    """Undoes `launch.coded`."""
    return coded.to(INDEX) >> 2


@triton.jit
def tile(
    counts: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr
) -> tl.tuple:
    """Its rows, its columns, and which of its cells exist."""
    rows, columns = number(counts[0], INDEX), number(counts[1], INDEX)
    program, across = tl.program_id(0).to(INDEX), (columns + COLUMNS - 1) // COLUMNS
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return row, column, (row < rows) & (column < columns)


@triton.jit
def offset(index: tl.tensor, dims: tl.tuple, WHICH: tl.constexpr, INDEX: tl.constexpr) -> tl.tensor:
    """Of a flat index into dims of (extent, *strides), innermost first, by one of those strides."""
    total = index * 0
    for d in tl.static_range(len(dims)):
        extent = number(dims[d][0], INDEX)
        total += index % extent * number(dims[d][1 + WHICH], INDEX)
        index = index // extent
    return total


@triton.jit
def wrapped(place: tl.tensor, period: tl.tensor) -> tl.tensor:
    residue = place % period
    return tl.where(residue < 0, residue + period, residue)


@triton.jit
def under(
    tap: tl.tensor, window: tl.tensor, axes: tl.tuple, MODES: tl.constexpr, INDEX: tl.constexpr
) -> tl.tuple:
    """The offset of the pixel under a flat tap and window, and whether that is one, or the fill."""
    total = (tap + window) * 0
    reads, rolls = total == 0, total != 0
    for d in tl.static_range(len(axes)):
        axis = axes[d]
        inner_taps, inner_windows = number(axis[0], INDEX), number(axis[1], INDEX)
        place = tap // inner_taps * number(axis[2], INDEX) - number(axis[4], INDEX)
        place = place + window // inner_windows * number(axis[3], INDEX)
        tap, window = tap % inner_taps, window % inner_windows
        size, start, kept = number(axis[5], INDEX), number(axis[6], INDEX), number(axis[7], INDEX)
        inside = (place >= 0) & (place < kept)
        if MODES[d] == FILLS:
            reads, place = reads & inside, start + place
        elif MODES[d] == 0:
            place = tl.minimum(tl.maximum(place, 0), size - 1)
        elif MODES[d] == 1:
            place = start + wrapped(place, kept)
            if d > 0:  # noqa: SIM102
                if MODES[d - 1] == ROLLS:
                    place = tl.where(rolls, (place + size // 2) % size, place)
        else:
            place, rolls = wrapped(place, number(axis[8], INDEX)), ~inside
            place = tl.minimum(place, number(axis[9], INDEX) - place)
        total += place * number(axis[10], INDEX)
    return total, reads


@triton.jit
def landing(column: tl.tensor, axes: tl.tuple, D: tl.constexpr, INDEX: tl.constexpr) -> tl.tuple:
    """Along one axis, the first tap that lands on a pixel, its window, and how many such there are.

    Each next one is `period` taps on. An axis that the call lacks has one.
    """
    tap, window, count = column * 0, column * 0, column * 0 + 1
    if len(axes) > D:
        axis = axes[D]
        pixel = column // number(axis[0], INDEX) % number(axis[1], INDEX) + number(axis[2], INDEX)
        dilation, stride = number(axis[3], INDEX), number(axis[4], INDEX)
        common, period = number(axis[5], INDEX), number(axis[6], INDEX)
        least = tl.maximum(pixel - number(axis[8], INDEX) + dilation - 1, 0) // dilation
        most = tl.minimum(pixel // dilation, number(axis[9], INDEX))
        tap = least + wrapped(pixel // common % period * number(axis[7], INDEX) - least, period)
        count = tl.where((pixel % common == 0) & (tap <= most), (most - tap) // period + 1, 0)
        window = (pixel - tap * dilation) // stride
    return tap, window, count


@triton.jit
def copies(
    column: tl.tensor,
    rolls: tl.tensor,
    axes: tl.tuple,
    D: tl.constexpr,
    MODES: tl.constexpr,
    ROLLED: tl.constexpr,
    INDEX: tl.constexpr,
) -> tl.tuple:
    """Along one axis, the padded cells that copy a cell: the first two, the gap from either to its
    next, their number, and the axis's stride. An axis that the call lacks has one."""
    zero = column * 0
    first, second, gap, count, stride = zero, zero, zero, zero + 1, tl.zeros((), INDEX)
    if len(axes) > D:
        axis = axes[D]
        size, end, lead = number(axis[1], INDEX), number(axis[2], INDEX), number(axis[3], INDEX)
        cell, period = column // number(axis[0], INDEX) % size, number(axis[6], INDEX)
        if D == ROLLED:
            cell = tl.where(rolls, (cell + size // 2) % size, cell)
        place, stride = cell - number(axis[4], INDEX), number(axis[8], INDEX)
        if MODES[D] == 0:
            first = tl.where(cell == 0, 0, tl.maximum(cell + lead, 0))
            end = tl.where(cell == size - 1, end, tl.minimum(cell + lead + 1, end))
            second, gap = first + 1, zero + 2
        elif MODES[D] == FILLS:
            first, second, gap = place + lead, zero + end, zero + end
        elif MODES[D] == 1:
            first = wrapped(place + lead, period)
            second, gap = first + period, zero + 2 * period
        else:
            own = wrapped(cell + lead, period)
            image = wrapped(number(axis[7], INDEX) - cell + lead, period)
            first, gap = tl.minimum(own, image), tl.where(own == image, 2 * period, period)
            second = tl.where(own == image, own + period, tl.maximum(own, image))
        count = (tl.maximum(end - first, 0) + gap - 1) // gap
        count += (tl.maximum(end - second, 0) + gap - 1) // gap
        count = tl.where((place >= 0) & (place < number(axis[5], INDEX)), count, 0)
    return first, second, gap, count, stride


# bfloat16 goes by its bits, since the interpreter's own cast does not round as a GPU's does.


@triton.jit
def load_wide(cells: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """In float32, unless they are float64. Where the mask is false, they are 0."""
    if cells.dtype.element_ty == tl.bfloat16:
        bits = tl.load(cells.to(tl.pointer_type(tl.int16)), mask, other=0)
        values = (bits.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif cells.dtype.element_ty == tl.float16:
        values = tl.load(cells, mask, other=0).to(tl.float32)
    else:
        values = tl.load(cells, mask, other=0)
    return values


@triton.jit
def store_rounded(cells: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    if cells.dtype.element_ty == tl.bfloat16:
        bits = values.to(tl.int32, bitcast=True)
        bits = tl.where(values != values, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        tl.store(cells.to(tl.pointer_type(tl.int16)), bits.to(tl.int16), mask)
    else:
        tl.store(cells, values.to(cells.dtype.element_ty), mask)
