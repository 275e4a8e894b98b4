"""A pass for Inductor that puts fused forms in place of our ops, where `fusion.py` wants them.

It runs on the joint graph, so it sees the consumers in backward too, and the choice of what to save
comes after it. This module imports Inductor, so `inductor.py` imports it only once that is needed.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from ..._compat.compilers import trace_for_inductor
from ..._compat.inductor import CustomGraphPass, config
from ..._geometry.tasks import Fold, Pad, Task, Unfold
from ..._geometry.windows import Windows
from ..._ops import fold as fold_ops
from ..._ops.launches import frozen
from ..._ops.registration import OPS
from . import contractions, fusion, round_trip

_OPS = {op.overload: op for op in OPS}
_KEPT_META = "recompute", "ac_graph_id", "partitioner_tag", "stack_trace", "nn_module_stack"


def _arguments(node: Node, values: Callable[[Node], Any]) -> Any:
    return frozen(map_arg(node.args, values))


def _example(node: Node) -> Any:
    return node.meta["val"]


def _task(node: Node, values: Callable[[Node], Any] = _example) -> Task:
    return _OPS[node.target].task(*_arguments(node, values))


def _unfolding(node: Node, values: Callable[[Node], Any] = _example) -> Windows | None:
    task = _task(node, values) if node.target in _OPS else None
    return task.windows if isinstance(task, Unfold) else None


def _fused_form(node: Node, values: Callable[[Node], Any]) -> Tensor | None:
    op, given = _OPS[node.target], _arguments(node, values)
    return (op.spec.fused or op.spec.in_aten)(op.task(*given), *given[: op.tensor_count])


def _as_tokens(node: Node, values: Callable[[Node], Any]) -> Tensor:
    x, *args = _arguments(node, values)
    return fold_ops.im2col.overload(x, *(*args, "sum")[:5], "nlc").mT


def _never_save(node: Node, region: int = 0) -> None:
    """Unless a checkpoint's policy has spoken."""
    node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)
    # What feeds a later region would be saved after all.
    node.meta["ac_graph_id"] = max(node.meta.get("ac_graph_id", 0), region)


def _replace(
    node: Node, inputs: list[Node], form: Callable[..., Tensor | None], fuses: bool = True
) -> None:
    """Unless `form` gives None. It takes the function from an input to its value."""

    def on_values(*values: Any) -> Tensor | None:
        return form(dict(zip(inputs, values, strict=True)).__getitem__)

    try:
        traced = trace_for_inductor(on_values, [*map(_example, inputs)]).graph
    except Exception as error:  # the tracer is private too, and the kernel is always right
        warnings.warn(f"{node.target} is not fused: {error!r}", RuntimeWarning, stacklevel=1)
        return
    if not list(traced.nodes)[-1].all_input_nodes:
        return
    copies = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
    with node.graph.inserting_before(node):
        out: Any = node.graph.graph_copy(traced, copies)
    for made in set(copies.values()) - set(inputs):
        made.meta.update({key: node.meta[key] for key in _KEPT_META if key in node.meta})
        if (
            fuses and made is not out
        ):  # backward may need the same term, and would otherwise save it
            _never_save(made)
    node.replace_all_uses_with(out)
    node.graph.erase_node(node)


def _erase_unused(nodes: list[Node]) -> None:
    """Each comes after its operands."""
    for node in reversed(nodes):
        if not node.users:
            node.graph.erase_node(node)


def _contract(graph: Graph) -> None:
    """Only on the CPU, where those ops have kernels."""
    for node in [*graph.nodes]:
        if (match := contractions.find(node)) and node.meta["val"].is_cpu:
            read = [each for inner in (*match.nodes, node) for each in inner.all_input_nodes]
            inputs = [each for each in dict.fromkeys(read) if each not in match.nodes]
            _replace(node, inputs, match.form, fuses=False)
            _erase_unused(match.nodes)


def _skip_columns(node: Node) -> None:
    if not isinstance(task := _task(node), Fold) or not fusion.may_skip_columns(node, task):
        return
    if trip := round_trip.find(node, task.windows, _unfolding):
        _replace(node, trip.inputs(), partial(trip.form, _unfolding))
        _erase_unused([*trip.unfolds, *trip.steps])


def _choice(node: Node) -> Callable[..., Tensor | None] | None:
    task = _task(node)
    fuses, unfolds = fusion.fuses(node, task), isinstance(task, Unfold)
    if isinstance(task, Pad) and fusion.may_be_saved(node):
        node.meta.pop("recompute", None)
    # As stock's gathers are, rather than kept for backward at several times their input's size.
    if not task.adds and (fuses or unfolds) and fusion.has_fusable_consumers(node):
        _never_save(node)
    if fuses or "recompute" in node.meta:
        # Their base is saved instead. With symbolic sizes, Inductor fails on a saved view in a
        # graph that has convs.
        for view in fusion.views_before(node):
            _never_save(view, node.meta.get("ac_graph_id", 0))
    if fuses:
        return _fused_form
    transposes = isinstance(task, Unfold) and not task.windows.tokens and fusion.wants_tokens(node)
    return _as_tokens if transposes else None


def _fuse(graph: Graph) -> None:
    nodes = [node for node in graph.nodes if node.target in _OPS]
    if not nodes:
        return
    with nodes[0].meta["val"].fake_mode:
        _contract(graph)
        for node in graph.find_nodes(op="call_function", target=fold_ops.col2im.overload):
            _skip_columns(node)
        # Every choice is made first, since a fused form hides what its op was.
        choices = [(node, _choice(node)) for node in graph.nodes if node.target in _OPS]
        for node, form in choices:
            if form:
                _replace(node, node.all_input_nodes, partial(form, node))


@dataclass
class _Pass(CustomGraphPass):
    key: str
    fuses: bool
    then: Any = None  # the program's own pass, where that was not in a list

    def __call__(self, graph: Graph) -> None:
        if self.fuses:
            _fuse(graph)
        if self.then:
            self.then(graph)

    def uuid(self) -> Any:
        """None, which turns the caches off, if the program's own pass has no key."""
        theirs = not self.then or (isinstance(self.then, CustomGraphPass) and self.then.uuid())
        return (self.key, self.fuses, theirs) if theirs else None


def register(key: str, fuses: bool) -> None:
    """Ours goes in a list only if the program has made one, since torch 2.7 takes none."""
    found: Any = config.joint_custom_post_pass
    if isinstance(found, (list, tuple)):
        others = [each.then if isinstance(each, _Pass) else each for each in found]
        config.joint_custom_post_pass = [_Pass(key, fuses), *filter(None, others)]
    else:
        then = found.then if isinstance(found, _Pass) else found
        config.joint_custom_post_pass = _Pass(key, fuses, then)
