"""Spells out a tile's turns and sweeps as the tables that the kernel replays."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from ...._geometry.checks import ceil_div
from ..common.rates import Rates
from .structs import LANES_MOVES, LANES_PASSES, LanesLoop, LanesMove, LanesPass
from .sweeps import EACH_ROUND, LAST, ON_ROWS, Axis, Sweep

MOST_REPEATS = 255
_Loop = tuple[int, int, int]  # its count, and its steps in dst and in src
_ONCE: _Loop = 1, 0, 0


class _Move(NamedTuple):
    dst: int
    src: int
    blocks: _Loop
    repeats: _Loop
    inner: _Loop = _ONCE
    outer: _Loop = _ONCE


class Turn(NamedTuple):
    """A nest of squares to transpose, its longest loop first. An instruction takes 1 or 2."""

    dst: int
    src: int
    loops: Sequence[_Loop]
    squares: int


class Tables(NamedTuple):
    turn_ends: tuple[int, ...]
    rows_passes: int
    round_passes: int
    passes: tuple[LanesPass, ...]
    moves: tuple[LanesMove, ...]


def _landing(sweep: Sweep, axis: Axis, first_tap: int, tap: int) -> tuple[int, int, _Loop]:
    """Where the windows of one tap that land on pixels start, in dst and in src, and their loop."""
    shift = (first_tap + tap) * axis.dilation - axis.before
    window = max(ceil_div(-shift, axis.stride), 0)
    end = min(ceil_div(axis.pixels - shift, axis.stride), axis.windows)
    count = max(end - window, 0) * (first_tap + tap < axis.kernel)
    period, phase = divmod(shift + window * axis.stride, axis.stride)
    pixels = phase * axis.phase_blocks + period * axis.period_blocks, axis.period_blocks
    windows = tap * axis.tap_blocks + window * axis.window_blocks, axis.window_blocks
    dst, src = (pixels, windows) if sweep.to_pixels else (windows, pixels)
    return dst[0], src[0], (count, dst[1], src[1])


def _cut(loop: _Loop, most: int) -> Iterator[tuple[int, int, _Loop, _Loop]]:
    """Into whole pieces, and then the rest: the start of each, its piece, and the loop over those.
    A step that is never taken becomes 0, since it may be too large for its field."""
    (count, dst, src), done = loop, 0
    for size, pieces in ((most, count // most), (count % most, 1)):
        if size and pieces:
            piece = (size, dst, src) if size > 1 else _ONCE
            yield done * dst, done * src, piece, (pieces, size * dst, size * src)
        done += size * pieces


def _of_nest(
    dst: int, src: int, loops: Sequence[_Loop], along: int, across: int, width: int
) -> Iterator[_Move]:
    """An instruction takes up to `width` turns of one loop, and repeats along another."""
    others = [loop for axis, loop in enumerate(loops) if axis not in (along, across)]
    for dst_1, src_1, blocks, pieces in _cut(loops[along], width):
        repeated, spare = (pieces, _ONCE) if along == across else (loops[across], pieces)
        for dst_2, src_2, repeats, rest in _cut(repeated, MOST_REPEATS):
            kept = sorted((each for each in (*others, spare, rest) if each[0] > 1), reverse=True)
            starts = [(dst + dst_1 + dst_2, src + src_1 + src_2)]
            for n, d, s in kept[2:]:
                starts = [(a + i * d, b + i * s) for a, b in starts for i in range(n)]
            yield from (_Move(*start, blocks, repeats, *kept[:2]) for start in starts)


def _joined(moves: Iterator[_Move], in_order: bool) -> list[_Move]:
    """Moves that are alike and evenly spaced become the turns of an outer loop."""
    joined: list[_Move] = []
    for move in moves:
        for back in range(1, min(len(joined), 1 if in_order else 4) + 1):
            last = joined[-back]
            (count, d, s), apart = last.outer, (move.dst - last.dst, move.src - last.src)
            d, s = (d, s) if count > 1 else apart
            if move.outer == _ONCE and last[2:5] == move[2:5] and apart == (count * d, count * s):
                joined[-back] = last._replace(outer=(count + 1, d, s))
                break
        else:
            joined.append(move)
    return joined


def _passes(sweep: Sweep, rounds: Sequence[int], rates: Rates) -> Iterator[list[_Move]]:
    """Taps go in ascending order, the last axis fastest. A pass has the taps of one axis."""
    choice, ends = sweep.choice(rates), (sweep.pixels_at, sweep.windows_at)
    dst, src = ends if sweep.to_pixels else ends[::-1]
    landings = [
        [_landing(sweep, a, at * a.taps * (a.taps < a.kernel), tap) for tap in range(a.taps)]
        for a, at in zip(sweep.axes, (*rounds, *[0] * len(sweep.axes)), strict=False)
    ]
    last = max((axis for axis, each in enumerate(landings) if len(each) > 1), default=0)
    for outer in product(*landings[:last]):
        taps = (zip(*outer, *inner, strict=True) for inner in product(*landings[last:]))
        moves = (
            move
            for dsts, srcs, loops in taps
            if min(loops)[0]
            for move in _of_nest(dst + sum(dsts), src + sum(srcs), loops, *choice[-3:])
        )
        yield _joined(moves, sweep.adds)


def _struct(move: _Move) -> LanesMove:
    blocks, *steps = move.blocks if move.blocks[0] > 1 else (1, 1, 1)
    fields = move.dst, move.src, blocks, move.repeats[0], steps[0], steps[1], *move.repeats[1:]
    return LanesMove(*fields, LanesLoop(*move.inner), LanesLoop(*move.outer))


def pass_count(sweeps: Sequence[Sweep], rounds: Sequence[int]) -> int:
    return sum(
        prod([a.taps for a in sweep.axes if a.taps > 1][:-1])
        * (prod(rounds) if sweep.when == EACH_ROUND else 1)
        for sweep in sweeps
    )


def tables(
    turns: Sequence[Turn], sweeps: Sequence[Sweep], rounds: Sequence[int], rates: Rates
) -> Tables | None:
    """None if they would not fit a kernel's arguments. `rounds` has a count for each axis."""
    if pass_count(sweeps, rounds) > LANES_PASSES:
        return None
    passes, ends, moves, firsts = [], [], list[_Move](), dict[tuple[_Move, ...], int]()
    turn_ends = []
    for dst, src, loops, squares in turns:
        moves += _of_nest(dst, src, [*loops, _ONCE], 1, 0, squares) if loops else ()
        turn_ends.append(len(moves))
    for when, at in [
        (ON_ROWS, ()),
        *product([EACH_ROUND], product(*map(range, rounds))),
        (LAST, ()),
    ]:
        for sweep in (each for each in sweeps if each.when == when):
            for own in _passes(sweep, at, rates):
                dst, src = own[0][:2] if own else (0, 0)
                shared = tuple([_Move(m.dst - dst, m.src - src, *m[2:]) for m in own])
                if (first := firsts.setdefault(shared, len(moves))) == len(moves):
                    moves += shared
                if len(moves) > LANES_MOVES:
                    return None
                passes.append(LanesPass(first, first + len(own), sweep.adds, dst, src))
        ends.append(len(passes))
    return Tables(
        tuple(turn_ends), ends[0], ends[1] - ends[0], tuple(passes), tuple(map(_struct, moves))
    )
