"""Tensors with torch_npu's format tag, which its matmuls and convolutions read with no cast.

Importing this module imports no torch_npu.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _backends
from ._api import arguments
from ._api.functions import call_op
from ._compat.dispatch import holds_memory
from ._geometry.tags import BASE_OF, NDHWC, Tag, name_of, require_tag
from ._ops import reorder as reorder_ops
from ._ops.launches import Call, launch_for

__all__ = ["as_packed", "format_cast", "from_packed"]

_Linear = Callable[[Tensor], Tensor]


def format_cast(input: Tensor, format: str | int, *, out: Tensor | None = None) -> Tensor:
    """As `torch_npu.npu_format_cast`: the same shape and values, stored in `format` and tagged so.

    It is one launch from any strides. C0 and the id are what torch_npu would choose on this chip.

    Args:
        format: a name such as `"FRACTAL_NZ"`, or torch_npu's id.
        out: a tensor with that tag, which is refilled at its address, as a captured graph needs.
    """
    if out is None:
        return call_op(format_cast, _format_cast, input, format)
    if is_dynamo_compiling():  # a graph would write a clone of `out`, which need not keep its tag
        return torch.compiler.disable(format_cast)(input, format, out=out)
    _tags_for("format_cast", "input", input)
    _tags_for("format_cast", "out", out)
    if (out.shape, out.dtype, out.device) != (input.shape, input.dtype, input.device):
        raise RuntimeError(
            f"format_cast: expected out to be {_described(input)}, but got {_described(out)}"
        )
    if torch.is_grad_enabled() and (input.requires_grad or out.requires_grad):
        raise RuntimeError("format_cast: out= has no gradient, so call it under torch.no_grad()")
    return _refill(input, format, out)


def _format_cast(input: Tensor, format: Any) -> Call:
    return reorder_ops.format_cast, (arguments.tag_id("format_cast", format),)


def _described(x: Tensor) -> str:
    return f"{x.dtype} of shape {tuple(x.shape)} on {x.device}"


def _overlap(a: Tensor, b: Tensor) -> bool:
    first, second = sorted((a.untyped_storage(), b.untyped_storage()), key=lambda s: s.data_ptr())
    return second.data_ptr() < first.data_ptr() + first.nbytes()


def _refill(input: Tensor, format: Any, out: Tensor) -> Tensor:
    launch = launch_for(_format_cast, input, (format,))
    tags = _backends.tags("format_cast", out)
    wanted, stored = tags.chosen(*launch.args, tuple(out.shape), out.itemsize), tags.stored(out)
    if wanted.is_base:
        held_bytes = out.untyped_storage().nbytes() - out.storage_offset() * out.itemsize
        fits = stored is None and out.is_contiguous() and held_bytes >= out.nbytes
    else:
        fits = stored is not None and stored.whole and stored.tag == wanted
    if not fits:
        found = "no tag" if stored is None else f"format {stored.tag.id} with C0 = {stored.tag.c0}"
        found += ", as a view" if stored and not stored.whole else ""
        c0 = "" if wanted.is_base else f" with C0 = {wanted.c0}"
        raise RuntimeError(
            "format_cast: expected out to be a whole, contiguous tensor in format "
            f"{wanted.id}{c0}, but got one with strides {out.stride()} and {found}"
        )
    if _overlap(input, out):
        return _refill(format_cast(input, "ND"), format, out)
    torch.autograd.graph.increment_version(out)
    return launch.compute(input, out)


class _Alias(torch.autograd.Function):
    """`alias` gives a tensor on the same memory, whose values are those that `copy` would."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, alias: _Linear, copy: _Linear, adjoint: _Linear) -> Tensor:
        ctx.copy, ctx.adjoint = copy, adjoint
        return alias(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.adjoint(grad), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return ctx.copy(tangent)


def _pack(tag: Tag, x: Tensor) -> Tensor:
    names, c0 = (name_of(BASE_OF[tag.id]), name_of(tag.id)), None if tag.id == NDHWC else tag.c0
    return reorder_ops.transdata(x.reshape(tag.sizes), *names, None, 1, c0)


def _unpack(tag: Tag, x: Tensor) -> Tensor:
    names = name_of(tag.id), name_of(BASE_OF[tag.id])
    return reorder_ops.transdata(x, *names, tag.sizes).reshape(tag.shape)


def _tags_for(op: str, name: str, x: Any) -> Any:
    arguments.require_type(op, name, x, Tensor)
    tags = _backends.tags(op, x)
    if not holds_memory(x) or x.is_conj() or x.is_neg():
        raise RuntimeError(
            f"{op}: expected {name} to be a plain tensor, outside torch.func, tracers and dispatch "
            "modes, since no op can show what is done to its memory"
        )
    return tags


def from_packed(packed: Tensor, format: str | int, shape: Sequence[int]) -> Tensor:
    """Tag the bytes that `transdata` packed, as a tensor of this `shape`. Nothing is copied.

    Pack with torch_npu's C0. For 4-byte types that is mostly `c0=16`, not transdata's default.
    """
    if is_dynamo_compiling():
        return torch.compiler.disable(from_packed)(packed, format, shape)
    op = "from_packed"
    tags = _tags_for(op, "packed", packed)
    id, sizes = arguments.tag_id(op, format), tuple(arguments.integers(op, "shape", shape))
    if min(sizes, default=0) < 0:
        raise RuntimeError(f"{op}: expected no negative size in shape, but got {sizes}")
    require_tag(op, id, sizes)
    tag = tags.chosen(id, sizes, packed.itemsize)
    if packed.shape != tag.stored.shape:
        c0 = "" if tag.is_base or tag.id == NDHWC else f", which takes c0={tag.c0}"
        raise RuntimeError(
            f"{op}: expected packed to have shape {tag.stored.shape} for {name_of(tag.id)} of "
            f"{sizes}{c0}, but got {tuple(packed.shape)}"
        )
    if not packed.is_contiguous() or tags.stored(packed):
        raise RuntimeError(f"{op}: expected packed to be contiguous, and to have no tag of its own")
    if tag.is_base:
        return packed.view(sizes)

    def alias(x: Tensor) -> Tensor:
        return tags.tagger(tag)(tags.alias(x, tag.stored.shape))

    return _Alias.apply(packed, alias, partial(_unpack, tag), partial(_pack, tag))


def as_packed(tensor: Tensor) -> Tensor:
    """A tagged tensor's storage, as a plain tensor in the storage's shape. Nothing is copied.

    A tensor in a base format is its own storage.
    """
    if is_dynamo_compiling():
        return torch.compiler.disable(as_packed)(tensor)
    tags = _tags_for("as_packed", "tensor", tensor)
    if (stored := tags.stored(tensor)) is None:
        return tensor.view(tensor.shape)
    tag = stored.tag
    if not stored.whole:
        raise RuntimeError(
            f"as_packed: expected a whole tagged tensor, but got a view with shape "
            f"{tuple(tensor.shape)} and strides {tensor.stride()} of one with shape {tag.shape}"
        )
    alias = partial(tags.alias, shape=tag.stored.shape)
    return _Alias.apply(tensor, alias, partial(_pack, tag), partial(_unpack, tag))
