"""Checks of convs on spatial shards, for ranks.py to run. Every rank draws the same calls."""

import random
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support.convs import drawn_conv, saved_bytes
from torch import nn
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.distributed.tensor.debug import CommDebugMode

import torch_layoutops as lo

GLOBE = {"padding": 1, "padding_mode": ("pole", "circular")}


def drawn_convs(mesh):
    """Sizes of 1 to 11 and sides of up to 7 give uneven and empty shards, and wider halos."""
    rng = random.Random(0)
    for _ in range(60):
        call = drawn_conv(rng, ranks=(1, 2, 2, 3)[mesh.ndim - 1 :])
        (x, *parameters), modes = call.tensors, call.options["padding_mode"]
        spatial = range(x.dim() - len(modes), x.dim())
        dims = rng.sample(spatial, mesh.ndim)
        sharded = distribute_tensor(x.detach(), mesh, [*map(Shard, dims)]).requires_grad_()
        out, expected = lo.conv(sharded, *parameters, **call.options), call.expected(*call.tensors)
        rolled = [dim + 1 for dim, mode in zip(spatial, modes, strict=True) if "pole" in mode]
        assert out.placements == tuple(Replicate() if d in rolled else Shard(d) for d in dims)
        own = distribute_tensor(expected.detach(), mesh, out.placements)
        torch.testing.assert_close(out.to_local(), own.to_local())
        grads = torch.autograd.grad(out, [sharded, *parameters], own)
        wanted = torch.autograd.grad(expected, call.tensors, expected.detach())
        torch.testing.assert_close((grads[0].full_tensor(), *grads[1:]), wanted)


def only_halos_travel(mesh):
    x = distribute_tensor(torch.randn(2, 4, 30, 8), mesh, [Shard(2)]).requires_grad_()
    weight = torch.randn(4, 4, 3, 3)
    with (
        CommDebugMode() as seen,
        mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange,
    ):
        lo.conv(x, weight, **GLOBE).to_local().sum().backward()
    assert seen.get_total_counts() == 2
    assert [call.args[1].shape for call in exchange.call_args_list] == [(2, 2, 4, 8)] * 2
    assert x.grad.placements == (Shard(2),)


def no_padded_copy_is_saved(mesh):
    x = distribute_tensor(torch.randn(2, 4, 300, 8), mesh, [Shard(2)]).requires_grad_()
    weight = torch.randn(4, 4, 3, 3, requires_grad=True)
    own = x.to_local().nbytes
    if torch.__version__ >= "2.8":  # before that, the hooks that count look like a checkpoint
        assert own < saved_bytes(lambda: lo.conv(x, weight, **GLOBE)) < 1.1 * own


def a_module_trains(mesh):
    layer = lo.nn.Conv2d(2, 3, 3, **GLOBE)
    x = torch.randn(2, 2, 7, 6)
    layer(x).square().sum().backward()
    expected = layer.weight.grad, layer.bias.grad
    layer = distribute_module(layer, mesh)
    layer.zero_grad()
    layer(distribute_tensor(x, mesh, [Shard(2)])).square().sum().backward()
    grads = layer.weight.grad.full_tensor(), layer.bias.grad.full_tensor()
    torch.testing.assert_close(grads, expected, rtol=1e-4, atol=1e-4)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 4, 1))
        self.bottom = nn.Sequential(
            nn.MaxPool2d(2),
            nn.ZeroPad2d((0, 1, 0, 1)),
            nn.Conv2d(4, 4, 3, 2),
            nn.MaxPool2d(3, 1, 1),
            nn.AvgPool2d(2),
            nn.Upsample(scale_factor=2),
            nn.ConvTranspose2d(4, 4, 2, 2),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        )
        self.out = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        x = self.top(x)
        return self.out(torch.cat([x, self.bottom(x)], 1))


def a_converted_unet(mesh):
    for dim, mode in (2, "circular"), (3, ("zeros", "circular")):
        model = lo.convert(UNet().double(), padding_mode=mode)
        x = torch.randn(2, 2, 16, 8, dtype=torch.float64)
        out, expected = model(distribute_tensor(x, mesh, [Shard(dim)])), model(x)
        assert out.placements == (Shard(dim),)
        totals = out.full_tensor().square().sum(), expected.square().sum()
        torch.testing.assert_close(out.full_tensor(), expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, [*model.parameters()]) for y in totals))


def a_change_in_place_is_noticed(mesh):
    layer = lo.nn.Conv2d(2, 2, 3, **GLOBE)
    for hooks in [nullcontext] + [torch.autograd.graph.save_on_cpu] * (torch.__version__ >= "2.8"):
        with hooks():
            x = distribute_tensor(torch.randn(1, 2, 6, 4), mesh, [Shard(2)])
            x += layer(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            x.to_local().sum().backward()


def other_placements(mesh):
    x, weight = torch.randn(4, 2, 6, 6), torch.randn(2, 2, 3, 3)
    for function in (lo.conv, lo.conv_transpose):
        for given, kept in (Shard(0), Shard(0)), (Shard(1), Replicate()), (Partial(), Replicate()):
            parts = DTensor.from_local(x / mesh.size(), mesh, [Partial()])
            spread = parts if given.is_partial() else distribute_tensor(x, mesh, [given])
            out = function(spread, weight, **GLOBE)
            assert out.placements == (kept,)
            torch.testing.assert_close(out.full_tensor(), function(x, weight, **GLOBE))


def every_rank_raises(mesh):
    x = distribute_tensor(torch.randn(1, 2, 2, 7), mesh, [Shard(2)])
    with pytest.raises(RuntimeError, match="inside a 'pole' to be even"):
        lo.conv(x, torch.randn(2, 2, 3, 3), **GLOBE)


CHECKS = {
    check.__name__: check
    for check in (
        drawn_convs,
        only_halos_travel,
        no_padded_copy_is_saved,
        a_module_trains,
        a_converted_unet,
        a_change_in_place_is_noticed,
        other_placements,
        every_rank_raises,
    )
}
