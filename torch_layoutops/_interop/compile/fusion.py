"""Which of our ops a compiler should fuse, from the op, its device and its neighbours in the graph.

docs/compile.md states the rule. Inductor's loops are as fast as our kernels only where they read
contiguous cells, so fusing must save a whole tensor's trip through memory.
"""

from collections.abc import Callable, Iterator
from math import prod
from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ... import _backends
from ..._backends.aten.fused_fold import term_count
from ..._compat.compilers import MAX_POOLS, UNSAFE_VIEW
from ..._geometry.checks import always
from ..._geometry.padding import Padding
from ..._geometry.tasks import Fold, FromPixels, Pad, PadGradient, Product, Task
from ..._geometry.windows import Windows
from ..._ops.launches import frozen
from ..._ops.registration import OPS

OUR_OPS = {op.overload: op for op in OPS}
Values = Callable[[Node], Any]  # gives a node's value: its example, or its stand-in in a trace

RESHAPES = "view", UNSAFE_VIEW, "reshape"
VIEWS = *RESHAPES, "permute", "expand", "squeeze", "unsqueeze", "alias"
_COPIES = "clone", "convert_element_type", "where"
# What reads a tensor inside a loop of its own, over another shape.
_READERS = (
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any"),
    *("var", "var_mean", "slice", "select", "avg_pool2d", "avg_pool3d"),
    *MAX_POOLS,
)
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_MOVED = *_FLOATS, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
_VECTOR_ELEMS = 16
_MOST_FUSED_TAPS = 9  # of a fold on the CPU. Each is compiled on its own


class Match(NamedTuple):
    """A pattern that ends in some node, and a function that computes that node another way."""

    nodes: list[Node]  # the rest of the pattern, each after its operands
    form: Callable[[Values], Tensor | None]


def example(node: Node) -> Any:
    return node.meta["val"]


def task_of(node: Node, values: Values = example) -> Any:
    return OUR_OPS[node.target].task(*frozen(map_arg(node.args, values)))


def aten_name(node: Node) -> str:
    is_torchs = getattr(node.target, "namespace", "") in ("aten", "prims")
    return node.target.__name__.partition(".")[0] if is_torchs else ""  # type: ignore[union-attr]


