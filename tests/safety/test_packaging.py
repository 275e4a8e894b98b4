"""From the sources to an sdist, to a wheel, to a clean environment outside the checkout."""

import shutil
import sys
import sysconfig
import venv
import zipfile

import pytest
from support.other_cores import UNOPTIMISED
from support.programs import ROOT, run

pytestmark = pytest.mark.xdist_group("packaging")


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    sources = tmp_path_factory.mktemp("sdist") / "sources"
    shutil.copytree(ROOT, sources, ignore=shutil.ignore_patterns(".*", "build", "dist", "*-info"))
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", cwd=sources)
    (archive,) = sources.glob("dist/*.tar.gz")
    return archive


def build_wheel(sdist, folder, **variables):
    options = "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-index"
    run(sys.executable, "-m", "pip", "wheel", *options, sdist, cwd=folder, **variables)
    (wheel,) = folder.glob("*.whl")
    return wheel


def hasty_compiler(folder):
    """Optimising the kernels takes minutes, and every other test runs them optimised."""
    compiler, real = folder / "c++", shutil.which("clang++") or "g++"
    compiler.write_text(f'#!/bin/sh\nexec {real} "$@" {UNOPTIMISED}\n')
    compiler.chmod(0o755)
    return compiler


def self_check(wheel, folder):
    """The new environment borrows torch through a path, which leaves editable installs out."""
    venv.create(folder / "env")
    python = folder / "env" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    (site,) = folder.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    variables = dict.fromkeys(["PYTHONPATH", "LAYOUTOPS_BACKEND", "LAYOUTOPS_CPU_ISA"], "")
    return run(python, "-m", "torch_layoutops", "--repeats", "0", cwd=folder, **variables)


def test_an_abi3_wheel_runs_the_native_kernels(sdist, tmp_path):
    compiler = hasty_compiler(tmp_path)
    wheel = build_wheel(sdist, tmp_path, CC=compiler, CXX=compiler)
    assert "-cp310-abi3-" in wheel.name
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"torch_layoutops/py.typed", "torch_layoutops/_backends/cpu/kernels.abi3.so"} <= names
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"torch_layoutops"}
    printed = self_check(wheel, tmp_path)
    assert "cpu: back end 'cpu'" in printed
    assert "portable path on the CPU" not in printed


def test_with_no_compiler_the_install_succeeds_and_warns_once(sdist, tmp_path):
    missing = tmp_path / "no-such-compiler"
    printed = self_check(build_wheel(sdist, tmp_path, CC=missing, CXX=missing), tmp_path)
    assert "cpu: back end 'portable'" in printed
    assert printed.count("runs the slower portable path on the CPU") == 1
    assert f"did not load from {tmp_path}" in printed
