"""Peak memory beside stock torch, and how memory and time grow at ten times the batch. Linux only.

Memory is the rise of the resident peak during one call, in a fresh process, less the result.
"""

import argparse
import multiprocessing
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from timing import interleaved
from torch import Tensor
from workloads import Workload, load

# One row for each way the planners use scratch.
_ROWS = "t2t_split1|fuseformer_ffn|sd_vae|conv_weight"


def _status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) << 10


def _call(workload: Workload, who: str, backward: bool) -> Callable[[], Tensor]:
    op, x = getattr(workload, who), workload.input()
    if not backward:
        return partial(op, x)
    out = op(x.requires_grad_())
    grad = torch.ones_like(out)
    return lambda: torch.autograd.grad(out, x, grad, retain_graph=True)[0]


def _extra_bytes(workload: Workload, who: str, backward: bool) -> int:
    call = _call(workload, who, backward)
    for _ in range(4):  # earns a tuned plan, starts the threads and pages the code in
        call()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_bytes("VmRSS")
    result = call()
    return max(_status_bytes("VmHWM") - before - result.nbytes, 0)


def _time_growth(sizes: tuple[Workload, Workload], backward: bool) -> float:
    calls = {str(size.shape): _call(size, "ours", backward) for size in sizes}
    small, large = interleaved(calls, rounds=9).values()
    return large / small


def _scaled(workload: Workload, times: int) -> Workload:
    return workload._replace(shape=[workload.shape[0] * times, *workload.shape[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default=_ROWS, help="the rows whose id matches this regex")
    rows = parser.parse_args().rows
    # Workers give freed blocks straight back. Otherwise a second call would hide in the first
    # one's memory, and only the larger size would pay for fresh pages.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(32 << 10)
    pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    print(
        "| row | pass | extra MiB, ours | at 10x | extra MiB, stock | at 10x | time at 10x, ours |"
    )
    print("|---|---" + "|--:" * 5 + "|")
    for workload in load():
        if workload.dtype != torch.float32 or not re.search(rows, workload.id):
            continue
        sizes = workload, _scaled(workload, 10)
        for backward in (False, True):
            jobs = [(size, who, backward) for who in ("ours", "stock") for size in sizes]
            extras = [pool.apply(_extra_bytes, job) for job in jobs]
            growth = pool.apply(_time_growth, (sizes, backward))
            cells = [workload.id, "backward" if backward else "forward"]
            cells += [f"{extra / 2**20:.1f}" for extra in extras]
            cells.append(f"{growth:.1f}x")
            print("|", " | ".join(cells), "|", flush=True)
    pool.terminate()


if __name__ == "__main__":
    main()
