"""Makes a kernel count the instructions of its own code as it runs, for the scalar pipe's time.

They are the host's x86-64 instructions, so they only stand for the chip's. Those that the compiler
ascribes to a line of the emulator's headers are left out, as are calls, which bisheng inlines.
"""

import re

# The compiler must leave the counting a register, and say where each instruction comes from.
FLAGS = ["-ffixed-r11", "-g1"]
# The scalar pipe has no vectors. bisheng is clang, which unrolls short loops of a fixed length.
FLAGS += ["-fno-tree-vectorize", "-fpeel-loops"]
_COUNTER = "npu_sim_instructions(%rip)"
_OWN_FILE = re.compile(r'\s*\.file (\d+) .*(csrc/ascend/.*|\.asc)"')


def with_counting(assembly: str) -> str:
    """Each run of instructions adds its length to the counter, before a jump or a call ends it."""
    lines, own_files, is_own, count = [], set(), False, 0
    for line in assembly.splitlines():
        word, *rest = line.split() or [""]
        is_instruction = line.startswith("\t") and word[:1].isalpha()
        leaves = is_instruction and word.startswith(("j", "notrack", "call", "ret"))
        if found := _OWN_FILE.match(line):
            own_files.add(found[1])
        elif word == ".loc":
            is_own = rest[0] in own_files
        count += is_instruction and is_own and not word.startswith(("call", "ret", "push", "pop"))
        if count and (leaves or re.fullmatch(r"\.L\d+:", word)):
            # With no `add`, which would change the flags that a jump is about to test.
            lines += [f"\tmovq {_COUNTER}, %r11", f"\tleaq {count}(%r11), %r11"]
            lines.append(f"\tmovq %r11, {_COUNTER}")
            count = 0
        lines.append(line)
    return "\n".join([*lines, ""])
