"""The launch cache, and the fast path through it.

A launch is a call that has been checked and planned, for every tensor of one device, dtype, shape,
strides and format tag. The dispatcher's kernels and the fast path take theirs from the same cache.
The fast path only saves the trip through the dispatcher, which takes longer than a small op, and
callers take it only where `unwatched` shows that nobody can tell.

Some calls also leave a `_Family`, under a key with no sizes. A new shape takes its first launch
from that, and leaves only a mark, so that it gets a launch of its own if it comes back.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from .. import _backends
from .._api.arguments import is_plain
from .._backends import tag_reader
from .._compat.names import autograd_records, hidden_from_dynamo, unwatched
from .._geometry.nests import reach_elems
from .._geometry.tasks import Resize, Run, Task

Args = tuple[Any, ...]  # those after the tensor
Call = tuple["Op", Args]
Resolve = Callable[..., Call]  # may look at no more of its tensor than the cache's key holds

MOST_ENTRIES = 2048  # each is a few KiB. A back end bounds the larger plans that it makes
# First in, first out. Each step is atomic, so there is no lock for a fork to inherit.
CACHE: OrderedDict[Args, Any] = OrderedDict()


class Op:
    """A registered op. Call it with arguments of the schema's types, and tuples for its lists."""

    record: Callable[..., Tensor]  # see autograd.py

    def __init__(self, name: str, overload: Any, check: Callable[..., Task]) -> None:
        self.name, self.overload, self.check = name, overload, check

    def __call__(self, x: Tensor, *args: Any) -> Tensor:
        return fast_path(self, x, args) if unwatched(x) else self.overload(x, *args)


class Launch(NamedTuple):
    op: Op
    args: Args
    reach_elems: int  # of the input; 0 if it is not read
    run: Run

    def compute(self, x: Tensor, *out: Tensor) -> Tensor:
        if self.reach_elems:
            needed_bytes = (x.storage_offset() + self.reach_elems) * x.itemsize
            if (held_bytes := x.untyped_storage().nbytes()) < needed_bytes:
                raise RuntimeError(
                    f"{self.op.name}: expected input's storage to hold {needed_bytes} bytes, "
                    f"but got {held_bytes}: it was freed or shrunk"
                )
        return self.run(x, *out)


class _Family(NamedTuple):
    op: Op
    args: Args
    resize: Resize


def _remember(key: Args, value: Any) -> None:
    CACHE[key] = value
    if len(CACHE) > MOST_ENTRIES:
        CACHE.popitem(False)


def launch_for(entry: Op | Resolve, x: Tensor, args: Args) -> Launch:
    """`entry` is an op, or turns arguments as the user wrote them into a call of one."""
    device = None if x.is_cpu else x.device
    tag = device and tag_reader(device)(x._cdata)
    # Unlike ==, the text takes lists, and tells 1 from 1.0 and True, and 0.0 from -0.0.
    text, dtype, shape, strides = repr(args), x.dtype, x.shape, x.stride()
    key = entry, text, device, dtype, shape, strides, tag
    if launch := CACHE.get(key):
        return launch
    family_key = entry, text, device, dtype, len(shape)
    family = CACHE.get(family_key)
    if launch is None and family and (cells := x.numel()) and x.is_contiguous():
        op, op_args, resize = family
        may_be_channels_last = len(shape) > 3 and strides[1] <= strides[-1]
        if not may_be_channels_last and (run := resize(shape, cells)):
            _remember(key, False)
            return Launch(op, op_args, cells, run)

    op, op_args = (entry, args) if isinstance(entry, Op) else entry(x, *args)
    keeps = is_plain(args)  # or else the text need not say what they hold
    if not keeps and op is not entry:
        return launch_for(op, x, op_args)
    task = op.check(x, *op_args)
    reach = reach_elems(shape, strides) if task.reads else 0
    launch = Launch(op, op_args, reach, _backends.prepare(task, x))
    if keeps:
        _remember(key, launch)
        if not family and (found := _backends.for_any_size(op.name, op_args, task, x)):
            _remember(family_key, _Family(op, op_args, found))
    return launch


@hidden_from_dynamo
def fast_path(entry: Op | Resolve, x: Tensor, args: Args) -> Tensor:
    launch = launch_for(entry, x, args)
    if autograd_records(x):
        return launch.op.record(x, launch.compute, launch.args)
    return launch.compute(x)