def is_elementwise(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_pure = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return is_pure or aten_name(node) in _COPIES


def _is_conv2d(node: Node) -> bool:
    """Whether it is a 2-D conv of several channels. Inductor copies to channels_last for those."""
    if aten_name(node) not in ("convolution", "convolution_backward"):
        return False
    x = node.all_input_nodes[aten_name(node) != "convolution"].meta["val"]
    return x.dim() == 4 and not always(x.shape[1] == 1)


def _consumers(node: Node, through: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """Yield the nodes that read its cells, looking past views and whatever `through` accepts."""
    pending = [node]
    seen: set[Node] = set()
    while pending:
        for user in pending.pop().users.keys() - seen:
            seen.add(user)
            if aten_name(user) in VIEWS or through(user):
                pending.append(user)
            elif not aten_name(user).startswith("sym_"):
                yield user


def views_before(node: Node) -> Iterator[Node]:
    while aten_name(node := node.all_input_nodes[0]) in VIEWS:
        yield node


def _producer(node: Node) -> Node:
    source: Any = node.args[0]
    while aten_name(source) in VIEWS or source.target is getitem:
        source = source.args[0]
    return source


def _stays_in_registers(node: Node, but: Node | None = None) -> bool:
    """Whether neither its result, nor an elementwise function of that, has to reach memory."""
    return all(
        aten_name(user) in _READERS or user is but for user in _consumers(node, is_elementwise)
    )


def has_fusable_consumers(node: Node) -> bool:
    return all(is_elementwise(user) or aten_name(user) in _READERS for user in _consumers(node))


def _reads_densely(node: Node, dim: int, depth: int = 12) -> bool:
    """Whether a loop along a dim, counted from the end, reads neighbouring cells of each tensor
    that it would load. Copies are fused away, so their own strides say nothing."""
    value, name = node.meta.get("val"), aten_name(node)
    if not isinstance(value, Tensor) or value.dim() < -dim or always(value.shape[dim] == 1):
        return True
    if depth and (is_elementwise(node) or name == "expand"):
        return all(_reads_densely(each, dim, depth - 1) for each in node.all_input_nodes)
    if not depth or name not in VIEWS:
        return always(value.stride(dim) == 1) or always(value.stride(dim) == 0)
    source: Any = node.args[0]
    shape = source.meta["val"].shape
    if name == "permute":
        order: Any = node.args[1]
        return _reads_densely(source, order[dim] % len(shape) - len(shape), depth - 1)
    step = prod(value.shape[value.dim() + dim + 1 :])
    for d, size in enumerate(shape):
        if always(prod(shape[d + 1 :]) == step) and not always(size == 1):
            return _reads_densely(source, d - len(shape), depth - 1)
    return False


def _fold_gains(node: Node, windows: Windows) -> bool:
    row, source = windows.axes[-1], _producer(node)
    if term_count(windows) > _MOST_FUSED_TAPS or 1 < row.stride < _VECTOR_ELEMS:
        return False
    if not (is_elementwise(source) and _stays_in_registers(source, node)):
        return False
    along_windows = row.stride == 1  # or else neighbouring pixels take neighbouring taps
    return _reads_densely(node.all_input_nodes[0], -2 if along_windows == windows.tokens else -1)


def _wraps_rows(padding: Padding) -> bool:
    """Whether a fused pad would take a division for each cell, which is slower than a copy."""
    grown = [a.mode for a in padding.axes[-1:] if not always(a.padded == a.kept)]
    return any(mode.step and not (mode.skip or mode.fills) for mode in grown)


def _may_fuse(node: Node, task: Task) -> bool:
    out = node.meta["val"]
    rounds = (task.adds or task.dtype) and out.itemsize < 4  # fused code would not round there
    is_known = out.dtype in (_FLOATS if task.adds else _MOVED)
    return task.reads and is_known and out.device.type != "npu" and not rounds


def may_skip_columns(node: Node, task: Fold) -> bool:
    """Whether it is a fold that is fused wherever round_trip.py finds its unfold."""
    return term_count(task.windows) <= _MOST_FUSED_TAPS and _may_fuse(node, task)


def fuses(node: Node, task: Task) -> bool:
    if not _may_fuse(node, task):
        return False
    if not node.meta["val"].is_cpu or _backends.for_device("cpu")[1] is None:
        return True
    if isinstance(task, (FromPixels, Product)):
        return False
    if isinstance(task, Fold):
        return _fold_gains(node, task.windows)
    if isinstance(task, PadGradient):
        return _is_conv2d(_producer(node)) and has_fusable_consumers(node)
    if isinstance(task, Pad) and all(map(_is_conv2d, _consumers(node))):
        return True
    return _stays_in_registers(node) and not (isinstance(task, Pad) and _wraps_rows(task.padding))


def may_be_saved(node: Node) -> bool:
    """Whether it is `conv`'s pad, which is marked to be redone, of a value that nothing else needs.

    Saving the pad in that value's place then takes about as much memory, and less time.
    """
    source, region = node.all_input_nodes[0], node.meta.get("ac_graph_id")
    users = [*_consumers(node)]
    is_alone = all(each.meta.get("ac_graph_id") != region for each in (source, *users))
    feeds_convs = all(aten_name(user).startswith("convolution") for user in users)
    return is_alone and feeds_convs and is_elementwise(source) and [*_consumers(source)] == [node]


def wants_tokens(node: Node) -> bool:
    """Whether an unfold is only ever transposed and then looped over."""
    rank = node.meta["val"].dim()
    swap = [*range(rank - 2), rank - 1, rank - 2]
    users = [user for user in node.users if not aten_name(user).startswith("sym_")]
    transposed = all(aten_name(user) == "permute" and user.args[1] == swap for user in users)
    return transposed and node.meta["val"].device.type != "cuda" and has_fusable_consumers(node)
