"""What the CPU kernels execute. docs/architecture.md has a glossary.

The build writes a C++ twin of each enum, record and int constant here, so it loads this file on
its own. Every field is one int64. A sequence is stored after its record, which says where.
"""

import zlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import Annotated, Any, NamedTuple

_REVISION = 9  # raise it when a step changes its meaning but not its fields

HALF_VECTOR_BYTES = 16  # the side of a transposed square, and the narrowest vector sum
LINE_BYTES = 64
FILL_BYTES = 32  # a call's fill value is repeated over so many
PAD_SUMS = 4096  # cells in each running sum of a pad's gradient
TAP_BLOCK = 16  # cells whose weights lie together in a row's Taps
PLANE_LOOPS = 2  # of a Piece
MOST_FOLDED_PHASES = 4  # of an Overlap
NEXT_TILE = -1  # as a distance: to the same place in the next tile that a thread runs


class Kind(IntEnum):
    ZERO = 0  # runs of zeros
    FILL = 1  # runs of the call's fill value
    COPY = 2  # runs; its `rows` are one more loop, just outside the innermost
    TRANSPOSE = 3  # item i of src row j goes to item j of dst row i
    ZIP = 4  # several runs, interleaved into one
    UNZIP = 5  # the reverse
    SUM = 6  # runs, each the sum of its `terms`
    ADD_ZERO = 7  # runs of floats, with -0 turned to +0
    WRAP = 8  # runs, each with its last `item_bytes` copied before it and its first after it
    UNWRAP = 9  # its adjoint, for F16, BF16 and F32
    ADD = 10  # runs, added to running sums; those of half types are float32
    ROUND = 11  # runs of such sums, rounded to a half type
    EDGES = 12  # rows of any pad: a run, between two ends that a table shuffles
    EDGES_SUM = 13  # rows of its gradient, for the same three
    PIXELS = 14  # one run of from_pixels, which its walker describes
    WIDEN = 15  # a box of floats, to dense rows in scratch of the type that they add in
    NARROW = 16  # the way back
    MULTIPLY = 17  # the sums of products of one tile, which its walker describes
    RESIZE = 18  # one row of from_planes, into scratch
    FOLD_ROWS = 19  # rows of a fold's image, which its `overlap` describes
    # These need AVX-512. lower/tables.py says what lines and moves are.
    SPLICE = 20  # lines, of moves that keep their lanes
    SPLICE_SUM = 21  # the same moves added up from +0, for F16, BF16 and F32
    PERMUTE = 22  # lines, of moves that each have a pattern
    PERMUTE_SUM = 23  # the same moves added up as (a + b) + (c + d), for the same three


class Number(IntEnum):
    F16 = 0
    BF16 = 1
    F32 = 2
    F64 = 3
    U8 = 4
    U16 = 5
    U32 = 6
    U64 = 7
    BOOL = 8
    # For a mean, which only ADD widens: to int32, and the last two to int64.
    EXACT_I8 = 9
    EXACT_U8 = 10
    EXACT_I16 = 11
    EXACT_U16 = 12
    EXACT_I32 = 13
    EXACT_U32 = 14


class Buffer(IntEnum):
    INPUT = 0
    OUTPUT = 1
    SCRATCH = 2


# A tuned plan: stages of tiles, and their steps. All is in bytes.


class Loop(NamedTuple):
    extent: int
    src_stride: int
    dst_stride: int


Nest = Annotated[tuple[tuple[int, int, int], ...], Loop]  # outermost first


@dataclass(frozen=True)
class Packed:
    """Records that are encoded already."""

    count: int
    data: bytes

    def __len__(self) -> int:
        return self.count


class Rows(NamedTuple):
    """Each side's rows lie at listed offsets, or else one pitch apart."""

    src: tuple[int, ...]
    dst: tuple[int, ...]
    src_count: int = 0
    dst_count: int = 0
    src_pitch: int = 0
    dst_pitch: int = 0
    along_src: bool = False  # whether the inner loop follows the src rows or the dst rows
    wide: bool = False  # whether to store whole lines, which needs AVX-512
    mask: bytes = b""  # ANDed with each dst row


