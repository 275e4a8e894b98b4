"""Runs a user's function again and again, each time from the same state, and leaves no trace."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from ..._compat.modules import own_tensors, tree_leaves, tree_map_only


def seconds_of(call: Callable[[], object]) -> float:
    wait = torch.accelerator.synchronize if torch.accelerator.is_available() else lambda: None
    wait()
    start = perf_counter()
    call()
    wait()
    return perf_counter() - start


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


class _Watching(TorchFunctionMode):
    def __init__(self, see: Callable[[Tensor], None]) -> None:
        self.see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for x in _tensors((args, kwargs)):
            if x.is_leaf and x.requires_grad:
                self.see(x)
        return func(*args, **kwargs or {})


class Step:
    """As a context, it finds the state that `fn` uses, and on leaving puts the gradients back."""

    def __init__(self, fn: Callable[..., Any], args: Any, kwargs: Any, backward: bool) -> None:
        self.fn, self.given, self.backward = fn, (args, kwargs), backward
        self.modules: dict[nn.Module, tuple[bool, list[tuple[Any, dict[str, Any]]]]] = {}
        self.values: dict[Tensor, Tensor] = {}
        self.gradients: dict[Tensor, Tensor | None] = {}

    def _keep(self, x: Tensor) -> None:
        if nn.parameter.is_lazy(x):
            raise RuntimeError("compare: expected no lazy module. Call the model once first")
        if x not in self.values:
            self.values[x] = x  # or `_Watching` would come back here
            self.values[x] = x.detach().clone()
            if x.is_leaf:
                self.gradients[x], x.grad = x.grad, None

    def _keep_module(self, root: nn.Module, *_inputs: Any) -> None:
        for module in () if root in self.modules else root.modules():
            tables = [(table, dict(table)) for table in own_tensors(module)]
            self.modules.setdefault(module, (module.training, tables))
            for x in (*module.parameters(False), *module.buffers(False)):
                self._keep(x)

    def __enter__(self) -> "Step":
        """A callable may reach its state in any way, so one run notes each module as it is called,
        and each leaf as it is used."""
        with ExitStack() as undo:
            undo.push(self)
            for each in (self.fn, getattr(self.fn, "__self__", None), *tree_leaves(self.given)):
                if isinstance(each, nn.Module):
                    self._keep_module(each)
            with (
                warnings.catch_warnings(),
                torch.compiler.set_stance("force_eager"),
                register_module_forward_pre_hook(self._keep_module),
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
        for module, (training, tables) in self.modules.items():
            module.training = training
            for table, entries in tables:
                table.update(entries)
        for x, value in self.values.items():
            # Through `data`, so that a backward pass that the user has yet to run sees no change.
            if x.shape != value.shape:
                x.data = value.clone()
            elif x.layout is not torch.strided or not torch.equal(x, value):
                x.data.copy_(value)
        for x in self.gradients:
            x.grad = None

    @contextmanager
    def _fresh_arguments(self) -> Iterator[Any]:
        def copy(x: Tensor) -> Tensor:
            return x.detach().clone().requires_grad_(x.requires_grad)

        states = random.getstate(), np.random.get_state()
        try:
            with (
                torch.random.fork_rng(),
                torch.set_grad_enabled(self.backward or torch.is_grad_enabled()),
            ):
                yield tree_map_only(Tensor, copy, self.given)
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            self._restore()

    def _run(self, args: Any, kwargs: Any) -> list[Tensor]:
        results = _tensors(self.fn(*args, **kwargs))
        if self.backward:
            if not (roots := [x for x in results if x.requires_grad]):
                raise RuntimeError(
                    "compare: expected a result that requires a gradient, since backward is True. "
                    "A function with no parameters needs an argument that requires one"
                )
            torch.autograd.backward(roots, [x.detach() for x in roots])
        return results

    def results(self) -> list[Tensor]:
        """With the gradients after them."""
        with self._fresh_arguments() as given:
            results = self._run(*given)
            gradients = [x.grad for x in (*_tensors(given), *self.gradients) if x.is_leaf]
            return [x.detach().clone() for x in (*results, *gradients) if x is not None]

    def seconds(self) -> float:
        with self._fresh_arguments() as given:
            return seconds_of(lambda: self._run(*given))
