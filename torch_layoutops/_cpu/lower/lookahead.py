"""Decides which steps prefetch, and how far ahead."""

from math import prod

from ..program import LINE_BYTES, NEXT_TILE, Buffer, Kind, Nest, Step
from .streams import STREAM_BYTES
from .transposes import is_tall

# Prefetching what is in cache costs about a tenth, and saves up to two thirds where it is not. So
# it starts at some amount of traffic: soonest for sums, which have load slots to spare, and last
# for short runs, which have the fewest instructions to hide it among.
_SUMS_BYTES = 1 << 20
_SCATTERED_BYTES = 4 << 20
COLD_BYTES = 8 << 20
_RUNS_BYTES = 16 << 20
# A next tile larger than this would push the current one out of L2. A step that works along a few
# long streams looks down those instead, and a transpose looks at its next register tile's rows.
_LARGE_TILE_BYTES = 128 << 10
_NEAR_BYTES = 8 << 10
_NEAR_ROWS = 16
_NEXT_STORE_BYTES = 2 * LINE_BYTES - 1  # from a line of a row to the end of the next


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


def _along_runs(step: Step, traffic_bytes: int) -> Step:
    """The hardware follows these within L3. A listed copy's output is the first to leave it."""
    cold = traffic_bytes >= COLD_BYTES
    reads = step.src is Buffer.INPUT and cold
    writes = step.dst is Buffer.OUTPUT and (
        cold or (bool(step.src_rows) and traffic_bytes >= _SCATTERED_BYTES)
    )
    return step._replace(src_ahead=_NEAR_BYTES * reads, dst_ahead=_NEAR_BYTES * writes)


def looking_ahead(step: Step, grid: Nest, traffic_bytes: int, streams: bool) -> Step:
    """Most steps prefetch the next tile. With `streams`, the hardware follows the tile's reads."""
    long = step.run_bytes >= STREAM_BYTES
    if step.kind in (Kind.WRAP, Kind.UNWRAP) or (step.kind is Kind.COPY and long):
        return _along_runs(step, traffic_bytes)
    if traffic_bytes < _SUMS_BYTES or (long and 0 < step.ways <= 4):
        return step
    # Half lines that lie end to end in dst share their prefetches there, but not in src.
    stacked = step.kind is Kind.COPY and step.loops[-1][2] == step.run_bytes == LINE_BYTES // 2
    streams = streams or (stacked and traffic_bytes < _RUNS_BYTES)
    runs = step.kind is Kind.COPY and not streams
    cold = step.kind is Kind.SUM or traffic_bytes >= (_RUNS_BYTES if runs else COLD_BYTES)
    # Runs shorter than a line would ask for each line more than once.
    cool = traffic_bytes >= _SCATTERED_BYTES and not (runs and step.run_bytes < LINE_BYTES)
    reads = step.src is Buffer.INPUT and not streams and (cold or (cool and _scattered(step, 1)))
    writes = step.dst is Buffer.OUTPUT and (cold or (cool and _scattered(step, 2)))
    next_src = next_dst = NEXT_TILE
    if step.kind is Kind.SPLICE and grid[-1][2] > _LARGE_TILE_BYTES:
        next_dst = _NEAR_BYTES
    matrix_bytes = step.src_count * step.dst_count * step.item_bytes
    if step.src_pitch and step.along_src and matrix_bytes > _LARGE_TILE_BYTES:
        next_src = _NEAR_ROWS * step.src_pitch
    tall = step.dst_pitch and is_tall(step.src_count, step.dst_count, step.item_bytes)
    if cool and tall and step.along_src and step.dst is Buffer.OUTPUT:
        # The hardware brings these few long streams as far as L2. Stores to many lines in turn
        # would each wait for theirs to come from there. Into scratch, AMD's cores lose by it.
        return step._replace(src_ahead=next_src * reads, dst_near=_NEXT_STORE_BYTES)
    return step._replace(src_ahead=next_src * reads, dst_ahead=next_dst * writes)
