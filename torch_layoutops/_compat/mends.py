"""Corrects two faults in Inductor that pads run into, ours and stock's alike.

Each only declines an optimisation where it would be wrong. A torch without that name is left alone.
"""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from .imports import when_imported


def _keep_loops_whole(cpp: ModuleType) -> None:
    """pytorch/pytorch 195582: a loop whose index is divided by `n` is split into whole runs of `n`,
    and any cells that are left over are never written. A pad of a flattened tensor makes one."""
    split = getattr(getattr(cpp, "CppScheduling", None), "try_loop_split", None)

    def leaves_cells(node: Any) -> bool:
        body = node.node.get_default_sizes_body()[1]
        indices = [index for index in body.indexing_exprs.values() if hasattr(index, "find")]
        quotients = [each.args for index in indices for each in index.find(cpp.FloorDiv)]
        return any(body.var_ranges.get(counter, 0) % n != 0 for counter, n in quotients)

    if split:
        cpp.CppScheduling.try_loop_split = lambda self, nodes: (
            nodes if any(map(leaves_cells, nodes)) else split(self, nodes)
        )


def _never_crop_in_place(lowering: Any) -> None:
    """pytorch/pytorch 194558: a crop before a matmul is taken for a pad that fits its buffer."""
    in_place: Callable[..., Any] | None = getattr(lowering, "inplace_constant_pad_nd", None)
    if in_place:
        lowering.inplace_constant_pad_nd = lambda x, sides, value: (
            in_place(x, sides, value) if all(type(n) is int and n >= 0 for n in sides) else None
        )


@cache
def mend_inductor() -> None:
    when_imported("torch._inductor.codegen.cpp", _keep_loops_whole)
    when_imported("torch._inductor.lowering", _never_crop_in_place)
