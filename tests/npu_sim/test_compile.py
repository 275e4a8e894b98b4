"""What must not compile: a lost address space, and a dtype or an API that the chip lacks."""

import shutil
import subprocess

import emulator_build
import pytest
from emulator_build import ascend

A2, A950 = map(ascend.tiling_module("common.chips").chip_named, ("Ascend910B1", "Ascend950PR_9599"))

needs_clang = pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")


def errors(source, chip, compiler="g++"):
    flags = [
        "-std=c++17",
        *(["-DNPU_SIM_ADDRESS_SPACES"] if compiler == "clang++" else []),
    ]
    text = emulator_build.preprocess(
        [compiler], source, flags + emulator_build.kernel_includes(chip)
    )
    check = [compiler, "-std=c++17", "-fsyntax-only", "-w", "-xc++-cpp-output", "-"]
    return subprocess.run(check, input=text, capture_output=True, text=True).stderr


@pytest.fixture
def snippet(tmp_path):
    def write(body, header="kernel_operator.h"):
        (tmp_path / "snippet.asc").write_text(
            f'#include "kernel_operator.h"\n#include "{header}"\nusing namespace AscendC;\n'
            "template <typename T> LocalTensor<T> ub;\n"
            f"void Kernel(__gm__ uint8_t* gm, __ubuf__ float* local) {{ {body} }}\n"
        )
        return tmp_path / "snippet.asc"

    return write


@needs_clang
@pytest.mark.parametrize("chip", [A2, A950], ids=lambda chip: chip.arch)
def test_the_kernels_keep_their_address_spaces(chip):
    found = {source: errors(source, chip, "clang++") for source in ascend.kernel_sources()}
    assert found
    assert not any(found.values()), "\n".join(found.values())


@needs_clang
@pytest.mark.parametrize(
    ("template", "right", "wrong"),
    [
        ("{} uint8_t* p = gm;", "__gm__", ""),
        ("{} float* p = local;", "__ubuf__", ""),
        ("{} float* p = local;", "__ubuf__", "__gm__"),
        ("auto p = reinterpret_cast<{} float*>(gm);", "__gm__", ""),
        ("GlobalTensor<float>().SetGlobalBuffer(({} float*)gm);", "__gm__", ""),
    ],
)
def test_a_dropped_or_swapped_address_space_is_caught(snippet, template, right, wrong):
    assert errors(snippet(template.format(right)), A950, "clang++") == ""
    assert "error" in errors(snippet(template.format(wrong)), A950, "clang++")


@pytest.mark.parametrize(
    "body",
    [
        "Add(ub<bfloat16_t>, ub<bfloat16_t>, ub<bfloat16_t>, 16);",
        "Duplicate<uint8_t>(ub<uint8_t>, 0, 32);",
        "Gather(ub<uint8_t>, ub<uint8_t>, ub<uint32_t>, 0, 32);",
        "TransDataTo5HD<bfloat16_t>(nullptr, nullptr, {});",
    ],
    ids=lambda body: body.replace("<", "(").split("(")[0],
)
def test_dtypes_that_only_the_950_has(snippet, body):
    assert errors(snippet(body), A950) == ""
    assert "this chip lacks the dtype" in errors(snippet(body), A2)
