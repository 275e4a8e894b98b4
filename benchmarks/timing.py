"""Times rivals in turn, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from itertools import accumulate

import torch

# A last-level cache takes several passes to give way to new data.
_WARM_UP = 10, 0.02  # calls, or seconds if those run out first
_TIMED = 1000, 0.004


def _times(
    call: Callable[[], object], wait: Callable[[], None], calls: int, seconds: float
) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or (len(times) < calls and time.perf_counter() < deadline):
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return times


def _turn(call: Callable[[], object], wait: Callable[[], None]) -> float:
    _times(call, wait, *_WARM_UP)
    return statistics.median(_times(call, wait, *_TIMED))


def peak_bytes(call: Callable[[], object]) -> int:
    """Of the tensors that it allocates, its results included."""
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def interleaved(
    rivals: Mapping[str, Callable[[], object]], rounds: int, device: str = "cpu"
) -> dict[str, float]:
    """Each rival's seconds for one call: the median over the rounds."""
    wait = torch.get_device_module(device).synchronize if device != "cpu" else lambda: None
    turns = [{name: _turn(call, wait) for name, call in rivals.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in rivals}
