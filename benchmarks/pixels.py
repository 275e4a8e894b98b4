"""from_pixels beside the floor, stock's chain of ops, OpenCV and torchvision.

python benchmarks/pixels.py [--more | --letterbox]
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


def opencv_letterbox(frame: np.ndarray, pixels: str, size: Any, pad: Any) -> np.ndarray:
    import cv2

    bgr = cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12) if pixels == "NV12" else frame
    boxed = cv2.copyMakeBorder(cv2.resize(bgr, size[::-1]), *pad[2:], *pad[:2], cv2.BORDER_CONSTANT)
    return cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=True)


def torchvision_letterbox(frame: Tensor, size: Any, pad: Any) -> Tensor:
    """It gets RGB, channels_last, which is its quickest, and pads bytes."""
    from torchvision.transforms.v2 import functional as v2

    small = F.pad(v2.resize(frame.permute(2, 0, 1)[None], list(size), antialias=True), pad)
    return small.to(torch.float32, memory_format=torch.contiguous_format).mul_(1 / 255)


def letterboxes() -> None:
    print("| frame | pixels | antialias | ours, ms | rival / ours | temporary bytes |")
    print("|---|---|---|--:|--:|--:|")
    kinds = ("NV12", False), ("BGR", False), ("RGB", True)
    for (pixels, antialias), (h, w) in product(kinds, ((720, 1280), (1080, 1920), (2160, 3840))):
        x = torch.randint(16, 236, (h * 3 // 2, w) if pixels == "NV12" else (h, w, 3)).byte()
        size, pad = lo.letterbox((h, w), 640)
        options = {"size": size, "pad": pad, "scale": 1 / 255, "antialias": antialias}
        ours = partial(lo.from_pixels, x, pixels, **options)
        rival = (
            partial(torchvision_letterbox, x, size, pad)
            if antialias
            else partial(opencv_letterbox, x.numpy(), pixels, size, pad)
        )
        np.testing.assert_allclose(rival(), out := ours(), atol=2 / 255)
        seconds = interleaved({"ours": ours, "rival": rival}, 9)
        times = f"{seconds['ours'] * 1e3:.2f} | {seconds['rival'] / seconds['ours']:.1f}"
        print(f"| {h}p | {pixels} | {antialias} | {times} | {peak_bytes(ours) - out.nbytes} |")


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
    parser.add_argument("--letterbox", action="store_true", help="resized frames instead")
    options = parser.parse_args()
    if options.letterbox:
        letterboxes()
    else:
        (on_npu if options.npu else on_cpu)(MORE_ROWS if options.more else ROWS)
