"""Switches each CPU strategy and trick off in turn, and times the rows whose plan that changes.

One that costs under 10% on every row should go. The times are of the kernels alone.

python benchmarks/ablate.py [--rows REGEX] [--only REGEX]
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any
from unittest import mock

import torch
from ops import directions
from timing import interleaved
from torch import Tensor
from workloads import load

import torch_layoutops as lo
from torch_layoutops import _backends
from torch_layoutops._backends import cpu
from torch_layoutops._backends.cpu import core
from torch_layoutops._backends.cpu.strategies import STRATEGIES, tuned
from torch_layoutops._geometry.tasks import Task
from torch_layoutops._ops.launches import CACHE


def _never(*args: object) -> None:
    return None


TRICKS = {  # a name in cpu, and what switches it off
    "prefetching": ("job.prefetching", lambda step, *rest: step),
    "prefetching a pad's rows": ("tuning.RUNS_AHEAD_BYTES", 0),
    "whole rows of a pad": ("tuning.EDGE_BYTES", 0),
    "streaming tiles": ("lower.copies.streaming_extents", _never),
    "rereading tiles": ("lower.copies.rereading_extents", _never),
    "staging rows that thrash": ("lower.copies.thrashes", _never),
    "zips": ("lower.transposes._zip", _never),
    "sweeping along src": ("lower.transposes._along_src", lambda *args: False),
    "storing whole lines": ("lower.transposes._suits_lines", lambda *args: False),
    "zips of 8 and 16": ("lower.transposes._fills_lines", _never),
    "tables for nests": ("lower.element.by_unit", _never),
}


def _switches(kind: type[Task]) -> Iterator[tuple[str, Any]]:
    for off in STRATEGIES[kind][:-1]:
        rest = [each for each in STRATEGIES[kind] if each is not off]
        yield f"{kind.__name__}: {off.name}", mock.patch.dict(STRATEGIES, {kind: rest})
    yield (
        f"{kind.__name__}: all but the plain plan",
        mock.patch.dict(STRATEGIES, {kind: STRATEGIES[kind][-1:]}),
    )
    for name, (target, value) in TRICKS.items():
        yield name, mock.patch(f"torch_layoutops._backends.cpu.{target}", value)


def _task_of(call: Callable[[], Tensor]) -> tuple[Task, Tensor]:
    CACHE.clear()
    with mock.patch.object(_backends, "prepare", wraps=_backends.prepare) as prepare:
        call()
    return prepare.call_args.args[::2]


def _costs(task: Task, x: Tensor, only: str, rounds: int) -> dict[str, float]:
    def encoded() -> bytes:
        return tuned(cpu.job_for(task, x)).encoded

    plans, out = {"": encoded()}, x.new_empty(task.shape)
    for name, switch in _switches(type(task)):
        with switch:
            if re.search(only, name) and (other := encoded()) not in (plans[""], b""):
                plans[name] = other
    operands = x.data_ptr(), out.data_ptr(), bytes(32), torch.get_num_threads()
    rivals = {name: partial(core.kernels.run, each, *operands) for name, each in plans.items()}
    seconds = interleaved(rivals, rounds)
    return {name: seconds[name] / seconds[""] for name in plans if name}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="only the rows whose id matches this regex")
    parser.add_argument("--only", default="", help="only the switches whose name matches this")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if lo.backend_for(torch.empty(0)) != "cpu":
        parser.error("this needs the native CPU kernels")

    found = defaultdict(list)
    for row in (row for row in (*load(), *load("kinds")) if re.search(options.rows, row.id)):
        for direction, calls in directions(row, row.input(), compile_too=False):
            for name, cost in _costs(
                *_task_of(calls["ours"]), options.only, options.rounds
            ).items():
                found[name].append((cost, f"{row.id} {direction} {str(row.dtype)[6:]}"))
    print(f"Time without it over time with it, on {core.isa}.\n")
    print("| switched off | cases | mean | least | most | on |\n|---|--:|--:|--:|--:|---|")
    for name, costs in sorted(found.items()):
        mean, (most, row_name) = geometric_mean(cost for cost, _ in costs), max(costs)
        figures = " | ".join(f"{cost:.2f}" for cost in (mean, min(costs)[0], most))
        print(f"| {name} | {len(costs)} | {figures} | {row_name} |")


if __name__ == "__main__":
    main()
