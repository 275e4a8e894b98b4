"""from_pixels beside the floor, stock's chain of ops, OpenCV and torchvision.

python benchmarks/pixels.py [--more]
tests/npu_sim/run Ascend910B1 python benchmarks/pixels.py --npu [--more]
"""

import argparse
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from timing import interleaved, peak_bytes
from torch import Tensor

import torch_layoutops as lo

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's
SCALE = tuple(1 / std for std in STD)
SIZES = {"32x224x224": (32, 224, 224), "1080p": (1, 1080, 1920)}
Rivals = dict[str, Callable[[], Any]]


class Row(NamedTuple):
    size: str
    pixels: str
    dst: str
    dtype: torch.dtype
    pad: tuple[int, ...] = ()
    planar: bool = False

    def __str__(self) -> str:
        source = (
            f"{'planar ' * self.planar}{self.pixels}{f', padded by {self.pad}' * bool(self.pad)}"
        )
        return f"{self.size} | {source} | {self.dst} {str(self.dtype).removeprefix('torch.')}"

    def input(self, device: str = "cpu") -> Tensor:
        n, h, w = SIZES[self.size]
        shape = (n, h * 3 // 2, w) if self.pixels == "NV12" else (n, h, w, len(self.pixels))
        x = torch.randint(16, 236, shape, dtype=torch.uint8)
        return x.view(n, -1, h, w).to(device).movedim(1, -1) if self.planar else x.to(device)

    def ours(self, x: Tensor) -> Tensor:
        return lo.from_pixels(
            x, self.pixels, self.dst, dtype=self.dtype, mean=MEAN, scale=SCALE, pad=self.pad
        )

    def laid_out(self, planes: Tensor) -> Tensor:
        """From float32 that is NCHW by its shape."""
        planes = (F.pad(planes, self.pad) if self.pad else planes).to(self.dtype)
        if self.dst == "NC1HWC0":
            return F.pad(planes.movedim(1, -1), (0, 13)).unsqueeze(1).contiguous()
        return (planes if self.dst == "NCHW" else planes.movedim(1, -1)).contiguous()


ROWS = [
    Row(size, pixels, *result)
    for size, pixels, result in product(
        SIZES, ("RGB", "NV12"), (("NCHW", torch.float32), ("NC1HWC0", torch.float16))
    )
]
MORE_ROWS = [
    Row("32x224x224", "RGB", "NCHW", torch.float32, planar=True),
    Row("32x224x224", "RGB", "NCHW", torch.bfloat16),
    Row("32x224x224", "RGB", "NHWC", torch.float32),
    Row("32x224x224", "RGB", "NCHW", torch.float32, (3, 3, 3, 3)),
    Row("1080p", "BGRX", "NCHW", torch.float16),
    Row("1080p", "NV12", "NCHW", torch.float16, (0, 0, 4, 4)),
    Row("1080p", "NV12", "NHWC", torch.float16),
]


def stock_rgb(row: Row, x: Tensor) -> Tensor:
    """NCHW by its shape, with values of 0 to 255."""
    if row.pixels != "NV12":
        return (x if row.pixels == "RGB" else x[..., :3].flip(-1)).movedim(-1, 1)
    n, h, w = SIZES[row.size]
    y = (x[:, :h].float() - 16).mul_(298 / 256).view(n, 1, h // 2, 2, w)
    u, v = (x[:, h:].float() - 128).view(n, h // 2, 1, w // 2, 2).unbind(-1)
    chroma = torch.stack([409 * v, -100 * u - 208 * v, 516 * u], 1).div_(256).add_(0.5)
    return (y + chroma.repeat_interleave(2, -1)).floor_().clamp_(0, 255).view(n, 3, h, w)


def stock(row: Row, x: Tensor) -> Rivals:
    mean, scale = (torch.tensor(each).view(3, 1, 1) for each in (MEAN, SCALE))

    def chain() -> Tensor:
        return row.laid_out((stock_rgb(row, x).float() - mean) * scale)

    def in_place() -> Tensor:
        planes = stock_rgb(row, x).to(torch.float32, memory_format=torch.contiguous_format)
        return row.laid_out(planes.contiguous().sub_(mean).mul_(scale))

    return {"stock": chain, "stock in place": in_place}


def libraries(row: Row, x: Tensor) -> Rivals:
    """Those that are installed. Neither has NC1HWC0, nor torchvision NV12: torch does the rest."""
    found: Rivals = {}
    with suppress(ImportError):
        import cv2

        params = cv2.dnn.Image2BlobParams(SCALE, mean=MEAN)
        code = {"NV12": cv2.COLOR_YUV2RGB_NV12, "BGRX": cv2.COLOR_BGRA2RGB}.get(row.pixels)

        def opencv() -> Tensor:
            images = [each if code is None else cv2.cvtColor(each, code) for each in x.numpy()]
            return row.laid_out(torch.from_numpy(cv2.dnn.blobFromImagesWithParams(images, params)))

        found["OpenCV"] = opencv
    with suppress(ImportError):
        from torchvision.transforms import v2

        steps = v2.Compose([v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD, inplace=True)])
        found["torchvision"] = lambda: row.laid_out(steps(stock_rgb(row, x)))
    return found


def on_cpu(rows: list[Row]) -> None:
    for i, row in enumerate(rows):
        x = row.input()
        out, rivals = row.ours(x), stock(row, x) | libraries(row, x)
        for rival in rivals.values():
            np.testing.assert_allclose(rival().float(), out.float(), atol=0.04)
        floor = partial(torch.neg, torch.ones((x.nbytes + out.nbytes) // 8))
        seconds = interleaved({"ours": partial(row.ours, x), "floor": floor} | rivals, 9)
        if not i:
            names = " | ".join(f"{name} / ours" for name in rivals)
            print(f"| images | pixels | result | ours / floor | {names} | temporary bytes |")
            print("|---" * 3 + "|--:" * (2 + len(rivals)) + "|")
        ratios = " | ".join(f"{seconds[name] / seconds['ours']:.1f}" for name in rivals)
        extra = peak_bytes(partial(row.ours, x)) - out.nbytes
        print(
            f"| {row} | {seconds['ours'] / seconds['floor']:.2f} | {ratios} | {extra} |", flush=True
        )


def on_npu(rows: list[Row]) -> None:
    import npu_sim

    print(f"{torch.npu.get_device_name()}, emulated. Times are estimates.\n")
    print(
        "| images | pixels | result | launches | over GM's time | bound by |\n"
        "|---|---|---|--:|--:|---|"
    )
    for row in rows:
        x = row.input("npu")
        with npu_sim.counting() as counted:
            out = row.ours(x)
        assert torch.equal(out.cpu(), row.ours(x.cpu()))
        ratio = counted.cycles / npu_sim.gm_cycles(x.nbytes + out.nbytes)
        launches = counted.launches + counted.builtin_ops
        print(f"| {row} | {launches} | {ratio:.2f} | {counted.bound_by} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--more", action="store_true", help="other sources and results instead")
    parser.add_argument("--npu", action="store_true", help="the emulator's estimates")
    options = parser.parse_args()
    (on_npu if options.npu else on_cpu)(MORE_ROWS if options.more else ROWS)
