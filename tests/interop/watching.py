"""Finds out which ops a piece of code ran, and whether two modules agree."""

import os
from collections import Counter
from pathlib import Path

import torch

import torch_layoutops as lo


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def environment(**variables):
    """For a child process, which must import the same copy of the package."""
    path = [str(Path(lo.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), **variables}


def ops_run(function, *args):
    """How often each op ran, by the profiler's name for it."""
    with torch.autograd.profiler.profile() as profile:
        function(*args)
    return Counter(event.name for event in profile.function_events)


def our_ops(names):
    return {name.removeprefix("layoutops::") for name in names if name.startswith("layoutops::")}


def ours_run(function, *args):
    return our_ops(ops_run(function, *args))


def assert_same_step(ours, stock, x):
    """The same output bits and strides, and the same gradients up to the order of a sum."""
    results = []
    for module in (ours, stock):
        leaf = x.detach().requires_grad_()
        out = module(leaf)
        weights = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
        results.append((out, torch.autograd.grad(out, [leaf, *module.parameters()], weights)))
    (out, grads), (expected, expected_grads) = results
    torch.testing.assert_close(out, expected, rtol=0, atol=0, check_stride=True)
    torch.testing.assert_close(grads, expected_grads)
