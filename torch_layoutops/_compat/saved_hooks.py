"""Whether hooks on saved tensors are on in this thread, as they are inside a checkpoint.

A checkpoint pairs what its recomputation saves with what its forward pass saved by their order
alone. Its hooks are on during both, so a choice that follows them comes out the same in both.

Read `are_on` and `may_recompute` as attributes of this module. They are worked out on each
read, and Dynamo guards on them as it does on any module's attribute.
"""

from typing import Any

from torch.autograd.graph import disable_saved_tensors_hooks

from .autograd import top_saved_tensors_hooks


def innermost() -> Any:
    """The hook that packs, or None. Torch 2.7 only lets it be known that there is one: True."""
    if top_saved_tensors_hooks:
        hooks = top_saved_tensors_hooks(True)
        return hooks and hooks[0]
    try:
        with disable_saved_tensors_hooks("raises if there are any"):
            return None
    except RuntimeError:
        return True


def may_hide_changes() -> bool:
    """Torch checks no packed tensor for changes in place. One of its own hooks copies it first."""
    hook = innermost()
    return hook is not None and "_swap_with_cloned" not in getattr(hook, "__qualname__", "")


def __getattr__(name: str) -> bool:
    if name == "are_on":
        return innermost() is not None
    if name == "may_recompute":
        hook = innermost()
        return hook is True or getattr(hook, "__module__", None) == "torch.utils.checkpoint"
    raise AttributeError(name)
