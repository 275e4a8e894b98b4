"""How long the Ascend kernels should take, by the emulator's cycle model. These are not timings.

    tests/npu_sim/run Ascend910B1 python benchmarks/npu_estimates.py [options] [ID...]

Each row runs forward and backward, and is checked against the CPU. The exit status is 1 if that
fails, or if the mean is above 1.5 or the worst above 3.
docs/npu_timing.md explains the model and the columns.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple
from unittest import mock

import npu_sim
import torch
import workloads
from torch import Tensor

from torch_layoutops import _backends
from torch_layoutops._backends.ascend.lanes import sweeps as lanes_sweeps
from torch_layoutops._backends.ascend.reorder import plan as reorder
from torch_layoutops._ops.launches import CACHE

MOST_MEAN, MOST_WORST = 1.5, 3.0
LAUNCH_CYCLES = {
    "910": 1575 + 32.7 * 48 + 497 + 37 + 300,
    "950": 1174 + 571,
}  # by the vendor's model
LARGE_BYTES = 4 << 20
KINDS = {  # forward, backward
    "fold": ("col2im", "im2col"),
    "unfold": ("im2col", "col2im"),
    "circular_pad": ("pad", "pad gradient"),
    "transdata": ("transdata", "transdata"),
}


class Result(NamedTuple):
    counted: npu_sim.Counters
    kernels: str
    tensor_bytes: int
    plan_ms: float
    faults: list[str]

    @property
    def ratio(self) -> float:
        return self.counted.cycles / npu_sim.gm_cycles(self.tensor_bytes)

    def cells(self) -> list[object]:
        counted = self.counted
        return [
            f"{self.tensor_bytes / 2**20:.1f}",
            self.kernels,
            f"{counted.estimated_us:.1f}",
            f"{self.ratio:.2f}",
            counted.bound_by,
            f"{counted.scalar_cycles / counted.cycles:.2f}",
            f"{counted.line_bytes / self.tensor_bytes:.2f}",
            f"{self.plan_ms:.1f}",
            " ".join(self.faults),
        ]


def planning_ms(call: Callable[[], Tensor]) -> float:
    """The quickest of two preparations, with nothing remembered."""
    prepare, seconds = _backends.prepare, []

    def timed(*args: object) -> object:
        for _ in range(2):
            reorder._program.cache_clear()
            lanes_sweeps._choose.cache_clear()
            start = time.perf_counter()
            prepared = prepare(*args)
            seconds.append(time.perf_counter() - start)
        return prepared

    with mock.patch.object(_backends, "prepare", timed), mock.patch.dict(CACHE, clear=True):
        call()
    return 1e3 * min(seconds)


def measure(call: Callable[[], Tensor], input_bytes: int, expected: Tensor) -> Result:
    def allocations() -> int:
        return torch.npu.memory_stats()["allocation.all.allocated"]

    plan_ms = planning_ms(call)
    call()  # a first call also tries out its allocation
    before = allocations()
    npu_sim.kernels_launched.clear()
    with npu_sim.counting() as counted:
        out = call()
    kept = {
        "workspace": allocations() == before + 1,
        "launches": (counted.launches, counted.builtin_ops) == (1, 0),
        "values": torch.equal(out.detach().cpu(), expected),
    }
    kernels = " ".join(sorted(npu_sim.kernels_launched))
    faults = [name for name, is_kept in kept.items() if not is_kept]
    return Result(counted, kernels, input_bytes + out.nbytes, plan_ms, faults)


def on_npu(x: Tensor) -> Tensor:
    """With the same order of dims in memory."""
    dims = sorted(range(x.dim()), key=x.stride, reverse=True)
    return x.permute(dims).contiguous().npu().permute([dims.index(d) for d in range(x.dim())])


def passes(row: workloads.Workload) -> Iterator[Result]:
    x = row.input()
    x_npu = on_npu(x).requires_grad_(x.is_floating_point())
    y = row.ours(x.requires_grad_(x.is_floating_point()))
    yield measure(lambda: row.ours(x_npu), x.nbytes, y)
    if x.requires_grad:
        grad = torch.randn_like(y)
        y_npu, grad_npu = row.ours(x_npu), on_npu(grad)
        yield measure(
            lambda: torch.autograd.grad(y_npu, x_npu, grad_npu, retain_graph=True)[0],
            grad.nbytes,
            torch.autograd.grad(y, x, grad)[0],
        )


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def summary(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} ({max(ratios):.2f})" if ratios else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", default="workloads", choices=["workloads", "kinds"])
    parser.add_argument("ids", nargs="*", metavar="ID", help="rows of the set; default all")
    parser.add_argument("--own-layouts", action="store_true", help="not contiguous inputs")
    options = parser.parse_args()
    known = list(dict.fromkeys(row.id for row in workloads.load(options.set)))
    if unknown := set(options.ids) - set(known):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    torch.manual_seed(0)
    print(f"{torch.npu.get_device_name()}, emulated. Times are estimates, but for planning.")
    print_header(
        *("workload", "dtype", "pass", "in + out, MiB", "kernel", "estimated µs", "over GM's time"),
        *("bound by", "S is busy", "traffic in lines", "plan, ms", "faults"),
    )
    results, large = [], defaultdict(list)
    for row in workloads.load(options.set):
        if row.id not in (options.ids or known):
            continue
        ran = passes(row if options.own_layouts else row._replace(layout="contiguous"))
        for name, kind, result in zip(("forward", "backward"), KINDS[row.op], ran, strict=False):
            print_row(row.id, str(row.dtype).removeprefix("torch."), name, *result.cells())
            results.append(result)
            if result.tensor_bytes >= LARGE_BYTES:
                large[kind, row.dtype == torch.float32].append(result.ratio)

    print_header("4 MiB and more: mean (worst)", "float32", "narrower")
    for kind in sorted({kind for kind, _ in large}):
        print_row(kind, summary(large[kind, True]), summary(large[kind, False]))
    ratios = [ratio for each in large.values() for ratio in each]
    plan_ms = statistics.median(result.plan_ms for result in results)
    launch = LAUNCH_CYCLES["950" if "950" in torch.npu.get_device_name() else "910"]
    launched = [
        (result.counted.cycles + launch) / npu_sim.gm_cycles(result.tensor_bytes)
        for result in results
        if result.tensor_bytes >= LARGE_BYTES
    ]
    print(f"\nAll {len(ratios)}: {summary(ratios)}; with the launch's time, {summary(launched)}.")
    print(f"Median plan: {plan_ms:.1f} ms.")
    slow = ratios and (statistics.geometric_mean(ratios) > MOST_MEAN or max(ratios) > MOST_WORST)
    return int(slow or any(result.faults for result in results))


if __name__ == "__main__":
    sys.exit(main())
