"""Registers our graph pass with Inductor, under a key that its caches on disk can see.

The pass joins while Dynamo traces one of our ops. That is before Inductor looks in its caches, so
code that the pass has changed is never stored under a key that leaves the pass out.
"""

import hashlib
import os
from functools import cache
from importlib import import_module
from pathlib import Path

from ... import _backends
from ..._compat.mends import mend_inductor
from ..._ops.registration import ON_TRACE


@cache
def _sources_hash() -> str:
    """Hash the whole package, since the caches also hold what our gradients and checks traced."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()


def _fusion_is_on() -> bool:
    switch = os.environ.get("LAYOUTOPS_FUSION", "")
    if switch not in ("", "0", "1"):
        raise RuntimeError(f"expected LAYOUTOPS_FUSION to be '0', '1' or unset, got {switch!r}")
    return switch != "0"


def _join_inductor() -> None:
    mend_inductor()
    key = f"{_sources_hash()}-{_backends.for_device('cpu')[0]}"
    import_module(".graph_pass", __package__).register(key, _fusion_is_on())


ON_TRACE.append(_join_inductor)
