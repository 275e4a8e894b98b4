"""Times rivals in turn, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

_TURN_SECONDS = 0.004


def _turn(call: Callable[[], object], wait: Callable[[], None]) -> float:
    """The median of a few calls, after one that brings the rival's data back into cache."""
    call()
    wait()
    times: list[float] = []
    while len(times) < 2 or sum(times) < _TURN_SECONDS:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def interleaved(
    rivals: Mapping[str, Callable[[], object]], rounds: int, device: str = "cpu"
) -> dict[str, float]:
    """Each rival's seconds for one call: the median over the rounds."""
    wait = torch.get_device_module(device).synchronize if device != "cpu" else lambda: None
    turns = [{name: _turn(call, wait) for name, call in rivals.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in rivals}
