"""Lowers one loop nest inside a tile to the kernel that suits its innermost loops."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...._geometry.nests import Loop, full, simplify
from .. import tuning
from ..program import Buffer, Kind, Nest, Number, Overlap, Rows, Step, Terms
from .table_nests import by_unit
from .tables import Gather, in_lanes
from .transposes import sweeping, transposing

_FLOAT_BYTES = {Number.F16: 2, Number.BF16: 2, Number.F32: 4, Number.F64: 8}


class OverBudget(Exception):
    """A strategy has done too much work, or would need too much scratch."""


class Budget:
    """The work that planning one call has done, in steps."""

    spent = 0.0


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0  # in elements

    def at(self, offset: int) -> "Place":
        return Place(self.buffer, self.offset + offset)


INPUT, OUTPUT, SCRATCH = map(Place, Buffer)


def _nest(loops: Sequence[Loop], heavy: bool) -> Nest:
    """At least two loops. The innermost is a long one, since starting it has a cost."""
    nest = [(loop.extent, loop.src_stride, loop.dst_stride) for loop in loops]
    if len(nest) > 1 and nest[-1][0] < 8 and not heavy:
        longest = max(reversed(range(len(nest))), key=lambda i: min(nest[i][0], 16))
        nest.append(nest.pop(longest))
    return ((1, 0, 0),) * (2 - len(nest)) + tuple(nest)


class Element(NamedTuple):
    """A dtype, as far as the kernels care. Its methods take loops and places in elements."""

    size_bytes: int
    number: Number  # what it is made of, which matters where the op adds
    tables: bool = False  # whether the kernels run the steps of tables.py
    budget: Budget | None = None

    def spend(self, steps: float) -> None:
        """Call this before any work that grows with the geometry."""
        if self.budget is not None:
            self.budget.spent += steps
            if self.budget.spent > tuning.MOST_STEPS:
                raise OverBudget

    @property
    def number_bytes(self) -> int:
        return _FLOAT_BYTES.get(self.number, self.size_bytes)

    @property
    def sum_bytes(self) -> int:
        if self.exact:
            return 4 if self.size_bytes < 4 else 8
        return 4 if self.trained else self.number_bytes

    @property
    def exact(self) -> bool:
        """Whether it is an integer whose sums must not wrap."""
        return self.number >= Number.EXACT_I8

    @property
    def trained(self) -> bool:
        """Whether it is made of a float that models train in. Those have more kernels."""
        return self.number in (Number.F16, Number.BF16, Number.F32)

    @property
    def sums_by_tables(self) -> bool:
        return self.tables and self.trained and self.size_bytes == _FLOAT_BYTES[self.number]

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
        self.spend(1)
        size = self.size_bytes
        places = src.buffer, src.offset * size, dst.buffer, dst.offset * size
        heavy_zip = "ways" in more and more["ways"].number * run >= tuning.HEAVY_ZIP_BYTES
        nest = _nest(loops, heavy=heavy_zip or kind is Kind.FOLD_ROWS)
        return Step(kind, *places, item, run, nest, self.number, **more)

    def _runs(self, kind: Kind, src: Place, dst: Place, loops: list[Loop], **more: Any) -> Step:
        item = run = self.size_bytes
        if loops[-1][2:] == (item, item):
            run, loops = loops[-1].extent * item, loops[:-1]
        return self._step(kind, src, dst, self.number_bytes, run, loops, **more)

    def _in_place(self, kind: Kind, dst: Place, loops: Iterable[Loop]) -> Step:
        dense = self._in_bytes(full(x.extent, x.dst_stride, x.dst_stride) for x in loops)
        return self._runs(kind, dst, dst, dense)

    def zero(self, dst: Place, loops: Iterable[Loop]) -> list[Step]:
        return [self._in_place(Kind.ZERO, dst, loops)]

    def copy_from_zero(self, src: Place, dst: Place, loops: Sequence[Loop]) -> list[Step]:
        """A sum of one term that starts from +0: a copy, except that -0 becomes +0."""
        steps = self.copy(src, dst, loops)
        if self.number not in _FLOAT_BYTES:
            return steps
        if steps[0].item_bytes == _FLOAT_BYTES[self.number]:
            if steps[0].kind is Kind.COPY:
                return [steps[0]._replace(kind=Kind.ADD_ZERO)]
            if steps[0].kind in (Kind.PERMUTE, Kind.ZIP, Kind.UNZIP, Kind.TRANSPOSE):
                return [steps[0]._replace(from_zero=True)]
        return [*steps, self._in_place(Kind.ADD_ZERO, dst, loops)]

    def gather(self, src: Place, dst: Place, repeats: Sequence[Loop], gather: Gather) -> Step:
        """Run a table at each point of the repeats."""
        (kind, table), item = gather, self.number_bytes
        table = table._replace(patterns=in_lanes(table.patterns, item))
        loops = self._in_bytes(repeats)
        return self._step(kind, src, dst, item, 0, loops, table=table)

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
        found = (
            transposing(outer, item, self.tables, self.spend)
            if padded in ([], [outer[-1]])
            else None
        )
        long_runs = inner[2:] == (item, item) and inner.valid * item >= tuning.VECTOR_BYTES
        by_table = self.tables and not long_runs and not (found and found.zips_lines)
        by_table = by_table and not (self.budget and self.budget.spent > tuning.TABLES_UNTIL_STEPS)
        rivalled = found is not None and found.fills_tiles(item)
        if by_table and (unit := by_unit(simplify(loops), self.size_bytes, rivalled, self.spend)):
            return [self.gather(src, dst, *unit)]
        if found:
            kind, run, rest, details = found
            return [
                self._step(
                    kind,
                    src,
                    dst,
                    item,
                    run,
                    rest,
                    **{"ways" if kind is not Kind.TRANSPOSE else "rows": details},
                )
            ]
        if padded:  # the tile is in cache, so writing part of it twice costs little
            valid = [full(x.valid, x.src_stride, x.dst_stride) for x in loops]
            return self.zero(dst, loops) + self.copy(src, dst, valid)
        return [self._runs(Kind.COPY, src, dst, nest)]

    def listed_copy(
        self,
        src: Place,
        dst: Place,
        outer: Sequence[Loop],
        offsets: Sequence[tuple[int, int]],
        rows: Loop,
        run: int,
    ) -> list[Step]:
        """Copy runs in just this order: the outer loops, then (src, dst) offsets, then rows."""
        size = self.size_bytes
        nest = [
            (x.extent, x.src_stride * size, x.dst_stride * size) for x in (*simplify(outer), rows)
        ]
        src_rows, dst_rows = (tuple(n * size for n in side) for side in zip(*offsets, strict=True))
        step = self._step(Kind.COPY, src, dst, size, run * size, [])
        return [step._replace(loops=tuple(nest), rows=Rows(src_rows, dst_rows))]

    def listed_transpose(
        self, src: Place, dst: Place, outer: Sequence[Loop], offsets: Sequence[int], across: Loop
    ) -> Step:
        """Item i of the src row at offsets[j] goes to item j of dst row i. `across` counts i."""
        size = self.size_bytes
        self.spend(len(offsets) / tuning.STEP_ROWS)
        src_rows = tuple(offset * size for offset in offsets)
        dst_rows = tuple(i * across.dst_stride * size for i in range(across.extent))
        counts, pitch = (len(src_rows), across.extent), across.dst_stride * size
        rows = Rows(
            src_rows, (), *counts, 0, pitch, *sweeping(src_rows, dst_rows, size, self.tables)
        )
        return self._step(
            Kind.TRANSPOSE, src, dst, size, max(src_rows), self._in_bytes(outer), rows=rows
        )

    def sum(
        self,
        src: Place,
        dst: Place,
        loops: Sequence[Loop],
        terms: Sequence[Loop],
        from_zero: bool = False,
        divisor: int = 0,
        nested: bool = False,
    ) -> list[Step]:
        """Add up `terms`, outermost first, at each point of `loops`."""
        size = self.size_bytes
        counted = tuple((x.extent, x.src_stride * size, 0) for x in terms if x.extent > 1)
        details = {"terms": Terms(counted or ((1, 0, 0),), nested, divisor), "from_zero": from_zero}
        return [self._runs(Kind.SUM, src, dst, self._in_bytes(loops), **details)]

    def fold_rows(
        self, src: Place, dst: Place, planes: Sequence[Loop], width: int, overlap: Overlap
    ) -> Step:
        """The planes keep the order of their addresses in dst, on which an overrun depends."""
        size, nest = self.size_bytes, self._in_bytes(planes)
        return self._step(Kind.FOLD_ROWS, src, dst, size, width * size, nest, overlap=overlap)
