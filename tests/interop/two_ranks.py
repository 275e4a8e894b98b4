"""Checks that need two ranks, for ranks.py to run."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.debug import CommDebugMode

import torch_layoutops as lo

# name: (call, input shape, {input dim: output dim} for the dims that stay sharded)
# Sizes of 3 and 1 give uneven and empty shards.
CALLS = {
    "pad": (partial(lo.circular_pad, pad=(1, 2, -1, 1)), (4, 3, 4, 6), {0: 0, 1: 1}),
    "pad_wider": (partial(lo.circular_pad, pad=(2, 2, 0, 0)), (4, 3, 4, 6), {0: 0, 1: 1, 2: 2}),
    "pad_fill": (
        partial(lo.pad, pad=(1, 1, 1, 1), mode=("circular", "constant"), value=5),
        (1, 4, 6),
        {0: 0},
    ),
    "pad_pole": (partial(lo.pad, pad=(0, 0, 1, 1), mode=("circular", "pole")), (3, 4, 6), {0: 0}),
    "unfold": (partial(lo.unfold, kernel_size=2, padding=1), (3, 4, 4, 6), {0: 0, 1: 1}),
    "unfold_odd_channels": (partial(lo.unfold, kernel_size=2), (1, 3, 4, 6), {0: 0}),
    "unfold_tokens": (partial(lo.unfold, kernel_size=[3], layout="nlc"), (2, 4, 6), {0: 0, 1: 2}),
    "unfold_unbatched": (partial(lo.unfold, kernel_size=2), (2, 4, 6), {0: 0}),
    "fold": (partial(lo.fold, output_size=3, kernel_size=2), (3, 8, 4), {0: 0, 1: 1}),
    "fold_odd_channels": (partial(lo.fold, output_size=3, kernel_size=2), (2, 12, 4), {0: 0}),
    "fold_mean_tokens": (
        partial(lo.fold, output_size=3, kernel_size=2, reduce="mean", layout="nlc"),
        (4, 8),
        {1: 0},
    ),
    "permute": (
        partial(lo.transdata, src="NCHW", dst="HWCN"),
        (1, 3, 4, 5),
        {0: 3, 1: 2, 2: 0, 3: 1},
    ),
    "pack": (partial(lo.transdata, src="NHWC", dst="NC1HWC0"), (3, 4, 5, 10), {0: 0, 1: 2, 2: 3}),
    "unpack": (
        partial(lo.transdata, src="NC1HWC0", dst="NHWC", shape=(3, 4, 5, 10)),
        (3, 2, 4, 5, 8),
        {0: 0, 2: 1, 3: 2},
    ),
    "reblock": (
        partial(lo.transdata, src="NC1HWC0", dst="NC1HWC0", c0=4, shape=(3, 10, 4, 5)),
        (3, 2, 4, 5, 8),
        {0: 0, 2: 2, 3: 3},
    ),
    "nz": (partial(lo.transdata, src="ND", dst="FRACTAL_NZ"), (3, 20, 10), {0: 0}),
    "weights": (
        partial(lo.transdata, src="NCHW", dst="FRACTAL_Z", groups=2, group_layout="diagonal"),
        (4, 3, 2, 2),
        {},
    ),
    "heads": (
        partial(lo.confusion_transpose, scene="NZ2ND_0213", shape=(2, 3, 20, 10)),
        (2, 3, 1, 2, 16, 16),
        {0: 0, 1: 2},
    ),
    "hidden": (
        partial(lo.confusion_transpose, scene="NZ2NZ_012_WITH_N", shape=(3, 2, 5, 10)),
        (3, 2, 1, 16, 16),
        {0: 0},
    ),
    "scene_210": (
        partial(lo.confusion_transpose, scene="ND2ND_210"),
        (2, 3, 4),
        {0: 2, 1: 1, 2: 0},
    ),
}


def spread(tensor, mesh, placements):
    """Every rank holds the same tensor, so none needs to send."""
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def check_call(call, shape, kept, mesh):
    whole = torch.randn(shape, requires_grad=True)
    expected = call(whole)
    weights = torch.randn_like(expected)
    (expected_grad,) = torch.autograd.grad(expected, whole, weights)
    for dim in (None, *range(len(shape))):
        placement = Replicate() if dim is None else Shard(dim)
        x = spread(whole.detach(), mesh, [placement]).requires_grad_()
        with CommDebugMode() as traffic:
            out = call(x)
            (grad,) = torch.autograd.grad(out, x, spread(weights, mesh, out.placements))
        assert out.placements == (Shard(kept[dim]) if dim in kept else Replicate(),), dim
        if dim is None or dim in kept:
            assert (traffic.get_total_counts(), grad.placements) == (0, (placement,)), dim
        else:
            assert traffic.get_total_counts() > 0, dim
        assert torch.equal(out.full_tensor(), expected), dim
        assert torch.equal(grad.full_tensor(), expected_grad), dim
    halves = DTensor.from_local(whole.detach() / 2, mesh, [Partial()])
    assert torch.equal(call(halves).full_tensor(), expected)


def two_mesh_dims(mesh):
    grid = init_device_mesh("cpu", (2, 1))
    whole = torch.randn(3, 4, 4, 6)
    for placements in itertools.product([Replicate(), Shard(0), Shard(1), Shard(3)], repeat=2):
        out = lo.unfold(spread(whole, grid, placements), 2)
        assert out.placements == tuple(Replicate() if p == Shard(3) else p for p in placements)
        assert torch.equal(out.full_tensor(), F.unfold(whole, 2))


def products(mesh):
    def step(x, weights):
        out = lo.aggregate(x, weights, 3, padding=1)
        return out, *torch.autograd.grad(out, (x, weights), out.detach())

    for images in (3, 1):  # which have weights of their own
        whole = [torch.randn(3, 4, 5, 6), torch.randn(images, 2, 9, 5, 6)]
        expected = step(*(x.requires_grad_() for x in whole))
        for first, second in itertools.product([Shard(0), Shard(2), Replicate()], repeat=2):
            parts = [
                spread(x.detach(), mesh, [p]) for x, p in zip(whole, (first, second), strict=True)
            ]
            got = step(*(x.requires_grad_() for x in parts))
            assert got[0].placements == (first if first == Shard(0) else Replicate(),)
            torch.testing.assert_close([x.full_tensor() for x in got], [*expected])


def pixels(mesh):
    whole = torch.randint(256, (3, 6, 4), dtype=torch.uint8)
    for dim, placement in enumerate([Shard(2), Replicate(), Replicate()]):
        out = lo.from_pixels(spread(whole, mesh, [Shard(dim)]), "NV12", "HWNC")
        assert out.placements == (placement,)
        assert torch.equal(out.full_tensor(), lo.from_pixels(whole, "NV12", "HWNC"))


def channels_last(mesh):
    whole = torch.randn(4, 3, 4, 6).to(memory_format=torch.channels_last)
    local = whole.chunk(2)[dist.get_rank()]
    x = DTensor.from_local(local, mesh, [Shard(0)], shape=whole.shape, stride=whole.stride())
    out = lo.circular_pad(x, (1, 1, 1, 1), memory_format=torch.preserve_format)
    assert out.is_contiguous(memory_format=torch.channels_last)
    assert out.to_local().is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(out.full_tensor(), F.pad(whole, (1, 1, 1, 1), "circular"))


def every_rank_raises(mesh):
    x = spread(torch.ones(1, 2, 4, 4), mesh, [Shard(3)])
    with CommDebugMode() as traffic, pytest.raises(RuntimeError, match="a window to fit"):
        lo.unfold(x, 5)
    assert traffic.get_total_counts() == 0


def patched_and_compiled(mesh):
    def round_trip(x):
        return F.fold(F.unfold(F.pad(x, (1, 1, 1, 1), "circular"), 3), (6, 8), 3)

    whole = torch.randn(4, 2, 4, 6, requires_grad=True)
    expected = round_trip(whole)
    (expected_grad,) = torch.autograd.grad(expected, whole, expected.detach())
    compiled = torch.compile(round_trip, backend="aot_eager", fullgraph=True)
    for function, placement in itertools.product((round_trip, compiled), (Shard(0), Shard(3))):
        x = spread(whole.detach(), mesh, [placement]).requires_grad_()
        with lo.patch():
            out = function(x)
        (grad,) = torch.autograd.grad(out, x, out.detach())
        assert out.placements == (placement if placement == Shard(0) else Replicate(),)
        torch.testing.assert_close(out.full_tensor(), expected)
        torch.testing.assert_close(grad.full_tensor(), expected_grad)


def drop_ins_in_inference_mode(mesh):
    model = nn.Sequential(nn.CircularPad2d(1), nn.Unfold(3), nn.Fold((6, 8), 3))
    whole = torch.randn(4, 2, 4, 6)
    x, expected = spread(whole, mesh, [Shard(0)]), model(whole)
    with torch.inference_mode():
        with lo.patch():
            outs = [model(x)]
        outs.append(lo.convert(model)(x))
    for out in outs:
        assert out.placements == x.placements
        assert torch.equal(out.to_local(), expected.chunk(2)[dist.get_rank()])


def ddp(mesh):
    stock = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular"), nn.Unfold(2))
    ours = nn.parallel.DistributedDataParallel(lo.convert(copy.deepcopy(stock)))
    for _ in range(2):
        batch = torch.randn(4, 2, 5, 6)
        out = ours(batch.chunk(2)[dist.get_rank()])
        assert "layoutops" in out.grad_fn.name()
        out.square().mean().backward()
        stock(batch).square().mean().backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (ours, stock)))


CHECKS = {name: partial(check_call, *call) for name, call in CALLS.items()} | {
    check.__name__: check
    for check in (
        two_mesh_dims,
        pixels,
        products,
        channels_last,
        every_rank_raises,
        patched_and_compiled,
        drop_ins_in_inference_mode,
        ddp,
    )
}
