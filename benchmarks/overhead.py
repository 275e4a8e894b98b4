"""Times calls on a 1x2x4x4 image, where the Python on the way is the whole cost."""

import argparse

import torch
import torch.nn.functional as F
from timing import interleaved

import torch_layoutops as lo


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    image, pad = torch.randn(1, 2, 4, 4), (1, 1, 1, 1)
    columns = F.unfold(image, 3, padding=1)
    rows = {
        "circular pad": {
            "stock": lambda: F.pad(image, pad, "circular"),
            "ours": lambda: lo.circular_pad(image, pad),
            "op": lambda: torch.ops.layoutops.circular_pad(image, pad),
        },
        "fold": {
            "stock": lambda: F.fold(columns, 4, 3, padding=1),
            "ours": lambda: lo.fold(columns, 4, 3, padding=1),
            "op": lambda: torch.ops.layoutops.col2im(
                columns, (4, 4), (3, 3), (1, 1), (1, 1), (1, 1)
            ),
        },
        "unfold": {
            "stock": lambda: F.unfold(image, 3, padding=1),
            "ours": lambda: lo.unfold(image, 3, padding=1),
            "op": lambda: torch.ops.layoutops.im2col(image, (3, 3), (1, 1), (1, 1), (1, 1)),
        },
    }
    print(
        "| call | stock, µs | `lo.*` / stock | `torch.ops.layoutops.*` / stock |\n|---|--:|--:|--:|"
    )
    for name, rivals in rows.items():
        stock, ours, op = interleaved(rivals, rounds=21).values()
        print(f"| {name} | {stock * 1e6:.1f} | {ours / stock:.2f} | {op / stock:.2f} |")


if __name__ == "__main__":
    main()
