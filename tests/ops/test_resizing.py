"""What from_pixels does through from_planes: sizes, further formats, and planes given apart."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import oracles
from support import pixels as oracle
from support.tensors import assert_fresh, make, random_bits

import torch_layoutops as lo

YUV = "NV12", "NV21", "I420", "YV12", "YUYV", "UYVY", "P010"


def frame(pixels, height, width, batch=()):
    dtype = torch.uint16 if pixels == "P010" else torch.uint8
    shape = (height, width, 2) if "Y" in pixels[2:] else (height * 3 // 2, width)
    shape = torch.Size((*batch, *shape))
    return random_bits(shape.numel(), dtype, 0).view(shape)


@pytest.mark.kernels
@pytest.mark.parametrize("pixels", YUV)
def test_every_matrix_is_within_1_of_its_standard(pixels, each_backend):
    x = frame(pixels, 34, 202, (2,))
    for matrix in oracle.STANDARDS:
        exact = oracle.exact_rgb(x, pixels, matrix)
        for _ in each_backend():
            out = lo.from_pixels(x, pixels, "NHWC", matrix=matrix).numpy()
            assert np.abs(out - (exact if pixels == "P010" else exact.round())).max() <= 1


@pytest.mark.parametrize("pixels", YUV[:-1])
def test_yuv_is_within_1_of_opencv(pixels):
    """OpenCV raises a Y below 16 to 16 first, so only the standard's range is drawn for it."""
    cv2 = pytest.importorskip("cv2")
    x = frame(pixels, 256, 512)
    (x[..., pixels.index("Y")] if x.dim() == 3 else x[:256]).clamp_(min=16)
    expected = cv2.cvtColor(x.numpy(), getattr(cv2, f"COLOR_YUV2RGB_{pixels}"))
    assert np.abs(lo.from_pixels(x, pixels, "HWC").numpy() - expected).max() <= 1


def test_p010_keeps_its_ten_bits():
    x = torch.tensor([[400, 401], [402, 403], [512, 512]]).mul(64).add(63).to(torch.uint16)
    gray = lo.from_pixels(x, "P010", matrix="jpeg")[0, 1]
    assert gray.tolist() == [[100, 100.25], [100.5, 100.75]]


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(2))
def test_random_resizes(seed, device, each_backend):
    """The oracle's colours, then `F.interpolate`, then the oracle's pad and layout."""
    rng = random.Random(seed)
    for _ in range(60):
        shape, storage, options = oracle.drawn_call(rng, 40, 400)
        x, host = make(shape, torch.uint8, storage, device)
        colours = {name: options[name] for name in ("pixels", "order", "matrix")}
        image = oracle.from_pixels(host, **colours)
        size = [rng.choice([n, rng.randint(1, 9), rng.randint(1, 90)]) for n in image.shape[2:]]
        antialias, values = rng.random() < 0.5, [rng.random() for _ in image[0]]
        options |= oracle.boundary(rng, *size) | {"value": None}
        if "constant" in options["mode"]:
            options["value"] = values
        # Stock is wrong for a result of one column, unless it is channels_last with channels.
        twice = image.double().repeat(1, 2, 1, 1).contiguous(memory_format=torch.channels_last)
        image = F.interpolate(twice, size, mode="bilinear", antialias=antialias)[:, : len(values)]
        mean, scale = (torch.tensor(options[name]).view(-1, 1, 1) for name in ("mean", "scale"))
        planes = zip(((image - mean) * scale).split(1, 1), values, strict=True)
        image = torch.cat(
            [oracles.pad(p, options["pad"], options["mode"], v) for p, v in planes], 1
        )
        dst, dtype = options["dst"], options["dtype"]
        c0 = options.get("c0") or 32 // dtype.itemsize
        expected = oracles.pack(image, dst, c0) if "N" in dst else oracles.pack(image, f"N{dst}")[0]
        for _ in each_backend():
            out = lo.from_pixels(x, **options, size=size, antialias=antialias)
            assert_fresh(out, x)
            assert out.dtype == dtype
            tolerance = {"atol": 0.02, "rtol": torch.finfo(dtype).eps}
            torch.testing.assert_close(out.cpu().double(), expected, **tolerance)


