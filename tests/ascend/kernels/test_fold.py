"""col2im and im2col on an NPU give the CPU's bits."""

import random
from itertools import islice
from math import inf, nan, prod

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops._backends.ascend.gather import plan as planner
from torch_layoutops._backends.ascend.gather.search import footprints
from torch_layoutops._backends.ascend.lanes import windows as lanes
from torch_layoutops._backends.ascend.runtime import bind
from torch_layoutops._geometry.windows import unfold_windows

SUMMED = [torch.float32, torch.float16, torch.bfloat16]
MOVED = [*SUMMED, torch.uint8, torch.int8, torch.bool, torch.int16, torch.int32]


class Case:
    """`axes` holds (size, kernel, dilation, before, after, stride) for each spatial dim."""

    def __init__(self, leading, axes, dtype, reduce="sum", layout="ncl"):
        self.size, kernel, dilation, _, _, stride = zip(*axes, strict=True)
        padding = tuple(side for axis in axes for side in axis[3:5])
        self.args = (kernel, dilation, padding, stride, reduce, layout)
        self.windows = unfold_windows((*leading, *self.size), *self.args)
        self.dtype = dtype

    def __repr__(self):
        return f"{self.windows} {self.dtype}"

    def image(self):
        shape = self.windows.image_shape
        if self.windows.mean:
            return terms(shape, self.dtype)
        # Every bit pattern, NaNs included: a plain im2col must not look at values.
        top = 2 if self.dtype == torch.bool else 256
        raw = torch.randint(top, (prod(shape) * self.dtype.itemsize,), dtype=torch.uint8)
        return raw.view(self.dtype).view(shape)

    def columns(self):
        return terms(self.windows.columns_shape, self.dtype)

    def im2col(self, image):
        return torch.ops.layoutops.im2col(image, *self.args)

    def col2im(self, columns):
        return torch.ops.layoutops.col2im(columns, self.size, *self.args)


def terms(shape, dtype):
    """Sizes vary so that the order of addition shows; none is small enough for a subnormal mean."""
    values = torch.randn(shape) * 2.0 ** torch.randint(9, shape)
    return torch.where(values.abs() < 0.25, -0.0, values).to(dtype)


def assert_bits(got, expected, *context):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), context
    assert got.cpu().view(torch.uint8).equal(expected.view(torch.uint8)), context


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_sums_do_not_saturate(device, chip, dtype):
    most = torch.finfo(dtype).max
    columns = torch.tensor([[inf, most, nan, -most], [most, 1, -most, -inf]], dtype=dtype)
    expected = torch.tensor([[inf, inf, nan, -inf, -inf]], dtype=dtype)
    windows = Case((1,), [(5, 2, 1, 0, 0, 1)], dtype).windows
    for each in (planner, lanes):
        (plan,) = each.offer(windows, dtype, chip, True).launches()
        got = run(plan, columns, expected, device).cpu()
        torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def run(plan, x, like, device):
    out = torch.empty(like.shape, dtype=like.dtype, device=device)
    bind((plan,), out.device)(x.to(device), out)
    return out


def check(case, device, chip):
    """Both ops as they are planned, and by the kernels that take any call."""
    image = case.image()
    expected = case.im2col(image)
    assert_bits(case.im2col(image.to(device)), expected, "im2col", case)
    (plan,) = planner.offer(case.windows, case.dtype, chip, False).launches()
    assert_bits(run(plan, image, expected, device), expected, plan.kernel, case)
    if case.dtype not in SUMMED:
        return
    columns = case.columns()
    expected = case.col2im(columns)
    assert_bits(case.col2im(columns.to(device)), expected, "col2im", case)
    (plan,) = planner.offer(case.windows, case.dtype, chip, True).launches()
    assert_bits(run(plan, columns, expected, device), expected, plan.kernel, case)


