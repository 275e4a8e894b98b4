"""Reads, chooses and writes torch_npu's format tags. csrc/ascend/tags.cpp is the other half."""

import ctypes
import json
import re
import warnings
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.util import find_spec
from math import prod
from typing import NamedTuple

from torch import Tensor, UntypedStorage

from ..._compat.dispatch import address_of, npu_option
from ..._geometry.checks import Shape
from ..._geometry.nests import dense_strides
from ..._geometry.tags import BASE_OF, NCDHW, ND, NDHWC, NZ, NZ_C0, Tag, default_id, name_of
from .runtime import host_chip, library, torch_npu

_C0_BYTES = 32
_NZ_ID_OF = {c0: id for id, c0 in NZ_C0.items()}
_aliases: dict[int, set[int]] = {}  # of each storage that they keep from being resized


class Stored(NamedTuple):
    """The tagged storage behind a tensor, which may be any view of it."""

    tag: Tag
    itemsize: int
    whole: bool


@lru_cache(maxsize=1024)
def _parse(text: bytes) -> Stored:
    """A tag that does not account for the storage is refused."""
    id, itemsize, shape, storage_shape, held_bytes, whole = json.loads(text)
    if id not in BASE_OF or not shape or not storage_shape:
        raise RuntimeError(f"cannot read a tensor of shape {tuple(shape)} in NPU format {id}")
    # Only the storage's shape tells C0: int4 weights have the id and the dtype of other tensors.
    tag = Tag(id, tuple(shape), 1 if id == NDHWC else storage_shape[-1])
    if tag.stored.shape != tuple(storage_shape) or held_bytes < prod(storage_shape) * itemsize:
        raise RuntimeError(
            f"cannot read a {name_of(id)} tensor of shape {tuple(shape)} from a storage of shape "
            f"{tuple(storage_shape)} and {held_bytes} bytes"
        )
    return Stored(tag, itemsize, whole)


def reader() -> Callable[[Tensor], bytes | None]:
    """From a tensor to the text of its tag."""
    read = library().layoutops_read_tag
    return lambda x: read(address_of(x))


def stored(x: Tensor) -> Stored | None:
    """None if the strides describe the storage."""
    text = library().layoutops_read_tag(address_of(x))
    return None if text is None else _parse(text)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version.partition("+")[0])))


@cache
def _is_26_2_or_later() -> bool:
    """Before 2.13, a wheel's number does not tell its release, but a module new in 26.2 does."""
    since_always = _numbers(torch_npu().__version__) >= (2, 13)
    return since_always or find_spec("torch_npu.utils._deterministic") is not None


def _usual_c0(base: int, rank: int, itemsize: int) -> int:
    """It is 32 bytes where torch_npu casts through aclnn, but 26.2 takes 4-byte items as halves."""
    if host_chip().names_c0_in_id:
        return _C0_BYTES // (min(itemsize, 2) if _is_26_2_or_later() else itemsize)
    if itemsize > 1:
        return 16
    by_aclnn = rank >= 4 and _is_26_2_or_later()
    by_aclnn = by_aclnn and _numbers(torch_npu().utils.get_cann_version("CANN"))[:2] >= (9, 1)
    return 32 if base == ND or by_aclnn else 16


def chosen(id: int, shape: Shape, itemsize: int) -> Tag:
    """The tag that torch_npu's own cast to this format would give, on this chip."""
    rank, base = len(shape), BASE_OF[id]
    if id == base:
        fits = rank != 4 if id == ND else rank == (5 if id == NCDHW else 4)
        return Tag(id if fits else default_id(rank), shape, 1)
    usual_c0 = 1 if id == NDHWC else _usual_c0(base, rank, itemsize)
    if base != ND:
        return Tag(id, shape, usual_c0)
    if rank < 2:
        return Tag(ND, shape, 1)
    c0 = NZ_C0.get(id, usual_c0)
    implied_c0 = _C0_BYTES // itemsize if host_chip().names_c0_in_id else usual_c0
    if c0 != implied_c0 and not host_chip().names_c0_in_id:
        raise RuntimeError(
            f"expected a format that this chip has, but got FRACTAL_NZ_C0_{c0}: its FRACTAL_NZ "
            f"has C0 = {usual_c0} for {itemsize}-byte items, and no other"
        )
    return Tag(NZ if c0 == implied_c0 else _NZ_ID_OF[c0], shape, c0)


def _allow_internal_formats() -> None:
    """While they are forbidden, torch_npu's `clone` copies blocked bytes into a plain tensor."""
    if npu_option(torch_npu(), "ALLOW_INTERNAL_FORMAT") == b"disable":
        torch_npu().npu.config.allow_internal_format = True
        warnings.warn(
            "torch_layoutops has set torch.npu.config.allow_internal_format = True, without which "
            "torch_npu scrambles a copy of a tagged tensor. Set it yourself to silence this.",
            stacklevel=2,
        )


def tagger(tag: Tag) -> Callable[[Tensor], Tensor]:
    """It tags in place a contiguous tensor of the storage's shape, which nothing has seen yet."""
    write_tag, rank = library().layoutops_write_tag, len(tag.shape)
    arguments = tag.id, BASE_OF[tag.id], (ctypes.c_int64 * rank)(*tag.shape), rank
    needs_allowing = (
        not tag.is_base and not host_chip().names_c0_in_id
    )  # the 950 has no such switch

    def put_on(packed: Tensor) -> Tensor:
        if needs_allowing:
            _allow_internal_formats()
        if not write_tag(address_of(packed), *arguments):
            raise RuntimeError("expected a tensor that torch_npu allocated")
        return packed

    return put_on


def _pin(whole: UntypedStorage, part: UntypedStorage) -> None:
    """Resizing `whole`, as offloaders do, would leave `part` on freed memory. So that raises."""

    def release(part_id: int) -> None:
        parts.discard(part_id)
        if not parts and _aliases.pop(address_of(whole), None) is not None:
            library().layoutops_set_resizable(address_of(whole), True)

    if whole.resizable() or address_of(whole) in _aliases:
        parts = _aliases.setdefault(address_of(whole), set())
        parts.add(address_of(part))
        library().layoutops_set_resizable(address_of(whole), False)
        weakref.finalize(part, release, address_of(part))


def alias(source: Tensor, shape: Shape) -> Tensor:
    """An untagged, contiguous tensor on the memory that starts at `source`'s first element.

    A tag belongs to the storage object. A slice is a second one, which keeps the first alive.
    """
    if 0 in shape:  # older torch cannot slice off nothing
        return source.new_empty(shape)
    start = source.storage_offset() * source.itemsize
    end = start + prod(shape) * source.itemsize
    if source.untyped_storage().nbytes() < end:
        raise RuntimeError("expected the tensor's storage to hold it, but it was freed or shrunk")
    storage = source.untyped_storage()[start:end]
    _pin(source.untyped_storage(), storage)
    out = source.new_empty(0).set_(storage, 0, shape, dense_strides(shape))
    library().layoutops_share_version(address_of(out), address_of(source))
    return out
