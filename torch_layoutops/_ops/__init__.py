"""The ops of torch.ops.layoutops. Importing this registers them."""

from . import fold, pad, pixels, reorder

__all__ = ["fold", "pad", "pixels", "reorder"]
