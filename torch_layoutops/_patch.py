"""Format version 1 pickled a patched `F.pad`, `F.fold` or `F.unfold` under this module's name."""

from torch.nn.functional import fold, pad, unfold

__all__ = ["fold", "pad", "unfold"]
