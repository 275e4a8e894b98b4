"""What the CPU kernels execute, and its encoding for csrc/cpu/program.h.

A program is a list of stages, which write disjoint parts of the output in any order. A stage is a
grid of cache-sized tiles that all run the same steps. A step is one kernel over a loop nest,
between the tile's input, its output and the thread's scratch. Everything here is in bytes.
"""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

Nest = tuple[tuple[int, int, int], ...]  # (extent, src_stride, dst_stride), outermost first


PLAN_FORMAT = 6  # kPlanFormat in program.h

HALF_VECTOR_BYTES = 16  # the side of a transposed square, and the narrowest vector sum
VECTOR_BYTES = 32  # the widest that every kind of step has; AVX-512's is a line
LINE_BYTES = 64
NEXT_TILE = -1  # the same place in the next tile that a thread runs


class Kind(IntEnum):
    ZERO = 0  # runs of zeros
    FILL = 1  # runs of the call's fill value
    COPY = 2  # runs
    TRANSPOSE = 3  # item i of src row j goes to item j of dst row i
    ZIP = 4  # `ways` runs, interleaved into one
    UNZIP = 5  # the reverse
    SUM = 6  # runs, each the sum of its `terms`
    ADD_ZERO = 7  # runs of floats, with -0 turned to +0
    WRAP = 8  # runs, each with its last `item_bytes` copied before it and its first after it
    UNWRAP = 9  # its adjoint, for F16, BF16 and F32
    # These need AVX-512. tables.py says what lines and moves are.
    SPLICE = 10  # lines, of moves that keep their lanes
    SPLICE_SUM = 11  # the same moves added up from +0, for F16, BF16 and F32
    PERMUTE = 12  # lines, of moves that each have a pattern
    PERMUTE_SUM = 13  # the same moves added up, for the same three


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


class Buffer(IntEnum):
    INPUT = 0
    OUTPUT = 1
    SCRATCH = 2


@dataclass(frozen=True)
class Packed:
    """Records that are encoded already."""

    count: int
    data: bytes

    def __len__(self) -> int:
        return self.count


_NO_RECORDS = Packed(0, b"")


class Step(NamedTuple):
    kind: Kind
    src: Buffer
    src_offset: int
    dst: Buffer
    dst_offset: int
    item_bytes: int
    run_bytes: int  # for TRANSPOSE, the greatest of src_rows
    src_ahead: int  # how far to prefetch: a distance, NEXT_TILE, or 0 for not at all
    dst_ahead: int
    loops: Nest
    # The offsets of a TRANSPOSE's rows. For a COPY, one more loop just outside the innermost.
    src_rows: tuple[int, ...] = ()
    dst_rows: tuple[int, ...] = ()
    src_count: int = 0  # of rows
    dst_count: int = 0
    src_pitch: int = 0  # between rows, where there is no table
    dst_pitch: int = 0
    dst_near: int = 0  # to the lines of a store that comes soon, or 0 for no prefetch to L1
    along_src: bool = False  # whether the inner loop follows the src rows or the dst rows
    wide: bool = False  # whether to store whole lines, which needs AVX-512
    ways: int = 0
    way_stride: int = 0
    group_stride: int = 0  # 4 ways are 2 groups of 2, 9 are 3 of 3, and 8 or 16 are in fours
    pair_stride: int = 0  # if not 0, each way is half a line from each of two runs this far apart
    number: Number = Number.F16
    terms: Nest = ()  # the third entry is the mask's stride
    mask: bytes = b""  # ANDed with each term, or each transposed row; a PERMUTE's patterns
    mask_offset: int = 0
    from_zero: bool = False  # start from +0, not from the first term
    nested: bool = False  # finish each inner loop of terms before adding it to the outer one
    divisor: int = 0  # 0 for none; under a mask, it is multiplied by the innermost terms' count
    lines: Packed = _NO_RECORDS
    moves: Packed = _NO_RECORDS

    def __str__(self) -> str:
        defaults = {"item_bytes": 0, "src_ahead": 0, "dst_ahead": 0, **self._field_defaults}
        details = "".join(
            f" {name}={_brief(value)}"
            for name, value in self._asdict().items()
            if name in defaults and value != defaults[name]
        )
        return (
            f"{self.kind.name} {self.src.name}{self.src_offset:+} -> {self.dst.name}"
            f"{self.dst_offset:+} run={self.run_bytes} loops={list(self.loops)}{details}"
        )


def _brief(value: Any) -> str:
    if isinstance(value, Packed) or (isinstance(value, (tuple, bytes)) and len(value) > 4):
        return f"<{len(value)}>"
    return value.name if isinstance(value, IntEnum) else str(value)


class Stage(NamedTuple):
    input_offset: int
    output_offset: int
    tiles: int
    grid: Nest
    setup: tuple[Step, ...]  # prepares a thread's scratch for any number of these tiles
    steps: tuple[Step, ...]
    fetches: Packed = _NO_RECORDS  # a tile's lines, to prefetch during the tile before it
    pace_bytes: int = 0  # of the steps' work, for each of those lines

    def __str__(self) -> str:
        head = (
            f"{self.tiles} tiles at {self.input_offset} -> {self.output_offset} {list(self.grid)}"
        )
        if self.fetches:
            head += f" fetches={_brief(self.fetches)} pace_bytes={self.pace_bytes}"
        lines = [head, *(f"once: {step}" for step in self.setup), *map(str, self.steps)]
        return "\n    ".join(lines)


class Program(NamedTuple):
    input_bytes: int  # from the first element to the end of the last
    output_bytes: int
    scratch_bytes: int  # for each thread
    max_threads: int
    stages: tuple[Stage, ...]

    def __str__(self) -> str:
        head = f"{self.scratch_bytes} bytes of scratch, up to {self.max_threads} threads"
        return "\n  ".join([head, *map(str, self.stages)])

    def encode(self) -> bytes:
        words = array("q")
        _append(words, [self])
        return words.tobytes()


def _append(words: "array[int]", records: Iterable[Sequence[Any]]) -> None:
    """Lay records end to end. A sequence in one becomes a Span, whose items follow them all."""
    spans = []
    for field in chain.from_iterable(records):
        if isinstance(field, int):
            words.append(field)
        else:
            if field:
                spans.append((len(words), field))
            words.extend((0, len(field)))
    for at, items in spans:
        words[at] = len(words) - at
        if isinstance(items, Packed):
            words.frombytes(items.data)
        elif isinstance(items, bytes):
            words.frombytes(items + bytes(-len(items) % words.itemsize))
        elif isinstance(items[0], int):
            words.extend(items)
        else:
            _append(words, items)
