"""What the Ascend kernels move for each workload, counted by the emulator. These are not timings.

    tests/npu_sim/run Ascend910B1 python benchmarks/npu_traffic.py [ID...]

Each row runs on a contiguous input, forward and backward, and is checked against the CPU. The exit
status is 1 if any row misses a limit.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from unittest import mock

import npu_sim
import torch
import workloads
from torch import Tensor

from torch_layoutops._backends.ascend.runtime import chip_of
from torch_layoutops._tiling.ascend.fold import plan_col2im_vector

MAX_TRAFFIC = 1.15
MAX_IMBALANCE = 1.25
BALANCED_FROM_BYTES = 4 << 20

COLUMNS = (
    *("workload", "dtype", "pass", "in + out, MiB", "launches", "workspace", "built-in ops"),
    *("traffic", "in lines", "busiest core", "KiB a DMA", "misses"),
)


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

    def misses(self) -> list[str]:
        met = {
            "values": self.equals_cpu,
            "launches": self.counted.launches == 1,
            "workspace": self.workspaces == 0,
            "built-in": self.counted.builtin_ops == 0,
            "traffic": self.traffic <= MAX_TRAFFIC,
            "balance": self.imbalance <= MAX_IMBALANCE or self.tensor_bytes < BALANCED_FROM_BYTES,
        }
        return [name for name, is_met in met.items() if not is_met]

    def cells(self) -> list[object]:
        counted = self.counted
        dma = counted.dma_instructions
        return [
            f"{self.tensor_bytes / 2**20:.1f}",
            *(counted.launches, self.workspaces, counted.builtin_ops),
            f"{self.traffic:.3f}",
            f"{counted.line_bytes / self.tensor_bytes:.2f}",
            f"{self.imbalance:.2f}",
            f"{counted.dma_bytes / dma / 1024:.1f}" if dma else "SIMT",
            " ".join(self.misses()),
        ]


def measure(op: Callable[[Tensor], Tensor], x: Tensor, expected: Tensor) -> Result:
    def allocations() -> int:
        return torch.npu.memory_stats()["allocation.all.allocated"]

    before = allocations()
    with npu_sim.counting() as counted:
        out = op(x)
    workspaces = allocations() - before - 1
    equal = torch.equal(out.detach().cpu(), expected)
    return Result(counted, x.nbytes + out.nbytes, workspaces, chip_of(x).vector_cores, equal)


def passes(row: workloads.Workload) -> Iterator[tuple[str, Result]]:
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

    folding = {"fold": "forward", "unfold": "backward"}.get(row.op)
    for name, run in runs.items():
        yield name, run()
        if name == folding and chip_of(x_npu).simt:
            planner = "torch_layoutops._backends.ascend.fold.plan_col2im"
            with mock.patch(planner, plan_col2im_vector):
                result = run()
            yield f"{name}, vector", result


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = list(dict.fromkeys(row.id for row in workloads.load()))
    parser.add_argument("ids", nargs="*", metavar="ID", help="rows of workloads.json; default all")
    ids = parser.parse_args().ids or known
    if unknown := set(ids) - set(known):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    torch.manual_seed(0)
    print(f"{torch.npu.get_device_name()}, emulated\n")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    missed = []
    for row in workloads.load():
        for name, result in passes(row) if row.id in ids else ():
            print_row(row.id, str(row.dtype).removeprefix("torch."), name, *result.cells())
            missed.append(bool(result.misses()))
    print(f"\n{missed.count(False)} of {len(missed)} meet every limit.")
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
