"""Plain plans that leave the sizes open, for the calls that stock torch does in microseconds.

Checking the arguments and the geometry of a small pad takes longer than stock's whole call. So once
a call has passed, the same arguments on a contiguous tensor of other sizes only fill in a plan.
Making records would take as long as all the rest, so they write into a copy of an encoded one.
"""

from array import array
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from ...._geometry.checks import Shape
from ...._geometry.formats import FRACTAL_ROWS, default_c0
from ...._geometry.modes import PadAxis, unpadded
from ...._geometry.tasks import Pad, PadGradient, Task
from .. import tuning
from ..lower.element import Element
from ..program import Form, Program, WindowDim
from .pads import has_thin_edges, pad_dim, sums_bytes

# From the input's shape and its number of cells to the output's shape and strides, and the plan.
# It gives None for sizes that need the full checks, or that are worth a better plan.
Filler = Callable[[Shape, int], tuple[Shape, Shape, bytes] | None]


class _Blank:
    """An encoded plan, and the index of each of its words by the name of its field."""

    def __init__(self, form: Form, element: Element, dims: Sequence[Any], scratch: int = 0) -> None:
        def indices(fields: Sequence[str], first: int) -> SimpleNamespace:
            return SimpleNamespace(**{name: i for i, name in enumerate(fields, first)})

        self.item_bytes, width = element.size_bytes, len(dims[0])
        program = Program(0, 0, 0, 0, scratch, 0, form, self.item_bytes, element.number, 0, dims)
        self.words, self.head = array("q", program.encode()), indices(Program._fields, 0)
        starts = range(len(self.words) - width * len(dims), len(self.words), width)
        self.dims = [indices(dims[0]._fields, start) for start in starts]

    def finished(self, words: "array[int]", read: int, written: int) -> bytes | None:
        """For so many cells."""
        head, size = self.head, self.item_bytes
        if (traffic := (read + written) * size) > tuning.ANY_SIZE_BYTES:
            return None
        words[head.input_bytes], words[head.output_bytes] = read * size, written * size
        words[head.max_threads] = traffic // tuning.THREAD_BYTES
        return words.tobytes()


def _pad(element: Element, backward: bool, axes: tuple[PadAxis, ...], rank: int) -> Filler | None:
    if any(a.mode.rolls or a.kept < a.size or min(a.lead, a.trail) < 0 for a in axes):
        return None
    size, scratch_bytes = element.size_bytes, sums_bytes(element, len(axes)) * backward
    thin = has_thin_edges(axes[-1].lead, axes[-1].trail, element, backward)
    longest_row, most_cells = tuning.TILE_BYTES // size * thin, tuning.LONG_TILE_BYTES // size
    dims = [pad_dim(a, order=d) for d, a in enumerate((unpadded(1), *axes), rank - len(axes) - 1)]
    blank = _Blank(Form.PAD_BACKWARD if backward else Form.PAD, element, dims, scratch_bytes)
    planes, *padded = blank.dims
    inside_out = [*zip(padded, [a.padded - a.size for a in axes], strict=True)][::-1]

    def fill(shape: Shape, cells: int) -> tuple[Shape, Shape, bytes] | None:
        words, sizes, strides, d = blank.words[:], [*shape], [0] * rank, rank
        src, dst, room, longest = 1, 1, most_cells, longest_row
        for at, added in inside_out:
            d -= 1
            given = sizes[d]
            if (n := given - added if backward else given) < 1:
                return None
            sizes[d] = extent = n if backward else n + added
            words[at.whole_rows] = whole = n <= longest
            words[at.tile] = extent if whole or extent < 2 * room else room or 1
            words[at.src_stride] = src
            words[at.dst_stride] = strides[d] = dst
            words[at.size] = words[at.kept] = n
            words[at.padded] = n + added
            src, dst, room, longest = src * given, dst * extent, room // extent, 0
        words[planes.tile], words[planes.src_stride], words[planes.dst_stride] = room or 1, src, dst
        words[planes.size] = words[planes.kept] = words[planes.padded] = cells // src
        while d:
            d -= 1
            strides[d] = dst
            dst *= sizes[d]
        plan = blank.finished(words, cells, dst)
        return (tuple(sizes), tuple(strides), plan) if plan else None

    return fill


def _matrix(element: Element) -> Filler:
    """ND to FRACTAL_NZ, as an unfold of the matrices, of their rows and of their columns."""
    lanes = default_c0(element.size_bytes)
    unit = WindowDim._make([1] * len(WindowDim._fields))._replace(
        before=0, outer_stride=0, descending=False
    )
    dims = [
        unit,
        unit._replace(inner_stride=lanes, inner_tile=FRACTAL_ROWS),
        unit._replace(
            outer_spacing=lanes,
            inner_count=lanes,
            outer_tile=tuning.ANY_SIZE_BLOCKS,
            inner_tile=lanes,
        ),
    ]
    blank = _Blank(Form.UNFOLD, element, dims)
    matrices, rows, columns = blank.dims

    def fill(shape: Shape, cells: int) -> tuple[Shape, Shape, bytes] | None:
        (*leading, m, k), words = shape, blank.words[:]
        tall, wide = -(-m // FRACTAL_ROWS), -(-k // lanes)
        words[columns.size] = words[rows.pixel_stride] = k
        words[columns.outer_count] = wide
        words[columns.outer_stride] = column = tall * FRACTAL_ROWS * lanes
        words[rows.size], words[rows.inner_count] = m, tall * FRACTAL_ROWS
        words[matrices.size] = words[matrices.inner_count] = cells // (m * k)
        words[matrices.pixel_stride] = m * k
        words[matrices.inner_stride] = written = wide * column
        strides = [column, FRACTAL_ROWS * lanes, lanes, 1]
        for n in reversed(leading):
            strides.insert(0, written)
            written *= n
        plan = blank.finished(words, cells, written)
        return ((*leading, wide, tall, FRACTAL_ROWS, lanes), tuple(strides), plan) if plan else None

    return fill


def filler(op: str, args: tuple[Any, ...], task: Task, element: Element) -> Filler | None:
    """For an op's arguments, which have passed its checks on a tensor of this rank."""
    if isinstance(task, (Pad, PadGradient)):
        axes, plain = task.padding.axes, all(each is None for each in args[2:])  # no fill or format
        fits = plain and 0 < len(axes) < 8
        return _pad(element, task.adds, axes, len(task.shape)) if fits else None
    is_default = op == "transdata" and args[:5] == ("ND", "FRACTAL_NZ", None, 1, None)
    return _matrix(element) if is_default else None
