"""The tile of a plain plan that copies."""

from collections.abc import Sequence

from .. import tuning


def tile_extents(loops: Sequence[tuple[int, int, int]], size: int) -> list[int]:
    """Of a tile, for loops as (dst_stride, src_stride, count). It takes a few lines of the input in
    a row, and then grows in the output's order."""
    extents, cells = [1] * len(loops), 1
    for _, i in sorted([(src, i) for i, (_, src, n) in enumerate(loops) if src and n > 1]):
        if (wanted := -(-tuning.PLAIN_READ_BYTES // (cells * size))) == 1:
            break
        extents[i] = count if (count := loops[i][2]) < 2 * wanted else wanted
        cells *= extents[i]
    for (_, _, count), i in sorted(zip(loops, range(len(loops)), strict=True)):
        cells //= extents[i]
        room = tuning.PLAIN_TILE_BYTES // (cells * size)
        extents[i] = count if count < 2 * room else max(room, extents[i])
        cells *= extents[i]
    return extents
