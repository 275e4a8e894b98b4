"""Which of stock's calls the drop-ins take over, under stock's argument rules.

Each function has the signature of stock's, and returns None for a call that stays with stock.
Dynamo traces those of the folds and of the circular pad.
"""

from collections.abc import Callable, Sequence
from math import prod
from operator import add
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting

from .. import _backends
from .._compat import saved_hooks
from .._compat.compilers import TRACED_TYPES, constant_to_dynamo, dynamo_backend_name
from .._compat.dispatch import PLAIN_TYPES, ops_may_be_recorded
from .._geometry.checks import INT64_MAX
from .._ops import fold as fold_ops
from .._ops import pad as pad_ops
from .._ops.reorder import permute

# Subclasses that have rules for our ops, and none as good for stock's. `distributed` adds DTensor.
SHARDED_TYPES: list[type] = []
# Any other may be, or may wrap, torchair's graph engine, which has no fallback for a custom op.
_NPU_COMPILERS_OF_ANY_OP = ("inductor", "npugraph_ex", "npugraphs", "aot_eager", "eager")
_STOCK_FOLDS = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128, torch.bool),
)
_STOCK_EDGE_PADS = (
    *_STOCK_FOLDS[:-1],
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
)
EDGE_MODES = "reflect", "replicate"
# In the gradient of `Tensor.unfold`, stock pays for each sum and little for each term, but for half
# types. With a smaller step there are too few sums to pay for a copy of the terms.
_LEAST_STEP_TO_COPY = 3
_LONG_WINDOW = 8  # cells, which fill a register
_MOST_MIRRORED_CELLS = 4  # of float32 at the end of a row, that one shuffle turns
_MOST_SHUFFLED_CHANNELS = 4  # of a channels_last result. With more, stock is as fast as a copy


def as_torch_wrote_it(owner: Any, name: str, module: str) -> Callable[..., Any] | None:
    """The function of this name, unless another library has replaced or wrapped it."""
    function = getattr(owner, name)
    return function if getattr(function, "__globals__", {}).get("__name__") == module else None


@constant_to_dynamo
def _has_kernel(device_type: str, dtype: torch.dtype, adds: bool) -> bool:
    native = _backends.for_device(device_type)[1]
    return native is not None and native.has_kernel(dtype, adds)


@constant_to_dynamo
def _compiles_any_op(device_type: str) -> bool:
    """Of the Dynamo trace in progress."""
    if is_exporting():  # older Dynamos would trace this as True, whatever they trace for
        return False
    return device_type != "npu" or dynamo_backend_name() in _NPU_COMPILERS_OF_ANY_OP


def _is_known(x: Any) -> bool:
    """By exact type: a subclass may give F.fold a meaning of its own."""
    if not (type(x) in PLAIN_TYPES or type(x) in TRACED_TYPES or type(x) in SHARDED_TYPES):
        return False
    dense = x.layout == torch.strided and not x.is_nested and not x.is_quantized
    return dense and not torch.jit.is_tracing()  # where even reading a size is recorded


def _is_faster(x: Tensor, adds: bool) -> bool:
    """Whether we have a kernel for it, and any compiler that is at work can call that."""
    if type(x) in SHARDED_TYPES:
        return True
    if is_dynamo_compiling() and not _compiles_any_op(x.device.type):
        return False
    adds = adds or (x.requires_grad and torch.is_grad_enabled())
    return type(x) in PLAIN_TYPES and _has_kernel(x.device.type, x.dtype, adds)


def _may_be_recomputed() -> bool:
    """Then a call must save what stock saves: its recomputation may be left to stock."""
    return torch.is_grad_enabled() and saved_hooks.are_on


def _gains(x: Tensor, adds: bool) -> bool:
    """Whether we are faster, and nothing that keeps a list of ops or of saved tensors can tell.

    Such a list may be saved and run without us, or matched against a second run, as in
    checkpointing. A compiler chooses what to save, and chooses differently around our ops.
    """
    shows = _may_be_recomputed() if is_dynamo_compiling() else ops_may_be_recorded()
    return (not shows or type(x) in SHARDED_TYPES) and _is_faster(x, adds)


def why_left(x: Tensor) -> str:
    """The reason that a call on it was just left to stock."""
    if not _is_known(x):
        return "its input is a subclass, is not dense, or is being traced"
    if not _has_kernel(x.device.type, x.dtype, x.requires_grad):
        return f"we have no kernel for {x.dtype} on {x.device.type}"
    if ops_may_be_recorded():
        return "a dispatch mode must see stock's op"
    return "stock is as fast with these arguments, or has a rule of its own"


