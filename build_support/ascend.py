"""Builds the Ascend library: bisheng compiles the kernels, and the host's compiler the rest.

setup.py calls `build_libraries`. The emulator in tests/npu_sim reuses the other public functions.
"""

import os
import shlex
import shutil
import subprocess
import sys
import warnings
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
KERNEL_DIR = ROOT / "csrc" / "ascend"
HOST_SOURCES = sorted(KERNEL_DIR.glob("*.cpp"))
_TILING_DIR = ROOT / "torch_layoutops" / "_backends" / "ascend"

_SOC_VARIABLE = "LAYOUTOPS_ASCEND_SOC"
_INSTALL_PREFIXES = ("/usr/local/Ascend", "~/Ascend")


class AscendBuildError(RuntimeError):
    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(
            f"cannot build the Ascend kernels: {problem}\n{remedy}\n"
            f"To install without them, set {_SOC_VARIABLE}=none."
        )


def tiling_module(name: str) -> ModuleType:
    """A module of _backends/ascend, loaded without the package around it, which imports torch."""
    package = sys.modules.setdefault("_layoutops_tiling", ModuleType("_layoutops_tiling"))
    package.__path__ = [str(_TILING_DIR)]
    return import_module(f"{package.__name__}.{name}")


def write_struct_headers(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for kernel in (source.parent.name for source in _TILING_DIR.glob("*/structs.py")):
        header = tiling_module("common.records").cpp_header(tiling_module(f"{kernel}.structs"))
        (folder / f"{kernel}_structs.h").write_text(header)


def kernel_name(source: Path) -> str:
    """Its folder and its stem, as in pad_stream."""
    return f"{source.parent.name}_{source.stem}"


def kernel_sources(folder: Path = KERNEL_DIR) -> list[Path]:
    return sorted(folder.rglob("*.asc"))


def kernel_macros(chip: Any) -> list[str]:
    # Without it, the 950's headers put a barrier between the repeats of an instruction.
    return ["-DNO_OVERLAP_IN_MULTI_REPEAT"] * (chip.arch == "dav-3510")


def host_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "g++"))


def host_flags(
    torch_dir: Path, torch_npu_dir: Path, torch_version: str, cxx11_abi: bool
) -> list[str]:
    # Newer headers need C++20. Older ones stay on C++17, which the compilers of older hosts know.
    standard = 20 if tuple(map(int, torch_version.split(".")[:2])) >= (2, 14) else 17
    includes = [
        torch_dir / "include",
        torch_npu_dir / "include",
        torch_npu_dir / "include/third_party/acl/inc",
    ]
    return [
        *(f"-std=c++{standard}", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(cxx11_abi)}",
        *(f"-isystem{folder}" for folder in includes),
    ]


def link_flags(torch_dir: Path, torch_npu_dir: Path) -> list[str]:
    # No rpath: torch_npu has loaded all of these, and CANN's runtime, before any NPU tensor exists.
    folders = [f"-L{torch_dir / 'lib'}", f"-L{torch_npu_dir / 'lib'}"]
    return ["-shared", *folders, "-lc10", "-ltorch_cpu", "-ltorch_npu"]


@dataclass(frozen=True)
class _Toolchain:
    bisheng: str
    torch_dir: Path
    torch_npu_dir: Path
    torch_version: str
    cxx11_abi: bool


def _cann_home() -> Path | None:
    """The active CANN toolkit, or None on a machine that neither has one nor asks for one."""
    home = os.environ.get("ASCEND_HOME_PATH")
    if home:
        return Path(home)
    for prefix in _INSTALL_PREFIXES:
        for name in ("cann", "ascend-toolkit"):
            script = Path(os.path.expanduser(prefix), name, "set_env.sh")
            if script.is_file():
                raise AscendBuildError(
                    "CANN is installed, but ASCEND_HOME_PATH is not set",
                    f"Run `source {script}` first.",
                )
    if os.environ.get(_SOC_VARIABLE):
        raise AscendBuildError(
            f"{_SOC_VARIABLE} is set, but CANN was not found",
            "Install the CANN toolkit and source its set_env.sh.",
        )
    return None


def _package_dir(name: str) -> Path:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise AscendBuildError(
            f"the build cannot import {name}",
            "Install torch and torch_npu first, and pass --no-build-isolation to pip.",
        )
    return Path(spec.origin).parent


