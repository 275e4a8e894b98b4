"""The commands that setup.py runs on a CANN host, recorded by stand-ins for the compilers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from emulator_build import ROOT

KERNELS = {f"{p.parent.name}/{p.name}" for p in (ROOT / "csrc/ascend").glob("*/*.asc")}

RECORDER = """#!/bin/sh
printf '%s\\n' "$*" >> "$0.log"
while [ $# -gt 1 ]; do [ "$1" = -o ] && : > "$2"; shift; done
exit 0
"""
TORCH = """
import os
if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") != "0":
    import torch_npu
__version__ = "{}"
def compiled_with_cxx11_abi(): return False
"""
NO_DRIVER = "raise ImportError('libascend_hal.so')"
TORCH_NPU = "class npu:\n  def get_device_name(index): return 'Ascend910_9382'"
HIDE_TORCH_NPU = "import sys; sys.modules['torch_npu'] = None"


class Host:
    """A folder with a CANN toolkit, a C++ compiler, torch and torch_npu, none of them real."""

    def __init__(self, root):
        self.root = root
        self.add("cann/bin/bisheng", RECORDER)
        self.add("cxx", RECORDER)
        self.add("site/torch/__init__.py", TORCH.format("2.9.0+cpu"))
        self.add("site/torch_npu/__init__.py", TORCH_NPU)

    def add(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        (self.root / name).chmod(0o755)

    def build(self, **variables):
        cxx = str(self.root / "cxx")
        defaults = {"PATH": os.defpath, "HOME": self.root, "PYTHONPATH": self.root / "site"}
        defaults |= {"ASCEND_HOME_PATH": self.root / "cann", "CC": cxx, "CXX": cxx}
        folders = [f"--build-lib={self.root / 'lib'}", f"--build-temp={self.root / 'temp'}"]
        return subprocess.run(
            [sys.executable, "setup.py", "build_ext", *folders],
            cwd=ROOT,
            env=defaults | variables,
            capture_output=True,
            text=True,
        )

    def commands(self, tool):
        return [line.split() for line in (self.root / f"{tool}.log").read_text().splitlines()]

    def libraries(self):
        return sorted(p.name for p in self.root.glob("lib/torch_layoutops/_backends/ascend/*"))


@pytest.fixture
def host(tmp_path):
    pytest.importorskip("setuptools")
    return Host(tmp_path)


# With no name, it builds for the chip that is present.
@pytest.mark.parametrize(("soc", "arch"), [("", "dav-2201"), ("Ascend950PR_9599", "dav-3510")])
def test_command_lines(host, soc, arch):
    done = host.build(LAYOUTOPS_ASCEND_SOC=soc)
    assert done.returncode == 0, done.stderr
    temp, site = host.root / "temp/ascend", host.root / "site"
    *compiles, link = host.commands("cann/bin/bisheng")

    macros = "-DNO_OVERLAP_IN_MULTI_REPEAT " * (arch == "dav-3510")
    objects = [f"{temp}/{name[:-4].replace('/', '_')}-{arch}.o" for name in sorted(KERNELS)]
    assert [" ".join(command) for command in compiles] == [
        f"--npu-arch={arch} -fPIC -std=c++17 -O2 -DASCENDC_DUMP=0 {macros}"
        f"--cce-aicore-input-parameter-size=4096 -I{ROOT}/csrc/ascend "
        f"-I{temp} -c -x asc {ROOT}/csrc/ascend/{name} -o {target}"
        for name, target in zip(sorted(KERNELS), objects, strict=True)
    ]
    assert " ".join(link) == (
        f"--npu-arch={arch} -fPIC {temp}/launcher.o {temp}/tags.o {' '.join(objects)} -shared "
        f"-L{site}/torch/lib -L{site}/torch_npu/lib -lc10 -ltorch_cpu -ltorch_npu "
        f"-o {host.root}/lib/torch_layoutops/_backends/ascend/libkernels-{arch}.so"
    )
    launcher = host.commands("cxx")[-1]
    assert {"-D_GLIBCXX_USE_CXX11_ABI=0", f"-isystem{site}/torch_npu/include"} < set(launcher)
    assert "struct " in (temp / "pad_structs.h").read_text()


def test_one_library_for_each_architecture(host):
    host.build(LAYOUTOPS_ASCEND_SOC="Ascend910B1, Ascend910B4,Ascend950PR_9599")
    assert host.libraries() == ["libkernels-dav-2201.so", "libkernels-dav-3510.so"]


@pytest.mark.parametrize(("torch", "standard"), [("2.8.0", "c++17"), ("2.14.0a0+git1", "c++20")])
def test_a_named_chip_needs_no_driver_and_each_torch_gets_its_standard(host, torch, standard):
    host.add("site/torch/__init__.py", TORCH.format(torch))
    host.add("site/torch_npu/__init__.py", NO_DRIVER)
    done = host.build(LAYOUTOPS_ASCEND_SOC="ascend910b1")
    assert host.libraries() == ["libkernels-dav-2201.so"], done.stderr
    assert f"-std={standard}" in host.commands("cxx")[-1]


@pytest.mark.parametrize(
    ("named", "built"),
    [("", []), ("Ascend310P3", []), ("Ascend310P3,Ascend910B1", ["libkernels-dav-2201.so"])],
)
def test_the_install_goes_on_without_a_chip_that_has_no_kernels(host, named, built):
    host.add("site/torch_npu/__init__.py", TORCH_NPU.replace("910_9382", "310P3"))
    done = host.build(LAYOUTOPS_ASCEND_SOC=named)
    assert (done.returncode, host.libraries()) == (0, built), done.stderr
    assert "'Ascend310P3'. The install goes on" in done.stderr


def test_opting_out(host):
    assert host.build(LAYOUTOPS_ASCEND_SOC="none").returncode == 0
    assert host.libraries() == []


@pytest.mark.skipif(Path("/usr/local/Ascend").exists(), reason="this machine has CANN")
def test_without_cann(host):
    assert host.build(ASCEND_HOME_PATH="").returncode == 0
    assert host.libraries() == []
    asked = host.build(ASCEND_HOME_PATH="", LAYOUTOPS_ASCEND_SOC="Ascend910B1")
    assert asked.returncode != 0
    assert "Install the CANN toolkit" in asked.stderr


@pytest.mark.parametrize(
    ("file", "text", "variables", "remedy"),
    [
        ("Ascend/cann/set_env.sh", "", {"ASCEND_HOME_PATH": ""}, "set_env.sh` first"),
        ("cann/bin/bisheng", None, {}, "Install the CANN toolkit"),
        ("cann/bin/bisheng", "#!/bin/sh\nexit 1", {}, "need CANN 8.5 or later"),
        ("site/sitecustomize.py", HIDE_TORCH_NPU, {}, "--no-build-isolation"),
        ("site/torch_npu/__init__.py", "raise OSError('no device')", {}, "Name the chip"),
        ("site/torch_npu/__init__.py", "", {"LAYOUTOPS_ASCEND_SOC": "910B1"}, "Atlas A2"),
    ],
    ids=["not_sourced", "no_bisheng", "old_bisheng", "no_torch_npu", "no_device", "no_chip_name"],
)
def test_a_missing_requirement_stops_the_build(host, file, text, variables, remedy):
    if text is None:
        (host.root / file).unlink()
    else:
        host.add(file, text)
    done = host.build(**variables)
    assert done.returncode != 0
    assert remedy in done.stderr