def _ints(values: Any, lengths: tuple[int, ...]) -> tuple[int, ...] | None:
    """Stock's parser settles any other form, and then the dispatcher hands us plain ints."""
    if not isinstance(values, (tuple, list)) or len(values) not in lengths:
        return None
    for value in values:
        if type(value) is not int and not isinstance(value, torch.SymInt):
            return None
        # Dynamo passes a traced size off as an int, and comparing it would add a guard.
        if not is_dynamo_compiling() and type(value) is int and abs(value) > INT64_MAX:
            return None
    return tuple(values)


def _windows(op: Any, ranks: tuple[int, int], x: Any, *given: Any) -> Tensor | None:
    if not _is_known(x) or x.dim() not in ranks:
        return None
    if x.dtype in _STOCK_FOLDS and not _gains(x, op is fold_ops.col2im):
        return None
    pairs = []
    for value in given:
        pair = _ints(value if isinstance(value, (tuple, list)) else (value, value), (2,))
        if pair is None:
            return None
        pairs.append(pair)
    return op(x, *pairs)


def fold(
    input: Any,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor | None:
    window = kernel_size, dilation, padding, stride
    return _windows(fold_ops.col2im, (2, 3), input, output_size, *window)


def unfold(
    input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor | None:
    return _windows(fold_ops.im2col, (3, 4), input, kernel_size, dilation, padding, stride)


def _wraps_again(x: Tensor, sides: tuple[int, ...]) -> bool:
    """Stock refuses such a pad, or after a crop leaves cells unwritten."""
    for i in range(len(sides) // 2):
        before, after = sides[2 * i], sides[2 * i + 1]
        if max(before, after) > x.shape[-1 - i] + min(before, 0) + min(after, 0):
            return True
    return False


def our_sides(x: Any, pad: Any) -> tuple[int, ...] | None:
    """A circular `pad` as our op takes it, if the call is ours."""
    if not _is_known(x):
        return None
    sides = _ints(pad, (2, 4, 6))
    if sides is None or x.dim() - len(sides) // 2 not in (1, 2):
        return None
    return sides if _gains(x, False) or _wraps_again(x, sides) else None


def edge_pad_is_faster(x: Any) -> bool:
    """Under the CPU's autocast, stock has a rule of its own for the dtype of these pads."""
    if not _is_known(x) or (x.dtype != torch.float32 and torch.is_autocast_enabled("cpu")):
        return False
    return _is_faster(x, False)


def stock_takes(x: Tensor, sides: Sequence[int], mode: str) -> bool:
    """Whether `F.pad` has a result for these in one of EDGE_MODES."""
    rank, shape = len(sides) // 2, x.shape
    if len(sides) not in (2, 4, 6) or x.dim() - rank not in (1, 2):
        return False
    for i in range(rank):
        before, after, size = sides[2 * i], sides[2 * i + 1], shape[-1 - i]
        if size < 1 or size + before + after < 1:
            return False
        if mode == "reflect" and (before >= size or after >= size):
            return False
    return bool(shape[-rank - 1] > 0) and (x.dtype in _STOCK_EDGE_PADS or x.is_quantized)


def stock_format(x: Tensor) -> torch.memory_format | None:
    """That of stock's result in EDGE_MODES: channels_last if the strides rise in that order."""
    if x.dim() not in (4, 5) or x.stride(1) == 0:
        return None
    least = 0
    for dim in (1, *range(x.dim() - 1, 1, -1), 0):
        if x.shape[dim] == 0 or x.stride(dim) < least or (dim == 0 and least == x.stride(1)):
            return None
        least = x.stride(dim) * x.shape[dim]
    return torch.channels_last if x.dim() == 4 else torch.channels_last_3d


def edge_pad(input: Any, pad: Any, mode: str) -> Tensor | None:
    """For a converted module. Not under torch.compile, which has fused forms of stock's."""
    if is_dynamo_compiling() or not edge_pad_is_faster(input) or not input.is_cpu:
        return None
    if not _gains(input, False) or _may_be_recomputed():
        return None
    sides = _ints(pad, (2, 4, 6))
    if sides is None or not stock_takes(input, sides, mode):
        return None
    return pad_ops.pad(input, sides, (mode,) * (len(sides) // 2), None, stock_format(input))


def pad(input: Any, pad: Any, mode: Any = "circular", value: Any = None) -> Tensor | None:
    if mode != "circular" or not (value is None or (type(value) in (int, float) and value == 0)):
        return None
    sides = our_sides(input, pad)
    return None if sides is None else pad_ops.circular_pad(input, sides)


# The rest are called only below autograd, where stock has already recorded its own op. So they may
# take views, and what is saved for backward is the same whichever kernel runs.


def _takes_kernel(x: Any, adds: bool) -> bool:
    fits = _is_known(x) and x.is_cpu and x.dtype in _STOCK_FOLDS + _STOCK_EDGE_PADS
    return fits and x.numel() > 0 and _gains(x, adds)


def edge_pad_gradient(mode: str, rank: int, grad: Any, x: Any, pad: list[int]) -> Tensor | None:
    """Stock is faster where most cells are edges. It is so sooner where it can add along channels,
    and where a mirror is too wide for us to turn in a register."""
    if not _takes_kernel(grad, True) or grad.dtype not in _STOCK_FOLDS[:-1] or not _is_known(x):
        return None
    if len(pad) != 2 * rank or not stock_takes(x, pad, mode):
        return None
    layout, wide = stock_format(x), mode == "reflect" and max(pad[:2]) > _MOST_MIRRORED_CELLS
    if grad.numel() > (1.25 if layout or wide else 2) * x.numel():
        return None
    added = [0] * (x.dim() - rank) + [pad[i - 2] + pad[i - 1] for i in range(len(pad), 0, -2)]
    if (grad.dtype, grad.device, *grad.shape) != (x.dtype, x.device, *map(add, x.shape, added)):
        return None
    return pad_ops.pad_backward(grad, tuple(pad), (mode,) * rank, layout)


def _shuffled(x: Tensor, cells: Tensor, order: tuple[int, ...], shape: Sequence[int]) -> Tensor:
    """`cells` is `x` with five dims for its last three. In `order`, they merge into `shape`."""
    first, layout = x.dim() - 3, stock_format(x)
    dims = *range(first), *[first + dim for dim in order]
    if layout is None:
        return permute(cells, dims).view(shape)
    channels = 1 if shape[-1] > x.shape[-1] else 3  # the dims that merge into them
    out = permute(cells, (0, *dims[1 + channels :], *dims[1 : 1 + channels]))
    return out.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


def _shuffles(x: Any, factor: int) -> bool:
    if not _takes_kernel(x, False) or x.dim() < 3 or factor < 2:
        return False
    return x.dim() == 4 or stock_format(x) is None


def pixel_shuffle(input: Any, factor: int) -> Tensor | None:
    if not _shuffles(input, factor) or input.shape[-3] % factor**2:
        return None
    *images, channels, height, width = input.shape
    shape = *images, channels // factor**2, height * factor, width * factor
    if shape[-3] > _MOST_SHUFFLED_CHANNELS and stock_format(input):
        return None
    cells = input.view(*shape[:-2], factor, factor, height, width)
    return _shuffled(input, cells, (0, 3, 1, 4, 2), shape)


def pixel_unshuffle(input: Any, factor: int) -> Tensor | None:
    if not _shuffles(input, factor) or input.shape[-2] % factor or input.shape[-1] % factor:
        return None
    *images, channels, height, width = input.shape
    shape = *images, channels * factor**2, height // factor, width // factor
    cells = input.view(*images, channels, shape[-2], factor, shape[-1], factor)
    return _shuffled(input, cells, (0, 2, 4, 1, 3), shape)


def unfold_gradient(grad: Any, shape: list[int], dim: int, size: int, step: int) -> Tensor | None:
    """Of `Tensor.unfold`. It is a fold in which the windows are the taps, so that a cell adds them
    in stock's order."""
    if not _takes_kernel(grad, True) or not -len(shape) <= dim < len(shape) or not 0 < step <= size:
        return None
    dim %= len(shape)
    count, left = divmod(shape[dim] - size, step)
    if grad.shape != (*shape[:dim], count + 1, *shape[dim + 1 :], size):
        return None
    length, inner = shape[dim] - left, prod(shape[dim + 1 :])
    by_window = *range(dim + 1), len(shape), *range(dim + 1, len(shape))
    if step == size:  # stock copies, and keeps the sign of a zero
        return None if left else permute(grad, by_window).view(shape)
    if step < _LEAST_STEP_TO_COPY and grad.itemsize > 2 and not grad.is_contiguous():
        return None
    # The inner dims must end up last. With long dense windows, that can wait for the smaller sums.
    rows = inner if size >= _LONG_WINDOW and grad.is_contiguous() else 1
    cells = inner // rows
    columns = (permute(grad, by_window) if cells > 1 else grad).reshape(-1, count + 1, inner * size)
    window = (1, count + 1), (1, step * cells), (0, 0), (1, 1)
    out = fold_ops.col2im(columns, (rows, length * cells), *window)
    if rows > 1:
        out = permute(out, (0, 1, 3, 2))
    if left:
        out = torch.constant_pad_nd(out.view(-1, length * inner), (0, left * inner))
    return out.view(shape)
