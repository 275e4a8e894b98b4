"""torch.fx.symbolic_trace, which has no sizes to give, so a public function is recorded whole."""

import inspect
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.fx.node import map_aggregate


def _proxy(*values: Any) -> Proxy | None:
    if is_dynamo_compiling():
        return None
    leaves: list[Any] = []
    map_aggregate(values, leaves.append)
    return next((leaf for leaf in leaves if isinstance(leaf, Proxy)), None)


def has_proxy(*values: Any) -> bool:
    return _proxy(*values) is not None


def recorded(function: Callable[..., Any], input: Any, given: tuple[Any, ...]) -> Any:
    """A proxy for the call if any argument holds one, else None. `given` is all after `input`."""
    proxy = _proxy(input, given)
    if proxy is None:
        return None
    _, *names = inspect.signature(function).parameters
    keywords = dict(zip(names, given, strict=True))
    return proxy.tracer.create_proxy("call_function", function, (input,), keywords)
