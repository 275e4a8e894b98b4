"""What the Ascend kernels move for each workload, counted by the emulator. These are not timings.

    tests/npu_sim/run Ascend910B1 python benchmarks/npu_traffic.py [ID...]

Each row runs on a contiguous input, forward and backward, and is checked against the CPU. The exit
status is 1 if any row misses a limit. docs/ascend.md explains the columns.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from unittest import mock

import npu_sim
import torch
import workloads
from torch import Tensor

from torch_layoutops._backends.ascend.runtime import chip_of
from torch_layoutops._ops.launches import CACHE
from torch_layoutops._tiling.ascend.fold import plan_col2im_vector

MAX_TRAFFIC = 1.15
MAX_IMBALANCE = 1.25
BALANCED_FROM_BYTES = 4 << 20

COUNTS = ("in + out, MiB", "launches", "workspace", "built-in ops")
RATIOS = ("traffic", "in lines", "busiest core", "KiB a DMA")
KERNELS = {  # forward, backward
    "fold": ("col2im", "im2col"),
    "unfold": ("im2col", "col2im"),
    "circular_pad": ("pad", "pad gradient"),
    "transdata": ("transdata", "transdata"),
}


class Result(NamedTuple):
    counted: npu_sim.Counters
    tensor_bytes: int
    workspaces: int
    cores: int
    equals_cpu: bool

    @property
    def traffic(self) -> float:
        return (self.counted.read_bytes + self.counted.written_bytes) / self.tensor_bytes

    @property
    def imbalance(self) -> float:
        return self.counted.busiest_core_bytes * self.cores / (self.traffic * self.tensor_bytes)

    @property
    def line_traffic(self) -> float:
        return self.counted.line_bytes / self.tensor_bytes

    @property
    def kib_a_dma(self) -> float:
        return self.counted.dma_bytes / max(self.counted.dma_instructions, 1) / 1024

    @property
    def is_large(self) -> bool:
        return self.tensor_bytes >= BALANCED_FROM_BYTES

    def misses(self) -> list[str]:
        met = {
            "values": self.equals_cpu,
            "launches": self.counted.launches == 1,
            "workspace": self.workspaces == 0,
            "built-in": self.counted.builtin_ops == 0,
            "traffic": self.traffic <= MAX_TRAFFIC,
            "balance": self.imbalance <= MAX_IMBALANCE or not self.is_large,
        }
        return [name for name, is_met in met.items() if not is_met]

    def cells(self) -> list[object]:
        return [
            f"{self.tensor_bytes / 2**20:.1f}",
            *(self.counted.launches, self.workspaces, self.counted.builtin_ops),
            f"{self.traffic:.3f}",
            f"{self.line_traffic:.2f}",
            f"{self.imbalance:.2f}",
            f"{self.kib_a_dma:.1f}" if self.kib_a_dma else "SIMT",
            " ".join(self.misses()),
        ]


def measure(op: Callable[[Tensor], Tensor], x: Tensor, expected: Tensor) -> Result:
    def allocations() -> int:
        return torch.npu.memory_stats()["allocation.all.allocated"]

    op(x)  # a first call also tries out its allocation
    before = allocations()
    with npu_sim.counting() as counted:
        out = op(x)
    workspaces = allocations() - before - 1
    equal = torch.equal(out.detach().cpu(), expected)
    return Result(counted, x.nbytes + out.nbytes, workspaces, chip_of(x.device).vector_cores, equal)


def passes(row: workloads.Workload) -> Iterator[tuple[str, str, Result]]:
    """The name, the kernel and the result of each pass."""

    def backward(y: Tensor, x: Tensor, grad: Tensor) -> Tensor:
        return torch.autograd.grad(y, x, grad, retain_graph=True)[0]

    differentiable = row.dtype.is_floating_point
    x = row._replace(layout="contiguous").input()
    x_npu = x.npu().requires_grad_(differentiable)
    y = row.ours(x.requires_grad_(differentiable))
    runs = {"forward": partial(measure, row.ours, x_npu, y)}
    if differentiable:
        grad = torch.randn_like(y)
        adjoint = partial(backward, row.ours(x_npu), x_npu)
        runs["backward"] = partial(measure, adjoint, grad.npu(), backward(y, x, grad))

    for (name, run), kernel in zip(runs.items(), KERNELS[row.op], strict=False):
        yield name, kernel, run()
        if kernel == "col2im" and chip_of(x_npu.device).simt:
            planner = "torch_layoutops._backends.ascend.fold.plan_col2im"
            with mock.patch(planner, plan_col2im_vector), mock.patch.dict(CACHE, clear=True):
                result = run()
            yield f"{name}, vector", kernel, result


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_ranges(by_kernel: dict[str, list[Result]]) -> None:
    def span(values: list[float], digits: int = 2) -> str:
        return f"{min(values):.{digits}f} to {max(values):.{digits}f}" if any(values) else ""

    print_header("kernel", "cases", *RATIOS)
    for kernel, results in sorted(by_kernel.items()):
        large = [result for result in results if result.is_large]
        print_row(
            *(kernel, len(results)),
            span([result.traffic for result in results]),
            span([result.line_traffic for result in results]),
            span([result.imbalance for result in large]),
            span([result.kib_a_dma for result in large], 0),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = list(dict.fromkeys(row.id for row in workloads.load()))
    parser.add_argument("ids", nargs="*", metavar="ID", help="rows of workloads.json; default all")
    ids = parser.parse_args().ids or known
    if unknown := set(ids) - set(known):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    torch.manual_seed(0)
    print(f"{torch.npu.get_device_name()}, emulated")
    print_header("workload", "dtype", "pass", *COUNTS, *RATIOS, "misses")
    by_kernel = defaultdict(list)
    for row in workloads.load():
        for name, kernel, result in passes(row) if row.id in ids else ():
            print_row(row.id, str(row.dtype).removeprefix("torch."), name, *result.cells())
            by_kernel[kernel if result.kib_a_dma else f"{kernel}, SIMT"].append(result)
    print_ranges(by_kernel)
    met = [not result.misses() for results in by_kernel.values() for result in results]
    print(f"\n{sum(met)} of {len(met)} meet every limit.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
