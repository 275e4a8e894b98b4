"""The back end for Ascend NPUs. It is imported on the first call with an NPU tensor.

No call waits for the device, asks it anything or copies from the host, so all can be captured.
"""

import warnings
from dataclasses import replace
from functools import cache
from math import prod

import torch
from torch import Tensor

from ..._geometry.checks import ceil_div
from ..._geometry.tasks import Move, Task
from ..aten.blank import allocator, meta_twin, uninitialised
from ..interface import Explanation, Run
from . import tags
from .common.offers import SUM_NAMES
from .runtime import Write, library, noting_launches
from .writers import WRITERS, reordering

_MAX_ELEMENT_BYTES = 4


@cache
def load() -> bool:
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
    return dtype in SUM_NAMES if adds else dtype.itemsize <= _MAX_ELEMENT_BYTES


def _into_result(task: Task, write: Write) -> Run:
    new_output = allocator(task.shape, task.layout, task.dtype)

    def run(x: Tensor, out: Tensor | None = None) -> Tensor:
        if out is None:
            out = new_output(x)
        write(x, out)
        return out

    return run


def _from_strides(task: Task, fallback: Run, like: Tensor, device: torch.device) -> Run:
    write = has_kernel(task.dtype or like.dtype, task.adds) and WRITERS[type(task)](
        task, like, device
    )
    return _into_result(task, write) if write else fallback


def _unpacker(like: Tensor, device: torch.device, stored: tags.Stored) -> Run:
    """A view's strides and offset refer to the unpacked form of its whole storage."""
    tag, itemsize, _ = stored
    if itemsize > _MAX_ELEMENT_BYTES:
        if like.itemsize != itemsize:
            raise RuntimeError(f"cannot read tagged items of {itemsize} bytes as {like.dtype}")
        return lambda x: x  # it takes the portable path, whose ops read the tag
    write = reordering(tag.unpacking(), itemsize, device)
    elems = ceil_div(prod(tag.shape) * itemsize, like.itemsize)

    def unpack(x: Tensor) -> Tensor:
        whole = x.new_empty(elems)
        write(x.untyped_storage(), whole)
        return whole.as_strided(x.shape, x.stride(), x.storage_offset())

    return unpack


def _reading(task: Task, fallback: Run, x: Tensor) -> Run:
    uninitialised(task, x)  # a result that is too large fails before it is planned
    like = meta_twin(x)  # the planners take views, and torch_npu answers some of those with a cast
    if (stored := tags.stored(x)) is None:
        return _from_strides(task, fallback, like, x.device)
    readable = stored.whole and has_kernel(x.dtype, False)
    if readable and isinstance(task, Move) and (direct := stored.tag.read_in_place(task.reorder)):
        return _into_result(task, reordering(direct, x.itemsize, x.device))
    unpack, run = _unpacker(like, x.device, stored), _from_strides(task, fallback, like, x.device)
    return lambda x, *out: run(unpack(x), *out)


def _casting(task: Move, fallback: Run, x: Tensor) -> Run:
    """For format_cast. The run may be given a tensor to refill, which has the same tag."""
    assert task.format_id is not None
    tag = tags.chosen(task.format_id, tuple(x.shape), x.itemsize)
    packing = replace(task, reorder=tag.packing(), shape=tag.stored.shape)
    new_storage, put_tag_on = allocator(packing.shape, packing.layout), tags.tagger(tag)
    pack = _reading(packing, fallback, x) if task.reads else lambda x, out: out

    def run(x: Tensor, out: Tensor | None = None) -> Tensor:
        return pack(x, put_tag_on(new_storage(x)) if out is None else out)

    return run


def prepare(task: Task, fallback: Run, x: Tensor, *_: Tensor) -> Run:
    if isinstance(task, Move) and task.format_id is not None:
        return _casting(task, fallback, x)
    return _reading(task, fallback, x) if type(task) in WRITERS else fallback


def explain(op: str, task: Task, *tensors: Tensor) -> Explanation | None:
    with noting_launches() as launches:
        prepare(task, Tensor.clone, *tensors)  # nothing is run
    kernels, plan = " and ".join(x.kernel for x in launches), "\n".join(map(str, launches))
    reason = "its estimated time is the lowest"
    return Explanation(op, "ascend", kernels, reason, plan=plan) if launches else None
