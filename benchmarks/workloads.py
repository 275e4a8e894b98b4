"""The rows of the JSON files here as inputs and functions, ours and stock torch's."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_layoutops as lo

Op = Callable[[Tensor], Tensor]


def _zero_padded(x: Tensor, multiples: dict[int, int]) -> Tensor:
    pad = [n for d in reversed(range(x.dim())) for n in (0, -x.shape[d] % multiples.get(d, 1))]
    return F.pad(x, pad) if any(pad) else x


def stock_transdata(x: Tensor, src: str, dst: str) -> Tensor:
    """Pad, view, permute, contiguous, from the default order of the axes."""
    c0, rank = 32 // x.element_size(), x.dim()
    if dst == "NHWC":
        return x.movedim(1, -1).contiguous()
    if dst == "FRACTAL_NZ":
        x = _zero_padded(x, {rank - 2: 16, rank - 1: c0})
        return x.unflatten(-1, (-1, c0)).unflatten(-3, (-1, 16)).movedim(-2, -4).contiguous()
    if dst.startswith("FRACTAL_Z"):
        x = _zero_padded(x, {0: 16, 1: c0}).unflatten(1, (-1, c0)).unflatten(0, (-1, 16))
        order = (2, 4, 5, 0, 1, 3) if rank == 4 else (4, 2, 5, 6, 0, 1, 3)
        return x.permute(order).contiguous().flatten(0, -4)
    x = _zero_padded(x, {1: c0}).unflatten(1, (-1, c0))
    return x.permute((0, 1, 3, 4, 2) if rank == 4 else (0, 3, 1, 4, 5, 2)).contiguous()


def _stock_unfold(x: Tensor, layout: str = "ncl", **window: Any) -> Tensor:
    columns = F.unfold(x, **window)
    return columns.mT.contiguous() if layout == "nlc" else columns


def _stock_axis(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    if mode == "constant":
        return F.pad(x, [0, 0] * (-1 - dim) + [before, after])
    size, skipped = x.shape[dim], int(mode == "reflect")
    if mode == "replicate":
        return torch.cat([x.narrow(dim, 0, 1)] * before + [x] + [x.narrow(dim, -1, 1)] * after, dim)
    if mode == "circular":
        return torch.cat([x.narrow(dim, size - before, before), x, x.narrow(dim, 0, after)], dim)
    ends = x.narrow(dim, skipped, before), x.narrow(dim, size - skipped - after, after)
    head, tail = (end.flip(dim) for end in ends)
    if mode == "pole":
        head, tail = (end.roll(x.shape[dim + 1] // 2, dim + 1) for end in (head, tail))
    return torch.cat([head, x, tail], dim)


def stock_pad(x: Tensor, pad: list[int], mode: str | list[str]) -> Tensor:
    """`F.pad` where it has the mode, and else the chain of slices that models write."""
    if mode in ("constant", "circular", "reflect", "replicate"):
        return F.pad(x, pad, mode)
    for i in reversed(range(len(pad) // 2)):
        x = _stock_axis(
            x, -1 - i, *pad[2 * i : 2 * i + 2], mode if isinstance(mode, str) else mode[i]
        )
    return x


def _pad(x: Tensor, pad: list[int], mode: str | list[str]) -> Tensor:
    return lo.pad(x, pad, mode, memory_format=torch.preserve_format)


_OPS: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    "fold": (lo.fold, F.fold),
    "unfold": (lo.unfold, _stock_unfold),
    "circular_pad": (lo.circular_pad, partial(F.pad, mode="circular")),
    "pad": (_pad, stock_pad),
    "transdata": (lo.transdata, stock_transdata),
}


def stock_unpack(packed: Tensor, dst: str, shape: list[int]) -> Tensor:
    """The way back from `stock_transdata`: permute, view, slice, contiguous."""
    if dst == "NHWC":
        x = packed.movedim(-1, 1)
    elif dst == "FRACTAL_NZ":
        x = packed.movedim(-4, -2).flatten(-2).flatten(-3, -2)
    elif dst.startswith("FRACTAL_Z"):
        x = packed.unflatten(0, (*shape[2:-2], -1, *shape[-2:]))
        x = x.permute((3, 4, 0, 5, 1, 2) if len(shape) == 4 else (4, 5, 1, 6, 0, 2, 3))
        x = x.flatten(2, 3).flatten(0, 1)
    else:
        x = packed.permute((0, 1, 4, 2, 3) if len(shape) == 4 else (0, 2, 5, 1, 3, 4)).flatten(1, 2)
    return x[tuple(slice(n) for n in shape)].contiguous()


class Workload(NamedTuple):
    id: str
    op: str
    shape: list[int]
    layout: str
    args: dict[str, Any]
    dtype: torch.dtype

    @property
    def ours(self) -> Op:
        return partial(_OPS[self.op][0], **self.args)

    @property
    def stock(self) -> Op:
        return partial(_OPS[self.op][1], **self.args)

    def input(self, device: str = "cpu") -> Tensor:
        x = (torch.randn(self.shape) * 20).to(self.dtype)
        if self.layout == "transposed":
            return x.mT.contiguous().to(device).mT
        if self.layout == "channels_last":
            return x.movedim(1, -1).contiguous().to(device).movedim(-1, 1)
        return x.to(device)


def load(name: str = "workloads") -> Iterator[Workload]:
    for row in json.loads(Path(__file__).with_name(f"{name}.json").read_text()):
        for dtype in row.get("dtypes", ["float32", "bfloat16"]):
            fields = (row[key] for key in ("id", "op", "shape", "layout", "args"))
            yield Workload(*fields, getattr(torch, dtype))
