"""What the modules of `nn` share."""

import torch


class Twin(torch.nn.Module):
    """A module that calls a public function, or under TorchScript the op itself.

    TorchScript cannot compile the public functions, so `__prepare_scriptable__` settles the forms
    of the arguments first, into attributes that only the scripted branch of `forward` reads.
    """

    def _changed(self, **defaults: object) -> str:
        """The tail of a repr: the options that do not have their defaults. One may be an array."""
        options = {name: getattr(self, name) for name in defaults}
        return "".join(f", {k}={v!r}" for k, v in options.items() if repr(v) != repr(defaults[k]))


def window_sides(shape: list[int], window: list[list[int]]) -> list[int]:
    """Return the padding, a pair for each dim, in the Python that TorchScript takes.

    `window` holds the kernel size, the dilation, the stride and, unless it is "same", the padding.
    """
    if len(window) > 3:
        return window[3]
    sides: list[int] = []
    for n, k, d, s in zip(shape[-len(window[0]) :], window[0], window[1], window[2]):  # noqa: B905
        total = max(d * (k - 1) - (n - 1) % max(s, 1), 0)
        sides += [total // 2, total - total // 2]
    return sides


def pad_order(sides: list[int]) -> list[int]:
    """Reorder a pair for each dim, outermost first, so that the last dim's comes first."""
    return [sides[len(sides) - 2 - i + 2 * (i % 2)] for i in range(len(sides))]
