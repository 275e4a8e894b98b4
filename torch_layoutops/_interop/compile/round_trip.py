"""Folds of an elementwise function of the same windows' unfold, which need no columns at all.

Every term of a pixel was unfolded from that very pixel. So the function is applied to the image,
once for each term, and only its other operands, such as a weight for each tap, are gathered.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ..._backends.aten.fused_fold import Term, cells_at, summed
from ..._backends.aten.gathers import assumed
from ..._geometry.windows import Windows
from ..._ops.fold import col2im, im2col
from .fusion import RESHAPES, Match, Values, aten_name, is_elementwise, may_skip_columns, task_of


def _is_reshape(node: Node) -> bool:
    return aten_name(node) in (*RESHAPES, "alias", "clone")


def _called(step: Node, values: Values) -> Tensor:
    target: Any = torch.reshape if aten_name(step) in RESHAPES else step.target
    return target(*map_arg(step.args, values), **map_arg(step.kwargs, values))


def _form(unfolds: list[Node], steps: list[Node], columns: Node, values: Values) -> Tensor:
    """This function is traced, so every size must come from `values`."""
    images = {node: values(node.all_input_nodes[0]) for node in unfolds}
    windows = task_of(unfolds[0], values).windows
    # The steps are replayed on whole columns only for their shapes, so the trace drops this.
    whole = {node: image.new_empty(windows.columns_shape) for node, image in images.items()}
    for step in steps:
        whole[step] = _called(step, lambda node: whole[node] if node in whole else values(node))

    def value_of(term: Term) -> Tensor:
        known = dict(images)

        def operand(step: Node, node: Node) -> Any:
            if node in known:
                return known[node]
            if not isinstance(value := values(node), Tensor) or value.dim() == 0:
                return value
            return cells_at(value.expand(whole[step].shape), windows, term)

        for step in steps:
            if _is_reshape(step):
                known[step] = known[step.all_input_nodes[0]]
            else:
                known[step] = _called(step, partial(operand, step))
        return torch.where(term.exists, known[columns], 0)

    return summed(windows, images[unfolds[0]], value_of)


def _are_same(a: Windows, b: Windows) -> bool:
    numbers = [[x.batch, x.channels, *(n for axis in x.axes for n in axis)] for x in (a, b)]
    if (a.tokens, a.batched, a.mean, len(a.axes)) != (b.tokens, b.batched, False, len(b.axes)):
        return False
    return all(assumed(m == n) for m, n in zip(*numbers, strict=True))


def find(fold: Node) -> Match | None:
    """Match such a fold, unless it reads any other tensor that is as large as the columns."""
    if fold.target is not col2im.overload or not may_skip_columns(fold, task := task_of(fold)):
        return None
    columns, unfolds, steps = fold.all_input_nodes[0], list[Node](), list[Node]()
    cells = columns.meta["val"].numel()

    def visit(node: Node) -> bool:
        value = node.meta.get("val")
        if node in steps or node in unfolds:
            return True
        if not isinstance(value, Tensor) or not assumed(value.numel() == cells):
            return True
        if node.target is im2col.overload:
            unfolds.append(node)
            return _are_same(task_of(node).windows, task.windows)
        # A term that does not exist is computed too, and an integer could divide by zero there.
        is_safe = value.is_floating_point() or value.dtype == torch.bool
        if not (is_safe and (is_elementwise(node) or _is_reshape(node))):
            return False
        is_whole = all(map(visit, node.all_input_nodes))
        steps.append(node)
        return is_whole

    if not (visit(columns) and unfolds):
        return None
    # An image may have the columns' size, and be a step itself.
    if any(each in unfolds + steps for node in unfolds for each in node.all_input_nodes):
        return None
    return Match(unfolds + steps, partial(_form, unfolds, steps, columns))
