"""Checks every op against stock torch on each device, and times both beside a copy.

`check` goes through every kernel and dtype, and ends with a block to paste into a bug report. On an
NPU it also times each kernel that can take a case, and writes that to a file.
The exit status is 1 if any result is wrong.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import shorten

import torch

from . import _backends
from ._self_check import cases, host
from ._self_check.compare import compare

_ROW = "  {:<20} {:<9} {:<9} {:<9} {:>8} {:>8} {:>9} {:>9}"
_MOST_FAILURES, _DETAIL_WIDTH = 12, 400  # in the block, for each device


def _is_ascend(device: torch.device) -> bool:
    return _backends.for_device(device.type)[0] == "ascend"


def _calls(device: torch.device, thorough: bool) -> Iterator[tuple[cases.Case, torch.dtype]]:
    is_ascend = _is_ascend(device)
    # An op of several tensors has no Ascend kernel, so there it would check only torch_npu.
    each_op = [case for case in cases.EACH_OP if not (is_ascend and case.other_shapes)]
    if not thorough:
        return ((case, torch.float32) for case in each_op)
    every = *each_op, *cases.OTHER_KERNELS, *cases.NPU_ONLY * is_ascend
    return ((case, dtype) for case in every for dtype in case.dtypes)


def _times(seconds: Sequence[float]) -> list[str]:
    cells = [f"{value * 1e3:.3f}" for value in seconds]
    if len(seconds) == 3:
        return [*cells, f"{seconds[2] / seconds[0]:.1f}x"]
    return [*cells, "n/a", ""] if cells else [""] * 4


def _table(device: torch.device, thorough: bool, turns: int) -> tuple[int, list[str]]:
    """Prints a row for each pass. Returns their number, and a line for each that failed."""
    titles = ("ours ms", "copy ms", "stock ms", "speed-up") if turns else ("",) * 4
    print(_ROW.format("op", "dtype", "pass", "result", *titles).rstrip())
    rows, failures = 0, []
    for case, dtype in _calls(device, thorough):
        for name, verdict, detail, seconds in compare(case, dtype, device, turns):
            call = case.name, str(dtype).removeprefix("torch."), name
            print(_ROW.format(*call, verdict, *_times(seconds)).rstrip(), flush=True)
            rows += 1
            if verdict != "ok":
                failures.append(shorten(f"{' '.join(call)}: {verdict}: {detail}", _DETAIL_WIDTH))
    return rows, failures


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m torch_layoutops", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["check"])
    parser.add_argument(
        "--repeats", type=int, default=10, help="time the best of this many turns; 0 only checks"
    )
    parser.add_argument(
        "--device", help="only this one, such as npu:1; by default, one of each kind"
    )
    parser.add_argument("--output", type=Path, default="layoutops_timings.json", help="that file")
    args = parser.parse_args(argv)
    if args.repeats < 0:
        parser.error("--repeats must be 0 or more")
    devices = list(host.devices())
    if args.device is not None:
        kinds, (kind, _, index) = [d.type for d in devices], args.device.lower().partition(":")
        count = getattr(torch, kind).device_count() if kind in kinds else 0
        if (index or "0") not in map(str, range(count)):
            parser.error(f"no device {args.device} here; the kinds are {', '.join(kinds)}")
        devices = [torch.device(args.device.lower())]

    report, failed = list(host.versions()), False
    print(*report, sep="\n")
    for device in devices:
        print(f"\n{(description := host.describe(device))}")
        rows, failures = _table(device, args.command == "check", args.repeats)
        report += ["", description, f"{rows - len(failures)} of {rows} results are right"]
        report += failures[:_MOST_FAILURES]
        failed |= bool(failures)
        if args.command == "check" and args.repeats and _is_ascend(device):
            from ._self_check.kernels import timings

            timed = [*timings(_calls(device, True), device, args.repeats)]
            args.output.write_text(json.dumps({"report": report, "timings": timed}, indent=1))
            failed |= any(row["result"] != "ok" for row in timed)
            print(f"Each kernel's time is in {args.output}, beside its estimate.")
    print("\nSome results are WRONG." if failed else "\nAll results equal stock torch's.")
    print("For what your own model would gain, print torch_layoutops.compare(model, *inputs).")
    if args.command == "check" or failed:
        print("\nFor a bug report, paste this block:\n\n```text", *report, "```", sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