class Ways(NamedTuple):
    """The runs that a zip interleaves."""

    number: int
    stride: int
    group_stride: int  # 4 ways are 2 groups of 2, 9 are 3 of 3, and 8 or 16 are in fours
    pair_stride: int = 0  # if not 0, each way is half a line from each of two runs this far apart


class Terms(NamedTuple):
    loops: Nest  # with no dst_stride
    nested: bool = False  # finish each inner loop before adding it to the outer one
    divisor: int = 0  # 0 for none


class ImageRow(NamedTuple):
    src_offset: int
    dst_offset: int
    first_term: int  # its terms follow, phase by phase, in the order of adding


class MaskedTerm(NamedTuple):
    src_offset: int
    mask_offset: int  # or -1, after the last term of a phase


class Overlap(NamedTuple):
    """The terms of each row of a plane's pixels."""

    rows: Annotated[Packed, ImageRow]
    terms: Annotated[Packed, MaskedTerm]
    phases: int  # several only for F16, BF16 and F32
    masks: bytes
    least_offset: int  # of any term in the plane
    most_offset: int
    dense_bytes: int  # of the step's result, if it has no gaps. Then a row may overrun the next
    mean: bool


class Line(NamedTuple):
    """One store of LINE_BYTES, made of the next `moves` of its table's moves: at least one."""

    dst_offset: Annotated[int, "int32"]
    moves: Annotated[int, "int32"]
    fetch_offset: Annotated[int, "int64"]  # its share of the source, to prefetch, or -1


class Move(NamedTuple):
    """One load of LINE_BYTES."""

    src_offset: Annotated[int, "int32"]
    lanes: Annotated[int, "uint32"]  # see gather.h


class Table(NamedTuple):
    lines: Annotated[Packed, Line]
    moves: Annotated[Packed, Move]
    patterns: bytes = b""


class Step(NamedTuple):
    """One kernel over a nest of at least two loops."""

    kind: Kind
    src: Buffer
    src_offset: int
    dst: Buffer
    dst_offset: int
    item_bytes: int
    run_bytes: int  # of src; for a TRANSPOSE, the offset of its furthest src row
    loops: Nest
    number: Number = Number.F16
    from_zero: bool = False  # a sum starts from +0, and a move turns -0 to +0
    src_ahead: int = 0  # how far to prefetch: a distance, NEXT_TILE, or 0 for not at all
    dst_ahead: int = 0
    rows: Rows | None = None
    ways: Ways | None = None
    terms: Terms | None = None
    table: Table | None = None
    overlap: Overlap | None = None

    def __str__(self) -> str:
        ends = f"{self.src.name}{self.src_offset:+} -> {self.dst.name}{self.dst_offset:+}"
        return f"{self.kind.name} {ends} run={self.run_bytes} {_brief(self, 7)}"


class Stage(NamedTuple):
    """A grid of tiles that all run the same steps."""

    input_offset: int
    output_offset: int
    tiles: int
    grid: Nest
    setup: tuple[Step, ...]  # prepares a thread's scratch for any number of these tiles
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        head = f"{self.tiles} tiles at {self.input_offset} -> {self.output_offset}"
        lines = [f"{head} {_brief(self.grid)}", *(f"once: {step}" for step in self.setup)]
        return "\n    ".join([*lines, *map(str, self.steps)])


# A plain plan: the geometry itself, with a tile's extent along each dim. All is in elements.


class PadDim(NamedTuple):
    """A dim's place in memory, then the fields of its PadAxis, and then those of its Mode."""

    tile: int
    src_stride: int
    dst_stride: int
    size: int
    padded: int
    start: int
    kept: int
    lead: int
    step: int
    skip: int
    rolls: bool  # then the dim inside it must be the plan's next
    fills: bool
    whole_rows: bool  # whether its rows may take their edges along. Only the last dim's can
    order: int  # the lowest is summed first


