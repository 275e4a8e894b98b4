"""Times each Ascend kernel that can take a case, so that one run can correct the prices."""

import os
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch

from .._backends.ascend.choice import KERNELS
from .._backends.ascend.runtime import noting_launches
from .._ops.launches import CACHE
from .cases import Case
from .compare import compare

_TIMES = "seconds", "copy_seconds", "stock_seconds"


def timings(
    calls: Iterable[tuple[Case, torch.dtype]], device: torch.device, turns: int
) -> Iterator[dict[str, Any]]:
    """A row for each pass and kernel, and one for the kernel that is chosen when none is forced."""
    for case, dtype in calls:
        for forced in ("", *KERNELS):
            variables = mock.patch.dict(os.environ, LAYOUTOPS_ASCEND_KERNEL=forced)
            # Backward would plan on another thread, whose launches are not noted.
            one_thread = torch.autograd.set_multithreading_enabled(False)
            no_plans = mock.patch.dict(CACHE, clear=True)
            with variables, one_thread, no_plans, noting_launches() as noted:
                for name, verdict, _, seconds in compare(case, dtype, device, turns):
                    if noted and forced in ("", noted[-1].chosen[0]):
                        yield {
                            "case": case.name,
                            "shape": case.shape,
                            "dtype": str(dtype).removeprefix("torch."),
                            "pass": name,
                            "kernel": noted[-1].kernel,
                            "forced": bool(forced),
                            "result": verdict,
                            "estimated_cycles": round(noted[-1].chosen[1]),
                            **dict(zip(_TIMES, seconds, strict=False)),
                        }
                    noted.clear()