@pytest.mark.kernels
@pytest.mark.parametrize("pixels", YUV)
@pytest.mark.parametrize(
    ("size", "antialias"), [((7, 9), False), ((21, 77), True), ((90, 701), True)]
)
def test_a_resize_comes_after_the_colours(pixels, size, antialias):
    x = frame(pixels, 64, 600, (3,))
    image = lo.from_pixels(x, pixels, order="BGR").double()
    expected = F.interpolate(image, size, mode="bilinear", antialias=antialias).float()
    out = lo.from_pixels(x, pixels, order="BGR", size=size, antialias=antialias)
    torch.testing.assert_close(out, expected, atol=1e-3, rtol=0)


@pytest.mark.kernels
@pytest.mark.parametrize("pixels", ["NV12", "NV21", "I420", "YV12", "P010"])
def test_planes_given_apart(pixels):
    x = frame(pixels, 12, 100)
    expected, unit = lo.from_pixels(x, pixels), 256 if pixels == "P010" else 1
    y, u, v = (np.asarray(p * unit, x.numpy().dtype) for p in oracle.yuv_planes(x, pixels))
    forms = [(y, u[::2, ::2], np.asfortranarray(v[::2, ::2]))]
    if "NV" in pixels or pixels == "P010":
        forms += [(y, x[12:]), [x[:12], x[12:].view(6, 50, 2)]]
    for planes in forms:
        assert torch.equal(lo.from_pixels(planes, pixels), expected)
        odd = lo.from_pixels((planes[0][:-1, :-1], *planes[1:]), pixels)
        assert torch.equal(odd, expected[..., :-1, :-1])


def test_a_result_that_is_all_fill(backend):
    x = torch.ones(4, 6, 3, dtype=torch.uint8)
    for value in (np.array([1, 2, 3]), range(1, 4), [np.True_, np.array(2), 3], np.array(2)):
        out = lo.from_pixels(x, "RGB", "HWC", pad=(2, -6), value=value)
        assert out.tolist() == np.full((4, 2, 3), value).tolist()


@pytest.mark.parametrize(
    ("source", "target", "size", "pad"),
    [
        ((1080, 1920), 640, (360, 640), (0, 0, 140, 140)),
        ([500, 375], np.array([64, 65]), (64, 48), (8, 9, 0, 0)),
        ((2, 3), (100, 100), (67, 100), (0, 0, 16, 17)),
        ((1, 5000), 32, (1, 32), (0, 0, 15, 16)),
    ],
)
def test_letterbox(source, target, size, pad):
    assert lo.letterbox(source, target) == (size, pad)


def ones(*shape, dtype=torch.uint8):
    return torch.ones(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("images", "pixels", "options", "message"),
    [
        (ones(7, 4), "I420", {}, r"shape \(\[N,\] 3H/2, W\)"),
        (ones(4, 5, 2), "YUYV", {}, "an even W"),
        (ones(4, 6, 3), "UYVY", {}, r"H, W, 2\)"),
        (ones(6, 4), "P010", {}, "to be torch.uint16"),
        (ones(6, 4, dtype=torch.uint16), "NV12", {"size": 2}, "to be torch.uint8"),
        ((ones(4, 4), ones(2, 4)), "I420", {}, r"to be \(y, u, v\)"),
        ((ones(4, 4), ones(2, 3)), "NV12", {}, "expected uv to have shape"),
        ((ones(4, 4), ones(4, 4), ones(2, 2)), "I420", {}, r"planes of shape \(2, 2\)"),
        ((ones(4, 4), ones(2, 4, dtype=torch.int8)), "NV12", {}, "all uint8"),
        (ones(4, 6, 3), "RGB", {"size": (0, 2)}, "sizes above 0"),
        (ones(0, 6, 3), "RGB", {"size": 2}, "sizes above 0"),
        (ones(4, 6, 3), "RGB", {"size": (1, 2, 3)}, "size"),
        (ones(9, 6, 3), "GRAY", {"size": 2}, "holds colour channels"),
        (ones(4, 6, 3), "RGB", {"pad": (1, 1), "value": (1, 2)}, "one for each of 3"),
    ],
)
def test_errors(images, pixels, options, message):
    with pytest.raises(RuntimeError, match=f"from_pixels: .*{message}"):
        lo.from_pixels(images, pixels, **options)


def test_opcheck():
    planes = ones(2, 4, 6), ones(2, 2, 3), ones(2, 2, 3)
    args = "YUV420", "NHWC", torch.half, [1.0], [2.0], "BGR", "jpeg", [1, 1], ["constant"], [3.0]
    found = torch.library.opcheck(
        torch.ops.layoutops.from_planes, (*planes, *args, None, [3, 5], True)
    )
    assert set(found.values()) == {"SUCCESS"}
