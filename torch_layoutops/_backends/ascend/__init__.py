"""The back end for Ascend NPUs. It is imported on the first call with an NPU tensor.

No call waits for the device, asks it anything or copies from the host, so all can be captured.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from math import prod

import torch
from torch import Tensor

from ..._geometry.checks import ceil_div
from ..._geometry.padding import Padding
from ..._geometry.tasks import Run, Task
from .. import aten
from ..aten.blank import allocator
from . import frames, layouts, pads, tags, windows
from .runtime import Write, library

_WRITERS: dict[str, Callable[..., Write]] = {
    "col2im": windows.col2im,
    "im2col": windows.im2col,
    "pad": pads.pad,
    "pad_backward": pads.pad_backward,
    "reorder": layouts.reorder,
    "from_pixels": frames.from_pixels,
}
_SUM_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_MAX_ELEMENT_BYTES = 4


@cache
def available() -> bool:
    try:
        library()
    except (OSError, RuntimeError) as error:
        warnings.warn(
            f"torch_layoutops has no Ascend kernels here: {error}. convert() and patch() leave "
            "torch_npu's ops alone, and direct calls take the slower portable path.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def has_kernel(dtype: torch.dtype, adds: bool) -> bool:
    return dtype in _SUM_DTYPES if adds else dtype.itemsize <= _MAX_ELEMENT_BYTES


def _into_result(task: Task, write: Write) -> Run:
    new_output = allocator(task.shape, task.layout, task.dtype)

    def run(x: Tensor, out: Tensor | None = None) -> Tensor:
        if out is None:
            out = new_output(x)
        write(x, out)
        return out

    return run


def _from_strides(task: Task, like: Tensor, device: torch.device) -> Run:
    geometry = task.args[0]
    odd_pad = isinstance(geometry, Padding) and not pads.has_kernel(like, geometry, task.layout)
    if odd_pad or not has_kernel(task.dtype or like.dtype, task.adds):
        return partial(task.run_on, aten)
    if task.format_id is not None:  # one launch, even for an expanded input
        return _into_result(task, layouts.in_place(geometry, like.itemsize, device, like.stride()))
    return _into_result(task, _WRITERS[task.function](like, device, *task.args))


def _unpacker(like: Tensor, device: torch.device, stored: tags.Stored) -> Run:
    """A view's strides and offset refer to the unpacked form of its whole storage."""
    tag, itemsize, _ = stored
    if itemsize > _MAX_ELEMENT_BYTES:
        if like.itemsize != itemsize:
            raise RuntimeError(f"cannot read tagged items of {itemsize} bytes as {like.dtype}")
        return lambda x: x  # it takes the portable path, whose ops read the tag
    write = layouts.in_place(tag.unpacking(), itemsize, device)
    elems = ceil_div(prod(tag.shape) * itemsize, like.itemsize)

    def unpack(x: Tensor) -> Tensor:
        whole = x.new_empty(elems)
        write(x.untyped_storage(), whole)
        return whole.as_strided(x.shape, x.stride(), x.storage_offset())

    return unpack


def prepare(task: Task, x: Tensor) -> Run:
    # A result that is too large fails before it is planned.
    allocator(task.shape, task.layout, task.dtype)(x)
    # The planners take views of this twin. torch_npu would answer some views of `x` with a cast.
    like = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    if (stored := tags.stored(x)) is None:
        return _from_strides(task, like, x.device)
    readable = stored.whole and task.function == "reorder" and has_kernel(x.dtype, False)
    if readable and (direct := stored.tag.read_in_place(task.args[0])):
        return _into_result(task, layouts.in_place(direct, x.itemsize, x.device))
    unpack, run = _unpacker(like, x.device, stored), _from_strides(task, like, x.device)
    return lambda x, *out: run(unpack(x), *out)


def prepare_cast(task: Task, x: Tensor) -> Run:
    """For format_cast. The run may be given a tensor to refill, which has the same tag."""
    assert task.format_id is not None
    tag = tags.chosen(task.format_id, tuple(x.shape), x.itemsize)
    packing = task._replace(args=(tag.packing(),), shape=tag.stored.shape)
    new_storage, put_tag_on = allocator(packing.shape, packing.layout), tags.tagger(tag)
    pack = prepare(packing, x) if task.reads else lambda x, out: out

    def run(x: Tensor, out: Tensor | None = None) -> Tensor:
        return pack(x, put_tag_on(new_storage(x)) if out is None else out)

    return run
