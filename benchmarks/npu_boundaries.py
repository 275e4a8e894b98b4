"""The cycle model's estimate for each row of boundaries.json, over that for a circular pad of the
same size. These are not timings.

    tests/npu_sim/run Ascend910B1 python benchmarks/npu_boundaries.py
"""

import torch
import workloads
from npu_estimates import passes, print_header, print_row, summary

TARGET = 1.3


def main() -> None:
    print(f"{torch.npu.get_device_name()}, emulated. Times are estimates.")
    print_header("row", "dtype", "pass", "kernel", "over GM's time", "over circular", "faults")
    ratios = []
    for row in workloads.load("boundaries"):
        circular = passes(row._replace(args=row.args | {"mode": "circular"}))
        for name, ours, other in zip(("forward", "backward"), passes(row), circular, strict=True):
            ratios.append(ours.counted.cycles / other.counted.cycles)
            figures = f"{ours.ratio:.2f}", f"{ratios[-1]:.2f}", " ".join(ours.faults)
            print_row(row.id, str(row.dtype).removeprefix("torch."), name, ours.kernels, *figures)
    over = sum(ratio > TARGET for ratio in ratios)
    print(f"\nMean (worst): {summary(ratios)}. {over} of {len(ratios)} are above {TARGET}.")


if __name__ == "__main__":
    main()
