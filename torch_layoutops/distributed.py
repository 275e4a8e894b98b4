"""Importing this module registers the ops' rules for DTensor."""

from ._interop import dtensor as _dtensor  # noqa: F401

__all__: list[str] = []
