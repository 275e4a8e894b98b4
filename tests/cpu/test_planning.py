"""When a CPU call is planned, what planning may cost, and what `explain` says of it."""

import random
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import oracles
from support.tensors import assert_same_bits, assert_same_sums

import torch_layoutops as lo
from torch_layoutops._backends import cpu
from torch_layoutops._backends.cpu import core, tuning
from torch_layoutops._backends.cpu.lower.element import Element
from torch_layoutops._backends.cpu.program import Form, Program
from torch_layoutops._backends.cpu.strategies import STRATEGIES
from torch_layoutops._geometry.tasks import Unfold
from torch_layoutops._ops import launches

OPS = torch.ops.layoutops


@pytest.fixture
def ran(environment, monkeypatch):
    """The plan of each call of the kernels."""
    environment()
    lo.backend_for(torch.empty(0))
    found, run = [], core.kernels.run
    monkeypatch.setattr(core.kernels, "run", lambda *args: found.append(args[0]) or run(*args))
    return found


def is_tuned(plan):
    return memoryview(plan).cast("q")[Program._fields.index("form")] == Form.STAGES


def test_a_shape_earns_a_tuned_plan_by_coming_back(ran):
    x = torch.randn(2, 8, 20, 20)
    plain_calls = lo.explain(lo.unfold, x, 3, padding=1).plain_calls
    for _ in range(plain_calls + 2):
        assert_same_bits(lo.unfold(x, 3, padding=1), F.unfold(x, 3, padding=1))
    assert list(map(is_tuned, ran)) == [False] * plain_calls + [True] * 2
    assert 1 < plain_calls < 100
    assert ran[-1] is ran[-2]


def test_numpy_ints_earn_one_too(ran):
    x = torch.ones(1, 64, 64, 64)
    for _ in range(4):
        lo.unfold(x, np.int64(3), padding=1)
    assert list(map(is_tuned, ran)) == [False] * 3 + [True]


def test_a_large_call_earns_one_at_once(ran):
    lo.unfold(torch.ones(4, 64, 64, 64), 3, padding=1)
    assert list(map(is_tuned, ran)) == [True]


def test_tuned_plans_are_bounded_in_bytes(ran, monkeypatch):
    monkeypatch.setattr(tuning, "EARNING_BYTES", 0)
    monkeypatch.setattr(tuning, "MOST_HELD_BYTES", 30_000)
    images = [torch.randn(1, 4, n, 20) for n in range(10, 50)]
    for x in images * 2:  # the second time, each has lost its plan
        assert_same_bits(lo.unfold(x, 3, padding=1), F.unfold(x, 3, padding=1))
        held = [
            launch.compute.args[-1].__self__.encoded or b"" for launch in launches.CACHE.values()
        ]
        assert sum(map(len, held)) <= 30_000
    assert sum(map(len, set(ran))) > 30_000


def test_the_launch_cache_is_bounded(ran, monkeypatch):
    monkeypatch.setattr(launches, "MOST_ENTRIES", 10)
    for n in range(2, 50):
        assert lo.circular_pad(torch.arange(n), (1, 0))[:2].tolist() == [n - 1, 0]
    assert len(launches.CACHE) == 10


def expanded(*shape):
    return torch.ones(()).expand(shape)


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("op", "shape", "args"),
    [
        (lo.fold, (1, 21**3, 27), ((85,) * 3, 21, 2, 0, 21)),
        (lo.fold, (1, 128**2, 200**2), (327, 128)),
        (lo.fold, (1, 4000, 9), ((6000, 2), (2000, 2), 1, (0, 1), (2000, 1))),
        (lo.fold, (1, 1000, 1000), ((1999000,), 1000, 1000, 0, 1001)),
        (lo.fold, (1, 3, 10**7), ((10**7,), 3, 1, 1)),
        (lo.unfold, (1, 1, 10**6), ((500_000,), 1, 499_999, 3)),
        (lo.unfold, (1, 1, 3000, 3000), (1500, 1, 1499, 7)),
        (lo.circular_pad, (3,) * 12, ((2, 5) * 12,)),
        (OPS.circular_pad_backward, (9,) * 9, ((2, 4) * 9,)),
    ],
)
def test_no_plan_grows_with_taps_or_cells(op, shape, args, isa, ran, monkeypatch):
    steps, make_step = [], Element._step
    monkeypatch.setattr(Element, "_step", lambda *a, **k: steps.append(1) or make_step(*a, **k))
    sizes, encode = [], Program.encode
    monkeypatch.setattr(Program, "encode", lambda p: sizes.append(len(e := encode(p))) or e)
    monkeypatch.setattr(core, "isa", isa)
    assert lo.explain(op, expanded(*shape), *args).backend == "cpu"
    assert len(steps) <= 210
    assert sizes[-1] <= 100 << 10


