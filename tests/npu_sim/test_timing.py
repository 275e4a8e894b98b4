"""The cycle model, against sums worked by hand and against the vendor's published profiles."""

import os
from dataclasses import dataclass

import pytest
import torch

from torch_layoutops._backends.ascend.common.records import U32, Launch, Struct

SOC = os.environ.get("NPU_SIM_SOC")
if SOC not in ("Ascend910B1", "Ascend950PR_9599"):
    pytest.skip("test_suite.py runs these under the emulator", allow_module_level=True)

import npu_sim  # noqa: E402

from torch_layoutops._backends.ascend import runtime  # noqa: E402

IS_A2 = SOC == "Ascend910B1"
CORES = 48 if IS_A2 else 64  # in the vendor's sample
only_a2 = pytest.mark.skipif(not IS_A2, reason="worked with A2's prices")


@dataclass(frozen=True)
class Probe(Struct):
    loads: U32 = 0
    rows: U32 = 1
    row_bytes: U32 = 32
    pitch_bytes: U32 = 32
    adds: U32 = 0
    apart_blocks: U32 = 8
    adds_wait: U32 = 0
    idle_turns: U32 = 0
    sums: U32 = 0


def counted(cores=1, **fields):
    probe = Probe(**fields)
    src = torch.ones(probe.rows * probe.pitch_bytes, dtype=torch.uint8).npu()
    with npu_sim.counting() as counters:
        runtime.bind((Launch("probe", cores, probe),), src.device)(
            src, torch.empty(8 * (cores + probe.sums), device="npu")
        )
    return counters


def cycles(cores=1, **fields):
    """Beyond those of the first fill and the last store. The first load may overlap that fill."""
    return pytest.approx(counted(cores, **fields).cycles - counted(cores).cycles, abs=25)


def row(size_bytes):
    return {"row_bytes": size_bytes, "pitch_bytes": size_bytes}


@only_a2
def test_a_lone_core_loads_as_fast_as_its_pipe():
    assert cycles(loads=10, **row(8192)) == 10 * (15.6 + (8192 + 11) / 25.8)
    assert counted(loads=10, **row(8192)).bound_by == "MTE2"


@only_a2
def test_all_cores_share_the_rate_of_gm():
    assert cycles(48, loads=10, **row(8192)) == 10 * (15.6 + 48 * (8192 + 11) / (1490 / 1.85))
    assert counted(48, loads=10, **row(8192)).bound_by == "GM"


@only_a2
def test_pipes_overlap_until_a_flag_orders_them():
    loading, adding = 5 * (15.6 + (8192 + 11) / 25.8), 20 * (23 + 64 * 1.32)
    work = {"loads": 5, "adds": 20, **row(8192)}
    issuing = counted(loads=5).scalar_cycles - counted().scalar_cycles  # before the first add
    assert cycles(**work) == max(loading, issuing + adding)
    assert cycles(**work, adds_wait=1) == loading + adding
    assert counted(**work).bound_by == "V"


def test_a_needless_scalar_loop_takes_time():
    """A turn of it counts, compares and jumps."""
    assert 2000 <= counted(idle_turns=1000).cycles - counted().cycles <= 3100
    assert counted(idle_turns=1000).bound_by == "S"


@only_a2
def test_the_scalar_time_of_the_vendor_s_add():
    """Its profiles give 26 cycles a turn on one core, and 39 on all."""
    each = (counted(sums=100, **row(3200)).scalar_cycles - counted().scalar_cycles) / 100
    assert 26 <= each <= 39, each


@only_a2
def test_blocks_beyond_the_cores_run_afterwards():
    once, twice = (counted(cores, adds=50) for cores in (CORES, CORES + 1))
    assert twice.cycles == pytest.approx(2 * once.cycles, rel=0.01)
    assert once.estimated_us == pytest.approx(once.cycles / 1850)


# The data_copy sample loads a matrix of 12288 by 12288 halves. Its microseconds on A2 and the 950:
@pytest.mark.parametrize(
    ("rows", "row_bytes", "pitch_bytes", "measured_us"),
    [
        (1, 128, 24576, (548.2, 881 * 1.65 / 1.8)),  # bound by the core, and that 950's was slower
        (64, 128, 24576, (220.8, 206.0)),
        (64, 2048, 24576, (202.7, 185.7)),
        (64, 2048, 24574, (302 / 1.17, 302 / 1.60)),  # A2's was not used to set any price
    ],
)
def test_the_vendor_s_loads(rows, row_bytes, pitch_bytes, measured_us):
    loads = max(2, 100 // rows)
    run = counted(CORES, loads=loads, rows=rows, row_bytes=row_bytes, pitch_bytes=pitch_bytes)
    us = run.estimated_us - counted(CORES).estimated_us
    scale = 12288 * 12288 * 2 / (CORES * loads * rows * row_bytes)
    # The model's cores run in step, so their lone rows all meet at GM. Real ones drift apart.
    assert us * scale == pytest.approx(measured_us[not IS_A2], rel=0.16 if rows == 1 else 0.07)


@only_a2
@pytest.mark.parametrize(("apart_blocks", "measured"), [(8, 88), (0, 154)])
def test_the_vendor_s_bank_conflict(apart_blocks, measured):
    """Its cost model, which gives the prices, is itself a fifth above the first profile."""
    each = counted(adds=100, apart_blocks=apart_blocks).cycles / 100
    assert 0.95 * measured <= each <= 1.25 * measured
