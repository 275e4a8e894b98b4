"""Turns a map from output cells to input cells into the table that gather.h runs.

The output is stored a line of 64 bytes at a time. A move is one load of 64 bytes that supplies
some of a line's lanes: in the load's order in a splice, and in any order in a permute. Lanes that
no move supplies are zero. If a line had four cells:

    sources 5 6 . 7     splice:  load from 5 for lanes 1100, then from 4 for lanes 0001
                        permute: load from 5 with the pattern 0 1 . 2

A map is two arrays of offsets in elements, with the same shape: sources, and targets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._geometry.nests import Loop
from ..program import LINE_BYTES, Kind, Packed, Table
from .cells import NOTHING, Cells, crossed, ramp

_REAL = NOTHING // 2  # offsets below this are sources
_MOST_REACH_BYTES = 1 << 30  # a table's offsets have 32 bits
_MOST_MOVES = 10  # for one term of one line

_LINE = np.dtype([("dst_offset", "i4"), ("moves", "i4"), ("fetch_offset", "i8")])
_MOVE = np.dtype([("src_offset", "i4"), ("lanes", "u4")])


class Gather(NamedTuple):
    kind: Kind
    table: Table


class _Lines(NamedTuple):
    sources: Cells  # [line][term][lane]
    targets: Cells  # of each line's first lane


class _Windows(NamedTuple):
    counts: Cells  # for each line
    starts: Cells  # for each window
    places: Cells  # [window][lane]: where the lane's source is in the window, or -1
    continued: NDArray[np.bool_]  # for each window: whether the next is of the same term


def sources_of(loops: Sequence[Loop]) -> Cells:
    return crossed(
        np.where(np.arange(x.extent) < x.valid, ramp(x.extent, x.src_stride), NOTHING)
        for x in loops
    )


def targets_of(loops: Sequence[Loop]) -> Cells:
    return crossed(ramp(x.extent, x.dst_stride) for x in loops)


def _furthest(sources: Cells) -> int:
    """In either direction."""
    return int(np.abs(sources).max(initial=0, where=sources < _REAL))


def _in_lines(sources: Cells, targets: Cells, size: int) -> _Lines | None:
    """The last line of each dense run of targets steps back to fit."""
    lanes, order = LINE_BYTES // size, np.argsort(targets, axis=None, kind="stable")
    targets = targets.ravel()[order]
    ends = np.append(np.flatnonzero(np.diff(targets) != 1) + 1, targets.size)
    lengths = np.diff(ends, prepend=0)
    if lengths.min() < lanes or max(_furthest(sources), targets[-1]) * size >= _MOST_REACH_BYTES:
        return None
    counts = -(-lengths // lanes)
    along = ramp(counts.sum(), lanes) - np.repeat(counts.cumsum() - counts, counts) * lanes
    starts = np.minimum(np.repeat(ends - lengths, counts) + along, np.repeat(ends - lanes, counts))
    cells = order[starts[:, None] + np.arange(lanes)]
    return _Lines(sources.reshape(-1, targets.size)[:, cells].swapaxes(0, 1), targets[starts])


def _cover(keys: Cells, width: int, align: int = 1, last: int = NOTHING) -> _Windows | None:
    """The fewest windows that hold each term's keys. None starts after `last`."""
    starts: list[Cells] = []
    places = []
    while (least := keys.min(-1)).min() < _REAL or not starts:
        if len(starts) == _MOST_MOVES:
            return None
        starts.append(np.where(least < _REAL, np.minimum(least // align * align, last), -NOTHING))
        place = keys - starts[-1][..., None]
        taken = place < width
        places.append(np.where(taken, place.astype(np.int8), -1))
        keys = np.where(taken, NOTHING, keys)
    start = np.stack(starts, -1)
    found = start > -_REAL
    used = found.copy()
    used[:, 0, 0] |= ~found.any((1, 2))  # a line of zeros has one move, of no lanes
    continued = np.zeros_like(found)
    continued[..., :-1] = found[..., 1:]
    return _Windows(
        used.sum((1, 2)), (start * found)[used], np.stack(places, -2)[used], continued[used]
    )


def _packed(dtype: np.dtype[Any], *fields: NDArray[Any]) -> Packed:
    records = np.empty(len(fields[0]), dtype)
    for name, field in zip(dtype.names or (), fields, strict=True):
        records[name] = field
    return Packed(len(records), records.tobytes())


def _table(
    kind: Kind,
    size: int,
    lines: _Lines,
    windows: _Windows,
    lanes: NDArray[Any],
    patterns: bytes = b"",
) -> Gather:
    count = len(lines.targets)
    fetches = np.full(count, -1)
    if kind is not Kind.SPLICE_SUM:  # spread the source's lines evenly over these
        read = np.sort(windows.starts.clip(0) * size // LINE_BYTES)
        read = read[np.diff(read, prepend=-1) > 0]  # np.unique would first import numpy.ma
        fetches[ramp(len(read), count) // len(read)] = read * LINE_BYTES
    return Gather(
        kind,
        Table(
            _packed(_LINE, lines.targets * size, windows.counts, fetches),
            _packed(_MOVE, windows.starts * size, lanes),
            patterns,
        ),
    )


def splice(sources: Cells, targets: Cells, size: int, adds: bool = False) -> Gather | None:
    """None if a run of targets is shorter than a line, or a line needs too many moves.

    For a sum, `sources` has more dims in front: the terms, in the order in which they add.
    """
    lines = _in_lines(sources, targets, size) if size > 1 else None
    windows = lines and _cover(lines.sources - np.arange(LINE_BYTES // size), 1)
    if not lines or not windows:
        return None
    taken = np.repeat(windows.places == 0, 1 if adds else size // 2, -1)
    masks = np.packbits(taken, bitorder="little").view(f"<u{taken.shape[-1] // 8}")
    return _table(Kind.SPLICE_SUM if adds else Kind.SPLICE, size, lines, windows, masks)


def permute(sources: Cells, targets: Cells, size: int, adds: bool = False) -> Gather | None:
    """As `splice`. Its loads have no masks, so they stay between 0 and the furthest source."""
    lanes = LINE_BYTES // size
    last = _furthest(sources) + 1 - lanes
    lines = _in_lines(sources, targets, size) if min(last, sources.min()) >= 0 else None
    windows = lines and _cover(lines.sources, lanes, last=last)
    if not lines or not windows:
        return None
    aligned = _cover(lines.sources, lanes, lanes, last)  # a load across two lines costs more
    if aligned and len(aligned.starts) == len(windows.starts):
        windows = aligned
    known: dict[bytes, int] = {}
    every = windows.places.tobytes()
    numbers = [
        known.setdefault(every[i : i + lanes], len(known)) for i in range(0, len(every), lanes)
    ]
    places = np.frombuffer(b"".join(known), np.int8).astype(int)[:, None]
    indices = places * size + np.arange(size) | 0x80  # the top bit takes the lane
    kind = Kind.PERMUTE_SUM if adds else Kind.PERMUTE
    lanes_field = np.array(numbers) * LINE_BYTES + (windows.continued & adds)
    patterns = np.where(places < 0, 0, indices).astype(np.uint8).tobytes()
    return _table(kind, size, lines, windows, lanes_field, patterns)


def in_lanes(patterns: bytes, item_bytes: int) -> bytes:
    """A permute's patterns, which index bytes, for lanes of one item or of 4 bytes of one."""
    width = min(item_bytes, 4)
    indices = np.frombuffer(patterns, np.uint8)[::width].astype(f"<u{width}")
    return (indices % LINE_BYTES // width | indices >> 7 << 8 * width - 1).tobytes()
