"""What a strategy is, and what it is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, NamedTuple, TypeVar

from ..._geometry.checks import Shape, ceil_div
from ..._geometry.nests import simplify
from ..._geometry.tasks import Task
from . import tuning
from .lower.element import Element
from .lower.prefetch import prefetching
from .lower.tiles import Tiled
from .program import Form, Program, Stage

_Task = TypeVar("_Task", bound=Task, covariant=True)


@dataclass(slots=True)
class Job(Generic[_Task]):
    """A task on one input."""

    task: _Task
    strides: Shape  # of the input
    element: Element
    input_bytes: int  # from its first element to the end of its last
    output_bytes: int
    traffic_bytes: int

    def program(
        self,
        form: Form,
        parts: Sequence[Any],
        scratch_bytes: int = 0,
        item: int = 0,
        ahead: int = 0,
    ) -> Program:
        threads, (size, number, *_) = (
            ceil_div(self.traffic_bytes, tuning.THREAD_BYTES),
            self.element,
        )
        head = self.input_bytes, 0, 0, self.output_bytes, scratch_bytes, threads
        return Program(*head, form, item or size, number, ahead, parts)

    def assembled(self, tiles: Iterable[Tiled]) -> Program:
        size, stages, scratch_elems = self.element.size_bytes, [], 0
        for cut, tile in tiles:
            grid = tuple((n, src * size, dst * size) for n, _, src, dst in simplify(cut.grid))
            count, steps = prod(loop[0] for loop in grid), tile.steps
            if count > 1:
                facts = self.traffic_bytes, tile.rereads, grid[-1][2]
                steps = [prefetching(step, *facts) for step in steps]
            origin = cut.src_offset * size, cut.dst_offset * size
            stages.append(Stage(*origin, count, grid, tuple(tile.setup), tuple(steps)))
            scratch_elems = max(scratch_elems, tile.scratch_elems)
        # The bulk goes first, so that it touches the fresh pages, and the crumbs even out the end.
        stages.sort(key=lambda stage: -stage.tiles)
        return self.program(Form.STAGES, stages, scratch_elems * size)


Planner = Callable[[Job[Any]], Program | Iterable[Tiled] | None]  # None where it does not apply


class Strategy(NamedTuple):
    name: str
    when: str
    plan: Planner


def strategy(when: str) -> Callable[[Planner], Strategy]:
    """Names a planner after its function. `when` completes "It applies when"."""
    return lambda plan: Strategy(plan.__name__, when, plan)
