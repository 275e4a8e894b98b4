"""Other builds of the CPU core, each in a process of its own behind the extension's interface."""

import ctypes
import fcntl
import hashlib
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from torch_layoutops._tiling.cpu import PLAN_FORMAT

from .programs import ROOT, run

_CORE = ROOT / "csrc" / "cpu"
_SERVER = Path(__file__).with_name("core_server.cpp")
_OPTIMISED = "-O2 -Wall -Wextra -Werror"
# Inlined and unrolled, the instrumented kernels take minutes to compile.
_SANITIZED = "-O0 -g1 -Dalways_inline=unused -fno-sanitize-recover=all"
_ATTEMPTED = set()
_THREADS = 3  # whatever the machine has; an odd count splits unevenly


class Toolchain(NamedTuple):
    compile: str
    emulator: str = ""


TOOLCHAINS = {
    "asan": Toolchain(f"g++ {_SANITIZED} -fsanitize=address,undefined"),
    "tsan": Toolchain(f"g++ {_SANITIZED} -fsanitize=thread"),
    "aarch64": Toolchain(f"aarch64-linux-gnu-g++ {_OPTIMISED} -static", "qemu-aarch64"),
    "clang": Toolchain(f"clang++ {_OPTIMISED}"),
    "gcc10": Toolchain(f"g++-10 {_OPTIMISED}"),
}


def build(name):
    """The command that starts the server. Of all test processes, the first to ask builds it."""
    command = f"{TOOLCHAINS[name].compile} -std=c++17 -pthread"
    sources = [_SERVER, *sorted(p for p in _CORE.glob("*.cpp") if p.name != "module.cpp")]
    texts = [path.read_text() for path in (*sources, *sorted(_CORE.rglob("*.h")))]
    digest = hashlib.sha256(repr((command, texts)).encode()).hexdigest()[:16]
    server = ROOT / "build" / "cores" / f"{name}-{digest}"
    server.parent.mkdir(parents=True, exist_ok=True)
    with open(server.with_name(f"{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not server.exists():
            assert name not in _ATTEMPTED, "the build failed: see the first test that needed it"
            _ATTEMPTED.add(name)
            run(*command.split(), f"-I{_CORE}", *sources, "-o", server.with_suffix(".new"))
            server.with_suffix(".new").rename(server)
    return [*TOOLCHAINS[name].emulator.split(), server]


class RemoteCore:
    """Stands in for torch_layoutops._cpu. A sanitizer's report ends the server: the call fails."""

    PLAN_FORMAT = PLAN_FORMAT

    def __init__(self, command):
        self.command = command
        self.server = None
        self.isa = "baseline"

    def use_isa(self, name):
        found = self._ask(struct.pack("16s3q", name.encode(), 0, 0, 0), 1) != b"\0"
        self.isa = name if found else self.isa
        return found

    def use_threads(self, *entry_points):
        """The server starts threads of its own."""

    def run(self, plan, input_address, output_address, fill, threads):
        input_bytes, output_bytes = struct.unpack_from("2q", plan)
        request = struct.pack("16s3q", self.isa.encode(), len(plan), input_address % 16, _THREADS)
        request += plan + fill + ctypes.string_at(input_address, input_bytes)
        ctypes.memmove(output_address, self._ask(request, output_bytes), output_bytes)

    def _ask(self, request, reply_bytes):
        if self.server is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.server = subprocess.Popen(self.command, **pipes)
        self.server.stdin.write(request)
        self.server.stdin.flush()
        reply = self.server.stdout.read(reply_bytes)
        if len(reply) < reply_bytes:
            self.close()
        assert len(reply) == reply_bytes
        return reply

    def close(self):
        server, self.server = self.server, None
        if server:
            server.communicate()
            assert server.returncode == 0, "the CPU core failed: see its report in stderr"
