"""from_pixels from its formulas, and calls drawn for it. Nothing here imports the package."""

import numpy as np
import torch

from . import oracles
from .tensors import Storage

MATRICES = {
    "bt601": (16, 298, 409, 100, 208, 516),
    "bt709": (16, 298, 459, 55, 136, 541),
    "jpeg": (0, 256, 359, 88, 183, 454),
}
# From each standard: the parts of luma that are red and blue, and whether the range is full.
STANDARDS = {
    "bt601": (0.299, 0.114, False),
    "jpeg": (0.299, 0.114, True),
    "bt709": (0.2126, 0.0722, False),
    "bt709-full": (0.2126, 0.0722, True),
    "bt2020": (0.2627, 0.0593, False),
}
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def rgb_from_yuv(frames, pixels, matrix):
    height = frames.shape[-2] * 2 // 3
    black, a, b, c, d, e = MATRICES[matrix]
    y, pairs = frames[..., :height, :] - black, frames[..., height:, :].repeat(2, -2) - 128
    u, v = (pairs[..., i::2].repeat(2, -1) for i in ((0, 1) if pixels == "NV12" else (1, 0)))
    sums = a * y + b * v, a * y - c * u - d * v, a * y + e * u
    return np.clip((np.stack(sums, -1) + 128) >> 8, 0, 255)


def yuv_planes(frames, pixels):
    """Y, U and V at full size, in units of bytes."""
    data = frames.numpy() // 64 / 4 if pixels == "P010" else frames.numpy().astype(float)
    if pixels in ("YUYV", "UYVY"):
        y, chroma = data[..., pixels.index("Y")], data[..., pixels.index("U")]
        return y, chroma[..., ::2].repeat(2, -1), chroma[..., 1::2].repeat(2, -1)
    y, chroma = np.split(data, [data.shape[-2] * 2 // 3], -2)
    if pixels in ("I420", "YV12"):
        pair = np.moveaxis(chroma.reshape(*y.shape[:-2], 2, -1, y.shape[-1] // 2), -3, 0)
    else:
        pair = chroma[..., ::2], chroma[..., 1::2]
    u, v = pair[::-1] if pixels in ("YV12", "NV21") else pair
    return y, *(each.repeat(2, -1).repeat(2, -2) for each in (u, v))


def exact_rgb(frames, pixels, matrix):
    """By the standard's equations in float64, as (..., H, W, 3)."""
    (y, u, v), (red, blue, full) = yuv_planes(frames, pixels), STANDARDS[matrix]
    y, gain = (y, 1) if full else ((y - 16) * 255 / 219, 255 / 224)
    r, b = y + 2 * (1 - red) * gain * (v - 128), y + 2 * (1 - blue) * gain * (u - 128)
    return np.stack([r, (y - red * r - blue * b) / (1 - red - blue), b], -1).clip(0, 255)


def from_pixels(
    images,
    pixels,
    dst="NCHW",
    *,
    dtype=torch.float32,
    mean=0.0,
    scale=1.0,
    order="RGB",
    matrix="bt601",
    pad=(),
    mode="constant",
    value=None,
    c0=None,
):
    data = images.numpy().astype(np.int32)
    if pixels.startswith("NV"):
        data, pixels = rgb_from_yuv(data, pixels, matrix), "RGB"
    if pixels != "GRAY":
        data = data[..., [pixels.index(letter) for letter in order]]
    elif data.ndim == 2 or data.shape[-1] != 1:
        data = data[..., None]
    values = (data.astype(np.float32) - np.float32(mean)) * np.float32(scale)
    planes = torch.from_numpy(values if values.ndim == 4 else values[None]).movedim(-1, 1).to(dtype)
    modes = [mode] * (len(pad) // 2) if isinstance(mode, str) else mode
    planes = oracles.pad(planes, pad, modes, value)
    if "N" not in dst:
        return oracles.pack(planes, f"N{dst}")[0]
    return oracles.pack(planes, dst, c0 or 32 // dtype.itemsize)


def boundary(rng, height, width):
    modes = rng.choices(["constant", "circular", "reflect", "symmetric", "replicate"], k=2)
    pad = []
    for size in (width, height):
        sides = [0, 1, 3, rng.randint(0, 40), -rng.randint(0, (size - 1) // 2)]
        pad += rng.choices(sides, k=2)
    if width % 2 == 0 and rng.random() < 0.15:
        modes, pad = ["circular", "pole"], pad[:2] + [min(side, height) for side in pad[2:]]
        modes[1] += "_reflect" * (max(pad[2:]) < height - 1 and height % 4 < 2)
    dims = 2 if "pole" in modes[1] else rng.choice([1, 2, 2])
    value = rng.choice([None, -0.0, 0.3, float("-inf")]) if "constant" in modes[:dims] else None
    return {"pad": pad[: 2 * dims], "mode": modes[:dims], "value": value}


def _strides(rng, shape):
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        order = rng.choice([order[:-3] + order[-1:] + order[-3:-1], rng.sample(order, len(order))])
    strides, step, has_gaps = [0] * len(shape), 1, rng.random() < 0.5
    for dim in reversed(order):
        strides[dim] = step = step * (1 + (rng.random() < 0.05))
        step = step * shape[dim] + has_gaps * rng.choice([0, 0, 1, 7])
    return tuple(stride * (rng.random() > 0.02) for stride in strides)


def drawn_call(rng, most_height=12, most_width=300):
    """The input's shape and storage, and the other arguments by name."""
    pixels = rng.choice(["RGB", "BGR", "GBR", "RGBX", "XBGR", "GRAY", "NV12", "NV12", "NV21"])
    yuv, batch = pixels.startswith("NV"), rng.choice([(), (1,), (3,)])
    height = rng.randint(1, most_height)
    width = rng.choice([rng.randint(1, 40), rng.randint(1, most_width), 32, 64])
    if yuv:
        height, width = height + height % 2, width + width % 2
    depth = () if yuv or (pixels == "GRAY" and width > 4 and rng.random() < 0.5) else (1,)
    depth = (len(pixels),) if depth and pixels != "GRAY" else depth
    shape = (*batch, height * 3 // 2 if yuv else height, width, *depth)
    orders = ["NCHW"] * 3 + ["NHWC", "".join(rng.sample("NCHW", 4))] + ["NC1HWC0"] * 3
    channels = rng.choice([1, 1 if pixels == "GRAY" else 3])
    options = {
        "pixels": pixels,
        "dst": rng.choice(orders + ["CHW", "HWC"] * (not batch)),
        "dtype": rng.choice(DTYPES),
        "mean": [rng.choice([0, rng.uniform(-9, 200)]) for _ in range(channels)],
        "scale": [rng.uniform(-1, 1) for _ in range(channels)],
        "order": "".join(rng.sample("RGB", 3)),
        "matrix": rng.choice(list(MATRICES)),
    }
    if options["dst"] == "NC1HWC0":
        options["c0"] = rng.choice([None, None, 1, 2, 3, 4, 5, 16, 32])
    if rng.random() < 0.6:
        options |= boundary(rng, height, width)
    guard = rng.choice(["before", "after"])
    offset = rng.randint(0, 5) * (guard == "after")
    return shape, Storage(_strides(rng, shape), offset, guard, rng.randrange(99)), options
