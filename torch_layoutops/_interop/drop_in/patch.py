"""patch(): switches the overrides on for every thread, for as long as a handle holds them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from . import dynamo, overrides

_handles: set["Patch"] = set()
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Patch:
    """What `patch()` returns. The patch lasts until every handle is undone, in any order."""

    def undo(self) -> None:
        """Give up this handle's hold on the patch. A second call does nothing."""
        with _lock:
            _handles.discard(self)
            if not _handles:
                overrides.everywhere = False
                overrides.remove_if_safe()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch() -> Patch:
    """Run our kernels for `F.fold`, `F.unfold`, `F.pad` but for its constant mode, `pixel_shuffle`,
    `pixel_unshuffle` and the gradient of `Tensor.unfold`.

    That holds in every thread, until `undo()` on the result or the end of a `with`. Patches nest.
    No name is rebound, so it makes no difference how or when those functions were imported.
    """
    handle = Patch()
    with _lock:
        dynamo.follow_patches()
        overrides.install()
        overrides.everywhere = True
        _handles.add(handle)
    return handle


@contextmanager
def suspended() -> Iterator[None]:
    """Stock runs inside it, whatever handles are held outside."""
    with _lock:
        held = set(_handles)
        for handle in held:
            handle.undo()
    try:
        yield
    finally:
        if held:
            with patch():
                _handles.update(held)
