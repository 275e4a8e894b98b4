"""The calls that are checked, each with its equal in stock's ops."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import fold, from_pixels, npu, pad, unfold
from .._geometry.tags import ND, NZ
from .._ops.launches import Op
from .._ops.registration import OPS
from .._ops.spec import Example

Function = Callable[[Tensor], Tensor]
_SUMMED = (torch.float32, torch.float16, torch.bfloat16)


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    ours: Callable[..., Tensor]
    stock: Callable[..., Tensor]
    dtypes: tuple[torch.dtype, ...] = (*_SUMMED, torch.int8)
    has_backward_kernel: bool = True
    to_host: Function = Tensor.cpu
    takes_bytes: bool = False  # then `dtypes` are the result's, and both calls take one
    other_shapes: Sequence[tuple[int, ...]] = ()  # of any further tensors


def _stock_mean(x: Tensor) -> Tensor:
    cover = F.fold(torch.ones_like(x[:1, :9]), 56, 3, padding=1, stride=2)
    return F.fold(x, 56, 3, padding=1, stride=2) / cover


def _stock_cast(x: Tensor) -> Tensor:
    return x.clone() if x.is_cpu else import_module("torch_npu").npu_format_cast(x, NZ)


def _our_cast(x: Tensor) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*allow_internal_format")  # stock's cast needs it too
        return npu.format_cast(x, NZ)


def _cast_back(x: Tensor) -> Tensor:
    """On the 950, older releases of torch_npu copy no tagged tensor to the host."""
    return import_module("torch_npu").npu_format_cast(x, ND).cpu()


def _pad(name: str, shape: tuple[int, ...], sides: tuple[int, ...], mode: str = "circular") -> Case:
    return Case(name, shape, lambda x: pad(x, sides, mode), lambda x: F.pad(x, sides, mode))


def _stock_globe(x: Tensor) -> Tensor:
    north, south = (row.roll(x.shape[-1] // 2, -1) for row in (x[..., :1, :], x[..., -1:, :]))
    return F.pad(torch.cat([north, x, south], -2), (1, 1, 0, 0), "circular")


def _stock_nv12(x: Tensor) -> Tensor:
    luma, pairs = x.float().split(x.shape[1] // 3 * 2, 1)
    y, pairs = 298 * (luma - 16) + 128, pairs.repeat_interleave(2, 1) - 128
    u, v = (pairs[..., i::2].repeat_interleave(2, 2) for i in range(2))
    sums = torch.stack([y + 409 * v, y - 100 * u - 208 * v, y + 516 * u], -1)
    return (sums / 256).floor().clamp(0, 255)


def _pixels(
    shape: tuple[int, ...],
    pixels: str,
    dst: str,
    lay_out: Function,
    decode: Function = Tensor.float,
) -> Case:
    def stock(x: Tensor, dtype: torch.dtype) -> Tensor:
        padded = F.pad((decode(x) - 115.5) * 0.017, (0, 0, 2, 2))
        return lay_out(padded.to(dtype)).contiguous()

    ours = partial(from_pixels, pixels=pixels, dst=dst, mean=115.5, scale=0.017, pad=(2, 2))
    name = "from_pixels" if dst == "NCHW" else f"pixels_{dst.lower()}"
    return Case(name, shape, ours, stock, _SUMMED, has_backward_kernel=False, takes_bytes=True)


def _in_one_block(x: Tensor) -> Tensor:
    return F.pad(x, (0, 32 // x.itemsize - x.shape[-1])).unsqueeze(1)


def _of_example(op: Op, example: Example) -> Case:
    name, (shape, *others), args, stock = example
    task = op.task(*[torch.empty(each, device="meta") for each in example.shapes], *args)
    case = Case(name, shape, lambda *tensors: op(*tensors, *args), stock, other_shapes=others)
    return case._replace(dtypes=_SUMMED) if task.adds else case


EACH_OP = (
    *(_of_example(op, op.spec.example) for op in OPS if op.spec.example),
    _pixels((4, 336, 224), "NV12", "NCHW", lambda x: x.movedim(-1, 1), _stock_nv12),
)

# With those, these reach every Ascend kernel on every chip.
OTHER_KERNELS = (
    Case(
        "fold_mean",
        (4, 576, 784),
        lambda x: fold(x, 56, 3, padding=1, stride=2, reduce="mean"),
        _stock_mean,
        _SUMMED,
    ),
    Case(
        "unfold_tokens",
        (2, 40, 30, 54),
        lambda x: unfold(x, 3, padding=1, layout="nlc"),
        lambda x: F.unfold(x, 3, padding=1).transpose(1, 2).contiguous(),
    ),
    Case(
        "unfold_small",
        (1, 3, 30, 30),
        lambda x: unfold(x, 7, padding=2, stride=4),
        lambda x: F.unfold(x, 7, padding=2, stride=4),
    ),
    _pad("circular_pad_3d", (2, 16, 24, 24, 24), (1,) * 6),
    _pad("circular_pad_wide", (4, 64, 4099), (601, 599)),
    _pad("reflect", (4, 64, 40, 40), (3, 3, 3, 3), "reflect"),
    _pad("reflect_long", (2, 4, 20_000), (512, 512), "reflect"),
    _pad("replicate_3d", (2, 8, 9, 24, 24), (1, 1, 1, 1, 2, 0), "replicate"),
    Case("pole", (2, 8, 60, 240), lambda x: pad(x, (1,) * 4, ("circular", "pole")), _stock_globe),
    _pixels((2, 100, 150, 3), "RGB", "NC1HWC0", _in_one_block),
    _pixels((2, 100, 150, 3), "RGB", "NHWC", Tensor.contiguous),
)
# torch_npu itself reads the result back, so this also checks our idea of its formats.
NPU_ONLY = (
    Case(
        "format_cast",
        (1000, 1030),
        _our_cast,
        _stock_cast,
        has_backward_kernel=False,
        to_host=_cast_back,
    ),
)
