"""What a call on an NPU costs the host. The emulator drops the launches, so no kernel is timed.

    NPU_SIM_DROP_LAUNCHES=1 tests/npu_sim/run Ascend910B1 python benchmarks/npu_host.py

The yardstick is the least that any op can do: `torch.empty` of the result, then a bare launch,
which is the library's entry point with everything ready. The exit status is 1 if a repeated call
takes over 3 times as long. The two parts are also timed alone. They then cost less, since launches
that come without a pause seldom have to wake the task queue's thread.
"""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from unittest import mock

import torch
from timing import interleaved
from torch import Tensor

import torch_layoutops as lo
from torch_layoutops._backends.ascend import runtime

LIMIT = 3
CALLS_A_TIMING = 500
CALLS: dict[str, tuple[tuple[int, ...], Callable[[Tensor], Tensor]]] = {
    "circular_pad": ((8, 64, 32, 32), lambda x: lo.circular_pad(x, (1, 1, 1, 1))),
    "unfold": ((8, 64, 32, 32), lambda x: lo.unfold(x, 3, padding=1)),
    "fold": ((8, 576, 1024), lambda x: lo.fold(x, 32, 3, padding=1)),
    "transdata": ((8, 60, 32, 32), lambda x: lo.transdata(x, "NCHW", "NC1HWC0")),
    "transdata back": ((8, 4, 32, 32, 16), lambda x: lo.transdata(x, "NC1HWC0", "NCHW")),
    "format_cast": ((1000, 1030), lambda x: lo.npu.format_cast(x, "FRACTAL_NZ")),
}


def many(*calls: Callable[[], object]) -> Callable[[], None]:
    """So that the wait for the queue, after each timing, is no part of it to speak of."""
    every = calls * CALLS_A_TIMING

    def run() -> None:
        for call in every:
            call()

    return run


def main() -> int:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    if "NPU_SIM_SOC" in os.environ and "NPU_SIM_DROP_LAUNCHES" not in os.environ:
        sys.exit("set NPU_SIM_DROP_LAUNCHES=1, or the emulated kernels would be timed")
    lo.circular_pad(torch.empty(4, device="npu"), (1, 1))  # loads the library
    print("| call | first, ms | repeated, µs | yardstick, µs | ratio | `empty`, µs | launch, µs |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name, (shape, op) in CALLS.items():
        x = torch.empty(shape, dtype=torch.float16, device="npu")
        with mock.patch.object(runtime, "step_for", wraps=runtime.step_for) as planned:
            start = perf_counter()
            out = op(x)
            first = perf_counter() - start
        step = runtime.step_for(*planned.call_args.args)
        submit = runtime.library().layoutops_submit
        empty = partial(torch.empty, out.shape, dtype=x.dtype, device=x.device)
        launch = partial(submit, step, x.data_ptr(), out.data_ptr())
        rivals = {
            "ours": many(partial(op, x)),
            "yardstick": many(empty, launch),
            "empty": many(empty),
            "launch": many(launch),
        }
        seconds = interleaved(rivals, 21, "npu").values()
        ours, least, *parts = (each / CALLS_A_TIMING * 1e6 for each in seconds)
        ratios.append(ours / least)
        cells = (f"{cell:.1f}" for cell in (first * 1e3, ours, least, ratios[-1], *parts))
        print("|", " | ".join([name, *cells]), "|")
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