def _run(command: list[str], remedy: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise AscendBuildError(f"`{command[0]}` did not start: {error}", remedy) from None
    if done.returncode != 0:
        raise AscendBuildError(
            f"`{shlex.join(command)}` failed:\n{done.stdout}{done.stderr}", remedy
        )
    return done.stdout


def _ask_python(imports: str, expression: str, remedy: str) -> list[str]:
    """In a process of its own, so that the build never holds a device.

    `import torch` would load torch_npu, which fails where there is no driver, as in a container.
    """
    program = (
        "import os; os.environ['TORCH_DEVICE_BACKEND_AUTOLOAD'] = '0'; "
        f"import {imports}; print('answer:', {expression})"
    )
    output = _run([sys.executable, "-c", program], remedy)
    return output.partition("answer:")[2].splitlines()[0].split()


def _find_toolchain(cann: Path, torch_dir: Path, torch_npu_dir: Path) -> _Toolchain:
    folders = [cann / "bin", cann / "compiler/ccec_compiler/bin", os.environ.get("PATH", "")]
    bisheng = shutil.which("bisheng", path=os.pathsep.join(map(str, folders)))
    if bisheng is None:
        raise AscendBuildError(
            f"bisheng is neither under {cann} nor on PATH",
            "Install the CANN toolkit: the runtime packages hold no compiler.",
        )
    torch_version, cxx11_abi = _ask_python(
        "torch",
        "torch.__version__, torch.compiled_with_cxx11_abi()",
        "Check that `import torch` works.",
    )
    return _Toolchain(bisheng, torch_dir, torch_npu_dir, torch_version, cxx11_abi == "True")


def _chips() -> list[Any]:
    """One chip for each architecture to build. A chip that has no kernels is left out."""
    remedy = f"Name the chip to build for, as in {_SOC_VARIABLE}=Ascend910B1."
    socs = os.environ.get(_SOC_VARIABLE, "").replace(",", " ").split() or _ask_python(
        "torch_npu", "torch_npu.npu.get_device_name(0)", remedy
    )
    chips = {}
    for soc in socs:
        try:
            chip = tiling_module("common.chips").chip_named(soc)
        except RuntimeError as error:
            if not soc.lower().startswith("ascend"):  # a slip, since it is no chip's name
                raise AscendBuildError(str(error), remedy) from None
            warnings.warn(
                f"{error}. The install goes on without kernels for it: there, convert() and "
                "patch() leave torch_npu's ops alone, and direct calls take the portable path.",
                stacklevel=1,
            )
        else:
            chips[chip.arch] = chip
    return list(chips.values())


def build_libraries(package_dir: Path, scratch_dir: Path) -> list[Path]:
    """Build into the torch_layoutops folder given. Does nothing on a machine without CANN."""
    if os.environ.get(_SOC_VARIABLE, "").lower() == "none" or (cann := _cann_home()) is None:
        return []
    torch_dirs = _package_dir("torch"), _package_dir("torch_npu")
    if not (chips := _chips()):  # before the toolchain, which such a host need not have
        return []
    tools = _find_toolchain(cann, *torch_dirs)
    write_struct_headers(scratch_dir)

    host_objects = [str(scratch_dir / f"{source.stem}.o") for source in HOST_SOURCES]
    flags = host_flags(tools.torch_dir, tools.torch_npu_dir, tools.torch_version, tools.cxx11_abi)
    for source, target in zip(HOST_SOURCES, host_objects, strict=True):
        _run(
            [*host_compiler(), *flags, "-O2", "-c", str(source), "-o", target],
            f"Install a compiler that takes {flags[0]}, or name one in CXX.",
        )

    remedy = "The kernels need CANN 8.5 or later, and the 950's need 9.0 or later."
    libraries = []
    for chip in chips:
        bisheng = [tools.bisheng, f"--npu-arch={chip.arch}", "-fPIC"]
        flags = ["-std=c++17", "-O2", "-DASCENDC_DUMP=0", *kernel_macros(chip)]
        flags += [
            f"--cce-aicore-input-parameter-size={tiling_module('common.records').ARGUMENT_BYTES}"
        ]
        flags += [f"-I{KERNEL_DIR}", f"-I{scratch_dir}"]
        objects = host_objects.copy()
        for source in kernel_sources():
            objects.append(str(scratch_dir / f"{kernel_name(source)}-{chip.arch}.o"))
            _run([*bisheng, *flags, "-c", "-x", "asc", str(source), "-o", objects[-1]], remedy)
        library = package_dir / "_backends" / "ascend" / chip.library_name
        library.parent.mkdir(parents=True, exist_ok=True)
        link = link_flags(tools.torch_dir, tools.torch_npu_dir)
        _run([*bisheng, *objects, *link, "-o", str(library)], remedy)
        libraries.append(library)
    return libraries
