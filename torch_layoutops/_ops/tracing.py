"""torch.jit.trace, which hands out sizes as 0-d tensors so that it can follow them.

The tracer takes a custom op's ints as constants, and cannot record a list of bools at all. It does
follow tensors into a TorchScript function, so the op is called from one.
"""

import linecache
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._backends.aten.gathers import exporting_to_onnx
from .launches import Op, frozen

# TorchScript holds a memory format as its index here.
MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


@cache
def _scripted(name: str, parameters: str, arguments: str) -> Any:
    """Script a call of the op. A saved trace could not name a CompilationUnit's function."""
    lines = [
        f"def {name}(x{parameters}):\n",
        f"    return torch.ops.layoutops.{name}(x{arguments})\n",
    ]
    file = f"<layoutops::{name}(x{parameters}){arguments}>"
    linecache.cache[file] = 0, None, lines, file  # where TorchScript looks for the source
    scope = {"__name__": "torch_layoutops", "torch": torch, "Tensor": Tensor}
    exec(compile("".join(lines), file, "exec"), scope)
    return torch.jit.script(scope[name])


def unwarned() -> AbstractContextManager[Any]:
    """Silence the tracer's warnings, around code that reads sizes which it need not follow."""
    return _ignoring_warnings() if torch.jit.is_tracing() else nullcontext()


@contextmanager
def _ignoring_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        yield


def _type_name(value: Any) -> str:
    return "Tensor" if isinstance(value, Tensor) else type(value).__name__


def traced(op: Op, x: Tensor, *args: Any) -> Tensor:
    if exporting_to_onnx():
        with unwarned():  # the checks read sizes
            return op.decomposed(x, *args)
    values = [*args[: op.tensor_count - 1]]
    arguments = "".join(f", v{i + 1}" for i in range(len(values)))

    def spell(value: Any) -> str:
        if isinstance(value, tuple) and value:
            return f"[{', '.join(map(spell, value))}]"
        if value is None or isinstance(value, tuple):
            return "None" if value is None else "[]"
        if isinstance(value, torch.dtype):
            return str(value)
        values.append(MEMORY_FORMATS.index(value) if type(value) is torch.memory_format else value)
        return f"int(v{len(values)})" if isinstance(value, Tensor) else f"v{len(values)}"

    arguments += "".join(f", {spell(arg)}" for arg in frozen(args[len(values) :]))
    parameters = "".join(f", v{i}: {_type_name(v)}" for i, v in enumerate(values, 1))
    return _scripted(op.name, parameters, arguments)(x, *values)


def run(op: Op, x: Tensor, *args: Any) -> Tensor:
    return traced(op, x, *args) if torch.jit.is_tracing() else op(x, *args)