class WindowDim(NamedTuple):
    """Cell (i, j) of the columns lies on pixel `i * outer_spacing + j * inner_spacing - before`.

    One index is the tap, and the other the window. Runs follow the inner one.
    """

    size: int
    before: int
    pixel_stride: int
    outer_count: int
    outer_spacing: int
    outer_stride: int
    inner_count: int
    inner_spacing: int
    inner_stride: int
    descending: bool  # the order in which the outer index adds
    outer_tile: int
    inner_tile: int  # for a fold, in pixels


class PixelChannel(NamedTuple):
    """A geometry's Channel. Its mean and scale are float32."""

    src_offset: int
    mean_bits: int
    scale_bits: int
    first_weight: int
    second_weight: int
    bias: int


class Plane(NamedTuple):
    """Strides are in bytes. A pixel's row and column are shifted right first, for chroma."""

    image_stride: int
    row_stride: int
    stride: int
    row_shift: int
    shift: int


class Taps(NamedTuple):
    """A cell sums `terms` neighbours, from its int64 in `firsts` on, under float32 weights.

    Down the rows, those lie cell by cell. Across a row, each block of cells has them by quads of
    taps: a quad for cells 0, 4, 8 and 12, then for cells 1, 5, 9 and 13, and so on.
    """

    terms: int
    firsts: bytes
    weights: bytes


class Resizing(NamedTuple):
    planes: tuple[Plane, ...]
    deep: bool  # whether a cell has ten bits at the top of sixteen
    pitch: int  # in bytes, of the six rows of floats in scratch: the result, then the sums
    columns: int  # how many of the source's are converted
    picks: bytes  # which ones, as int64, unless all are
    down: Taps | None
    across: Taps | None  # None for a row that keeps its width


class Frames(NamedTuple):
    """Channel c is cell `c % lanes` of group `c // lanes`, and a group's other cells are zero."""

    images: int
    src_stride: int
    dst_stride: int
    group_stride: int
    lanes: int
    luma_weight: int  # 0 unless they are YUV
    dims: tuple[PadDim, ...]  # rows, then columns
    channels: tuple[PixelChannel, ...]
    resizing: Resizing | None = None  # then the source is the row that it leaves in scratch


# The plan of a sum of products. plain/products.py explains it. Strides and offsets are in bytes.


class Piece(NamedTuple):
    """Some planes of a tile's part of a tensor. A loop's src is the tensor, and its dst scratch."""

    offset: int
    scratch_offset: int
    firsts: tuple[int, ...]  # the padded index of the first tile's first cell, along each dim
    planes: Nest


class Operand(NamedTuple):
    batch_stride: int
    group_stride: int
    round_stride: int
    lasts: bool  # whether it is the same in all of a tile's rounds
    dims: tuple[PadDim, ...]  # slices, rows and cells, with their pitches in scratch as dst_stride
    steps: tuple[int, ...]  # of the padded index, from one of the tile's cells to the next
    halos: tuple[int, ...]  # how many more cells a piece has than the tile
    pieces: tuple[Piece, ...]


class Places(NamedTuple):
    """Two offsets into scratch."""

    first: int  # for the first tensor
    other: int


class Pass(NamedTuple):
    """Sum (i, j) lies at `outer[i].other + j * set_pitch`. For each term, it adds the product
    of the cells at `outer[i].first + term.first` and at `term.other + j * factor_pitch`."""

    outer: Annotated[tuple[tuple[int, int], ...], Places]
    terms: Annotated[tuple[tuple[int, int], ...], Places]
    sets: int  # how many j there are
    factor_pitch: int
    set_pitch: int
    continues: bool = False  # whether an earlier pass has begun these sums
    rows: int = 1  # from one of the tile's rows at which it runs to the next


