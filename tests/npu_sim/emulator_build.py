"""Builds what the emulator needs into a cache whose entries are named by their content."""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import counting

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = Path(os.environ.get("NPU_SIM_CACHE", ROOT / "build" / "npu_sim")).resolve()
SOCS = ("Ascend910B1", "Ascend910B4", "Ascend950PR_9599")

_spec = spec_from_file_location("ascend_build", ROOT / "build_support" / "ascend.py")
ascend = sys.modules[_spec.name] = module_from_spec(_spec)
_spec.loader.exec_module(ascend)

CXX = ["g++"]  # the counting and the sanitizer preload rely on GCC
_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror"]
_CODE = ["-O2", "-g1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-optimize-sibling-calls"]
# Optimising instrumented code takes longer than a sample of the tests runs.
_UBSAN = ["-Og", "-fsanitize=undefined", "-fno-sanitize-recover=all"]
_ASAN = ["-fsanitize=address"]

# torch_npu links against these, and finds all that it needs from them in libascendcl.
_ALIASES = ("hccl", "acl_op_compiler", "ge_runner", "graph", "acl_tdt_channel", "opapi", "nnopbase")
# Settings that torch_npu looks up by name at start-up, and that mean nothing here.
_LOOKED_UP = (
    "aclSetCompileopt",
    "aclrtDestroyStreamForce",
    "aclrtSetDeviceSatMode",
    "aclrtSetOpExecuteTimeOut",
    "aclrtSetOpWaitTimeout",
    "aclrtSetStreamAttribute",
    "aclrtSetStreamFailureMode",
    "aclrtSetStreamOverflowSwitch",
)


class BuildError(Exception):
    pass


