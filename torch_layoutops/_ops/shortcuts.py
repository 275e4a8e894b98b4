"""Takes a CPU call that has been seen before from its caller's arguments straight to its launch.

repeats.py skips the layers below the dispatcher; this also skips those above it. One guard of
torch's stands in for reading the dispatch keys of the tensor and the thread into Python.
"""

import marshal
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _torch_private as private
from .._arguments import is_plain
from .._geometry.checks import CACHE_ENTRIES
from .repeats import Launch, LaunchFor

Kernel = Callable[..., Tensor]
Call = tuple[Kernel, tuple[Any, ...]]  # an op, and its arguments after the tensor

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_MOST_ALIKE = 8  # calls kept with the same arguments, shape and strides


class Inside(NamedTuple):
    """What an op would do with a plain CPU tensor."""

    launch_for: LaunchFor
    record: Kernel  # see registration.py


INSIDES: dict[Kernel, Inside] = {}


class _Seen(NamedTuple):
    fits: Callable[[Tensor], bool]
    launch: Launch
    args: tuple[Any, ...]
    record: Kernel | None  # None where autograd has no say


def _seen(x: Tensor, op: Kernel, args: tuple[Any, ...], key: bytes) -> _Seen | None:
    launch_for, record = INSIDES[op]
    if not private.unobserved_cpu(x) or not (launch := launch_for(x, args)):
        return None
    if key and not is_plain(marshal.loads(key)):
        return None
    recorded = x.requires_grad and not private.autograd_excluded()
    return _Seen(private.guard_like(x), launch, args, record if recorded else None)


def shortcut(resolve: Callable[..., Call]) -> Kernel:
    """Makes `call(x, plain, *hashed)`, which runs the op that `resolve(x, *plain, *hashed)` names.

    `resolve` may look at no more of `x` than its shape and dtype. The key holds `plain` as
    `_arguments.remembered` does, so it may have lists; `hashed` is compared with ==.
    """

    @lru_cache(CACHE_ENTRIES)
    def calls_like(*key: object) -> list[_Seen]:
        return []

    def call(x: Tensor, plain: tuple[Any, ...], *hashed: Any) -> Tensor:
        calls = None
        if not is_dynamo_compiling() and type(x) in PLAIN_TYPES and private.guards_suffice(x):
            try:
                key = marshal.dumps(plain, 2) if plain else b""
                # A tensor with no sizes or strides raises here. In a guard it would abort Python.
                calls = calls_like(key, hashed, x.shape, x.stride())
            except (TypeError, ValueError, RuntimeError):
                pass
            else:
                for fits, launch, args, record in calls:
                    if fits(x) and launch.ready(x):
                        if record and torch.is_grad_enabled():
                            return record(x, launch.run, args, None)
                        return launch.run(x, args)
        op, args = resolve(x, *plain, *hashed)
        out = op(x, *args)
        if calls is not None and (seen := _seen(x, op, args, key)):
            calls[:] = seen, *calls[: _MOST_ALIKE - 1]
        return out

    return call
