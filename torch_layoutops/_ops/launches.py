"""A registered op, the launch cache, and the fast path through it.

A launch is a call that has been checked and planned, for all tensors of the same devices, dtypes,
shapes, strides and format tags. The dispatcher's kernels and the fast path take theirs from the
same cache. The fast path only saves the trip through the dispatcher, which takes longer than a
small op, and callers take it only where `unwatched` shows that nobody can tell.

Some calls also leave a `_Family`, under a key with no sizes. A new shape takes its first launch
from that, and leaves only a mark, so that it gets a launch of its own if it comes back.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _backends
from .._backends import tag_reader
from .._backends.aten.blank import all_fill
from .._backends.interface import Resize, Run
from .._compat.autograd import as_base, without_autocast
from .._compat.compilers import hidden_from_dynamo
from .._compat.dispatch import autograd_records, schema_arguments, unwatched
from .._geometry.nests import reach_elems
from .._geometry.tasks import Task
from .spec import Args, OpSpec

Call = tuple["Op", Args]  # with the arguments that follow the op's tensors
Resolve = Callable[..., Call]  # may look at no more of its tensors than the cache's key holds

MOST_ENTRIES = 2048  # each is a few KiB. A back end bounds the larger plans that it makes
# First in, first out. Each step is atomic, so there is no lock for a fork to inherit.
CACHE: OrderedDict[Args, Any] = OrderedDict()
_PLAIN_SEQUENCES = (tuple, list, torch.Size)
_PLAIN_VALUES = frozenset((int, bool, float, str, type(None), torch.memory_format, torch.dtype))


def frozen(args: Args) -> Args:
    """Turn the lists among the arguments into tuples, so that nobody can change them."""
    return tuple([tuple(arg) if isinstance(arg, list) else arg for arg in args])


class Op:
    """Call it with arguments of the schema's types, and tuples for its lists."""

    record: Callable[..., Tensor]  # see autograd.py

    def __init__(self, name: str, overload: Any, spec: OpSpec) -> None:
        self.name, self.overload, self.spec = name, overload, spec
        arguments = schema_arguments(overload)
        self.tensor_count = sum(isinstance(each.type, torch.TensorType) for each in arguments)
        self.names = [each.name for each in arguments]
        self._defaults = tuple(each.default_value for each in arguments[self.tensor_count :])

    def __call__(self, x: Tensor, *args: Any) -> Tensor:
        if self.tensor_count == 1:
            return fast_path(self, x, args) if unwatched(x) else self.overload(x, *args)
        tensors, rest = self.split((x, *args))
        if all(map(unwatched, tensors)):
            return fast_path(self, x, rest, tensors[1:])
        return self.overload(x, *args)

    def completed(self, args: Args) -> Args:
        """Add the last arguments, which the dispatcher leaves out if they have their defaults."""
        return args + self._defaults[len(args) :]

    def bound(self, args: Args, named: dict[str, Any]) -> Args:
        """Every argument of a call in the schema's order, however it was passed."""
        defaults = (None,) * self.tensor_count + self._defaults
        return *args, *map(named.get, self.names[len(args) :], defaults[len(args) :])

    def split(self, given: Args) -> tuple[Args, Args]:
        """The tensors of a call, and all its other arguments."""
        count = self.tensor_count
        return given[:count], frozen(given[count:]) + self._defaults[len(given) - count :]

    def task(self, *given: Any) -> Task:
        tensors, args = self.split(given)
        return self.spec.check(*tensors, *args)

    def in_aten(self, task: Task, *tensors: Tensor) -> Tensor:
        return as_base((self.spec.in_aten if task.reads else all_fill)(task, *tensors))

    def decomposed(self, *given: Any) -> Tensor:
        return self.in_aten(self.task(*given), *given[: self.tensor_count])


class Launch(NamedTuple):
    op: Op
    args: Args
    compute: Run


class _Family(NamedTuple):
    op: Op
    args: Args
    resize: Resize


def _is_plain(values: Iterable[Any]) -> bool:
    """Whether the values' repr identifies them, so that it can be a key of the cache."""
    for value in values:
        kind = type(value)
        if kind not in _PLAIN_VALUES and not (kind in _PLAIN_SEQUENCES and _is_plain(value)):
            return False
    return True


def _if_held(op: Op, place: int, elems: int, run: Run, *tensors: Tensor) -> Tensor:
    """Run only if the storage of the tensor at this place still holds so many elements."""
    x = tensors[place]
    needed_bytes = (x.storage_offset() + elems) * x.itemsize
    if (held_bytes := x.untyped_storage().nbytes()) < needed_bytes:
        raise RuntimeError(
            f"{op.name}: expected {op.names[place]}'s storage to hold {needed_bytes} bytes, "
            f"but got {held_bytes}: it was freed or shrunk"
        )
    return run(*tensors)


def _planned(op: Op, task: Task, tensors: Args) -> Run:
    run = _backends.prepare(task, partial(without_autocast, op.in_aten, task), *tensors)
    for place, x in enumerate(tensors if task.reads else ()):
        run = partial(_if_held, op, place, reach_elems(x.shape, x.stride()), run)
    return run


def _remember(key: Args, value: Any) -> None:
    CACHE[key] = value
    if len(CACHE) > MOST_ENTRIES:
        CACHE.popitem(False)


def launch_for(entry: Op | Resolve, x: Tensor, args: Args, others: Args = ()) -> Launch:
    """`entry` is an op, or turns arguments as the user wrote them into a call of one.

    `others` are the op's tensors after the first.
    """
    device = None if x.is_cpu else x.device
    # Unlike ==, the text takes lists, and tells 1 from 1.0 and True, and 0.0 from -0.0.
    text, dtype, shape, strides = repr(args), x.dtype, x.shape, x.stride()
    key: Args = entry, text, device, dtype, shape, strides, device and tag_reader(device)(x)
    for y in others:
        key += y.device, y.dtype, y.shape, y.stride(), tag_reader(y.device)(y)
    if launch := CACHE.get(key):
        return launch
    family_key = entry, text, device, dtype, len(shape)
    family = CACHE.get(family_key)
    if launch is None and family and (cells := x.numel()) and x.is_contiguous():
        op, op_args, resize = family
        may_be_channels_last = len(shape) > 3 and strides[1] <= strides[-1]
        if not may_be_channels_last and (run := resize(shape, cells)):
            _remember(key, False)
            return Launch(op, op_args, partial(_if_held, op, 0, cells, run))

    op, op_args = (entry, args) if isinstance(entry, Op) else entry(x, *others, *args)
    keeps = _is_plain(args)  # or else the text need not say what they hold
    if not keeps and op is not entry:
        return launch_for(op, x, op_args, others)
    op_args = op.completed(op_args)
    task = op.spec.check(x, *others, *op_args)
    launch = Launch(op, op_args, _planned(op, task, (x, *others)))
    if keeps:
        _remember(key, launch)
        if not family and (found := _backends.for_any_size(op.name, op_args, task, x)):
            _remember(family_key, _Family(op, op_args, found))
    return launch


@hidden_from_dynamo
def fast_path(entry: Op | Resolve, x: Tensor, args: Args, others: Args = ()) -> Tensor:
    op, op_args, compute = launch_for(entry, x, args, others)
    if autograd_records(x) or (others and any(map(autograd_records, others))):
        return op.record(compute, op_args, x, *others)
    return compute(x, *others)