def random_axis(rng, longest):
    while True:
        size, kernel = rng.randint(1, longest), rng.randint(1, rng.choice([3, longest // 2]))
        dilation, stride = rng.choice([1, 1, 1, 2, 3, 4]), rng.choice([1, 1, 2, 3, 4, 5, 7, 12])
        before, after = (rng.choice([0, 0, 1, 2, 3, 9]) for _ in range(2))
        if (kernel - 1) * dilation < before + size + after:
            return size, kernel, dilation, before, after, stride


def random_case(rng, dtypes, longest):
    torch.manual_seed(rng.getrandbits(32))
    rank, dtype = rng.randint(1, 3), rng.choice(dtypes)
    axes = [random_axis(rng, longest[rank - 1]) for _ in range(rank)]
    leading = rng.choice([(1,), (3,), (1, 2), (2, 3), (3, 5)])
    reduce = rng.choice(["sum", "sum", "mean"]) if dtype in SUMMED else "sum"
    return Case(leading, axes, dtype, reduce, rng.choice(["ncl", "nlc"]))


@pytest.mark.parametrize("seed", range(4))
def test_random_geometries(device, chip, seed):
    rng = random.Random(seed)
    for _ in range(15):
        check(random_case(rng, SUMMED + MOVED, longest=(200, 24, 8)), device, chip)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fold", [True, False], ids=["col2im", "im2col"])
def test_any_cuts_give_the_same_result(device, chip, fold, seed):
    """Small tensors, cut in the ways that the search picks only for large or odd ones."""
    rng = random.Random(seed)
    for _ in range(25):
        case = random_case(rng, SUMMED if fold else MOVED, longest=(80, 18, 7))
        job = planner.call_for(case.windows, case.dtype, chip, fold)
        options = planner.options_for(job, case.windows)
        draws = ([rng.choice(choices) for choices in options] for _ in range(1000))
        usable = islice((cuts for cuts in draws if footprints(job, cuts, chip.ub_bytes)), 20)
        # Thousands of tiny tiles would take long and show nothing more.
        cuts = min(usable, key=lambda cuts: max(prod(job.tiles_and_steps(cuts)), 300))
        x = case.columns() if fold else case.image()
        expected = case.col2im(x) if fold else case.im2col(x)
        plan = planner.launch_for(job, case.windows, case.dtype, cuts)
        assert_bits(run(plan, x, expected, device), expected, case, cuts)


FAR = 2**61
LARGE = {
    "long row": ((1,), [(70001, 3, 1, 1, 1, 2)], torch.float16),
    "long row of bytes": ((1,), [(2, 1, 1, 0, 0, 1), (70001, 2, 5, 0, 3, 3)], torch.uint8),
    "long row, mean": ((2,), [(70001, 4, 1, 2, 0, 3)], torch.float32, "mean", "nlc"),
    "kernel as long as the row": ((1,), [(70001, 70000, 1, 0, 1, 1)], torch.bfloat16),
    "far taps and far windows": ((1,), [(70001, 3, 20011, 0, 0, 10007)], torch.float32),
    "overlap-add": ((2,), [(12160, 1280, 1, 0, 0, 320)], torch.float32, "mean"),
    "tiled decoding": ((1, 2), [(192, 96, 1, 0, 0, 48)] * 2, torch.float32),
    "plane beyond UB": ((1,), [(230, 7, 1, 2, 2, 4), (224, 7, 1, 2, 2, 4)], torch.float32),
    "volume": ((1,), [(33, 3, 1, 1, 1, 2)] * 3, torch.bfloat16, "mean"),
    "many small planes": ((50, 41), [(4, 2, 1, 0, 0, 2), (6, 3, 1, 1, 1, 1)], torch.float16),
    "absurd stride": ((2,), [(9, 3, 1, FAR + 1, FAR, FAR)], torch.float32, "mean"),
    "absurd dilation": ((2,), [(9, 3, FAR, FAR + 1, FAR, 2), (5, 2, 1, 0, 0, 1)], torch.float16),
    "both absurd": ((2,), [(9, 2, FAR - 3, FAR, FAR, FAR + 2)], torch.float32, "mean"),
    "steps never taken": ((2,), [(9, 1, FAR, 0, 0, 2), (7, 3, 1, 0, 0, FAR)], torch.bfloat16),
    "all padding": ((2,), [(9, 2, 1, FAR, 0, 2 * FAR)], torch.float32),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_and_odd_geometries(device, chip, name):
    torch.manual_seed(0)
    check(Case(*LARGE[name]), device, chip)


def test_terms_in_the_padding_are_dropped(device):
    columns = torch.tensor([[nan, 1.0, 2.0], [3.0, 4.0, inf]])
    image = lo.fold(columns.to(device), (2,), (2,), padding=1)
    assert image.cpu().tolist() == [[4.0, 6.0]]


def test_half_types_round_once(device):
    ones = torch.ones(289, 289, dtype=torch.bfloat16)
    assert lo.fold(ones.to(device), 33, 17).cpu().max() == 288


@pytest.mark.parametrize("leading", [(5,), (3, 21)])
@pytest.mark.parametrize("layout", ["ncl", "nlc"])
def test_strided_inputs(device, leading, layout):
    case = Case(leading, [(9, 3, 1, 1, 0, 2), (12, 2, 2, 0, 1, 1)], torch.float16, "mean", layout)
    image, columns = case.image(), case.columns()
    for op, x, dim in (
        (case.im2col, image, -3),  # channels last
        (case.im2col, image, -2),
        (case.col2im, columns, -2),  # the other layout
    ):
        moved = x.movedim(dim, -1).contiguous().to(device).movedim(-1, dim)
        assert_bits(op(moved), op(x), op, dim)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_gradients(device, reduce):
    case = Case((2, 3), [(11, 3, 1, 1, 2, 2), (10, 4, 1, 0, 1, 3)], torch.bfloat16, reduce)
    image, columns = terms(case.windows.image_shape, case.dtype), case.columns()

    def gradient(op, x, seed):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(op(x), x, seed)[0]

    for op, x, seed in ((case.col2im, columns, image), (case.im2col, image, columns)):
        assert_bits(gradient(op, x.to(device), seed.to(device)), gradient(op, x, seed), op)
