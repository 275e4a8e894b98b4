"""The three ways to reorder a tile inside UB, with block copies and square transposes alone.

A square has one block a row: 32 x 32 bytes, 16 x 16 halves or 8 x 8 words. Gather could do any
reorder in one pass, but Atlas A2 gathers 5 elements a cycle, and no bytes at all, where it
transposes 256 bytes a cycle.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import gcd
from typing import NamedTuple

from ...._geometry.nests import Loop
from ..common.chips import BLOCK_BYTES
from ..common.rates import bank_queue
from .staging import Staging, TileInGm, round_up

_COPY_BLOCKS = 8  # in one repeat of a Copy


class Nest(NamedTuple):
    """The loops of a box, as axes numbered by rising dst_stride."""

    axes: tuple[Loop, ...]
    src_order: tuple[int, ...]
    itemsize: int

    @property
    def block_elems(self) -> int:
        return BLOCK_BYTES // self.itemsize

    def sides(self, tile: Sequence[int], trimmed: Sequence[int] = ()) -> tuple[TileInGm, TileInGm]:
        """The load and the store. The load leaves no room for the padding of trimmed axes."""
        extents, valids, src_strides, dst_strides = zip(*self.axes, strict=True)
        every = range(len(tile))
        counts = [valids[a] if a in trimmed else tile[a] for a in every]
        whole = [tile[a] == extents[a] for a in every]
        steady = [whole[a] and counts[a] == valids[a] for a in every]
        src_order = [a for a in self.src_order if counts[a] > 1]
        dst_order = [a for a in every if tile[a] > 1]
        return (
            TileInGm(src_order, counts, src_strides, steady, self.itemsize, reads=True),
            TileInGm(dst_order, tile, dst_strides, whole, self.itemsize, reads=False),
        )


class Walk(NamedTuple):
    """A loop of a step, with strides in blocks."""

    times: int
    src: int
    dst: int


class Step(NamedTuple):
    transposes: bool
    group: Walk
    loops: list[Walk]  # the longest first
    clear_blocks: int = 0


class Passage(NamedTuple):
    """One tile's way through UB."""

    load: TileInGm
    loaded: Staging
    steps: tuple[Step, ...]
    stored: Staging
    store: TileInGm


Route = Callable[[Nest, Sequence[int]], Passage | None]


def _fused(loops: Iterable[Walk]) -> list[Walk]:
    fused: list[Walk] = []
    for loop in sorted((loop for loop in loops if loop.times > 1), key=lambda loop: loop.dst):
        last = fused[-1] if fused else None
        if last and (loop.src, loop.dst) == (last.times * last.src, last.times * last.dst):
            fused[-1] = last._replace(times=last.times * loop.times)
        else:
            fused.append(loop)
    return sorted(fused, reverse=True) or [Walk(1, 0, 0)]