@pytest.mark.kernels
def test_a_fold_of_9261_taps(backend):
    window = [21] * 3, [2] * 3, [(0, 0)] * 3, [21] * 3
    x = torch.randn(1, 21**3, 27)
    assert_same_sums(lo.fold(x, [85] * 3, *window), oracles.fold(x, [85] * 3, *window))


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["ncl", "nlc"])
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_plain_plans_of_many_tiles(reduce, layout, backend, monkeypatch):
    for name in ("PLAIN_TILE_BYTES", "PLAIN_PLANE_BYTES"):
        monkeypatch.setattr(tuning, name, 300)
    rng = random.Random(0)
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.complex128) * 2:
        kernel, dilation, stride = ([rng.randint(1, n) for _ in "hw"] for n in (9, 2, 4))
        window = kernel, dilation, [(rng.randint(0, 5), 2)] * 2, stride
        image = torch.randn(2, 3, 19, 120).to(dtype)
        columns = lo.unfold(image, *window, layout=layout)
        assert_same_bits(columns, oracles.unfold(image, *window, layout=layout))
        options = {"reduce": reduce, "layout": layout}
        columns = torch.randn(columns.shape).to(dtype)
        expected = oracles.fold(columns, (19, 120), *window, **options)
        assert_same_sums(lo.fold(columns, (19, 120), *window, **options), expected)


def test_a_pad_s_gradient_adds_its_dims_in_their_order_in_any_memory_format(backend):
    grad, pad = torch.randn(4, 17, 15, 18), (3, 8, 7, 2, 6, 6, 1, 1)
    out = OPS.circular_pad_backward(grad, pad, None, torch.channels_last)
    assert_same_sums(out, oracles.circular_pad_backward(grad, pad))


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["ncl", "nlc"])
def test_a_plain_tile_may_lie_between_two_taps_or_windows(layout, backend, monkeypatch):
    monkeypatch.setattr(tuning, "PLAIN_PLANE_BYTES", 40)
    for kernel, dilation, stride in [(3, 97, 2), (60, 3, 101), (9, 41, 37)]:
        window = [kernel], [dilation], [(5, 0)], [stride]
        x = torch.randn(lo.unfold(torch.empty(1, 1, 1500), *window, layout=layout).shape)
        expected = oracles.fold(x, [1500], *window, layout=layout)
        assert_same_sums(lo.fold(x, [1500], *window, layout=layout), expected)


def test_a_complex_fold_never_scales_a_stride_that_is_not_taken(backend):
    x = torch.randn(4, dtype=torch.complex64).as_strided((4, 1), (1, 2**62))
    assert_same_bits(lo.fold(x, 2, 2), x.reshape(1, 2, 2))


