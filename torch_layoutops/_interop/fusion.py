"""Which of our ops a compiler should fuse, from the op, its device and its neighbours in the graph.

docs/compile.md states the rule. Inductor's loops are as fast as our kernels only where they read
contiguous cells, so fusing must save a whole tensor's trip through memory.
"""

from collections.abc import Callable, Iterator
from functools import cache
from operator import getitem
from typing import Any

import torch
from torch.fx import Node

from .. import _backends
from .._task import Task

_VIEWS = "view", "_unsafe_view", "reshape", "permute", "expand", "squeeze", "unsqueeze", "alias"
_COPIES = "clone", "convert_element_type", "where"
# What reads a tensor inside a loop of its own, over another shape.
_READERS = (
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any"),
    *("var", "var_mean", "slice", "select", "avg_pool2d", "avg_pool3d"),
    *("_low_memory_max_pool_with_offsets", "_low_memory_max_pool2d_with_offsets"),
)
_VECTOR_ELEMS = 16
_MOST_FUSED_TAPS = 9  # of a fold on the CPU. Each is compiled on its own


def _name(node: Node) -> str:
    is_torchs = getattr(node.target, "namespace", "") in ("aten", "prims")
    return node.target.__name__.partition(".")[0] if is_torchs else ""  # type: ignore[union-attr]


def _is_elementwise(node: Node) -> bool:
    return _name(node) in _COPIES or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _is_conv2d(node: Node) -> bool:
    """Inductor gives these channels_last operands, so a copy precedes them in any case."""
    is_conv = _name(node) in ("convolution", "convolution_backward")
    return is_conv and node.all_input_nodes[0].meta["val"].dim() == 4


def _consumers(node: Node, through: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """Beyond any views. Those that only ask for a size do not count."""
    pending, seen = [node], set()
    while pending:
        for user in pending.pop().users.keys() - seen:
            seen.add(user)
            if _name(user) in _VIEWS or through(user):
                pending.append(user)
            elif not _name(user).startswith("sym_"):
                yield user


def _producer(node: Node) -> Node:
    source: Any = node.args[0]
    while _name(source) in _VIEWS or source.target is getitem:
        source = source.args[0]
    return source


def _stays_in_registers(node: Node, but: Node | None = None) -> bool:
    """Whether neither its result, nor an elementwise function of that, has to reach memory."""
    return all(_name(user) in _READERS or user is but for user in _consumers(node, _is_elementwise))


def has_fusable_consumers(node: Node) -> bool:
    return all(_is_elementwise(user) or _name(user) in _READERS for user in _consumers(node))


def _fold_gains(node: Node, windows: Any) -> bool:
    row, source = windows.axes[-1], _producer(node)
    numbers = [n for axis in windows.axes for n in (axis.kernel, axis.stride)]
    if not all(type(n) is int for n in numbers):
        return False
    taps = 1
    for axis in windows.axes:
        taps *= -(-axis.kernel // axis.stride)
    tap_stride, window_stride = (
        node.all_input_nodes[0].meta["val"].stride()[-2:][:: -1 if windows.tokens else 1]
    )
    dense = window_stride if row.stride == 1 else tap_stride if row.stride >= _VECTOR_ELEMS else 0
    is_quick = type(dense) is int and dense == 1 and taps <= _MOST_FUSED_TAPS
    return is_quick and _is_elementwise(source) and _stays_in_registers(source, node)


def fuses(node: Node, task: Task) -> bool:
    x = node.all_input_nodes[0].meta["val"]
    if x.device.type == "npu" or _backends.for_device(x.device.type)[1] is None:
        return x.device.type != "npu"
    if task.adds and x.itemsize < 4:  # fused code would not round where the op does
        return False
    if task.function == "col2im":
        return _fold_gains(node, task.args[0])
    if task.function == "pad_backward":
        return _is_conv2d(_producer(node)) and has_fusable_consumers(node)
    feeds_convs = task.function == "pad" and all(map(_is_conv2d, _consumers(node)))
    return feeds_convs or _stays_in_registers(node)


def wants_tokens(node: Node) -> bool:
    """Whether an unfold is only ever transposed and then looped over."""
    rank = node.meta["val"].dim()
    swap = [*range(rank - 2), rank - 1, rank - 2]
    users = [user for user in node.users if not _name(user).startswith("sym_")]
    transposed = all(_name(user) == "permute" and user.args[1] == swap for user in users)
    return transposed and has_fusable_consumers(node)
