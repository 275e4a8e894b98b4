"""A tiling struct packed by Python reads back the same through its generated C++ twin."""

import subprocess
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated

import pytest

from torch_layoutops._backends.ascend.common.chips import chip_named
from torch_layoutops._backends.ascend.common.records import F32, I32, I64, U32, Struct, cpp_header

MAX_STEPS = 3


@dataclass(frozen=True)
class Step(Struct):
    count: U32
    stride: I64


@dataclass(frozen=True)
class Walk(Struct):
    sign: I32
    steps: Annotated[tuple[Step, ...], MAX_STEPS]
    scale: F32
    masks: Annotated[tuple[I64, ...], 2]


def test_cpp_reads_what_python_packs(tmp_path):
    (tmp_path / "main.cpp").write_text(
        cpp_header(sys.modules[__name__]).replace("#pragma once", "#include <iostream>")
        + """int main() {
          layoutops::Walk w;
          std::cin.read(reinterpret_cast<char*>(&w), sizeof(w));
          std::cout << layoutops::kMaxSteps << ' ' << w.sign << ' ' << w.scale << ' ' << w.masks[1];
          for (auto step : w.steps) std::cout << ' ' << step.count << ' ' << step.stride;
        }"""
    )
    subprocess.run(["g++", "-std=c++17", "main.cpp"], cwd=tmp_path, check=True)
    walk = Walk(-1, (Step(2**32 - 1, -(2**40)), Step(7, 8)), 0.5, (0, 2**63 - 1))
    read = subprocess.check_output([tmp_path / "a.out"], input=bytes(walk))
    assert read.decode() == f"3 -1 0.5 {2**63 - 1} {2**32 - 1} {-(2**40)} 7 8 0 0"


def test_the_build_refuses_a_struct_that_a_kernel_s_arguments_cannot_hold():
    module = ModuleType(__name__)
    module.Large = dataclass(frozen=True)(
        type("Large", (Struct,), {"__annotations__": {"a": Annotated[tuple[I64, ...], 511]}})
    )
    with pytest.raises(ValueError, match="Large takes 4088 bytes"):
        cpp_header(module)


@pytest.mark.parametrize("step", [Step(-1, 0), Step(2**32, 0), Step(0, 2**63)])
def test_a_value_that_does_not_fit_is_refused(step):
    with pytest.raises(RuntimeError, match=r"field of Step\(.* must fit"):
        bytes(Walk(0, (step,), 0.0, ()))


@pytest.mark.parametrize(
    ("soc", "arch", "cores"),
    [
        ("Ascend910B2C", "dav-2201", 48),
        ("Ascend910B4-1", "dav-2201", 40),
        ("Ascend910_9391", "dav-2201", 48),
        ("Ascend910_9372", "dav-2201", 40),
        ("Ascend950PR_9599", "dav-3510", 64),
    ],
)
def test_chips_by_name(soc, arch, cores):
    assert (chip_named(soc).arch, chip_named(soc).vector_cores) == (arch, cores)
    assert chip_named(soc, 56).vector_cores == 56


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910A", "Ascend910B"])
def test_other_chips_are_refused(soc):
    with pytest.raises(RuntimeError, match=soc):
        chip_named(soc)
