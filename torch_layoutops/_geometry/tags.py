"""torch_npu's format tags: storage in a blocked format, behind ordinary sizes and strides."""

from typing import NamedTuple

from .checks import Shape
from .formats import format_layout, parse_format
from .layouts import BLOCK, Layout, Reorder, plain

NCHW, NHWC, ND, NDHWC, NZ, NCDHW = 0, 1, 2, 27, 29, 30
FORMAT_NAMES = {
    NCHW: "NCHW",
    NHWC: "NHWC",
    ND: "ND",
    3: "NC1HWC0",
    4: "FRACTAL_Z",
    16: "HWCN",
    NDHWC: "NDHWC",
    NZ: "FRACTAL_NZ",
    NCDHW: "NCDHW",
    32: "NDC1HWC0",
    33: "FRACTAL_Z_3D",
}
NZ_C0 = {50: 16, 51: 32, 52: 2, 53: 4, 54: 8}  # ids of FRACTAL_NZ that name their C0
# Every id that a tensor can carry, and the base format that gives its axes. A base format is only
# a label: its storage is as the strides say.
BASE_OF = {
    **dict.fromkeys((ND, NZ, *NZ_C0), ND),
    **dict.fromkeys((NCHW, 3, 4), NCHW),
    NHWC: NHWC,
    **dict.fromkeys((NCDHW, NDHWC, 32, 33), NCDHW),
}
TAG_IDS = {
    **{name: id for id, name in FORMAT_NAMES.items() if id in BASE_OF},
    **{f"FRACTAL_NZ_C0_{c0}": id for id, c0 in NZ_C0.items()},
}


def name_of(id: int) -> str:
    """The name of a format id, as transdata spells it."""
    return FORMAT_NAMES[NZ if id in NZ_C0 else id]


def default_id(rank: int) -> int:
    """The format id that torch_npu gives a new tensor of this rank."""
    return {4: NCHW, 5: NCDHW}.get(rank, ND)


def require_tag(op: str, id: int, shape: Shape) -> None:
    if id not in BASE_OF:
        known = ", ".join(f"{name} ({number})" for name, number in TAG_IDS.items())
        raise RuntimeError(f"{op}: expected format to be one of {known}, but got {id}")
    ranks = {NCHW: range(1, 5), NCDHW: range(5, 6)}.get(BASE_OF[id])
    if BASE_OF[id] != id and ranks and len(shape) not in ranks:
        expected = "5" if len(ranks) == 1 else "1 to 4"
        raise RuntimeError(
            f"{op}: expected {expected} dims for {name_of(id)}, but got shape {tuple(shape)}"
        )


class Tag(NamedTuple):
    id: int
    shape: Shape  # the tensor's own
    c0: int  # unused where the format has no blocks

    @property
    def is_base(self) -> bool:
        return BASE_OF[self.id] == self.id

    @property
    def _added_axes(self) -> tuple[int, int]:
        """How many axes of 1 torch_npu adds before and after: (C, H) becomes (1, C, H, 1)."""
        rank = len(self.shape)
        if self.is_base or rank >= (2 if BASE_OF[self.id] == ND else 4):
            return 0, 0
        return (0, 1) if BASE_OF[self.id] == ND else (1, 3 - rank)

    @property
    def sizes(self) -> Shape:
        """The sizes of the format's logical axes."""
        before, after = self._added_axes
        return (*[1] * before, *self.shape, *[1] * after)

    @property
    def untagged(self) -> Layout:
        """The layout of a contiguous tensor. An added axis shares its neighbour's dim."""
        before, axes = self._added_axes[0], len(self.sizes)
        starts = [0, *range(before + 1, before + len(self.shape))][: len(self.shape)]
        spans = map(range, starts, [*starts[1:], axes])
        dims = tuple(tuple((axis, BLOCK) for axis in span) for span in spans)
        return plain(self.sizes, ())._replace(dims=dims)

    @property
    def stored(self) -> Layout:
        if self.is_base:
            return self.untagged
        fmt = parse_format("format", name_of(self.id))
        return format_layout(fmt, fmt.axes, self.sizes, self.c0, 1, False)

    def packing(self) -> Reorder:
        return Reorder(self.sizes, self.untagged, self.stored, 1, self.stored.shape)

    def unpacking(self) -> Reorder:
        return Reorder(self.sizes, self.stored, self.untagged, 1, self.shape)

    def read_in_place(self, reorder: Reorder) -> Reorder | None:
        """The same reorder of a whole tensor with this tag, but from its storage."""
        if reorder.src == reorder.dst == plain(self.shape, tuple(range(len(self.shape)))):
            return self.unpacking()
        fits = reorder.groups == 1 and (reorder.sizes, reorder.src) == (self.sizes, self.untagged)
        return reorder._replace(src=self.stored) if fits else None
