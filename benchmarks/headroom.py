"""Times every large workload beside a kernel that only streams as many bytes.

That kernel runs behind the same call, with the same fresh output and the same autograd engine, so
its time is about the least that tuning the real kernel could reach. Its results are meaningless.

python benchmarks/headroom.py [--rows REGEX]
"""

import argparse
import re
import struct
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean
from types import SimpleNamespace
from typing import Any

import torch
from ops import LARGE_BYTES, directions
from timing import interleaved
from torch import Tensor
from workloads import load

import torch_layoutops as lo
from torch_layoutops import _cpu
from torch_layoutops._cpu.lower.steps import INPUT, OUTPUT, SCRATCH, full
from torch_layoutops._cpu.lower.tiles import Cut, Tile, assemble
from torch_layoutops._cpu.plan import Element, Number
from torch_layoutops._cpu.program import LINE_BYTES

_TILE_BYTES = 64 << 10


@cache
def _streaming_plan(input_bytes: int, output_bytes: int) -> bytes:
    """Each tile copies what it can. Then it zeroes the rest, or loads once from each other line."""
    byte, tiles = Element(1, Number.U8), (input_bytes + output_bytes) // _TILE_BYTES & -2
    reads, writes = (total // tiles & -LINE_BYTES for total in (input_bytes, output_bytes))
    both = min(reads, writes)
    steps = byte.copy(INPUT, OUTPUT, [full(both, 1, 1)])
    if writes > both:
        steps += byte.zero(OUTPUT.at(both), [full(writes - both, 1, 1)])
    if reads > both:
        steps += byte.copy(
            INPUT.at(both), SCRATCH, [full((reads - both) // LINE_BYTES, LINE_BYTES, 0)]
        )
    tiled = Cut(0, 0, (full(tiles, reads, writes),), None), Tile(steps, reads + writes, (), 1)
    return assemble([tiled], byte, (input_bytes,), (1,), (output_bytes,)).encode()


def _streaming(core: Any) -> Any:
    def run(plan: bytes, *args: Any) -> None:
        core.run(_streaming_plan(*struct.unpack_from("2q", plan)), *args)  # it opens with its sizes

    return SimpleNamespace(run=run)


def _with(core: Any, call: Callable[[], Tensor]) -> None:
    real, _cpu._core = _cpu._core, core
    try:
        call()
    finally:
        _cpu._core = real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="only the rows whose id matches this regex")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if lo.backend_for(torch.empty(0)) != "cpu":
        parser.error("this needs the native CPU kernels")

    runs = {"ours": _cpu._core, "stream": _streaming(_cpu._core)}
    ratios: dict[str, list[float]] = {name: [] for name in runs}
    print("Time as a multiple of the copy's, forward / backward.\n")
    print("| row | dtype | ours | stream |\n|---|---|--:|--:|")
    for workload in (w for w in load() if re.search(options.rows, w.id)):
        x = workload.input()
        traffic_bytes = x.nbytes + workload.ours(x).nbytes
        if traffic_bytes < LARGE_BYTES:
            continue
        src, dst = torch.ones(2, traffic_bytes // 8)
        for _, calls in directions(workload, x, compile_too=False):
            rivals = {name: partial(_with, run, calls["ours"]) for name, run in runs.items()}
            seconds = interleaved({**rivals, "copy": partial(dst.copy_, src)}, options.rounds)
            for name, found in ratios.items():
                found.append(seconds[name] / seconds["copy"])
        cells = (f"{found[-2]:.1f} / {found[-1]:.1f}" for found in ratios.values())
        dtype = str(workload.dtype).removeprefix("torch.")
        print("|", " | ".join([workload.id, dtype, *cells]), "|", flush=True)
    if not ratios["ours"]:
        parser.error(f"no large row matches {options.rows!r}")
    print()
    for name, found in ratios.items():
        print(
            f"- {name}: {geometric_mean(found):.2f} times the copy (geometric mean); "
            f"{sum(ratio > 3 for ratio in found)} of {len(found)} over 3; worst {max(found):.1f}"
        )


if __name__ == "__main__":
    main()
