"""transdata and confusion_transpose on the NPU, bit for bit against the CPU."""

import math
import random
from dataclasses import replace

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops._backends.ascend.reorder import search as reorder_search
from torch_layoutops._backends.ascend.reorder.plan import offer
from torch_layoutops._geometry.nests import Box, Loop, dense_strides

DTYPES = [torch.int8, torch.uint8, torch.half, torch.bfloat16, torch.int16, torch.float, torch.int]
SIZED = [torch.int8, torch.int16, torch.int32]
BLOCKED = {"NCHW": ["NC1HWC0", "FRACTAL_Z"], "NCDHW": ["NDC1HWC0", "FRACTAL_Z_3D"]}
HEAD_SCENES = [
    "NZ2ND_0213",
    "NZ2NZ_0213",
    "NZ2NZ_012_WITH_N",
    "NZ2ND_012_WITH_N",
    "NZ2ND_012_WITHOUT_N",
    "NZ2NZ_012_WITHOUT_N",
]


def noise(shape, dtype):
    """Random bits with no zero byte, so that stray padding shows. NaNs are among them."""
    generator = torch.Generator().manual_seed(0)
    count = math.prod(shape) * dtype.itemsize
    data = torch.randint(1, 256, (count,), dtype=torch.uint8, generator=generator)
    return data.view(dtype).view(shape)


def assert_same_bits(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    bits = SIZED[got.itemsize // 2]
    assert torch.equal(got.cpu().view(bits), expected.view(bits))


def check(device, op, x, *args, **options):
    """Returns the result's shape."""
    expected = op(x, *args, **options)
    assert_same_bits(op(x.to(device), *args, **options), expected)
    return expected.shape


def check_both_ways(device, shape, dtype, plain, blocked, **options):
    stored = check(device, lo.transdata, noise(shape, dtype), plain, blocked, **options)
    # Fresh noise: the way back must not depend on what the padding holds.
    check(device, lo.transdata, noise(stored, dtype), blocked, plain, shape=shape, **options)


def check_plan(device, plan, x, expected):
    from torch_layoutops._backends.ascend.runtime import bind  # loads torch_npu

    got = torch.empty(expected.shape, dtype=x.dtype, device=device)
    bind(plan, got.device)(x.to(device), got)
    assert_same_bits(got, expected)


def draw_sizes(rng, letters, groups):
    """N and C are multiples of `groups`."""
    while True:
        sizes = {letter: rng.choice([1, 2, 3, 3, 7, 8, 14]) for letter in letters}
        sizes |= {letter: groups * rng.choice([1, 2, 3, 5, 8, 16, 20, 33]) for letter in "NC"}
        if math.prod(sizes.values()) <= 20_000:
            return sizes


def draw_c0(rng):
    return rng.choice([None, None, None, 16, 32, 1, 4, 5, 24])


def shuffled(rng, letters):
    return "".join(rng.sample(letters, len(letters)))


@pytest.mark.parametrize("seed", range(40))
def test_plain_to_blocked_and_back(device, seed):
    rng = random.Random(seed)
    letters, groups = rng.choice(list(BLOCKED)), rng.choice([1, 1, 2, 3, 6])
    sizes, blocked = draw_sizes(rng, letters, groups), rng.choice(BLOCKED[letters])
    plain = rng.choice([letters, shuffled(rng, letters)])
    layout = rng.choice(["stacked", "diagonal"]) if "FRACTAL" in blocked else "stacked"
    shape = tuple(sizes[letter] for letter in plain)
    options = {"groups": groups, "c0": draw_c0(rng), "group_layout": layout}
    check_both_ways(device, shape, rng.choice(DTYPES), plain, blocked, **options)


@pytest.mark.parametrize("seed", range(20))
def test_blocked_to_blocked(device, seed):
    rng = random.Random(seed)
    letters, groups = rng.choice(list(BLOCKED)), rng.choice([1, 1, 2, 3])
    shape, dtype = tuple(draw_sizes(rng, letters, groups).values()), rng.choice(DTYPES)
    src, dst = rng.choices(BLOCKED[letters], k=2)
    layout = rng.choice(["stacked", "diagonal"]) if "FRACTAL" in src else "stacked"
    options = {"groups": groups, "group_layout": layout}
    stored = lo.transdata(noise(shape, dtype), letters, src, c0=draw_c0(rng), **options).shape
    options |= {"shape": shape, "c0": draw_c0(rng)}
    check(device, lo.transdata, noise(stored, dtype), src, dst, **options)


@pytest.mark.parametrize("seed", range(20))
def test_plain_to_plain_is_a_permute(device, seed):
    rng = random.Random(seed)
    letters = rng.choice(list(BLOCKED))
    sizes, src, dst = draw_sizes(rng, letters, 1), shuffled(rng, letters), shuffled(rng, letters)
    x = noise([sizes[letter] for letter in src], rng.choice(DTYPES))
    assert_same_bits(lo.transdata(x.to(device), src, dst), x.permute(*map(src.index, dst)))


@pytest.mark.parametrize("seed", range(15))
def test_fractal_nz(device, seed):
    rng = random.Random(seed)
    matrix = rng.choices([1, 13, 16, 30, 64, 100, 129], k=2)
    shape = (*rng.choices([1, 2, 3], k=rng.randrange(3)), *matrix)
    check_both_ways(device, shape, rng.choice(DTYPES), "ND", "FRACTAL_NZ", c0=draw_c0(rng))


@pytest.mark.parametrize("dtype", SIZED)
@pytest.mark.parametrize("scene", HEAD_SCENES)
def test_head_scenes(device, scene, dtype):
    rng = random.Random(f"{scene} {dtype}")
    for p in (32, rng.choice([5, 12, 24, 40])):
        b, n, s = rng.choice([1, 2]), rng.choice([2, 3, 17]), rng.choice([7, 16, 35])
        logical = (b, s, n * p) if scene.endswith("WITH_N") else (b, n, s, p)
        stored = lo.transdata(noise(logical, dtype), "ND", "FRACTAL_NZ", c0=16).shape
        check(device, lo.confusion_transpose, noise(stored, dtype), scene, (b, n, s, p))


@pytest.mark.parametrize("dtype", SIZED)
@pytest.mark.parametrize(
    ("scene", "shape", "order"),
    [
        ("ND2ND_ONLY", (80, 144), (1, 0)),
        ("ND2ND_021", (3, 45, 70), (0, 2, 1)),
        ("ND2ND_102", (37, 50, 3), (1, 0, 2)),
        ("ND2ND_210", (19, 6, 41), (2, 1, 0)),
    ],
)
def test_plain_scenes(device, scene, shape, order, dtype):
    x = noise(shape, dtype)
    assert_same_bits(lo.confusion_transpose(x.to(device), scene), x.permute(order))


@pytest.mark.parametrize(
    ("shape", "dtype", "plain", "blocked", "c0"),
    [
        ((1, 70_001), torch.int8, "ND", "FRACTAL_NZ", None),
        ((1, 3, 1, 70_001), torch.half, "NCHW", "NC1HWC0", 4),
        ((1, 1, 1, 70_001), torch.float, "NHWC", "NC1HWC0", None),
    ],
)
def test_a_row_longer_than_a_buffer(device, shape, dtype, plain, blocked, c0):
    check_both_ways(device, shape, dtype, plain, blocked, c0=c0)


@pytest.mark.parametrize("dtype", SIZED)
def test_depthwise_diagonal_weight(device, dtype):
    """Its boxes outnumber what one launch holds."""
    options = {"groups": 40, "group_layout": "diagonal"}
    check_both_ways(device, (40, 1, 3, 3), dtype, "NCHW", "FRACTAL_Z", **options)


@pytest.mark.parametrize("dtype", SIZED)
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(0, 3, 1, 2),
        lambda x: x[1:, 3:, 1:-1, 5:],
        lambda x: x[..., ::2],
        lambda x: x[..., 7:8],
        lambda x: x[:, :1].expand(-1, 20, -1, -1),
        lambda x: x[:, :, 0].unfold(2, 5, 2),
    ],
    ids=["permuted", "cropped", "stepped", "column", "expanded", "overlapping"],
)
def test_strided_input(device, view, dtype):
    x = noise((2, 21, 6, 37), dtype)
    got = lo.transdata(view(x.to(device)), "NCHW", "NC1HWC0")
    assert_same_bits(got, lo.transdata(view(x).contiguous(), "NCHW", "NC1HWC0"))