class TestOtherSizes:
    """Once a call has passed, the same arguments on other sizes skip its checks."""

    @pytest.fixture
    def checks(self, use_backend, monkeypatch):
        use_backend("plain")
        found, prepare = [], cpu.prepare
        monkeypatch.setattr(cpu, "prepare", lambda *args: found.append(1) or prepare(*args))
        return found

    @pytest.mark.parametrize(
        "dtype", [torch.float32, torch.bfloat16, torch.int8, torch.complex128], ids=str
    )
    @pytest.mark.parametrize("pad", [(1, 1), (2, 2, 0, 0), (0, 7, 3, 1), (1, 1) * 3], ids=str)
    def test_pads_and_their_gradients(self, checks, pad, dtype):
        rng = random.Random(0)
        shapes = {
            (rng.randint(1, 3), *(rng.choice([1, 2, 9, 70]) for _ in "dhw")) for _ in range(9)
        }
        for shape in (each for each in shapes if each[2:] != (1, 1)):  # or it may be channels_last
            x = (torch.randn(shape) * 9).to(dtype)
            out = lo.circular_pad(x, pad)
            assert_same_bits(out, oracles.circular_pad(x, pad))
            assert out.stride() == torch.empty(out.shape).stride()
            assert_same_sums(
                OPS.circular_pad_backward(out, pad), oracles.circular_pad_backward(out, pad)
            )
        assert len(checks) == 2

    def test_mixed_modes(self, checks):
        for n in range(2, 9):
            x = torch.randn(2, n, n + 1)
            out = lo.pad(x, (1, 1, 2, 0), ("constant", "circular"))
            assert_same_bits(out, F.pad(F.pad(x, (0, 0, 2, 0), "circular"), (1, 1)))
            call = (3, 0, 1, 1), ("reflect", "symmetric")
            assert_same_sums(OPS.pad_backward(out, *call), oracles.pad_backward(out, *call))
        assert len(checks) == 2

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8], ids=str)
    def test_matrices(self, checks, dtype):
        for shape in [(1, 1, 1), (2, 16, 32), (3, 17, 33), (1, 100, 5), (1, 5, 5000)]:
            x = (torch.randn(shape) * 9).to(dtype)
            out = lo.transdata(x, "ND", "FRACTAL_NZ")
            assert_same_bits(out, oracles.pack(x, "FRACTAL_NZ", 32 // x.itemsize))
            assert out.stride() == torch.empty(out.shape).stride()
        assert len(checks) == 1

    def test_a_shape_that_comes_back_gets_its_own_plan(self, checks):
        for n in (4, 5, 5, 5):
            lo.circular_pad(torch.ones(n), (1, 1))
        assert len(checks) == 2

    def test_what_does_not_fit_is_still_checked(self, checks):
        lo.circular_pad(torch.ones(2, 4), (1, 1))
        OPS.circular_pad_backward(torch.ones(2, 4), (1, 1))
        assert lo.circular_pad(torch.ones(0, 4), (1, 1)).shape == (0, 6)
        strided = torch.arange(6.0).view(3, 2).T
        assert lo.circular_pad(strided, (1, 1))[0].tolist() == [4, 0, 2, 4, 0]
        with pytest.raises(RuntimeError, match="leave cells to wrap"):
            lo.circular_pad(torch.ones(2, 0), (1, 1))
        with pytest.raises(RuntimeError, match="leave cells to wrap"):
            OPS.circular_pad_backward(torch.ones(2, 2), (1, 1))
        freed = torch.ones(3, 9)
        freed.untyped_storage().resize_(100)
        with pytest.raises(RuntimeError, match="freed or shrunk"):
            lo.circular_pad(freed, (1, 1))


class TestExplain:
    X = torch.ones(2, 16, 40, 40)

    def test_it_names_the_strategy_and_those_before_it(self, ran):
        found = lo.explain(lo.unfold, self.X, 3, padding=1)
        assert (found.op, found.backend, found.strategy) == ("im2col", "cpu", "along_rows")
        names = [strategy.name for strategy in STRATEGIES[Unfold]]
        assert list(found.passed_over) == names[: names.index("along_rows")]
        assert re.search(r"runs along_rows: .*\n  Not unfold_by_tables: ", str(found))
        assert "COPY" in found.plan
        assert not ran

    @pytest.mark.parametrize(
        ("op", "args", "kwargs"),
        [
            ("Unfold", (3,), {"padding": 1}),
            (lo.nn.Unfold(3, padding=1), (), {}),
            (OPS.im2col, ([3, 3], [1, 1], [1, 1]), {"stride": [1, 1]}),
            (OPS.im2col.default, ([3, 3], [1, 1], [1, 1], [1, 1]), {}),
        ],
    )
    def test_every_way_to_name_an_op(self, ran, op, args, kwargs):
        expected = lo.explain(lo.unfold, self.X, 3, padding=1)
        assert lo.explain(op, self.X, *args, **kwargs) == expected

    def test_calls_that_run_no_kernel_of_ours(self, ran):
        assert lo.explain(lo.pad, self.X, (1, 1, 1, 1), "constant").backend == "stock"
        assert lo.explain(lo.unfold, self.X.to("meta"), 3).backend == "portable"
        assert lo.explain(lo.unfold, self.X[:0], 3).strategy == "no kernel"

    def test_bad_calls(self):
        with pytest.raises(RuntimeError, match="expected op to be one of"):
            lo.explain("conv", self.X)
        with pytest.raises(TypeError, match="expected op to be a function"):
            lo.explain(3, self.X)
        model = lo.convert(torch.nn.Sequential(torch.nn.CircularPad2d(1), lo.nn.Unfold(2)))
        for whole in (model, model.forward, model[0]):
            with pytest.raises(TypeError, match="but got the model"):
                lo.explain(whole, self.X)
        with pytest.raises(TypeError, match="expected input to be a Tensor"):
            lo.explain(lo.unfold, self.X.shape, 3)
        with pytest.raises(RuntimeError, match="expected a window to fit"):
            lo.explain(lo.unfold, self.X, 41)
        with pytest.raises(RuntimeError, match="overflow"):
            lo.explain(lo.circular_pad, torch.ones(1, 1, 4, 4), (2**60, 0))
        with pytest.raises(RuntimeError, match="missing value for argument 'pad'"):
            lo.explain("circular_pad_backward", self.X)
        with pytest.raises(RuntimeError, match="expected input to be dense"):
            lo.explain(lo.circular_pad, self.X.to_sparse(), (1, 1))
