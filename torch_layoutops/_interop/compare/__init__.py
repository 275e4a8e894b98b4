"""compare(): what a program gains from patch(), and where."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from math import isqrt, nan
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from ..drop_in.patch import patch, suspended
from .calls import noting_calls
from .report import Comparison, TakenCalls
from .step import Step, seconds_of

_STEP_SECONDS, _CALL_SECONDS = 2.0, 0.05  # to spend on the whole step, and on each shape of call
_LEAST_TURNS, _MOST_TURNS = 9, 99
_TURN_SECONDS = 0.004


def _turn(timed: Callable[[], float], patched: bool) -> float:
    with patch() if patched else nullcontext():
        ends, times = perf_counter() + _TURN_SECONDS, [timed()]
        while perf_counter() < ends:
            times.append(timed())
    return median(times)


def _in_turns(timed: Callable[[], float], seconds: float) -> list[tuple[float, float]]:
    """Return pairs of stock's time and ours. Each side goes first as often as the other."""
    ends, pairs = perf_counter() + seconds, list[tuple[float, float]]()
    while len(pairs) < _LEAST_TURNS or (len(pairs) < _MOST_TURNS and perf_counter() < ends):
        order = (True, False) if len(pairs) % 2 else (False, True)
        times = {patched: _turn(timed, patched) for patched in order}
        pairs.append((times[False], times[True]))
    return pairs


def _largest_difference(stock: list[Tensor], ours: list[Tensor]) -> float:
    if [x.shape for x in stock] != [x.shape for x in ours]:
        return nan
    largest = [0.0]
    for a, b in zip(stock, ours, strict=True):
        a, b = (x.detach().cpu().to_dense() for x in (a, b))
        differs = (a != b) & ~(a.isnan() & b.isnan())
        wide = torch.complex128 if a.is_complex() else torch.float64
        if differs.any():
            largest.append((a[differs].to(wide) - b[differs].to(wide)).abs().max().item())
    return torch.tensor(largest, dtype=torch.float64, device="cpu").max().item()  # a NaN wins


def compare(
    fn: Callable[..., Any], /, *args: Any, backward: bool = False, **kwargs: Any
) -> Comparison:
    """Time `fn(*args, **kwargs)` on stock and under `patch()`, in turns. Print what it returns.

    `fn` is a module or any callable. With `backward`, a step also runs the backward pass from every
    result. Tensor arguments, modules, gradients and random state are left as they were.
    """
    if not callable(fn):
        raise TypeError(f"compare: expected fn to be callable, but got {type(fn).__name__}")
    with suspended(), Step(fn, args, kwargs, backward) as step:
        expected = step.results()
        with patch():
            difference = _largest_difference(expected, step.results())
            with noting_calls() as (counts, left):
                step.results()
        del expected
        pairs = _in_turns(step.seconds, _STEP_SECONDS)
        taken: dict[str, TakenCalls] = {}
        for call, count in counts.items():
            times = _in_turns(partial(seconds_of, call.again(backward)), _CALL_SECONDS)
            stock, ours = (count * median(side) for side in zip(*times, strict=True))
            so_far = taken.get(call.name, TakenCalls(0, 0.0, 0.0))
            taken[call.name] = TakenCalls(
                so_far.calls + count, so_far.stock + stock, so_far.ours + ours
            )

    # The median lies between these two with a confidence of about 99%, however the noise is spread.
    ratios = sorted(stock / ours for stock, ours in pairs)
    outside = max((len(ratios) - isqrt(7 * len(ratios))) // 2, 0)
    stock_seconds = median(stock for stock, _ in pairs)
    bounds = ratios[outside], ratios[-1 - outside]
    return Comparison(median(ratios), bounds, stock_seconds, difference, taken, left)
