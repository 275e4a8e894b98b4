"""The emulator catches what it claims to, keeps the chip's quirks, and counts right."""

import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch

import torch_layoutops as lo
from torch_layoutops._backends.ascend.common.records import I32, I64, Launch, Struct

SOC = os.environ.get("NPU_SIM_SOC")
if SOC is None:
    pytest.skip("test_suite.py runs these under the emulator", allow_module_level=True)

import npu_sim  # noqa: E402

from torch_layoutops._backends.ascend import runtime  # noqa: E402

ELEMS = 64  # a block


@dataclass(frozen=True)
class Variant(Struct):
    variant: I32


def launch(plan, src, dst):
    runtime.bind((plan,), src.device)(src, dst)


def run(kernel, variant, x=None):
    x = torch.ones(2 * ELEMS) if x is None else x
    out = torch.empty(x.shape, device="npu")
    launch(Launch(kernel, x.numel() // ELEMS, Variant(variant)), x.npu(), out)
    torch.npu.synchronize()
    return out.cpu()


RULES = {
    "misaligned_vector_operand": "misaligned",
    "misaligned_dma_row": "misaligned",
    "misaligned_gather_offset": "misaligned",
    "buffers_exceed_ub": "UB overflow",
    "write_past_a_buffer": "UB overflow",
    "gather_past_a_buffer": "UB overflow",
    "too_many_rows": "field out of range: the blockCount",
    "padding_over_a_block": "field out of range: the padding",
    "empty_vector_op": "field out of range: the count",
    "unrounded_bfloat_cast": "field out of range: the round mode",
    "read_past_the_input": "GM out of bounds: bytes 260 to 516 of an input of 512",
    "write_before_the_output": "GM out of bounds: bytes -4 to 252 of an output",
    "uninitialised_through_arithmetic": "uninitialised: byte 252",
    "uninitialised_through_gather": "uninitialised: byte 224",
    "uninitialised_dma_padding": "uninitialised: byte 252",
    "count_rounded_down": "never written: output byte 224",
    "two_cores_write_one_byte": "written twice: output byte 256",
    "compute_before_load": "hazard: Adds on V reads .* MTE2 wrote",
    "store_before_compute": "hazard: .* on MTE3 reads .* V wrote",
    "reload_before_store": "hazard: .* on MTE2 writes .* MTE3 read",
    "flag_set_too_early": "hazard: .* on MTE3 reads .* MTE2 wrote",
    "two_loads_one_destination": "hazard: .* on MTE2 writes .* MTE2 wrote",
    "scalar_read_before_load": "hazard: GetValue on S reads .* MTE2 wrote",
    "compute_on_a_bound_queue": "hazard: Adds on V reads .* MTE2 wrote",
    "queue_runs_dry": "queue: AllocTensor",
    "wait_without_set": "flag: V_S 1 is not set",
    "flag_left_set": "flag: V_S is left set",
    "partial_overlap": "overlap",
    "chained_repeats": "overlap",
}


@pytest.mark.parametrize("kernel", RULES)
def test_a_kernel_fails_only_once_it_breaks_the_rule(kernel):
    assert torch.equal(run(kernel, 0), torch.ones(2 * ELEMS))
    with pytest.raises(RuntimeError, match=f"npu_sim: {RULES[kernel]}"):
        run(kernel, 1)


def test_only_the_950_orders_vector_ops_by_itself():
    run("dependent_vector_ops", 0)
    if "950" in SOC:
        assert torch.equal(run("dependent_vector_ops", 1), torch.ones(2 * ELEMS))
    else:
        with pytest.raises(RuntimeError, match=r"hazard: Adds on V reads .* V wrote"):
            run("dependent_vector_ops", 1)


def test_a_fault_names_the_source_line():
    with pytest.raises(RuntimeError, match=r"rules\.asc:\d+"):
        run("write_past_a_buffer", 1)


@pytest.mark.skipif("libasan" not in os.environ.get("LD_PRELOAD", ""), reason="needs --sanitize")
@pytest.mark.parametrize(
    ("kernel", "report"),
    [("stack_overrun", "stack-buffer-overflow"), ("signed_overflow", "signed integer overflow")],
)
def test_the_sanitizers_stop_a_kernel(kernel, report):
    run(kernel, 0)
    program = f"from test_rules import run; run({kernel!r}, 1)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert done.returncode != 0
    assert report in done.stderr.decode()


def test_an_unpadded_tail_repeats_the_first_element():
    x = torch.arange(1.0, ELEMS + 1)
    assert run("short_row", 0, x)[-4:].tolist() == [61, 1, 1, 1]
    assert run("short_row", 1, x)[-4:].tolist() == [61, 0, 0, 0]


@pytest.mark.parametrize("stride", [0, 1])
def test_a_lone_transpose_repeat_adds_its_stride(stride):
    square = torch.arange(512, dtype=torch.int16).view(32, 16)[stride : stride + 16]
    result = run("lone_transpose_repeat", stride, torch.ones(ELEMS)).view(torch.int16)
    assert torch.equal(result.view(8, 16), square.T[:8])


@pytest.mark.parametrize(("variant", "dtype"), [(0, torch.float16), (1, torch.bfloat16)])
def test_casts_round_as_torch_does(variant, dtype):
    # Every value of the type, the tie above it, and the floats on either side of that tie.
    values = torch.arange(2**16).to(torch.int16).view(dtype).double()
    ties = (values + values.roll(-1)).div(2).float()
    x = torch.cat([values.float(), ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])
    x[-4:] = torch.tensor([65519.996, 65520, 3.4e38, 1e-45])
    expected = x.to(dtype).float()
    torch.testing.assert_close(
        run("round_trip", variant, x), expected, rtol=0, atol=0, equal_nan=True
    )


def test_dma_counters():
    with npu_sim.counting() as counted:
        run("short_row", 0)
    times = {name: n for name, n in vars(counted).items() if name.endswith("cycles")}
    assert counted == npu_sim.Counters(
        **times,
        launches=1,
        queued_launches=counted.queued_launches,
        read_bytes=2 * 244,
        written_bytes=2 * 256,
        line_bytes=4 * 256,
        busiest_core_bytes=244 + 256,
        dma_instructions=4,
        dma_bytes=2 * (244 + 256),
    )


def test_launches_go_through_the_task_queue():
    with npu_sim.counting() as counted:
        run("short_row", 0)
    assert counted.queued_launches == int(os.environ.get("TASK_QUEUE_ENABLE") != "0")


def test_a_stream_that_nothing_waits_for_does_not_run():
    x, out = torch.ones(ELEMS).npu(), torch.zeros(ELEMS).npu()
    side = torch.npu.Stream()
    with torch.npu.stream(side):
        launch(Launch("partial_overlap", 1, Variant(0)), x, out)
    assert out.cpu().sum() == 0
    side.synchronize()
    assert out.cpu().sum() == ELEMS


def test_built_in_ops_are_counted_apart():
    x = torch.randn(4, 6, 8).npu()
    with npu_sim.counting() as dense:
        lo.circular_pad(x, (1, 1))
    with npu_sim.counting() as strided:
        lo.circular_pad(x[..., ::2], (1, 1))
    assert (dense.launches, dense.builtin_ops) == (1, 0)
    assert (strided.launches, strided.builtin_ops) == (1, 1)


@pytest.mark.filterwarnings("ignore:Cannot create tensor with internal format")
def test_any_other_built_in_op_fails():
    x = torch.ones(4).npu()
    with pytest.raises(RuntimeError, match="Add"):
        x + x
        torch.npu.synchronize()


def test_a_library_built_from_other_structs_is_refused():
    @dataclass(frozen=True)
    class Wider(Struct):
        variant: I64

    x = torch.ones(ELEMS).npu()
    for stale in (Launch("short_row", 1, Wider(0)), Launch("no_such_kernel", 1, Variant(0))):
        with pytest.raises(RuntimeError, match="reinstall"):
            launch(stale, x, x)
