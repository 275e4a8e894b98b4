"""Builds the CPU core with other toolchains, as servers for remote_core.py. This needs no torch.

To build ahead of the tests: PYTHONPATH=tests python3 -m support.other_cores NAME...
"""

import fcntl
import hashlib
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

from .programs import ROOT, run

_CORE = ROOT / "csrc" / "cpu"
_SERVER = Path(__file__).with_name("core_server.cpp")
_OPTIMISED = "-O2 -Wall -Wextra -Werror"
UNOPTIMISED = "-O0 -Dalways_inline=unused"
# Inlined and unrolled, the instrumented kernels take minutes to compile.
_SANITIZED = f"{UNOPTIMISED} -g1 -fno-sanitize-recover=all"
_ATTEMPTED = set()


class Toolchain(NamedTuple):
    compile: str
    emulator: str = ""


TOOLCHAINS = {
    # clang++ instruments them in under half of g++'s time.
    "asan": Toolchain(f"clang++ {_SANITIZED} -fsanitize=address,undefined"),
    "tsan": Toolchain(f"g++ {_SANITIZED} -fsanitize=thread"),
    "aarch64": Toolchain(f"aarch64-linux-gnu-g++ {_OPTIMISED} -static", "qemu-aarch64"),
    "clang": Toolchain(f"clang++ {_OPTIMISED}"),
    "gcc10": Toolchain(f"g++-10 {_OPTIMISED}"),
}


def build(name):
    """The command that starts the server. Of all test processes, the first to ask builds it."""
    command = f"{TOOLCHAINS[name].compile} -std=c++17 -pthread"
    sources = [_SERVER, *sorted(p for p in _CORE.rglob("*.cpp") if p.name != "module.cpp")]
    texts = [path.read_text() for path in (*sources, *sorted(_CORE.rglob("*.h")))]
    generator = runpy.run_path(str(ROOT / "build_support" / "cpu.py"))
    texts.append(generator["header"]())
    digest = hashlib.sha256(repr((command, texts)).encode()).hexdigest()[:16]
    server = ROOT / "build" / "cores" / f"{name}-{digest}"
    server.parent.mkdir(parents=True, exist_ok=True)
    with open(server.with_name(f"{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not server.exists():
            assert name not in _ATTEMPTED, "the build failed: see the first test that needed it"
            _ATTEMPTED.add(name)
            folders = _CORE, generator["write_header"](server.with_suffix(".include"))
            includes = [f"-I{folder}" for folder in folders]
            run(*command.split(), *includes, *sources, "-o", server.with_suffix(".new"))
            server.with_suffix(".new").rename(server)
    return [*TOOLCHAINS[name].emulator.split(), server]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        build(name)
