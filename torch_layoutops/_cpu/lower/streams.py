"""Tiles for a copy that can read its input as a few long streams, which the hardware prefetches.

Packing a matrix into FRACTAL_NZ, such a tile is 8 whole rows, where a square one would be 512 bytes
of each of 16.
"""

from collections.abc import Sequence
from math import prod

from ..._geometry.checks import ceil_div
from ..._ir import Loop

_WRITE_BYTES = 256  # the shortest run that is worth writing on its own
MOST_STREAMS = 16  # that the hardware follows
STREAM_BYTES = 1024  # a run this long is a stream to the hardware, and a gap this long ends one


def streaming_extents(loops: Sequence[Loop], size: int, budget_elems: int) -> list[int] | None:
    """Extents of simplified loops that are short in dst and long in src, if there are such."""
    extents, run = [1] * len(loops), 1
    for i, loop in reversed(list(enumerate(loops))):
        wanted = ceil_div(_WRITE_BYTES, run * size)
        if loop.dst_stride != run or run * size >= STREAM_BYTES // 2:
            return None
        if loop.extent * run * size >= 4 * STREAM_BYTES:  # too long for a square tile to finish
            extents[i] = wanted
            break
        extents[i], run = loop.extent, run * loop.extent
    run, streams, spare_loops = 1, 1, 1  # a kernel sweeps along just one loop outside that run
    for i, loop in sorted(enumerate(loops), key=lambda entry: entry[1].src_stride):
        spare_loops -= extents[i] == 1
        if 0 < loop.src_stride <= run and spare_loops >= 0:
            extents[i] = min(loop.extent, extents[i] * max(budget_elems // prod(extents), 1))
            run += (min(extents[i], loop.valid) - 1) * loop.src_stride
        else:
            streams *= min(extents[i], loop.valid)
    long = run * size >= STREAM_BYTES and 4 * prod(extents) >= budget_elems
    return extents if long and streams <= MOST_STREAMS else None
