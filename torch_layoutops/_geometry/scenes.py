"""confusion_transpose's scenes, as pairs of layouts."""

from collections.abc import Callable

from .checks import Shape, require, require_fits, require_one_of
from .formats import FRACTAL_ROWS, matrix_layout, require_stored
from .layouts import Layout, Reorder, Split, permutation, spell, whole

_TILE = FRACTAL_ROWS  # these tiles are square for every dtype


# Each takes (B, N, S, P). The logical axes are (b, s, h), and the heads are h's groups.
def _nz_heads(b: int, n: int, s: int, p: int) -> Layout:
    splits = whole(b), Split(1, s, _TILE), Split(n, p, _TILE)
    return Layout(splits, spell("b1 hg h1 s1 s0 h0", "bsh"))


def _nz_hidden(b: int, n: int, s: int, p: int) -> Layout:
    return matrix_layout((b, s, n * p), _TILE)


def _nd(spelling: str) -> Callable[[int, int, int, int], Layout]:
    return lambda b, n, s, p: Layout((whole(b), whole(s), Split(n, p, 1)), spell(spelling, "bsh"))


_HEAD_SCENES = {
    "NZ2ND_0213": (_nz_heads, _nd("b1 s1 hg h1")),
    "NZ2NZ_012_WITH_N": (_nz_hidden, _nz_heads),
    "NZ2ND_012_WITH_N": (_nz_hidden, _nd("b1 hg s1 h1")),
    "NZ2ND_012_WITHOUT_N": (_nz_heads, _nd("b1 s1 hg.h1")),
    "NZ2NZ_012_WITHOUT_N": (_nz_heads, _nz_hidden),
}
# The one scene that pads N, which therefore needs an axis of its own.
_PADS_HEADS = "NZ2NZ_0213"
# For each rank that a scene takes, its permutation. Every one is its own inverse.
PERMUTATIONS: dict[str, dict[int, Shape]] = {
    "ND2ND_ONLY": {2: (1, 0)},
    "ND2ND_021": {2: (1, 0), 3: (0, 2, 1)},
    "ND2ND_102": {3: (1, 0, 2)},
    "ND2ND_210": {3: (2, 1, 0)},
}


def _permuted(op: str, scene: str, stored: Shape, shape: Shape | None) -> Reorder:
    orders = PERMUTATIONS[scene]
    if shape is not None:
        raise RuntimeError(f"{op}: expected no shape for {scene}, but got {shape}")
    if len(stored) not in orders:
        raise RuntimeError(
            f"{op}: expected input to have {' or '.join(map(str, orders))} dims for {scene}, "
            f"but got shape {tuple(stored)}"
        )
    return permutation(tuple(stored), orders[len(stored)])


def scene_reorder(stored: Shape, scene_name: str, shape: Shape | None, backward: bool) -> Reorder:
    """Check the arguments of confusion_transpose, or of its adjoint, against the input's shape."""
    op, scene = "confusion_transpose" + "_backward" * backward, scene_name.upper()
    require_one_of(op, "scene", scene, (*_HEAD_SCENES, _PADS_HEADS, *PERMUTATIONS))
    if scene in PERMUTATIONS:
        return _permuted(op, scene, stored, shape)
    if shape is None or len(shape) != 4:
        raise RuntimeError(f"{op}: expected shape to be (B, N, S, P) for {scene}, but got {shape}")
    for size in shape:
        require(size >= 0, lambda: f"{op}: expected no negative size in shape, but got {shape}")
    b, n, s, p = shape
    if scene == _PADS_HEADS:
        sizes, src = tuple(shape), matrix_layout(shape, _TILE)
        splits = whole(b), Split(1, n, _TILE), whole(s), Split(1, p, _TILE)
        dst = Layout(splits, spell("b1 s1 p1 n1 n0 p0", "bnsp"))
    else:
        sizes = b, s, n * p
        src, dst = (layout(b, n, s, p) for layout in _HEAD_SCENES[scene])
    if backward:
        src, dst = dst, src
    require_stored(op, stored, src, f"{scene} of the given shape")
    require_fits(op, "the output's size", dst.shape)
    return Reorder(sizes, src, dst, 1, dst.shape)
