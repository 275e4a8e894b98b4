"""Finds a private name once. One that only buys speed is optional."""

from importlib import import_module
from operator import attrgetter
from typing import Any

import torch


def optional(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(import_module(module))
    except (AttributeError, ImportError):
        return None


def required(module: str, name: str) -> Any:
    if (found := optional(module, name)) is None:
        raise ImportError(
            f"torch_layoutops needs {module}.{name}, which torch {torch.__version__} lacks. "
            "Install a torch version that the README lists, or a newer torch_layoutops."
        )
    return found
