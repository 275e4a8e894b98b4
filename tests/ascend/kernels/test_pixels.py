"""from_pixels on an NPU gives the formula's bits."""

import random

import pytest
import torch
from support import pixels as oracle
from support.tensors import Storage, assert_same_bits, make

import torch_layoutops as lo


def check(device, shape, storage, options):
    x, host = make(shape, torch.uint8, storage, device)
    try:
        assert_same_bits(lo.from_pixels(x, **options), oracle.from_pixels(host, **options))
    except (AssertionError, RuntimeError) as error:
        raise AssertionError((shape, storage, options)) from error


@pytest.mark.parametrize(
    ("seed", "calls", "height", "width"), [(0, 150, 12, 300), (1, 30, 200, 60), (2, 30, 4, 9000)]
)
def test_random_shapes(seed, calls, height, width, device):
    rng = random.Random(seed)
    for _ in range(calls):
        check(device, *oracle.drawn_call(rng, height, width))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 700, 96, 3), {"pixels": "BGR", "dst": "NHWC", "pad": (3, 2, 1, 1), "value": 0.5}),
        ((2, 900, 128), {"pixels": "NV12", "dst": "NC1HWC0", "dtype": torch.half}),
        ((3, 9000), {"pixels": "NV21", "pad": (5, 7, 1, 1), "mode": ("circular", "pole")}),
        ((3, 9000), {"pixels": "NV12", "pad": (-3, 9000), "value": 1.0}),
        ((2, 3, 3), {"pixels": "RGB", "dst": "NC1HWC0", "c0": 4000}),
    ],
    ids=str,
)
def test_many_tiles(shape, options, device):
    check(device, shape, Storage(torch.empty(shape).stride()), options)


@pytest.mark.parametrize(
    ("dst", "dtype"), [("NCHW", torch.float32), ("NHWC", torch.bfloat16), ("NC1HWC0", torch.half)]
)
def test_what_decoders_hand_over_takes_one_launch(dst, dtype, device):
    npu_sim = pytest.importorskip("npu_sim")
    frame = torch.zeros(3, 60, 128, dtype=torch.uint8).to(device)
    views = {
        "NV12": frame[:, :, :100],
        "RGB": frame.permute(1, 2, 0),
        "BGRX": frame.view(3, 60, 32, 4)[:, 5:, 3:],
    }
    for pixels, images in views.items():
        with npu_sim.counting() as counted:
            lo.from_pixels(images, pixels, dst, dtype=dtype, pad=(2, 2, -1, 3), mode="reflect")
        assert (counted.launches, counted.builtin_ops) == (1, 0)
