"""Folds of an elementwise function of the same windows' unfold, which need no columns at all.

Every term of a pixel was unfolded from that very pixel. So the function is applied to the image,
once for each term, and only its other operands, such as a weight for each tap, are gathered.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ..._backends.aten.fused_fold import Term, cells_at, summed
from ..._backends.aten.gathers import assumed
from ..._geometry.checks import Shape
from ..._geometry.windows import Windows
from .fusion import RESHAPES, aten_name, is_elementwise

Values = Callable[[Node], Any]
Unfolding = Callable[..., Windows | None]  # of a node and its values, if it is our unfold


def _is_reshape(node: Node) -> bool:
    return aten_name(node) in (*RESHAPES, "alias", "clone")


class RoundTrip(NamedTuple):
    unfolds: list[Node]
    steps: list[Node]  # from those to `columns`, each after its operands
    columns: Node

    def inputs(self) -> list[Node]:
        """What the form reads."""
        inner = *self.unfolds, *self.steps
        read = [each for node in inner for each in node.all_input_nodes if each not in inner]
        return [*dict.fromkeys(read)]

    def form(self, unfolding: Unfolding, values: Values) -> Tensor:
        """It is traced, so every size must come from `values`."""
        images = {node: values(node.all_input_nodes[0]) for node in self.unfolds}
        like, windows = images[self.unfolds[0]], unfolding(self.unfolds[0], values)
        assert windows is not None
        shapes = self._shapes(like.new_empty(()), windows.columns_shape, values)

        def value_of(term: Term) -> Tensor:
            known = dict(images)

            def operand(step: Node, node: Node) -> Any:
                if node in known:
                    return known[node]
                if not isinstance(value := values(node), Tensor) or value.dim() == 0:
                    return value
                return cells_at(value.expand(shapes[step]), windows, term)

            for step in self.steps:
                if _is_reshape(step):
                    known[step] = known[step.all_input_nodes[0]]
                else:
                    target: Any = step.target
                    read = partial(operand, step)
                    known[step] = target(*map_arg(step.args, read), **map_arg(step.kwargs, read))
            return torch.where(term.exists, known[self.columns], 0)

        return summed(windows, like, value_of)

    def _shapes(self, cell: Tensor, columns_shape: Shape, values: Values) -> dict[Node, Shape]:
        shapes = dict.fromkeys(self.unfolds, columns_shape)
        for step in self.steps:
            first, *rest = step.all_input_nodes
            if not _is_reshape(step):
                operands = [
                    shapes.get(x) or getattr(values(x), "shape", ()) for x in (first, *rest)
                ]
                shapes[step] = torch.broadcast_shapes(*operands)
            elif len(step.args) > 1:
                sizes: Any = map_arg(step.args[1], values)
                shapes[step] = cell.expand(shapes[first]).reshape(sizes).shape
            else:
                shapes[step] = shapes[first]
        return shapes


def _are_same(a: Windows, b: Windows) -> bool:
    numbers = [[x.batch, x.channels, *(n for axis in x.axes for n in axis)] for x in (a, b)]
    if (a.tokens, a.batched, a.mean, len(a.axes)) != (b.tokens, b.batched, False, len(b.axes)):
        return False
    return all(assumed(m == n) for m, n in zip(*numbers, strict=True))


def find(fold: Node, windows: Windows, unfolding: Unfolding) -> RoundTrip | None:
    """None if anything else of the columns' size is read."""
    trip = RoundTrip([], [], fold.all_input_nodes[0])
    cells = trip.columns.meta["val"].numel()

    def visit(node: Node) -> bool:
        value = node.meta.get("val")
        if node in trip.steps or node in trip.unfolds:
            return True
        if not isinstance(value, Tensor) or not assumed(value.numel() == cells):
            return True
        if (theirs := unfolding(node)) is not None:
            trip.unfolds.append(node)
            return _are_same(theirs, windows)
        # A term that does not exist is computed too, and an integer could divide by zero there.
        is_safe = value.is_floating_point() or value.dtype == torch.bool
        if not (is_safe and (is_elementwise(node) or _is_reshape(node))):
            return False
        is_whole = all(map(visit, node.all_input_nodes))
        trip.steps.append(node)
        return is_whole

    if not (visit(trip.columns) and trip.unfolds):
        return None
    # An image may have the columns' size, and be a step itself.
    inner = {*trip.unfolds, *trip.steps}
    return trip if all(inner.isdisjoint(node.all_input_nodes) for node in trip.unfolds) else None
