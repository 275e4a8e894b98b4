"""Lets an exported program leave our ops behind."""

from collections.abc import Callable
from typing import Any

from ._ops.registration import DECOMPOSITIONS


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A fresh table for `ExportedProgram.run_decompositions` that turns our ops into ATen ops."""
    return dict(DECOMPOSITIONS)
