"""A checkpoint gives stock's gradient, whichever of our paths each of its phases takes."""

import copy
import random
from contextlib import ExitStack, nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.autograd.graph import save_on_cpu
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torch_layoutops as lo

from .test_modes import Dispatches, Functions, ops_that_move, saving
from .watching import Calling

MODES = "circular", "reflect", "replicate"
CHECKPOINTS = {
    "none": lambda f, x: f(x),
    "plain": partial(checkpoint, use_reentrant=False),
    "nested": lambda f, x: checkpoint(
        partial(checkpoint, f, use_reentrant=False), x, use_reentrant=False
    ),
    "reentrant": partial(checkpoint, use_reentrant=True),
    "selective": partial(checkpoint, use_reentrant=False, context_fn=saving(ops_that_move)),
}
COUNTING = partial(FlopCounterMode, display=False)


@pytest.mark.parametrize(
    ("pad", "forward", "backward"),
    [
        (nn.ReplicationPad1d(1), lo.patch, nullcontext),
        (nn.ReplicationPad1d(1), nullcontext, lo.patch),
        (lo.convert(nn.ReplicationPad1d(1)), nullcontext, COUNTING),
        (partial(lo.pad, pad=(1, 1), mode="replicate"), nullcontext, COUNTING),
        (partial(lo.pad, pad=(1, 1), mode="replicate"), COUNTING, nullcontext),
    ],
)
def test_a_stencil(pad, forward, backward):
    def stencil(u):
        padded = pad(u)
        return (padded[..., 2:] - padded[..., :-2]).square()

    u = torch.tensor([[1.0, 2, 4, 8]], requires_grad=True)
    with forward():
        total = checkpoint(stencil, u, use_reentrant=False).sum()
    with backward():
        total.backward()
    assert u.grad.tolist() == [[-8, -10, -2, 20]]


def drawn_step(rng):
    """Stock's module and what stands for it in our program. Each keeps a shape of (N, 2, 4, 5)."""
    mode, kind = rng.choice(MODES), rng.choice(["pad", "direct", "conv", "twin", "windows"])
    difference = Calling(lambda x: x[..., 2:, 1:-1] - x[..., 1:-1, :-2])
    if kind == "windows":
        stock = nn.Sequential(nn.Unfold(2, padding=1), Calling(torch.sin), nn.Fold((4, 5), 2, 1, 1))
    elif kind in ("conv", "twin"):
        stock = nn.Conv2d(2, 2, 3, padding=1, padding_mode=mode, dtype=torch.float64)
    else:
        name = {"circular": "Circular", "reflect": "Reflection", "replicate": "Replication"}[mode]
        stock = nn.Sequential(getattr(nn, f"{name}Pad2d")(1), difference)
    ours = copy.deepcopy(stock)
    if kind == "direct":
        ours[0] = Calling(partial(lo.pad, pad=(1,) * 4, mode=mode))
    elif kind == "twin":
        ours = lo.nn.Conv2d(2, 2, 3, padding=1, padding_mode=mode, dtype=torch.float64)
        ours.load_state_dict(stock.state_dict())
    return stock, ours


def switched(rng, model, may_watch):
    """Enters a drawn mix of our switches and torch's modes."""
    stack = ExitStack()
    lo.revert(model)
    if rng.random() < 0.5:
        lo.convert(model, save_memory=rng.random() < 0.5)
    for context in [lo.patch, *[Dispatches, Functions] * may_watch]:
        if rng.random() < 0.4:
            stack.enter_context(context())
    return stack


@pytest.mark.parametrize(
    "seed", [*range(60), *(pytest.param(n, marks=pytest.mark.slow) for n in range(60, 160))]
)
def test_a_drawn_program_gives_stock_s_gradients(seed):
    rng = random.Random(seed)
    stock, ours = nn.Sequential(), nn.Sequential()
    for _ in range(rng.randint(1, 3)):
        for model, step in zip((stock, ours), drawn_step(rng), strict=True):
            model.extend([step, Calling(torch.sin)])
    x = torch.randn(2, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    stock(x).square().sum().backward()
    expected, x.grad = [x.grad, *(p.grad for p in stock.parameters())], None

    compiles, run = seed % 8 == 0, CHECKPOINTS[rng.choice(list(CHECKPOINTS))]
    if compiles:
        torch.compiler.reset()
        compiler = partial(torch.compile, backend="aot_eager_decomp_partition")
        plain = CHECKPOINTS["plain"]
        run = partial(plain, compiler(ours)) if seed % 24 else compiler(partial(plain, ours))
    else:
        run = partial(run, ours)
    # Dynamo steps aside under a dispatch mode, so even stock's recomputation would differ there.
    with switched(rng, ours, not compiles):
        total = run(x).square().sum()
    with switched(rng, ours, not compiles):
        total.backward()
    torch.testing.assert_close([x.grad, *(p.grad for p in ours.parameters())], expected)


def residual_gradient(conv, around):
    def block(x):
        h = x.clone()
        h += conv(h)
        return h.square()

    nn.init.ones_(conv.weight)
    around(block, torch.ones(1, 1, 4, requires_grad=True)).sum().backward()
    return conv.weight.grad.flatten().tolist()


def offloaded(block, x):
    with save_on_cpu():
        return block(x)


@pytest.mark.parametrize(
    "make", [lo.nn.Conv1d, lambda *a, **k: lo.convert(nn.Conv1d(*a, **k), save_memory=True)]
)
def test_hooks_do_not_hide_a_change_of_a_conv_s_input(make):
    conv = make(1, 1, 3, padding=1, bias=False, padding_mode="circular")
    assert residual_gradient(conv, CHECKPOINTS["plain"]) == [32] * 3
    if torch.__version__ >= "2.8":  # before that, any hooks are taken for a checkpoint's
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            residual_gradient(conv, offloaded)
