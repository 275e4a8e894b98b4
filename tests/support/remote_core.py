"""Another build of the CPU core, in a process of its own behind the extension's interface."""

import ctypes
import struct
import subprocess

from torch_layoutops._backends.cpu.program import FILL_BYTES, PLAN_FORMAT

_THREADS = 3  # whatever the machine has; an odd count splits unevenly


class RemoteCore:
    """Stands in for the extension. A sanitizer's report ends the server: the call fails."""

    PLAN_FORMAT = PLAN_FORMAT

    def __init__(self, command):
        self.command = command
        self.server = None
        self.isa = "baseline"

    def use_isa(self, name):
        found = self._ask(struct.pack("16s3q", name.encode(), 0, 0, 0), 1) != b"\0"
        self.isa = name if found else self.isa
        return found

    def is_amd(self):
        return False

    def use_threads(self, *entry_points):
        """The server starts threads of its own."""

    def run(self, plan, input_address, output_address, fill, threads, *other_addresses):
        input_bytes, *other_bytes, output_bytes = struct.unpack_from("4q", plan)
        request = struct.pack("16s3q", self.isa.encode(), len(plan), input_address % 16, _THREADS)
        request += plan + fill.ljust(FILL_BYTES) + ctypes.string_at(input_address, input_bytes)
        request += b"".join(map(ctypes.string_at, other_addresses, other_bytes))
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
