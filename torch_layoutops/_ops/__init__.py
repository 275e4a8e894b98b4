"""The ops of torch.ops.layoutops. Importing this registers them."""

from . import fold, pad, reorder

__all__ = ["fold", "pad", "reorder"]