def _run(*command: object, stdin: str | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise BuildError(f"{shlex.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


def _cached(stem: str, key: object, make: Callable[[Path], object]) -> Path:
    """Safe against other processes that want the same entry, and against interruption."""
    entry = CACHE / f"{stem}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    if not entry.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(CACHE / f"{stem}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not entry.exists():
                with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                    make(Path(scratch, "entry"))
                    Path(scratch, "entry").rename(entry)
    return entry


def _torch_npu_site() -> Path:
    """In a folder of its own, because without CANN an installed torch_npu breaks `import torch`."""
    release = os.environ.get("NPU_SIM_TORCH_NPU") or version("torch").partition("+")[0]
    wheel = f"torch-npu=={release}"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", wheel, "pyyaml"]
    key = (wheel, sys.implementation.cache_tag)
    return _cached("site", key, lambda folder: _run(*pip, "--target", folder))


def _compile(source: Path, includes: list[str], flags: list[str]) -> Path:
    text = preprocess(CXX, source, [*flags, *includes])
    compile_text = [*CXX, "-c", "-xc++-cpp-output", *flags, "-", "-o"]
    return _cached(source.stem, (text, flags), lambda out: _run(*compile_text, out, stdin=text))


def _compile_counting(source: Path, includes: list[str], flags: list[str]) -> Path:
    text, flags = preprocess(CXX, source, [*flags, *includes]), [*flags, *counting.FLAGS]

    def make(out: Path) -> None:
        assembly = _run(*CXX, "-S", "-xc++-cpp-output", *flags, "-", "-o-", stdin=text)
        _run(*CXX, "-c", "-xassembler", "-", "-o", out, stdin=counting.with_counting(assembly))

    return _cached(source.stem, (text, flags, Path(counting.__file__).read_text()), make)


def preprocess(compiler: list[str], source: Path, flags: list[str]) -> str:
    """Plain C++: macros are expanded, and then each <<<>>> is rewritten (see grid.h)."""
    text = _run(*compiler, "-E", "-xc++", *flags, source)
    return re.sub(r"<<<(.*?)>>>", r" | npu_sim::Chevrons(\1)", text)


def kernel_includes(chip: Any) -> list[str]:
    """Include paths and macros under which the kernels compile."""
    with tempfile.TemporaryDirectory() as scratch:
        ascend.write_struct_headers(Path(scratch))
        # One folder for each header, so that editing one rebuilds only the kernels that use it.
        headers = [
            _cached(header.stem, header.read_text(), lambda out, h=header: _folder_with(out, h))
            for header in sorted(Path(scratch).iterdir())
        ]
    folders = [HERE / "include", ascend.KERNEL_DIR, *headers]
    macros = [f"-D__NPU_ARCH__={chip.arch.removeprefix('dav-')}", *ascend.kernel_macros(chip)]
    return [*macros, *(f"-I{folder}" for folder in folders)]


def _folder_with(folder: Path, file: Path) -> None:
    folder.mkdir()
    shutil.copy(file, folder)


def _kernel_object(source: Path, includes: list[str], sanitize: bool) -> Path:
    if sanitize:
        return _compile(source, includes, [*_FLAGS, *_CODE, *_ASAN, *_UBSAN])
    return _compile_counting(source, includes, [*_FLAGS, *_CODE])


def _host_object(source: Path, torch_dir: Path, npu_dir: Path) -> Path:
    # Every torch that the package supports uses the C++11 ABI on Linux.
    flags = ascend.host_flags(torch_dir, npu_dir, version("torch"), True)
    command = [*CXX, *flags, "-O2", "-Werror", "-c", source]
    key = ([path.read_text() for path in (source, ascend.KERNEL_DIR / "common/entry.h")], command)
    return _cached(source.stem, key, lambda out: _run(*command, "-o", out))


def _link_runtime(folder: Path, objects: list[Path], npu_dir: Path) -> None:
    folder.mkdir()
    imports = _run("nm", "-Du", *npu_dir.glob("lib/libt*.so"), *npu_dir.glob("_C*.so"))
    names = {*re.findall(r" U ((?:acl|Hccl|Msprof|rt[A-Z])\w+)", imports), *_LOOKED_UP}
    stubs = "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names)
    link = [*CXX, "-shared", "-fPIC"]
    _run(*link, *objects, "-xc", "-", "-ldl", "-o", folder / "libascendcl.so", stdin=stubs)
    needs_runtime = ["-Wl,--no-as-needed", f"-L{folder}", "-lascendcl"]
    for alias in _ALIASES:
        _run(*link, "-xc", os.devnull, *needs_runtime, "-o", folder / f"lib{alias}.so")


def environment(soc: str, only: str = "", sanitize: bool = False) -> dict[str, str]:
    """Build, and give the variables under which a process has this SoC as its NPU."""
    chip = ascend.tiling_module("common.chips").chip_named(soc)
    torch_dir = Path(find_spec("torch").origin).parent
    site = _torch_npu_site()
    npu_dir = site / "torch_npu"
    includes = kernel_includes(chip)
    sources = [s for folder in (ascend.KERNEL_DIR, HERE) for s in ascend.kernel_sources(folder)]
    runtime_flags = [*_FLAGS, *_CODE, *(_ASAN + _UBSAN if sanitize else [])]

    with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)) as pool:
        host = pool.map(lambda path: _host_object(path, torch_dir, npu_dir), ascend.HOST_SOURCES)
        parts = pool.map(
            lambda source: _compile(source, [f"-I{HERE / 'include'}"], runtime_flags),
            sorted(HERE.glob("src/*.cpp")),
        )
        kernels = pool.map(
            lambda source: _kernel_object(source, includes, sanitize),
            [source for source in sources if only in ascend.kernel_name(source)],
        )
        parts, objects = list(parts), [*host, *kernels]

    runtime = _cached(
        "runtime", (parts, site, _LOOKED_UP), lambda out: _link_runtime(out, parts, npu_dir)
    )
    link = [*CXX, *objects, *ascend.link_flags(torch_dir, npu_dir), f"-L{runtime}", "-lascendcl"]
    library = _cached("kernels", objects, lambda out: _run(*link, "-o", out))

    def prepend(name: str, *entries: object) -> dict[str, str]:
        return {name: os.pathsep.join(filter(None, [*map(str, entries), os.environ.get(name)]))}

    variables = {
        "NPU_SIM_SOC": soc,
        "NPU_SIM_CANN": os.environ.get("NPU_SIM_CANN", "9.1.0"),
        "LAYOUTOPS_ASCEND_LIBRARY": str(library),
        **prepend("PYTHONPATH", HERE / "python", site),
        **prepend("LD_LIBRARY_PATH", runtime),
    }
    if sanitize:
        # ASan must load first, and needs libstdc++ by then to intercept exceptions.
        preloads = [_run(*CXX, f"-print-file-name=lib{n}.so") for n in ("asan", "stdc++", "ubsan")]
        variables |= prepend("LD_PRELOAD", *map(str.strip, preloads))
        # Python never frees everything.
        variables |= prepend("ASAN_OPTIONS", "detect_leaks=0")
    return variables