class Phase(NamedTuple):
    passes: tuple[Pass, ...]
    result: tuple[Piece, ...]  # one


class Round(NamedTuple):
    first: Operand | None
    second: Operand | None
    result: Operand | None
    phases: tuple[Phase, ...]


class Contraction(NamedTuple):
    batch: int
    groups: int
    counts: tuple[int, ...]  # of cells along each dim
    tile: tuple[int, ...]
    result_number: Number
    round_count: int  # for each tile
    rounds: tuple[Round, ...]  # the usual one, and then the last if that has fewer channels


class Form(IntEnum):
    STAGES = 0
    PAD = 1  # these two have PadDims
    PAD_BACKWARD = 2
    UNFOLD = 3  # and these WindowDims
    UNPACK = 4  # a fold that only copies, since each pixel has one term
    FOLD = 5
    FOLD_MEAN = 6
    PIXELS = 7  # one Frames
    PRODUCTS = 8  # one Contraction


class Program(NamedTuple):
    input_bytes: int  # from the first element to the end of the last
    other_bytes: int  # the same of a second input, or 0
    third_bytes: int
    output_bytes: int
    scratch_bytes: int  # for each thread
    max_threads: int
    form: Form
    item_bytes: int
    number: Number
    ahead_bytes: int  # how far a plain plan prefetches along long runs
    parts: (
        Sequence[Stage]
        | Sequence[PadDim]
        | Sequence[WindowDim]
        | Sequence[Frames]
        | Sequence[Contraction]
    )

    def __str__(self) -> str:
        head = f"{self.scratch_bytes} bytes of scratch, up to {self.max_threads} threads"
        return "\n  ".join([f"{self.form.name}: {head}", *map(str, self.parts)])

    def encode(self) -> bytes:
        parts: Sequence[Any] = self.parts
        words = [*self[:-1], 2, len(parts)]  # they follow the two words that say where they are
        if Form.STAGES < self.form < Form.PIXELS:  # their parts hold only ints
            for dim in parts:
                words += dim
            return array("q", words).tobytes()
        return _extended(array("q", words), parts, {}).tobytes()


# A build from other structs is refused, instead of misreading its plans.
_NAMES = [getattr(x, "_fields", getattr(x, "_member_names_", ())) for x in list(vars().values())]
PLAN_FORMAT = zlib.crc32(repr((_REVISION, *filter(None, _NAMES))).encode())


def _extended(
    words: "array[int]", records: Iterable[Sequence[Any]], placed: dict[bytes, int]
) -> "array[int]":
    """Lay records end to end. Any field but an int becomes a Span, whose items follow them all."""
    spans = []
    for field in chain.from_iterable(records):
        if isinstance(field, int):
            words.append(field)
        elif field:
            items = (field,) if hasattr(field, "_fields") else field
            spans.append((len(words), items))
            words.extend((0, len(items)))
        else:
            words.extend((0, 0))
    for at, items in spans:
        words[at] = len(words) - at
        if isinstance(items, (Packed, bytes)):  # stages often share these, which are large
            data = items.data if isinstance(items, Packed) else items
            if data not in placed:
                placed[data] = len(words)
                words.frombytes(data + bytes(-len(data) % words.itemsize))
            words[at] = placed[data] - at
        elif isinstance(items[0], int):
            words.extend(items)
        else:
            _extended(words, items, placed)
    return words


def _brief(value: Any, first_field: int = 0) -> str:
    """With no field that is 0 or empty, and only the length of a long list."""
    if hasattr(value, "_fields"):
        fields = list(value._asdict().items())[first_field:]
        text = " ".join(f"{name}={_brief(field)}" for name, field in fields if field)
        return text if first_field else f"({text})"
    if isinstance(value, tuple) and (len(value) <= 4 or isinstance(value[0], tuple)):
        return str(list(value))
    if isinstance(value, (Packed, tuple, bytes)):
        return f"<{len(value)}>"
    return value.name if isinstance(value, IntEnum) else str(value)
