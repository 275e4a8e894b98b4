"""Autocast for the ops that multiply, which it treats as it does `matmul`."""

from typing import Any

import torch

KEYS = "AutocastCPU", "AutocastCUDA", "AutocastXPU", "AutocastMPS", "AutocastPrivateUse1"


def autocast(*tensors: Any) -> list[Any]:
    """Cast the tensors as autocast would, if it is on. Any but the first may be None."""
    device = "cpu" if tensors[0].is_cpu else tensors[0].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return list(tensors)
    dtype = torch.get_autocast_dtype(device)
    cast = [x is not None and x.is_floating_point() and x.dtype != torch.float64 for x in tensors]
    return [x.to(dtype) if wanted else x for x, wanted in zip(tensors, cast, strict=True)]
