"""The result of compare(), and its text."""

from dataclasses import dataclass
from typing import NamedTuple

_LEAST_CHANGE = 1.02  # the placement of memory alone moves a step by as much


class TakenCalls(NamedTuple):
    """A step's calls of one op, and their seconds in all."""

    calls: int
    stock: float
    ours: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare()` returns."""

    speedup: float  # stock's time for the whole step over ours
    bounds: tuple[float, float]  # of `speedup`, given the noise
    stock_seconds: float
    max_difference: float  # in any result or gradient
    taken: dict[str, TakenCalls]
    left: set[tuple[str, str]]  # each op that is left to stock, with a reason

    @property
    def share(self) -> float:
        """The part of stock's step, from 0 to 1, that goes to the calls that we take."""
        return min(sum(calls.stock for calls in self.taken.values()) / self.stock_seconds, 1.0)

    @property
    def within_noise(self) -> bool:
        least, most = self.bounds
        is_small = 1 / _LEAST_CHANGE < self.speedup < _LEAST_CHANGE
        return not self.taken or least <= 1 <= most or is_small

    def _verdict(self) -> str:
        if not self.taken:
            return "No gain: it makes no call that patch() takes."
        figure = "{:.2f} times as fast (from {:.2f} to {:.2f})".format(self.speedup, *self.bounds)
        if self.within_noise:
            return f"No gain that can be measured: {figure} is within the noise."
        return f"Under patch() the whole step is {figure}."

    def __repr__(self) -> str:
        row = "  {:<26} {:>6} {:>16} {:>14}".format
        lines = [f"A step takes {self.stock_seconds * 1e3:.3f} ms on stock torch."]
        if self.taken:
            lines.append(row("taken", "calls", "share of a step", "times as fast"))
        for name, (calls, stock, ours) in sorted(self.taken.items(), key=lambda x: -x[1].stock):
            share = min(stock / self.stock_seconds, 1)
            lines.append(row(name, calls, f"{share:.1%}", f"{stock / ours:.2f}"))
        lines += [f"  Left to stock: {name}, since {why}." for name, why in sorted(self.left)]
        lines += [f"The results differ by at most {self.max_difference:.3g}.", self._verdict()]
        return "\n".join(lines)