def test_gradient_is_the_way_back(device):
    x = torch.randn(2, 20, 5, 7).to(device).requires_grad_()
    grad = torch.randn(2, 3, 5, 7, 8)
    (got,) = torch.autograd.grad(lo.transdata(x, "NCHW", "NC1HWC0"), x, grad.to(device))
    assert_same_bits(got, grad.permute(0, 1, 4, 2, 3).flatten(1, 2)[:, :20])


@pytest.mark.parametrize("seed", range(60))
def test_many_tiles_a_core(device, chip, seed):
    """With two cores and a small UB, small boxes reuse buffers and have edge tiles on any axis."""
    rng = random.Random(seed)
    extents = [2] * 10 if seed < len(SIZED) else []  # more loops than a program has
    while not 1000 <= math.prod(extents) <= 40_000:
        extents = rng.choices([2, 3, 9, 16, 32, 49, 67, 300, 1001], k=rng.randint(1, 5))
    valids = [rng.choice([n, n, rng.randint(1, n)]) for n in extents]
    order = rng.sample(range(len(extents)), len(extents))
    x = noise([valids[axis] for axis in order], SIZED[seed % len(SIZED)])
    view = x.permute([order.index(axis) for axis in range(len(order))])
    expected = torch.zeros(extents, dtype=x.dtype)
    expected[tuple(map(slice, valids))] = view

    box = Box(0, 0, tuple(map(Loop, extents, valids, view.stride(), dense_strides(extents))))
    small = replace(chip, vector_cores=2, ub_bytes=24 * 1024)
    check_plan(device, offer([box], x.element_size(), small).launches(), x, expected)


def test_more_repeats_than_an_instruction_holds(device, chip, monkeypatch):
    """263 blocks, a prime number, are copied one to a repeat."""
    monkeypatch.setattr(reorder_search, "good_enough_cycles", lambda *_: math.inf)  # in one tile
    x = noise((263 * 32,), torch.int8)
    box = Box(0, 0, (Loop(len(x), len(x), 1, 1),))
    (plan,) = offer([box], 1, replace(chip, vector_cores=1)).launches()
    assert plan.tiling.programs[0].steps[0].loops[0].count > 255
    check_plan(device, (plan,), x, x)
