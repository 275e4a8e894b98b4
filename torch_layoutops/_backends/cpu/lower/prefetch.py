"""Decides which steps prefetch, and how far ahead. tuning.py says why not all do."""

from math import prod

from .. import core, tuning
from ..program import LINE_BYTES, NEXT_TILE, Buffer, Kind, Rows, Step, Ways


def _scattered(step: Step, reads: bool) -> bool:
    """Whether one side has more separate runs than the hardware can follow."""
    rows, ways = step.rows or Rows((), ()), step.ways or Ways(0, 0, 0)
    if step.table:
        return True
    if not reads and rows.along_src and rows.dst_count >= 16 and rows.dst_pitch >= 2 * LINE_BYTES:
        return True  # each pass of the transpose leaves a piece of a line in every row
    dims = [(n, src if reads else dst) for n, src, dst in step.loops]
    dims.append((rows.src_count, rows.src_pitch) if reads else (rows.dst_count, rows.dst_pitch))
    dims.append((ways.number, ways.stride * ((step.kind is Kind.ZIP) == reads)))
    listed = len({row // tuning.STREAM_BYTES for row in (rows.src if reads else rows.dst)})
    runs = prod(n for n, stride in dims if abs(stride) >= tuning.STREAM_BYTES)
    return runs * max(listed, 1) >= tuning.MOST_STREAMS


def prefetching(step: Step, traffic_bytes: int, rereads: bool, dst_pitch: int) -> Step:
    """Most steps prefetch the next tile. Where a copy's side is one stream, it looks down that.

    The next tile's output is `dst_pitch` bytes on, so no stream is longer.
    """
    long, copies = step.run_bytes >= tuning.STREAM_BYTES, step.kind is Kind.COPY
    if long and step.ways and step.ways.number <= 4:  # the hardware follows so few streams
        return step
    sums = step.kind in (Kind.SUM, Kind.FOLD_ROWS)
    least = tuning.PREFETCH_SUMS_BYTES if sums else tuning.PREFETCH_COLD_BYTES
    reads = writes = traffic_bytes >= least
    listed = copies and step.rows is not None  # an unfold's columns, in their own order
    if traffic_bytes >= tuning.PREFETCH_SCATTERED_BYTES:
        writes = writes or listed
        # Runs shorter than a line would ask for each line more than once.
        if not copies or step.run_bytes >= LINE_BYTES:
            reads, writes = reads or _scattered(step, True), writes or _scattered(step, False)
    in_order = listed or (copies and (long or rereads))
    src_ahead = tuning.RUNS_AHEAD_BYTES if copies and long else NEXT_TILE
    streams = in_order and dst_pitch > tuning.RUNS_AHEAD_BYTES
    dst_ahead = tuning.RUNS_AHEAD_BYTES if streams else NEXT_TILE
    if core.is_amd and traffic_bytes < tuning.AMD_FETCHES_BYTES:
        reads, writes = reads and not long and (sums or step.dst is Buffer.SCRATCH), False
    return step._replace(
        src_ahead=src_ahead * (reads and step.src is Buffer.INPUT and not rereads),
        dst_ahead=dst_ahead * (writes and step.dst is Buffer.OUTPUT),
    )
