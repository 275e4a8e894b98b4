"""What only the stand-in runtime can stage or count: rejected launches, and who launched what."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops.__main__ import main
from torch_layoutops._self_check import cases

if "NPU_SIM_SOC" not in os.environ:
    pytest.skip("test_suite.py runs these under the emulator", allow_module_level=True)

import npu_sim

REJECTED = """
import npu_sim, torch
import torch_layoutops as lo

x = torch.ones(4, 8).npu()
for rejected in (True, False, False, True, False):
    npu_sim.leave_an_error()  # someone else's, which must not be taken for ours
    if rejected:
        npu_sim.reject_next_launch()
    try:
        print("outcome:", lo.transdata(x, "ND", "FRACTAL_NZ").cpu().sum().item())
    except RuntimeError as error:
        print("outcome:", " ".join(str(error).split()))
"""


@pytest.mark.parametrize("queue", ["0", "1"])
def test_a_rejected_launch_raises_with_the_kernel_s_name(queue):
    environment = os.environ | {"TASK_QUEUE_ENABLE": queue}
    done = subprocess.run(
        [sys.executable, "-c", REJECTED], env=environment, capture_output=True, text=True
    )
    first, accepted, repeated, rejected, after = re.findall("outcome: (.*)", done.stdout)
    assert "launching reorder_b32 failed: the runtime rejected it with error 507027" in first
    assert accepted == repeated == "32.0"
    assert "layoutops_reorder_b32" in rejected
    if queue == "0":
        assert "507027" in rejected
        assert after == "32.0"
    else:
        assert "rejected an earlier launch of layoutops_reorder_b32" in after


def test_a_capture_refuses_what_the_vendor_forbids():
    x = torch.ones(4).npu()
    with torch.npu.graph(torch.npu.NPUGraph()):
        for illegal in (torch.npu.synchronize, torch.npu.mem_get_info):
            with pytest.raises(RuntimeError, match="107027"):
                illegal()
        lo.circular_pad(x, (1, 1))


def test_casts_take_one_launch_and_views_none():
    def count(call):
        with npu_sim.counting() as counted:
            call()
        return counted.launches, counted.builtin_ops

    x = torch.randn(3, 45, 21).half().npu()
    tagged = lo.npu.format_cast(x, 29)
    for source in (x, x.mT, x[:, ::2, 1:], x[:1].expand(3, -1, -1), tagged):
        assert count(lambda source=source: lo.npu.format_cast(source, 29)) == (1, 0)
    assert count(lambda: lo.npu.format_cast(x, 29, out=tagged)) == (1, 0)
    assert count(lambda: lo.transdata(tagged, 29, "ND")) == (1, 0)
    assert count(lambda: lo.circular_pad(tagged, (1, 1))) == (2, 0)
    assert count(lambda: lo.npu.from_packed(lo.npu.as_packed(tagged), 29, x.shape)) == (0, 0)


@pytest.mark.filterwarnings("ignore:Cannot create tensor with internal format")
def test_the_self_check_runs_every_kernel(capsys):
    symbols = subprocess.check_output(
        ["nm", "-D", os.environ["LAYOUTOPS_ASCEND_LIBRARY"]], text=True
    )
    stems = "col2im|im2col|lanes|pad|pixels|reorder"
    ours = set(re.findall(rf"layoutops_kernel_((?:{stems})_\w+)", symbols))
    npu_sim.kernels_launched.clear()
    assert main(["check", "--device", "npu", "--repeats", "0"]) == 0
    assert npu_sim.kernels_launched == ours
    block = capsys.readouterr().out.split("```text")[1]
    for fact in ("torch_npu 2.", f"CANN {os.environ['NPU_SIM_CANN']}", os.environ["NPU_SIM_SOC"]):
        assert fact in block


def test_the_self_check_times_each_kernel_that_can_take_a_case(monkeypatch, tmp_path):
    case = next(case for case in cases.OTHER_KERNELS if case.name == "unfold_small")
    monkeypatch.setattr("torch_layoutops.__main__._calls", lambda *_: [(case, torch.float32)])
    file = tmp_path / "timings.json"
    assert main(["check", "--device", "npu", "--repeats", "1", "--output", str(file)]) == 0
    rows = json.loads(file.read_text())["timings"]
    forced = {(row["pass"], row["kernel"]) for row in rows if row["forced"]}
    assert forced >= {("forward", "im2col_b32"), ("backward", "col2im_f32")}
    assert forced >= {("forward", "lanes_b32"), ("backward", "lanes_b32")}
    assert [row["pass"] for row in rows if not row["forced"]] == ["forward", "backward"]
    assert all(row["seconds"] > 0 < row["estimated_cycles"] for row in rows)
