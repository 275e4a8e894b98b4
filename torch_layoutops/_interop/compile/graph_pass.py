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
from ..._geometry.tasks import Pad, Unfold
from ..._ops import fold as fold_ops
from . import contractions, fusion, round_trip
from .fusion import OUR_OPS, Match, Values, example, task_of

_KEPT_META = "recompute", "ac_graph_id", "partitioner_tag", "stack_trace", "nn_module_stack"


def _fused_form(node: Node, values: Values) -> Tensor | None:
    op = OUR_OPS[node.target]
    tensors = map_arg(node.args[: op.tensor_count], values)
    return (op.spec.fused or op.spec.in_aten)(task_of(node, values), *tensors)


def _as_tokens(node: Node, values: Values) -> Tensor:
    x, *args = map_arg(node.args, values)
    return fold_ops.im2col.overload(x, *(*args, "sum")[:5], "nlc").mT


def _never_save(node: Node, region: int = 0) -> None:
    """Have backward compute the node again, unless a checkpoint's policy says otherwise."""
    node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)
    # What feeds a later region would be saved after all.
    node.meta["ac_graph_id"] = max(node.meta.get("ac_graph_id", 0), region)


def _replace(node: Node, match: Match, fuses: bool = True) -> None:
    """Put the trace of the match's form in place of `node`, unless the form returns None."""
    read = [each for inner in (*match.nodes, node) for each in inner.all_input_nodes]
    inputs = [each for each in dict.fromkeys(read) if each not in match.nodes]

    def on_values(*values: Any) -> Tensor | None:
        return match.form(dict(zip(inputs, values, strict=True)).__getitem__)

    try:
        traced = trace_for_inductor(on_values, [*map(example, inputs)]).graph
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
        if fuses and made is not out:  # or a term that backward needs too would be saved
            _never_save(made)
    node.replace_all_uses_with(out)
    for each in (node, *reversed(match.nodes)):
        if not each.users:
            each.graph.erase_node(each)


def _choice(node: Node) -> Callable[..., Tensor | None] | None:
    task = task_of(node)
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
    transposes = unfolds and not task.windows.tokens and fusion.wants_tokens(node)
    return _as_tokens if transposes else None


def _fuse(graph: Graph) -> None:
    nodes = [node for node in graph.nodes if node.target in OUR_OPS]
    if not nodes:
        return
    with example(nodes[0]).fake_mode:
        # Both patterns are known to gain only on the CPU.
        for find, fuses in (contractions.find, False), (round_trip.find, True):
            for node in [*graph.nodes]:
                if getattr(node.meta.get("val"), "is_cpu", False) and (match := find(node)):
                    _replace(node, match, fuses)
        # Every choice is made first, since a fused form hides what its op was.
        choices = [(node, _choice(node)) for node in graph.nodes if node.target in OUR_OPS]
        for node, form in choices:
            if form:
                _replace(node, Match([], partial(form, node)))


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
        """Return None, which turns the caches off, if the program's own pass has no key."""
        theirs = not self.then or (isinstance(self.then, CustomGraphPass) and self.then.uuid())
        return (self.key, self.fuses, theirs) if theirs else None


def register(key: str, fuses: bool) -> None:
    """Install the pass. Torch 2.7 takes no list of passes, so only the program may start one."""
    found: Any = config.joint_custom_post_pass
    if isinstance(found, (list, tuple)):
        others = [each.then if isinstance(each, _Pass) else each for each in found]
        config.joint_custom_post_pass = [_Pass(key, fuses), *filter(None, others)]
    else:
        then = found.then if isinstance(found, _Pass) else found
        config.joint_custom_post_pass = _Pass(key, fuses, then)
