"""The table that turns our ops into ATen calls, which other runtimes know."""

from collections.abc import Callable
from typing import Any

from .._ops.registration import OPS


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A fresh table for `ExportedProgram.run_decompositions` that turns our ops into ATen ops."""
    return {op.overload: op.decomposed for op in OPS}
