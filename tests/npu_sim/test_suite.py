"""Brings the NPU tests into a plain `pytest`, by running them under the emulator."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from emulator_build import HERE, ROOT

EVERYTHING = [
    "tests/ascend/kernels",
    *(f"tests/npu_sim/test_{name}.py" for name in ("rules", "runtime", "timing")),
    *(
        f"tests/interop/test_docs.py::test_examples_run[npu_{page}.md]"
        for page in ("formats", "emulator")
    ),
    "tests/released/test_stored.py::test_the_examples_of_its_manual_run[version_2/npu_formats.md]",
]
# A seeded sample of every kernel. docs/npu_emulator.md has the command for all of them.
SAMPLE = "random_geometries or random_shapes or many_tiles or side_stream or sanitizers"
SAMPLE += " or (test_lanes and 0)"
# They test the launcher and the drop-ins, which the chips share.
HOST_ONLY = "(task_queue or rejected or test_programs)"

RUNS = {
    "Ascend910B1": (["Ascend910B1"], EVERYTHING),
    "Ascend950PR_9599": (["Ascend950PR_9599"], [*EVERYTHING, "-k", f"not {HOST_ONLY}"]),
    "sanitized": (["--sanitize", "Ascend950PR_9599"], [*EVERYTHING, "-k", SAMPLE]),
    "Ascend910B4": (["Ascend910B4"], ["tests/ascend/kernels", "-k", "side_stream"]),
}


def emulate(config, options, tests):
    # A sanitizer's report would be lost if pytest captured the file descriptors.
    pytest_options = ["-q", "--device=npu", "--capture=sys", "-p", "no:cacheprovider"]
    pytest_options += ["--slow"] * config.getoption("--slow")
    return subprocess.run(
        [
            sys.executable,
            HERE / "run",
            *options,
            sys.executable,
            "-m",
            "pytest",
            *pytest_options,
            *tests,
        ],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def started(request):
    """The runs that were selected, going on side by side."""
    if request.config.getoption("--device") != "cpu" or "NPU_SIM_SOC" in os.environ:
        pytest.skip("the tests already run on a device")
    names = [item.callspec.id for item in request.session.items if item.path == request.path]
    # Workers of pytest-xdist each see every test, and would each start every run.
    alone = not hasattr(request.config, "workerinput")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield {name: pool.submit(emulate, request.config, *RUNS[name]) for name in names if alone}


@pytest.mark.skipif(sys.platform != "linux", reason="torch_npu exists only for Linux")
@pytest.mark.xdist_group("emulator")  # a second worker would only wait for the same build
@pytest.mark.parametrize(
    "name", [*[*RUNS][:3], pytest.param("Ascend910B4", marks=pytest.mark.slow)]
)
def test_under_emulation(started, name, pytestconfig):
    done = started[name].result() if name in started else emulate(pytestconfig, *RUNS[name])
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\d+ passed", done.stdout), done.stdout
