"""The boundary modes. This is their only definition: back ends read their fields, never a name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .checks import always


class Mode(NamedTuple):
    """How the cells beyond either end of a dim read the input, as straight stretches."""

    step: int  # of the source index along a stretch: 1 wraps, -1 mirrors, and 0 repeats the edge
    skip: int = 0  # 1 for a mirror that does not repeat the cell at the edge
    rolls: bool = False  # whether the added cells are also rolled by half of the next dim
    fills: bool = False  # whether they read nothing, and hold the fill value


MODES = {
    "constant": (CONSTANT := Mode(1, fills=True)),
    "circular": (CIRCULAR := Mode(1)),
    "reflect": Mode(-1, skip=1),
    "symmetric": Mode(-1),
    "replicate": (REPLICATE := Mode(0)),
    "pole": Mode(-1, rolls=True),
    "pole_reflect": Mode(-1, skip=1, rolls=True),
}
Modes = tuple[str, ...]  # their names, as the ops take them


class Stretch(NamedTuple):
    """For each `i` below `count`, padded index `at + i` reads input index `first + i * step`."""

    at: int
    count: int  # type: ignore[assignment]
    first: int
    step: int
    rolls: bool


def positive_part(n: int) -> int:
    if type(n) is int:  # sym_max is slow
        return n if n > 0 else 0
    return torch.sym_max(n, 0) if isinstance(n, torch.SymInt) else (n + abs(n)) // 2


class PadAxis(NamedTuple):
    """One padded dim. The *place* of padded index `i` is `i - lead`.

    A mode whose step is 1 crops before it pads. The others crop afterwards, as `F.pad` does: they
    keep the whole input, and their `lead` may be negative.
    """

    size: int
    padded: int  # the output's size
    start: int  # first index that the crop keeps
    kept: int
    lead: int  # cells put in front
    mode: Mode

    @property
    def trail(self) -> int:
        return self.padded - self.kept - self.lead

    @property
    def mirror(self) -> int:
        """The sum of a place and its mirror image."""
        return 2 * self.size - 1 - self.mode.skip

    @property
    def period(self) -> int:
        """Places that are this far apart read the same cell, unless the mode's step is 0."""
        return self.kept if self.mode.step >= 0 else positive_part(self.mirror - self.mode.skip) + 1

    @property
    def may_grow(self) -> bool:
        return not (always(self.lead <= 0) and always(self.trail <= 0))

    @property
    def is_narrow(self) -> bool:
        """Whether the cells that are added to each side are surely one stretch."""
        most = self.kept - self.mode.skip
        return self.mode.step == 0 or (always(self.lead <= most) and always(self.trail <= most))

    def edges(self) -> list[Stretch]:
        """The added cells that read the input, before it and after it, if narrow and uncropped."""
        (step, skip, rolls, fills), last = self.mode, self.size - 1
        firsts = {1: (self.size - self.lead, 0), 0: (0, last)}
        before, after = firsts.get(step, (self.lead - 1 + skip, last - skip))
        sides = (0, self.lead, before), (self.lead + self.size, self.trail, after)
        return [] if fills else [Stretch(*side, step, rolls) for side in sides]

    def sources(self, places: Any, number: Callable[[int], Any] = lambda n: n) -> Any:
        """The input index that each place reads, before any roll. That of a fill may be no index.

        `places` is a NumPy array or a tensor, and `number` makes a size fit to be its operand.
        """
        step, skip, _, fills = self.mode
        if fills or not self.may_grow:
            return self.start + places
        if step == 0:
            return places.clip(0, None).clip(None, number(self.size - 1))
        if skip and self.is_narrow:  # this needs no division
            return self.size - 1 - abs(self.size - 1 - abs(places))
        # A compiler divides faster if it can tell that nothing is negative.
        residues = (places + self.period if self.is_narrow else places) % number(self.period)
        return self.start + residues if step > 0 else residues.clip(None, self.mirror - residues)


def unpadded(size: int) -> PadAxis:
    return PadAxis(size, size, 0, size, 0, CONSTANT)
