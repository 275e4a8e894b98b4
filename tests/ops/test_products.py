"""aggregate, correlate and splat against their definitions by columns."""

import random
from functools import partial
from math import inf, nan

import numpy as np
import pytest
import torch
from support.products import Call, drawn_call
from support.tensors import Storage, assert_fresh, make
from torch.autograd import gradcheck, gradgradcheck

import torch_layoutops as lo
from torch_layoutops._backends.cpu import tuning

OPS = "aggregate", "correlate", "splat"
DTYPES = torch.float32, torch.bfloat16, torch.float64, torch.float16
each_op = pytest.mark.parametrize("op", OPS)
SMALL = Call(
    2, 2, 2, (2,), (3, 4), ((2, 3), (1, 1), ((1, 0), (1, 2)), (1, 2)), ["zeros", "reflect"]
)


def bound(op, call):
    return partial(getattr(lo, op), **call.arguments(op))


def inputs(op, call, dtype=torch.float64, device="cpu"):
    torch.manual_seed(0)
    return [
        torch.randn(shape, dtype=dtype).to(device).requires_grad_() for shape in call.shapes(op)
    ]


def whole_numbers(rng, shape, dtype, device):
    """They add exactly in any order. They have drawn strides, beside a page that faults."""
    dims, strides, step = [*range(len(shape))], [0] * len(shape), 1
    order = rng.choice(
        [dims, dims, [0, *dims[3:], 1, 2], [0, *dims[2:], 1], rng.sample(dims, len(dims))]
    )
    odd = rng.choice([None, None, *dims])
    for dim in reversed(order):
        strides[dim] = step * (rng.choice([0, 2, 3]) if dim == odd else 1)
        step = max(step, strides[dim] * shape[dim])
    storage = Storage(tuple(strides), rng.choice([0, 1]), rng.choice(["before", "after"]))
    x, _ = make(shape, dtype, storage, device)
    cells = x.as_strided([1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))], [1])
    values = torch.randint(-9, 10, cells.shape).to(dtype)
    if rng.random() < 0.3:
        values[torch.randint(len(values), (3,))] = torch.tensor([inf, -inf, nan], dtype=dtype)
    cells.copy_(values)
    return x


def check_drawn(op, rng, device, each_backend, large=False):
    torch.manual_seed(rng.getrandbits(32))
    call, dtype = drawn_call(rng, large), rng.choice(DTYPES)
    first, second = map(list, call.shapes(op))
    if op != "correlate" and rng.random() < 0.25:
        for dim in (0, *range(-len(call.size), 0)):
            second[dim] = rng.choice([1, second[dim]])
    tensors = [whole_numbers(rng, shape, dtype, device) for shape in (first, second)]
    expected = call.expected(op, *(x.cpu() for x in tensors)).to(dtype)
    for name in each_backend():
        if name != "plain":  # these ops have one plan
            out = bound(op, call)(*tensors)
            message = f"{call} in {dtype} with strides {[x.stride() for x in tensors]}"
            torch.testing.assert_close(
                out.cpu(), expected, rtol=0, atol=0, equal_nan=True, msg=message
            )
            assert_fresh(out, tensors[0])


@pytest.mark.kernels
@each_op
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))]
)
def test_drawn_calls(op, seed, device, each_backend, monkeypatch):
    rng = random.Random(seed)
    for _ in range(5):
        check_drawn(op, rng, device, each_backend, large=True)
    for _ in range(60):  # small tiles meet every edge that large ones do
        monkeypatch.setattr(tuning, "PRODUCT_TILE_BYTES", rng.choice([1, 20_000, 1 << 20]))
        check_drawn(op, rng, device, each_backend)


def test_known_values(device, backend):
    def tensor(*values):
        return torch.tensor(values, dtype=torch.float32).to(device)

    x, weights = tensor([[1, 2, 3]]), tensor([[[1, 1, 1], [10, 20, 30]]])
    window = {"kernel_size": [2], "padding": [(0, 1)]}
    assert lo.aggregate(x, weights, **window).tolist() == [[[21, 62, 3]]]
    assert lo.aggregate(x, weights, **window, padding_mode="circular").tolist() == [[[21, 62, 33]]]
    assert lo.correlate(x, x, **window).tolist() == [[[[1, 4, 9], [2, 6, 0]]]]
    assert lo.splat(x, weights, [3], **window).tolist() == [[[1, 12, 43]]]
    assert lo.splat(x, weights, [3], **window, padding_mode="circular").tolist() == [[[91, 12, 43]]]
    infinite = tensor([[[1, 1, 1], [1, 1, inf]]])
    assert lo.aggregate(x, infinite, **window)[0, 0].isnan().tolist() == [False, False, True]
    assert lo.splat(x, infinite, [3], **window).tolist() == [[[1, 3, 5]]]


