"""What the planners and the build know about each Ascend chip.

The build loads this file on its own, so it imports nothing from outside its folder.
"""

from dataclasses import dataclass, replace

from .rates import A2_RATES, RATES_950, Rates

# UB is addressed in blocks: every vector operand and every DMA row starts on one.
BLOCK_BYTES = 32
SPARE_SQUARE_BYTES = 256  # what csrc/ascend/common/squares.h keeps for itself


@dataclass(frozen=True)
class Chip:
    arch: str  # as bisheng's --npu-arch spells it
    vector_cores: int
    ub_bytes: int  # of each core, less what the Ascend C runtime reserves
    names_c0_in_id: bool  # FRACTAL_NZ's own id means a C0 of 32 bytes there, and no other
    rates: Rates

    @property
    def library_name(self) -> str:
        return f"libkernels-{self.arch}.so"


_A2 = Chip(
    "dav-2201",
    vector_cores=48,
    ub_bytes=(192 - 8) * 1024 - 256,
    names_c0_in_id=False,
    rates=A2_RATES,
)
_A2_40 = replace(_A2, vector_cores=40)
_950 = Chip(
    "dav-3510",
    vector_cores=64,
    ub_bytes=248 * 1024,
    names_c0_in_id=True,
    rates=RATES_950,
)

# A SoC name is matched by its longest prefix. The core counts serve plans made away from the
# device; a launch uses the count that the device reports.
CHIPS = {
    "Ascend910B1": _A2,  # plain "Ascend910B" is an older chip, with no separate vector cores
    "Ascend910B2": _A2,
    "Ascend910B3": _A2_40,
    "Ascend910B4": _A2_40,
    "Ascend910_93": _A2,
    "Ascend910_936": _A2_40,
    "Ascend910_937": _A2_40,
    "Ascend950": _950,
}


def chip_named(soc: str, vector_cores: int | None = None) -> Chip:
    """The chip with a SoC name such as "Ascend910B1" or "Ascend950PR_9599"."""
    prefixes = [prefix for prefix in CHIPS if soc.lower().startswith(prefix.lower())]
    if not prefixes:
        raise RuntimeError(
            "torch_layoutops has kernels for Atlas A2 (Ascend910B1 to B4), Atlas A3 "
            f"(Ascend910_93*) and Ascend950*, but got the SoC {soc!r}"
        )
    chip = CHIPS[max(prefixes, key=len)]
    return chip if vector_cores is None else replace(chip, vector_cores=vector_cores)


def whole_blocks(elems: int) -> int:
    """Rounded up to a number of elements that is whole blocks in any dtype."""
    return -(-elems // BLOCK_BYTES) * BLOCK_BYTES
