"""Lowers one loop nest inside a tile to the kernel that suits its innermost loops."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

from ..nest import Loop, simplify
from .program import ZERO_ROW, Buffer, Kind, Nest, Number, Step

HALF_VECTOR_BYTES = 16  # the side of a transposed square, and the narrowest vector sum
VECTOR_BYTES = 32
LINE_BYTES = 64

_ROW_TABLE_ITEMS = 256  # a transpose gains nothing from rows longer than this
_FLOAT_BYTES = {Number.F16: 2, Number.BF16: 2, Number.F32: 4, Number.F64: 8}


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0  # in elements

    def at(self, offset: int) -> "Place":
        return Place(self.buffer, self.offset + offset)


INPUT, OUTPUT, SCRATCH = map(Place, Buffer)


def full(extent: int, src_stride: int, dst_stride: int) -> Loop:
    """A loop with no padding."""
    return Loop(extent, extent, src_stride, dst_stride)


def _nest(loops: Sequence[Loop]) -> Nest:
    """At least two loops. The innermost is a long one, since starting it has a cost."""
    nest = [(loop.extent, loop.src_stride, loop.dst_stride) for loop in loops]
    if len(nest) > 1 and nest[-1][0] < 8:
        longest = max(reversed(range(len(nest))), key=lambda i: min(nest[i][0], 16))
        nest.append(nest.pop(longest))
    return ((1, 0, 0),) * (2 - len(nest)) + tuple(nest)


def _rows(group: Sequence[Loop], strides: Iterable[int]) -> tuple[int, ...]:
    """The offset of each point of some loops, given innermost first."""
    rows = [0]
    for loop, stride in zip(group, strides, strict=True):
        valid = [
            row if row == ZERO_ROW else row + i * stride for i in range(loop.valid) for row in rows
        ]
        rows = valid + [ZERO_ROW] * (len(rows) * (loop.extent - loop.valid))
    return tuple(rows)


def _transposing(
    loops: list[Loop], item: int
) -> tuple[Kind, int, list[Loop], dict[str, Any]] | None:
    """A zip or a transpose, if one loop is dense in src and another in dst."""
    along_dst = loops[-1]
    along_src = next((x for x in loops[:-1] if x.src_stride == item and x.valid == x.extent), None)
    if along_src is None or along_dst.dst_stride != item or item > 8:
        return None
    rest = [loop for loop in loops[:-1] if loop is not along_src]

    thin = None
    if along_dst.valid == along_dst.extent:
        for kind, ways, long, joined_stride, way_stride in (
            (Kind.ZIP, along_dst.extent, along_src, along_src.dst_stride, along_dst.src_stride),
            (Kind.UNZIP, along_src.extent, along_dst, along_dst.src_stride, along_src.dst_stride),
        ):
            if ways <= 4 and joined_stride == ways * item and long.extent * item >= 8:
                thin = kind, long.extent * item, rest, {"ways": ways, "way_stride": way_stride}
    if thin and thin[1] >= HALF_VECTOR_BYTES:
        return thin

    # Lengthen both kinds of row with the loops that continue them, the shorter kind first.
    src_group, dst_group, rest = [along_src], [along_dst], list(rest)
    while True:
        src_items, dst_items = (prod(x.extent for x in group) for group in (src_group, dst_group))
        options = [(dst_items, dst_group, x) for x in rest if x.dst_stride == dst_items * item]
        options += [(src_items, src_group, x) for x in rest if x.src_stride == src_items * item]
        items, group, loop = min(
            options, key=lambda o: o[0], default=(_ROW_TABLE_ITEMS, rest, along_src)
        )
        if items >= _ROW_TABLE_ITEMS:
            break
        group.append(loop)
        rest.remove(loop)
    if dst_items * item < HALF_VECTOR_BYTES or (
        thin and min(src_items, dst_items) * item < HALF_VECTOR_BYTES
    ):
        return thin
    src_rows = _rows(dst_group, (x.src_stride for x in dst_group))
    dst_rows = _rows(src_group, (x.dst_stride for x in src_group))
    return Kind.TRANSPOSE, max(src_rows), rest, {"src_rows": src_rows, "dst_rows": dst_rows}


class Element(NamedTuple):
    """A dtype, as far as the kernels care. Its methods take loops and places in elements."""

    size_bytes: int
    number: Number | None = None  # what it is made of, where the op adds

    def _in_bytes(self, loops: Iterable[Loop]) -> list[Loop]:
        size = self.size_bytes
        return [Loop(n, valid, src * size, dst * size) for n, valid, src, dst in simplify(loops)]

    def _step(
        self,
        kind: Kind,
        src: Place,
        dst: Place,
        item: int,
        run: int,
        loops: list[Loop],
        **more: Any,
    ) -> Step:
        size = self.size_bytes
        places = src.buffer, src.offset * size, dst.buffer, dst.offset * size
        return Step(kind, *places, item, run, _nest(loops), **more)

    def _runs(self, kind: Kind, src: Place, dst: Place, loops: list[Loop], **more: Any) -> Step:
        item = run = self.size_bytes
        if loops[-1][2:] == (item, item):
            run, loops = loops[-1].extent * item, loops[:-1]
        scalar = item if self.number is None else _FLOAT_BYTES.get(self.number, item)
        return self._step(kind, src, dst, scalar, run, loops, **more)

    def _in_place(self, kind: Kind, dst: Place, loops: Iterable[Loop]) -> Step:
        dense = self._in_bytes(full(x.extent, x.dst_stride, x.dst_stride) for x in loops)
        return self._runs(kind, dst, dst, dense)

    def zero(self, dst: Place, loops: Iterable[Loop]) -> list[Step]:
        return [self._in_place(Kind.ZERO, dst, loops)]

    def fill(self, dst: Place, loops: Iterable[Loop]) -> list[Step]:
        return [self._in_place(Kind.FILL, dst, loops)]

    def add_zero(self, dst: Place, loops: Iterable[Loop]) -> list[Step]:
        return [self._in_place(Kind.ADD_ZERO, dst, loops)] if self.number in _FLOAT_BYTES else []

    def copy(self, src: Place, dst: Place, loops: Sequence[Loop]) -> list[Step]:
        """Copy a nest, with zeros wherever an index is past its loop's `valid`."""
        nest, item = self._in_bytes(loops), self.size_bytes
        if nest[0].valid == 0:
            return self.zero(dst, loops)
        padded = [loop for loop in nest if loop.valid < loop.extent]
        inner = nest[-1]
        if (
            len(nest) > 1
            and inner == full(inner.extent, item, item)
            and inner.extent * item in (2, 4, 8)
        ):
            item, outer = inner.extent * item, nest[:-1]  # a short run moves as one wider item
        else:
            outer = nest
        if padded in ([], [outer[-1]]) and (found := _transposing(outer, item)):
            kind, run, rest, details = found
            return [self._step(kind, src, dst, item, run, rest, **details)]
        if padded:  # the tile is in cache, so writing part of it twice costs little
            valid = [full(x.valid, x.src_stride, x.dst_stride) for x in loops]
            return self.zero(dst, loops) + self.copy(src, dst, valid)
        return [self._runs(Kind.COPY, src, dst, nest)]

    def sum(
        self, src: Place, dst: Place, loops: Sequence[Loop], terms: Sequence[Loop], **options: Any
    ) -> list[Step]:
        """Add up `terms`, outermost first, at each point of `loops`. See Step for the options."""
        counted = [term for term in terms if term.extent > 1] or [full(1, 0, 0)]
        details = {"number": self.number, "terms": self._terms(counted), **options}
        return [self._runs(Kind.SUM, src, dst, self._in_bytes(loops), **details)]

    def masked_sum(
        self,
        src: Place,
        dst: Place,
        loops: Sequence[Loop],
        run: int,
        terms: Sequence[Loop],
        mask: bytes,
        mask_offset: int,
        divisor: int,
    ) -> list[Step]:
        """A sum from +0 over runs. The last term's dst_stride moves a mask along `mask`."""
        size, counted = self.size_bytes, [term for term in terms[:-1] if term.extent > 1]
        details = {"number": self.number, "terms": self._terms([*counted, terms[-1]]), "mask": mask}
        details |= {"mask_offset": mask_offset * size, "from_zero": True, "divisor": divisor}
        return [self._step(Kind.SUM, src, dst, size, run * size, self._in_bytes(loops), **details)]

    def _terms(self, terms: Sequence[Loop]) -> Nest:
        size = self.size_bytes
        return tuple((x.extent, x.src_stride * size, x.dst_stride * size) for x in terms)
