"""All that the package knows about an op. docs/architecture.md has an example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from .._geometry.checks import Shape
from .._geometry.tasks import Task

Args = tuple[Any, ...]


class Outline(NamedTuple):
    """Stands in for the tensor whose gradient is wanted, so that backward need not save it."""

    shape: Shape
    itemsize: int


class Passage(NamedTuple):
    """A dim that reaches the result without mixing its indices, and so can stay sharded."""

    dims: tuple[int, ...]  # in each tensor
    result_dim: int
    # Set where the dims differ in size: their shards line up only if this many split evenly.
    channels: int | None = None
    shape_entry: int | None = None  # where the `shape` argument repeats the dim's size


class Example(NamedTuple):
    """A call for `python -m torch_layoutops` to check and to time."""

    name: str
    shapes: Sequence[Shape]  # of the tensors
    args: Args
    stock: Callable[..., Tensor]  # the same function of those tensors, in torch's own ops


@dataclass(frozen=True, kw_only=True)
class OpSpec:
    """The op's tensors come first in its schema, and it is linear in each, or has no derivative.

    The rules get every argument of the schema, defaults included, with tuples for its lists.
    """

    schema: str
    # (*tensors, *args): refuses a bad call. Sizes may be symbolic.
    check: Callable[..., Task]
    # (task, *tensors): for devices that have no kernel, for export, and for a compiler to fuse.
    in_aten: Callable[..., Tensor]
    # The same, for an op whose `in_aten` would not fuse. It gives the kernels' bits, or else None.
    fused: Callable[..., Tensor | None] | None = None
    # (grad, *tensors, *args), one for each tensor. That tensor itself is only an `Outline`.
    gradients: Sequence[Callable[..., Tensor]] = ()
    # (*args): the arguments of the op's linear part, if it also adds a constant.
    linear: Callable[..., Args] = lambda *args: args
    autocasts: bool = False  # whether autocast treats it as it does `matmul`
    # (*tensors, *args): the op on tensors with one more dim in front, which the result keeps.
    batched: Callable[..., Tensor]
    # (task, *args): a DTensor is gathered along every other dim.
    passages: Callable[..., Sequence[Passage]] = lambda *args: ()
    example: Example | None = None
