"""patch(): switches the overrides on for every thread, for as long as a handle holds them."""

import os
import threading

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
    """Make `F.fold`, `F.unfold` and `F.pad`, but for its constant mode, run our kernels everywhere.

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