@each_op
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_halves_add_in_float32_and_round_once(op, dtype, device, backend):
    call = Call(1, 1, 40, (), (9, 20), ((7, 7), (1, 1), ((3, 3),) * 2, (1, 1)), ["reflect"] * 2)
    tensors = [x.detach() for x in inputs(op, call, dtype, device)]
    expected = call.expected(op, *(x.cpu() for x in tensors))
    error = (bound(op, call)(*tensors).cpu() - expected).abs()
    assert (error <= expected.abs() * torch.finfo(dtype).eps / 2 + 1e-4).all()


@each_op
def test_no_bit_depends_on_the_threads_or_on_earlier_calls(op):
    call = Call(1, 3, 21, (), (45, 70), ((5, 5), (1, 1), ((2, 2),) * 2, (1, 1)), ["zeros"] * 2)
    tensors, before = inputs(op, call, torch.float32), torch.get_num_threads()
    first = bound(op, call)(*tensors)
    try:
        for threads in [1, 2, 3, 7] * 20:
            torch.set_num_threads(threads)
            assert torch.equal(bound(op, call)(*tensors), first)
    finally:
        torch.set_num_threads(before)


@each_op
@pytest.mark.parametrize("shares", [False, True], ids=["own weights", "shared weights"])
def test_derivatives_of_both_orders_in_both_modes(op, shares, device):
    first, second = inputs(op, SMALL, device=device)
    if shares and op != "correlate":
        second = second[:1, ..., :1].detach().requires_grad_()
    f, checks = bound(op, SMALL), {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(
        f, (first, second), check_forward_ad=True, check_batched_forward_grad=True, **checks
    )
    assert gradgradcheck(f, (first, second), check_fwd_over_rev=True, **checks)


@each_op
def test_torch_func(op):
    tensors = [x.detach() for x in inputs(op, SMALL)]
    batches = [torch.stack([x, x.flip(-1), x * 2]) for x in tensors]

    def results(f):
        def loss(a, b):
            return f(a, b).sin().sum()

        yield torch.vmap(f)(*batches)
        yield torch.vmap(f, (None, 2))(tensors[0], batches[1].movedim(0, 2))
        yield torch.vmap(torch.func.grad(loss, (0, 1)), (0, None))(batches[0], tensors[1])
        yield torch.func.hessian(lambda s: loss(tensors[0] * s[0], tensors[1] + s[1]))(point)
        yield torch.func.jacfwd(torch.func.jacfwd(lambda s: loss(*(x * s[0] for x in tensors))))(
            point
        )

    point = torch.tensor([0.5, 2], dtype=torch.float64)
    torch.testing.assert_close(
        [*results(bound(op, SMALL))], [*results(partial(SMALL.expected, op, pixels=SMALL.pixels()))]
    )


@each_op
def test_opcheck(op, device):
    window = [2, 3], [1, 1], [1, 0, 1, 2], [1, 2], ["constant", "reflect"]
    args = {"aggregate": window, "correlate": (*window, 2), "splat": ([3, 4], *window)}[op]
    tensors = inputs(op, SMALL, torch.float32, device)
    assert torch.equal(
        getattr(torch.ops.layoutops, op)(*tensors, *args), bound(op, SMALL)(*tensors)
    )
    torch.library.opcheck(getattr(torch.ops.layoutops, op), (*tensors, *args))
    with torch.autocast(device.type, torch.bfloat16):
        assert getattr(torch.ops.layoutops, op)(*tensors, *args).dtype == torch.bfloat16


@each_op
def test_backward_saves_only_the_inputs_that_it_needs(op):
    for needs in ([True, True], [True, False], [False, True]):
        tensors = [x.requires_grad_(n) for x, n in zip(inputs(op, SMALL), needs, strict=True)]
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, s=saved: s.append(x), lambda x: x):
            bound(op, SMALL)(*tensors)
        assert [*map(id, saved)] == [id(x) for x, n in zip(tensors, needs[::-1], strict=True) if n]
    out = bound(op, SMALL)(*tensors)
    tensors[0].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@each_op
def test_autocast_casts_them_as_it_does_matmul(op):
    first, second = inputs(op, SMALL, torch.float32)
    expected = bound(op, SMALL)(first.bfloat16(), second.bfloat16())
    with torch.autocast("cpu"):
        out = bound(op, SMALL)(first, second.bfloat16())
        assert bound(op, SMALL)(first.double(), second.double()).dtype == torch.float64
    torch.testing.assert_close(out, expected, rtol=0, atol=0)
    assert torch.autograd.grad(out.sum(), first)[0].dtype == torch.float32


