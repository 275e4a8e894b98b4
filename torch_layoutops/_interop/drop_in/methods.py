"""Overrides a method on one module, and leaves its class alone.

A plain bound method in a module's `__dict__` would keep the weights alive until a collection, and
a deep copy of a closure would go on calling the original. These overrides do neither.
"""

import copy
import operator
import weakref
from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.nn import Module

from ..._compat.compilers import INLINE_INSTEAD

Overrides = dict[str, Callable[..., Any]]  # by name. Each gets the module as its first argument


class _Owner:
    """The `__self__` of an override. It copies and pickles as its module."""

    def __init__(self, module: Module) -> None:
        self.kind, self.state = type(module), vars(module)
        # The state holds the overrides, which hold the state. The module's death ends that cycle.
        self.reference = weakref.ref(module, partial(_release, self.state))

    def module(self) -> Module:
        module = self.reference()
        if module is None:  # someone kept only the method, which must work as a bound one would
            module = object.__new__(self.kind)
            module.__dict__ = self.state
        return module

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Owner":
        for method in filter(is_override, self.state.values()):
            vars(method.__func__).pop(INLINE_INSTEAD, None)  # the copy's method shares the function
        return _Owner(copy.deepcopy(self.module(), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.module(),), 0)


def is_override(value: object) -> bool:
    return isinstance(value, MethodType) and isinstance(value.__self__, _Owner)


def _release(
    state: dict[str, Any], _: object, method: Any = MethodType, owner: Any = _Owner
) -> None:
    """Drop a dead module's overrides. This reads no global, since at exit those may be gone."""
    for name, value in [*state.items()]:
        if value.__class__ is method and value.__self__.__class__ is owner:
            del state[name]


def _dressed_as(stock: Any, _override: Callable[..., Any]) -> Any:
    """`inspect` and TorchScript find `stock`'s signature, source and globals on the result."""

    def method(owner: _Owner, /, *args: Any, **kwargs: Any) -> Any:
        return _override(owner.module(), *args, **kwargs)

    scope = getattr(stock, "__globals__", {})
    return update_wrapper(FunctionType(method.__code__, scope, closure=method.__closure__), stock)


def _bound(function: Callable[..., Any], owner: _Owner) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(owner.module(), *args, **kwargs)


def override(module: Module, functions: Overrides) -> None:
    """Put the functions on the instance. They replace our earlier overrides, but nobody else's."""
    owner = _Owner(module)
    for name, function in functions.items():
        method = MethodType(_dressed_as(getattr(type(module), name, function), function), owner)
        if torch.__version__ < "2.8":  # whose Dynamo cannot follow a method to another `__self__`
            vars(method.__func__)[INLINE_INSTEAD] = _bound(function, owner)
        if is_override(vars(module).setdefault(name, method)):
            vars(module)[name] = method
