"""Each op's strategies, in the order in which a tuned plan tries them."""

from collections.abc import Iterator

from . import tuning
from .job import Job, Strategy
from .lower.element import Budget, OverBudget
from .plain import pixels
from .plain import windows as plain
from .program import Program
from .tuned import copies, fold_planes, fold_rows, fold_runs, pad_transpose, unfold_bands
from .tuned import pad_tables as pads
from .tuned import window_tables as windows

# The last of each is the plain one, on which a new shape starts.
STRATEGIES: dict[str, list[Strategy]] = {
    "col2im": [
        fold_runs.running_sums,
        fold_runs.dense_runs,
        windows.fold_by_tables,
        fold_planes.phases_as_planes,
        fold_planes.across_planes,
        fold_rows.along_rows,
        plain.plain_fold,
    ],
    "im2col": [
        windows.unfold_by_tables,
        copies.one_copy,
        unfold_bands.phases_as_planes,
        unfold_bands.across_planes,
        unfold_bands.along_rows,
        plain.plain_unfold,
    ],
    "pad": [pads.pad_by_table, pad_transpose.listed_transpose, plain.plain_pad],
    "pad_backward": [pads.pad_backward_by_table, plain.plain_pad_backward],
    "reorder": [copies.tiled_boxes, plain.plain_reorder],
    "from_pixels": [pixels.pixel_rows],
}


def attempts(function: str, job: Job) -> Iterator[tuple[Strategy, Program | str]]:
    """Each strategy in turn, with its plan or why it has none. All share one budget."""
    job = job._replace(element=job.element._replace(budget=Budget()))
    for strategy in STRATEGIES[function]:
        if job.element.exact and strategy is not plain.plain_fold:
            yield strategy, "its sums of integers would wrap"
            continue
        try:
            if (found := strategy.plan(job)) is None:
                yield strategy, f"it applies only when {strategy.when}"
                continue
            program = found if isinstance(found, Program) else job.assembled(found)
        except OverBudget:
            yield strategy, "it would take too long to plan"
        else:
            fits = len(program.encode()) <= tuning.MOST_PLAN_BYTES
            yield strategy, program if fits else "its plan would be too large"


def tuned(function: str, job: Job) -> Program | None:
    return next((found for _, found in attempts(function, job) if isinstance(found, Program)), None)
