"""Times every workload beside stock torch, torch.compile and the floor: `neg` on as many bytes.

python benchmarks/ops.py [--device cpu] [--rows REGEX] [--set NAME] [--no-compile] [--chart FILE]
"""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch
from timing import interleaved
from torch import Tensor
from workloads import Op, Workload, load, stock_unpack

import torch_layoutops as lo

LARGE_BYTES = 4 << 20
Calls = dict[str, Callable[[], Tensor]]


class Result(NamedTuple):
    workload: Workload
    direction: str
    traffic_bytes: int
    seconds: dict[str, float]

    def ratio(self, name: str, to: str = "floor") -> float:
        return self.seconds[name] / self.seconds[to]

    def __str__(self) -> str:
        return (
            f"{self.workload.id} {self.direction} {str(self.workload.dtype).removeprefix('torch.')}"
        )


def _rivals(ours: Op, stock: Op, compile_too: bool) -> dict[str, Op]:
    torch.compiler.reset()  # or the rows would exhaust one function's recompilations
    compiled = {"compile": torch.compile(stock, dynamic=False)} if compile_too else {}
    return {"ours": ours, "stock": stock, **compiled}


def _backward(op: Op, x: Tensor, grad: Tensor) -> Callable[[], Tensor]:
    leaf = x.detach().requires_grad_()
    out = op(leaf)
    return lambda: torch.autograd.grad(out, leaf, grad, retain_graph=True)[0]


def directions(workload: Workload, x: Tensor, compile_too: bool) -> Iterator[tuple[str, Calls]]:
    rivals = _rivals(workload.ours, workload.stock, compile_too)
    yield "forward", {name: partial(op, x) for name, op in rivals.items()}
    out = workload.ours(x)
    if workload.op != "transdata":
        yield "backward", {name: _backward(op, x, out) for name, op in rivals.items()}
        return
    # Its backward is the way back. Stock's gradient would be a lazy view, and int8 has none.
    src, dst, shape = workload.args["src"], workload.args["dst"], workload.shape
    ours = partial(lo.transdata, src=dst, dst=src, shape=shape)
    rivals = _rivals(ours, partial(stock_unpack, dst=dst, shape=shape), compile_too)
    yield "backward", {name: partial(op, out) for name, op in rivals.items()}


def _require_agreement(calls: Calls) -> None:
    ours, stock = calls["ours"]().float().cpu(), calls["stock"]().float().cpu()
    # Stock rounds half types after every addition, so only float32 can check a sum of many terms.
    torch.testing.assert_close(ours, stock, rtol=0, atol=0.03 * float(stock.abs().max()))


def measure(workload: Workload, device: str, rounds: int, compile_too: bool) -> Iterator[Result]:
    x = workload.input(device)
    traffic_bytes = x.nbytes + workload.ours(x).nbytes
    flat = torch.ones(traffic_bytes // 8, device=device)
    for direction, calls in directions(workload, x, compile_too):
        if workload.dtype == torch.float32 or traffic_bytes < 30 * x.nbytes:
            _require_agreement(calls)
        through_autograd = direction == "backward" and workload.op != "transdata"
        calls["floor"] = _backward(torch.neg, flat, flat) if through_autograd else flat.neg
        yield Result(workload, direction, traffic_bytes, interleaved(calls, rounds, device))


def _print_row(results: Sequence[Result], names: Sequence[str]) -> None:
    forward, backward = results
    cells = [forward.workload.id, str(forward).split()[-1], f"{forward.traffic_bytes / 2**20:.1f}"]
    cells += [f"{forward.ratio(name):.1f} / {backward.ratio(name):.1f}" for name in names]
    print("|", " | ".join(cells), "|", flush=True)


def _print_summary(results: Sequence[Result], names: Sequence[str]) -> None:
    large = [result for result in results if result.traffic_bytes >= LARGE_BYTES]
    print()
    for name in names if large else ():
        mean = geometric_mean(result.ratio(name) for result in large)
        print(f"- {name}, rows of 4 MiB and more: {mean:.2f} times the floor (geometric mean)")
    if large:
        worst = max(large, key=lambda result: result.ratio("ours"))
        over = sum(result.ratio("ours") > 4 for result in large)
        print(
            f"- {over} of those {len(large)} take over 4 times the floor; "
            f"the worst is {worst}, {worst.ratio('ours'):.1f}"
        )
    for peer in (name for name in names if name in ("stock", "compile")):
        mean = geometric_mean(result.ratio(peer, "ours") for result in results)
        worst = min(results, key=lambda result: result.ratio(peer, "ours"))
        losses = sum(result.ratio("ours", peer) > 1.1 for result in results)
        print(
            f"- all {len(results)}: {mean:.2f} times as fast as {peer}; {losses} lose by over 10%; "
            f"the worst is {worst}, {worst.ratio(peer, 'ours'):.2f}"
        )


def _draw(results: Sequence[Result], names: Sequence[str], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    rows = list(dict.fromkeys(result.workload.id for result in results))
    figure, panels = plt.subplots(
        1, 2, sharex=True, sharey=True, figsize=(10, 1.5 + len(rows) / 4), layout="constrained"
    )
    for panel, direction in zip(panels, ("forward", "backward"), strict=True):
        for color, name in enumerate(names):
            for wide in (True, False):
                shown = [
                    r
                    for r in results
                    if r.direction == direction and (r.workload.dtype.itemsize == 4) == wide
                ]
                panel.scatter(
                    [r.ratio(name) for r in shown],
                    [rows.index(r.workload.id) for r in shown],
                    edgecolors=f"C{color}",
                    facecolors=f"C{color}" if wide else "none",
                    label=name if wide and direction == "forward" else None,
                )
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=direction, xscale="log", xlabel="time / floor (filled: float32)")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(rows)), rows)
    panels[0].invert_yaxis()
    figure.legend(loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", default="", help="only the rows whose id matches this regex")
    parser.add_argument("--set", default="workloads", choices=["workloads", "kinds", "boundaries"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--chart", type=Path, help="draw the results to this file")
    options = parser.parse_args()
    if options.device.startswith("npu"):
        import torch_npu  # noqa: F401

    names = ["ours", "stock", *["compile"] * (not options.no_compile)]
    print("Time as a multiple of the floor's, forward / backward.\n")
    print(
        "| row | dtype | MiB |", " | ".join(names), "|\n|---|---" + "|--:" * (len(names) + 1) + "|"
    )
    results: list[Result] = []
    for workload in load(options.set):
        if re.search(options.rows, workload.id):
            results += measure(workload, options.device, options.rounds, not options.no_compile)
            _print_row(results[-2:], names)
    if not results:
        parser.error(f"no row matches {options.rows!r}")
    _print_summary(results, names)
    if options.chart:
        _draw(results, names, options.chart)


if __name__ == "__main__":
    main()
