"""One camera frame through the rest of the package. Each step is checked, and says what it did."""

import copy
import warnings

import numpy as np
import torch
from torch import Tensor, nn

import torch_layoutops as lo

HEIGHT, WIDTH = 96, 192


def show(step: str, result: Tensor) -> None:
    print(f"  {step:<62} {tuple(result.shape)} {str(result.dtype).removeprefix('torch.')}")


def decoded_frame() -> np.ndarray:
    """As a decoder hands one over: NV12, read-only, with rows of 256 bytes."""
    memory = np.random.default_rng(0).bytes(HEIGHT * 3 // 2 * 256)
    return np.frombuffer(memory, np.uint8).reshape(-1, 256)[:, :WIDTH]


def pixels_and_formats(frame: np.ndarray) -> Tensor:
    image = lo.from_pixels(frame, "NV12", mean=127.5, scale=1 / 127.5)
    show("from_pixels: an NV12 frame, normalised", image)
    blocked = lo.from_pixels(frame, "NV12", "NC1HWC0", mean=127.5, scale=1 / 127.5, c0=4)
    assert torch.equal(blocked, lo.transdata(image, "NCHW", "NC1HWC0", c0=4))
    show("from_pixels: straight to a blocked layout", blocked)
    tokens = lo.unfold(image, 16, stride=16, layout="nlc")
    for name in ("FRACTAL_NZ", "FRACTAL_ZZ", "FRACTAL_Z"):
        packed = lo.transdata(tokens, "ND", name)
        assert torch.equal(lo.transdata(packed, name, "ND", shape=tokens.shape), tokens)
        show(f"transdata: its patches to {name}, and back", packed)
    return image


def panorama_tiles(frame: np.ndarray) -> None:
    rgb = lo.from_pixels(frame, "NV12").byte()
    tiles = {"kernel_size": 48, "stride": 24, "padding": (0, 12), "padding_mode": "circular"}
    merged = lo.fold(lo.unfold(rgb, **tiles), (HEIGHT, WIDTH), reduce="mean", **tiles)
    assert torch.equal(merged, rgb)
    show("unfold, fold: uint8 tiles that wrap, merged by their mean", merged)


def boundaries(image: Tensor) -> None:
    show(
        "pad: circular in W, and over the pole in H", lo.pad(image, (2,) * 4, ("circular", "pole"))
    )
    net = nn.Sequential(nn.Conv2d(3, 8, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(8, 3, 4, 2, 1))
    lo.convert(net, padding_mode=("reflect", "circular"), save_memory=True)
    torch.testing.assert_close(net(image.roll(6, -1)), (out := net(image)).roll(6, -1))
    show("convert: convs with no seam along W, that save no padded copy", out)


def whole_programs(image: Tensor) -> None:
    stock = nn.Sequential(nn.CircularPad2d(1), nn.AvgPool2d(3, 1), nn.Unfold(4, stride=4))
    expected, converted = stock(image), lo.convert(copy.deepcopy(stock))
    with lo.patch():
        assert torch.equal(stock(image), expected)
    show("patch: stock's own modules, on our kernels", expected)
    program = torch.export.export(lo.nn.Unfold(4, stride=4), (image,))
    with warnings.catch_warnings():  # torch warns of its own use of a class that it has deprecated
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        plain = program.run_decompositions(lo.decompositions()).module()
    assert torch.equal(plain(image), stock[2](image))
    show("export: decomposed, to run without this package", plain(image))
    torch.testing.assert_close(out := torch.compile(converted)(image), expected)
    show("torch.compile: the pad is fused into the pooling", out)
    print(f"\n{lo.explain(lo.unfold, image, 4, stride=4)}")


def main() -> None:
    print("A tour. Its last step waits for torch.compile.")
    frame = decoded_frame()
    image = pixels_and_formats(frame)
    panorama_tiles(frame)
    boundaries(image)
    whole_programs(image)


if __name__ == "__main__":
    main()
