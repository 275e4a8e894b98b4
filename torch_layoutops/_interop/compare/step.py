"""Runs a user's function again and again, each time from the same state, and leaves no trace."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from ..._compat.modules import member_tables, tree_leaves, tree_map_only

_ABSENT = object()


def seconds_of(call: Callable[[], object]) -> float:
    wait = torch.accelerator.synchronize if torch.accelerator.is_available() else lambda: None
    wait()
    start = perf_counter()
    call()
    wait()
    return perf_counter() - start


def _results(tree: Any) -> Iterator[Tensor]:
    """Yield the tensors, arrays and floats in what a function returned, as tensors."""
    for x in tree_leaves(tree):
        if isinstance(x, Tensor):
            yield x
        elif isinstance(x, (float, np.generic, np.ndarray)) and np.asarray(x).dtype.kind in "biufc":
            yield torch.from_numpy(np.require(np.asarray(x), requirements=["C", "W"]))
        elif is_dataclass(x):
            yield from _results([getattr(x, field.name, None) for field in fields(x)])


def _changes(copies: list[tuple[Any, dict[str, Any]]]) -> Iterator[tuple[Any, str, Any]]:
    """Yield the table, the name and the old value of each entry that differs from its copy."""
    for table, before in copies:
        now = dict(table.items())
        for name in [*before, *now.keys() - before.keys()]:
            if now.get(name, _ABSENT) is not before.get(name, _ABSENT):
                yield table, name, before.get(name, _ABSENT)


class _Watching(TorchFunctionMode):
    def __init__(self, see: Callable[[Tensor], None]) -> None:
        self.see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for x in tree_leaves((args, kwargs)):
            if isinstance(x, Tensor) and x.is_leaf and x.requires_grad:
                self.see(x)
        return func(*args, **kwargs or {})


class Step:
    """A context that finds the state which `fn` uses, and puts that back after each run."""

    def __init__(self, fn: Callable[..., Any], args: Any, kwargs: Any, backward: bool) -> None:
        self.fn, self.given, self.backward = fn, (args, kwargs), backward
        # For each module: the module whose call must end first, or None, and copies of its tables.
        self.watched: dict[nn.Module, tuple[Any, list[tuple[Any, dict[str, Any]]]]] = {}
        self.changes: list[tuple[Any, str, Any]] = []
        self.values: dict[Tensor, Tensor] = {}
        self.gradients: dict[Tensor, Tensor | None] = {}

    def _keep(self, x: Tensor) -> None:
        if nn.parameter.is_lazy(x):
            raise RuntimeError("compare: expected no lazy module. Call the model once first")
        if x not in self.values and torch.func.debug_unwrap(x) is x:  # not a transform's own
            self.values[x] = x  # or `_Watching` would come back here
            self.values[x] = x.detach().clone()
            if x.is_leaf:
                self.gradients[x], x.grad = x.grad, None

    def _watch(self, root: nn.Module, until: nn.Module | None) -> None:
        for module in [each for each in root.modules() if each not in self.watched]:
            copies = [(table, dict(table.items())) for table in member_tables(module)]
            self.watched[module] = until, copies
            for x in (*module.parameters(False), *module.buffers(False)):
                self._keep(x)

    def _end_watch(self, called: nn.Module, *_: Any) -> None:
        """Undo only the call's own changes: the caller may have swapped members just for it."""
        for module in [each for each, (until, _) in self.watched.items() if until is called]:
            self.changes += _changes(self.watched.pop(module)[1])

    def __enter__(self) -> "Step":
        """A callable may reach its state in any way, so one run notes each module as it is called,
        and each leaf as it is used."""
        with ExitStack() as undo:
            undo.push(self)
            for each in (self.fn, getattr(self.fn, "__self__", None), *tree_leaves(self.given)):
                if isinstance(each, nn.Module):
                    self._watch(each, None)
            with (
                warnings.catch_warnings(),
                torch.compiler.set_stance("force_eager"),
                register_module_forward_pre_hook(lambda module, _: self._watch(module, module)),
                register_module_forward_hook(self._end_watch, always_call=True),
                _Watching(self._keep),
            ):
                warnings.filterwarnings("ignore", ".*global hooks")
                self.seconds()
            undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        for x, gradient in self.gradients.items():
            x.grad = gradient

    def _restore(self) -> None:
        pending = [each for _, copies in self.watched.values() for each in _changes(copies)]
        for table, name, value in reversed(self.changes + pending):
            if value is _ABSENT:
                table.pop(name, None)
            else:
                table[name] = value
        for x, value in self.values.items():
            # Through `data`, so that a backward pass that the user has yet to run sees no change.
            if x.shape != value.shape:
                x.data = value.clone()
            elif x.layout is not torch.strided or not torch.equal(x, value):
                x.data.copy_(value)
        for x in self.gradients:
            x.grad = None

    @contextmanager
    def _fresh_arguments(self) -> Iterator[tuple[Any, list[Tensor]]]:
        """Give copies of the arguments, and the leaves that collect their gradients."""
        leaves: list[Tensor] = []

        @cache  # a tensor that is given twice is still one tensor
        def copy(x: Tensor) -> Tensor:
            leaves.append(x.detach().clone().requires_grad_(x.requires_grad))
            return leaves[-1] if x.is_leaf else leaves[-1].clone()  # which may be changed in place

        states = random.getstate(), np.random.get_state()
        try:
            with (
                torch.random.fork_rng(),
                torch.set_grad_enabled(self.backward or torch.is_grad_enabled()),
            ):
                yield tree_map_only(Tensor, copy, self.given), leaves
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            self._restore()

    def _run(self, args: Any, kwargs: Any) -> list[Tensor]:
        results = [*_results(self.fn(*args, **kwargs))]
        if self.backward:
            if not (roots := [x for x in results if x.requires_grad]):
                raise RuntimeError(
                    "compare: expected a result that requires a gradient, since backward is True. "
                    "A function with no parameters needs an argument that requires one"
                )
            torch.autograd.backward(roots, [x.detach() for x in roots])
        return results

    def results(self) -> list[Tensor]:
        """Run one step, and return its results followed by its gradients."""
        with self._fresh_arguments() as (given, leaves):
            results = self._run(*given)
            gradients = [x.grad for x in (*leaves, *self.gradients) if x.is_leaf]
            return [x.detach().clone() for x in (*results, *gradients) if x is not None]

    def seconds(self) -> float:
        with self._fresh_arguments() as (given, _):
            return seconds_of(lambda: self._run(*given))
