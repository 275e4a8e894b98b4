"""Each op's strategies, in the order in which a tuned plan tries them."""

from dataclasses import replace
from typing import NamedTuple

from ..._geometry.tasks import Fold, FromPixels, Move, Pad, PadGradient, Task, Unfold
from . import tuning
from .job import Job, Strategy
from .lower.element import Budget, OverBudget
from .plain.pads import plain_pad
from .plain.pixels import pixel_rows
from .plain.windows import plain_fold, plain_reorder, plain_unfold
from .program import Program
from .tuned import (
    copies,
    fold_planes,
    fold_rows,
    fold_runs,
    pad_tables,
    pad_transpose,
    unfold_bands,
    window_tables,
)

# The last of each is the plain one, on which a new shape starts.
STRATEGIES: dict[type[Task], list[Strategy]] = {
    Fold: [
        fold_runs.running_sums,
        fold_runs.dense_runs,
        window_tables.fold_by_tables,
        fold_planes.phases_as_planes,
        fold_planes.across_planes,
        fold_rows.along_rows,
        plain_fold,
    ],
    Unfold: [
        window_tables.unfold_by_tables,
        copies.one_copy,
        unfold_bands.phases_as_planes,
        unfold_bands.across_planes,
        unfold_bands.along_rows,
        plain_unfold,
    ],
    Pad: [pad_tables.pad_by_table, pad_transpose.listed_transpose, plain_pad],
    PadGradient: [pad_tables.pad_backward_by_table, plain_pad],
    Move: [copies.tiled_boxes, plain_reorder],
    FromPixels: [pixel_rows],
}


class Tuned(NamedTuple):
    passed_over: dict[str, str]  # the earlier strategies, and why
    strategy: Strategy | None = None  # None if they all were
    program: Program | None = None
    encoded: bytes = b""


def tuned(job: Job[Task]) -> Tuned:
    """The plan of the first strategy that has one. All share one budget."""
    job = replace(job, element=job.element._replace(budget=Budget()))
    passed_over: dict[str, str] = {}
    for strategy in STRATEGIES[type(job.task)]:
        try:
            if job.element.exact and strategy is not plain_fold:
                why = "its sums of integers would wrap"
            elif (found := strategy.plan(job)) is None:
                why = f"it applies only when {strategy.when}"
            else:
                program = found if isinstance(found, Program) else job.assembled(found)
                if len(encoded := program.encode()) <= tuning.MOST_PLAN_BYTES:
                    return Tuned(passed_over, strategy, program, encoded)
                why = "its plan would be too large"
        except OverBudget:
            why = "it would take too long to plan"
        passed_over[strategy.name] = why
    return Tuned(passed_over)
