"""Times map_tiles beside MONAI's sliding_window_inference, and checks that the two agree.

python benchmarks/tiles.py [--picture FILE]
"""

import argparse
import resource
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from monai.data.utils import compute_importance_map
from monai.inferers import sliding_window_inference
from timing import interleaved, peak_bytes
from torch import Tensor

import torch_layoutops as lo

CASES = ((4096, 4096), 512), ((256, 256, 256), 64)
CAP_BYTES = 100 << 20


def centred(tiles: Tensor) -> Tensor:
    """Like any model with a norm, it gives a cell another value in each tile."""
    return tiles - tiles.mean([*range(2, tiles.dim())], keepdim=True)


def rivals(
    fn: object, x: Tensor, tile: int, part: float, weights: str
) -> dict[str, partial[Tensor]]:
    return {
        "ours": partial(lo.map_tiles, fn, x, tile, int(tile * part), weights=weights),
        "MONAI": partial(sliding_window_inference, x, tile, 1, fn, part, weights),
    }


def beside_monai() -> None:
    print("| input | overlap | weights | ours, ms | MONAI / ours | peak MiB, ours | MONAI |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for (size, tile), part, weights in product(CASES, (0.25, 0.5), ("constant", "gaussian")):
        x = torch.randn(1, 1, *size)
        checked = rivals(centred, x, tile, part, weights)
        floored = compute_importance_map([tile] * len(size), weights)  # at 0.001, unlike ours
        torch.testing.assert_close(checked["ours"](weights=floored), checked["MONAI"]())
        calls = rivals(torch.neg, x, tile, part, weights)
        seconds, peaks = interleaved(calls, 5), [peak_bytes(call) >> 20 for call in calls.values()]
        cells = f"{seconds['ours'] * 1e3:.0f}", f"{seconds['MONAI'] / seconds['ours']:.1f}", *peaks
        print("|", " | ".join(map(str, ("x".join(map(str, size)), part, weights, *cells))), "|")


def between_memmaps() -> None:
    """The cap is on private memory, beyond what the process has, so the files' pages are free."""
    status = Path("/proc/self/status").read_text()
    held_bytes = int(status.partition("VmData:")[2].split()[0]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (held_bytes + CAP_BYTES, resource.RLIM_INFINITY))
    print()
    for rows in (4096, 40960):
        with tempfile.TemporaryDirectory() as folder:
            source, out = (
                np.memmap(f"{folder}/{n}", "f4", "w+", shape=(1, 1, rows, 4096)) for n in "ab"
            )
            source[:], start = 1, time.perf_counter()
            lo.map_tiles(torch.neg, source, 512, 128, weights="gaussian", out=out)
            seconds = time.perf_counter() - start
            print(f"- A memmap of {rows}x4096, in {CAP_BYTES >> 20} MiB: {seconds:.2f} s")
            assert abs(out[..., ::97, :] + 1).max() < 1e-5


def draw(path: Path) -> None:
    import matplotlib.pyplot as plt

    line = torch.linspace(0, 1, 256)
    image = ((7 * line[:, None] * line).sin() + 2 * line + (40 * (line + line[:, None])).sin() / 6)[
        None, None
    ]
    figure, panels = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
    for panel, weights in zip(panels, ("constant", "linear", "gaussian"), strict=True):
        panel.imshow(lo.map_tiles(centred, image, 64, 32, weights=weights)[0, 0], "gray")
        panel.set(title=f'weights="{weights}"', xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="only draw the seams, to this file")
    if picture := parser.parse_args().picture:
        return draw(picture)
    beside_monai()
    between_memmaps()


if __name__ == "__main__":
    main()
