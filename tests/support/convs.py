"""Drawn convolutions, and what stock's ops make of them on NumPy's index maps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from . import oracles

MODES = "zeros", "circular", "reflect", "symmetric", "replicate"


def padded(x, sides, modes):
    """Differentiably. `sides` and `modes` have the outermost dim first."""
    size = x.shape[-len(sides) :]
    pad = [side for pair in sides[::-1] for side in pair]
    names = ["constant" if mode == "zeros" else mode for mode in modes[::-1]]
    cells = oracles.pad(torch.arange(1, size.numel() + 1).view(size), pad, names)
    return F.pad(x.flatten(-len(sides)), (1, 0))[..., cells]


def drawn_modes(rng, size, sides):
    modes = [rng.choice(MODES) for _ in size]
    for d in range(len(size) - 1):
        if size[d + 1] % 2 == 0 and max(sides[d]) <= size[d] and rng.random() < 0.5:
            on_the_pole = max(sides[d]) < size[d] and sum(size) % 2
            modes[d : d + 2] = "pole_reflect" if on_the_pole else "pole", "circular"
            break
    return modes


class Drawn(NamedTuple):
    tensors: list[torch.Tensor]  # input, weight and bias
    options: dict

    def expected(self, x, weight, bias):
        stride, sides, dilation, groups, modes = self.options.values()
        conv = getattr(F, f"conv{len(sides)}d")
        return conv(padded(x, sides, modes), weight, bias, stride, 0, dilation, groups)


def drawn_conv(rng, ranks=(1, 2, 2, 3), batched=False):
    rank, groups = rng.choice(ranks), rng.choice([1, 1, 2])
    size = [rng.choice([1, 2, 4, 5, 8, 11]) for _ in range(rank)]
    kernel, stride, dilation = ([rng.choice([1, 1, 2, 3]) for _ in size] for _ in range(3))
    sides = []
    for n, k, d in zip(size, kernel, dilation, strict=True):
        before = rng.choice([0, 1, 2, 7])
        sides.append((before, max(rng.choice([before, 0, 3]), d * (k - 1) + 1 - n - before)))
    batch = rng.choice([(2,), (3,)] + [()] * (not batched))
    shapes = (*batch, 2 * groups, *size), (3 * groups, 2, *kernel), (3 * groups,)
    options = {"stride": stride, "padding": sides, "dilation": dilation, "groups": groups}
    return Drawn(
        [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes],
        options | {"padding_mode": drawn_modes(rng, size, sides)},
    )


def saved_bytes(function, *args):
    """Of the distinct storages that autograd keeps for backward."""
    storages = {}

    def note(tensor):
        storage = getattr(tensor, "_local_tensor", tensor).untyped_storage()
        storages[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(*args)
    return sum(storage.nbytes() for storage in storages.values())
