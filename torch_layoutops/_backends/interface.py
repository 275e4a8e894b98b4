"""What a back end with kernels of its own provides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from .._geometry.checks import Shape
from .._geometry.tasks import Task

Run = Callable[..., Tensor]  # of the inputs; a format_cast's also takes a tensor to refill
# From another contiguous input's shape and number of cells to its run, where that is quick to find.
Resize = Callable[[Shape, int], Run | None]


@dataclass(frozen=True)
class Explanation:
    """What `explain` found. It is for people to read, and may change in any release."""

    op: str
    backend: str  # as `backend_for`, or "stock"
    strategy: str
    reason: str
    passed_over: dict[str, str] = field(default_factory=dict)  # earlier strategies, and why
    plain_calls: int = 0  # the first calls on this shape, which run a plain plan instead
    plan: str = ""

    def __str__(self) -> str:
        lines = [f"{self.op} on the {self.backend} back end runs {self.strategy}: {self.reason}."]
        lines += [f"  Not {name}: {why}." for name, why in self.passed_over.items()]
        if self.plain_calls:
            lines.append(
                f"  About the first {self.plain_calls} calls on this shape run a plain plan."
            )
        return "\n".join(lines)


class Backend(Protocol):
    """A package of this folder. It is loaded when a tensor on its device is first seen."""

    def load(self) -> bool:
        """Load the kernels, or warn why they cannot be had."""

    def has_kernel(self, dtype: torch.dtype, adds: bool, /) -> bool:
        """Whether the drop-ins gain on this dtype."""

    def prepare(self, task: Task, fallback: Run, /, *tensors: Tensor) -> Run:
        """Plan for all tensors of these devices, dtypes, shapes and strides, and keep none of them.

        `fallback` runs the task in ATen calls, and serves any call that has no kernel.
        """

    def explain(self, op: str, task: Task, /, *tensors: Tensor) -> Explanation | None:
        """Say which kernel the call would run, or return None if it has none."""
