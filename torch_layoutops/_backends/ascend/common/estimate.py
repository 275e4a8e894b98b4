"""The one estimate of a launch's time, by which every planner compares its designs."""

from typing import NamedTuple

from .rates import Rates


class Pipe(NamedTuple):
    """The cycles that one pipe of the busiest core works."""

    first: float  # on one tile: as long as the other pipes wait for it, at the start or at the end
    total: float
    stalled: float = 0  # on top of that, while the vector unit holds its only buffer


def launch_cycles(gm_bytes: float, load: Pipe, vector: Pipe, store: Pipe, rates: Rates) -> float:
    """The pipes overlap, so the busiest one binds, unless all cores together reach GM's rate."""
    ramp = load.first + vector.first + store.first
    backlog = max(pipe.total + pipe.stalled - pipe.first for pipe in (load, vector, store))
    # GM waits for the first tile's work, but for only half of it if more tiles load meanwhile.
    gm_wait = vector.first / (2 if load.total > load.first else 1) + load.stalled + store.stalled
    return max(ramp + backlog, gm_bytes / rates.gm_bytes_per_cycle + gm_wait)
