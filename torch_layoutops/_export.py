"""Lets an exported program leave our ops behind."""

from collections.abc import Callable
from typing import Any

from ._backends import portable
from ._ops.registration import OPS, frozen


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A fresh table for `ExportedProgram.run_decompositions` that turns our ops into ATen ops."""
    return {
        op.overload: lambda x, *args, op=op: op.check(x, *frozen(args)).run_on(portable, x)
        for op in OPS
    }