def test_forms_of_arguments():
    x, weights = torch.randn(2, 4, 9), torch.randn(2, 2, 3, 5)
    expected = lo.aggregate(x, weights, (3,), (1,), [(1, 1)], (2,), padding_mode=["reflect"])
    for kernel, padding in [(3, 1), (np.int64(3), "SAME"), (np.array([3]), torch.tensor([1]))]:
        assert torch.equal(
            lo.aggregate(x, weights, kernel, 1, padding, 2, padding_mode="Reflect"), expected
        )
    assert lo.explain(lo.aggregate, x, weights, 3, 1, 1, 2).backend == "cpu"
    assert lo.explain("splat", expected, weights, [9], 3, 1, "same", 2).op == "splat"


@each_op
@pytest.mark.parametrize("empty", [{"batch": 0}, {"sets": (0,)}], ids=str)
def test_empty_tensors(op, empty, backend):
    call = SMALL._replace(**empty)
    tensors = inputs(op, call)
    out = bound(op, call)(*tensors)
    torch.testing.assert_close(out, call.expected(op, *tensors))
    assert not any(grad.any() for grad in torch.autograd.grad(out.sum(), tensors))


@each_op
def test_a_huge_padding_that_a_huge_stride_skips(op):
    n, x = 2**30, torch.full((1, 1, 3), 2.0)
    window = {"kernel_size": [1], "padding": n, "stride": n}
    if op == "splat":
        assert lo.explain(lo.splat, x, x[:, None], [3], **window).backend == "cpu"
        out = lo.splat(x, x[:, None], [3], **window)
    else:
        out = getattr(lo, op)(x, x if op == "correlate" else x[:, None], **window)
    assert out.flatten().tolist() == ([4, 0, 0] if op == "splat" else [0, 4, 0])


X, W = torch.ones(2, 6, 5, 4), torch.ones(2, 3, 9, 5, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: lo.aggregate(X, W, 3),
            r"weights to have shape \(2, 3, 9, 3, 2\).*got \(2, 3, 9, 5, 4\)",
        ),
        (
            lambda: lo.aggregate(X, W[:, :, :8], 3, 1, 1),
            r"shape \(2, 3, 9, 5, 4\).*got \(2, 3, 8, 5",
        ),
        (lambda: lo.aggregate(X, W[:, :, :1], 3, 1, 1), r"got \(2, 3, 1, 5, 4\)"),
        (lambda: lo.aggregate(X[:1], W, 3, 1, 1), r"shape \(1, 3, 9, 5, 4\)"),
        (
            lambda: lo.aggregate(X, W.flatten(3), 3, 1, 1),
            r"\(N, G, \[M,\] T, \*L\).*\(2, 3, 9, 20\)",
        ),
        (lambda: lo.aggregate(X[:, :4], W, 3, 1, 1), "groups to divide the 4 channels, but got 3"),
        (lambda: lo.aggregate(X, W[:, :0], 3, 1, 1), "groups to divide the 6 channels, but got 0"),
        (lambda: lo.aggregate(X[0, 0], W, 3, 1, 1), r"\(N, C, \*size\)"),
        (lambda: lo.aggregate(X, W, [3], 1, 1), "the same 1 to 3 entries"),
        (lambda: lo.aggregate(X, W, 7), "a window to fit"),
        (lambda: lo.aggregate(X, W, 3, 1, -1), "padding to be at least 0"),
        (
            lambda: lo.aggregate(X, W.double(), 3, 1, 1),
            "weights to be torch.float32.*got torch.float64",
        ),
        (lambda: lo.aggregate(X, W.to("meta"), 3, 1, 1), "on cpu, like input, but got .* on meta"),
        (lambda: lo.aggregate(X.long(), W.long(), 3, 1, 1), "but got torch.int64"),
        (lambda: lo.aggregate(X, W.to_sparse(), 3, 1, 1), "weights to be a dense tensor"),
        (lambda: lo.aggregate(X, W, 3, 1, 1, padding_mode="pole"), "just inside it"),
        (
            lambda: lo.correlate(X, X[:1], 3, 1, 1),
            r"query to have shape \(2, 6, 5, 4\), but got \(1,",
        ),
        (lambda: lo.correlate(X, X, 3, 1, 1, groups=4), "groups to divide the 6 channels"),
        (lambda: lo.correlate(X, X, 3, 1, 1, groups=-2), "groups to divide the 6 channels"),
        (lambda: lo.splat(X, W, (5, 5), 3, 1, 1), r"weights to have shape \(2, 3, 9, 5, 5\)"),
        (
            lambda: lo.splat(X[:, :, None], W, (5, 4), 3, 1, 1),
            r"values to have shape \(2, 6, 5, 4\)",
        ),
    ],
)
def test_errors_say_what_was_expected_and_what_came(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_a_second_tensor_that_is_none_or_freed_is_refused():
    with pytest.raises(TypeError, match="expected weights to be a Tensor, but got ndarray"):
        lo.aggregate(X, W.numpy(), 3, 1, 1)
    lo.aggregate(X, weights := W.clone(), 3, 1, 1)
    weights.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="weights's storage to hold"):
        lo.aggregate(X, weights, 3, 1, 1)
