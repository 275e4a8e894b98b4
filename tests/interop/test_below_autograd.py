"""The drop-ins below autograd: the shuffles, and the gradients of edge pads and of unfold."""

import itertools
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.tensors import assert_same_bits
from torch.utils.checkpoint import checkpoint

import torch_layoutops as lo

from .watching import Calling, ours_run

EXACT = [torch.float32, torch.float64, torch.complex64, torch.int32, torch.uint8, torch.bool]


def drawn_tensor(rng, shape, dtype):
    """In any order of dims, with gaps or repeats, and with zeros of both signs."""
    order = rng.choice(
        [
            range(len(shape)),
            [0, *range(2, len(shape)), 1],
            rng.sample(range(len(shape)), len(shape)),
        ]
    )
    order = [*order] if len(order) == len(shape) else [0]
    stored = [shape[dim] * rng.choice([1, 1, 1, 2]) for dim in order]
    cells = torch.randn(stored) * 20 * (torch.rand(stored) < 0.8)
    x = cells.to(dtype).permute([order.index(dim) for dim in range(len(shape))])
    x = x[tuple(slice(None, None, n // size) for n, size in zip(x.shape, shape, strict=True))]
    return x[:1].expand(shape) if rng.random() < 0.1 else x


def assert_as_stock(call):
    try:
        expected = call()
    except RuntimeError:  # it has no shuffle for channels_last_3d
        with lo.patch(), pytest.raises(RuntimeError, match="memory format"):
            call()
        return
    with lo.patch():
        got = call()
    assert_same_bits(got, expected)
    assert [s for s, n in zip(got.stride(), got.shape, strict=True) if n > 1] == [
        s for s, n in zip(expected.stride(), got.shape, strict=True) if n > 1
    ]
    assert not got._is_view()


def test_drawn_shuffles_have_stocks_bits_and_strides():
    rng = random.Random(0)
    for _ in range(300):
        factor, dtype = rng.randint(1, 4), rng.choice([*EXACT, torch.bfloat16])
        *images, c, h, w = (rng.choice([1, 2, 3, 9]) for _ in range(rng.choice([3, 4, 4, 4, 5])))
        x = drawn_tensor(rng, (*images, c * factor**2, h, w), dtype)
        assert_as_stock(partial(F.pixel_shuffle, x, factor))
        x = drawn_tensor(rng, (*images, c, h * factor, w * factor), dtype)
        assert_as_stock(partial(F.pixel_unshuffle, x, factor))


def test_drawn_gradients_of_unfold_have_stocks_bits():
    rng = random.Random(0)
    for _ in range(400):
        shape = [rng.choice([1, 2, 5, 17, 40]) for _ in range(rng.randint(1, 3))]
        dim = rng.randrange(-len(shape), len(shape))
        size = rng.randint(1, shape[dim])
        step = rng.choice([1, size, rng.randint(1, size + 2)])
        frames = torch.empty(shape).unfold(dim, size, step)
        grad = drawn_tensor(rng, frames.shape, rng.choice(EXACT))
        assert_as_stock(partial(torch.ops.aten.unfold_backward, grad, shape, dim, size, step))


def test_drawn_gradients_of_edge_pads_have_stocks_values_and_strides():
    rng, taken = random.Random(0), 0
    for _ in range(300):
        rank, name = rng.randint(1, 3), rng.choice(["reflection", "replication"])
        shape = [rng.choice([1, 2, 5, 9]) for _ in range(rank + rng.randint(1, 2))]
        pad = [rng.randint(-(n > 2), min(n - 1, 2)) for n in shape[: -rank - 1 : -1] for _ in "lr"]
        x = drawn_tensor(rng, shape, dtype := rng.choice(EXACT[:3]))
        padded = getattr(torch.ops.aten, f"{name}_pad{rank}d")(x.contiguous(), pad)
        grad = (drawn_tensor(rng, padded.shape, torch.int32) + 1).to(dtype)
        call = partial(getattr(torch.ops.aten, f"{name}_pad{rank}d_backward"), grad, x, pad)
        assert_as_stock(call)
        with lo.patch():
            taken += ours_run(call) == {"pad_backward"}
    assert taken > 200


def test_half_types_round_once():
    grad = torch.randn(3, 9, 16).bfloat16()
    expected = torch.ops.aten.unfold_backward(grad.float(), (3, 32), 1, 16, 2).bfloat16()
    with lo.patch():
        assert_same_bits(torch.ops.aten.unfold_backward(grad, (3, 32), 1, 16, 2), expected)


def test_istft_is_ours_and_keeps_its_bits():
    window = torch.hann_window(64)
    call = partial(torch.istft, torch.randn(2, 33, 9, dtype=torch.complex64), 64, 16, window=window)
    assert_as_stock(call)
    with lo.patch():
        assert ours_run(call) == {"col2im"}


def model(x):
    return F.pixel_unshuffle(F.pixel_shuffle(x, 2).sin(), 3).unfold(2, 3, 1).contiguous().square()


@pytest.mark.parametrize(("forward", "backward"), itertools.product([False, True], repeat=2))
def test_a_checkpoint_may_be_patched_in_either_pass(forward, backward):
    x = torch.randn(2, 4, 6, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(model(x).sum(), x)
    with lo.patch() if forward else torch.enable_grad():
        total = checkpoint(model, x, use_reentrant=False).sum()
    with lo.patch() if backward else torch.enable_grad():
        assert ours_run(total.backward) == ({"permute", "col2im"} if backward else set())
    assert_same_bits(x.grad, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:There is a performance drop")
def test_torchs_tools_work_through_them():
    x = torch.randn(2, 4, 6, 3, dtype=torch.float64, requires_grad=True)
    per_sample = torch.func.vmap(torch.func.grad(lambda x: model(x[None]).sum()))
    expected = per_sample(x)
    with lo.patch():
        assert torch.autograd.gradcheck(model, x, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(model, x, fast_mode=True)
        assert_same_bits(per_sample(x), expected)
        F.pixel_shuffle(x, 2).relu_().sum().backward()
        with torch.inference_mode():
            assert ours_run(model, x) == {"permute"}
        graphs = torch.export.export(Calling(model), (x,)).graph, torch.jit.trace(model, x).graph
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        assert_same_bits(torch.autograd.grad(compiled(x).sum(), x)[0], expected)
    assert not any("layoutops" in str(graph) for graph in graphs)


STOCK_CHECKS = pytest.mark.skipif(torch.__version__ < "2.8", reason="stock divides by zero")


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.pixel_shuffle(x, 3),
        lambda x: F.pixel_shuffle(x, 0),
        pytest.param(lambda x: F.pixel_shuffle(x, 2**40), marks=STOCK_CHECKS),
        lambda x: F.pixel_shuffle(x[0, 0], 2),
        lambda x: F.pixel_unshuffle(x, 4),
        lambda x: F.pixel_unshuffle(x, -2),
        pytest.param(
            lambda x: torch.ops.aten.unfold_backward(x, (1, 4, 7), 2, 4, 0), marks=STOCK_CHECKS
        ),
        lambda x: torch.ops.aten.reflection_pad2d_backward(x, x, (1, 1, 0, 0)),
        lambda x: torch.ops.aten.replication_pad2d_backward(x, x, (0, 0)),
    ],
)
def test_raises_stocks_error(call):
    x = torch.ones(1, 4, 6, 4)
    with pytest.raises((RuntimeError, ValueError)) as stock:
        call(x)
    with lo.patch(), pytest.raises(stock.type) as ours:
        call(x)
    assert str(ours.value) == str(stock.value)
