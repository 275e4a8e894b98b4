"""A pass for Inductor that puts fused forms in place of our ops, where `fusion.py` wants them.

It runs on the joint graph, so it sees the consumers in backward too, and the choice of what to save
comes after it. Inductor's list of such passes is private. Without it, every op stays a kernel call.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from .. import _fused
from .._ops import fold as fold_ops
from .._ops.registration import ON_TRACE, OPS, frozen
from .._task import Task
from . import fusion

_OPS = {op.overload: op for op in OPS if op.name != "format_cast"}
_KEPT_META = "recompute", "ac_graph_id", "partitioner_tag", "stack_trace", "nn_module_stack"


def _task(node: Node, values: Callable[[Node], Any]) -> Task:
    x, *args = map_arg(node.args, values)
    return _OPS[node.target].check(x, *frozen(tuple(args)))


def _fused_form(node: Node, values: Callable[[Node], Any]) -> Tensor | None:
    x, *args = map_arg(node.args, values)
    task = _task(node, values)
    return _fused.form(task, x, args[2] if task.function == "pad" and len(args) > 2 else None)


def _as_tokens(node: Node, values: Callable[[Node], Any]) -> Tensor:
    x, *args = map_arg(node.args, values)
    return fold_ops.im2col.overload(x, *(*args, "sum")[:5], "nlc").mT


def _replace(node: Node, form: Callable[..., Tensor | None], trace: Callable[..., Any]) -> None:
    """Unless `form` gives None."""
    inputs = node.all_input_nodes

    def on_values(*values: Any) -> Tensor | None:
        return form(node, dict(zip(inputs, values, strict=True)).__getitem__)

    traced = trace(on_values, [each.meta["val"] for each in inputs]).graph
    if not list(traced.nodes)[-1].all_input_nodes:
        return
    copies = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
    with node.graph.inserting_before(node):
        out = node.graph.graph_copy(traced, copies)
    for made in set(copies.values()) - set(inputs):
        made.meta.update({key: node.meta[key] for key in _KEPT_META if key in node.meta})
    node.replace_all_uses_with(out)
    node.graph.erase_node(node)


class _Pass:
    def __init__(self, trace: Callable[..., Any]) -> None:
        self.trace = trace

    def apply(self, graph: Graph) -> int:
        """Decides for every node first, since a fused form hides what its op was."""
        nodes = [node for node in graph.nodes if node.target in _OPS]
        if not nodes:
            return 0
        with nodes[0].meta["val"].fake_mode:
            for change in [change for node in nodes for change in self._changes(node)]:
                change()
        return len(nodes)

    def _changes(self, node: Node) -> list[Callable[[], None]]:
        task = _task(node, lambda each: each.meta["val"])
        fuses, unfolds = task.reads and fusion.fuses(node, task), task.function == "im2col"
        # As stock's gathers are, rather than kept for backward at several times their input's size.
        if not task.adds and (fuses or unfolds) and fusion.has_fusable_consumers(node):
            node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)
            node.meta.setdefault("ac_graph_id", 0)
        if fuses:
            return [partial(_replace, node, _fused_form, self.trace)]
        if unfolds and not task.args[0].tokens and fusion.wants_tokens(node):
            return [partial(_replace, node, _as_tokens, self.trace)]
        return []


def _join_inductor() -> None:
    """Inductor traces a graph again once it is imported, so this needs no hook on its import."""
    joint = sys.modules.get("torch._inductor.fx_passes.joint_graph")
    passes = getattr(joint, "pass_patterns", None)
    trace = getattr(sys.modules.get("torch._inductor.pattern_matcher"), "fwd_only", None)
    if isinstance(passes, list) and trace and not any(isinstance(each, _Pass) for each in passes):
        passes.append(_Pass(trace))


ON_TRACE.append(_join_inductor)