def _copy(loops: Iterable[Walk], clear_blocks: int = 0) -> Step:
    """Each repeat takes up to eight blocks of whichever loop moves most of them a cycle."""
    loops = _fused(loops)

    def group_of(loop: Walk) -> Walk:
        blocks = next(n for n in range(_COPY_BLOCKS, 0, -1) if loop.times % n == 0)
        return loop._replace(times=blocks)

    def speed(loop: Walk) -> float:
        blocks = group_of(loop).times
        return blocks / max(bank_queue(blocks, loop.src), bank_queue(blocks, loop.dst))

    chosen = max(loops, key=speed)
    loops.remove(chosen)
    group = group_of(chosen)
    groups = Walk(chosen.times // group.times, group.times * chosen.src, group.times * chosen.dst)
    return Step(False, group, _fused([*loops, groups]), clear_blocks)


def _transpose(rows: Walk, loops: Iterable[Walk]) -> Step:
    return Step(True, rows, _fused(loops))


def _across(side: TileInGm, src: Staging, dst: Staging, inner: Iterable[int]) -> list[Walk]:
    """The loops over the axes that lie outside `inner`, whose strides are whole blocks."""
    block = side.block_elems
    outer = set(side.order).difference(inner)
    return [Walk(side.counts[a], src.strides[a] // block, dst.strides[a] // block) for a in outer]


def by_blocks(nest: Nest, tile: Sequence[int]) -> Passage:
    """Both layouts have the same innermost axes, so whole blocks move: ND to FRACTAL_NZ.

    With no such axis every element gets a block to itself, so this route always exists.
    """
    load, store = nest.sides(tile)
    shared = []
    for a, b in zip(load.order, store.order, strict=True):
        if a != b or load.gm_strides[a] != store.gm_strides[a]:
            break
        shared.append(a)
    run = load.run(list(store.run(shared).strides))
    loaded, stored = load.rows_of(run), store.rows_of(run)
    along = Walk(-(-run.size // nest.block_elems), 1, 1)
    step = _copy([along, *_across(store, loaded, stored, run.strides)])
    return Passage(load, loaded, (step,), stored, store)


def _matrices(side: TileInGm, columns: Staging, rows: Staging) -> tuple[Staging, int]:
    """A stack of matrices, each a whole number of squares, and the blocks in one of their rows."""
    pitch = side.pitch(columns, next(iter(rows.strides)))
    strides = columns.strides | {axis: pitch * row for axis, row in rows.strides.items()}
    matrix = Staging(strides, pitch * round_up(rows.size, side.block_elems))
    return side.stack(matrix), pitch // side.block_elems


def by_squares(nest: Nest, tile: Sequence[int]) -> Passage | None:
    """The source's run and the output's have no axis in common, so they trade places.

    NCHW to NC1HWC0 turns (C0, HW) into (HW, C0).
    """
    load, store = nest.sides(tile)
    dst_run = store.run([axis for axis in store.order if axis < nest.src_order[0]])
    src_run = load.run([axis for axis in load.order if axis not in dst_run.strides])
    if not src_run.strides or not dst_run.strides:
        return None
    loaded, src_pitch = _matrices(load, src_run, dst_run)
    stored, dst_pitch = _matrices(store, dst_run, src_run)
    side = nest.block_elems
    loops = [
        Walk(-(-src_run.size // side), 1, side * dst_pitch),
        Walk(-(-dst_run.size // side), side * src_pitch, 1),
        *_across(store, loaded, stored, src_run.strides | dst_run.strides),
    ]
    step = _transpose(Walk(side, src_pitch, dst_pitch), loops)
    return Passage(load, loaded, (step,), stored, store)


class _Lanes(NamedTuple):
    """One side of `by_lanes`."""

    staging: Staging
    spread: dict[int, int]  # strides in blocks, once each element of a lane has a block
    step: Step  # from the staging to that form


def _lanes(side: TileInGm, axis: int, share: int, in_run: bool) -> _Lanes:
    lanes, place = side.block_elems, side.order.index(axis)
    counts, steady = list(side.counts), list(side.steady)
    steady[axis] &= counts[axis] == lanes * share
    counts[axis] = lanes * share
    roomy = side._replace(counts=counts, steady=steady)
    staging = roomy.rows_of(roomy.run(side.order[: place + in_run]))

    inner = side.order[: place + 1]
    spread = {a: stride if a in inner else stride // lanes for a, stride in staging.strides.items()}
    used = 1 + sum(((share if a == axis else counts[a]) - 1) * spread[a] for a in inner)
    loops = [Walk(-(-used // lanes), 1, lanes), *_across(side, staging, staging, inner)]
    return _Lanes(staging, spread, _transpose(Walk(lanes, share * spread[axis] // lanes, 1), loops))


def by_lanes(nest: Nest, tile: Sequence[int], axis: int) -> Passage | None:
    """Any order at all, however short and unaligned its rows: (N, C0, 3, 3) to (3, 3, N, C0).

    The tile is cut along `axis` into as many lanes as a block has elements. Transposed, each block
    holds the same element of every lane, so block copies reorder single elements, in all lanes at
    once. A second transpose parts the lanes again.
    """
    if tile[axis] == 1:
        return None
    trimmed = [
        a
        for a, loop in enumerate(nest.axes)
        if a != axis and 0 < loop.valid < loop.extent == tile[a]
    ]
    load, store = nest.sides(tile, trimmed)
    lanes = nest.block_elems
    share = -(-tile[axis] // lanes)

    # A lane starts on a block. Where DMA rows run across the axis, its share must see to that.
    def unit(side: TileInGm) -> int:
        return lanes // gcd(lanes, side.run(side.order).strides.get(axis, lanes))

    units = unit(load), unit(store)
    src_in_run, dst_in_run = (unit <= share for unit in units)
    share = round_up(share, max((unit for unit in units if unit <= share), default=1))
    src, dst = _lanes(load, axis, share, src_in_run), _lanes(store, axis, share, dst_in_run)

    loops = [
        Walk(share if a == axis else load.counts[a], src.spread[a], dst.spread[a])
        for a in load.order
    ]
    middle = _copy(loops, clear_blocks=dst.staging.size // lanes if trimmed else 0)
    rows, *back = (Walk(times, to, start) for times, start, to in (dst.step.group, *dst.step.loops))
    return Passage(
        load, src.staging, (src.step, middle, _transpose(rows, back)), dst.staging, store
    )


def routes(nest: Nest) -> Iterator[tuple[Route, int | None]]:
    """The routes worth trying, the likeliest first, each with the axis that it cuts into lanes."""
    if any(loop.valid == 0 for loop in nest.axes):
        yield by_blocks, None
        return
    yield by_squares if nest.src_order[0] else by_blocks, None
    longest = max(loop.valid for loop in nest.axes)
    for axis, loop in sorted(enumerate(nest.axes), key=lambda pair: -pair[1].valid):
        if loop.valid >= min(longest, nest.block_elems // 2):
            yield partial(by_lanes, axis=axis), axis
    if nest.src_order[0] != 0:
        yield by_blocks, None
