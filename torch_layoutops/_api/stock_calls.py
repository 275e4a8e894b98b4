"""Which of stock's calls the drop-ins take over, under stock's argument rules.

Each function has the signature of its namesake in torch.nn.functional, and returns None for a call
that stays with stock. Dynamo traces all of this.
"""

from collections.abc import Callable, Sequence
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
    """Not under torch.compile, which has fused forms of stock's. Stock's saves its input."""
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
