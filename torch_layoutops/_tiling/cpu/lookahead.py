"""Decides which steps prefetch, and how far ahead."""

from math import prod

from .program import LINE_BYTES, Buffer, Kind, Nest, Step
from .streams import STREAM_BYTES

# Prefetching what is in cache costs about a tenth, and saves up to two thirds where it is not. So
# it starts at some amount of traffic: soonest for sums, which have load slots to spare, and last
# for plain runs, which have the fewest instructions to hide it among.
_SUMS_BYTES = 1 << 20
_SCATTERED_BYTES = 4 << 20
_SHUFFLES_BYTES = 8 << 20
_RUNS_BYTES = 16 << 20
# A next tile larger than this would push the current one out of L2. A splice writes a few long
# streams, so it can look down those instead.
_LARGE_TILE_BYTES = 128 << 10
_NEAR_BYTES = 8192


def _scattered(step: Step, side: int) -> bool:
    """Whether src (1) or dst (2) has more separate runs than the hardware can follow."""
    if step.lines:
        return True
    if side == 2 and step.along_src and step.dst_count >= 16 and step.dst_pitch >= 2 * LINE_BYTES:
        return True  # each pass of the transpose leaves a piece of a line in every row
    table, pitch = (step.src_rows, step.src_pitch) if side == 1 else (step.dst_rows, step.dst_pitch)
    count = step.src_count if side == 1 else step.dst_count
    apart = (step.kind is Kind.ZIP) == (side == 1)
    dims = [(loop[0], loop[side]) for loop in step.loops]
    dims += [(count, pitch), (step.ways, step.way_stride * apart)]
    runs = prod(n for n, stride in dims if abs(stride) >= STREAM_BYTES)
    return runs * max(len({row // STREAM_BYTES for row in table}), 1) >= 16


def looking_ahead(step: Step, grid: Nest, traffic_bytes: int, streams: bool) -> Step:
    """Prefetch the next tile, except along a few long runs, which the hardware follows better."""
    few_runs = step.kind is Kind.COPY or (step.kind in (Kind.ZIP, Kind.UNZIP) and step.ways <= 4)
    if traffic_bytes < _SUMS_BYTES or (few_runs and step.run_bytes >= STREAM_BYTES):
        return step
    runs = step.kind is Kind.COPY and not streams
    cold = step.kind is Kind.SUM or traffic_bytes >= (_RUNS_BYTES if runs else _SHUFFLES_BYTES)
    # Runs shorter than a line would ask for each line more than once.
    cool = traffic_bytes >= _SCATTERED_BYTES and not (runs and step.run_bytes < LINE_BYTES)
    reads = step.src is Buffer.INPUT and not streams and (cold or (cool and _scattered(step, 1)))
    writes = step.dst is Buffer.OUTPUT and (cold or (cool and _scattered(step, 2)))
    _, next_src, next_dst = grid[-1]
    if step.kind is Kind.SPLICE and next_dst > _LARGE_TILE_BYTES:
        next_dst = _NEAR_BYTES
    return step._replace(src_ahead=next_src * reads, dst_ahead=next_dst * writes)
