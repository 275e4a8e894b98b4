"""What instructions cost on each chip, in cycles of a core. Every planner prices by this table.

docs/npu_timing.md names the sources in full. *Model* is the vendor's own cost model, *peak* its
manual, and *measured* the profiles of its data_copy sample. The build loads this file on its own.
"""

from math import gcd
from typing import NamedTuple

SHORT_ROW_BYTES = 512  # up to here, A2 stores a row that is no whole blocks very slowly
# The scalar pipe's, as the emulator counts it: most of it goes to listing 32 addresses.
TRANSPOSE_SCALAR_CYCLES = 160


class Line(NamedTuple):
    """A vector instruction takes `fixed` cycles, and `each` for every repeat of 256 bytes."""

    fixed: float
    each: float


class Rates(NamedTuple):
    gm_bytes_per_cycle: float  # of the chip, loads and stores together. Measured
    load_bytes_per_cycle: float  # the most that one core's pipe takes. Model, for one core
    store_bytes_per_cycle: float
    dma_cycles: float  # of an instruction, before its bytes. Measured, on single rows of 128 B
    row_bytes: int  # that each row of a DMA costs besides its own. Measured, on rows of 128 B
    widest_unit_bytes: int  # GM moves whole units. Manual for A2; measured, unaligned, for the 950
    ragged_stores: bool  # whether a row that is no whole blocks is slow to store. Model
    copy: Line  # with strides. Model; on the 950, the peak of its strided loads
    strided_add: Line
    add: Line  # model, as are the next two
    cast: Line
    fill: Line
    transpose: Line  # peak. The fixed part has no source, and is taken to be that of an add
    gather_fixed: float  # model for A2; on the 950, the peaks of the parts of its loop
    gather_cycles_a_half: float
    gather_cycles_a_word: float


A2_RATES = Rates(
    gm_bytes_per_cycle=1490 / 1.85,
    load_bytes_per_cycle=25.8,
    store_bytes_per_cycle=13.75,
    dma_cycles=15.6,
    row_bytes=11,
    widest_unit_bytes=512,
    ragged_stores=True,
    copy=Line(13, 1),
    strided_add=Line(23, 1.32),
    add=Line(23, 1.32),
    cast=Line(20, 1),
    fill=Line(17, 1),
    transpose=Line(23, 1),
    gather_fixed=17,
    gather_cycles_a_half=0.1875,
    gather_cycles_a_word=0.1875,
)
RATES_950 = Rates(
    gm_bytes_per_cycle=1630 / 1.8,
    load_bytes_per_cycle=18.45,
    store_bytes_per_cycle=18.45,  # the model has 22, and no measurement bears that out
    dma_cycles=31.2,
    row_bytes=15,
    widest_unit_bytes=32,
    ragged_stores=False,
    copy=Line(24, 2),
    strided_add=Line(24, 4),
    add=Line(24, 1),
    cast=Line(25, 2),
    fill=Line(28, 1),
    transpose=Line(24, 1),
    gather_fixed=24,
    gather_cycles_a_half=10 / 128,
    gather_cycles_a_word=5 / 64,
)


def good_enough_cycles(own_bytes: int, rates: Rates) -> float:
    """So near the time of a call's own bytes that a planner looks no further: a seventh more, and a
    quarter of what any launch takes to start."""
    return 1.15 * own_bytes / rates.gm_bytes_per_cycle + 500


def bank_queue(blocks: int, spacing: int) -> int:
    """The cycles that UB takes over so many evenly spaced blocks, in its 16 banks (manual)."""
    return -(-blocks * gcd(spacing, 16) // 16)


def dma_cost(
    rates: Rates, stores: bool, rows: int, length_bytes: int, joined: bool, aligned_bytes: int
) -> tuple[float, float]:
    """For one instruction: the cycles that it holds its pipe, and the bytes of GM's time it takes.

    Rows are `joined` if they follow each other in GM. Each run starts on a multiple of
    `aligned_bytes`.
    """
    runs, run_bytes = (1, rows * length_bytes) if joined else (rows, length_bytes)
    unit = min(rates.widest_unit_bytes, 512 if run_bytes > 256 else 256 if run_bytes > 128 else 128)
    granule = gcd(aligned_bytes, unit)
    in_units = -(-run_bytes // granule) * granule + unit - granule  # on average, over its starts
    gm_bytes = runs * in_units + rows * rates.row_bytes
    rate = rates.store_bytes_per_cycle if stores else rates.load_bytes_per_cycle
    cycles = rates.dma_cycles + gm_bytes / rate
    if not rates.ragged_stores:
        return cycles, max(gm_bytes, rows * 128) if stores and not joined else gm_bytes
    # The model's prices for rows that are no whole blocks, on a full chip.
    if length_bytes < 32:
        cycles += rows * (523 - 7 * length_bytes if stores else 20)
    elif stores and length_bytes % 32:
        cycles += 190 if length_bytes > SHORT_ROW_BYTES else rows * length_bytes * 0.46
    return cycles, gm_bytes
